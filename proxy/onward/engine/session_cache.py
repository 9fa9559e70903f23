"""Holds this process's sessions within one budget of memory.

Past the budget, a session is released: it keeps its small state, and its next request is parsed afresh. Plain LRU
eviction would release each of a group of sessions that take turns just before its turn. So the least recently used
session makes way only if it has been idle for longer than the calling session was between its own calls. Otherwise the
calling session is the one to be released.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from onward.core.call import CompactionSettings
from onward.core.parse_cache import SentView
from onward.core.records import SessionIdentity
from onward.core.session import Session
from onward.core.store import Store
from onward.engine.stored.memory import ResponseMemory

MAX_SESSIONS = 4096
# The share of the budget that the small state of released sessions may take.
MAX_RELEASED_SHARE = 0.2
# The share of the budget that one session's parse cache may take.
MAX_SESSION_SHARE = 0.5
# The share of the budget that copies of stored responses may take.
MAX_RESPONSES_SHARE = 0.25


@dataclass(slots=True)
class _Entry:
    """A session in the cache.

    Attributes:
        session: The session.
        last_call: The number of its latest call, among all the calls to this process.
        interval: How many calls to this process lay between its last two.
        memory_bytes: Its size when it was last measured.
    """

    session: Session
    last_call: int
    interval: int = 0
    memory_bytes: int = 0


class SessionCache:
    """Maps identities to sessions.

    Attributes:
        max_bytes: The budget.
        responses: The copies of what providers store, which count against the same budget.
        release_listeners: Functions to call whenever a session is released.
    """

    def __init__(self, store: Store, settings: CompactionSettings, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.responses = ResponseMemory(int(MAX_RESPONSES_SHARE * max_bytes))
        self._session_bytes = 0
        self.release_listeners: list[Callable[[], None]] = []
        self._store = store
        self._settings = settings
        # A session that a call still uses is found here even after it has left the cache, so that it has one lock.
        self._in_use: WeakValueDictionary[str, Session] = WeakValueDictionary()
        # Both have the least recently used session first.
        self._active: OrderedDict[str, _Entry] = OrderedDict()
        self._released: OrderedDict[str, _Entry] = OrderedDict()
        self._released_bytes = 0
        self._calls = 0

    @property
    def memory_bytes(self) -> int:
        """About how much memory the sessions and the stored responses take."""
        return self._session_bytes + self.responses.memory_bytes

    def find_sent_view(self, key: str, thread_id: str) -> SentView | None:
        """Return the view that was last sent in a session's thread, if that is in memory."""
        session = self._in_use.get(key)
        return session.parse_cache.find_sent_view(thread_id) if session else None

    def list_active(self) -> list[Session]:
        """Return the sessions whose histories are in memory, with the most recently used first."""
        return [entry.session for entry in reversed(self._active.values())]

    def get(self, identity: SessionIdentity) -> Session:
        """Return the session for a new call, creating it if necessary."""
        session = self._in_use.get(identity.key) or Session(identity, self._store, self._settings)
        self._in_use[identity.key] = session
        self._calls += 1
        entry = _Entry(session, self._calls)
        if previous := self._remove(identity.key):
            entry.interval = self._calls - previous.last_call
            entry.memory_bytes = previous.memory_bytes
        self._active[identity.key] = entry
        self._session_bytes += entry.memory_bytes
        return session

    def enforce_budget(self, session: Session) -> None:
        """Measure a session that may have grown, and release sessions until all fit the budget."""
        key = session.identity.key
        entry = self._active.get(key)
        if entry is None:  # The session was released during its call.
            session.release_memory()
            return
        session.parse_cache.shrink(int(MAX_SESSION_SHARE * self.max_bytes))
        self._session_bytes -= entry.memory_bytes
        entry.memory_bytes = session.memory_bytes
        self._session_bytes += entry.memory_bytes

        while len(self._active) > 1 and (self.memory_bytes > self.max_bytes or len(self._active) > MAX_SESSIONS):
            oldest = next(other for other in self._active.values() if other is not entry)
            if self._calls - oldest.last_call >= entry.interval or key not in self._active:
                self._release(oldest)
            else:
                self._release(entry)

        max_released = max(MAX_SESSIONS - len(self._active), 0)
        while len(self._released) > max_released or self._released_bytes > MAX_RELEASED_SHARE * self.max_bytes:
            self._remove(next(iter(self._released)))

    def forget(self, key: str) -> None:
        """Drop all that is in memory of a session."""
        self._remove(key)
        self.responses.forget(key)
        if session := self._in_use.get(key):
            session.forget()

    def close(self) -> None:
        """Cancel every session's idle timer."""
        for session in self._in_use.values():
            session.stop_idling()

    def _release(self, entry: _Entry) -> None:
        key = entry.session.identity.key
        self._remove(key)
        entry.session.release_memory()
        entry.memory_bytes = entry.session.memory_bytes
        self._released[key] = entry
        self._session_bytes += entry.memory_bytes
        self._released_bytes += entry.memory_bytes
        for listener in self.release_listeners:
            listener()

    def _remove(self, key: str) -> _Entry | None:
        entry = self._released.pop(key, None)
        if entry:
            self._released_bytes -= entry.memory_bytes
        else:
            entry = self._active.pop(key, None)
        if entry:
            self._session_bytes -= entry.memory_bytes
        return entry
