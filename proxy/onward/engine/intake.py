"""Turns an HTTP request into a `ProxyCall`, or finds the reason why the request can only be relayed."""

from __future__ import annotations

import asyncio
import codecs
import re
import time
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from onward.adapters import RESPONSES
from onward.adapters.unmanaged import UnmanagedApi
from onward.agents import ProfileRegistry
from onward.agents.detection import Purpose, client_compaction_limit, detect_purpose
from onward.core.budget import Window, smallest_limit
from onward.core.clients.identification import describe_request, fingerprint_request
from onward.core.clients.self_compaction import insert_restored_text
from onward.core.clients.stable_history import HistoryStabiliser
from onward.core.model_state import ModelState
from onward.core.parse_cache import CachedRequest
from onward.core.records import LearnedLimits
from onward.core.view import CallWarning
from onward.costs.prices import PriceList
from onward.engine.call import HttpRequest, ProxyCall
from onward.engine.identity import CredentialWatcher, Sender, guess_stable_session_name
from onward.engine.parser import RequestParser
from onward.engine.scheduling import MAX_INLINE_BYTES
from onward.engine.stored.chains import Continuation, rebuild_request, split_continuing_request
from onward.engine.stored.fetching import ChainError, ChainLoader
from onward.engine.stored.memory import GivenWarning, ResponseMemory
from onward.engine.stored.references import look_up_references, resolve_references
from onward.engine.summaries.jobs import SummaryJobs
from onward.engine.upstreams import Upstreams
from onward.errors import BadRequest, UnknownRequestShape
from onward.limits.ollama import LoadSettings
from onward.limits.registry import ModelRegistry
from onward.limits.truncation import TruncationGuard
from onward.logs import log, log_bug
from onward.settings import Settings
from onward.upstream.headers import BODY_HEADERS, Headers, get_header, without_headers

MAX_MODEL_CHARACTERS = 200
MAX_FOCUS_CHARACTERS = 2000
_CLIENT_LIMIT_TOKENS = re.compile("[1-9][0-9]{3,8}")


class BypassAction(StrEnum):
    """The value of X-Onward-Action for a call that is not planned."""

    RELAY = "relay"
    OFF = "off"  # The client asked for its request to be left alone.


class Bypass(NamedTuple):
    """The reason why a call is only relayed.

    Attributes:
        action: What the call is reported as.
        unmanaged_api: A description of such calls, if the user should be told that they are not protected.
        is_bug: Reading the request failed on a bug in Onward.
        calls_model: False if the request came to a managed route, but asks for no reply.
    """

    action: BypassAction = BypassAction.RELAY
    unmanaged_api: str = ""
    is_bug: bool = False
    calls_model: bool = True

    @property
    def warning(self) -> CallWarning | None:
        """What the client should be told. A client that asked to be left alone is told nothing."""
        if self.is_bug:
            return CallWarning.INTERNAL
        return CallWarning.UNPROTECTED if self.unmanaged_api else None

    def build_headers(self) -> Headers:
        """Return the X-Onward headers for the client's reply."""
        headers = [(b"x-onward-action", self.action.encode())]
        if self.warning:
            headers.append((b"x-onward-warning", self.warning.encode()))
        return headers


class _UnmanagedRequest(Exception):
    """The request uses a feature that keeps Onward from seeing its history. The message describes such calls."""


class Intake:
    """Parses a request, and gathers what the driver needs to know about its session, agent and model."""

    def __init__(
        self,
        settings: Settings,
        parser: RequestParser,
        responses: ResponseMemory,
        upstreams: Upstreams,
        models: ModelRegistry,
        prices: PriceList,
        summary_jobs: SummaryJobs,
    ) -> None:
        self._settings = settings
        self._parser = parser
        self._responses = responses
        self._upstreams = upstreams
        self._models = models
        self._prices = prices
        self._summary_jobs = summary_jobs
        self._profiles = ProfileRegistry(settings.tools)
        self._credentials = CredentialWatcher(settings)
        self._stabiliser = HistoryStabiliser()

    async def read(self, http: HttpRequest, sender: Sender) -> ProxyCall | Bypass:
        """Return the call, whose session has just been refreshed, or the reason to relay it. Raises BadRequest."""
        command = get_header(http.headers, b"x-onward-compact").lower()
        if command not in ("", "now", "off"):
            raise BadRequest("X-Onward-Compact must be `now` or `off`.")
        if command == "off":
            return Bypass(BypassAction.OFF)
        if self._upstreams.would_break_signature(http):
            return Bypass(unmanaged_api=UnmanagedApi.AWS_SIGNATURE)
        if foreign_api := http.adapter.foreign_api_name(http.decoded_body):
            return Bypass(unmanaged_api=foreign_api)

        focus = None
        if command == "now":
            focus = get_header(http.headers, b"x-onward-focus")[:MAX_FOCUS_CHARACTERS]
        try:
            if http.adapter is RESPONSES and (call := await self._continue_chain(http, sender, focus)):
                return call
            call = await self._build_call(http, sender, focus)
            if sender.is_guessed:
                return call
            self._check_credential(call)
            return await self._restore_user_text(call, sender)
        except _UnmanagedRequest as unmanaged:
            return Bypass(unmanaged_api=str(unmanaged))
        except UnknownRequestShape:
            if not await asyncio.to_thread(http.adapter.calls_model, http.decoded_body):
                return Bypass(calls_model=False)
            return Bypass(unmanaged_api=UnmanagedApi.UNKNOWN_SHAPE)
        except BadRequest:
            raise
        except Exception as error:
            log_bug("reading a request", error)
            return Bypass(is_bug=True)

    async def _continue_chain(self, http: HttpRequest, sender: Sender, focus: str | None) -> ProxyCall | None:
        """Return the call with its whole history if the request names a previous response, and otherwise None."""
        settings = self._settings
        continuing = split_continuing_request(http.decoded_body.removeprefix(codecs.BOM_UTF8), settings.max_messages)
        if continuing is None:
            return None
        previous_id, envelope = continuing
        target = self._upstreams.build_target(http, sender.scope, "")
        max_items = settings.max_messages - envelope.message_count
        loader = ChainLoader(self._responses, sender.scope, target, max_items, settings.max_body_bytes)
        try:
            chain = await loader.load(previous_id)
        except ChainError as error:
            log.warning(
                "cannot compact a request: the history behind its previous_response_id is unknown, because %s", error
            )
            raise _UnmanagedRequest(UnmanagedApi.UNKNOWN_CHAIN) from None
        body, continuation = rebuild_request(previous_id, envelope, chain)
        call = await self._build_call(replace(http, decoded_body=body), sender, focus, continuation=continuation)
        for response in chain:
            response.session_key = response.session_key or call.session.identity.key
        return call

    async def _resolve_references(self, cached: CachedRequest, scope: str) -> None:
        """Read the request's references as the items that they name. The thread's later calls inherit the result."""
        items = look_up_references(cached.request.history, self._responses, scope)
        resolve = partial(resolve_references, cached.request, items, cached.count_tokens)
        is_small = sum(item.size for item in items.values()) <= MAX_INLINE_BYTES
        cached.request = resolve() if is_small else await asyncio.to_thread(resolve)

    def _warn_of_unknown_items(self, call: ProxyCall) -> None:
        """Warn, once for each session, that a history refers to items which Onward has never seen."""
        identity = call.session.identity
        if call.warning or self._responses.get(identity.scope, GivenWarning, identity.key):
            return
        self._responses.put(identity.scope, identity.key, GivenWarning(session_key=identity.key))
        call.warning = CallWarning.UNKNOWN_ITEMS
        log.warning(
            "a request refers to %d stored items that Onward has not seen. Onward takes their size from the "
            "provider's token counts, but cannot quote or search them.",
            len(call.history.unresolved_references),
        )

    async def _build_call(
        self,
        http: HttpRequest,
        sender: Sender,
        focus: str | None,
        *,
        is_restored: bool = False,
        continuation: Continuation | None = None,
    ) -> ProxyCall:
        session, cached = await self._parser.parse(http, sender)
        if cached.request.history.unresolved_references:
            await self._resolve_references(cached, sender.scope)
        adapter = http.adapter
        request = cached.request
        if reason := request.unmanaged_reason:
            raise _UnmanagedRequest(reason)
        if not request.history.messages:
            raise UnknownRequestShape("the request does not hold a history")

        model = request.read_model(http.path)[:MAX_MODEL_CHARACTERS]
        target = self._upstreams.build_target(http, sender.scope, model)
        fingerprint = fingerprint_request(request, http.headers)
        profile = self._profiles.detect(fingerprint)
        is_shared = sender.is_guessed and not self._settings.single_user
        load = LoadSettings.read(request)
        guard = TruncationGuard(load) if http.is_token_count else await self._models.guard_call(target, load)
        window = await self._models.declared_window(target, guard.window)
        model_state = self._models.known_model(target)
        stabilise = partial(
            self._stabiliser.stabilise,
            cached,
            profile,
            self._find_prompt_limit(window, model_state),
            is_shared=is_shared,
            # A history with restored text has an opening of Onward's, and is not compared with the client's own.
            namespace=f"{sender.scope} {is_restored} {sender.session_name or ''}",
            is_turn=not http.is_token_count and detect_purpose(profile, fingerprint) is not Purpose.SIDE,
            is_chained=continuation is not None,
        )
        stable = stabilise() if http.new_bytes <= MAX_INLINE_BYTES else await asyncio.to_thread(stabilise)
        if sender.session_name is None and (name := guess_stable_session_name(stable.request, http.headers)):
            session = self._parser.move_to_session(cached, session, name)
        stated_limit = _read_client_limit(http.headers)
        summary_access = self._upstreams.find_summary_access(target, http.route)
        settings = replace(session.settings, summary=self._summary_jobs.can_summarise(target, summary_access))
        if http.route and http.route.policy:
            settings = replace(settings, policy=http.route.policy)
        call = ProxyCall(
            **describe_request(stable, profile, fingerprint, get_header(http.headers, profile.thread_header.encode())),
            count_tokens=cached.count_tokens,
            received_at=time.time(),
            search_index=cached.search_index,
            model=model,
            model_key=target.model_key,
            host=target.upstream.address.host,
            model_state=model_state,
            window=window,
            client_limit=stated_limit or partial(client_compaction_limit, profile, fingerprint, model),
            has_stated_limit=stated_limit is not None,
            credential=sender.credential,
            memory_bank=get_header(http.headers, b"x-onward-memory"),
            is_guessed=sender.is_guessed,
            is_shared=is_shared,
            focus=focus,
            is_token_count=http.is_token_count,
            is_shadow=self._settings.shadow,
            settings=settings,
            cached=cached,
            http=http,
            session=session,
            target=target,
            summary_access=summary_access,
            guard=guard,
            is_streamed=request.is_streamed(http.path),
            responses=self._responses,
            continuation=continuation,
        )
        if settings.saves_money:
            origin = target.upstream.address.origin
            prices = await self._prices.lookup_async(model, origin, adapter.name, request.cache_seconds)
            call.pricing = prices.cache_pricing
        await _refresh_session(call)
        if call.history.unresolved_references:
            self._warn_of_unknown_items(call)
        if focus and is_shared:  # The focus would reach every user whose messages are the same.
            call.focus = ""
            call.warning = call.warning or CallWarning.FOCUS_IGNORED
        return call

    def _find_prompt_limit(self, window: Window, model_state: ModelState) -> int | None:
        """Return the smallest known limit on a prompt, whether it was declared, learned or set as `max_context`."""
        learned = model_state.limits_at(time.time())
        return smallest_limit(window.prompt_limit, learned.total, learned.input, self._settings.max_context)

    def _check_credential(self, call: ProxyCall) -> None:
        thread_key = f"{call.session.identity.name} {call.thread.id}"
        if self._credentials.observe(thread_key, call.credential, has_replies=bool(call.history.step_starts)):
            call.warning = call.warning or CallWarning.TOKEN_CHANGED

    async def _restore_user_text(self, call: ProxyCall, sender: Sender) -> ProxyCall:
        """Return the call with the user's earlier messages put back, if the client has compacted its own history."""
        if call.profile.compaction is None or call.thread.purpose is Purpose.SUB_AGENT or call.is_shadow:
            return call
        session = call.session
        sent_history = call.history
        text = session.find_restored_user_text(call)
        if session.observe_client_compaction(call):
            call.warning = CallWarning.CLIENT_COMPACTED
            await self._learn_client_threshold(call)
            text = text or await session.rescue_user_text(call)

        body = insert_restored_text(call.cached.request, text) if text else None
        if body:
            headers = without_headers(call.http.headers, *BODY_HEADERS)
            http = replace(call.http, headers=headers, body=body, decoded_body=body)
            restored = await self._build_call(http, sender, call.focus, is_restored=True)
            restored.thread = call.thread
            restored.has_restored_text = True
            restored.warning = restored.warning or call.warning
            call = restored
        session.remember_client_history(sent_history, call)
        return call

    async def _learn_client_threshold(self, call: ProxyCall) -> None:
        limit = await asyncio.to_thread(call.session.find_client_threshold, call)
        if limit is None:
            return
        agent = call.profile.name
        log.warning(
            "%s compacted the history by itself at %d tokens, so Onward now keeps requests below that size",
            agent,
            limit,
        )
        await self._models.learn_limits(call.target, LearnedLimits(agent=agent, agents_limit=limit))


async def _refresh_session(call: ProxyCall) -> None:
    session = call.session
    async with session.lock:
        generation = session.generation
        await session.refresh(call)
        if session.generation != generation:  # The session has been forgotten, and this call begins it anew.
            session.record_sent_view(call.cached, None)
            session.parse_cache.adopt(call.cached)
    if not session.is_store_readable:
        call.warning = CallWarning.STORE


def _read_client_limit(headers: Headers) -> Callable[[int | None], int | None] | None:
    """Return a `Call.client_limit` that gives what X-Onward-Client-Limit states, if it is sent. Raises BadRequest."""
    stated = get_header(headers, b"x-onward-client-limit").lower()
    if not stated:
        return None
    if stated == "off":
        return lambda window: None
    if not _CLIENT_LIMIT_TOKENS.fullmatch(stated):
        raise BadRequest("X-Onward-Client-Limit must be `off`, or a number of tokens that is at least 1000.")
    return lambda window: int(stated)
