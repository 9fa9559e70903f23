"""The whole proxy, in a thread of the program that uses it."""

from __future__ import annotations

import asyncio
import os
import threading
from concurrent.futures import Future

from onward.errors import InputError
from onward.library.options import AnySummarise, blocking, checked, settings_of
from onward.server.runner import bind_listener, listener_url, run_server, start_tracing
from onward.settings import Settings
from onward.store.errors import IncompatibleStoreError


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
        self._thread = thread = _ServerThread(self._settings, self._summarise, None)
        try:
            thread.start()
            return thread.url.result()
        except BaseException:
            thread.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self._thread.stop()
        self._thread.join()

    async def __aenter__(self) -> str:
        self._thread = thread = _ServerThread(self._settings, self._summarise, asyncio.get_running_loop())
        thread.start()
        try:
            return await asyncio.wrap_future(thread.url)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._thread.stop()  # before any await, so that the server stops even if this task is cancelled again
        await asyncio.to_thread(self._thread.join)


class _ServerThread(threading.Thread):
    """Serves on an event loop of its own until `stop` is called, which may happen before it has started."""

    def __init__(
        self, settings: Settings, summarise: AnySummarise | None, callers_loop: asyncio.AbstractEventLoop | None
    ) -> None:
        super().__init__(name="onward", daemon=True)
        self.url = Future[str]()
        self.url.set_running_or_notify_cancel()  # so that a cancelled caller cannot cancel it
        self._settings = settings
        self._summarise = summarise
        self._callers_loop = callers_loop
        self._stop_requested = Future[None]()

    def stop(self) -> None:
        self._stop_requested.set_result(None)

    def run(self) -> None:
        try:
            asyncio.run(self._serve())
        except Exception as error:
            if self.url.done():
                raise
            self.url.set_exception(InputError(str(error)) if isinstance(error, IncompatibleStoreError) else error)

    async def _serve(self) -> None:
        loop = self._callers_loop or asyncio.get_running_loop()
        summarise = blocking(self._summarise, loop) if self._summarise else None
        with bind_listener(self._settings) as listener:
            async with start_tracing() as tracer, run_server(self._settings, listener, summarise) as running:
                running.engine.journal.tracer = tracer
                self.url.set_result(listener_url(listener) + running.engine.upstreams.suffix)
                await asyncio.wrap_future(self._stop_requested)
