"""OpenAI's Responses API.

One reply is a run of items (reasoning, text, calls). They join into one step, so no cut parts a reasoning item
from what follows it.
"""

from __future__ import annotations

from typing import Any

from proxy.core.message import Count, Kind, Part, Role
from proxy.dialects import media
from proxy.dialects.base import Completion, Dialect, Usage, dig, listed, number, string
from proxy.dialects.envelope import Envelope
from proxy.dialects.wire import Json, dumps, editable

ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
CALLS = ("function_call", "custom_tool_call")
OUTPUTS = tuple(f"{call}_output" for call in CALLS)
OPENING_EVENTS = ("response.created", "response.queued", "response.in_progress", "keepalive", "ping")


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    counting_path = "/responses/input_tokens"
    key = "input"
    cap_fields = ("max_output_tokens",)
    fixed_fields = ("instructions", "tools", "text")
    riding_fields = ("instructions", "tools", "reasoning", "prompt_cache_key", "store")
    text_type = "input_text"
    joins = True

    def normalised(self, body: bytes) -> bytes | None:
        try:
            request = editable(body)
        except ValueError:
            return None
        text = string(request, "input")
        return dumps(request | {"input": [{"role": "user", "content": text}]}) if text else None

    def is_whole(self, envelope: Envelope) -> bool:
        return not (envelope.get("previous_response_id") or envelope.get("conversation"))

    def parts(self, item: Json, count: Count) -> tuple[Role, list[Part]]:
        kind, call_id = string(item, "type") or "message", string(item, "call_id")
        if kind == "message" and (role := ROLES.get(string(item, "role"))):
            return role, list(self.content(item.get("content"), ("content",), count))
        if kind in CALLS:
            arguments = item.get("arguments") or item.get("input") or ""
            return Role.ASSISTANT, [self.call(call_id, string(item, "name"), arguments, (), count)]
        if kind in OUTPUTS:
            output = self.content(item.get("output"), ("output",), count, call_id)
            return Role.TOOL, [Part(Kind.RESULT, call_id=call_id), *output]
        tokens = media.opaque_tokens(item, count)
        if kind == "additional_tools" or kind in ("compaction", "compaction_summary"):
            return Role.SYSTEM, [Part(Kind.PINNED, tokens=tokens)]
        answers = kind.endswith(("_output", "_response", "_trigger"))  # stays behind the call that it answers
        return Role.TOOL if answers else Role.ASSISTANT, [Part(Kind.OPAQUE, tokens=tokens)]

    def user(self, blocks: list[Json]) -> Json:
        return {"type": "message", "role": "user", "content": blocks}

    def answer(self, caller: Json, call: Part, text: str) -> Json:
        return {"type": f"{caller['type']}_output", "call_id": call.call_id, "output": text}

    def plain_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[Json]]:
        return {"instructions": dumps(system), "store": b"false"}, [self.user([self.text_block(text)])]

    def usage(self, event: Any) -> Usage | None:
        usage = dig(event, "response", "usage") or dig(event, "usage")
        cached = number(usage, "input_tokens_details", "cached_tokens")
        return Usage(number(usage, "input_tokens"), cached, number(usage, "output_tokens")) if usage else None

    def is_opening(self, event: Any) -> bool:
        return dig(event, "type") in OPENING_EVENTS

    def gather(self, completion: Completion, event: Any) -> None:
        response = dig(event, "response") or event
        completion.cut_off |= dig(response, "status") == "incomplete"
        if dig(event, "type") == "response.output_text.delta":
            completion.text += string(event, "delta")
        items = listed(response, "output")
        completion.called |= any(dig(item, "type") in CALLS for item in [*items, dig(event, "item")])
        blocks = [block for item in items if dig(item, "type") == "message" for block in listed(item, "content")]
        completion.text = "".join(string(block, "text") for block in blocks) or completion.text
