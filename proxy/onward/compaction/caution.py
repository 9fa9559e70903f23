"""What a provider's refusal of a view has taught about a conversation."""

from enum import StrEnum


class Caution(StrEnum):
    """The values of `Checkpoint.caution`, which are stored."""

    NONE = ""
    REASONING = "reasoning"  # the provider wants it back, so none is dropped
    ALL = "all"  # messages are left as they are, or folded whole
    STATELESS = "stateless"  # the same, and not even state is carried across a fold
