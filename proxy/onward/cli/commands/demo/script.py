"""The demo's script: a provider that stands in for a model, and the results of the agent's tools.

The task is to convert twenty modules. Each takes three steps: read the file, edit it, and run its tests. Early on, the
user adds a rule, which the demo later shows to have survived every compaction.
"""

from __future__ import annotations

import json
from http import HTTPStatus
from typing import NamedTuple

from onward.history.tokens import estimate_tokens
from onward.json_codec import JsonObject

WINDOW_TOKENS = 8192
MAX_REPLY_TOKENS = 512
MODULES = """invoice refund coupon ledger payout receipt quote credit deposit fee
    shipping discount wallet transfer budget statement rebate balance tariff voucher""".split()  # noqa: SIM905
FUNCTIONS = ("subtotal", "surcharge", "rounding", "net", "gross", "prepaid", "overdue", "total")
STEPS_PER_MODULE = 3
STEP_COUNT = STEPS_PER_MODULE * len(MODULES)
TASK = "Move every module in billing/ from float to Decimal, and run its tests after each change."
RULE = "Never edit billing/legacy_tax.py: the auditors have signed it off. Now go on."
RULE_STEP = 4  # The user gives the rule after this many steps.
TOOL_PARAMETERS = {"read_file": ["path"], "edit_file": ["path", "old", "new"], "bash": ["command"]}
TOOL_CALL_ID_PREFIX = "call_"  # The step's index follows this.


class _ScriptedStep(NamedTuple):
    """What the model says, the tool that it calls with which arguments, and the tool's result."""

    text: str
    tool: str
    arguments: list[str]
    result: str


def build_first_request() -> JsonObject:
    """Return the body of the agent's first request."""
    return {
        "model": "scripted",
        "max_tokens": MAX_REPLY_TOKENS,
        "tools": [_declare_tool(name, parameters) for name, parameters in TOOL_PARAMETERS.items()],
        "messages": [{"role": "system", "content": "You are a coding agent."}, {"role": "user", "content": TASK}],
    }


def build_tool_result(step_index: int) -> JsonObject:
    """Return the message with the result of one step's tool call."""
    content = _build_step(step_index).result
    return {"role": "tool", "tool_call_id": f"{TOOL_CALL_ID_PREFIX}{step_index}", "content": content}


class ScriptedProvider:
    """Answers chat completions from the script, and refuses a prompt that exceeds its window as OpenAI's API does.

    Attributes:
        last_view: The messages of the agent's latest request as they reached the provider, in JSON.
    """

    def __init__(self) -> None:
        self.last_view = ""
        self._completed_steps = 0

    def respond(self, request: JsonObject) -> tuple[HTTPStatus, JsonObject]:
        """Return the status and the body of the reply to a request."""
        messages = request["messages"]
        prompt_tokens = estimate_tokens(json.dumps([request.get("tools"), messages]).replace("\\n", "\n"))
        requested_tokens = prompt_tokens + request.get("max_tokens", 0)
        if requested_tokens > WINDOW_TOKENS:
            return HTTPStatus.BAD_REQUEST, _build_context_error(requested_tokens)

        if "<onward_summary_request>" in messages[-1]["content"]:
            reply = {"role": "assistant", "content": _write_summary(self._completed_steps)}
        else:
            self.last_view = json.dumps(messages)
            self._completed_steps = _count_completed_steps(messages)
            reply = _build_reply(self._completed_steps)
        finish_reason = "tool_calls" if "tool_calls" in reply else "stop"
        return HTTPStatus.OK, {
            "object": "chat.completion",
            "choices": [{"index": 0, "message": reply, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": estimate_tokens(json.dumps(reply))},
        }


def _declare_tool(name: str, parameters: list[str]) -> JsonObject:
    schema = {"type": "object", "properties": {parameter: {"type": "string"} for parameter in parameters}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def _build_step(step_index: int) -> _ScriptedStep:
    module_index, phase = divmod(step_index, STEPS_PER_MODULE)
    module = MODULES[module_index]
    path = f"billing/{module}.py"
    old_source = _write_source("float")
    new_source = _write_source("Decimal")
    test_lines = "".join(f"tests/test_{module}.py::test_{function} PASSED\n" for function in FUNCTIONS)
    read = _ScriptedStep(f"Next is {module}.", "read_file", [path], old_source)
    edit = _ScriptedStep(
        f"Each sum in {module} goes through float.", "edit_file", [path, old_source, new_source], f"Edited {path}."
    )
    test = _ScriptedStep(
        "Now its tests.", "bash", [f"pytest tests/test_{module}.py"], f"{test_lines}{len(FUNCTIONS)} passed"
    )
    return (read, edit, test)[phase]


def _write_source(number_type: str) -> str:
    return "\n".join(
        f"def {function}(rows):\n    return sum({number_type}(row[{function!r}]) for row in rows)\n"
        for function in FUNCTIONS
    )


def _count_completed_steps(messages: list[JsonObject]) -> int:
    """Tell the agent's progress from the id of its latest tool result, since a view may leave out earlier steps."""
    results = [message for message in messages if message["role"] == "tool"]
    if not results:
        return 0
    return int(results[-1]["tool_call_id"].removeprefix(TOOL_CALL_ID_PREFIX)) + 1


def _build_reply(step_index: int) -> JsonObject:
    if step_index == STEP_COUNT:
        return {"role": "assistant", "content": f"All {len(MODULES)} modules use Decimal, and their tests pass."}
    step = _build_step(step_index)
    arguments = dict(zip(TOOL_PARAMETERS[step.tool], step.arguments, strict=True))
    tool_call = {
        "id": f"{TOOL_CALL_ID_PREFIX}{step_index}",
        "type": "function",
        "function": {"name": step.tool, "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": step.text, "tool_calls": [tool_call]}


def _build_context_error(requested_tokens: int) -> JsonObject:
    message = (
        f"This model's maximum context length is {WINDOW_TOKENS} tokens. "
        f"However, you requested {requested_tokens} tokens."
    )
    return {"error": {"message": message, "type": "invalid_request_error", "code": "context_length_exceeded"}}


def _write_summary(completed_steps: int) -> str:
    done = MODULES[: completed_steps // STEPS_PER_MODULE]
    current = MODULES[min(len(done), len(MODULES) - 1)]
    return f"""<summary>
1. Requests and intent: move billing/ from float to Decimal. (The demo's script wrote this summary, not a model.)
2. Technical concepts: sums of money use Decimal, because float loses cents.
3. Files and code: each module has {len(FUNCTIONS)} functions that add up rows.
4. Errors and fixes: None.
5. Progress: {len(done)} of {len(MODULES)} modules are converted and pass their tests: {", ".join(done)}.
6. The user's messages: the task, then one rule.
7. Pending tasks: the other {len(MODULES) - len(done)} modules.
8. Current work: billing/{current}.py.
9. Next step: finish that module, then "run its tests".
</summary>"""
