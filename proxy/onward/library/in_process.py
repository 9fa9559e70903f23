"""`serving` runs the whole proxy in a thread of the program that uses it."""

from __future__ import annotations

import asyncio
import os
import threading
from concurrent.futures import Future

from onward.errors import InputError
from onward.library.options import SyncOrAsyncSummariser, check_summariser, make_blocking, parse_keyword_settings
from onward.server.runner import bind_listener, listener_url, run_server, start_tracing
from onward.settings import Settings
from onward.store.errors import IncompatibleStoreError


class serving:
    """A context manager, for `with` or `async with`, that serves on a free port and gives the base URL.

    `settings` are the proxy's, by name. `summarise` takes a prompt and returns a model's reply, and may be a coroutine
    function; without it, the upstream writes the summaries. Raises InputError.
    """

    def __init__(self, *, summarise: SyncOrAsyncSummariser | None = None, **settings: object) -> None:
        # This one variable is read, or a store that is meant to be encrypted would be written in the clear.
        store_key = os.environ.get("ONWARD_STORE_KEY") or None
        self._settings = parse_keyword_settings({"port": 0, "store_key": store_key, **settings})
        self._summarise = check_summariser(summarise)
        if self._settings.workers > 1:
            raise InputError("`serving` runs in one process, so `workers` must be 1.")

    def __enter__(self) -> str:
        self._thread = _ServerThread(self._settings, self._summarise, None)
        try:
            self._thread.start()
            return self._thread.url.result()
        except BaseException:
            self._thread.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self._thread.stop()
        self._thread.join()

    async def __aenter__(self) -> str:
        self._thread = _ServerThread(self._settings, self._summarise, asyncio.get_running_loop())
        self._thread.start()
        try:
            return await asyncio.wrap_future(self._thread.url)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._thread.stop()  # This comes before any await, so the server stops even if this task is cancelled again.
        await asyncio.to_thread(self._thread.join)


class _ServerThread(threading.Thread):
    """Serves on an event loop of its own until `stop` is called, which may happen before it has started."""

    def __init__(
        self, settings: Settings, summarise: SyncOrAsyncSummariser | None, caller_loop: asyncio.AbstractEventLoop | None
    ) -> None:
        super().__init__(name="onward", daemon=True)
        self.url = Future[str]()
        self.url.set_running_or_notify_cancel()  # A caller that is cancelled can then not cancel the future.
        self._settings = settings
        self._summarise = summarise
        self._caller_loop = caller_loop
        self._stop_requested = Future[None]()

    def stop(self) -> None:
        """Ask the server to shut down, without waiting for that."""
        self._stop_requested.set_result(None)

    def run(self) -> None:
        """Serve, and pass any error in starting up to the caller that waits for the URL."""
        try:
            asyncio.run(self._serve())
        except BaseException as error:  # Otherwise an exit would leave the caller waiting for ever.
            if self.url.done():
                raise
            self.url.set_exception(InputError(str(error)) if isinstance(error, IncompatibleStoreError) else error)

    async def _serve(self) -> None:
        loop = self._caller_loop or asyncio.get_running_loop()
        summarise = make_blocking(self._summarise, loop) if self._summarise else None
        with bind_listener(self._settings) as listener:
            async with start_tracing() as tracer, run_server(self._settings, listener, summarise) as running:
                running.engine.write_buffer.tracer = tracer
                self.url.set_result(listener_url(listener) + running.engine.upstreams.base_url_suffix)
                await asyncio.wrap_future(self._stop_requested)
