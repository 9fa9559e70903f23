"""Notices a client that keeps rewriting its early messages, for which every summary would be wasted.

Its hash chain changes, and so may its session id, but its recent steps do not. A step therefore serves as the
anchor by which the next call finds what was last summarised, and sees whether that prefix is still there.
"""

from __future__ import annotations

from dataclasses import dataclass

from cachetools import LRUCache

from proxy.engine.call import Call
from proxy.engine.identity import DERIVED

MOST_MISSES = 2  # prefixes in a row that were gone by a later call
STEADY_STEPS = 2  # a prefix that lasts this long clears the count
SEARCHED_STEPS = 100


@dataclass(frozen=True, slots=True)
class _Seen:
    length: int
    link: bytes
    misses: int


class Rewriting:
    def __init__(self) -> None:
        self._seen: LRUCache[tuple[str, bytes], _Seen] = LRUCache(4096)

    def rules_out_summary(self, call: Call) -> bool:
        misses, is_intact = self._misses(call)
        if misses >= MOST_MISSES and not is_intact:
            self.note(call)
        return misses >= MOST_MISSES

    def note(self, call: Call) -> None:
        """Remembers the prefix on which a summary or a checkpoint is about to be built."""
        history = call.history
        if history.cuts:
            self._seen[_anchor(call, history.cuts[-1])] = _Seen(len(history), history.link, self._misses(call)[0])

    def _misses(self, call: Call) -> tuple[int, bool]:
        history = call.history
        for age, cut in enumerate(reversed(history.cuts[-SEARCHED_STEPS:])):
            if seen := self._seen.get(_anchor(call, cut)):
                if history.begins_with(seen.length, seen.link):
                    return (0 if age >= STEADY_STEPS else seen.misses), True
                if age:  # within the newest step, a difference is only an edit or a fork
                    return seen.misses + 1, False
        return 0, True


def _anchor(call: Call, cut: int) -> tuple[str, bytes]:
    identity = call.session.identity
    owner = identity.scope if identity.name.startswith(DERIVED) else identity.key
    return owner, b"".join(message.digest for message in call.history.messages[max(0, cut - 2) : cut + 1])
