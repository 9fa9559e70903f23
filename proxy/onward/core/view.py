"""The view chosen for a call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onward.adapters.request import Request
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.core.budget import TRANSPARENT, Budget
from onward.core.tokens.estimator import Estimate
from onward.history.history import Size


@dataclass(frozen=True, slots=True)
class View:
    checkpoint: Checkpoint
    estimate: Estimate
    budget: Budget
    hidden_tokens: int = 0  # of the history, left out
    is_new: bool = False  # its checkpoint was made for this call
    is_stored: bool = True  # False if that checkpoint could not be committed
    is_planned: bool = True  # False after a bug: the client's own request goes out, and nothing is learned from it
    is_left_alone: bool = False  # the client's own request fits, and no checkpoint would match its next one
    max_output_tokens: int | None = None  # the output cap, where it has to be lowered
    waited_seconds: float = 0.0  # for summaries, by this call so far
    suppressed: str = ""  # why no summary could be tried
    warning: str = ""
    fallback: str = ""  # what it is, if it is sent in the place of a view that was refused

    @property
    def tokens(self) -> int:
        return self.estimate.tokens

    @property
    def size(self) -> Size:
        return self.estimate.weight

    @property
    def fullness(self) -> float:
        return self.budget.fullness(self.tokens)

    @property
    def is_small(self) -> bool:
        """Whether it is so far from the window that its request should go upstream byte for byte."""
        return not self.checkpoint.changes_messages and self.fullness < TRANSPARENT

    def body(self, request: Request, fields: Mapping[str, bytes]) -> bytes | None:
        """With those fields changed too. None where the client's own bytes will do."""
        if not (fields or self.max_output_tokens or self.checkpoint.changes_messages):
            return None
        capped = (
            request.adapter.output_cap_changes(request.envelope, self.max_output_tokens)
            if self.max_output_tokens
            else {}
        )
        return request.build_body(request.render_view(self.checkpoint), {**fields, **capped})


UNPLANNED = View(EMPTY_CHECKPOINT, Estimate(Size(), 0, 0), Budget(), is_planned=False)
