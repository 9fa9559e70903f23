"""OpenAI's Responses API.

One reply is a run of items (reasoning, text, calls). They join into one step, so no cut parts a reasoning item
from what follows it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onward.adapters import media, reasoning
from onward.adapters.apis import responses_config
from onward.adapters.apis.responses_config import UPDATE, change_of, with_updates_merged
from onward.adapters.base import Adapter, Completion, Path
from onward.adapters.digest import message_digest
from onward.adapters.envelope import Envelope
from onward.adapters.prompt_fields import tool_names
from onward.adapters.usage import Usage, read_usage
from onward.analysis.provenance.step import SUB_AGENT_REPORT
from onward.history.message import (
    ANY_STORED_ITEM,
    PROVIDER_SUMMARY,
    REASONING_ITEM,
    Part,
    PartKind,
    Role,
    Timing,
    TokenCounter,
)
from onward.json_codec import JsonObject, decode_lossless, dig, encode_json, get_count, get_list, get_str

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


class Responses(Adapter):
    name = "responses"
    path = "/responses"
    route = re.compile(f"{path}(?:(?P<compact>/compact)|(?P<count>/input_tokens))?$")
    messages_field = "input"
    output_cap_fields = ("max_output_tokens",)
    fixed_fields = ("instructions", "tools", "text")
    text_type = "input_text"
    joins = True

    def expand_shorthand(self, body: bytes) -> bytes | None:
        try:
            request = decode_lossless(body)
        except ValueError:
            return None
        text = get_str(request, "input")
        return encode_json(request | {"input": [{"role": "user", "content": text}]}) if text else None

    def unmanaged_reason(self, envelope: Envelope) -> str:
        return next(
            (
                f"Responses with {name}"
                for name in ("previous_response_id", "conversation")
                if envelope.field_value(name)
            ),
            "",
        )

    def parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        role, parts = self._parts(item, count)
        is_independent = _type(item) in (*DETACHABLE, "reasoning", UPDATE)
        if role is Role.ASSISTANT and item.get("id") and not is_independent:
            parts = [replace(part, needs_reasoning=True) for part in parts]
        return role, parts

    def _parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        kind, call_id = _type(item), get_str(item, "call_id")
        if kind == "message" and (role := ROLES.get(get_str(item, "role"))):
            return role, list(self.content(item.get("content"), ("content",), count))
        if kind in CALLS:
            arguments = next(filter(None, map(item.get, ARGUMENT_FIELDS)), "")
            call = self.call(call_id, get_str(item, "name") or BUILT_IN.get(kind, ""), arguments, (), count)
            timing = Timing.OPEN if item.get("async") is True else Timing.IMMEDIATE
            return Role.ASSISTANT, [replace(call, timing=timing, requires_id=get_str(item, "caller", "caller_id"))]
        if kind in OUTPUTS:
            return Role.TOOL, list(self._output(item, count))
        if kind == "agent_message":
            return Role.USER, [
                _from_agent(item, part) for part in self.content(item.get("content"), ("content",), count)
            ]
        tokens = media.opaque_tokens(item, count)
        encrypted_tokens = max(tokens, media.encrypted_tokens(get_str(item, "encrypted_content")))
        if kind in COMPACTIONS:
            return Role.SYSTEM, [Part(PartKind.PINNED, tokens=encrypted_tokens, name=PROVIDER_SUMMARY)]
        if kind == "additional_tools":
            return Role.SYSTEM, [Part(PartKind.PINNED, tokens=tokens)]
        if kind.endswith("_trigger"):
            return Role.TOOL, [Part(PartKind.CLOSING, tokens=tokens)]
        if kind == "reasoning" and reasoning.claude_seal(item):
            return Role.ASSISTANT, [Part(PartKind.SIGNED_REASONING, tokens=encrypted_tokens)]
        if kind == "reasoning":
            thought = Part(
                PartKind.REASONING, tokens=encrypted_tokens, name=REASONING_ITEM, provides_id=get_str(item, "id")
            )
            return Role.ASSISTANT, [thought]
        answers = kind.endswith(("_output", "_response"))  # stays behind the call that it answers
        return Role.TOOL if answers else Role.ASSISTANT, [_other(item, answers, tokens)]

    def _output(self, item: JsonObject, count: TokenCounter) -> Iterator[Part]:
        """A call may have any number of outputs, at any time after it."""
        call_id, output = get_str(item, "call_id") or get_str(item, "id"), item.get("output")
        names_call = item.get("call_id") or item["type"] == "local_shell_call_output"  # that one does so in its id
        failed = item.get("status") == "failed" or any(dig(run, "outcome", "exit_code") for run in get_list(output))
        yield Part(
            PartKind.TOOL_RESULT,
            call_id=call_id,
            failed=failed,
            timing=Timing.ANY_TIME if names_call else Timing.UNSOLICITED,
        )
        if dig(output, "type") == SCREENSHOT:
            data = get_str(output, "image_url")
            tokens = media.estimate_image_tokens(data)
            yield Part(PartKind.IMAGE, "", tokens, call_id, wire_bytes=len(data), path=("output",), is_required=True)
        else:
            yield from self.content(output, ("output",), count, call_id)

    def block(self, block: Any, path: Path, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        streams = [name for name in ("stdout", "stderr") if isinstance(dig(block, name), str)]
        for name in streams:
            yield Part(PartKind.TEXT, block[name], count(block[name]), call_id, path=(*path, name))
        if not streams:
            yield from super().block(block, path, count, call_id)

    def reworded(self, block: JsonObject, text: str) -> JsonObject:
        return BLANK_SCREENSHOT if block.get("type") == SCREENSHOT else super().reworded(block, text)

    def restored(self, item: JsonObject, part: Part) -> JsonObject:
        return self.detached(item)

    def detached(self, item: JsonObject) -> JsonObject:
        if _type(item) not in DETACHABLE:
            return item
        return {name: value for name, value in item.items() if name != "id"}

    def carried(self, items: list[JsonObject]) -> list[JsonObject]:
        return with_updates_merged([self.detached(item) for item in items])

    def user(self, blocks: list[JsonObject]) -> JsonObject:
        return {"type": "message", "role": "user", "content": blocks}

    def answer(self, caller: JsonObject, call: Part, text: str) -> JsonObject:
        item: JsonObject = {"type": f"{caller['type']}_output", "call_id": call.call_id, "output": text}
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

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        return {"instructions": encode_json(system), "store": b"false"}, [self.user([self.text_block(text)])]

    def read_usage(self, event: Any) -> Usage | None:
        response = dig(event, "response") or event
        if not (usage := dig(response, "usage")):
            return None
        prompt, output = get_count(usage, "input_tokens"), get_count(usage, "output_tokens")
        found = read_usage(usage, prompt, output, get_str(response, "service_tier"))
        withheld = [each for each in get_list(response, "input_transformations") if dig(each, "type") == "reasoning"]
        found = replace(
            found,
            withheld_reasoning=tuple(get_str(each, "id") for each in withheld),
            has_stale_reasoning=any(each.get("reason") == "prefix_mismatch" for each in withheld),
        )
        is_one_pass = all(get_str(item, "type") in ONE_PASS for item in get_list(response, "output"))
        return found if is_one_pass else replace(found, is_adjusted=True)

    def is_opening(self, event: Any) -> bool:
        return dig(event, "type") in OPENING_EVENTS

    def gather(self, completion: Completion, event: Any) -> None:
        response = dig(event, "response") or event
        completion.has_ended |= dig(response, "status") == "completed" or dig(event, "type") == "response.completed"
        completion.is_cut_off |= dig(response, "status") in ("incomplete", "failed", "cancelled")
        if dig(event, "type") == "response.output_text.delta":
            completion.text += get_str(event, "delta")
        items = get_list(response, "output")
        completion.has_tool_call |= any(dig(item, "type") in CALLS for item in [*items, dig(event, "item")])
        blocks = [block for item in items if dig(item, "type") == "message" for block in get_list(item, "content")]
        completion.text = "".join(get_str(block, "text") for block in blocks) or completion.text


def _type(item: JsonObject) -> str:
    """A message and a reference to a stored item may both leave out their type."""
    return get_str(item, "type") or ("message" if "role" in item else "")


def _from_agent(item: JsonObject, part: Part) -> Part:
    """Encrypted words cannot be quoted or moved to another item. A parent's are this agent's task, so they stay."""
    is_report = get_str(item, "author").startswith(get_str(item, "recipient") + "/")
    if part.kind is not PartKind.OPAQUE:
        return replace(part, name=SUB_AGENT_REPORT) if is_report else part
    sets = "report" if is_report else message_digest(item).hex()
    return replace(part, kind=PartKind.CONFIG, name="agent_message", provides_id=f"agent_message {sets}")


def _other(item: JsonObject, answers: bool, tokens: int) -> Part:
    """An item that is not read as text, with what it sets or what it pairs with."""
    kind, own_id, call_id = get_str(item, "type"), get_str(item, "id"), get_str(item, "call_id")
    part, approval = Part(PartKind.OPAQUE, tokens=tokens, name=kind), get_str(item, "approval_request_id")
    match kind:
        case "item_reference" | "" if own_id:
            return replace(part, name="item_reference", provides_id=ANY_STORED_ITEM)
        case "tool_search_call":  # the server's own has no call id
            return replace(part, provides_id=call_id or kind)
        case "tool_search_output":
            spaces = (get_str(tool, "name") for tool in get_list(item, "tools"))
            sets = " ".join([kind, *spaces, *tool_names(get_list(item, "tools"))])
            return replace(part, kind=PartKind.CONFIG, provides_id=sets, requires_id=call_id or "tool_search_call")
        case responses_config.UPDATE:
            return replace(part, kind=PartKind.CONFIG, change=change_of(item))
        case "mcp_list_tools":
            return replace(part, kind=PartKind.CONFIG, provides_id=f"{kind} {get_str(item, 'server_label')}")
        case "mcp_approval_request":
            return replace(part, text=f"{get_str(item, 'server_label')} {get_str(item, 'name')}", provides_id=own_id)
        case "mcp_approval_response":
            verdict = replace(part, text=get_str(item, "reason"), failed=item.get("approve") is False)
            return replace(verdict, provides_id=f"answer to {approval}", requires_id=approval)
        case "mcp_call" if approval:
            return replace(part, requires_id=f"answer to {approval}")
    return replace(part, requires_id=call_id) if answers else replace(part, provides_id=call_id)
