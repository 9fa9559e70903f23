"""Anthropic's Messages API. Results are blocks of the next user message, and must come first in it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import Any

from onward.adapters import media
from onward.adapters.base import Adapter, Completion, Path
from onward.adapters.envelope import Envelope
from onward.adapters.reasoning import ONLY_THOUGHT
from onward.adapters.usage import Usage, read_usage
from onward.compaction.pruning.images import EVICTED_IMAGE_NOTICE
from onward.errors import UnknownRequestShape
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
from onward.json_codec import JsonObject, dig, encode_json, get_count, get_list, get_str, iter_strings

ROLES = {"system": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
INPUT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
FINISHED = ("", "end_turn", "stop_sequence", "tool_use")  # a reply that stopped for another reason was broken off
# Roles must alternate, so these stand between messages that a view has brought together.
USER_FILLER, ASSISTANT_FILLER = "[Earlier messages left out.]", "[Continuing.]"
ONLY_SETTINGS = "[Earlier settings still apply.]"  # gateways refuse a system message with no content
ADJUSTING_BLOCKS = ("server_tool_use", "mcp_tool_use", "compaction")  # the server went over the prompt again
TOOL_CHANGES = ("tool_addition", "tool_removal")


class Messages(Adapter):
    name = "messages"
    otel_provider = "anthropic"
    path = "/messages"
    route = re.compile(f"{path}(?P<count>/count_tokens)?$")
    required_headers = ((b"anthropic-version", b"2023-06-01"),)
    binds_reasoning = requires_output_cap = True
    output_cap_fields = ("max_tokens",)
    fixed_fields = ("system", "tools")
    caches_unasked = False

    def parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        role = ROLES.get(get_str(item, "role"))
        if role is None:
            raise UnknownRequestShape("a message has an unknown role")
        parts = list(self.content(item.get("content"), ("content",), count))
        if role is Role.SYSTEM and isinstance(config := item.get("output_config"), dict) and config:
            sets = " ".join(["output_config", *sorted(config)])
            parts.append(Part(PartKind.CONFIG, name="output_config", path=("output_config",), provides_id=sets))
        return role, parts

    def unmanaged_reason(self, envelope: Envelope) -> str:
        return (
            "Messages that continue a thread" if get_str(envelope.field_value("thread"), "type") == "continue" else ""
        )

    def block(self, block: Any, path: Path, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        cites = tuple(get_str(each, "url") or BY_POSITION for each in get_list(block, "citations"))
        citable_as = _citable_as(block)
        for part in self._block(block, path, count, call_id):
            yield replace(part, cites=cites, citable_as=citable_as) if cites or citable_as else part

    def _block(self, block: Any, path: Path, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        kind = get_str(block, "type")
        if kind == "tool_use":
            call = self.call(get_str(block, "id"), get_str(block, "name"), block.get("input", {}), path, count)
            yield replace(call, requires_id=caller) if (caller := get_str(block, "caller", "tool_id")) else call
        elif kind == "tool_result":
            call_id = get_str(block, "tool_use_id")
            failed = block.get("is_error") is True or block.get("status") == "failed"
            timing = Timing.OPEN if block.get("status") == "running" else Timing.IMMEDIATE
            yield Part(PartKind.TOOL_RESULT, call_id=call_id, failed=failed, path=path, timing=timing)
            yield from self.content(block.get("content"), (*path, "content"), count, call_id)
        elif kind in ("thinking", "redacted_thinking"):
            thought = get_str(block, "thinking")
            seal = get_str(block, "signature") or get_str(block, "data")
            tokens = max(count(thought), media.signed_tokens(seal))
            yield Part(PartKind.SIGNED_REASONING if seal else PartKind.REASONING, thought, tokens, path=path)
        elif kind == "compaction" and block.get("content") is None:
            yield Part(PartKind.PINNED, name=FAILED_COMPACTION, path=path)
        elif kind == "compaction":
            yield Part(PartKind.RESET, tokens=media.opaque_tokens(block, count), path=path)
        elif call_id is not None and (text := _citable_text(block)):
            yield Part(PartKind.TEXT, text, count(text), call_id, path=path)
        else:
            for part in super().block(block, path, count, call_id):
                yield _understood(part, block) if part.kind is PartKind.OPAQUE else part

    def reworded(self, block: JsonObject, text: str) -> JsonObject:
        """A citable block stays one, since a result may not mix them with plain text."""
        if text == EVICTED_IMAGE_NOTICE or not _citable_text(block):
            return super().reworded(block, text)
        if block["type"] == "search_result":
            return block | {"content": [self.text_block(text)]}
        return block | {"source": {"type": "text", "media_type": "text/plain", "data": text}}

    def user(self, blocks: list[JsonObject]) -> JsonObject:
        return {"role": "user", "content": blocks}

    def answer(self, caller: JsonObject, call: Part, text: str) -> JsonObject:
        return self.user([{"type": "tool_result", "tool_use_id": call.call_id, "content": text}])

    def patch(
        self, item: JsonObject, message: Message, changes: Mapping[int, str | None], appended: str = ""
    ) -> JsonObject:
        item = super().patch(item, message, changes, appended)
        stand_in = ONLY_SETTINGS if item["role"] == "system" else ONLY_THOUGHT
        return item if item.get("content") else item | {"content": [self.text_block(stand_in)]}

    def tidied(self, step: list[JsonObject]) -> list[JsonObject]:
        tidy = []
        for role, run in groupby(step, key=lambda item: item["role"]):
            items = list(run)
            if role == "user" or (role == "assistant" and len(items) > 1):
                blocks = [block for item in items for block in self.content_blocks(item)]
                blocks.sort(key=lambda block: dig(block, "type") != "tool_result")
                items = [items[0] | {"content": blocks}]
            tidy += items
        return tidy

    def carried(self, items: list[JsonObject]) -> list[JsonObject]:
        """A system message has to follow the user's, and be followed by the assistant's."""
        turns: list[JsonObject] = []
        for item in self.tidied(items):
            role, last = item["role"], turns[-1]["role"] if turns else None
            turns += self.bridge(turns[-1]) if turns and role != "assistant" else []
            if last != "user" and (role == "system" or (role, last) == ("assistant", None)):
                turns.append(self.user([self.text_block(USER_FILLER)]))
            turns.append({name: value for name, value in item.items() if name != "clear_at"})
        return turns if turns[-1]["role"] == "assistant" else [*turns, self._filler()]

    def detached(self, item: JsonObject) -> JsonObject:
        for block in get_list(item, "content"):
            if get_list(block, "citations"):
                del block["citations"]
        return item

    def bridge(self, last: JsonObject) -> list[JsonObject]:
        return [self._filler()] if last.get("role") == "system" else []

    def _filler(self) -> JsonObject:
        return {"role": "assistant", "content": [self.text_block(ASSISTANT_FILLER)]}

    def restored(self, item: JsonObject, part: Part) -> JsonObject:
        return {"role": "assistant", "content": [dig(item, *part.path)]}

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        return {"system": encode_json(system)}, [self.user([self.text_block(text)])]

    def read_usage(self, event: Any) -> Usage | None:
        usage = dig(event, "message", "usage") or dig(event, "usage")
        blocks = [*get_list(event, "content"), dig(event, "content_block")]
        is_edited = any(
            get_list(holder, "context_management", "applied_edits") for holder in (event, dig(event, "delta"))
        )
        is_adjusted = is_edited or any(get_str(block, "type") in ADJUSTING_BLOCKS for block in blocks)
        if not usage:
            return Usage(is_adjusted=True, is_final=False) if is_adjusted else None
        passes = get_list(usage, "iterations")
        billed = [usage, *(each for each in passes if dig(each, "type") == "compaction")]  # the total leaves those out
        found, *more = (read_usage(each, _prompt(each), get_count(each, "output_tokens")) for each in billed)
        return replace(
            reduce(Usage.plus, more, found),
            is_adjusted=found.is_adjusted or is_adjusted or len(passes) > 1 or bool(more),
            first_pass=_prompt(passes[0]) if dig(passes, 0, "type") == "message" and not is_edited else 0,
            is_final=dig(event, "type") != "message_start",
        )

    def is_opening(self, event: Any) -> bool:
        return dig(event, "type") in ("message_start", "ping")

    def gather(self, completion: Completion, event: Any) -> None:
        blocks = [*get_list(event, "content"), dig(event, "content_block"), dig(event, "delta")]
        completion.text += "".join(get_str(block, "text") for block in blocks)
        completion.has_tool_call |= any(dig(block, "type") == "tool_use" for block in blocks)
        reason = dig(event, "stop_reason") or dig(event, "delta", "stop_reason")
        completion.has_ended |= bool(reason) or dig(event, "type") == "message_stop"
        completion.is_cut_off |= get_str(reason) not in FINISHED

    def error_body(self, status: int, message: str) -> JsonObject:
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


def _prompt(usage: Any) -> int:
    return sum(get_count(usage, name) for name in INPUT_FIELDS)


def _citable_as(block: Any) -> tuple[str, ...]:
    """Return the names by which a citation may refer to the sources in this block."""
    kind = get_str(block, "type")
    if kind == "web_search_tool_result":
        return tuple(get_str(result, "url") for result in get_list(block, "content"))
    return (BY_POSITION,) if kind in ("document", "search_result", "web_fetch_tool_result") else ()


def _citable_text(block: Any) -> str:
    """Of a search result, or of a document that holds text."""
    kind = get_str(block, "type")
    if kind == "document" and dig(block, "source", "type") == "text":
        return get_str(block, "source", "data")
    content = dig(block if kind == "search_result" else dig(block, "source") if kind == "document" else None, "content")
    texts = [get_str(each, "text") for each in get_list(content)]
    return get_str(content) or ("\n".join(texts) if all(texts) else "")


def _understood(part: Part, block: Any) -> Part:
    """A block that is not read as text, with what it sets or what it pairs with."""
    needs = get_str(block, "tool_use_id") or get_str(block, "caller", "tool_id")
    if part.name in TOOL_CHANGES:
        tool = dig(block, "tool")
        target = [*iter_strings([dig(tool, name) for name in ("type", "server_name", "name")])]
        target += [get_str(tool, "definition", name) for name in ("name", "mcp_server_name", "type")]
    elif part.name == "tool_search_tool_result":
        target = [get_str(each, "tool_name") for each in get_list(block, "content", "tool_references")]
    else:
        target = [*filter(None, (get_str(block, name) for name in _STATE_FIELDS.get(part.name, ())))]
    if target:
        key = " ".join([part.name, *target])
        changes = {
            "tool_addition": ConfigChange(sets=frozenset([key])),
            "tool_removal": ConfigChange(revokes=frozenset([key])),
        }
        return replace(part, kind=PartKind.CONFIG, provides_id=key, requires_id=needs, change=changes.get(part.name))
    return replace(part, provides_id=get_str(block, "id") if part.name.endswith("tool_use") else "", requires_id=needs)


_STATE_FIELDS = {"tool_reference": ("tool_name",), "mcp_tool_listing": ("mcp_server_name",)}
