"""What a model says, and how each wire format writes it down."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace

from tests.support import signatures
from tests.support.rules import AFTER_REASONING
from tests.support.wire import Json


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json | str = field(default_factory=dict)  # a string is sent as it is; on Responses, to a custom tool
    id: str = ""

    @property
    def text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments, ensure_ascii=False)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    signature: str = ""  # of the thinking, on Messages
    cut_off: bool = False  # by the output cap
    id: str = ""

    def named(self, name: str) -> Reply:
        """With every missing id made from `name`."""
        calls = tuple(replace(call, id=call.id or f"call_{name}_{n}") for n, call in enumerate(self.calls))
        return replace(self, calls=calls, id=self.id or name)

    def signed(self, prefix: str) -> Reply:
        return replace(self, signature=self.signature or signatures.signature(prefix, self.thinking))

    def chat_message(self) -> Json:
        message: Json = {"role": "assistant", "content": self.text or (None if self.calls else "")}
        if self.thinking:
            message["reasoning_content"] = self.thinking
        if self.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
                for call in self.calls
            ]
        return message

    def ollama_message(self) -> Json:
        calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in self.calls]
        message = {"role": "assistant", "content": self.text, "thinking": self.thinking, "tool_calls": calls}
        return {key: value for key, value in message.items() if value}

    def converse_blocks(self) -> list[Json]:
        reasoning = {"reasoningText": {"text": self.thinking, "signature": self.signature}}
        blocks = [{"reasoningContent": reasoning}] * bool(self.thinking) + [{"text": self.text}] * bool(self.text)
        uses = [{"toolUseId": call.id, "name": call.name, "input": call.arguments} for call in self.calls]
        return blocks + [{"toolUse": use} for use in uses]

    def response_items(self) -> list[Json]:
        items: list[Json] = []
        if self.text or not self.calls:
            part = {"type": "output_text", "text": self.text, "annotations": []}
            items.append({"type": "message", "id": f"msg_{self.id}", "role": "assistant", "content": [part]})
        for n, call in enumerate(self.calls):
            kind, key = ("custom_tool_call", "input") if isinstance(call.arguments, str) else _FUNCTION
            items.append(
                {"type": kind, "id": f"fc_{self.id}_{n}", "call_id": call.id, "name": call.name, key: call.text}
            )
        items = [item | {"status": "completed"} for item in items]
        if not self.thinking:
            return items
        name = f"rs_{self.id}"
        items[0]["id"] += AFTER_REASONING + name
        summary = [{"type": "summary_text", "text": self.thinking}]
        return [
            {"type": "reasoning", "id": name, "summary": summary, "encrypted_content": signatures.encrypted(name)},
            *items,
        ]

    def content_blocks(self) -> list[Json]:
        blocks: list[Json] = []
        if self.thinking:
            blocks.append({"type": "thinking", "thinking": self.thinking, "signature": self.signature})
        if self.text:
            blocks.append({"type": "text", "text": self.text})
        uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in self.calls]
        return blocks + uses


_FUNCTION = ("function_call", "arguments")
