"""OpenAI's chat completions API, which most gateways and local servers also speak."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from onward.adapters.base import Adapter, Completion, PartChanges, tool_call_part
from onward.adapters.envelope import decode_field
from onward.adapters.hosted_tools import read_hosted_block
from onward.adapters.media import estimate_signature_tokens
from onward.adapters.reasoning import REASONING_PLACEHOLDER, claude_signature
from onward.adapters.usage import Usage, parse_usage
from onward.errors import UnknownRequestShape
from onward.history.message import Message, Part, PartKind, Role, TokenCounter
from onward.json_codec import JsonObject, JsonPath, dig, encode_json, get_count, get_list, get_object, get_str

ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
    "tool": Role.TOOL,
    "function": Role.TOOL,
}
# A legacy `function_call` has no id, so this prefix and the function's name stand in for one.
LEGACY_CALL_ID_PREFIX = "function:"

# The lists in which gateways carry Claude's signed reasoning.
SIGNED_REASONING_PATHS: tuple[JsonPath, ...] = (
    ("thinking_blocks",),  # LiteLLM
    ("provider_specific_fields", "thinking_blocks"),  # LiteLLM
    ("reasoning_details",),  # OpenRouter
)
# A reply that ended for any other reason was cut off by a cap, a filter, or a server short of resources.
NORMAL_FINISH_REASONS = (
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


class ChatAdapter(Adapter):
    """The adapter for `/chat/completions`. Each tool result is a message of its own."""

    name = "chat"
    default_path = "/chat/completions"
    route_pattern = re.compile(f"{default_path}$")
    end_marker = b"[DONE]"
    output_cap_fields = ("max_completion_tokens", "max_tokens")
    fixed_fields = ("tools", "functions", "response_format")

    def read_parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        """Read the content, then plain reasoning, then tool calls, then signed reasoning, and last any summary."""
        role = ROLES.get(get_str(item, "role"))
        if role is None:
            raise UnknownRequestShape("a message has an unknown role")
        if role is Role.TOOL:
            return role, self._read_tool_result(item, count)
        parts = list(self.read_content(item.get("content"), ("content",), count))
        reasoning_tokens = 0
        summary = "\n".join(filter(None, (get_str(entry, "summary") for entry in get_list(item, "reasoning_details"))))
        if reasoning := get_str(item, "reasoning_content") or get_str(item, "reasoning"):
            reasoning_tokens = count(reasoning)
            # Where OpenRouter has only a summary, it puts that into both fields.
            parts.append(Part(PartKind.REASONING, reasoning, reasoning_tokens, is_reasoning_summary=bool(summary)))
        parts += _read_tool_calls(item, count)
        parts += _read_signed_reasoning(item, reasoning_tokens)
        if summary and not reasoning:
            parts.append(Part(PartKind.REASONING, summary, is_reasoning_summary=True))
        return role, parts

    def _read_tool_result(self, item: JsonObject, count: TokenCounter) -> list[Part]:
        if item["role"] == "tool":
            call_id = get_str(item, "tool_call_id")
        else:
            call_id = LEGACY_CALL_ID_PREFIX + get_str(item, "name")
        content = self.read_content(item.get("content"), ("content",), count, call_id)
        return [Part(PartKind.TOOL_RESULT, call_id=call_id), *content]

    def read_block(self, block: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        """Also read Claude's signed reasoning and hosted tools, which some gateways put among the content blocks."""
        if signature := claude_signature(block):
            yield Part(PartKind.SIGNED_REASONING, tokens=estimate_signature_tokens(signature), path=path)
        else:
            for part in super().read_block(block, path, count, call_id):
                yield read_hosted_block(part, block)

    def patch(self, item: JsonObject, message: Message, changes: PartChanges, appended: str = "") -> JsonObject:
        """Patch an item, and leave no list empty that the removal of its reasoning has emptied."""
        item = super().patch(item, message, changes, appended)
        changed_lists = {message.parts[position].path[:-1] for position in changes}
        if ("content",) in changed_lists and not item["content"]:
            item["content"] = None if item.get("tool_calls") else REASONING_PLACEHOLDER
        for path in SIGNED_REASONING_PATHS:
            if path in changed_lists and not dig(item, *path):
                del dig(item, *path[:-1])[path[-1]]
        return item

    def tool_result_message(self, caller: JsonObject, tool_call: Part, text: str) -> JsonObject:
        """Build a `tool` message, or a `function` message for a legacy call."""
        if tool_call.path == ("function_call",):
            return {"role": "function", "name": tool_call.name, "content": text}
        return {"role": "tool", "tool_call_id": tool_call.call_id, "content": text}

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """Put both texts into one user message, because some chat templates have no system role."""
        return {}, [{"role": "user", "content": f"{system}\n\n{text}"}]

    def usage_request_changes(self, fields: Mapping[str, bytes]) -> dict[str, bytes]:
        """Turn on `stream_options.include_usage`, if the request streams without it."""
        options = decode_field(fields, "stream_options") or {}
        if fields.get("stream") != b"true" or not isinstance(options, dict) or options.get("include_usage"):
            return {}
        return {"stream_options": encode_json(options | {"include_usage": True})}

    def read_usage(self, event: Any) -> Usage | None:
        """Read the usage wherever servers put it, or else llama.cpp's `timings`."""
        usage = dig(event, "usage") or dig(event, "choices", 0, "usage") or dig(event, "x_groq", "usage")
        if prompt := get_count(usage, "prompt_tokens"):
            return parse_usage(usage, prompt, get_count(usage, "completion_tokens"), get_str(event, "service_tier"))
        uncached = get_count(event, "timings", "prompt_n")
        if not uncached:
            return None
        cached = get_count(event, "timings", "cache_n")
        output = get_count(event, "timings", "predicted_n")
        return Usage(prompt=cached + uncached, cached=cached, output=output, reports_cache=True)

    def precedes_content(self, event: Any) -> bool:
        """Return whether the event's choices hold nothing yet but a role."""
        for choice in get_list(event, "choices"):
            has_content = any(value for key, value in get_object(choice, "delta").items() if key != "role")
            if has_content or dig(choice, "finish_reason"):
                return False
        return isinstance(event, dict)

    def is_usage_only(self, event: Any) -> bool:
        """Return whether the event has usage and no choices."""
        return bool(dig(event, "usage")) and not get_list(event, "choices") and not self.is_error(event)

    def accumulate(self, completion: Completion, event: Any) -> None:
        """Add the first choice of a whole reply or of a streamed chunk."""
        choice = dig(event, "choices", 0)
        message = dig(choice, "message") or dig(choice, "delta")
        completion.text += get_str(message, "content")
        for block in get_list(message, "content"):
            if dig(block, "type") == "text":
                completion.text += get_str(block, "text")
        completion.has_tool_call |= bool(dig(message, "tool_calls") or dig(message, "function_call"))
        completion.has_ended |= bool(dig(choice, "finish_reason"))
        if finish_reason := get_str(choice, "finish_reason"):
            completion.is_cut_off |= finish_reason.lower() not in NORMAL_FINISH_REASONS


def _read_tool_calls(item: JsonObject, count: TokenCounter) -> Iterator[Part]:
    """Yield the item's function and custom tool calls, and its legacy `function_call`."""
    for position, tool_call in enumerate(get_list(item, "tool_calls")):
        tool = dig(tool_call, "function") or dig(tool_call, "custom")
        arguments = dig(tool, "arguments") or dig(tool, "input") or ""
        path = ("tool_calls", position)
        yield tool_call_part(get_str(tool_call, "id"), get_str(tool, "name"), arguments, path, count)
    if name := get_str(item, "function_call", "name"):
        arguments = get_str(item, "function_call", "arguments")
        yield tool_call_part(LEGACY_CALL_ID_PREFIX + name, name, arguments, ("function_call",), count)


def _read_signed_reasoning(item: JsonObject, counted_tokens: int) -> Iterator[Part]:
    """Yield the signed reasoning that a gateway has added to an item.

    Its cost is reduced by the `counted_tokens` of the same reasoning in plain text, and a second copy costs nothing.
    """
    seen: set[str] = set()
    for path in SIGNED_REASONING_PATHS:
        for position, block in enumerate(get_list(item, *path)):
            signature = claude_signature(block)
            if not signature:
                continue
            tokens = 0
            if signature not in seen:
                tokens = max(0, estimate_signature_tokens(signature) - counted_tokens)
                seen.add(signature)
            yield Part(PartKind.SIGNED_REASONING, tokens=tokens, path=(*path, position))
