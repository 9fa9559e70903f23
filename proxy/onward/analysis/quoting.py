"""Copying a part of a message into a view.

A copy is exact except that secrets are redacted and a few tags are escaped. The model may paste from a copy into a
file, so a copy that differs from its original ends with a caveat that says how.
"""

from __future__ import annotations

from onward.analysis.text.control_tags import ESCAPED_BRACKET
from onward.analysis.text.secrets import REDACTED, TextSpan, find_secrets, redact, redact_spans
from onward.analysis.text.truncation import MAX_SCANNED_CHARACTERS, keep_ends
from onward.analysis.tools.arguments import argument_text
from onward.history.memo import memoize
from onward.history.message import Message, Part, PartKind

REDACTION_CAVEAT = (
    f"{REDACTED} is Onward's mask over a key or a password: the original has the real value, so never write the mask."
)
ESCAPING_CAVEAT = (
    "Where a tag could pass for the harness's, Onward has put U+200B after its `<`; the original has none."
)
# Only the ends of a longer text are redacted and kept. They are well over what shortening can take from it.
MAX_REDACTED_CHARACTERS = 2 * MAX_SCANNED_CHARACTERS


def quotable_text(part: Part) -> str:
    """Return a part's text, a tool call's argument values, or an attachment's label with any text that it holds."""
    if part.kind is PartKind.TOOL_CALL:
        return argument_text(part)
    if part.kind is PartKind.TEXT or part.is_reasoning_summary or part.label:
        return part.readable_text
    return ""


def redacted_part(message: Message, part_index: int, start: int = 0, end: int | None = None) -> str:
    """Return a slice of a part's text without secrets, even if the slice cuts through a secret."""
    text = quotable_text(message.parts[part_index])
    if end is None:
        end = len(text)
    return redact_spans(text, _find_part_secrets(message, part_index), start, end)


@memoize
def _find_part_secrets(message: Message, part_index: int) -> list[TextSpan]:
    return find_secrets(quotable_text(message.parts[part_index]))


def redacted_part_ends(message: Message, part_index: int) -> str:
    """Return a part's text without secrets, for a caller that will shorten it. A giant text loses its middle first."""
    text = quotable_text(message.parts[part_index])
    if len(text) <= MAX_REDACTED_CHARACTERS:
        return redacted_part(message, part_index)
    return redacted_ends(text)


def redacted_ends(text: str) -> str:
    """Return any text without secrets, for a caller that will shorten it. A giant text loses its middle first."""
    return redact(keep_ends(text, MAX_REDACTED_CHARACTERS))


def describe_caveats(copy: str) -> str:
    """Return a note that tells the model how a copy differs from its original, or "" if the copy is exact."""
    caveats = []
    if REDACTED in copy:
        caveats.append(REDACTION_CAVEAT)
    if ESCAPED_BRACKET in copy:
        caveats.append(ESCAPING_CAVEAT)
    if not caveats:
        return ""
    return f"[{' '.join(caveats)}]"


def with_caveats(copy: str) -> str:
    """Return a copy followed by its caveats, if it needs any."""
    caveats = describe_caveats(copy)
    if not caveats:
        return copy
    return f"{copy}\n{caveats}"
