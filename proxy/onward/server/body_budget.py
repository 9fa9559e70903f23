"""The memory budget for the request bodies of calls in flight.

A body is charged as its bytes arrive, and stays charged until its call ends. Nothing is reserved in advance, so a
declared length costs nothing, and a slow client holds only what it has really sent.

A body may grow while the *other* bodies in its pool take less than the pool's capacity. So a pool overshoots by at most
one body, and a body larger than the pool still gets its turn. The rule cannot deadlock: the body that grew last may
keep growing until another body does, so some upload can always finish, and a finished upload waits for nothing here.

Small and large bodies have a pool each, so that a few long streams with large bodies cannot hold up ordinary calls.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import NamedTuple

MAX_UNCHARGED_BYTES = 128 << 10  # A body this small is never charged. The server buffers as much for any connection.
MAX_SMALL_BODY_BYTES = 2 << 20  # The small pool takes bodies up to this size, which is about 500,000 tokens of text.
# Once unfinished uploads take this share of a pool, only the largest continues. A burst would otherwise fill the pool
# with the beginnings of bodies, and leave space for one call at a time.
MAX_UNFINISHED_SHARE = 0.25
MAX_WAIT_SECONDS = 60.0  # One body waits this long in all, far below the ten minutes that providers' SDKs allow.


class OverloadedError(Exception):
    """A request body was refused to keep the budget. Its client should try again."""


class BodyBudget:
    """The budget of one process. A `timeout` below `MAX_WAIT_SECONDS` shortens the wait for memory.

    Attributes:
        capacity: The bytes that bodies may take, which the two pools share equally.
        refusal_listeners: Called whenever a request is refused for lack of memory.
    """

    def __init__(self, capacity: int, timeout: float) -> None:
        self.capacity = capacity
        self.refusal_listeners: list[Callable[[], None]] = []
        self._wait_seconds = min(timeout, MAX_WAIT_SECONDS)
        self._small_pool = _BodyPool(capacity // 2)
        self._large_pool = _BodyPool(capacity // 2)

    @property
    def used(self) -> int:
        """The bytes that are charged."""
        return self._small_pool.used + self._large_pool.used

    @property
    def waiting(self) -> int:
        """The number of requests that are waiting for memory."""
        return len(self._small_pool.waiters) + len(self._large_pool.waiters)

    def lease(self, expected_bytes: int | None) -> BodyLease:
        """Return an empty lease. The expected size only chooses the pool, and an unknown size counts as large."""
        if expected_bytes is not None and expected_bytes <= MAX_SMALL_BODY_BYTES:
            return BodyLease(self._small_pool, self._wait_seconds)
        return BodyLease(self._large_pool, self._wait_seconds)

    def note_refusal(self) -> None:
        """Tell the listeners that a request has been refused."""
        for listener in self.refusal_listeners:
            listener()


class BodyLease:
    """One body's share of a pool. It must be released.

    Attributes:
        size: The bytes that are charged.
    """

    def __init__(self, pool: _BodyPool, wait_seconds: float) -> None:
        self.size = 0
        self._pool = pool
        self._wait_seconds_left = wait_seconds

    @property
    def keeps_others_waiting(self) -> bool:
        """Whether this body takes memory that another request is waiting for."""
        return bool(self.size and self._pool.waiters)

    async def grow_to(self, size: int) -> None:
        """Wait until the body may take `size` bytes, and charge them. Raises OverloadedError."""
        if size <= max(self.size, MAX_UNCHARGED_BYTES):
            return
        if self._pool.may_grow(self):
            self._pool.charge(self, size)
            return
        loop = asyncio.get_running_loop()
        wait_start = loop.time()
        granted = loop.create_future()
        self._pool.waiters[self] = _GrowthRequest(size, granted)
        try:
            await asyncio.wait([granted], timeout=self._wait_seconds_left)
        finally:
            self._pool.waiters.pop(self, None)
        self._wait_seconds_left -= loop.time() - wait_start
        if not granted.done():
            raise OverloadedError(
                "Onward has reached its memory limit for request bodies (the setting `in_flight_bytes`). Try again."
            )

    def finish(self, size: int) -> None:
        """Note that the body is complete, and give back any charge beyond its final `size`."""
        if self.size:
            self._pool.finish(self, min(size, self.size))

    def release(self) -> None:
        """Give back the whole charge."""
        self.finish(0)


class _GrowthRequest(NamedTuple):
    """The size that a waiting body wants, and the future that is resolved once that has been charged."""

    size: int
    granted: asyncio.Future[None]


class _BodyPool:
    """The accounts of one pool. See the module's docstring for the rule that it applies."""

    def __init__(self, capacity: int) -> None:
        self.used = 0
        self.waiters: dict[BodyLease, _GrowthRequest] = {}  # The oldest comes first.
        self._capacity = capacity
        self._unfinished: set[BodyLease] = set()
        self._unfinished_bytes = 0
        self._largest_unfinished_bytes = 0

    def may_grow(self, lease: BodyLease) -> bool:
        """Return whether a body may take more memory now."""
        if self.used - lease.size >= self._capacity:
            return False
        if lease.size == self._largest_unfinished_bytes:
            return True
        return self._unfinished_bytes - self._largest_unfinished_bytes < MAX_UNFINISHED_SHARE * self._capacity

    def charge(self, lease: BodyLease, size: int) -> None:
        """Raise an unfinished body's charge to `size`."""
        self.used += size - lease.size
        self._unfinished_bytes += size - lease.size
        self._unfinished.add(lease)
        self._largest_unfinished_bytes = max(self._largest_unfinished_bytes, size)
        lease.size = size

    def finish(self, lease: BodyLease, size: int) -> None:
        """Mark a body as complete, lower its charge to `size`, and let waiting bodies grow."""
        if lease in self._unfinished:
            self._unfinished.remove(lease)
            self._unfinished_bytes -= lease.size
            self._largest_unfinished_bytes = max((other.size for other in self._unfinished), default=0)
        self.used -= lease.size - size
        lease.size = size
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        for lease, request in list(self.waiters.items()):
            if self.may_grow(lease):
                del self.waiters[lease]
                self.charge(lease, request.size)
                request.granted.set_result(None)
