"""From a request to a call, or to the reason why it is only relayed."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onward.agents import Agents
from onward.agents.recognition import Purpose, own_limit
from onward.compaction.checkpoint import Summary
from onward.core.carrying import opened_with
from onward.core.clues import clues_of, thread_of
from onward.core.guessing import keyed
from onward.core.state import Limits
from onward.dialects.wire import BadRequest, Unreadable
from onward.engine.identity import TOKEN_CHANGED, Sender, TokenWatch
from onward.engine.reader import Reader
from onward.engine.upstreams import Upstreams
from onward.limits.models import Models
from onward.live import Incoming, LiveCall
from onward.logs import log, log_bug
from onward.money.prices import PriceList
from onward.settings import Settings
from onward.store.database import StoreError
from onward.store.store import Store
from onward.upstream import headers as header
from onward.upstream.headers import Headers

CLIENT_COMPACTED, FOCUS_IGNORED = "client-compacted", "focus-ignored"
MODEL_CHARACTERS, FOCUS_CHARACTERS = 200, 2000
SIGNED = "an API signed for AWS, while `aws_sign` is off"


class Bypass(NamedTuple):
    """Why a call is only relayed."""

    action: str = "relay"  # or "off", as the client asked
    unmanaged: str = ""  # a name for such calls, if the user should hear of them
    is_bug: bool = False


class _Unmanaged(Unreadable):
    pass


class Intake:
    def __init__(
        self, settings: Settings, reader: Reader, upstreams: Upstreams, models: Models, prices: PriceList, store: Store
    ) -> None:
        self._settings, self._reader, self._upstreams = settings, reader, upstreams
        self._models, self._prices, self._store = models, prices, store
        self._agents, self._tokens = Agents(settings.tools), TokenWatch(settings)

    async def read(self, incoming: Incoming, sender: Sender) -> LiveCall | Bypass:
        """Raises BadRequest."""
        compact = header.get(incoming.headers, b"x-onward-compact").lower()
        if compact not in ("", "now", "off"):
            raise BadRequest("X-Onward-Compact must be `now` or `off`.")
        if compact == "off":
            return Bypass("off")
        if self._upstreams.would_break_signature(incoming):
            return Bypass(unmanaged=SIGNED)
        if name := incoming.dialect.foreign(incoming.plain):
            return Bypass(unmanaged=name)
        focus = header.get(incoming.headers, b"x-onward-focus")[:FOCUS_CHARACTERS] if compact == "now" else None
        try:
            call = await self._followed(await self._call(incoming, sender, focus), sender)
        except _Unmanaged as named:
            return Bypass(unmanaged=str(named))
        except Unreadable:
            return Bypass(unmanaged=f"the {incoming.dialect.name} API in a shape that Onward does not know")
        except BadRequest:
            raise
        except Exception as error:
            log_bug("reading a request", error)
            return Bypass(is_bug=True)
        if not call.counting:
            call.conversation.calls += 1
        return call

    async def _followed(self, call: LiveCall, sender: Sender) -> LiveCall:
        """With what its session's earlier calls show: a token that changed, or a compaction by the client."""
        if (name := sender.session) is None or sender.is_guessed:
            return call
        if self._tokens.has_changed(f"{name} {call.thread.id}", call.credential, bool(call.history.cuts)):
            call.warning = call.warning or TOKEN_CHANGED
        if call.profile.compaction is None or call.thread.purpose is Purpose.SUB_AGENT or call.is_shadow:
            return call
        sent, carrier = call.history, call.conversation.carrier
        words = carrier.words(call, call.conversation.state.carried)
        if carrier.has_compacted(call):
            await self._learn_threshold(call)
            call.warning, words = CLIENT_COMPACTED, words or await self._rescue(call)
        if words and (body := opened_with(call.request, words)):
            headers = header.without(call.incoming.headers, *header.ABOUT_BODY)
            again = await self._call(replace(call.incoming, headers=headers, body=body, plain=body), sender, call.focus)
            call = replace(again, thread=call.thread, warning=again.warning or call.warning)
        carrier.remember(sent, call)
        return call

    async def _learn_threshold(self, call: LiveCall) -> None:
        agent, conversation = call.profile.name, call.conversation
        if limit := await asyncio.to_thread(conversation.carrier.threshold, call, conversation.counts):
            log.warning(
                "%s compacted by itself after a prompt of %d tokens, so views now stay below that", agent, limit
            )
            await self._models.learn(call.target, Limits(agent=agent, agents_limit=limit))

    async def _rescue(self, call: LiveCall) -> Summary | None:
        if words := await asyncio.to_thread(call.conversation.carrier.rescue, call):
            with contextlib.suppress(StoreError):
                await self._store.put(call.session.identity, "carried", words)
        return words

    async def _call(self, incoming: Incoming, sender: Sender, focus: str | None) -> LiveCall:
        session, reading = await self._reader.read(incoming, sender)
        dialect, headers, request = incoming.dialect, incoming.headers, reading.request
        if name := dialect.unmanaged(request.envelope):
            raise _Unmanaged(name)
        if not request.history.messages:
            raise Unreadable("the request does not hold a history")
        model = dialect.model(incoming.path, request.envelope)[:MODEL_CHARACTERS]
        clues, target = clues_of(request, headers), self._upstreams.target(incoming, sender.scope, model)
        profile, stated = self._agents.profile(clues), _stated_limit(headers)
        is_shared = sender.is_guessed and not self._settings.single_user
        if (history := keyed(request.history, profile, is_shared)) is not request.history:
            reading.request = request = replace(request, history=history)
        call = LiveCall(
            is_streamed=dialect.is_streamed(incoming.path, request.envelope.fields),
            history=request.history,
            profile=profile,
            count=reading.count,
            at=time.time(),
            request=request,
            index=reading.index,
            tools=clues.tools,
            fixed_tokens=request.fixed_tokens,
            thread=thread_of(request.history, profile, clues, header.get(headers, profile.thread_header.encode())),
            model=model,
            host=target.upstream.address.host,
            known=self._models.about(target),
            window=await self._models.declared(target),
            cap=dialect.cap(request.envelope),
            client_limit=partial(own_limit, profile, clues, model) if stated is None else lambda _: stated or None,
            has_stated_limit=stated is not None,
            credential=sender.credential,
            is_guessed=sender.is_guessed,
            is_shared=is_shared,
            focus=focus,
            counting=incoming.counting,
            is_shadow=self._settings.shadow,
            reading=reading,
            incoming=incoming,
            session=session,
            target=target,
            bank=header.get(headers, b"x-onward-memory"),
        )
        if self._settings.policy == "save":
            origin = target.upstream.address.origin
            call.terms = (await self._prices.find(model, origin, dialect.name, request.cache_seconds)).terms
        async with session.lock:
            conversation = session.conversation
            call.warning = "" if await call.catch_up() else "store"
            if session.conversation is not conversation:  # another process has forgotten the session
                reading.shown = None
                session.conversation.readings.adopt(reading)
        if focus and is_shared:  # the focus would reach every user whose messages are the same
            call.focus, call.warning = "", call.warning or FOCUS_IGNORED
        return call


def _stated_limit(headers: Headers) -> int | None:
    """0 for a client that never compacts. Raises BadRequest."""
    stated = header.get(headers, b"x-onward-client-limit").lower()
    if stated and not re.fullmatch("off|[1-9][0-9]{3,8}", stated):
        raise BadRequest("X-Onward-Client-Limit must be `off`, or a number of tokens from 1000 up.")
    return None if not stated else 0 if stated == "off" else int(stated)
