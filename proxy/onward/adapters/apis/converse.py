"""Bedrock's Converse and ConverseStream, which serve every vendor's models in one format.

The messages are ordered as in Anthropic's API. Two things set the format apart. A cache breakpoint is a block of its
own, which clients move from call to call, so digests and parts ignore it. And the model's own parameters, such as a
thinking budget, are nested in `additionalModelRequestFields`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from onward.adapters import prompt_cache
from onward.adapters.apis import converse_blocks
from onward.adapters.apis.bedrock import BedrockRuntimeAdapter
from onward.adapters.apis.converse_blocks import (
    CACHE_POINT,
    HOSTED_TOOL_USE,
    block_type,
    is_cache_point,
    joined_text,
    without_cache_points,
)
from onward.adapters.apis.turns import AlternatingAdapter
from onward.adapters.base import Completion, PartChanges, ReplyMetadata, fit_thinking_budget
from onward.adapters.digest import message_digest
from onward.adapters.envelope import BytesLike, Envelope, join_body
from onward.adapters.prompt_fields import PromptField
from onward.adapters.usage import MAX_TIER_CHARACTERS, Usage
from onward.compaction.pruning.images import EVICTED_IMAGE_NOTICE
from onward.errors import UnknownRequestShape
from onward.history.message import Message, Part, Role, TokenCounter
from onward.json_codec import (
    JsonObject,
    JsonPath,
    decode_lossless,
    dig,
    encode_json,
    get_count,
    get_list,
    get_object,
    get_str,
    try_decode_json,
)

# The field that holds the parameters of the model's own API.
NATIVE_FIELDS = "additionalModelRequestFields"
# A token count wraps the request in `input.converse`. An unwrapped request has this field as a flag.
COUNT_FLAG_FIELD = "onwardCountsTokens"
# The most blocks of these types that one message may hold.
MAX_BLOCKS_PER_MESSAGE = {"image": 20, "document": 5}
# This stands beside documents that would otherwise have no text in their message.
DOCUMENT_CAPTION = "[Attached.]"
EMPTY_TEXT_PLACEHOLDER = "[Left out.]"  # This stands for a text of which nothing is left, since none may be blank.
NORMAL_STOP_REASONS = ("end_turn", "stop_sequence", "tool_use")  # A reply that stopped for another was cut off.
DEFAULT_CACHE_SECONDS = 300  # The lifetime of a cache point that has no `ttl`.

_THINKING_FIELDS = ("thinking", "reasoning_config")  # Claude takes its budget under either name.
_CACHE_POINT_IN_JSON = f'"{CACHE_POINT}"'.encode()
# Bedrock refuses a cache point that has no block before it, or a block of one of these types.
_UNCACHEABLE_BLOCK_TYPES = (CACHE_POINT, "reasoningContent")


class ConverseAdapter(BedrockRuntimeAdapter, AlternatingAdapter):
    """The adapter for `/model/MODEL/converse`, `converse-stream` and `count-tokens`."""

    name = "converse"
    otel_provider = "aws.bedrock"
    stream_suffix = "-stream"
    route_pattern = re.compile(r"/model/(?P<model>.+)/(?:converse(?P<stream>-stream)?|(?P<count>count-tokens))$")
    system_prompt_fields = ("system",)
    fixed_fields = ("system", "toolConfig", "promptVariables")
    output_cap_fields = ()  # The cap is nested in `inferenceConfig`.
    sdk_bytes_fields = ("bytes", "redactedContent")
    binds_reasoning = True
    caches_by_default = False

    def path_for_model(self, model: str) -> str:
        """Return the path of Converse for `model`, which may be an ARN with a slash in it."""
        return f"/model/{model.replace('/', '%2F')}/converse"

    def read_model(self, path: str, envelope: Envelope) -> str:
        """Return the model in the path, or else in the `modelId` that a request has before an SDK sends it."""
        return self.route_params(path).get("model") or get_str(envelope.field_value("modelId"))

    # Reading a request

    def expand_shorthand(self, body: bytes) -> bytes | None:
        """Unwrap the request inside a token count, with a flag that makes `assemble_body` wrap it again."""
        try:
            wrapped = get_object(decode_lossless(body), "input", "converse")
        except ValueError:
            return None
        return encode_json(wrapped | {COUNT_FLAG_FIELD: True}) if wrapped else None

    def calls_model(self, body: bytes) -> bool:
        """Return False for a token count, which may also wrap a body for `invoke`."""
        return not get_object(try_decode_json(body), "input")

    def max_output_tokens(self, envelope: Envelope) -> int | None:
        """Return the cap in `inferenceConfig`."""
        return get_count(envelope.field_value("inferenceConfig"), "maxTokens") or None

    def read_prompt_field(self, name: str, value: Any, count: TokenCounter) -> PromptField:
        """Read the system prompt or the tools, which are the same wherever their cache points are."""
        if name == "system":
            blocks = get_list(value)
            content = [dig(block, "guardContent", "text") or block for block in without_cache_points(blocks)]
        elif name == "toolConfig":
            blocks = get_list(value, "tools")
            content = [dig(tool, block_type(tool)) for tool in without_cache_points(blocks)]
        else:
            return super().read_prompt_field(name, value, count)
        prompt_field = super().read_prompt_field(name, content, count)
        return replace(prompt_field, cache_ttl_seconds=_cache_seconds(blocks))

    def read_message(self, raw: bytes, count: TokenCounter) -> Message:
        """Read an item, and the lifetime that its last cache point asks for."""
        message = super().read_message(raw, count)
        if _CACHE_POINT_IN_JSON not in raw:
            return message
        return replace(message, cache_ttl_seconds=_cache_seconds(get_list(try_decode_json(raw), "content")))

    def digest(self, item: JsonObject) -> bytes:
        """Return the hash of an item without its cache points."""
        return message_digest(self.without_breakpoints(item))

    def read_parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        """Read an item's blocks."""
        role = self.read_role(item)
        blocks = item.get("content")
        if not isinstance(blocks, list):
            raise UnknownRequestShape("a message has no list of blocks")
        if role is Role.ASSISTANT:
            return role, list(converse_blocks.read_reply_blocks(blocks, count))
        return role, list(self.read_content(blocks, ("content",), count))

    def read_block(self, block: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        """Read a block, which has no `type` and is told by the field that it holds."""
        return converse_blocks.read_block(block, path, count, call_id)

    def is_tool_result(self, block: Any) -> bool:
        """Return whether a block is a `toolResult`."""
        return block_type(block) == "toolResult"

    # Cache points

    def last_breakpoint(self, item: JsonObject) -> JsonObject:
        """Return the item's last cache point."""
        return _last_cache_point(self.content_blocks(item))

    def without_breakpoints(self, item: JsonObject) -> JsonObject:
        """Return a copy of an item without its cache points."""
        return self.with_blocks(item, without_cache_points(self.content_blocks(item)))

    def blocks_with_breakpoint(self, blocks: list[JsonObject], breakpoint_field: JsonObject) -> list[JsonObject]:
        """Put a cache point after the blocks, but before any documents at their end: few formats can take one."""
        end = len(blocks)
        while end and block_type(blocks[end - 1]) == "document":
            end -= 1
        return _drop_stranded_cache_points([*blocks[:end], breakpoint_field, *blocks[end:]])

    def with_cache_breakpoint(self, item: JsonObject, breakpoint_field: JsonObject) -> JsonObject:
        """Return a copy of an item that ends in a cache point, if it can take one."""
        return self.with_blocks(item, self.blocks_with_breakpoint(self.content_blocks(item), breakpoint_field))

    # Writing a view

    def text_block(self, text: str) -> JsonObject:
        """Build a block of text, which has no `type`."""
        return {"text": text}

    def tool_result_message(self, caller: JsonObject, tool_call: Part, text: str) -> JsonObject:
        """Build a user item with one `toolResult`. It has no `status`, which only some models take."""
        return self.user_message([{"toolResult": {"toolUseId": tool_call.call_id, "content": [self.text_block(text)]}}])

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """Put the system prompt into the `system` field."""
        return {"system": encode_json([self.text_block(system)])}, [self.user_text_message(text)]

    def patch(self, item: JsonObject, message: Message, changes: PartChanges, appended: str = "") -> JsonObject:
        """Patch an item so that it keeps some content, and so that added text stays put when a cache point moves."""
        blocks = self.content_blocks(super().patch(item, message, changes))
        end = len(blocks)
        while end and is_cache_point(blocks[end - 1]):
            end -= 1
        if appended:
            # Some models refuse text beside tool results, so it joins the last result.
            results = dig(blocks, end - 1, "toolResult", "content") if message.role is Role.USER else None
            if isinstance(results, list) and not any(dig(member, "searchResult") for member in results):
                results.append(self.text_block(appended))
            else:
                blocks.insert(end, self.text_block(appended))
        elif not end:
            blocks.insert(0, self.placeholder_block(item))
        return self.with_blocks(item, _drop_stranded_cache_points(blocks))

    def replacement_block(self, block: JsonObject, text: str) -> JsonObject:
        """Keep guarded text guarded, and a search result citable: a tool result may not mix those with plain text."""
        text = text if text.strip() else EMPTY_TEXT_PLACEHOLDER
        if guarded := get_object(block, "guardContent", "text"):
            return {"guardContent": {"text": guarded | {"text": text}}}
        search_result = get_object(block, "searchResult")
        if search_result and not text.endswith(EVICTED_IMAGE_NOTICE):
            return {"searchResult": search_result | {"content": [self.text_block(text)]}}
        return self.text_block(text)

    def detach(self, item: JsonObject) -> JsonObject:
        """Turn cited passages into plain text, since citations are refused without their sources."""
        blocks = []
        for block in self.content_blocks(item):
            if block_type(block) != "citationsContent":
                blocks.append(block)
            elif (text := joined_text(dig(block, "citationsContent", "content"), "")).strip():
                blocks.append(self.text_block(text))
        if not without_cache_points(blocks):
            blocks.insert(0, self.text_block(EMPTY_TEXT_PLACEHOLDER))
        return self.with_blocks(item, _drop_stranded_cache_points(blocks))

    def append_user_text(self, last: JsonObject, text: str) -> list[JsonObject]:
        """Keep the text apart from tool results, because some models refuse the two in one message."""
        if self.is_user_item(last) and any(map(self.is_tool_result, self.content_blocks(last))):
            return [last, self.assistant_filler(), self.user_text_message(text)]
        return super().append_user_text(last, text)

    def conform(self, item: JsonObject) -> list[JsonObject]:
        """Spread a user item with too many attachments over several turns, and keep each message's rules."""
        blocks = self.content_blocks(item)
        if not self.is_user_item(item):
            return [self.with_blocks(item, _drop_stranded_cache_points(blocks))]
        items: list[JsonObject] = []
        for group in _group_within_limits(blocks):
            types = set(map(block_type, group))
            if "document" in types and "text" not in types:
                group.append(self.text_block(DOCUMENT_CAPTION))
            if items:
                items.append(self.assistant_filler())
            items.append(self.with_blocks(item, _drop_stranded_cache_points(group)))
        return items

    # Writing a request's other fields

    def assemble_body(self, fields: Mapping[str, bytes], messages: Iterable[BytesLike]) -> bytes:
        """Join a body, and wrap it again if `expand_shorthand` unwrapped it."""
        inner_fields = {name: raw for name, raw in fields.items() if name != COUNT_FLAG_FIELD}
        body = join_body(inner_fields, self.messages_field, messages)
        return b'{"input":{"converse":%s}}' % body if COUNT_FLAG_FIELD in fields else body

    def output_cap_changes(self, fields: Mapping[str, bytes], cap: int) -> dict[str, bytes]:
        """Set the cap in `inferenceConfig`, and keep Claude's thinking budget below it."""
        changes = {}
        native = _decode_object(fields, NATIVE_FIELDS)
        for name in _THINKING_FIELDS:
            if get_count(native, name, "budget_tokens") >= cap:
                cap, thinking_tokens = fit_thinking_budget(cap)
                native[name]["budget_tokens"] = thinking_tokens
                changes[NATIVE_FIELDS] = encode_json(native)
        changes["inferenceConfig"] = encode_json(_decode_object(fields, "inferenceConfig") | {"maxTokens": cap})
        return changes

    def new_output_cap_changes(self, fields: Mapping[str, bytes], cap: int) -> dict[str, bytes]:
        """Set the cap in `inferenceConfig`, as for a request that has one."""
        return self.output_cap_changes(fields, cap)

    def thinking_budget(self, fields: Mapping[str, bytes]) -> int:
        """Return Claude's thinking budget."""
        native = _decode_object(fields, NATIVE_FIELDS)
        return max(get_count(native, name, "budget_tokens") for name in _THINKING_FIELDS)

    # Reading a reply. The framer gives an event as an object with one field, which is named for the event's type.

    def read_usage(self, event: Any) -> Usage | None:
        """Read the usage, whose `inputTokens` leaves out what was read from the cache and written to it."""
        is_adjusted = any(dig(block, "toolUse", "type") == HOSTED_TOOL_USE for block in _reply_blocks(event))
        holder = dig(event, "metadata") or event
        usage = get_object(holder, "usage")
        if not usage:
            return Usage(is_adjusted=True, is_final=False) if is_adjusted else None
        cached = get_count(usage, "cacheReadInputTokens")
        written = get_count(usage, "cacheWriteInputTokens")
        writes = get_list(usage, "cacheDetails")
        return Usage(
            prompt=get_count(usage, "inputTokens") + cached + written,
            cached=cached,
            output=get_count(usage, "outputTokens"),
            written=written,
            written_long=sum(get_count(write, "inputTokens") for write in writes if dig(write, "ttl") == "1h"),
            reports_cache=type(usage.get("cacheReadInputTokens")) is int,
            is_adjusted=is_adjusted,
            tier=get_str(holder, "serviceTier", "type")[:MAX_TIER_CHARACTERS],
        )

    def precedes_content(self, event: Any) -> bool:
        """Return whether the event only opens the message."""
        return dig(event, "messageStart") is not None

    def read_metadata(self, event: Any) -> ReplyMetadata:
        """Read the stop reason. A reply has no id, and names its model only if a prompt router chose that."""
        holder = dig(event, "metadata") or event
        model = get_str(holder, "trace", "promptRouter", "invokedModelId")
        return ReplyMetadata(model=model, finish_reason=_stop_reason(event))

    def accumulate(self, completion: Completion, event: Any) -> None:
        """Add the blocks of a whole reply, or the start or delta of a streamed block."""
        for block in _reply_blocks(event):
            completion.text += get_str(block, "text") or joined_text(dig(block, "citationsContent", "content"), "")
            tool_use = dig(block, "toolUse")
            completion.has_tool_call |= bool(dig(tool_use, "name")) and dig(tool_use, "type") != HOSTED_TOOL_USE
        if stop_reason := _stop_reason(event):
            completion.has_ended = True
            completion.is_cut_off |= stop_reason not in NORMAL_STOP_REASONS


def _reply_blocks(event: Any) -> list[Any]:
    """Return the blocks of a whole reply, or the one piece of a block that a streamed event holds."""
    if piece := dig(event, "contentBlockDelta", "delta") or dig(event, "contentBlockStart", "start"):
        return [piece]
    return get_list(event, "output", "message", "content")


def _stop_reason(event: Any) -> str:
    return get_str(event, "stopReason") or get_str(event, "messageStop", "stopReason")


def _decode_object(fields: Mapping[str, bytes], name: str) -> JsonObject:
    """Parse a top-level field for editing. The result is empty unless the field is an object."""
    return get_object(decode_lossless(fields.get(name, b"{}")))


def _last_cache_point(blocks: list[Any]) -> JsonObject:
    return next(filter(is_cache_point, reversed(blocks)), {})


def _cache_seconds(blocks: list[Any]) -> int:
    """Return the lifetime that the last cache point among these blocks asks for, or 0 if there is none."""
    cache_point = _last_cache_point(blocks)
    if not cache_point:
        return 0
    return prompt_cache.ttl_seconds(cache_point[CACHE_POINT]) or DEFAULT_CACHE_SECONDS


def _drop_stranded_cache_points(blocks: list[Any]) -> list[Any]:
    """Return the blocks without any cache point that has nothing before it to cache."""
    kept: list[Any] = []
    for block in blocks:
        can_take_cache_point = kept and block_type(kept[-1]) not in _UNCACHEABLE_BLOCK_TYPES
        if can_take_cache_point or not is_cache_point(block):
            kept.append(block)
    return kept


def _group_within_limits(blocks: list[Any]) -> list[list[Any]]:
    """Split blocks, in order, into as few groups as the limits on one message allow."""
    groups: list[list[Any]] = [[]]
    counts: Counter[str] = Counter()
    for block in blocks:
        kind = block_type(block)
        if counts[kind] == MAX_BLOCKS_PER_MESSAGE.get(kind):
            groups.append([])
            counts.clear()
        counts[kind] += 1
        groups[-1].append(block)
    return groups
