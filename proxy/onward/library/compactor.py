"""Views without a proxy."""

from __future__ import annotations

import asyncio
import base64
import json
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from onward.adapters import ADAPTERS, detect_adapter
from onward.adapters.usage import Usage
from onward.agents import ProfileRegistry
from onward.compaction.context import PlanContext
from onward.core.budget import BUNDLED_SOURCE, Window
from onward.core.call import Call
from onward.core.clients.guessed_sessions import keyed
from onward.core.clients.identification import fingerprint_request, identify_thread
from onward.core.conversation import Conversation
from onward.core.model_state import ModelState
from onward.core.parse_cache import Reading
from onward.core.player import Player
from onward.costs.prices import PriceList
from onward.errors import BadRequest, InputError, UnknownRequestShape
from onward.library.options import AnySummarise, blocking, checked, settings_of
from onward.limits import table
from onward.summary.text_form import written_by
from onward.tokenizer import load_counter


class Compactor:
    """Shortens requests as the proxy would, and keeps its checkpoints in memory.

    `settings` are the proxy's, by name: `context_window=32_000`, `max_context=20_000` and so on. `summarise` takes a
    prompt and returns a model's reply, and may be a coroutine function. Without it, handoffs have no summary.
    One compactor may serve several conversations, from several threads. Raises InputError.
    """

    def __init__(self, *, summarise: AnySummarise | None = None, **settings: object) -> None:
        self._settings = own = settings_of({"tokenizer": "estimate", **settings})  # a vocabulary may need a download
        self._summarise, self._count = checked(summarise), load_counter(own.tokenizer)
        self._agents, self._prices, self._known = ProfileRegistry(own.tools), PriceList(own.prices_for), ModelState()
        self._conversation = Conversation(replace(own.rules, summary=own.summary and summarise is not None))
        self._lock = threading.Lock()

    def view(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The request to send in place of `request`, which holds the whole history and is not changed."""
        if not (self._summarise and _runs_event_loop()):
            return self._view(request, None)
        with ThreadPoolExecutor(1) as thread:  # `summarise` may need a loop, and this thread's is held up
            return thread.submit(self._view, request, None).result()

    async def aview(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """`view`, without holding up the event loop."""
        thread, loop = ThreadPoolExecutor(1), asyncio.get_running_loop()  # `summarise` may need the loop's own threads
        try:
            return await loop.run_in_executor(thread, self._view, request, loop)
        finally:
            thread.shutdown(wait=False)

    def _view(self, request: Mapping[str, Any], loop: asyncio.AbstractEventLoop | None) -> dict[str, Any]:
        def write(call: Call, situation: PlanContext, end: int) -> str | None:
            assert self._summarise
            self._lock.release()  # other views go on meanwhile, and `summarise` may ask for one itself
            try:
                return written_by(blocking(self._summarise, loop), situation, end, self._settings.summary_prompt)
            finally:
                self._lock.acquire()

        body, unread = _encoded(request)
        request = json.loads(body)  # a copy, in plain values
        with self._lock:
            read = (reading := self._read(request, body)).request
            if read.history.messages and not read.adapter.unmanaged_reason(read.envelope):
                player, call = Player(self._conversation, write, must_wait=True), self._call(reading)
                view = player.view(call)
                player.answered(call, view, Usage(view.tokens, cached=view.tokens))
                if changed := view.body(read, {}):
                    request = json.loads(changed)
        return {**request, **unread}

    def _read(self, request: Mapping[str, Any], body: bytes) -> Reading:
        readings = self._conversation.readings
        if "modelId" in request:  # its messages would pass for another API's
            raise InputError("This is a request of Bedrock's Converse, which Onward does not manage.")
        dialect = detect_adapter(request)
        try:
            body = (isinstance(request.get(dialect.messages_field), str) and dialect.expand_shorthand(body)) or body
            earlier = readings.closest(dialect, body, self._count)[0]
            readings.shrink(self._settings.memory_bytes)
            return readings.read(dialect, body, self._count, earlier, self._settings.max_messages)
        except BadRequest as error:
            raise InputError(str(error)) from None
        except UnknownRequestShape as error:
            raise InputError(f"This is not a request of an API that Onward knows: {error}.") from None

    def _call(self, reading: Reading) -> Call:
        request, settings = reading.request, self._settings
        model = request.adapter.read_model("", request.envelope)
        window = settings.window_for(model) or Window(
            *table.lookup_window(model) or (None, None), source=BUNDLED_SOURCE
        )
        if not (window.prompt_limit or settings.max_context):
            raise InputError(f"The window of the model {model!r} is not known. Give `context_window`.")
        profile = self._agents.detect(clues := fingerprint_request(request))
        history = keyed(request.history, profile, is_shared=not settings.single_user)
        reading.request = request = replace(request, history=history)
        return Call(
            history=request.history,
            profile=profile,
            count_tokens=self._count,
            received_at=time.time(),
            request=request,
            search_index=reading.index,
            tool_names=request.tool_names,
            fixed_tokens=request.fixed_tokens,
            thread=identify_thread(request.history, profile, clues),
            model=model,
            model_state=self._known,
            window=window,
            pricing=self._prices.lookup(model, "", request.adapter.name).cache_pricing
            if settings.policy == "save"
            else None,
            max_output_tokens=request.adapter.max_output_tokens(request.envelope),
        )


def _runs_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _encoded(request: object) -> tuple[bytes, dict[str, Any]]:
    """The body, and the arguments that only an SDK can read, such as a time-out or a class for the reply."""
    if not isinstance(request, Mapping):
        raise InputError(f"A request must be a dict, not a {type(request).__name__}.")
    fields, unread = [], {}
    for name, value in request.items():
        try:
            fields.append(json.dumps({name: value}, allow_nan=False, default=_plain)[1:-1])
        except (TypeError, ValueError, RecursionError) as error:
            if any(name == each.messages_field for each in ADAPTERS):
                raise InputError(f"The request cannot be written as JSON: {error}.") from None
            unread[name] = value
    return f"{{{', '.join(fields)}}}".encode(), unread


def _plain(value: Any) -> object:
    """Tool loops put the SDKs' own objects into their histories."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True)
    raise TypeError(f"it holds a {type(value).__name__}")
