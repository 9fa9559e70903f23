"""Keeps a session's latest parsed requests, so that each message is parsed, hashed, counted and indexed only once.

A client's next request mostly repeats the bytes of its previous request. The cache finds that request, and only the
messages that follow the shared bytes are parsed. There is one entry for each thread.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from onward.adapters.base import Adapter
from onward.adapters.request import Request, parse_body
from onward.agents.profile import Profile
from onward.compaction.checkpoint import Checkpoint
from onward.compaction.recall.index import SearchIndex
from onward.core.eviction import evict_if_full
from onward.history.history import History
from onward.history.message import TokenCounter
from onward.history.volatile import VolatileMessage

# How much of a reply is compared to tell quickly whether a body may continue a cached request.
PROBE_BYTES = 256
# The memory that the objects and memos of one message take, as measured.
MESSAGE_OVERHEAD_BYTES = 1500
# Shrinking the cache leaves at least the newest entry and the largest.
MIN_ENTRIES = 2
# A history continues another if it still has one of so many of the other's latest replies.
COMPARED_REPLIES = 2


@dataclass(frozen=True, slots=True)
class SentView:
    """The view that a thread's latest call was given, kept for the inspector.

    Attributes:
        thread: The thread's id.
        at: The time of the call's event.
        history: The messages that the client sent, without the volatile ones.
        checkpoint: How they were changed.
        system_prompt: The call's system prompt.
        system_prompt_digest: A short hash of the system prompt.
        profile: The agent's profile.
        volatile: The call's volatile messages.
    """

    thread: str
    at: float
    history: History
    checkpoint: Checkpoint
    system_prompt: str
    system_prompt_digest: str
    profile: Profile
    volatile: tuple[VolatileMessage, ...] = ()


@dataclass(slots=True, eq=False)
class CachedRequest:
    """A thread's latest request, with what the thread's next call inherits from it.

    Attributes:
        request: The parsed request.
        count_tokens: The function with which its messages were counted.
        text_bytes: Entry n is the memory that the texts of the request's first n messages take.
        search_index: The full-text index of the thread's history.
        sent_view: The view that was last sent in this thread.
    """

    request: Request
    count_tokens: TokenCounter
    text_bytes: Sequence[int]
    search_index: SearchIndex = field(default_factory=SearchIndex)
    sent_view: SentView | None = None

    @property
    def memory_bytes(self) -> int:
        """About how much memory the body, its texts, the objects of its messages and the index take."""
        body_bytes = len(self.request.body)
        text_bytes = max(body_bytes, self.text_bytes[-1])
        return body_bytes + text_bytes + MESSAGE_OVERHEAD_BYTES * len(self.request.history) + self.search_index.size


class ParseCache:
    """The latest request of each of one session's threads."""

    def __init__(self) -> None:
        self._entries: list[CachedRequest] = []  # Oldest first.

    @property
    def memory_bytes(self) -> int:
        """About how much memory the cache takes."""
        return sum(entry.memory_bytes for entry in self._entries)

    def find_closest(
        self, adapter: Adapter, body: bytes, count_tokens: TokenCounter
    ) -> tuple[CachedRequest | None, int]:
        """Return the entry that shares most with `body`, and how many bytes of `body` are new."""
        candidates = [entry for entry in self._entries if _may_continue(body, entry.request)] or self._entries
        closest = None
        most_shared_bytes = 0
        for entry in candidates:
            if entry.request.adapter is not adapter or entry.count_tokens is not count_tokens:
                continue
            shared_bytes = entry.request.count_shared_bytes(body)
            if closest is None or shared_bytes > most_shared_bytes:
                closest = entry
                most_shared_bytes = shared_bytes
        return closest, len(body) - most_shared_bytes

    def parse(
        self,
        adapter: Adapter,
        body: bytes,
        count_tokens: TokenCounter,
        closest: CachedRequest | None,
        max_messages: int,
    ) -> CachedRequest:
        """Parse a body and cache the result. `closest` comes from `find_closest`.

        Raises BadRequest, also for more than `max_messages` messages, and UnknownRequestShape.
        """
        request = parse_body(adapter, body, count_tokens, max_messages, closest.request if closest else None)
        parsed = CachedRequest(request, count_tokens, _measure_texts(request, closest))

        kept = [entry for entry in self._entries if entry.count_tokens is count_tokens]
        if closest:
            is_continued = _continues(request.history, closest.request.history)
            if is_continued or request.history.messages[:1] == closest.request.history.messages[:1]:
                parsed.search_index = closest.search_index
            if is_continued:
                parsed.sent_view = closest.sent_view
                kept = [entry for entry in kept if entry is not closest]
        self._entries = evict_if_full([*kept, parsed], lambda entry: entry.memory_bytes)
        return parsed

    def adopt(self, parsed: CachedRequest) -> None:
        """Add a request that another cache has parsed."""
        history = parsed.request.history
        kept = [entry for entry in self._entries if not _continues(history, entry.request.history)]
        self._entries = evict_if_full([*kept, parsed], lambda entry: entry.memory_bytes)

    def discard(self, parsed: CachedRequest) -> None:
        """Drop a request that has turned out to belong to another session."""
        self._entries = [entry for entry in self._entries if entry is not parsed]

    def shrink(self, max_bytes: int) -> None:
        """Drop the oldest entries to get within `max_bytes`. The largest stays, since it costs most to parse again."""
        while len(self._entries) > MIN_ENTRIES and self.memory_bytes > max_bytes:
            entries = self._entries
            largest = max(entries, key=lambda entry: entry.memory_bytes)
            dropped = entries[1] if entries[0] is largest else entries[0]
            self._entries = [entry for entry in entries if entry is not dropped]

    def find_sent_view(self, thread_id: str) -> SentView | None:
        """Return the latest view that was sent in a thread."""
        return next((view for view in self.list_sent_views() if view.thread == thread_id), None)

    def list_sent_views(self) -> list[SentView]:
        """Return the latest view of each cached history, newest first."""
        return [entry.sent_view for entry in reversed(self._entries) if entry.sent_view]


def _measure_texts(request: Request, closest: CachedRequest | None) -> list[int]:
    """Return the running total of the memory that the messages' texts take, measuring only the new messages.

    The body's size does not tell: one emoji makes Python keep its whole text at four bytes a character.
    """
    new_positions = request.new_positions
    totals = list(closest.text_bytes[: new_positions.start + 1]) if closest else [0]
    for position in new_positions:
        totals.append(totals[-1] + sum(sys.getsizeof(part.text) for part in request.message_at(position).parts))
    return totals


def _may_continue(body: bytes, cached: Request) -> bool:
    """Return whether `body` has the start of the cached request's newest reply at the same offset."""
    step_starts = cached.history.step_starts
    return bool(step_starts) and cached.repeats_message_start(body, step_starts[-1], PROBE_BYTES)


def _continues(history: History, earlier: History) -> bool:
    """Return whether a history opens as `earlier` does and has one of its latest replies, or else has all of those.

    Clients rewrite what lies between, and some renew their opening. A floating note may shift a reply by one place.
    """
    if not earlier.step_starts:
        return history.begins_with(len(earlier), earlier.prefix_hashes[-1])
    repeated_digests = set()
    for index in earlier.step_starts[-COMPARED_REPLIES:]:
        nearby = history.messages[max(index - 1, 0) : index + 1]
        repeated_digests |= {earlier.messages[index].digest} & {message.digest for message in nearby}
    opening_length = earlier.step_starts[0]
    if history.begins_with(opening_length, earlier.prefix_hashes[opening_length]):
        return bool(repeated_digests)
    return len(repeated_digests) == COMPARED_REPLIES
