"""Token estimates, and their correction by the counts that the provider reports.

Onward's own count never equals the provider's, so it is only used to measure differences. The provider's last reported
count anchors an estimate, and the ratio between the two counts scales whatever the provider has not seen yet.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from onward.history.history import History
from onward.history.message import TokenCounter

# The role and delimiters around each message.
MESSAGE_TOKENS = 4
# The framing of one tool call.
TOOL_CALL_TOKENS = 8
# The average for English and code, for places where an exact count is not worth its cost.
CHARACTERS_PER_TOKEN = 4

# The assumed cost of an image behind a URL, whose dimensions are unknown.
UNKNOWN_IMAGE_TOKENS = 1000
PIXELS_PER_TOKEN = 750
MIN_IMAGE_TOKENS = 85
# Providers scale large images down, which bounds the cost.
MAX_IMAGE_TOKENS = 1600

# Text is counted in slices, because tiktoken panics on a very long run of white space and is slow on any long run.
SLICE_CHARACTERS = 8192
# A longer text will be clipped anyway, so only a sample of it is counted.
MAX_FULLY_COUNTED_CHARACTERS = 1 << 20

# The lowest and highest believable ratio of the provider's count to Onward's.
RATIO_RANGE = (0.5, 3.0)
# In a smaller view, the fixed overhead of a chat template would be mistaken for a ratio.
TRUSTED_TOKENS = 2000

# This matches about once for each o200k_base token. Other scripts split into shorter pieces than Latin does.
_TOKEN_LIKE = re.compile(
    r" ?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,4}|\d{1,3}| ?([-=.*#_/~+])\1{3,31}| ?[!-/:-@\[-`{-~]{1,3}"
    r"| ?[\u0400-\u04ff]{1,5}| ?[\u00c0-\u0e7f]{1,3}|[\u2500-\u257f]{1,6}|\s{1,16}|.",
    re.DOTALL,
)


def estimate_tokens(text: str) -> int:
    """Estimate the tokens in a text without a tokenizer's vocabulary."""
    if len(text) > MAX_FULLY_COUNTED_CHARACTERS:
        return count_in_slices(text, estimate_tokens)
    _, match_count = _TOKEN_LIKE.subn("", text)
    return match_count


def count_in_slices(text: str, count_tokens: TokenCounter) -> int:
    """Count a text's tokens slice by slice. A very long text is extrapolated from evenly spaced slices."""
    sampling_interval = max(1, math.ceil(len(text) / MAX_FULLY_COUNTED_CHARACTERS))
    starts = range(0, len(text), SLICE_CHARACTERS * sampling_interval)
    slices = [text[start : start + SLICE_CHARACTERS] for start in starts]
    tokens = sum(map(count_tokens, slices))
    if sampling_interval == 1:
        return tokens
    return tokens * len(text) // sum(map(len, slices))


def image_tokens(width: int, height: int) -> int:
    """Estimate the tokens that an image of these dimensions costs."""
    return min(max(width * height // PIXELS_PER_TOKEN, MIN_IMAGE_TOKENS), MAX_IMAGE_TOKENS)


@dataclass(frozen=True, slots=True)
class UsageSample:
    """The provider's token count for one view, beside Onward's own. The field names are a stored format.

    Attributes:
        model: The model that counted the view.
        checkpoint: The id of the checkpoint that the view was built on.
        length: The number of messages in the history.
        link: The history's prefix hash.
        local: The view's tokens by Onward's count.
        reported: The view's tokens by the provider's count.
        plain: The part of `local` that is ordinary text.
        budget: The call's token budget.
        at: The time of the call, in seconds since the epoch.
        hidden: The tokens of the history that the view left out, by the provider's count.
        hidden_local: The same tokens by Onward's count.
        is_main: Whether the call was on the session's main thread.
        withheld: The part of `local` that is reasoning which the provider says it neither read nor counted.
    """

    model: str
    checkpoint: str
    length: int
    link: bytes
    local: int
    reported: int
    plain: int = 0
    budget: int = 0
    at: float = 0.0
    hidden: int = 0
    hidden_local: int = 0
    is_main: bool = False
    withheld: int = 0

    @property
    def ratio(self) -> float:
        """The provider's tokens for each of Onward's. The ratio of a small sample is pulled towards 1."""
        counted = max(self.local - self.withheld, 1)
        trust = min(1.0, counted / TRUSTED_TOKENS)
        ratio = 1 + trust * (self.reported / counted - 1)
        lowest, highest = RATIO_RANGE
        return min(max(ratio, lowest), highest)

    def precedes(self, history: History, checkpoint_id: str) -> bool:
        """Return whether the view of `history` under this checkpoint begins with the view that was sampled."""
        return checkpoint_id == self.checkpoint and history.begins_with(self.length, self.link)


def estimate_provider_tokens(local: int, sample: UsageSample | None, *, extends: bool) -> int:
    """Predict the provider's count for a view of `local` tokens by Onward's count.

    If the view `extends` the sampled view, only the added tokens have to be estimated.
    """
    if sample is None:
        return local
    if extends:
        return max(1, sample.reported + round((local - sample.local) * sample.ratio))
    scaled = round(local * sample.ratio)
    if local <= sample.local:
        return min(scaled, sample.reported)
    return scaled
