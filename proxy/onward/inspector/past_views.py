"""What the model saw at a past call, as far as the store and this process's memory can tell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.compaction.layout import drop_outgrown_edits
from onward.core.parse_cache import SentView
from onward.history.history import History
from onward.inspector import passages as reading
from onward.inspector.passages import Finder, Found, stored_passages
from onward.store.message_archive import MessageArchive
from onward.store.models import Event, HistoryPosition

IN, OUT, ABSENT, UNKNOWN = "in", "out", "absent", "unknown"  # out: in the history only; absent: not even there
MOST_PLACES = 3  # shown for one span


class Source(NamedTuple):
    history: History  # begins with the call's own
    prompt: str | None  # None if it is not known


def checkpoint_id(event: Event) -> str | None:
    """Empty if the call went unchanged. None if it was never sent, or its view was a temporary one."""
    if not event.attempts:
        return None
    if event.shadow or event.fallback == "original":
        return ""
    return event.checkpoint or ("" if set(event.actions) <= {"pass", "cap", "retry"} else None)


@dataclass(slots=True)
class Sources:
    """Asked newest first, it reads each branch of a conversation once."""

    held: SentView | None
    recording: MessageArchive
    _last: History | None = None

    def holds(self, event: Event) -> bool:
        """Whether all of that call is in memory."""
        held, position = self.held, event.position
        is_same = held and position and held.system_prompt_digest == position.prompt
        return bool(held and position and is_same and held.history.begins_with(position.length, position.exact))

    def of(self, event: Event) -> Source | None:
        if (position := event.position) is None:
            return None
        known = (each for each in (self.held.history if self.held else None, self._last) if each is not None)
        history = next((each for each in known if each.begins_with(position.length, position.exact)), None)
        if history is None:
            history = self.recording.read_history(position.exact, event.dialect, self._last or History())
            self._last = history or self._last
        return None if history is None else Source(history, self.prompt(position))

    def prompt(self, position: HistoryPosition) -> str | None:
        is_held = self.held and self.held.system_prompt_digest == position.prompt
        return self.held.system_prompt if self.held and is_held else self.recording.read_text(position.prompt)


def view_of(event: Event, source: Source | None, checkpoint: Checkpoint | None) -> dict[str, Any]:
    if source is None or checkpoint is None or event.position is None:
        stored = stored_passages(checkpoint) if checkpoint else ()
        return {"held": False, "is_temporary": checkpoint is None, "stored": [each for each in stored if each.text]}
    history = source.history.prefix(event.position.length)
    passages = reading.passages(history, drop_outgrown_edits(history, checkpoint), source.prompt)
    return {"held": True, "at": event.at, "unchanged": not checkpoint.changes_messages, "passages": list(passages)}


def spans(finder: Finder, calls: Sequence[Event], sources: Sources, checkpoints: dict[str, Checkpoint]) -> list[Any]:
    """The runs of calls, counted from 1, in which the text was or was not in view."""
    states = list(_states(finder, calls, sources, checkpoints))[::-1]
    found = []
    for state, run in groupby(enumerate(states, 1), lambda each: each[1][0]):
        numbers, shown = zip(*run, strict=True)
        found.append({"state": state, "first": numbers[0], "last": numbers[-1], "places": shown[0][1][:MOST_PLACES]})
    return found


def _states(
    finder: Finder, calls: Sequence[Event], sources: Sources, checkpoints: dict[str, Checkpoint]
) -> Iterator[tuple[str, list[Found]]]:
    """Newest first."""
    for event in reversed(calls):
        id = checkpoint_id(event)
        checkpoint = EMPTY_CHECKPOINT if id == "" else checkpoints.get(id or "")
        source, length = sources.of(event), event.position.length if event.position else 0
        in_prompt = finder.in_prompt(source.prompt) if source and event.attempts else []
        if checkpoint is None or source is None:
            places = in_prompt or (finder.in_stored(checkpoint) if checkpoint else [])
            is_absent = (
                source and source.prompt is not None and not finder.within(source.history, EMPTY_CHECKPOINT, length)
            )
            yield IN if places else ABSENT if is_absent and not event.attempts else UNKNOWN, places
        elif places := [*in_prompt, *finder.within(source.history, checkpoint, length)]:
            yield IN, places
        elif source.prompt is None and sources.held and finder.in_prompt(sources.held.system_prompt):
            yield UNKNOWN, []  # it is in today's system prompt, and that of this call is not known
        else:
            yield OUT if finder.within(source.history, EMPTY_CHECKPOINT, length) else ABSENT, []
