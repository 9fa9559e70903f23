"""Keeps slow work from holding up other calls.

Worker threads share one interpreter, so fifty new histories that are parsed at once all finish late, and slow every
other call meanwhile. Calls with over 128 KiB of new bytes are therefore worked on one at a time, earliest first, and
those with over 2 MiB have a separate queue. Work for any other call joins no queue.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from onward.engine.call import HttpRequest, ProxyCall

T = TypeVar("T")

# Up to this many new bytes are handled on the event loop, where that is quicker than changing threads.
MAX_INLINE_BYTES = 24 * 1024
# More new bytes than this, some 30,000 tokens, take over 50 ms to parse and plan.
HEAVY_BYTES = 128 * 1024
# More new bytes than this take seconds, and have a queue of their own.
GIANT_BYTES = 2 * 1024 * 1024


class WorkScheduler:
    """Runs a call's CPU-bound work in a worker thread.

    This is the proxy's implementation of the driver's `Executor`.
    """

    def __init__(self) -> None:
        self._heavy = _WorkQueue()
        self._giant = _WorkQueue()

    async def submit(self, http: HttpRequest, work: Callable[[], T]) -> T:
        """Run work for a request, after earlier requests' work if the request brings much that is new."""
        if http.new_bytes <= HEAVY_BYTES:
            return await asyncio.to_thread(work)
        queue = self._giant if http.new_bytes > GIANT_BYTES else self._heavy
        return await queue.run(http.received_counter, work)

    async def run(self, call: ProxyCall, work: Callable[[], T]) -> T:
        """Run work for a call, as `submit` does for its request."""
        return await self.submit(call.http, work)

    async def run_to_completion(self, work: Awaitable[T]) -> T:
        """Await `work`, and let it finish even if the caller is cancelled. A client that retries then finds it done."""
        task = asyncio.ensure_future(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):
                await task
            raise


class _WorkQueue:
    """Runs one function at a time in a worker thread, in the order in which the calls arrived.

    A call's planning thus goes ahead of a later call's parsing, which a first-in, first-out executor would not allow.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []  # A heap.
        self._tie_breaker = itertools.count()
        self._is_busy = False

    async def run(self, arrived_at: float, work: Callable[[], T]) -> T:
        permit = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (arrived_at, next(self._tie_breaker), permit))
        try:
            self._admit_next()
            await permit
            return await asyncio.to_thread(work)
        finally:
            if not permit.cancelled():
                self._is_busy = False
                self._admit_next()

    def _admit_next(self) -> None:
        while self._waiting and not self._is_busy:
            _, _, permit = heapq.heappop(self._waiting)
            if not permit.cancelled():
                self._is_busy = True
                permit.set_result(None)


class BackgroundTasks:
    """Holds the tasks that no call waits for, so that they can be cancelled at shutdown."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        """Run a coroutine in the background."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def cancel(self) -> None:
        """Cancel all tasks, and wait for them to end."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
