"""Copying a part of the history into a view. A copy is exact but for secrets and a few tags, and says so."""

from __future__ import annotations

from onward.analysis.text.control_tags import BROKEN
from onward.analysis.text.secrets import REDACTED, Span, find_secrets, mask, redact
from onward.analysis.text.truncation import SIFTED_CHARACTERS, keep_ends
from onward.analysis.tools.arguments import argument_text
from onward.history.message import Message, Part, PartKind, per_message

MASKED = (
    f"{REDACTED} is Onward's mask over a key or a password: the original has the real value, so never write the mask."
)
UNTAGGED = "Where a tag could pass for the harness's, Onward has put U+200B after its `<`; the original has none."


def text_of(part: Part) -> str:
    return argument_text(part) if part.kind is PartKind.TOOL_CALL else part.text if part.kind is PartKind.TEXT else ""


@per_message
def _secrets(message: Message, number: int) -> list[Span]:
    return find_secrets(text_of(message.parts[number]))


def masked(message: Message, number: int, start: int = 0, end: int | None = None) -> str:
    """A stretch of one part's text without its secrets, which are looked for once, in the whole part."""
    text = text_of(message.parts[number])
    return mask(text, _secrets(message, number), start, len(text) if end is None else end)


def redacted_part_ends(message: Message, number: int) -> str:
    """For a part that will be shortened: a giant one is read only well past all that `shorten` can take from it."""
    text = text_of(message.parts[number])
    return (
        masked(message, number)
        if len(text) <= 2 * SIFTED_CHARACTERS
        else redact(keep_ends(text, 2 * SIFTED_CHARACTERS))
    )


def caveats(copy: str) -> str:
    """How a copy differs from its original, in words for the model. Empty if it is exact."""
    notes = [note for sign, note in ((REDACTED, MASKED), (BROKEN, UNTAGGED)) if sign in copy]
    return f"[{' '.join(notes)}]" if notes else ""


def with_caveats(copy: str) -> str:
    return f"{copy}\n{notes}" if (notes := caveats(copy)) else copy
