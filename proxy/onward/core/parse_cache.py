"""A conversation's latest requests, so that each message is parsed, hashed, counted and indexed once."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from onward.adapters.base import Adapter
from onward.adapters.envelope import split_body
from onward.adapters.request import Request, parse_request
from onward.agents.profile import Profile
from onward.compaction.checkpoint import Checkpoint
from onward.compaction.recall.index import SearchIndex
from onward.core.tokens.calibration import thinned
from onward.history.history import History
from onward.history.message import TokenCounter

GLANCE_BYTES = 256
MESSAGE_BYTES = 1500  # of memory, for the objects and memos of one message, as measured


@dataclass(frozen=True, slots=True)
class SentView:
    """The view that a thread's latest call was given."""

    thread: str
    at: float
    history: History
    checkpoint: Checkpoint
    system_prompt: str  # the system prompt
    system_prompt_digest: str
    profile: Profile


@dataclass(slots=True, eq=False)
class Reading:
    request: Request
    count: TokenCounter
    text_sums: Sequence[int]  # text_sums[n] is the memory that the texts of the request's first n messages take
    index: SearchIndex = field(default_factory=SearchIndex)
    shown: SentView | None = None

    @property
    def size(self) -> int:
        """About the bytes that it keeps alive: the body, its texts, the objects of each message, and the index."""
        body_bytes = len(self.request.envelope.body)
        text_bytes = max(body_bytes, self.text_sums[-1])
        return body_bytes + text_bytes + MESSAGE_BYTES * len(self.request.history) + self.index.size


class ParseCache:
    def __init__(self) -> None:
        self._recent: list[Reading] = []  # oldest first

    @property
    def size(self) -> int:
        return sum(each.size for each in self._recent)

    def closest(self, dialect: Adapter, body: bytes, count: TokenCounter) -> tuple[Reading | None, int]:
        """The reading that shares most with `body`, and how many bytes of `body` are new."""
        best, most = None, -1
        for each in [each for each in self._recent if _may_repeat(body, each.request)] or self._recent:
            envelope = each.request.envelope
            if each.request.adapter is dialect and each.count is count:
                shared = envelope.count_shared_messages(body)
                if (size := envelope.ends[shared - 1] if shared else 0) > most:
                    best, most = each, size
        return best, len(body) - max(most, 0)

    def read(self, dialect: Adapter, body: bytes, count: TokenCounter, earlier: Reading | None, most: int) -> Reading:
        """With `earlier` from `closest`. Raises BadRequest, also past `most` messages, and Unreadable."""
        before = earlier.request if earlier else None
        request = parse_request(
            dialect, split_body(body, dialect.messages_field, most, before.envelope if before else None), count, before
        )
        reading = Reading(request, count, _text_sums(request, earlier))
        history = request.history
        if earlier and history.messages[:1] == earlier.request.history.messages[:1]:
            reading.index = earlier.index
        replaced = earlier if earlier and _carries_on(history, earlier.request.history) else None
        reading.shown = replaced.shown if replaced else None
        kept = [each for each in self._recent if each is not replaced and each.count is count]
        self._recent = thinned([*kept, reading], lambda each: each.size)
        return reading

    def adopt(self, reading: Reading) -> None:
        """One that another conversation has read."""
        kept = [each for each in self._recent if not _carries_on(reading.request.history, each.request.history)]
        self._recent = thinned([*kept, reading], lambda each: each.size)

    def shrink(self, most: int) -> None:
        """Towards so many bytes. The newest stays, and so does the largest, which costs most to read again."""
        while len(kept := self._recent) > 2 and self.size > most:
            gone = kept[1] if kept[0] is max(kept, key=lambda each: each.size) else kept[0]
            self._recent = [each for each in kept if each is not gone]

    def shown(self, thread: str) -> SentView | None:
        return next((each for each in self.all_shown() if each.thread == thread), None)

    def all_shown(self) -> list[SentView]:
        """Return the latest view of each history, newest first."""
        return [each.shown for each in reversed(self._recent) if each.shown]


def _text_sums(request: Request, earlier: Reading | None) -> list[int]:
    """Return the running total of the memory that the messages' texts take, measuring only the new ones.

    The body's size does not tell: one emoji makes Python keep its whole text at four bytes a character.
    """
    shared = request.envelope.shared_count
    sums = list(earlier.text_sums[: shared + 1]) if earlier else [0]
    for position in range(shared, len(request.envelope.starts)):
        sums.append(sums[-1] + sum(sys.getsizeof(part.text) for part in request.message_at(position).parts))
    return sums


def _may_repeat(body: bytes, earlier: Request) -> bool:
    """A quick look for the start of its newest reply in the same place, which tells conversations apart."""
    if not earlier.history.step_starts:
        return False
    envelope, index = earlier.envelope, len(earlier.history.system_messages) + earlier.history.step_starts[-1]
    start = envelope.starts[index]
    return body.startswith(envelope.body[start : min(start + GLANCE_BYTES, envelope.ends[index])], start)


def _carries_on(history: History, earlier: History) -> bool:
    """Whether it opens as `earlier` does, and has one of its latest replies. Clients rewrite what lies between."""
    opening = earlier.step_starts[0] if earlier.step_starts else len(earlier)
    latest = (cut for cut in earlier.step_starts[-2:] if cut < len(history))
    is_continued = not earlier.step_starts or any(
        history.messages[n].digest == earlier.messages[n].digest for n in latest
    )
    return is_continued and history.begins_with(opening, earlier.prefix_hashes[opening])
