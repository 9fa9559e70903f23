"""The sessions that this process holds, within one budget of bytes.

Past the budget a conversation is released: it keeps its small state, and its next call is read afresh. Were the least
recently used always to go, sessions that take turns would each be released just before its turn. So one makes way only
if it has been idle for longer than the caller was between its own calls. Otherwise the caller is the one to go.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from onward.core.call import CompactionSettings
from onward.core.records import SessionIdentity
from onward.store.session import Session
from onward.store.sql_store import SqlStore

MOST_SESSIONS = 4096
RELEASED_SHARE = 0.2  # of the budget, for the small state of released conversations
SESSION_SHARE = 0.5  # for the threads of one


@dataclass(slots=True)
class _Held:
    session: Session
    used: int  # the number of its latest call, among all of this process
    gap: int = 0  # calls between its last two
    size: int = 0


class SessionCache:
    def __init__(self, store: SqlStore, rules: CompactionSettings, budget: int) -> None:
        self._store, self._rules, self.budget = store, rules, budget
        self._live: WeakValueDictionary[str, Session] = WeakValueDictionary()  # one lock, whatever is dropped
        self._whole: OrderedDict[str, _Held] = OrderedDict()  # least recently used first
        self._released: OrderedDict[str, _Held] = OrderedDict()
        self._calls = self._released_size = self.size = 0
        self.release_listeners: list[Callable[[], None]] = []

    def find(self, key: str) -> Session | None:
        return self._live.get(key)

    def newest_first(self) -> list[Session]:
        """Return the sessions whose histories are in memory."""
        return [held.session for held in reversed(self._whole.values())]

    def get(self, identity: SessionIdentity) -> Session:
        """For a call."""
        session = self._live.get(identity.key) or Session(identity, self._store, self._rules)
        before, self._calls = self._take(identity.key), self._calls + 1
        held = _Held(session, self._calls, self._calls - before.used if before else 0, before.size if before else 0)
        self._live[identity.key], self._whole[identity.key], self.size = session, held, self.size + held.size
        return session

    def settle(self, session: Session) -> None:
        """Takes note of its size after a call, and brings the whole within the budget."""
        key = session.identity.key
        if (held := self._whole.get(key)) is None:  # it was released during its call
            session.end_pause()
            session.conversation.release()
            return
        session.conversation.readings.shrink(int(SESSION_SHARE * self.budget))
        self.size, held.size = self.size - held.size + (size := session.conversation.size), size
        while len(self._whole) > 1 and (self.size > self.budget or len(self._whole) > MOST_SESSIONS):
            oldest = next(each for each in self._whole.values() if each is not held)
            is_idler = self._calls - oldest.used >= held.gap or key not in self._whole
            self._release(oldest if is_idler else held)
        most_released = max(MOST_SESSIONS - len(self._whole), 0)
        while len(self._released) > most_released or self._released_size > RELEASED_SHARE * self.budget:
            self._take(next(iter(self._released)))

    def drop(self, key: str) -> None:
        self._take(key)
        if session := self._live.get(key):
            session.forget()

    def close(self) -> None:
        for session in self._live.values():
            session.end_pause()

    def _release(self, held: _Held) -> None:
        self._take(held.session.identity.key)
        held.session.end_pause()
        held.session.conversation.release()
        self._released[held.session.identity.key], held.size = held, held.session.conversation.size
        self.size += held.size
        self._released_size += held.size
        for listener in self.release_listeners:
            listener()

    def _take(self, key: str) -> _Held | None:
        if held := self._released.pop(key, None):
            self._released_size -= held.size
        if held := held or self._whole.pop(key, None):
            self.size -= held.size
        return held
