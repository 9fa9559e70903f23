"""OpenAI's Responses API.

One reply is a run of items (reasoning, text, calls). They join into one step, so no cut parts a reasoning item
from what follows it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onward.dialects import configuration, media, reasoning
from onward.dialects.base import Completion, Dialect, Path
from onward.dialects.envelope import Envelope
from onward.dialects.fields import tool_names
from onward.dialects.usage import Usage, read_usage
from onward.dialects.values import dig, listed, number, string
from onward.dialects.wire import Json, digest, dumps, editable
from onward.transcript.message import ANY_CALL, PROVIDER_SUMMARY, REASONING_ITEM, Count, Kind, Part, Role, Timing
from onward.transcript.provenance import REPORT

ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
BUILT_IN = {  # calls, and their tools
    "shell_call": "shell",
    "local_shell_call": "shell",
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
}
ARGUMENT_FIELDS = ("arguments", "input", "action", "actions", "operation")
SCREENSHOT = "computer_screenshot"
COMPACTIONS = ("compaction", "compaction_summary")
BLANK_SCREENSHOT = {"type": SCREENSHOT, "image_url": media.BLANK_IMAGE}  # that output cannot be text
# Sent with its id, such an item is refused without the reasoning item that it came with.
DETACHABLE = (
    "message",
    "function_call",
    "custom_tool_call",
    "shell_call",
    "apply_patch_call",
    "tool_search_call",
    "multi_agent_call",
)
CALLS = ("function_call", "custom_tool_call", *BUILT_IN)
OUTPUTS = tuple(f"{call}_output" for call in CALLS)
ONE_PASS = ("message", "reasoning", *CALLS)  # any other item in a reply may be the work of a server's tool
OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress", "keepalive", "ping")


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    route = re.compile(f"{path}(?:(?P<compact>/compact)|(?P<count>/input_tokens))?$")
    key = "input"
    cap_fields = ("max_output_tokens",)
    fixed_fields = ("instructions", "tools", "text")
    text_type = "input_text"
    joins = True

    def normalised(self, body: bytes) -> bytes | None:
        try:
            request = editable(body)
        except ValueError:
            return None
        text = string(request, "input")
        return dumps(request | {"input": [{"role": "user", "content": text}]}) if text else None

    def unmanaged(self, envelope: Envelope) -> str:
        return next(
            (f"Responses with {name}" for name in ("previous_response_id", "conversation") if envelope.get(name)), ""
        )

    def parts(self, item: Json, count: Count) -> tuple[Role, list[Part]]:
        role, parts = self._parts(item, count)
        is_independent = _type(item) in (*DETACHABLE, "reasoning", configuration.UPDATE)
        if role is Role.ASSISTANT and item.get("id") and not is_independent:
            parts = [replace(part, needs_reasoning=True) for part in parts]
        return role, parts

    def _parts(self, item: Json, count: Count) -> tuple[Role, list[Part]]:
        kind, call_id = _type(item), string(item, "call_id")
        if kind == "message" and (role := ROLES.get(string(item, "role"))):
            return role, list(self.content(item.get("content"), ("content",), count))
        if kind in CALLS:
            arguments = next(filter(None, map(item.get, ARGUMENT_FIELDS)), "")
            call = self.call(call_id, string(item, "name") or BUILT_IN.get(kind, ""), arguments, (), count)
            timing = Timing.OPEN if item.get("async") is True else Timing.PROMPT
            return Role.ASSISTANT, [replace(call, timing=timing, needs=string(item, "caller", "caller_id"))]
        if kind in OUTPUTS:
            return Role.TOOL, list(self._output(item, count))
        if kind == "agent_message":
            return Role.USER, [
                _from_agent(item, part) for part in self.content(item.get("content"), ("content",), count)
            ]
        tokens = media.opaque_tokens(item, count)
        encrypted_tokens = max(tokens, media.encrypted_tokens(string(item, "encrypted_content")))
        if kind in COMPACTIONS:
            return Role.SYSTEM, [Part(Kind.PINNED, tokens=encrypted_tokens, name=PROVIDER_SUMMARY)]
        if kind == "additional_tools":
            return Role.SYSTEM, [Part(Kind.PINNED, tokens=tokens)]
        if kind.endswith("_trigger"):
            return Role.TOOL, [Part(Kind.CLOSING, tokens=tokens)]
        if kind == "reasoning" and reasoning.claude_seal(item):
            return Role.ASSISTANT, [Part(Kind.SIGNED, tokens=encrypted_tokens)]
        if kind == "reasoning":
            thought = Part(Kind.THOUGHT, tokens=encrypted_tokens, name=REASONING_ITEM, gives=string(item, "id"))
            return Role.ASSISTANT, [thought]
        answers = kind.endswith(("_output", "_response"))  # stays behind the call that it answers
        return Role.TOOL if answers else Role.ASSISTANT, [_other(item, answers, tokens)]

    def _output(self, item: Json, count: Count) -> Iterator[Part]:
        """A call may have any number of outputs, at any time after it."""
        call_id, output = string(item, "call_id") or string(item, "id"), item.get("output")
        names_call = item.get("call_id") or item["type"] == "local_shell_call_output"  # that one does so in its id
        failed = item.get("status") == "failed" or any(dig(run, "outcome", "exit_code") for run in listed(output))
        yield Part(Kind.RESULT, call_id=call_id, failed=failed, timing=Timing.FREE if names_call else Timing.UNASKED)
        if dig(output, "type") == SCREENSHOT:
            data = string(output, "image_url")
            tokens = media.picture_tokens(data)
            yield Part(Kind.IMAGE, "", tokens, call_id, size=len(data), path=("output",), is_required=True)
        else:
            yield from self.content(output, ("output",), count, call_id)

    def block(self, block: Any, path: Path, count: Count, call_id: str | None) -> Iterator[Part]:
        streams = [name for name in ("stdout", "stderr") if isinstance(dig(block, name), str)]
        for name in streams:
            yield Part(Kind.TEXT, block[name], count(block[name]), call_id, path=(*path, name))
        if not streams:
            yield from super().block(block, path, count, call_id)

    def reworded(self, block: Json, text: str) -> Json:
        return BLANK_SCREENSHOT if block.get("type") == SCREENSHOT else super().reworded(block, text)

    def restored(self, item: Json, part: Part) -> Json:
        return self.detached(item)

    def detached(self, item: Json) -> Json:
        if _type(item) not in DETACHABLE:
            return item
        return {name: value for name, value in item.items() if name != "id"}

    def carried(self, items: list[Json]) -> list[Json]:
        return configuration.with_updates_merged([self.detached(item) for item in items])

    def user(self, blocks: list[Json]) -> Json:
        return {"type": "message", "role": "user", "content": blocks}

    def answer(self, caller: Json, call: Part, text: str) -> Json:
        item: Json = {"type": f"{caller['type']}_output", "call_id": call.call_id, "output": text}
        match caller["type"]:
            case "shell_call":
                return item | {"output": [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]}
            case "local_shell_call":
                return item | {"type": "function_call_output"}  # as Codex answers it
            case "computer_call":
                return item | {"output": BLANK_SCREENSHOT}
            case "apply_patch_call":
                return item | {"status": "failed"}
        return item

    def plain_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[Json]]:
        return {"instructions": dumps(system), "store": b"false"}, [self.user([self.text_block(text)])]

    def usage(self, event: Any) -> Usage | None:
        response = dig(event, "response") or event
        if not (usage := dig(response, "usage")):
            return None
        prompt, output = number(usage, "input_tokens"), number(usage, "output_tokens")
        found = read_usage(usage, prompt, output, string(response, "service_tier"))
        withheld = [each for each in listed(response, "input_transformations") if dig(each, "type") == "reasoning"]
        found = replace(
            found,
            withheld_reasoning=tuple(string(each, "id") for each in withheld),
            has_stale_reasoning=any(each.get("reason") == "prefix_mismatch" for each in withheld),
        )
        is_one_pass = all(string(item, "type") in ONE_PASS for item in listed(response, "output"))
        return found if is_one_pass else replace(found, is_adjusted=True)

    def is_opening(self, event: Any) -> bool:
        return dig(event, "type") in OPENING_EVENTS

    def gather(self, completion: Completion, event: Any) -> None:
        response = dig(event, "response") or event
        completion.ended |= dig(response, "status") == "completed" or dig(event, "type") == "response.completed"
        completion.cut_off |= dig(response, "status") in ("incomplete", "failed", "cancelled")
        if dig(event, "type") == "response.output_text.delta":
            completion.text += string(event, "delta")
        items = listed(response, "output")
        completion.called |= any(dig(item, "type") in CALLS for item in [*items, dig(event, "item")])
        blocks = [block for item in items if dig(item, "type") == "message" for block in listed(item, "content")]
        completion.text = "".join(string(block, "text") for block in blocks) or completion.text


def _type(item: Json) -> str:
    """A message and a reference to a stored item may both leave out their type."""
    return string(item, "type") or ("message" if "role" in item else "")


def _from_agent(item: Json, part: Part) -> Part:
    """Encrypted words cannot be quoted or moved to another item. A parent's are this agent's task, so they stay."""
    is_report = string(item, "author").startswith(string(item, "recipient") + "/")
    if part.kind is not Kind.OPAQUE:
        return replace(part, name=REPORT) if is_report else part
    sets = "report" if is_report else digest(item).hex()
    return replace(part, kind=Kind.STATE, name="agent_message", gives=f"agent_message {sets}")


def _other(item: Json, answers: bool, tokens: int) -> Part:
    """An item that is not read as text, with what it sets or what it pairs with."""
    kind, own_id, call_id = string(item, "type"), string(item, "id"), string(item, "call_id")
    part, approval = Part(Kind.OPAQUE, tokens=tokens, name=kind), string(item, "approval_request_id")
    match kind:
        case "item_reference" | "" if own_id:
            return replace(part, name="item_reference", gives=ANY_CALL)
        case "tool_search_call":  # the server's own has no call id
            return replace(part, gives=call_id or kind)
        case "tool_search_output":
            spaces = (string(tool, "name") for tool in listed(item, "tools"))
            sets = " ".join([kind, *spaces, *tool_names(listed(item, "tools"))])
            return replace(part, kind=Kind.STATE, gives=sets, needs=call_id or "tool_search_call")
        case configuration.UPDATE:
            return replace(part, kind=Kind.STATE, change=configuration.change_of(item))
        case "mcp_list_tools":
            return replace(part, kind=Kind.STATE, gives=f"{kind} {string(item, 'server_label')}")
        case "mcp_approval_request":
            return replace(part, text=f"{string(item, 'server_label')} {string(item, 'name')}", gives=own_id)
        case "mcp_approval_response":
            verdict = replace(part, text=string(item, "reason"), failed=item.get("approve") is False)
            return replace(verdict, gives=f"answer to {approval}", needs=approval)
        case "mcp_call" if approval:
            return replace(part, needs=f"answer to {approval}")
    return replace(part, needs=call_id) if answers else replace(part, gives=call_id)
