"""OpenAI's chat completions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from onward.adapters import media, reasoning
from onward.adapters.base import Adapter, Completion, Path
from onward.adapters.envelope import Envelope
from onward.adapters.reasoning import ONLY_THOUGHT
from onward.adapters.usage import Usage, read_usage
from onward.errors import UnknownRequestShape
from onward.history.message import Message, Part, PartKind, Role, TokenCounter
from onward.json_codec import JsonObject, dig, encode_json, get_count, get_list, get_str

ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
    "tool": Role.TOOL,
    "function": Role.TOOL,
}
LEGACY = "function:"  # a `function_call` has no id, so its name stands in

# Where gateways carry Claude's signed thinking: LiteLLM in the first two, OpenRouter in the last.
CARRIERS: tuple[Path, ...] = (
    ("thinking_blocks",),
    ("provider_specific_fields", "thinking_blocks"),
    ("reasoning_details",),
)
# A reply that ended for any other reason was broken off: by a cap, a filter, or a server short of resources.
FINISHED = (
    "stop",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "complete",
    "completed",
    "tool_calls",
    "function_call",
)


class Chat(Adapter):
    name = "chat"
    path = "/chat/completions"
    route = re.compile(f"{path}$")
    output_cap_fields = ("max_completion_tokens", "max_tokens")
    fixed_fields = ("tools", "functions", "response_format")

    def parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        role = ROLES.get(get_str(item, "role"))
        if role is None:
            raise UnknownRequestShape("a message has an unknown role")
        if role is Role.TOOL:
            call_id = get_str(item, "tool_call_id") if item["role"] == "tool" else LEGACY + get_str(item, "name")
            result = Part(PartKind.TOOL_RESULT, call_id=call_id)
            return role, [result, *self.content(item.get("content"), ("content",), count, call_id)]
        parts = list(self.content(item.get("content"), ("content",), count))
        if thought := get_str(item, "reasoning_content") or get_str(item, "reasoning"):
            parts.append(Part(PartKind.REASONING, thought, count(thought)))
        for position, call in enumerate(get_list(item, "tool_calls")):
            tool = dig(call, "function") or dig(call, "custom")
            arguments = dig(tool, "arguments") or dig(tool, "input") or ""
            parts.append(
                self.call(get_str(call, "id"), get_str(tool, "name"), arguments, ("tool_calls", position), count)
            )
        if name := get_str(item, "function_call", "name"):
            arguments = get_str(item, "function_call", "arguments")
            parts.append(self.call(LEGACY + name, name, arguments, ("function_call",), count))
        return role, [*parts, *_signed(item, sum(part.tokens for part in parts if part.kind is PartKind.REASONING))]

    def block(self, block: Any, path: Path, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        if seal := reasoning.claude_seal(block):
            yield Part(PartKind.SIGNED_REASONING, tokens=media.signed_tokens(seal), path=path)
        else:
            yield from super().block(block, path, count, call_id)

    def patch(
        self, item: JsonObject, message: Message, changes: Mapping[int, str | None], appended: str = ""
    ) -> JsonObject:
        item = super().patch(item, message, changes, appended)
        for path in {message.parts[position].path[:-1] for position in changes} & {*CARRIERS, ("content",)}:
            if path == ("content",) and not item["content"]:
                item["content"] = None if item.get("tool_calls") else ONLY_THOUGHT
            elif not dig(item, *path):
                del dig(item, *path[:-1])[path[-1]]
        return item

    def answer(self, caller: JsonObject, call: Part, text: str) -> JsonObject:
        if call.path == ("function_call",):
            return {"role": "function", "name": call.name, "content": text}
        return {"role": "tool", "tool_call_id": call.call_id, "content": text}

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        return {}, [{"role": "user", "content": f"{system}\n\n{text}"}]  # some templates have no system role

    def usage_request_changes(self, envelope: Envelope) -> dict[str, bytes]:
        options = envelope.field_value("stream_options") or {}
        if envelope.field_value("stream") is not True or not isinstance(options, dict) or options.get("include_usage"):
            return {}
        return {"stream_options": encode_json(options | {"include_usage": True})}

    def read_usage(self, event: Any) -> Usage | None:
        usage = dig(event, "usage") or dig(event, "choices", 0, "usage") or dig(event, "x_groq", "usage")
        if prompt := get_count(usage, "prompt_tokens"):
            return read_usage(usage, prompt, get_count(usage, "completion_tokens"), get_str(event, "service_tier"))
        cached, fresh = get_count(event, "timings", "cache_n"), get_count(event, "timings", "prompt_n")  # llama.cpp
        output = get_count(event, "timings", "predicted_n")
        return Usage(cached + fresh, cached, output, reports_cache=True) if fresh else None

    def is_opening(self, event: Any) -> bool:
        for choice in get_list(event, "choices"):
            delta = dig(choice, "delta")
            said = isinstance(delta, dict) and any(value for key, value in delta.items() if key != "role")
            if said or dig(choice, "finish_reason"):
                return False
        return isinstance(event, dict)

    def is_only_usage(self, event: Any) -> bool:
        return bool(dig(event, "usage")) and not get_list(event, "choices") and not self.is_error(event)

    def gather(self, completion: Completion, event: Any) -> None:
        choice = dig(event, "choices", 0)
        message = dig(choice, "message") or dig(choice, "delta")
        blocks = (get_str(block, "text") for block in get_list(message, "content") if dig(block, "type") == "text")
        completion.text += get_str(message, "content") + "".join(blocks)
        completion.has_tool_call |= bool(dig(message, "tool_calls") or dig(message, "function_call"))
        completion.has_ended |= bool(dig(choice, "finish_reason"))
        completion.is_cut_off |= get_str(choice, "finish_reason").lower() not in ("", *FINISHED)


def _signed(item: JsonObject, counted: int) -> Iterator[Part]:
    """Listed after all other parts, whose positions are stored. A second copy of the same thinking costs nothing."""
    seen: set[str] = set()
    for path in CARRIERS:
        for position, block in enumerate(get_list(item, *path)):
            if seal := reasoning.claude_seal(block):
                tokens = 0 if seal in seen else max(0, media.signed_tokens(seal) - counted)
                seen.add(seal)
                yield Part(PartKind.SIGNED_REASONING, tokens=tokens, path=(*path, position))
