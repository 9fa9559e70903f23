"""What calls have shown about one model. This outlives any one session, and holds no message text."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from onward.core.clients.sliding_window import SlidingWindowDetector
from onward.core.records import NO_LIMITS, LearnedLimits, PauseReason
from onward.core.tokens.usage_checks import RepeatedCount
from onward.history.tokens import TRUSTED_TOKENS, UsageSample

# Accepted prompt sizes are remembered in this many bands for each doubling of the size.
BANDS_PER_DOUBLING = 4


@dataclass(frozen=True, slots=True)
class ModelPause:
    """The failures that pause summaries for all of a model's sessions. `core.circuit_breaker` keeps the count.

    Attributes:
        reason: The kind of failure.
        failures: How many there have been in a row.
        until: When they are forgotten, in seconds since the epoch.
        since: When the latest of them happened.
        session_key: The session in which it happened.
        cause: What went wrong there, in Onward's own words.
        credential: The hash of the only credential that is affected, or None if all are.
    """

    reason: PauseReason
    failures: int
    until: float
    since: float
    session_key: str
    cause: str
    credential: str | None = None

    def applies_to(self, credential: str, now: float) -> bool:
        """Return whether the failures concern a call with this credential at this time."""
        return self.credential in (None, credential) and now < self.until


@dataclass(slots=True)
class ModelState:
    """What this process knows about one model at one upstream, for one scope.

    Attributes:
        limits: The limits that errors have shown.
        is_stored: Those limits are in the store.
        usage_sample: The latest count of a large prompt, whose ratio a new session starts with.
        accepted_sizes: The largest prompt that was accepted in each band of sizes.
        repeated_count: The provider's latest count, by which a provider that always reports the same figure is noticed.
        takes_stream_options: Whether a stream can be asked for its usage, or None until that has been tried.
        has_logged_small_window: The log has said that the window leaves too little space.
        rejects_view_summaries: The provider rejects a summary call that repeats the view, so only plain text is sent.
        withholds_stale_reasoning: The provider has reported ignoring reasoning that follows a changed prefix.
        has_stated_spurious_limit: The latest context error stated a limit that this provider sometimes states wrongly.
        is_local: A self-hosted server runs the model.
        uncached_calls: How many calls in a row were large enough to be cached, and were not.
        summary_pause: Failures of summaries that concern every session.
        sliding_windows: Notices clients that drop their oldest messages.
    """

    limits: LearnedLimits = NO_LIMITS
    is_stored: bool = False
    usage_sample: UsageSample | None = None
    accepted_sizes: dict[int, int] = field(default_factory=dict)
    repeated_count: RepeatedCount = field(default_factory=RepeatedCount)
    takes_stream_options: bool | None = None
    has_logged_small_window: bool = False
    rejects_view_summaries: bool = False
    withholds_stale_reasoning: bool = False
    has_stated_spurious_limit: bool = False
    is_local: bool = False
    uncached_calls: int = 0
    summary_pause: ModelPause | None = None
    sliding_windows: SlidingWindowDetector = field(default_factory=SlidingWindowDetector)

    def record_accepted_prompt(self, tokens: int) -> None:
        """Note that the provider accepted a prompt of this size."""
        band = int(tokens**BANDS_PER_DOUBLING).bit_length()
        self.accepted_sizes[band] = max(tokens, self.accepted_sizes.get(band, 0))

    def record_rejected_prompt(self, tokens: int) -> bool:
        """Note that the provider rejected a prompt of this size, and return whether to take that for the model's limit.

        If a prompt as large was accepted before, only a second rejection counts: a busy server may just have lacked
        memory.
        """
        smaller_sizes = {band: size for band, size in self.accepted_sizes.items() if size < tokens}
        was_never_accepted = smaller_sizes == self.accepted_sizes
        self.accepted_sizes = smaller_sizes
        return was_never_accepted

    def record_usage_sample(self, sample: UsageSample) -> None:
        """Note a credible count, and keep it for new sessions if its prompt was large enough to give a ratio."""
        self.record_accepted_prompt(sample.reported)
        if sample.local >= TRUSTED_TOKENS:
            self.usage_sample = sample

    def observe_caching(self, cached_tokens: int) -> None:
        """Note how much the provider's cache served of a prompt that was large enough to be cached."""
        if cached_tokens:
            self.uncached_calls = 0
        else:
            self.uncached_calls += 1

    def merge_stored_limits(self, stored: LearnedLimits | None) -> None:
        """Adopt the stored limits, which another process may have learned or deleted."""
        if stored and stored.expires > self.limits.expires:
            self.limits = stored
            self.is_stored = True
        elif stored is None and self.is_stored:
            self.limits = NO_LIMITS
            self.is_stored = False

    def limits_at(self, now: float) -> LearnedLimits:
        """Return the learned limits that have not expired by this time."""
        limits = self.limits
        if limits.expires <= now:
            return NO_LIMITS
        if limits.guess_expires is not None and limits.guess_expires <= now:
            return replace(limits, guessed=None, guessed_total=None, guess_expires=None)
        return limits
