"""Sending a call before it has been read.

Most calls add one short step to a history that is far from any threshold. After such a call, `clear` works out how
many bytes the next may add and still surely go as it is. That call is sent at once, and read while the provider works.
"""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass

import httpx
from cachetools import LRUCache

from onward.call import Call, Incoming
from onward.compaction.policy import LEAN, PRUNE_AT
from onward.conversation.tokens import RATIO_RANGE
from onward.dialects.wire import BadRequest, Unreadable, loads
from onward.engine.identity import Sender
from onward.engine.upstreams import Upstreams
from onward.engine.view import Attempt
from onward.limits.models import Models
from onward.limits.window import TRANSPARENT
from onward.settings import MIB, Settings
from onward.store.database import StoreError
from onward.store.records import Identity, Limits
from onward.store.session import Sessions
from onward.upstream.client import Target, UpstreamError

HELD_BYTES = 32 * MIB  # of earlier bodies, which the reader as a rule holds anyway
TOKENS_PER_BYTE = RATIO_RANGE[1]  # the most: one by our count, at the highest ratio that a provider is given
NEEDS_READING = (b"onward", b"image")  # the model may ask for a recall; an image's cost is not bounded by its bytes
TURNS = 2  # of the event loop, in which a request is written to an open connection


@dataclass(frozen=True, slots=True)
class Early:
    """A request that is on its way."""

    target: Target
    response: asyncio.Task[httpx.Response]

    async def aclose(self) -> None:
        if not self.response.cancel() and not self.response.cancelled():
            with contextlib.suppress(UpstreamError):
                await self.response.result().aclose()


@dataclass(frozen=True, slots=True)
class _Clearance:
    """What the next call must repeat, and how much it may add."""

    path: str
    model: str
    identity: Identity
    limits: Limits
    body: bytes
    end: int  # of its last message
    spare_bytes: int
    spare_messages: int

    def covers(self, incoming: Incoming) -> bool:
        body, size = incoming.body, len(incoming.body) - len(self.body)
        if incoming.path != self.path or incoming.plain is not body or not 0 <= size <= self.spare_bytes:
            return False
        if not (body.startswith(memoryview(self.body)[: self.end]) and body.endswith(self.body[self.end :])):
            return False
        added, gives_orders = body[self.end : self.end + size], any(b"x-onward-" in n for n, _ in incoming.headers)
        if gives_orders or any(word in added.lower() for word in NEEDS_READING):
            return False
        try:
            return len(loads(b"[0" + added + b"]")) - 1 <= self.spare_messages  # what is added opens with a comma
        except (BadRequest, Unreadable):
            return False


class Ahead:
    def __init__(self, settings: Settings, sessions: Sessions, models: Models, upstreams: Upstreams) -> None:
        self._sessions, self._models, self._upstreams = sessions, models, upstreams
        self._is_possible = settings.policy == "fit" and not (settings.shadow or settings.images_max_bytes)
        self._most_messages = settings.max_messages
        self._cleared: LRUCache[Sender, _Clearance] = LRUCache(HELD_BYTES, _room)

    async def send(self, incoming: Incoming, sender: Sender) -> Early | None:
        """None for a call that has to be read first."""
        clearance = self._cleared.pop(sender, None)
        if clearance is None or not clearance.covers(incoming):
            return None
        target = self._upstreams.target(incoming, sender.scope, clearance.model)
        session, known = self._sessions.get(clearance.identity), self._models.about(target)
        try:
            async with session.lock:
                known.catch_up(await session.refresh(target.subject))
        except StoreError:
            return None
        if session.state.heads or session.state.compact is not None or known.current != clearance.limits:
            return None
        response = asyncio.create_task(target.upstream.send("POST", target.url, target.headers, incoming.body))
        try:
            for _ in range(TURNS):
                await asyncio.sleep(0)
        except asyncio.CancelledError:
            response.cancel()
            raise
        return Early(target, response)

    def clear(self, incoming: Incoming, sender: Sender, call: Call, attempt: Attempt) -> None:
        """After a reply. The next call is cleared only if nothing but its size could make a plan change it."""
        view, budget, envelope = attempt.view, attempt.view.budget, call.request.envelope
        is_plain = envelope.body is incoming.body and view.is_planned and not (call.counting or call.bank)
        is_calm = attempt.reply.status == 200 and not (view.checkpoint.length or view.warning or view.weight.images)
        if not (self._is_possible and is_plain and is_calm and call.history.cuts and budget.soft and not budget.size):
            return
        would_ask_usage = call.request.dialect.asking_usage(envelope)
        most = int(budget.soft * (TRANSPARENT if would_ask_usage else LEAN * PRUNE_AT)) - 1
        spare = int((most - max(view.tokens, attempt.reply.usage.prompt)) / TOKENS_PER_BYTE)
        if spare > 0 and budget.window.fitted_cap(call.cap, most, most) == call.cap:
            known = (call.target.model, call.session.identity, self._models.about(call.target).current)
            spares = (spare, self._most_messages - len(envelope.ends))
            self._cleared[sender] = _Clearance(incoming.path, *known, incoming.body, envelope.ends[-1], *spares)


def _room(clearance: _Clearance) -> int:
    return min(max(len(clearance.body), HELD_BYTES // 1024), HELD_BYTES)
