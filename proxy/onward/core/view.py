"""The view that the driver chose for a call: the checkpoint to render, its size, and how it came about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from onward.adapters.request import Request
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.compaction.context import UNLIMITED
from onward.core.budget import Budget
from onward.core.records import PauseReason
from onward.core.tokens.estimator import TokenEstimate
from onward.history.history import Size

# A share of the budget. An unchanged request below it goes upstream byte for byte.
SMALL_VIEW_SHARE = 0.4


class CallWarning(StrEnum):
    """The values of the header X-Onward-Warning."""

    NO_ROOM = "no-room"  # The system prompt and tools alone exceed the window.
    SMALL_WINDOW = "small-window"  # They leave too little of it for useful work.
    STORE = "store"  # The store could not be read or written.
    INTERNAL = "internal"  # A bug in Onward was logged and contained.
    TRUNCATED = "truncated"  # The provider silently cut the prompt.
    TOKEN_CHANGED = "token-changed"  # The session came back with another credential.
    CLIENT_COMPACTED = "client-compacted"  # The client has replaced its history with a summary of its own.
    FOCUS_IGNORED = "focus-ignored"  # The session may be shared, so its summary takes no focus.
    UNPROTECTED = "unprotected"  # The call was only relayed, so nothing kept it inside the window.
    UNKNOWN_ITEMS = "unknown-items"  # The request refers to stored items that Onward has never seen.
    TOO_SHORT = "too-short"  # A compaction was requested, and there is too little to compact.


class FallbackKind(StrEnum):
    """What is sent in place of a view that the provider rejected. These are the values of X-Onward-Fallback."""

    ORIGINAL = "original"  # The client's own request.
    HANDOFF = "handoff"  # A handoff with no tail.
    UNSIGNED = "unsigned"  # The same view without its signed reasoning.
    ATTACHMENT = "attachment"  # The same view with a note in place of a refused attachment.


@dataclass(frozen=True, slots=True)
class View:
    """What to send upstream for one call.

    Attributes:
        checkpoint: How the client's messages are to be changed.
        estimate: The size of the resulting prompt.
        budget: The limits that the view was made for.
        hidden_tokens: The tokens of the history that the view leaves out.
        is_new: The checkpoint was made for this call.
        is_stored: False if the checkpoint has not been committed, so that no later call will build on it.
        is_after_bug: Planning or rendering failed, so the client's own request is sent and nothing is learned.
        is_left_alone: The client's own request fits, and a checkpoint would not match the client's next request.
        max_output_tokens: A lower output cap, where the client's would not fit.
        waited_seconds: How long the call has waited for summaries.
        summary_pause: The reason why no summary could be tried.
        warning: What the client should be told.
        fallback: What kind of view this is, if it replaces a view that the provider rejected.
    """

    checkpoint: Checkpoint
    estimate: TokenEstimate
    budget: Budget
    hidden_tokens: int = 0
    is_new: bool = False
    is_stored: bool = True
    is_after_bug: bool = False
    is_left_alone: bool = False
    max_output_tokens: int | None = None
    waited_seconds: float = 0.0
    summary_pause: PauseReason | None = None
    warning: CallWarning | None = None
    fallback: FallbackKind | None = None

    @property
    def tokens(self) -> int:
        """The provider's expected count of the whole prompt."""
        return self.estimate.tokens

    @property
    def size(self) -> Size:
        """The size of the whole prompt by Onward's own count."""
        return self.estimate.size

    @property
    def fullness(self) -> float:
        """The share of the budget's target that the prompt takes."""
        return self.tokens / (self.budget.target or UNLIMITED)

    @property
    def is_small(self) -> bool:
        """Whether the view is unchanged, and so far from the window that it should go upstream byte for byte."""
        return not self.checkpoint.changes_messages and self.fullness < SMALL_VIEW_SHARE

    def build_body(self, request: Request, changed_fields: Mapping[str, bytes]) -> bytes | None:
        """Return the body to send, with these fields changed too, or None if the client's own bytes will do."""
        changes = self.add_field_changes(request, changed_fields)
        if not (changes or self.checkpoint.changes_messages):
            return None
        return request.build_body(request.render_view(self.checkpoint), changes)

    def add_field_changes(self, request: Request, changed_fields: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return `changed_fields` together with the fields that the view itself changes."""
        if not self.max_output_tokens:
            return dict(changed_fields)
        return {**changed_fields, **request.output_cap_changes(self.max_output_tokens)}


# The view of a call whose planning failed on a bug.
VIEW_AFTER_BUG = View(EMPTY_CHECKPOINT, TokenEstimate(Size(), 0, 0), Budget(), is_after_bug=True)
