"""Everything that a decision about one call may depend on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from onward.compaction import layout as view
from onward.compaction.checkpoint import Checkpoint, Summary, Trigger
from onward.conversation.history import History
from onward.conversation.message import Count
from onward.conversation.provenance import Speech
from onward.conversation.text_tools import current_request, listen
from onward.conversation.tool_calls import Shapes
from onward.handoff.names import Ranking
from onward.limits.window import Room

T = TypeVar("T")


class Summaries(Enum):
    """How a summary can be had for this call."""

    NONE = auto()  # off, suppressed, or already waited for
    BACKGROUND = auto()
    BLOCKING = auto()  # only by waiting: the server has one slot, or no steps are kept to bridge the delay


@dataclass(frozen=True)
class Case:
    history: History
    checkpoint: Checkpoint  # the best stored one
    room: Room
    count: Count
    shapes: Shapes
    keep_recent: float = 0.1
    native_tools: bool = True
    forced: Trigger | None = None  # compact now
    summary: Summary | None = None  # the best stored one
    summaries: Summaries = Summaries.NONE
    may_wait: bool = True
    unsign: bool = False  # signed reasoning was written behind a view that is no longer used
    supplied: str = ""  # state that the client put
    memories: tuple[str, ...] = ()
    # Not `cached_property`: on Python 3.11 its one lock would make every session wait for the largest.
    _memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def _once(self, name: str, derive: Callable[[], T]) -> T:
        value: T = self._memo[name] if name in self._memo else self._memo.setdefault(name, derive())
        return value

    @property
    def speech(self) -> list[Speech]:
        return self._once("speech", lambda: listen(self.history, self.native_tools))

    @property
    def request(self) -> int | None:
        return self._once("request", lambda: current_request(self.speech))

    @property
    def ranking(self) -> Ranking:
        return self._once("ranking", lambda: Ranking(self.history, self.shapes))

    def share(self, fraction: float) -> int:
        return int(fraction * self.room.soft)

    def used(self, checkpoint: Checkpoint) -> int:
        return view.weight(self.history, checkpoint).tokens

    def tokens_from(self, checkpoint: Checkpoint, start: int) -> int:
        return view.weight_from(self.history, checkpoint, start).tokens

    def shown(self, checkpoint: Checkpoint) -> str:
        """All the text of the view after the lead."""
        kept = enumerate(self.history.messages[checkpoint.fold :], checkpoint.fold)
        texts = [view.shown_text(message, checkpoint.edits.get(index)) for index, message in kept]
        return "\n".join([checkpoint.handoff.text if checkpoint.handoff else "", *texts])
