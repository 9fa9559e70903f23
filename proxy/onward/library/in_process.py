"""The whole proxy, in a thread of the program that uses it."""

from __future__ import annotations

import asyncio
import os
import threading
from concurrent.futures import Future

from onward.errors import InputError
from onward.library.options import AnySummarise, blocking, checked, settings_of
from onward.store.database import Unopenable
from onward.web import server


class serving:
    """A context manager, for `with` or `async with`, that serves on a free port and gives the base URL.

    `settings` are the proxy's, by name. `summarise` takes a prompt and returns a model's reply, and may be a coroutine
    function; without it, the upstream writes the summaries. Raises InputError.
    """

    def __init__(self, *, summarise: AnySummarise | None = None, **settings: object) -> None:
        key = os.environ.get("ONWARD_STORE_KEY") or None  # or what was to be sealed would be stored in the clear
        self._settings, self._summarise = settings_of({"port": 0, "store_key": key, **settings}), checked(summarise)
        if self._settings.workers > 1:
            raise InputError("`serving` runs in one process, so `workers` must be 1.")

    def __enter__(self) -> str:
        return self._start(None)

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join()

    async def __aenter__(self) -> str:
        return await asyncio.to_thread(self._start, asyncio.get_running_loop())

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _start(self, callers: asyncio.AbstractEventLoop | None) -> str:
        started, self._stop = Future[str](), Future[None]()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(started, callers)], daemon=True)
        self._thread.start()
        try:
            return started.result()
        except Unopenable as error:
            raise InputError(str(error)) from None

    async def _serve(self, started: Future[str], callers: asyncio.AbstractEventLoop | None) -> None:
        summarise = blocking(self._summarise, callers or asyncio.get_running_loop()) if self._summarise else None
        try:
            with server.bind(self._settings) as listener:
                async with server.traced() as tracer, server.serving(self._settings, listener, summarise) as running:
                    running.engine.journal.tracer = tracer
                    started.set_result(server.url_of(listener) + running.engine.upstreams.suffix)
                    await asyncio.wrap_future(self._stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)
