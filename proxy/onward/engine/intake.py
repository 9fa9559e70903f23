"""From a request to a call, or to the reason why it is only relayed."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from onward.agents import ProfileRegistry
from onward.agents.detection import Purpose, client_compaction_limit
from onward.compaction.checkpoint import Summary
from onward.core.clients.guessed_sessions import keyed
from onward.core.clients.identification import fingerprint_request, identify_thread
from onward.core.clients.self_compaction import opened_with
from onward.core.records import LearnedLimits
from onward.costs.prices import PriceList
from onward.engine.call import HttpRequest, ProxyCall
from onward.engine.identity import TOKEN_CHANGED, Sender, TokenWatch
from onward.engine.parser import Reader
from onward.engine.upstreams import Upstreams
from onward.errors import BadRequest, StoreError, UnknownRequestShape
from onward.limits.registry import ModelRegistry
from onward.logs import log, log_bug
from onward.settings import Settings
from onward.store.sql_store import SqlStore
from onward.upstream.headers import BODY_HEADERS, Headers, get_header, without_headers

CLIENT_COMPACTED, FOCUS_IGNORED = "client-compacted", "focus-ignored"
MODEL_CHARACTERS, MAX_FOCUS_CHARACTERS = 200, 2000
SIGNED = "an API signed for AWS, while `aws_sign` is off"


class Bypass(NamedTuple):
    """Why a call is only relayed."""

    action: str = "relay"  # or "off", as the client asked
    unmanaged: str = ""  # a name for such calls, if the user should hear of them
    is_bug: bool = False


class _Unmanaged(UnknownRequestShape):
    pass


class Intake:
    def __init__(
        self,
        settings: Settings,
        reader: Reader,
        upstreams: Upstreams,
        models: ModelRegistry,
        prices: PriceList,
        store: SqlStore,
    ) -> None:
        self._settings, self._reader, self._upstreams = settings, reader, upstreams
        self._models, self._prices, self._store = models, prices, store
        self._agents, self._tokens = ProfileRegistry(settings.tools), TokenWatch(settings)

    async def read(self, incoming: HttpRequest, sender: Sender) -> ProxyCall | Bypass:
        """Raises BadRequest."""
        compact = get_header(incoming.headers, b"x-onward-compact").lower()
        if compact not in ("", "now", "off"):
            raise BadRequest("X-Onward-Compact must be `now` or `off`.")
        if compact == "off":
            return Bypass("off")
        if self._upstreams.would_break_signature(incoming):
            return Bypass(unmanaged=SIGNED)
        if name := incoming.adapter.foreign_api_name(incoming.decoded_body):
            return Bypass(unmanaged=name)
        focus = get_header(incoming.headers, b"x-onward-focus")[:MAX_FOCUS_CHARACTERS] if compact == "now" else None
        try:
            call = await self._followed(await self._call(incoming, sender, focus), sender)
        except _Unmanaged as named:
            return Bypass(unmanaged=str(named))
        except UnknownRequestShape:
            return Bypass(unmanaged=f"the {incoming.adapter.name} API in a shape that Onward does not know")
        except BadRequest:
            raise
        except Exception as error:
            log_bug("reading a request", error)
            return Bypass(is_bug=True)
        if not call.is_token_count:
            call.conversation.calls += 1
        return call

    async def _followed(self, call: ProxyCall, sender: Sender) -> ProxyCall:
        """With what its session's earlier calls show: a token that changed, or a compaction by the client."""
        if (name := sender.session) is None or sender.is_guessed:
            return call
        if self._tokens.has_changed(f"{name} {call.thread.id}", call.credential, bool(call.history.step_starts)):
            call.warning = call.warning or TOKEN_CHANGED
        if call.profile.compaction is None or call.thread.purpose is Purpose.SUB_AGENT or call.is_shadow:
            return call
        sent, carrier = call.history, call.conversation.carrier
        words = carrier.words(call, call.conversation.state.restored_user_text)
        if carrier.has_compacted(call):
            await self._learn_threshold(call)
            call.warning, words = CLIENT_COMPACTED, words or await self._rescue(call)
        if words and (body := opened_with(call.request, words)):
            headers = without_headers(call.incoming.headers, *BODY_HEADERS)
            again = await self._call(
                replace(call.incoming, headers=headers, body=body, decoded_body=body), sender, call.focus
            )
            call = replace(again, thread=call.thread, warning=again.warning or call.warning)
        carrier.remember(sent, call)
        return call

    async def _learn_threshold(self, call: ProxyCall) -> None:
        agent, conversation = call.profile.name, call.conversation
        if limit := await asyncio.to_thread(conversation.carrier.threshold, call, conversation.counts):
            log.warning(
                "%s compacted by itself after a prompt of %d tokens, so views now stay below that", agent, limit
            )
            await self._models.learn_limits(call.target, LearnedLimits(agent=agent, agents_limit=limit))

    async def _rescue(self, call: ProxyCall) -> Summary | None:
        if words := await asyncio.to_thread(call.conversation.carrier.rescue, call):
            with contextlib.suppress(StoreError):
                await self._store.set_session_field(call.session.identity, "carried", words)
        return words

    async def _call(self, incoming: HttpRequest, sender: Sender, focus: str | None) -> ProxyCall:
        session, reading = await self._reader.read(incoming, sender)
        dialect, headers, request = incoming.adapter, incoming.headers, reading.request
        if name := dialect.unmanaged_reason(request.envelope):
            raise _Unmanaged(name)
        if not request.history.messages:
            raise UnknownRequestShape("the request does not hold a history")
        model = dialect.read_model(incoming.path, request.envelope)[:MODEL_CHARACTERS]
        clues, target = fingerprint_request(request, headers), self._upstreams.target(incoming, sender.scope, model)
        profile, stated = self._agents.detect(clues), _stated_limit(headers)
        is_shared = sender.is_guessed and not self._settings.single_user
        if (history := keyed(request.history, profile, is_shared)) is not request.history:
            reading.request = request = replace(request, history=history)
        call = ProxyCall(
            is_streamed=dialect.is_streamed(incoming.path, request.envelope.fields),
            history=request.history,
            profile=profile,
            count_tokens=reading.count,
            received_at=time.time(),
            request=request,
            search_index=reading.index,
            tool_names=clues.tools,
            fixed_tokens=request.fixed_tokens,
            thread=identify_thread(
                request.history, profile, clues, get_header(headers, profile.thread_header.encode())
            ),
            model=model,
            host=target.upstream.address.host,
            model_state=self._models.known_model(target),
            window=await self._models.declared_window(target),
            max_output_tokens=dialect.max_output_tokens(request.envelope),
            client_limit=partial(client_compaction_limit, profile, clues, model)
            if stated is None
            else lambda _: stated or None,
            has_stated_limit=stated is not None,
            credential=sender.credential,
            is_guessed=sender.is_guessed,
            is_shared=is_shared,
            focus=focus,
            is_token_count=incoming.is_token_count,
            is_shadow=self._settings.shadow,
            reading=reading,
            incoming=incoming,
            session=session,
            target=target,
            bank=get_header(headers, b"x-onward-memory"),
        )
        if self._settings.policy == "save":
            origin = target.upstream.address.origin
            call.pricing = (
                await self._prices.lookup_async(model, origin, dialect.name, request.cache_seconds)
            ).cache_pricing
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
    stated = get_header(headers, b"x-onward-client-limit").lower()
    if stated and not re.fullmatch("off|[1-9][0-9]{3,8}", stated):
        raise BadRequest("X-Onward-Client-Limit must be `off`, or a number of tokens from 1000 up.")
    return None if not stated else 0 if stated == "off" else int(stated)
