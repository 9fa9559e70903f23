"""`Compactor` makes views in the caller's own process, with the proxy's driver and an in-memory session."""

from __future__ import annotations

import asyncio
import base64
import json
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from onward.adapters import ADAPTERS, detect_adapter
from onward.adapters.usage import Usage
from onward.agents import ProfileRegistry
from onward.compaction.context import PlanContext
from onward.core.budget import BUNDLED_SOURCE, UNKNOWN_WINDOW, Window, smallest_limit
from onward.core.call import Call
from onward.core.clients.identification import describe_request, fingerprint_request
from onward.core.clients.stable_history import HistoryStabiliser
from onward.core.model_state import ModelState
from onward.core.offline import OfflineDriver
from onward.core.parse_cache import CachedRequest
from onward.core.session import Session
from onward.costs.prices import PriceList
from onward.errors import BadRequest, InputError, UnknownRequestShape
from onward.library.options import SyncOrAsyncSummariser, check_summariser, make_blocking, parse_keyword_settings
from onward.limits.table import lookup_window
from onward.summary.writer import SummaryTask, summarise_with_function
from onward.tokenizer import load_counter


class Compactor:
    """Shortens requests as the proxy would, and keeps its checkpoints in memory.

    `settings` are the proxy's, by name: `context_window=32_000`, `max_context=20_000` and so on. `summarise` takes a
    prompt and returns a model's reply, and may be a coroutine function. Without it, handoffs have no summary.

    One compactor may serve several users' histories, and may be called from several threads. A bad setting or request
    raises InputError.
    """

    def __init__(self, *, summarise: SyncOrAsyncSummariser | None = None, **settings: object) -> None:
        # The default is the estimate, because a vocabulary may need a download.
        self._settings = parse_keyword_settings({"tokenizer": "estimate", **settings})
        self._summarise = check_summariser(summarise)
        self._count_tokens = load_counter(self._settings.tokenizer)
        self._profiles = ProfileRegistry(self._settings.tools)
        self._prices = PriceList(self._settings.prices_for)
        self._model_state = ModelState()
        self._stabiliser = HistoryStabiliser()
        has_summaries = self._settings.summary and summarise is not None
        self._session = Session.in_memory(replace(self._settings.compaction_settings, summary=has_summaries))
        self._lock = threading.Lock()

    def view(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Return the request to send in place of `request`, which holds the whole history and is not changed."""
        if not (self._summarise and _is_event_loop_running()):
            return self._build_view(request, None)
        # An async `summarise` needs an event loop, and this call is blocking the loop of the current thread.
        with ThreadPoolExecutor(1) as worker:
            return worker.submit(self._build_view, request, None).result()

    async def aview(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Do the same as `view`, without blocking the event loop."""
        loop = asyncio.get_running_loop()
        worker = ThreadPoolExecutor(1)  # Not the loop's default executor, whose threads `summarise` may need.
        try:
            return await loop.run_in_executor(worker, self._build_view, request, loop)
        finally:
            worker.shutdown(wait=False)

    def _build_view(self, request: Mapping[str, Any], loop: asyncio.AbstractEventLoop | None) -> dict[str, Any]:
        blobs: dict[str, bytes] = {}
        body, sdk_arguments = _encode_request(request, blobs)
        fields: dict[str, Any] = json.loads(body)  # A deep copy, in plain values.
        with self._lock:
            cached = self._parse(fields, body)
            parsed = cached.request
            if parsed.history.messages and not parsed.unmanaged_reason:
                call = self._build_call(cached)
                driver = OfflineDriver(self._session, partial(self._write_summary, loop), must_block=True)
                view = driver.prepare_view(call)
                # No reply is ever seen, so the estimate stands in for the provider's count.
                driver.finish_call(call, view, Usage(view.tokens, cached=view.tokens))
                assert call.request
                if changed_body := view.build_body(call.request, {}):
                    fields = json.loads(changed_body)
        if blobs and parsed.adapter.sdk_bytes_fields:
            fields = _restore_bytes(fields, parsed.adapter.sdk_bytes_fields, blobs)
        return fields | sdk_arguments

    def _write_summary(
        self, loop: asyncio.AbstractEventLoop | None, call: Call, context: PlanContext, length: int
    ) -> str | None:
        """Run the caller's function without the lock, so that other views, even the function's own, can go on."""
        assert self._summarise
        task = SummaryTask(context, length, custom_prompt=self._settings.summary_prompt)
        self._lock.release()
        try:
            return summarise_with_function(make_blocking(self._summarise, loop), task)
        finally:
            self._lock.acquire()

    def _parse(self, fields: Mapping[str, Any], body: bytes) -> CachedRequest:
        adapter = detect_adapter(fields)
        cache = self._session.parse_cache
        try:
            if isinstance(fields.get(adapter.messages_field), str):
                body = adapter.expand_shorthand(body) or body
            closest, _ = cache.find_closest(adapter, body, self._count_tokens)
            cache.shrink(self._settings.memory_bytes)
            return cache.parse(adapter, body, self._count_tokens, closest, self._settings.max_messages)
        except BadRequest as error:
            raise InputError(str(error)) from None
        except UnknownRequestShape as error:
            raise InputError(f"This is not a request of an API that Onward knows: {error}.") from None

    def _build_call(self, cached: CachedRequest) -> Call:
        adapter = cached.request.adapter
        model = cached.request.read_model()
        window = self._find_window(model, adapter.requested_window(cached.request.encoded_fields))
        fingerprint = fingerprint_request(cached.request)
        profile = self._profiles.detect(fingerprint)
        prompt_limit = smallest_limit(window.prompt_limit, self._settings.max_context)
        stable = self._stabiliser.stabilise(cached, profile, prompt_limit, is_shared=not self._settings.single_user)
        call = Call(
            **describe_request(stable, profile, fingerprint),
            count_tokens=self._count_tokens,
            received_at=time.time(),
            search_index=cached.search_index,
            model=model,
            model_state=self._model_state,
            window=window,
        )
        if self._session.settings.saves_money:
            call.pricing = self._prices.lookup(model, "", adapter.name).cache_pricing
        return call

    def _find_window(self, model: str, requested: int | None) -> Window:
        window = self._settings.window_for(model)
        if requested:
            window = (window or UNKNOWN_WINDOW).lower_to(requested, None, "request")
        if window is None:
            listed = lookup_window(model)
            window = Window(*listed, source=BUNDLED_SOURCE) if listed else UNKNOWN_WINDOW
        if not (window.prompt_limit or self._settings.max_context):
            raise InputError(f"The context window of {model!r} is not known. Pass `context_window`.")
        return window


def _is_event_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _encode_request(request: object, blobs: dict[str, bytes]) -> tuple[bytes, dict[str, Any]]:
    """Return the request as JSON, and apart from it the arguments that only an SDK can read, such as a time-out.

    Raw bytes are written as base64, and are added to `blobs` under that text.
    """
    if not isinstance(request, Mapping):
        raise InputError(f"A request must be a dict, not a {type(request).__name__}.")
    members = []
    sdk_arguments = {}
    for name, value in request.items():
        try:
            encoded_object = json.dumps({name: value}, allow_nan=False, default=partial(_to_plain_value, blobs))
        except (TypeError, ValueError, RecursionError) as error:
            if any(name == adapter.messages_field for adapter in ADAPTERS):
                raise InputError(f"The request cannot be written as JSON: {error}.") from None
            sdk_arguments[name] = value
        else:
            members.append(encoded_object.removeprefix("{").removesuffix("}"))
    return ("{" + ", ".join(members) + "}").encode(), sdk_arguments


def _restore_bytes(value: Any, names: tuple[str, ...], blobs: Mapping[str, bytes]) -> Any:
    """Return a copy of `value` in which the fields of these names have the raw bytes that the caller gave."""
    if isinstance(value, list):
        return [_restore_bytes(member, names, blobs) for member in value]
    if not isinstance(value, dict):
        return value
    copy = {name: _restore_bytes(member, names, blobs) for name, member in value.items()}
    return copy | {name: blobs[copy[name]] for name in names if isinstance(copy.get(name), str) and copy[name] in blobs}


def _to_plain_value(blobs: dict[str, bytes], value: Any) -> object:
    """Convert bytes and the SDKs' own objects, which tool loops put into their histories, to values that JSON has."""
    if isinstance(value, bytes | bytearray):
        encoded = base64.b64encode(value).decode()
        blobs[encoded] = bytes(value)
        return encoded
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    raise TypeError(f"it holds a {type(value).__name__}")
