"""A conversation that is written once and rendered to any wire format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tests.support import signatures
from tests.support.provider import MODEL
from tests.support.reply import Call, Reply
from tests.support.rules import converse_as_messages
from tests.support.samples import prose
from tests.support.wire import Json


@dataclass(frozen=True)
class TextTurn:
    role: str  # "user" or "system"
    text: str
    images: Sequence[str] = ()  # PNGs in base64


@dataclass(frozen=True)
class Result:
    call_id: str
    text: str
    images: Sequence[str] = ()  # left out on chat completions, whose results cannot hold any


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Json


READ_FILE = Tool("read_file", "Reads a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
Turn = TextTurn | Reply | Result


@dataclass
class Conversation:
    api: str = "chat"
    system: str = "You are a careful coding agent."
    tools: Sequence[Tool] = (READ_FILE,)
    model: str = MODEL
    cap: int | None = 1024  # on the output; Messages needs one
    turns: list[Turn] = field(default_factory=list)

    def add(self, *turns: Turn) -> Self:
        for turn in turns:
            self.turns.append(turn.named(f"t{len(self.turns)}") if isinstance(turn, Reply) else turn)
        return self

    def user(self, text: str, *images: str) -> Self:
        return self.add(TextTurn("user", text, images))

    def notice(self, text: str) -> Self:
        """Adds a system message in mid-history."""
        return self.add(TextTurn("system", text))

    def assistant(self, text: str, *, thinking: str = "") -> Self:
        return self.add(Reply(text, thinking=thinking))

    def step(self, result: str, *images: str, say: str = "", thinking: str = "", call: Call | None = None) -> Self:
        """Adds a tool call and its result."""
        call = call or Call(READ_FILE.name, {"path": f"src/module_{len(self.turns)}.py"})
        return self.add(Reply(say, (call,), thinking)).result(result, *images)

    def result(self, text: str, *images: str) -> Self:
        """Answers the first call of the last message."""
        reply = self.turns[-1]
        assert isinstance(reply, Reply)
        return self.add(Result(reply.calls[0].id, text, images))

    def work(self, steps: int, *, result: int = 100, say: int = 400) -> Self:
        """Adds steps of these sizes in tokens. Pruning shortens results; only compaction removes what is said."""
        for _ in range(steps):
            n = len(self.turns)
            self.step(f"RESULT-{n}. {prose(result, ('result', n))}", say=prose(say, ("say", n)))
        return self

    def fork(self, turns: int | None = None) -> Self:
        """A copy that has only the first `turns`."""
        return replace(self, turns=self.turns[:turns])

    def body(self, **extra: Any) -> Json:
        model_field = "modelId" if self.api == "converse" else "model"
        body = {model_field: self.model, **_RENDERERS[self.api](self), **extra}
        return {key: value for key, value in body.items() if value not in (None, [], "")}


def _data_url(image: str) -> str:
    return f"data:image/png;base64,{image}"


def _content(text: str, kind: str, images: list[Json]) -> str | list[Json]:
    return [{"type": kind, "text": text}, *images] if images else text


def _chat(conversation: Conversation) -> Json:
    def message(turn: Turn) -> Json:
        if isinstance(turn, Reply):
            return turn.chat_message()
        if isinstance(turn, Result):
            return {"role": "tool", "tool_call_id": turn.call_id, "content": turn.text}
        images = [{"type": "image_url", "image_url": {"url": _data_url(image)}} for image in turn.images]
        return {"role": turn.role, "content": _content(turn.text, "text", images)}

    system = [TextTurn("system", conversation.system)] if conversation.system else []
    return {
        "messages": [message(turn) for turn in system + conversation.turns],
        "tools": [{"type": "function", "function": dict(vars(tool))} for tool in conversation.tools],
        "max_tokens": conversation.cap,
    }


def _ollama(conversation: Conversation) -> Json:
    """As Ollama's Python SDK sends it for LangChain: with no ids, no names on results, and nothing that is empty."""

    def message(turn: Turn) -> Json:
        if isinstance(turn, Reply):
            return turn.ollama_message()
        role = "tool" if isinstance(turn, Result) else turn.role
        return {"role": role, "content": turn.text} | ({"images": list(turn.images)} if turn.images else {})

    system = [TextTurn("system", conversation.system)] if conversation.system else []
    return {
        "messages": [message(turn) for turn in system + conversation.turns],
        "tools": [{"type": "function", "function": dict(vars(tool))} for tool in conversation.tools],
        "options": {"num_predict": conversation.cap} if conversation.cap else {},
    }


def _responses(conversation: Conversation) -> Json:
    def items() -> Iterator[Json]:
        custom: set[str] = set()
        for turn in conversation.turns:
            if isinstance(turn, Reply):
                custom = {call.id for call in turn.calls if isinstance(call.arguments, str)}
                yield from turn.response_items()
                continue
            images = [{"type": "input_image", "image_url": _data_url(image), "detail": "auto"} for image in turn.images]
            content = _content(turn.text, "input_text", images)
            if isinstance(turn, Result):
                kind = "custom_tool_call_output" if turn.call_id in custom else "function_call_output"
                yield {"type": kind, "call_id": turn.call_id, "output": content}
            else:
                yield {"role": "developer" if turn.role == "system" else "user", "content": content}

    return {
        "instructions": conversation.system,
        "input": list(items()),
        "tools": [{"type": "function", **vars(tool)} for tool in conversation.tools],
        "max_output_tokens": conversation.cap,
    }


def _messages(conversation: Conversation) -> Json:
    tools = [{"name": t.name, "description": t.description, "input_schema": t.parameters} for t in conversation.tools]
    head = {"system": conversation.system or None, "tools": tools, "max_tokens": conversation.cap}
    messages: list[Json] = []
    prefix = signatures.opening(head)
    hashed = 0
    for previous, turn in zip([None, *conversation.turns], conversation.turns, strict=False):
        if isinstance(turn, Reply):
            if turn.thinking and not turn.signature:  # signed as if the provider had seen this history whole
                for message in messages[hashed:]:
                    prefix = signatures.extend(prefix, message)
                turn = turn.signed(prefix)
                hashed = len(messages)
            messages.append({"role": "assistant", "content": turn.content_blocks()})
            continue
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}
            for image in turn.images
        ]
        if isinstance(turn, Result):
            content = _content(turn.text, "text", images)
            role = "user"
            blocks = [{"type": "tool_result", "tool_use_id": turn.call_id, "content": content}]
        else:
            role = turn.role
            blocks = [{"type": "text", "text": turn.text}, *images]
        if role == "user" and isinstance(previous, Result):
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    return head | {"messages": messages}


def _gemini(conversation: Conversation) -> Json:
    contents: list[Json] = []
    names: dict[str, str] = {}
    for turn in conversation.turns:
        if isinstance(turn, Reply):
            names |= {call.id: call.name for call in turn.calls}
            calls = [
                {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in turn.calls
            ]
            calls[:1] = [call | {"thoughtSignature": "c2lnbmVk"} for call in calls[:1]]
            thoughts = [{"text": turn.thinking, "thought": True}] if turn.thinking else []
            role = "model"
            parts = [*thoughts, *([{"text": turn.text}] if turn.text else []), *calls]
        else:
            part: Json = {"text": turn.text}
            if isinstance(turn, Result):
                named = {"id": turn.call_id, "name": names.get(turn.call_id, "unknown")}
                part = {"functionResponse": named | {"response": {"output": turn.text}}}
            images = [{"inlineData": {"mimeType": "image/png", "data": image}} for image in turn.images]
            role = "user"
            parts = [part, *images]
        if contents and contents[-1]["role"] == role:
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": role, "parts": parts})
    return {
        "systemInstruction": {"parts": [{"text": conversation.system}]} if conversation.system else None,
        "contents": contents,
        "tools": [{"functionDeclarations": [dict(vars(tool)) for tool in conversation.tools]}],
        "generationConfig": {"maxOutputTokens": conversation.cap},
    }


def _converse(conversation: Conversation) -> Json:
    tools = [
        {"toolSpec": {"name": tool.name, "description": tool.description, "inputSchema": {"json": tool.parameters}}}
        for tool in conversation.tools
    ]
    head = {
        "system": [{"text": conversation.system}] if conversation.system else [],
        "toolConfig": {"tools": tools} if tools else None,
        "inferenceConfig": {"maxTokens": conversation.cap} if conversation.cap else None,
    }
    messages: list[Json] = []
    for previous, turn in zip([None, *conversation.turns], conversation.turns, strict=False):
        if isinstance(turn, Reply):
            if turn.thinking and not turn.signature:
                turn = turn.signed(signatures.whole(converse_as_messages(head | {"messages": messages})))
            messages.append({"role": "assistant", "content": turn.converse_blocks()})
            continue
        images = [{"image": {"format": "png", "source": {"bytes": image}}} for image in turn.images]
        blocks = [{"text": turn.text}, *images]
        if isinstance(turn, Result):
            blocks = [{"toolResult": {"toolUseId": turn.call_id, "content": blocks}}]
        role = "user" if isinstance(turn, Result) else turn.role
        if role == "user" and isinstance(previous, Result):
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    return head | {"messages": messages}


_RENDERERS = {
    "chat": _chat,
    "responses": _responses,
    "messages": _messages,
    "gemini": _gemini,
    "ollama": _ollama,
    "converse": _converse,
}
