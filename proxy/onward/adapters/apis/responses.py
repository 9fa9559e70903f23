"""OpenAI's Responses API.

One reply is a run of items: reasoning, text and tool calls. They are read as one step, so that no compaction separates
a reasoning item from the items that depend on it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from msgspec import structs

from onward.adapters import media
from onward.adapters.apis.responses_config import CONFIG_UPDATE, merge_updates, read_config_change
from onward.adapters.apis.responses_hosted import read_hosted_item
from onward.adapters.base import Adapter, Completion, text_part, tool_call_part
from onward.adapters.digest import message_digest
from onward.adapters.envelope import Envelope
from onward.adapters.prompt_fields import iter_tool_names
from onward.adapters.reasoning import claude_signature
from onward.adapters.unmanaged import UnmanagedApi
from onward.adapters.usage import Usage, parse_usage
from onward.analysis.provenance.step import SUB_AGENT_REPORT
from onward.history.message import (
    ANY_STORED_ITEM,
    PROVIDER_SUMMARY,
    REASONING_ITEM,
    AttachmentKind,
    Part,
    PartKind,
    Role,
    Timing,
    TokenCounter,
)
from onward.json_codec import JsonObject, JsonPath, decode_lossless, dig, encode_json, get_count, get_list, get_str

ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
# The tool name under which each built-in tool's call is read.
BUILT_IN_TOOL_NAMES = {
    "shell_call": "shell",
    "local_shell_call": "shell",
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
}
TOOL_CALL_TYPES = ("function_call", "custom_tool_call", *BUILT_IN_TOOL_NAMES)
TOOL_RESULT_TYPES = tuple(f"{call_type}_output" for call_type in TOOL_CALL_TYPES)
COMPACTION_TYPES = ("compaction", "compaction_summary")
# With its id, such an item is refused unless its reasoning item is sent too. Without its id, it is accepted.
DETACHABLE_TYPES = (
    "message",
    "function_call",
    "custom_tool_call",
    "shell_call",
    "apply_patch_call",
    "tool_search_call",
    "multi_agent_call",
)
_VALID_WITHOUT_REASONING_TYPES = (*DETACHABLE_TYPES, "reasoning", CONFIG_UPDATE)
# Any other item in a reply may be the work of a server's tool, which reads the prompt again.
_SINGLE_PASS_TYPES = ("message", "reasoning", *TOOL_CALL_TYPES)
_ARGUMENT_FIELDS = ("arguments", "input", "action", "actions", "operation")
_REFERENCE_TYPES = ("item_reference", "")
_OPENING_EVENT_TYPES = ("response.created", "response.queued", "response.in_progress", "keepalive", "ping")
_FINAL_EVENT_TYPES = (
    "response.completed",
    "response.incomplete",
    "response.failed",
    "response.cancelled",
    "response.done",
)

SCREENSHOT_TYPE = "computer_screenshot"
# The computer tool's result cannot be text, so a grey image of 32 pixels square replaces a screenshot.
BLANK_SCREENSHOT = {
    "type": SCREENSHOT_TYPE,
    "image_url": (
        "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAAAAABWESUoAAAAFklEQVR42mNoIAAYRhWMKhhVMFIVAABC"
        "AAAfN5c2AAAAAABJRU5ErkJggg=="
    ),
}


class ResponsesAdapter(Adapter):
    """The adapter for `/responses`, with its routes for compaction and for counting tokens."""

    name = "responses"
    default_path = "/responses"
    route_pattern = re.compile(f"{default_path}(?:(?P<compact>/compact)|(?P<count>/input_tokens))?$")
    messages_field = "input"
    output_cap_fields = ("max_output_tokens",)
    fixed_fields = ("instructions", "tools", "text")
    text_block_type = "input_text"
    summary_overrides: ClassVar[Mapping[str, bytes]] = {"store": b"false"}
    splits_replies = True

    # Reading a request

    def expand_shorthand(self, body: bytes) -> bytes | None:
        """Turn an `input` that is a string into one user message."""
        try:
            request = decode_lossless(body)
        except ValueError:
            return None
        text = get_str(request, "input")
        if not text:
            return None
        return encode_json(request | {"input": [{"role": "user", "content": text}]})

    def unmanaged_reason(self, envelope: Envelope) -> str:
        """Describe a request that refers to a history which OpenAI stores."""
        if envelope.field_value("conversation"):
            return UnmanagedApi.CONVERSATION
        if envelope.field_value("previous_response_id"):  # The proxy removes this field once it has rebuilt the chain.
            return UnmanagedApi.UNKNOWN_CHAIN
        return ""

    def read_reference_id(self, item: JsonObject) -> str:
        """Return the id in an `item_reference`."""
        return get_str(item, "id") if _item_type(item) in _REFERENCE_TYPES else ""

    def read_parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        """Read an item by its type, and note whether the provider refuses it without its reply's reasoning."""
        item_type = _item_type(item)
        role, parts = self._read_parts_by_type(item_type, item, count)
        if role is Role.ASSISTANT and item.get("id") and item_type not in _VALID_WITHOUT_REASONING_TYPES:
            parts = [structs.replace(part, needs_reasoning=True) for part in parts]
        return role, parts

    def _read_parts_by_type(self, item_type: str, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        role = ROLES.get(get_str(item, "role"))
        if item_type == "message" and role:
            return role, list(self.read_content(item.get("content"), ("content",), count))
        if item_type in TOOL_CALL_TYPES:
            return Role.ASSISTANT, [_read_tool_call(item, count)]
        if item_type in TOOL_RESULT_TYPES:
            return Role.TOOL, list(self._read_tool_result(item, count))
        if item_type == "agent_message":
            parts = self.read_content(item.get("content"), ("content",), count)
            return Role.USER, [_mark_agent_message(item, part) for part in parts]
        role, part = _read_textless_item(item_type, item, count)
        return role, read_hosted_item(part, item, count) if part.kind is PartKind.OPAQUE else [part]

    def _read_tool_result(self, item: JsonObject, count: TokenCounter) -> Iterator[Part]:
        """Read a tool's output. A tool call may have any number of outputs, at any time after it."""
        call_id = get_str(item, "call_id") or get_str(item, "id")
        output = item.get("output")
        # The local shell's output names its tool call in `id`.
        names_tool_call = item.get("call_id") or item["type"] == "local_shell_call_output"
        timing = Timing.ANY_TIME if names_tool_call else Timing.UNSOLICITED
        has_failed_command = any(dig(command, "outcome", "exit_code") for command in get_list(output))
        failed = item.get("status") == "failed" or has_failed_command
        yield Part(PartKind.TOOL_RESULT, call_id=call_id, failed=failed, timing=timing)
        if dig(output, "type") != SCREENSHOT_TYPE:
            yield from self.read_content(output, ("output",), count, call_id)
            return
        data = get_str(output, "image_url")
        yield Part(
            PartKind.IMAGE,
            tokens=media.estimate_image_tokens(data),
            call_id=call_id,
            wire_bytes=len(data),
            path=("output",),
            is_required=True,
            attachment_kind=AttachmentKind.IMAGE,
            label="[image]",
        )

    def read_block(self, block: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        """Also read the `stdout` and `stderr` of a shell command, as one text each."""
        stream_names = [name for name in ("stdout", "stderr") if isinstance(dig(block, name), str)]
        if not stream_names:
            yield from super().read_block(block, path, count, call_id)
        for name in stream_names:
            yield text_part(block[name], (*path, name), count, call_id)

    # Writing a view

    def user_message(self, blocks: list[JsonObject]) -> JsonObject:
        """Build a user item, whose content is always a list of blocks."""
        return {"type": "message", "role": "user", "content": blocks}

    def tool_result_message(self, caller: JsonObject, tool_call: Part, text: str) -> JsonObject:
        """Build the kind of output that the caller's type requires. A built-in tool's output reports a failure."""
        item: JsonObject = {"type": f"{caller['type']}_output", "call_id": tool_call.call_id, "output": text}
        match caller["type"]:
            case "shell_call":
                item["output"] = [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]
            case "local_shell_call":
                item["type"] = "function_call_output"  # This is how Codex answers it.
            case "computer_call":
                item["output"] = BLANK_SCREENSHOT
            case "apply_patch_call":
                item["status"] = "failed"
        return item

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """Put the system prompt into `instructions`."""
        return {"instructions": encode_json(system)}, [self.user_text_message(text)]

    def replacement_block(self, block: JsonObject, text: str) -> JsonObject:
        """Replace a screenshot with a blank one, and any other block with text."""
        if block.get("type") == SCREENSHOT_TYPE:
            return BLANK_SCREENSHOT
        return super().replacement_block(block, text)

    def restore_part(self, item: JsonObject, part: Part) -> JsonObject:
        """Return the item detached, since such a part is a whole item in this API."""
        return self.detach(item)

    def detach(self, item: JsonObject) -> JsonObject:
        """Remove the id that ties an item to its reasoning, if the item is valid without one."""
        if _item_type(item) not in DETACHABLE_TYPES:
            return item
        return {name: value for name, value in item.items() if name != "id"}

    def order_sticky_items(self, items: list[JsonObject]) -> list[JsonObject]:
        """Detach the items, and merge the configuration updates among them."""
        return merge_updates([self.detach(item) for item in items])

    # Reading a reply

    def read_usage(self, event: Any) -> Usage | None:
        """Read the usage, and which reasoning items the provider withheld from the model."""
        response = dig(event, "response") or event
        reported = dig(response, "usage")
        if not reported:
            return None
        prompt = get_count(reported, "input_tokens")
        output = get_count(reported, "output_tokens")
        usage = parse_usage(reported, prompt, output, get_str(response, "service_tier"))
        transformations = get_list(response, "input_transformations")
        withheld = [entry for entry in transformations if dig(entry, "type") == "reasoning"]
        is_single_pass = all(get_str(item, "type") in _SINGLE_PASS_TYPES for item in get_list(response, "output"))
        return replace(
            usage,
            is_adjusted=usage.is_adjusted or not is_single_pass,
            withheld_reasoning=tuple(get_str(entry, "id") for entry in withheld),
            has_stale_reasoning=any(entry.get("reason") == "prefix_mismatch" for entry in withheld),
        )

    def precedes_content(self, event: Any) -> bool:
        """Return whether the event only reports progress or keeps the connection alive."""
        return dig(event, "type") in _OPENING_EVENT_TYPES

    def is_final_event(self, event: Any) -> bool:
        """Return whether the event gives the response's last state, or is a whole response."""
        return dig(event, "type") in _FINAL_EVENT_TYPES or dig(event, "object") == "response"

    def accumulate(self, completion: Completion, event: Any) -> None:
        """Add a streamed delta. The text of a whole response, which also ends a stream, replaces the deltas."""
        response = dig(event, "response") or event
        event_type = dig(event, "type")
        status = dig(response, "status")
        items = get_list(response, "output")
        completion.has_ended |= status == "completed" or event_type == "response.completed"
        completion.is_cut_off |= status in ("incomplete", "failed", "cancelled")
        completion.has_tool_call |= any(dig(item, "type") in TOOL_CALL_TYPES for item in [*items, dig(event, "item")])
        if event_type == "response.output_text.delta":
            completion.text += get_str(event, "delta")
        blocks = [block for item in items if dig(item, "type") == "message" for block in get_list(item, "content")]
        if whole_text := "".join(get_str(block, "text") for block in blocks):
            completion.text = whole_text


def _item_type(item: JsonObject) -> str:
    """Return an item's type. A message may leave its type out, and so may a reference to a stored item."""
    if item_type := get_str(item, "type"):
        return item_type
    return "message" if "role" in item else ""


def _read_tool_call(item: JsonObject, count: TokenCounter) -> Part:
    name = get_str(item, "name") or BUILT_IN_TOOL_NAMES.get(item["type"], "")
    arguments = next((item[field] for field in _ARGUMENT_FIELDS if item.get(field)), "")
    part = tool_call_part(get_str(item, "call_id"), name, arguments, (), count)
    timing = Timing.OPEN if item.get("async") is True else Timing.IMMEDIATE
    return structs.replace(part, timing=timing, requires_id=get_str(item, "caller", "caller_id"))


def _mark_agent_message(item: JsonObject, part: Part) -> Part:
    """Mark a part of another agent's message, which is a sub-agent's report or a parent's instruction.

    Encrypted text cannot be quoted in a handoff or moved to another item, so it is read as configuration, which
    outlives a compaction. Reports share one key, so only the latest stays. Each instruction is a task, and stays.
    """
    is_report = get_str(item, "author").startswith(get_str(item, "recipient") + "/")
    if part.kind is not PartKind.OPAQUE:
        return structs.replace(part, name=SUB_AGENT_REPORT) if is_report else part
    key = "report" if is_report else message_digest(item).hex()
    return structs.replace(part, kind=PartKind.CONFIG, name="agent_message", provides_id=f"agent_message {key}")


def _read_textless_item(item_type: str, item: JsonObject, count: TokenCounter) -> tuple[Role, Part]:
    """Read an item that is neither a message nor an ordinary tool call or result. It becomes a single part."""
    tokens = media.estimate_opaque_tokens(item, count)
    decrypted_tokens = max(tokens, media.estimate_encrypted_tokens(get_str(item, "encrypted_content")))
    if item_type in COMPACTION_TYPES:
        return Role.SYSTEM, Part(PartKind.PINNED, tokens=decrypted_tokens, name=PROVIDER_SUMMARY)
    if item_type == "additional_tools":
        return Role.SYSTEM, Part(PartKind.PINNED, tokens=tokens)
    if item_type.endswith("_trigger"):
        return Role.TOOL, Part(PartKind.CLOSING, tokens=tokens)
    if item_type == "reasoning" and claude_signature(item):
        return Role.ASSISTANT, Part(PartKind.SIGNED_REASONING, tokens=decrypted_tokens)
    if item_type == "reasoning":
        return Role.ASSISTANT, _read_reasoning(item, decrypted_tokens)
    # The role of a tool keeps an answer in the same step as the request that it answers.
    is_answer = item_type.endswith(("_output", "_response"))
    role = Role.TOOL if is_answer else Role.ASSISTANT
    return role, _read_opaque_item(item, tokens, is_answer)


def _read_reasoning(item: JsonObject, tokens: int) -> Part:
    """Read a reasoning item. Its text is its summary, or else the reasoning itself, which open models give."""
    summary = "\n".join(get_str(block, "text") for block in get_list(item, "summary")).strip()
    text = summary or "\n".join(get_str(block, "text") for block in get_list(item, "content"))
    return Part(
        PartKind.REASONING,
        text,
        tokens,
        name=REASONING_ITEM,
        provides_id=get_str(item, "id"),
        is_reasoning_summary=bool(summary),
    )


def _read_opaque_item(item: JsonObject, tokens: int, is_answer: bool) -> Part:
    """Read what an item that is not shown as text configures, or which other item it pairs with."""
    item_type = get_str(item, "type")
    item_id = get_str(item, "id")
    call_id = get_str(item, "call_id")
    approval_id = get_str(item, "approval_request_id")
    server = get_str(item, "server_label")
    part = Part(PartKind.OPAQUE, tokens=tokens, name=item_type)
    match item_type:
        case "item_reference" | "" if item_id:
            return structs.replace(part, name="item_reference", provides_id=ANY_STORED_ITEM)
        case "tool_search_call":  # A search that the server runs has no call id.
            return structs.replace(part, provides_id=call_id or "tool_search_call")
        case "tool_search_output":
            tools = get_list(item, "tools")
            namespaces = (get_str(tool, "name") for tool in tools)
            key = " ".join([item_type, *namespaces, *iter_tool_names(tools)])
            return structs.replace(
                part, kind=PartKind.CONFIG, provides_id=key, requires_id=call_id or "tool_search_call"
            )
        case "configuration_update":
            return structs.replace(part, kind=PartKind.CONFIG, change=read_config_change(item))
        case "mcp_list_tools":
            return structs.replace(part, kind=PartKind.CONFIG, provides_id=f"{item_type} {server}")
        case "mcp_approval_request":
            return structs.replace(part, text=f"{server} {get_str(item, 'name')}", provides_id=item_id)
        case "mcp_approval_response":
            return structs.replace(
                part,
                text=get_str(item, "reason"),
                failed=item.get("approve") is False,
                provides_id=f"answer to {approval_id}",
                requires_id=approval_id,
            )
        case "mcp_call" if approval_id:
            return structs.replace(part, requires_id=f"answer to {approval_id}")
    if is_answer:
        return structs.replace(part, requires_id=call_id)
    return structs.replace(part, provides_id=call_id)
