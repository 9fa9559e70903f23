"""The demo's cast: a provider that follows a script in place of a model, and the results of its tools."""

from __future__ import annotations

import json
from typing import Any

from onward.history.tokens import estimate_tokens

Json = dict[str, Any]
WINDOW, REPLY_CAP = 8192, 512
MODULES = """invoice refund coupon ledger payout receipt quote credit deposit fee
    shipping discount wallet transfer budget statement rebate balance tariff voucher""".split()  # noqa: SIM905
FIELDS = ("subtotal", "surcharge", "rounding", "net", "gross", "prepaid", "overdue", "total")
STEPS = 3 * len(MODULES)  # read, edit, test
TASK = "Move every module in billing/ from float to Decimal, and run its tests after each change."
RULE, RULE_STEP = "Never edit billing/legacy_tax.py: the auditors have signed it off. Now go on.", 4
TOOLS = {"read_file": ["path"], "edit_file": ["path", "old", "new"], "bash": ["command"]}


def opening() -> Json:
    def tool(name: str, keys: list[str]) -> Json:
        parameters = {"type": "object", "properties": {key: {"type": "string"} for key in keys}}
        return {"type": "function", "function": {"name": name, "parameters": parameters}}

    messages = [{"role": "system", "content": "You are a coding agent."}, {"role": "user", "content": TASK}]
    tools = [tool(name, keys) for name, keys in TOOLS.items()]
    return {"model": "scripted", "max_tokens": REPLY_CAP, "tools": tools, "messages": messages}


def _source(module: str, kind: str) -> str:
    return "\n".join(f"def {name}(rows):\n    return sum({kind}(row[{name!r}]) for row in rows)\n" for name in FIELDS)


def _step(number: int) -> tuple[str, str, list[str], str]:
    """What the model says, the tool that it calls with which arguments, and the result."""
    module = MODULES[number // 3]
    path = f"billing/{module}.py"
    before, after = _source(module, "float"), _source(module, "Decimal")
    passes = "".join(f"tests/test_{module}.py::test_{name} PASSED\n" for name in FIELDS)
    return [
        (f"Next is {module}.", "read_file", [path], before),
        (f"Each sum in {module} goes through float.", "edit_file", [path, before, after], f"Edited {path}."),
        ("Now its tests.", "bash", [f"pytest tests/test_{module}.py"], f"{passes}{len(FIELDS)} passed"),
    ][number % 3]


def result(number: int) -> Json:
    return {"role": "tool", "tool_call_id": f"call_{number}", "content": _step(number)[3]}


def _summary(steps: int) -> str:
    done, current = MODULES[: steps // 3], MODULES[min(steps // 3, len(MODULES) - 1)]
    return f"""<summary>
1. Requests and intent: move billing/ from float to Decimal. (The demo's script wrote this summary, not a model.)
2. Technical concepts: sums of money use Decimal, because float loses cents.
3. Files and code: each module has {len(FIELDS)} functions that add up rows.
4. Errors and fixes: None.
5. Progress: {len(done)} of {len(MODULES)} modules are converted and pass their tests: {", ".join(done)}.
6. The user's messages: the task, then one rule.
7. Pending tasks: the other {len(MODULES) - len(done)} modules.
8. Current work: billing/{current}.py.
9. Next step: finish that module, then "run its tests".
</summary>"""


class ScriptedProvider:
    """Refuses a prompt that exceeds its window, in the words of OpenAI's API."""

    def __init__(self) -> None:
        self.last_view = ""
        self._steps = 0

    def respond(self, raw: bytes) -> tuple[int, Json]:
        body = json.loads(raw)
        messages = body["messages"]
        prompt = estimate_tokens(json.dumps([body.get("tools"), messages]).replace("\\n", "\n"))
        if (asked := prompt + body.get("max_tokens", 0)) > WINDOW:
            text = f"This model's maximum context length is {WINDOW} tokens. However, you requested {asked} tokens."
            return 400, {"error": {"message": text, "type": "invalid_request_error", "code": "context_length_exceeded"}}
        if "<onward_summary_request>" in messages[-1]["content"]:
            message = {"role": "assistant", "content": _summary(self._steps)}
        else:
            self.last_view = json.dumps(messages)
            message = self._next(messages)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        usage = {"prompt_tokens": prompt, "completion_tokens": estimate_tokens(json.dumps(message))}
        return 200, {"object": "chat.completion", "choices": [choice], "usage": usage}

    def _next(self, messages: list[Json]) -> Json:
        answered = (int(each["tool_call_id"].removeprefix("call_")) for each in messages if each["role"] == "tool")
        self._steps = max(answered, default=-1) + 1
        if self._steps == STEPS:
            return {"role": "assistant", "content": f"All {len(MODULES)} modules use Decimal, and their tests pass."}
        said, tool, values, _ = _step(self._steps)
        function = {"name": tool, "arguments": json.dumps(dict(zip(TOOLS[tool], values, strict=True)))}
        call = {"id": f"call_{self._steps}", "type": "function", "function": function}
        return {"role": "assistant", "content": said, "tool_calls": [call]}
