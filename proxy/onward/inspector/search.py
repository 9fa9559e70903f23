"""Finding on which of a thread's calls a text was in the model's view.

A thread may have thousands of calls, but they share almost all of their messages and have few checkpoints between them.
So each message is searched once, each checkpoint is laid out once over the longest history that it applies to, and a
call then only keeps the matches that lie within its own length.
"""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from onward.analysis.recall_channel import format_reference
from onward.analysis.text.matching import TextQuery
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint, Handoff
from onward.compaction.layout import RepairedStep, StickyParts, VerbatimRange, drop_outgrown_edits, lay_out_view
from onward.history.history import History
from onward.history.message import Message
from onward.history.pairing import KeptMessage
from onward.history.volatile import VolatileMessage
from onward.inspector.passages import (
    iter_handoff_passages,
    iter_message_passages,
    iter_stored_passages,
    name_unreadable,
    system_prompt_passage,
    volatile_passage,
)
from onward.inspector.past_views import PastRequest, PastRequestReader, was_sent_unchanged
from onward.inspector.responses import CallSpan, PassageMatch, UnsearchedContent, ViewPassage, Visibility
from onward.store.models import Event

MAX_MATCHES_PER_VIEW = 20  # The search of one view stops after this many, so that a common word stays cheap.
MAX_MATCHES_PER_SPAN = 3  # The page shows this many examples for a run of calls.
_HANDOFF_INDEX = -1  # A match in the handoff counts as coming before every message.


class _CallResult(NamedTuple):
    """Whether a text was in the view of one call, and where."""

    visibility: Visibility
    matches: Sequence[PassageMatch] = ()


class ThreadSearch:
    """One search for a text across the calls of a thread. `checkpoints` holds the session's checkpoints by id."""

    def __init__(self, text: str, reader: PastRequestReader, checkpoints: Mapping[str, Checkpoint]) -> None:
        self._finder = _ViewFinder(text)
        self._reader = reader
        self._checkpoints = checkpoints
        self._histories: set[History] = set()

    def find_spans(self, calls: Sequence[Event]) -> list[CallSpan]:
        """Group the calls, which are oldest first, into runs on which the text had the same visibility."""
        newest_first = [self._search_call(call) for call in reversed(calls)]  # The reader is fastest in this order.
        spans: list[CallSpan] = []
        for number, result in enumerate(reversed(newest_first), start=1):
            if spans and spans[-1]["state"] is result.visibility:
                spans[-1]["last"] = number
            else:
                places = list(result.matches[:MAX_MATCHES_PER_SPAN])
                spans.append({"state": result.visibility, "first": number, "last": number, "places": places})
        return spans

    def list_unsearched(self) -> list[UnsearchedContent]:
        """Return what the histories that `find_spans` read hold besides text, in order of first appearance."""
        places = defaultdict[str, list[str]](list)
        messages = {
            (index, message.digest): message
            for history in self._histories
            for index, message in enumerate(history.messages)
        }
        for (index, _), message in sorted(messages.items()):
            for name in dict.fromkeys(filter(None, map(name_unreadable, message.parts))):
                places[name].append(format_reference(index))
        return [
            {"name": name, "messages": len(references), "places": references[:MAX_MATCHES_PER_SPAN]}
            for name, references in places.items()
        ]

    def _search_call(self, call: Event) -> _CallResult:
        past_request = self._reader.read(call)
        if past_request is not None:
            self._histories.add(past_request.history)
        length = call.position.length if call.position else 0
        if not call.attempts:
            return self._search_unsent_call(past_request, length)
        checkpoint = EMPTY_CHECKPOINT if was_sent_unchanged(call) else self._checkpoints.get(call.checkpoint)
        if past_request is not None and checkpoint is not None:
            return self._search_whole_view(past_request, checkpoint, length)

        # Only a part of the view is known. A match in that part is proof, but the lack of one is not.
        matches = []
        if past_request is not None:
            matches = self._finder.outside_history(past_request)
        elif checkpoint is not None:
            matches = self._finder.in_checkpoint(checkpoint)
        return _CallResult(Visibility.IN_VIEW if matches else Visibility.UNKNOWN, matches)

    def _search_unsent_call(self, past_request: PastRequest | None, length: int) -> _CallResult:
        """Judge a call that never went upstream. It had no view, so at most the text can be shown to be absent."""
        if past_request is None or past_request.system_prompt is None:
            return _CallResult(Visibility.UNKNOWN)
        if self._is_in_history(past_request, length) or self._finder.in_volatile(past_request.volatile):
            return _CallResult(Visibility.UNKNOWN)
        return _CallResult(Visibility.ABSENT)

    def _search_whole_view(self, past_request: PastRequest, checkpoint: Checkpoint, length: int) -> _CallResult:
        matches = [
            *self._finder.outside_history(past_request),
            *self._finder.in_view(past_request.history, checkpoint, length),
        ]
        if matches:
            return _CallResult(Visibility.IN_VIEW, matches)
        # If the latest system prompt holds the text, then this call's unknown prompt may well have held it too.
        latest = self._reader.latest
        if past_request.system_prompt is None and latest and self._finder.in_system_prompt(latest.system_prompt):
            return _CallResult(Visibility.UNKNOWN)
        has_unknown_volatile = any(not found.message.parts for found in past_request.volatile)
        if has_unknown_volatile and latest and self._finder.in_volatile(latest.volatile):  # The same goes for these.
            return _CallResult(Visibility.UNKNOWN)
        if self._is_in_history(past_request, length):
            return _CallResult(Visibility.OUT_OF_VIEW)
        return _CallResult(Visibility.ABSENT)

    def _is_in_history(self, past_request: PastRequest, length: int) -> bool:
        return bool(self._finder.in_view(past_request.history, EMPTY_CHECKPOINT, length))


class _ViewFinder:
    """Finds the first match of one text in each passage of many views, and remembers all that it has searched."""

    def __init__(self, text: str) -> None:
        self._find = functools.cache(TextQuery(text).find)
        self._has_match: dict[Message, bool] = {}
        self._matching_indices: dict[History, list[int]] = {}
        self._view_matches: dict[tuple[History, Checkpoint], list[tuple[int, PassageMatch]]] = {}
        self._checkpoint_matches: dict[Checkpoint, list[PassageMatch]] = {}

    def in_system_prompt(self, system_prompt: str | None) -> list[PassageMatch]:
        """Return the match in a system prompt, if it is known and has one."""
        return self._match_passages([system_prompt_passage(system_prompt or "")])

    def in_volatile(self, volatile: Sequence[VolatileMessage]) -> list[PassageMatch]:
        """Return the matches in those volatile messages that are known."""
        return self._match_passages(volatile_passage(found.message) for found in volatile if found.message.parts)

    def outside_history(self, request: PastRequest) -> list[PassageMatch]:
        """Return the matches in what every view of a request shows: its system prompt and its volatile messages."""
        return [*self.in_system_prompt(request.system_prompt), *self.in_volatile(request.volatile)]

    def in_checkpoint(self, checkpoint: Checkpoint) -> list[PassageMatch]:
        """Return the matches in the texts that a checkpoint holds itself."""
        if checkpoint not in self._checkpoint_matches:
            matches = self._match_passages(iter_stored_passages(checkpoint))
            self._checkpoint_matches[checkpoint] = matches[:MAX_MATCHES_PER_VIEW]
        return self._checkpoint_matches[checkpoint]

    def in_view(self, history: History, checkpoint: Checkpoint, length: int) -> list[PassageMatch]:
        """Return the matches in the view that a checkpoint gives of the first `length` messages of a history."""
        key = (history, checkpoint)
        if key not in self._view_matches:
            matches = self._iter_view_matches(history, drop_outgrown_edits(history, checkpoint))
            self._view_matches[key] = list(islice(matches, MAX_MATCHES_PER_VIEW))
        return [match for index, match in self._view_matches[key] if index < length]

    def _iter_view_matches(self, history: History, checkpoint: Checkpoint) -> Iterator[tuple[int, PassageMatch]]:
        """Yield the matches in a view, each with the index of its message."""
        for piece in lay_out_view(history, checkpoint):
            if isinstance(piece, Handoff):
                for match in self._match_passages(iter_handoff_passages(piece)):
                    yield _HANDOFF_INDEX, match
                continue
            for kept in self._messages_to_search(history, piece):
                passages = iter_message_passages(
                    history.messages[kept.index], kept, checkpoint.edits.get(kept.index), {}
                )
                for match in self._match_passages(passages):
                    yield kept.index, match

    def _messages_to_search(
        self, history: History, piece: VerbatimRange | KeptMessage | RepairedStep | StickyParts
    ) -> Iterable[KeptMessage]:
        """Return the client's messages in a piece of a view. Of unchanged ones, only those with a match are given."""
        if isinstance(piece, KeptMessage):
            return [piece]
        if isinstance(piece, VerbatimRange):
            indices = self._find_matching_indices(history)
            return map(KeptMessage, indices[bisect_left(indices, piece.start) : bisect_left(indices, piece.end)])
        return [inner_piece for inner_piece in piece.pieces if isinstance(inner_piece, KeptMessage)]

    def _find_matching_indices(self, history: History) -> list[int]:
        """Return the indices of the messages that hold the text as the client sent them."""
        if history not in self._matching_indices:
            for index, message in enumerate(history.messages):
                if message not in self._has_match:
                    passages = iter_message_passages(message, KeptMessage(index), None, {})
                    self._has_match[message] = bool(self._match_passages(passages))
            indices = [index for index, message in enumerate(history.messages) if self._has_match[message]]
            self._matching_indices[history] = indices
        return self._matching_indices[history]

    def _match_passages(self, passages: Iterable[ViewPassage]) -> list[PassageMatch]:
        """Return the first match in each passage that has one, in its text or else in its tool's name."""
        matches = []
        for passage in passages:
            found = self._find(passage["text"]) or self._find(passage["tool"])
            if found:
                before, match, after = found
                place = passage["place"]
                matches.append(
                    PassageMatch(place=place, treatment=passage["treatment"], before=before, match=match, after=after)
                )
        return matches
