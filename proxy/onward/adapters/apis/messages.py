"""Anthropic's Messages API, at Anthropic and on Google's Vertex. `turns` keeps its messages in order."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from onward.adapters import media
from onward.adapters.apis.turns import AlternatingAdapter
from onward.adapters.base import Completion, PartChanges, text_part, tool_call_part
from onward.adapters.envelope import Envelope
from onward.adapters.hosted_tools import read_hosted_block
from onward.adapters.unmanaged import UnmanagedApi
from onward.adapters.usage import Usage, parse_usage
from onward.compaction.pruning.images import EVICTED_IMAGE_NOTICE
from onward.history.message import (
    BY_POSITION,
    FAILED_COMPACTION,
    ConfigChange,
    Message,
    Part,
    PartKind,
    Role,
    Timing,
    TokenCounter,
)
from onward.json_codec import (
    JsonObject,
    JsonPath,
    dig,
    encode_json,
    get_count,
    get_list,
    get_object,
    get_str,
    iter_strings,
)

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
NORMAL_STOP_REASONS = ("end_turn", "stop_sequence", "tool_use")  # A reply that stopped for another was cut off.

_PROMPT_USAGE_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# A reply with one of these blocks shows that the server went over the prompt more than once.
_MULTI_PASS_BLOCK_TYPES = ("server_tool_use", "mcp_tool_use", "compaction")
_CITABLE_BLOCK_TYPES = ("document", "search_result", "web_fetch_tool_result")
# These blocks make tools available, and the field names which.
_TOOL_SOURCE_FIELDS = {"tool_reference": "tool_name", "mcp_tool_listing": "mcp_server_name"}


class MessagesAdapter(AlternatingAdapter):
    """The adapter for `/messages` and `/messages/count_tokens`."""

    name = "messages"
    otel_provider = "anthropic"
    default_path = "/messages"
    route_pattern = re.compile(f"{default_path}(?P<count>/count_tokens)?$")
    required_headers = ((b"anthropic-version", b"2023-06-01"),)
    fixed_fields = ("system", "tools")
    output_cap_fields = ("max_tokens",)
    requires_output_cap = True
    binds_reasoning = True
    caches_by_default = False

    # Reading a request

    def unmanaged_reason(self, envelope: Envelope) -> str:
        """Describe a request that continues a thread which Anthropic stores."""
        if get_str(envelope.field_value("thread"), "type") == "continue":
            return UnmanagedApi.THREAD
        return ""

    def read_parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        """Read the content blocks, and then the settings that a system message changes."""
        role = self.read_role(item)
        parts = list(self.read_content(item.get("content"), ("content",), count))
        if role is Role.SYSTEM and (config := get_object(item, "output_config")):
            key = " ".join(["output_config", *sorted(config)])
            parts.append(Part(PartKind.CONFIG, name="output_config", path=("output_config",), provides_id=key))
        return role, parts

    def read_block(self, block: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        """Read a block, noting the sources that it cites and the sources that it holds."""
        cites = tuple(get_str(citation, "url") or BY_POSITION for citation in get_list(block, "citations"))
        citable_as = _citable_names(block)
        for part in self._read_block_by_type(block, path, count, call_id):
            if cites or citable_as:
                part = structs.replace(part, cites=cites, citable_as=citable_as)
            yield part

    def _read_block_by_type(
        self, block: Any, path: JsonPath, count: TokenCounter, call_id: str | None
    ) -> Iterator[Part]:
        block_type = get_str(block, "type")
        if block_type == "tool_use":
            yield _read_tool_call(block, path, count)
        elif block_type == "tool_result":
            yield from self._read_tool_result(block, path, count)
        elif block_type in ("thinking", "redacted_thinking"):
            yield _read_reasoning(block, path, count)
        elif block_type == "compaction":
            yield _read_provider_compaction(block, path, count)
        elif call_id is not None and (text := _citable_text(block)):
            yield text_part(text, path, count, call_id)
        else:
            for part in super().read_block(block, path, count, call_id):
                yield _interpret_opaque(part, block) if part.kind is PartKind.OPAQUE else part

    def _read_tool_result(self, block: JsonObject, path: JsonPath, count: TokenCounter) -> Iterator[Part]:
        call_id = get_str(block, "tool_use_id")
        failed = block.get("is_error") is True or block.get("status") == "failed"
        timing = Timing.OPEN if block.get("status") == "running" else Timing.IMMEDIATE
        yield Part(PartKind.TOOL_RESULT, call_id=call_id, failed=failed, path=path, timing=timing)
        yield from self.read_content(block.get("content"), (*path, "content"), count, call_id)

    def is_tool_result(self, block: Any) -> bool:
        """Return whether a block is a `tool_result`."""
        return get_str(block, "type") == "tool_result"

    # Writing a view

    def tool_result_message(self, caller: JsonObject, tool_call: Part, text: str) -> JsonObject:
        """Build a user item with one `tool_result` block."""
        return self.user_message([{"type": "tool_result", "tool_use_id": tool_call.call_id, "content": text}])

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """Put the system prompt into the `system` field."""
        return {"system": encode_json(system)}, [self.user_text_message(text)]

    def patch(self, item: JsonObject, message: Message, changes: PartChanges, appended: str = "") -> JsonObject:
        """Patch an item, and give it a placeholder if that leaves it without content."""
        item = super().patch(item, message, changes, appended)
        if item.get("content"):
            return item
        return self.with_blocks(item, [self.placeholder_block(item)])

    def replacement_block(self, block: JsonObject, text: str) -> JsonObject:
        """Keep a citable block citable, since a tool result may not mix such blocks with plain text."""
        if text.endswith(EVICTED_IMAGE_NOTICE) or not _citable_text(block):
            return super().replacement_block(block, text)
        if block["type"] == "search_result":
            return block | {"content": [self.text_block(text)]}
        return block | {"source": {"type": "text", "media_type": "text/plain", "data": text}}

    def detach(self, item: JsonObject) -> JsonObject:
        """Remove the item's citations, which are refused without their sources."""
        for block in get_list(item, "content"):
            if get_list(block, "citations"):
                del block["citations"]
        return item

    # Reading a reply

    def read_usage(self, event: Any) -> Usage | None:
        """Read the usage, and whether context edits or the server's own tools make it differ from the view's size."""
        has_context_edits = _has_context_edits(event)
        blocks = [*get_list(event, "content"), dig(event, "content_block")]
        is_adjusted = has_context_edits or any(get_str(block, "type") in _MULTI_PASS_BLOCK_TYPES for block in blocks)
        reported = dig(event, "message", "usage") or dig(event, "usage")
        if not reported:
            return Usage(is_adjusted=True, is_final=False) if is_adjusted else None

        usage = _parse_pass(reported)
        passes = get_list(reported, "iterations")
        is_adjusted = is_adjusted or usage.is_adjusted or len(passes) > 1
        for model_pass in passes:
            if dig(model_pass, "type") == "compaction":  # Such a pass is billed, but the total leaves it out.
                usage = usage.plus(_parse_pass(model_pass))
                is_adjusted = True
        first_pass = 0
        if dig(passes, 0, "type") == "message" and not has_context_edits:
            first_pass = _prompt_tokens(passes[0])
        is_final = dig(event, "type") != "message_start"
        return replace(usage, is_adjusted=is_adjusted, first_pass=first_pass, is_final=is_final)

    def precedes_content(self, event: Any) -> bool:
        """Return whether the event only opens the message or keeps the connection alive."""
        return dig(event, "type") in ("message_start", "ping")

    def is_final_event(self, event: Any) -> bool:
        """Return whether the event closes the message, or is a whole message."""
        return dig(event, "type") in ("message_stop", "message")

    def accumulate(self, completion: Completion, event: Any) -> None:
        """Add the blocks of a whole reply, or the block or delta of a streamed event."""
        blocks = [*get_list(event, "content"), dig(event, "content_block"), dig(event, "delta")]
        completion.text += "".join(get_str(block, "text") for block in blocks)
        completion.has_tool_call |= any(dig(block, "type") == "tool_use" for block in blocks)
        stop_reason = dig(event, "stop_reason") or dig(event, "delta", "stop_reason")
        completion.has_ended |= bool(stop_reason) or dig(event, "type") == "message_stop"
        if get_str(stop_reason):
            completion.is_cut_off |= stop_reason not in NORMAL_STOP_REASONS

    def error_body(self, status: int, message: str) -> JsonObject:
        """Build an error in Anthropic's shape."""
        default_type = "api_error" if status >= 500 else "invalid_request_error"
        return {"type": "error", "error": {"type": ERROR_TYPES.get(status, default_type), "message": message}}


class VertexAdapter(MessagesAdapter):
    """The adapter for Claude on Vertex, which names the model in the path."""

    route_pattern = re.compile(
        r"/publishers/anthropic/models/(?:(?P<count>count-tokens)|(?P<model>.+)):(?:rawPredict|streamRawPredict)$"
    )
    api_key_header = b"authorization"
    has_model_listing = False
    max_request_bytes = 29_000_000


def _read_tool_call(block: JsonObject, path: JsonPath, count: TokenCounter) -> Part:
    """Read a `tool_use` block. A tool call made by code that the server runs depends on that code's own call."""
    part = tool_call_part(get_str(block, "id"), get_str(block, "name"), block.get("input", {}), path, count)
    if caller_id := get_str(block, "caller", "tool_id"):
        return structs.replace(part, requires_id=caller_id)
    return part


def _read_reasoning(block: JsonObject, path: JsonPath, count: TokenCounter) -> Part:
    """Read a thinking block. Its text may be a summary or absent, so the signature can show a higher cost."""
    text = get_str(block, "thinking")
    signature = get_str(block, "signature") or get_str(block, "data")
    kind = PartKind.SIGNED_REASONING if signature else PartKind.REASONING
    return Part(kind, text, max(count(text), media.estimate_signature_tokens(signature)), path=path)


def _read_provider_compaction(block: JsonObject, path: JsonPath, count: TokenCounter) -> Part:
    """Read a `compaction` block. One without content failed, and has no effect."""
    if block.get("content") is None:
        return Part(PartKind.PINNED, name=FAILED_COMPACTION, path=path)
    return Part(PartKind.RESET, tokens=media.estimate_opaque_tokens(block, count), path=path)


def _interpret_opaque(part: Part, block: Any) -> Part:
    """Read what a block configures, or which other block it pairs with and what a hosted tool did in it."""
    requires_id = get_str(block, "tool_use_id") or get_str(block, "caller", "tool_id")
    tools = _configured_tools(part.name, block)
    if not tools:
        provides_id = get_str(block, "id") if part.name.endswith("tool_use") else ""
        return read_hosted_block(structs.replace(part, provides_id=provides_id, requires_id=requires_id), block)
    key = " ".join([part.name, *tools])
    change = None
    if part.name == "tool_addition":
        change = ConfigChange(sets=frozenset([key]))
    elif part.name == "tool_removal":
        change = ConfigChange(revokes=frozenset([key]))
    return structs.replace(part, kind=PartKind.CONFIG, provides_id=key, requires_id=requires_id, change=change)


def _configured_tools(block_type: str, block: Any) -> list[str]:
    """Return the words that identify the tools which a block adds, removes or finds. Other blocks have none."""
    if block_type in ("tool_addition", "tool_removal"):
        tool = dig(block, "tool")
        by_reference = iter_strings([dig(tool, name) for name in ("type", "server_name", "name")])
        by_definition = (get_str(tool, "definition", name) for name in ("name", "mcp_server_name", "type"))
        return [*by_reference, *by_definition]
    if block_type == "tool_search_tool_result":
        return [get_str(reference, "tool_name") for reference in get_list(block, "content", "tool_references")]
    if block_type in _TOOL_SOURCE_FIELDS and (name := get_str(block, _TOOL_SOURCE_FIELDS[block_type])):
        return [name]
    return []


def _citable_names(block: Any) -> tuple[str, ...]:
    """Return the names by which a citation may refer to the sources in a block."""
    block_type = get_str(block, "type")
    if block_type == "web_search_tool_result":
        return tuple(get_str(result, "url") for result in get_list(block, "content"))
    if block_type in _CITABLE_BLOCK_TYPES:
        return (BY_POSITION,)
    return ()


def _citable_text(block: Any) -> str:
    """Return the text of a search result, or of a document that holds only text. Any other block has none."""
    block_type = get_str(block, "type")
    if block_type == "search_result":
        content = dig(block, "content")
    elif block_type != "document":
        return ""
    elif dig(block, "source", "type") == "text":
        return get_str(block, "source", "data")
    else:
        content = dig(block, "source", "content")
    if isinstance(content, str):
        return content
    texts = [get_str(member, "text") for member in get_list(content)]
    return "\n".join(texts) if all(texts) else ""


def _has_context_edits(event: Any) -> bool:
    """Return whether an event says that the server edited the context before it answered."""
    return any(get_list(holder, "context_management", "applied_edits") for holder in (event, dig(event, "delta")))


def _parse_pass(usage: Any) -> Usage:
    """Read the usage of a whole reply, or of one of its passes over the prompt."""
    return parse_usage(usage, _prompt_tokens(usage), get_count(usage, "output_tokens"))


def _prompt_tokens(usage: Any) -> int:
    """Return the whole prompt, which this API reports in three parts."""
    return sum(get_count(usage, name) for name in _PROMPT_USAGE_FIELDS)
