"""Token arithmetic: the estimate without a vocabulary, the cost of an image, and the baseline.

The local count is only a ruler. The provider's last exact figure anchors it, and the ratio between the two
scales whatever the provider has not seen yet.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from onward.history.history import History
from onward.history.message import TokenCounter

MESSAGE_TOKENS = 4  # role and delimiters
TOOL_CALL_TOKENS = 8  # framing of one tool call
UNKNOWN_IMAGE_TOKENS = 1000  # an image behind a URL
SLICE_CHARACTERS = 8192  # characters; tiktoken panics on a very long run of white space, and is slow on any long run
SAMPLED_FROM = 1 << 20  # characters
RATIO_RANGE = (0.5, 3.0)
TRUSTED_TOKENS = 2000  # below this, a template's fixed overhead would pass for a ratio

# About one match for each o200k_base token. Other scripts split into shorter pieces than Latin does.
_PIECE = re.compile(
    r" ?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,4}|\d{1,3}| ?([-=.*#_/~+])\1{3,31}| ?[!-/:-@\[-`{-~]{1,3}"
    r"| ?[\u0400-\u04ff]{1,5}| ?[\u00c0-\u0e7f]{1,3}|[\u2500-\u257f]{1,6}|\s{1,16}|.",
    re.DOTALL,
)


def estimate_tokens(text: str) -> int:
    return count_in_slices(text, estimate_tokens) if len(text) > SAMPLED_FROM else _PIECE.subn("", text)[1]


def count_in_slices(text: str, count: TokenCounter) -> int:
    """A text so long that it will be clipped anyway is judged by evenly spaced slices."""
    stride = SLICE_CHARACTERS * -(-len(text) // SAMPLED_FROM) or SLICE_CHARACTERS
    slices = [text[start : start + SLICE_CHARACTERS] for start in range(0, len(text), stride)]
    tokens = sum(map(count, slices))
    return tokens if stride == SLICE_CHARACTERS else tokens * len(text) // sum(map(len, slices))


def image_tokens(width: int, height: int) -> int:
    """Providers scale large images down, so the cost of one is bounded."""
    return min(max(width * height // 750, 85), 1600)


@dataclass(frozen=True, slots=True)
class UsageSample:
    """The provider's count of one view, beside ours. Its fields are a stored format."""

    model: str
    checkpoint: str  # the id of the one that the view was built on
    length: int  # messages of the history
    link: bytes
    local: int  # tokens by our count
    reported: int  # by the provider's
    plain: int = 0  # of `local`, those of ordinary text
    budget: int = 0
    at: float = 0.0  # seconds since the epoch
    hidden: int = 0  # tokens of the history that the view left out, by the provider's count
    hidden_local: int = 0
    is_main: bool = False  # of the session's main conversation
    withheld: int = 0  # of `local`, reasoning that the provider says it neither read nor counted

    @property
    def ratio(self) -> float:
        counted = max(self.local - self.withheld, 1)
        trust = min(1.0, counted / TRUSTED_TOKENS)
        ratio = 1 + trust * (self.reported / counted - 1)
        return min(max(ratio, RATIO_RANGE[0]), RATIO_RANGE[1])

    def precedes(self, history: History, checkpoint: str) -> bool:
        return checkpoint == self.checkpoint and history.begins_with(self.length, self.link)


def estimate_provider_tokens(local: int, baseline: UsageSample | None, *, extends: bool) -> int:
    """The provider's likely count of a view that weighs `local`, and `extends` the baseline's view or not."""
    if baseline is None:
        return local
    if extends:
        return max(1, baseline.reported + round((local - baseline.local) * baseline.ratio))
    reseeded = round(local * baseline.ratio)
    return min(reseeded, baseline.reported) if local <= baseline.local else reseeded
