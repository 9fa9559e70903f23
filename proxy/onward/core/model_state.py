"""What calls have taught about one model. It outlives any one conversation, and holds none of its text."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from onward.core.clients.rewriting import Rewriting
from onward.core.clients.sliding_window import SlidingWindowDetector
from onward.core.records import NO_LIMITS, LearnedLimits
from onward.core.tokens.usage_checks import RepeatedCount
from onward.history.tokens import TRUSTED_TOKENS, UsageSample


@dataclass(slots=True)
class ModelState:
    """What this process knows about one scope's model."""

    limits: LearnedLimits = field(default_factory=LearnedLimits)
    is_stored: bool = False  # `limits` are in the store
    baseline: UsageSample | None = None  # the latest large one, whose ratio a new session starts with
    accepted: dict[int, int] = field(default_factory=dict)  # the largest prompt in each band of sizes
    last_count: RepeatedCount = field(default_factory=RepeatedCount)
    takes_stream_options: bool | None = None  # None until it has been tried
    was_called_small: bool = False  # the log has said that its window leaves too little room
    is_too_slow: bool = False  # a summary that held up its server had to be dropped
    refuses_riding: bool = False  # it rejects a summary call that repeats the view, so only text is sent
    withholds_stale_reasoning: bool = False  # it has reported ignoring reasoning that follows a changed prefix
    has_stated_spurious: bool = False  # a limit that its provider is known to state wrongly at times
    is_local: bool = False  # a self-hosted server runs it
    uncached_calls: int = 0  # in a row, each large enough to be cached
    turned_away: tuple[str, int, float] = ("", 0, 0.0)  # a credential, its summaries refused in a row, and when last
    sliding_windows: SlidingWindowDetector = field(default_factory=SlidingWindowDetector)
    rewriting: Rewriting = field(default_factory=Rewriting)  # of clients whose session's name changes as they rewrite

    def accept(self, tokens: int) -> None:
        band = (tokens**4).bit_length()  # four bands to each doubling
        self.accepted[band] = max(tokens, self.accepted.get(band, 0))

    def refuse(self, tokens: int) -> bool:
        """Notes that a prompt of this size was refused, and returns whether to take that for the model's limit.

        If one as large was accepted before, only a second refusal counts: a busy server may just have lacked room.
        """
        smaller = {band: size for band, size in self.accepted.items() if size < tokens}
        is_first_of_its_size, self.accepted = smaller == self.accepted, smaller
        return is_first_of_its_size

    def anchor(self, baseline: UsageSample) -> None:
        if baseline.local >= TRUSTED_TOKENS:
            self.baseline = baseline

    def catch_up(self, stored: LearnedLimits | None) -> None:
        """Takes over the stored limits, which another process may have learned or `onward limits --clear` deleted."""
        if stored and stored.expires > self.limits.expires:
            self.limits, self.is_stored = stored, True
        elif stored is None and self.is_stored:
            self.limits, self.is_stored = NO_LIMITS, False

    def limits_at(self, now: float) -> LearnedLimits:
        limits = self.limits
        if limits.expires <= now:
            return NO_LIMITS
        is_guess_stale = limits.guess_expires is not None and limits.guess_expires <= now
        return replace(limits, guessed=None, guessed_total=None, guess_expires=None) if is_guess_stale else limits
