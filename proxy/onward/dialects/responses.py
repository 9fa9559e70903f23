"""OpenAI's Responses API.

One reply is a run of items (reasoning, text, calls). They join into one step, so no cut parts a reasoning item
from what follows it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onward.conversation.message import Count, Kind, Part, Role
from onward.dialects import media
from onward.dialects.base import Completion, Dialect, Path
from onward.dialects.envelope import Envelope
from onward.dialects.usage import Usage, read_usage
from onward.dialects.values import dig, listed, number, string
from onward.dialects.wire import Json, dumps, editable

ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
BUILT_IN = {"shell_call": "shell", "local_shell_call": "shell", "apply_patch_call": "apply_patch"}  # their tools
CALLS = ("function_call", "custom_tool_call", *BUILT_IN)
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
            arguments = item.get("arguments") or item.get("input") or item.get("action") or item.get("operation")
            name = string(item, "name") or BUILT_IN.get(kind, "")
            return Role.ASSISTANT, [self.call(call_id, name, arguments or "", (), count)]
        if kind in OUTPUTS:
            call_id = call_id or string(item, "id")  # where a local shell's output has it
            codes = (dig(run, "outcome", "exit_code") for run in listed(item, "output"))
            result = Part(Kind.RESULT, call_id=call_id, failed=item.get("status") == "failed" or any(codes))
            return Role.TOOL, [result, *self.content(item.get("output"), ("output",), count, call_id)]
        if kind == "agent_message":
            return Role.USER, [
                self._from_agent(part) for part in self.content(item.get("content"), ("content",), count)
            ]
        tokens = media.opaque_tokens(item, count)
        if kind == "reasoning":
            tokens = max(tokens, media.encrypted_tokens(string(item, "encrypted_content")))
        if kind == "additional_tools" or kind in ("compaction", "compaction_summary"):
            return Role.SYSTEM, [Part(Kind.PINNED, tokens=tokens)]
        if kind.endswith("_trigger"):
            return Role.TOOL, [Part(Kind.CLOSING, tokens=tokens)]
        answers = kind.endswith(("_output", "_response"))  # stays behind the call that it answers
        return Role.TOOL if answers else Role.ASSISTANT, [Part(Kind.OPAQUE, tokens=tokens)]

    @staticmethod
    def _from_agent(part: Part) -> Part:
        """Encrypted words can be neither quoted nor moved into another item, so theirs has to stay."""
        return replace(part, kind=Kind.PINNED) if part.kind is Kind.OPAQUE else part

    def block(self, block: Any, path: Path, count: Count, call_id: str | None) -> Iterator[Part]:
        streams = [name for name in ("stdout", "stderr") if isinstance(dig(block, name), str)]
        for name in streams:
            yield Part(Kind.TEXT, block[name], count(block[name]), call_id, path=(*path, name))
        if not streams:
            yield from super().block(block, path, count, call_id)

    def user(self, blocks: list[Json]) -> Json:
        return {"type": "message", "role": "user", "content": blocks}

    def answer(self, caller: Json, call: Part, text: str) -> Json:
        item: Json = {"type": f"{caller['type']}_output", "call_id": call.call_id, "output": text}
        match caller["type"]:
            case "shell_call":
                return item | {"output": [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]}
            case "local_shell_call":
                return item | {"type": "function_call_output"}  # as Codex answers it
            case "apply_patch_call":
                return item | {"status": "failed"}
        return item

    def plain_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[Json]]:
        return {"instructions": dumps(system), "store": b"false"}, [self.user([self.text_block(text)])]

    def usage(self, event: Any) -> Usage | None:
        usage = dig(event, "response", "usage") or dig(event, "usage")
        return read_usage(usage, number(usage, "input_tokens"), number(usage, "output_tokens")) if usage else None

    def is_opening(self, event: Any) -> bool:
        return dig(event, "type") in OPENING_EVENTS

    def gather(self, completion: Completion, event: Any) -> None:
        response = dig(event, "response") or event
        completion.ended |= dig(response, "status") == "completed" or dig(event, "type") == "response.completed"
        completion.cut_off |= dig(response, "status") == "incomplete"
        if dig(event, "type") == "response.output_text.delta":
            completion.text += string(event, "delta")
        items = listed(response, "output")
        completion.called |= any(dig(item, "type") in CALLS for item in [*items, dig(event, "item")])
        blocks = [block for item in items if dig(item, "type") == "message" for block in listed(item, "content")]
        completion.text = "".join(string(block, "text") for block in blocks) or completion.text
