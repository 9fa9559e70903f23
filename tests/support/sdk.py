"""The official `openai` and `anthropic` clients behind one call, so that a test can run over every API."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import anthropic
import openai

from tests.support.client import KEY
from tests.support.reply import Call, Reply
from tests.support.wire import Json, text_of

API_ERRORS = (openai.APIError, anthropic.APIError)


@dataclass(frozen=True)
class Received:
    """An answer, as the SDK understood it."""

    reply: Reply
    prompt_tokens: int | None
    headers: Mapping[str, str]

    @property
    def action(self) -> str:
        return self.headers.get("x-onward-action", "")


class Sdk:
    def __init__(self, root: str, api: str, stream: bool) -> None:
        self.api = api
        self.stream = stream
        self.client: Any
        if api == "messages":
            self.client = anthropic.AsyncAnthropic(base_url=root, api_key=KEY, max_retries=0, timeout=120)
        else:
            self.client = openai.AsyncOpenAI(base_url=root + "/v1", api_key=KEY, max_retries=0, timeout=120)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.client.close()

    async def call(self, body: Json, headers: Mapping[str, str] | None = None) -> Received:
        # In extra_body the history skips the SDKs' slow walk over their parameter types.
        history = "input" if self.api == "responses" else "messages"
        options = body | {history: [], "extra_body": {history: body[history]}, "extra_headers": headers}
        return await {"chat": self._chat, "responses": self._responses, "messages": self._messages}[self.api](options)

    async def _chat(self, options: Json) -> Received:
        raw = await self.client.chat.completions.with_raw_response.create(**options, stream=self.stream)
        completion = raw.parse()
        if self.stream:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            async for chunk in completion:
                assert chunk.choices or "stream_options" in options, "a usage chunk that nobody asked for"
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        message = completion.choices[0].message
        calls = [Call(c.function.name, json.loads(c.function.arguments), c.id) for c in message.tool_calls or ()]
        reply = Reply(message.content or "", tuple(calls), getattr(message, "reasoning_content", ""))
        return Received(reply, completion.usage and completion.usage.prompt_tokens, raw.headers)

    async def _responses(self, options: Json) -> Received:
        raw = await self.client.responses.with_raw_response.create(**options, stream=self.stream)
        response = raw.parse()
        if self.stream:
            events = [event async for event in response]
            assert [event.type for event in events].count("response.created") == 1
            response = events[-1].response
        calls = [Call(i.name, json.loads(i.arguments), i.call_id) for i in response.output if i.type == "function_call"]
        thinking = text_of([item.to_dict() for item in response.output if item.type == "reasoning"])
        reply = Reply(response.output_text, tuple(calls), thinking, id=response.id.removeprefix("resp_"))
        return Received(reply, response.usage.input_tokens, raw.headers)

    async def _messages(self, options: Json) -> Received:
        if self.stream:
            async with self.client.messages.stream(**options) as events:
                message = await events.get_final_message()
                headers = events.response.headers
        else:
            raw = await self.client.messages.with_raw_response.create(**options)
            message = await raw.parse()
            headers = raw.headers
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = tuple(Call(block.name, block.input, block.id) for block in message.content if block.type == "tool_use")
        thought = next(((b.thinking, b.signature) for b in message.content if b.type == "thinking"), ())
        usage = message.usage
        prompt = usage.input_tokens + (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        return Received(Reply(text, calls, *thought), prompt, headers)
