"""One call on its way through the pipeline, and the view chosen for it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from onward.compaction import layout
from onward.compaction.checkpoint import BLANK, Action, Checkpoint
from onward.conversation.history import History, Weight
from onward.conversation.message import Count
from onward.conversation.tokens import Baseline, estimate
from onward.dialects.request import Request
from onward.limits.window import UNKNOWN, Window
from onward.logs import log_bug
from onward.store.records import NO_LIMITS, Event, Limits
from onward.store.session import Session
from onward.store.store import subject_of
from onward.upstream.client import Upstream
from onward.upstream.headers import Headers


@dataclass(frozen=True, slots=True)
class Incoming:
    """A request as the client sent it."""

    path: str  # still percent-encoded
    query: str
    headers: Headers
    body: bytes
    plain: bytes  # the body without its content encoding
    received: float = field(default_factory=time.perf_counter)


@dataclass(frozen=True, slots=True)
class Target:
    """A model at an upstream, and what it takes to call it."""

    upstream: Upstream
    path: str
    query: str
    headers: Headers = field(repr=False)
    model: str
    subject: str  # names this scope's model in the store and in caches

    @property
    def url(self) -> str:
        return self.upstream.address.url(self.path, self.query)


@dataclass(frozen=True, slots=True)
class View:
    checkpoint: Checkpoint
    weight: Weight  # by our count, with system prompt and tools
    tokens: int  # by the provider's, as estimated
    unsure: int  # of those, how many the provider has not yet counted
    is_new: bool = False
    is_stored: bool = True  # False for a temporary view
    cap: int | None = None  # the output cap, where it has to be lowered

    @property
    def scale(self) -> float:
        return self.tokens / self.weight.tokens if self.weight.tokens else 1.0


@dataclass(frozen=True, slots=True)
class Ahead:
    """Of a call that may go upstream before its newest messages are read."""

    most: View  # that it could weigh
    read: Callable[[], Request]


@dataclass(slots=True)
class Call:
    incoming: Incoming
    request: Request
    count: Count
    session: Session
    target: Target
    credential: str  # a salted hash
    event: Event
    cap: int | None
    counting: bool = False  # asks only for a token count
    focus: str | None = None  # not None: compact now
    bank: str = ""
    window: Window = UNKNOWN
    budget: int | None = None
    limits: Limits = NO_LIMITS
    fallback: Baseline | None = None  # another session's, for the ratio
    actions: tuple[Action, ...] = ()  # of the checkpoints made for it
    ahead: Ahead | None = None  # while set, `request` may still be the one before
    is_unmanaged: bool = False  # after a bug, or if messages that went ahead prove unreadable

    @property
    def history(self) -> History:
        return self.request.history

    @property
    def mark(self) -> str:
        """Names this history, as put to this model."""
        return subject_of(self.history.link.hex(), self.target.model)

    @property
    def is_left_alone(self) -> bool:
        """Whether the client's own request goes upstream, whatever was planned."""
        return self.event.shadow or self.is_unmanaged

    def limit(self, window: Window, learned: Limits) -> None:
        """Sets its window and its budget."""
        self.limits = learned
        self.window = window.lowered(learned.total, learned.input, "learned")
        self.budget = self.window.budget(self.cap, self.request.fixed_tokens)

    def warn(self, warning: str) -> None:
        self.event.warning = warning

    def containing_bugs(self, stage: str) -> _Containment:
        """A fault of Onward's own must not fail a call that the provider could answer."""
        return _Containment(self, stage)

    def measure(self, checkpoint: Checkpoint, history: History | None = None) -> View:
        history = self.history if history is None else history
        weight = layout.weight(history, checkpoint).plus(Weight(self.request.fixed_tokens))
        own = [baseline for baseline in self.session.baselines if baseline.model == self.target.model]
        extended = next((each for each in reversed(own) if each.precedes(history, checkpoint.id)), None)
        baseline = extended or max(own, key=lambda each: each.local, default=self.fallback)
        tokens = estimate(weight.tokens, baseline, extends=extended is not None)
        return View(checkpoint, weight, tokens, max(0, tokens - extended.reported) if extended else tokens)

    def baseline(self, view: View, reported: int) -> Baseline:
        history, weight = self.history, view.weight
        of_view = (self.target.model, view.checkpoint.id, len(history), history.link, weight.tokens)
        return Baseline(*of_view, reported, weight.plain, self.budget or 0, time.time(), *self.hidden(view))

    def hidden(self, view: View) -> tuple[int, int]:
        """Tokens of the history that `view` leaves out, by the provider's count and by ours.

        What was left out earlier keeps the ratio of its time, so that a history does not seem to shrink.
        """
        if not view.checkpoint.length:
            return 0, 0
        local = layout.weight(self.history, BLANK).tokens + self.request.fixed_tokens - view.weight.tokens
        known = (each for each in reversed(self.session.baselines) if each.model == self.target.model)
        last = next((each for each in known if self.history.begins_with(each.length, each.link)), None)
        if last is None:
            return round(local * view.scale), local
        return last.hidden + round((local - last.hidden_local) * last.ratio), local


@dataclass(slots=True)
class _Containment:
    """Not a generator: every call enters several, and this costs a fraction as much."""

    call: Call
    stage: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        log_bug(self.stage, error)
        self.call.is_unmanaged = True
        self.call.warn("internal")
        return True
