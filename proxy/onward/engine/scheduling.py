"""Heavy work takes turns, so that the rest does not wait for it.

Threads share one interpreter, so fifty cold histories read at once all finish late, and slow every other call. They
queue for one thread instead, the earliest call first. Work for a call that brings little new never joins that queue.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from onward.engine.call import HttpRequest

T = TypeVar("T")
HEAVY_BYTES = 128 << 10  # that are new: some 30,000 tokens, which take 50 ms to read and plan
GIANT_BYTES = 2 << 20  # these take seconds, and have a queue of their own


class WorkScheduler:
    def __init__(self) -> None:
        self._heavy, self._giant = _Queue(), _Queue()

    async def run(self, incoming: HttpRequest, work: Callable[[], T]) -> T:
        """In a thread."""
        if incoming.new_bytes <= HEAVY_BYTES:
            return await asyncio.to_thread(work)
        return await (self._giant if incoming.new_bytes > GIANT_BYTES else self._heavy).run(incoming.received, work)


class _Queue:
    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []  # a heap
        self._numbers, self._is_busy = itertools.count(), False

    async def run(self, arrived: float, work: Callable[[], T]) -> T:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (arrived, next(self._numbers), turn))
        try:
            self._start_next()
            await turn
            return await asyncio.to_thread(work)
        finally:
            if not turn.cancelled():
                self._is_busy = False
                self._start_next()

    def _start_next(self) -> None:
        while self._waiting and not self._is_busy:
            if not (turn := heapq.heappop(self._waiting)[2]).cancelled():
                self._is_busy = True
                turn.set_result(None)


async def finishing(work: Awaitable[T]) -> T:
    """If the caller is cancelled, the work ends first. So a client that hangs up and retries finds it done."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await task
        raise


# Work that no call waits for.


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
