"""A strict, scripted provider on a loopback socket, speaking chat completions, Responses and Messages.

A model call is recorded, checked against `rules`, offered to `intercept`, measured against `window`, and then
answered: with `reply` if the agent made it, with a good summary if Onward did. Every setting may change at any time.
"""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Self

from aiohttp import web

from tests.support import bodies, samples, signatures, wire
from tests.support.reply import Reply
from tests.support.rules import OrderingRules
from tests.support.wire import Json

MODEL = "scripted"
SUMMARY_REQUEST = "<onward_summary_request>"


@dataclass
class ReceivedRequest:
    """One request, as it arrived."""

    request: web.Request = field(repr=False)
    raw: bytes = field(repr=False)
    api: str = ""
    body: Json = field(default_factory=dict, repr=False)
    tokens: int = 0
    is_summary: bool = False
    outcome: str = "pending"  # then "ok", "invalid", "overflow", "scripted" or "cancelled"
    fault: str = ""  # why it was invalid
    reply: Reply | None = field(default=None, repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.request.headers.items()}

    @property
    def messages(self) -> list[Json]:
        return wire.messages_of(self.body)

    @property
    def text(self) -> str:
        return wire.view_text(self.body)


@dataclass
class Provider:
    window: int = 16_384  # for the prompt and the output cap together
    skew: float = 1.0  # multiplies every token count
    rules: OrderingRules = field(default_factory=OrderingRules)
    reply: Reply | Callable[[ReceivedRequest], Reply] = field(default_factory=lambda: Reply("Done."))
    # May wait. A response is sent as it is; a Reply takes the scripted one's place if the request fits.
    intercept: Callable[[ReceivedRequest], Awaitable[web.StreamResponse | Reply | None]] | None = None
    models: list[Json] = field(default_factory=lambda: [{"id": MODEL, "object": "model"}])
    seen: list[ReceivedRequest] = field(default_factory=list, repr=False)  # model calls
    others: list[ReceivedRequest] = field(default_factory=list, repr=False)  # every other request
    root: str = ""  # the base URL of an Anthropic client
    _replies: int = 0
    _summaries: int = 0

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=1 << 30)
        for api, path in wire.PATHS.items():
            app.router.add_post(path, functools.partial(self._model_call, api))
        app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        app.router.add_route("*", "/{path:.*}", self._other)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.root = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @property
    def url(self) -> str:
        """The base URL of an OpenAI client."""
        return self.root + "/v1"

    @property
    def calls(self) -> list[ReceivedRequest]:
        """The agent's calls, whatever became of them."""
        return [seen for seen in self.seen if not seen.is_summary]

    @property
    def views(self) -> list[ReceivedRequest]:
        """The agent's calls that were answered."""
        return [seen for seen in self.calls if seen.outcome == "ok"]

    @property
    def summaries(self) -> list[ReceivedRequest]:
        """Onward's own calls, whatever became of them."""
        return [seen for seen in self.seen if seen.is_summary]

    @property
    def overflows(self) -> list[ReceivedRequest]:
        return [seen for seen in self.seen if seen.outcome == "overflow"]

    @property
    def faults(self) -> list[str]:
        """Why each invalid request was refused."""
        return [seen.fault for seen in self.seen + self.others if seen.outcome == "invalid"]

    def count(self, body: Json) -> int:
        return round(wire.prompt_tokens(body) * self.skew)

    async def respond(self, seen: ReceivedRequest, reply: Reply) -> web.StreamResponse:
        """Answers `seen` with `reply`, whether it fits or not."""
        self._replies += 1
        reply = reply.named(f"p{self._replies}")
        if reply.thinking and seen.api == "messages":
            reply = reply.signed(signatures.whole(seen.body))
        seen.reply = reply
        answer = self._answer(seen, reply)
        if seen.body.get("stream"):
            return await stream(seen, bodies.streamed(seen.api, seen.body, answer))
        return web.json_response(answer)

    def _answer(self, seen: ReceivedRequest, reply: Reply) -> Json:
        return bodies.whole(seen.api, seen.body, reply, seen.tokens)

    async def _model_call(self, api: str, request: web.Request) -> web.StreamResponse:
        seen = ReceivedRequest(request, await request.read(), api)
        self.seen.append(seen)
        if (refusal := self._read(seen)) is not None:
            return refusal
        try:
            scripted = await self.intercept(seen) if self.intercept else None
        except asyncio.CancelledError:
            seen.outcome = "cancelled"
            raise
        if isinstance(scripted, web.StreamResponse):
            seen.outcome = "scripted"
            return scripted
        if seen.tokens + wire.output_cap(seen.body) > self.window:
            seen.outcome = "overflow"
            return await self._overflow(seen)
        seen.outcome = "ok"
        return await self.respond(seen, scripted or self._script(seen))

    async def _count_tokens(self, request: web.Request) -> web.Response:
        seen = ReceivedRequest(request, await request.read(), "messages", outcome="ok")
        self.others.append(seen)
        refusal = self._read(seen, max_tokens=1 << 30)
        return web.json_response({"input_tokens": seen.tokens}) if refusal is None else refusal

    async def _other(self, request: web.Request) -> web.Response:
        self.others.append(ReceivedRequest(request, await request.read(), outcome="ok"))
        if (request.method, request.path) == ("GET", "/v1/models"):
            return web.json_response({"object": "list", "data": self.models, "has_more": False})
        return web.json_response(bodies.error("chat", f"Unknown URL: {request.path}", "unknown_url"), status=404)

    def _read(self, seen: ReceivedRequest, **assumed: int) -> web.Response | None:
        """Fills in `seen`, and gives the refusal if it is invalid."""
        try:
            seen.body = json.loads(seen.raw)
            seen.tokens = self.count(seen.body)
            seen.is_summary = SUMMARY_REQUEST in wire.text_of(seen.messages[-1:])
            fault = self.rules.violation(seen.api, seen.body | assumed) if seen.body["model"] else "no model"
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            fault = f"malformed body: {error!r}"
        if fault is None:
            return None
        seen.outcome = "invalid"
        seen.fault = fault
        return web.json_response(bodies.error(seen.api, f"Invalid request: {fault}"), status=400)

    async def _overflow(self, seen: ReceivedRequest) -> web.StreamResponse:
        fault = bodies.overflow(seen.api, self.window, seen.tokens, wire.output_cap(seen.body))
        if seen.api == "responses" and seen.body.get("stream"):
            return await stream(seen, bodies.failed_response_events(seen.body["model"], fault))
        return web.json_response(fault, status=400)

    def _script(self, seen: ReceivedRequest) -> Reply:
        if not seen.is_summary:
            return self.reply(seen) if callable(self.reply) else self.reply
        self._summaries += 1
        budget = wire.output_cap(seen.body) or self.window - seen.tokens
        text = samples.summary(self._summaries, min(budget, max(200, self.window // 40), 800))
        limit = budget * wire.BYTES_PER_TOKEN
        return Reply(text[:limit], cut_off=len(text) > limit)


async def stream(
    seen: ReceivedRequest, events: list[bytes], content_type: str = "text/event-stream"
) -> web.StreamResponse:
    """Answers `seen` with these events."""
    response = web.StreamResponse(headers={"content-type": content_type})
    try:
        await response.prepare(seen.request)
        for event in events:
            await response.write(event)
            await asyncio.sleep(0)
    except ConnectionError:
        pass  # the caller hung up, as it may
    return response
