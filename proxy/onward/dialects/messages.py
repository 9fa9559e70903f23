"""Anthropic's Messages API. Results are blocks of the next user message, and must come first in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from onward.conversation.message import Count, Kind, Message, Part, Role
from onward.dialects import media
from onward.dialects.base import Completion, Dialect, Path
from onward.dialects.usage import Usage, read_usage
from onward.dialects.values import dig, listed, number, string
from onward.dialects.wire import Json, Unreadable, dumps

ROLES = {"system": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
INPUT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
ONLY_THOUGHT = "[Reasoning left out.]"  # an assistant message may not be empty


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    counting_path = "/messages/count_tokens"
    cap_fields = ("max_tokens",)
    fixed_fields = ("system", "tools")
    riding_fields = ("system", "tools", "thinking")
    signs = True
    caches_unasked = False

    def parts(self, item: Json, count: Count) -> tuple[Role, list[Part]]:
        role = ROLES.get(string(item, "role"))
        if role is None:
            raise Unreadable("a message has an unknown role")
        return role, list(self.content(item.get("content"), ("content",), count))

    def block(self, block: Any, path: Path, count: Count, call_id: str | None) -> Iterator[Part]:
        kind = string(block, "type")
        if kind == "tool_use":
            yield self.call(string(block, "id"), string(block, "name"), block.get("input", {}), path, count)
        elif kind == "tool_result":
            call_id = string(block, "tool_use_id")
            yield Part(Kind.RESULT, call_id=call_id, failed=block.get("is_error") is True, path=path)
            yield from self.content(block.get("content"), (*path, "content"), count, call_id)
        elif kind in ("thinking", "redacted_thinking"):
            thought = string(block, "thinking")
            seal = string(block, "signature") or string(block, "data")
            tokens = max(count(thought), media.signed_tokens(seal))
            yield Part(Kind.SIGNED if seal else Kind.THOUGHT, thought, tokens, path=path)
        elif kind == "compaction":
            yield Part(Kind.RESET, tokens=media.opaque_tokens(block, count), path=path)
        else:
            yield from super().block(block, path, count, call_id)

    def user(self, blocks: list[Json]) -> Json:
        return {"role": "user", "content": blocks}

    def answer(self, caller: Json, call: Part, text: str) -> Json:
        return self.user([{"type": "tool_result", "tool_use_id": call.call_id, "content": text}])

    def patch(self, item: Json, message: Message, changes: Mapping[int, str | None], appended: str = "") -> Json:
        item = super().patch(item, message, changes, appended)
        return item if item.get("content") else item | {"content": [self.text_block(ONLY_THOUGHT)]}

    def tidied(self, step: list[Json]) -> list[Json]:
        tidy = []
        for role, run in groupby(step, key=lambda item: item["role"]):
            items = list(run)
            if role == "user":
                blocks = [block for item in items for block in self.blocks(item)]
                blocks.sort(key=lambda block: dig(block, "type") != "tool_result")
                items = [items[0] | {"content": blocks}]
            tidy += items
        return tidy

    def plain_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[Json]]:
        return {"system": dumps(system)}, [self.user([self.text_block(text)])]

    def usage(self, event: Any) -> Usage | None:
        usage = dig(event, "message", "usage") or dig(event, "usage")
        prompt = sum(number(usage, name) for name in INPUT_FIELDS)
        return read_usage(usage, prompt, number(usage, "output_tokens")) if usage else None

    def is_opening(self, event: Any) -> bool:
        return dig(event, "type") in ("message_start", "ping")

    def gather(self, completion: Completion, event: Any) -> None:
        blocks = [*listed(event, "content"), dig(event, "content_block"), dig(event, "delta")]
        completion.text += "".join(string(block, "text") for block in blocks)
        completion.called |= any(dig(block, "type") == "tool_use" for block in blocks)
        reason = dig(event, "stop_reason") or dig(event, "delta", "stop_reason")
        completion.ended |= bool(reason) or dig(event, "type") == "message_stop"
        completion.cut_off |= reason in ("max_tokens", "model_context_window_exceeded", "refusal")

    def error_body(self, status: int, message: str) -> Json:
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
