"""The memory budget for the request bodies of calls in flight.

A body is charged as its bytes arrive, and stays charged until its call ends. Nothing is reserved in advance, so a
declared length costs nothing, and a slow client holds only what it has really sent.

A body may grow while the *other* bodies in its pool take less than the pool's capacity. So a pool overshoots by at most
one body, and a body larger than the pool still gets its turn. The rule cannot deadlock: the body that grew last may
keep growing until another one does, so some upload can always finish, and a finished one waits for nothing here.

Small and large bodies have a pool each, so that a few long streams with large bodies cannot hold up ordinary calls.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable

FREE_BYTES = 128 << 10  # a body this small is never charged; the server buffers as much for any connection
SMALL_BYTES = 2 << 20  # the largest body in the small pool, which is about 500,000 tokens of text
# Once unfinished uploads take this share of a pool, only the largest continues. A burst would otherwise fill the pool
# with the beginnings of bodies, and leave room for one call at a time.
UNFINISHED_SHARE = 0.25
MAX_WAIT_SECONDS = 60.0  # in all, for one body; far below the ten minutes that the providers' SDKs wait for a reply


class Overloaded(Exception):
    """A request body was refused to keep the budget. Its client should try again."""


class BodyBudget:
    """The budget of one process. `timeout` shortens the wait for room, if it is below the usual limit."""

    def __init__(self, capacity: int, timeout: float) -> None:
        self.capacity = capacity
        self.refusal_listeners: list[Callable[[], None]] = []
        self._wait_seconds = min(timeout, MAX_WAIT_SECONDS)
        self._small = _Pool(capacity // 2)
        self._large = _Pool(capacity // 2)

    @property
    def used(self) -> int:
        """The bytes that are charged."""
        return self._small.used + self._large.used

    @property
    def waiting(self) -> int:
        """The number of requests that are waiting for room."""
        return len(self._small.waiters) + len(self._large.waiters)

    def lease(self, expected_bytes: int | None) -> Lease:
        """Return an empty lease. The expected size only chooses the pool, and an unknown size counts as large."""
        is_small = expected_bytes is not None and expected_bytes <= SMALL_BYTES
        return Lease(self._small if is_small else self._large, self._wait_seconds)

    def note_refusal(self) -> None:
        for listener in self.refusal_listeners:
            listener()


class Lease:
    """One body's share of a pool. It must be released."""

    def __init__(self, pool: _Pool, wait_seconds: float) -> None:
        self.size = 0  # the bytes that are charged
        self._pool = pool
        self._wait_seconds = wait_seconds  # that are left

    @property
    def keeps_others_waiting(self) -> bool:
        """Whether this body takes room that another request is waiting for."""
        return bool(self.size and self._pool.waiters)

    async def grow_to(self, size: int) -> None:
        """Wait until the body may take `size` bytes, and charge them. Raises Overloaded."""
        if size <= max(self.size, FREE_BYTES):
            return
        if self._pool.may_grow(self):
            self._pool.charge(self, size)
            return
        loop = asyncio.get_running_loop()
        started = loop.time()
        granted = loop.create_future()
        self._pool.waiters[self] = (size, granted)
        try:
            await asyncio.wait([granted], timeout=self._wait_seconds)
        finally:
            self._pool.waiters.pop(self, None)
        self._wait_seconds -= loop.time() - started
        if not granted.done():
            raise Overloaded("Onward has no room for more request bodies (the setting `in_flight_bytes`). Try again.")

    def finish(self, size: int) -> None:
        """Note that the body is complete, and give back any charge beyond its final `size`."""
        if self.size:
            self._pool.finish(self, min(size, self.size))

    def release(self) -> None:
        self.finish(0)


class _Pool:
    def __init__(self, capacity: int) -> None:
        self.used = 0
        self.waiters: dict[Lease, tuple[int, asyncio.Future[None]]] = {}  # oldest first, with the size that each wants
        self._capacity = capacity
        self._unfinished: set[Lease] = set()
        self._unfinished_bytes = 0
        self._largest_unfinished = 0  # bytes

    def may_grow(self, lease: Lease) -> bool:
        if self.used - lease.size >= self._capacity:
            return False
        behind_largest = self._unfinished_bytes - self._largest_unfinished
        return lease.size == self._largest_unfinished or behind_largest < UNFINISHED_SHARE * self._capacity

    def charge(self, lease: Lease, size: int) -> None:
        self.used += size - lease.size
        self._unfinished_bytes += size - lease.size
        self._unfinished.add(lease)
        self._largest_unfinished = max(self._largest_unfinished, size)
        lease.size = size

    def finish(self, lease: Lease, size: int) -> None:
        if lease in self._unfinished:
            self._unfinished.remove(lease)
            self._unfinished_bytes -= lease.size
            self._largest_unfinished = max((other.size for other in self._unfinished), default=0)
        self.used -= lease.size - size
        lease.size = size
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        for lease, (size, granted) in list(self.waiters.items()):
            if self.may_grow(lease):
                del self.waiters[lease]
                self.charge(lease, size)
                granted.set_result(None)
