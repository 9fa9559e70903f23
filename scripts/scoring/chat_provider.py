"""A strict, scripted Chat Completions provider, for the small-window replay.

It enforces a context window and the order of tool calls, and has a prefix cache that never expires. The replay marks
the agent's requests with a stop sequence. Any other request is the proxy's own, and is answered with a summary.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import orjson
from aiohttp import web

from onward.json_codec import JsonObject
from scoring.messages import count_message_tokens, count_tokens, tool_calls
from scoring.stand_ins import write_summary

MODEL = "replay"
AGENT_MARK = "<|agent-call|>"
REQUEST_FRAME_TOKENS = 3
MIN_CACHED_TOKENS = 1024  # OpenAI caches no shorter prefix.
MAX_SUMMARY_TOKENS = 2000
WINDOW_TO_SUMMARY_RATIO = 24  # A summary is shorter in a small window.


class Outcome(StrEnum):
    """What became of a request. INVALID means that its messages were out of order."""

    PENDING = "pending"
    ANSWERED = "answered"
    INVALID = "invalid"
    OVERFLOW = "overflow"


@dataclass(slots=True)
class ReceivedRequest:
    """One request as the provider received it, with the tokens that it was billed for."""

    body: JsonObject
    is_from_agent: bool
    prompt_tokens: int
    cached_tokens: int = 0
    output_tokens: int = 0
    outcome: Outcome = Outcome.PENDING


class ChatProvider:
    """The provider's state.

    Attributes:
        window: The most tokens that a prompt and its output limit may have together.
        reply: The message with which to answer the agent's next request.
        delay: Is awaited before each valid request is answered.
        received: The requests so far, in order.
    """

    def __init__(self, window: int, skew: float) -> None:
        self.window = window
        self.reply: JsonObject = {}
        self.delay: Callable[[ReceivedRequest], Awaitable[None]] | None = None
        self.received: list[ReceivedRequest] = []
        self._skew = skew
        self._cached_prefixes: set[bytes] = set()

    @property
    def routes(self) -> list[web.RouteDef]:
        """The routes to serve."""
        return [web.post("/v1/chat/completions", self._complete), web.get("/v1/models", self._list_models)]

    def measure(self, body: JsonObject) -> list[int]:
        """Return the tokens of a request's tool definitions, and then those of each message."""
        tool_tokens = count_tokens(orjson.dumps(body["tools"]).decode()) if body.get("tools") else 0
        sizes = [tool_tokens + REQUEST_FRAME_TOKENS, *map(count_message_tokens, body["messages"])]
        return [round(size * self._skew) for size in sizes]

    async def _list_models(self, request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        try:
            body = orjson.loads(await request.read())
            sizes = self.measure(body)
            order_error = _find_order_error(body["messages"])
        except (ValueError, LookupError, TypeError, AttributeError):
            return refuse("The body is not a Chat Completions request.")
        received = ReceivedRequest(body, AGENT_MARK in (body.get("stop") or ()), sum(sizes))
        self.received.append(received)
        if order_error:
            received.outcome = Outcome.INVALID
            return refuse(f"Invalid messages: {order_error}")
        if self.delay:
            await self.delay(received)

        output_limit = body.get("max_completion_tokens") or body.get("max_tokens") or 0
        if received.prompt_tokens + output_limit > self.window:
            received.outcome = Outcome.OVERFLOW
            return self._refuse_overflow(received.prompt_tokens, output_limit)
        reply = self.reply
        if not received.is_from_agent:
            tokens = min(output_limit or MAX_SUMMARY_TOKENS, self.window // WINDOW_TO_SUMMARY_RATIO, MAX_SUMMARY_TOKENS)
            reply = {"role": "assistant", "content": write_summary(body["messages"], tokens)}
        received.cached_tokens = self._use_cache(body, sizes)
        received.output_tokens = count_message_tokens(reply)
        received.outcome = Outcome.ANSWERED
        return await self._send_reply(request, received, reply)

    def _refuse_overflow(self, prompt_tokens: int, output_limit: int) -> web.Response:
        """Refuse a request in OpenAI's words, from which a proxy can learn the window."""
        cause = f"your messages resulted in {prompt_tokens} tokens."
        if output_limit:
            cause = (
                f"you requested {prompt_tokens + output_limit} tokens "
                f"({prompt_tokens} in the messages, {output_limit} in the completion)."
            )
        message = f"This model's maximum context length is {self.window} tokens. However, {cause}"
        return refuse(message, "context_length_exceeded")

    def _use_cache(self, body: JsonObject, sizes: Sequence[int]) -> int:
        """Cache a prompt, and return the tokens of the whole messages with which an earlier prompt also began."""
        pieces = [[body.get("model"), body.get("tools")], *body["messages"]]
        prefix_hash = b""
        cached_tokens = 0
        for piece, size in zip(pieces, sizes, strict=True):
            prefix_hash = hashlib.sha256(prefix_hash + orjson.dumps(piece, option=orjson.OPT_SORT_KEYS)).digest()
            if prefix_hash in self._cached_prefixes:
                cached_tokens += size
            self._cached_prefixes.add(prefix_hash)
        return cached_tokens if cached_tokens >= MIN_CACHED_TOKENS else 0

    async def _send_reply(
        self, request: web.Request, received: ReceivedRequest, reply: JsonObject
    ) -> web.StreamResponse:
        head = {"id": f"chatcmpl-{len(self.received)}", "created": 0, "model": received.body.get("model")}
        finish_reason = "tool_calls" if tool_calls(reply) else "stop"
        usage = {
            "prompt_tokens": received.prompt_tokens,
            "completion_tokens": received.output_tokens,
            "total_tokens": received.prompt_tokens + received.output_tokens,
            "prompt_tokens_details": {"cached_tokens": received.cached_tokens},
        }
        if not received.body.get("stream"):
            choice = {"index": 0, "message": reply, "finish_reason": finish_reason}
            return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

        delta = dict(reply)
        if tool_calls(reply):
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(tool_calls(reply))]
        events: list[JsonObject] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
        ]
        if (received.body.get("stream_options") or {}).get("include_usage"):
            events.append({"choices": [], "usage": usage})
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            await response.write(encode_event({**head, "object": "chat.completion.chunk", **event}))
            await asyncio.sleep(0)
        await response.write(b"data: [DONE]\n\n")
        return response


def encode_event(event: JsonObject) -> bytes:
    """Return one event of a stream."""
    return b"data: " + orjson.dumps(event) + b"\n\n"


def refuse(message: str, code: str | None = None) -> web.Response:
    """Return the 400 with which a provider refuses a request."""
    error = {"message": message, "type": "invalid_request_error", "param": "messages", "code": code}
    return web.json_response({"error": error}, status=400)


def _find_order_error(messages: Sequence[JsonObject]) -> str | None:
    """Describe the first of OpenAI's rules for the order of messages that a request breaks."""
    if not any(message["role"] == "user" for message in messages):
        return "no user message"
    unanswered_ids: list[str] = []
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered_ids:
                return f"messages[{index}]: a tool result that answers no preceding call"
            unanswered_ids.remove(message["tool_call_id"])
        elif unanswered_ids:
            return f"messages[{index}]: unanswered tool calls {unanswered_ids}"
        else:
            unanswered_ids = [call["id"] for call in tool_calls(message)]
    return f"unanswered tool calls {unanswered_ids}" if unanswered_ids else None
