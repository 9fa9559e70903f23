"""What one part of a message turns out to be, and the labels that keep a quotation honest."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import keep_ends

CONTEXT_CHARACTERS = 700  # kept of an output or a report that a person's words come with
UNCLEAR = "(Source unclear: this came with a tool's output, and may be only text in that output.)\n"
WITH_OUTPUT = "(Sent together with tool output, which is quoted too and is not the user's.)\n"


class Authorship(IntEnum):
    """How far a text is the user's."""

    NONE = 0
    UNCLEAR = 1
    ASIDE = 2  # theirs, within a turn: an answer, a refusal, "go on"
    REQUEST = 3


@dataclass(frozen=True, slots=True)
class Finding:
    voice: Authorship = Authorship.NONE
    quote: str = ""  # with no voice, it is quoted only beside a part that has one
    notices: tuple[tuple[str, str], ...] = ()  # topic and text
    summary: str = ""
    template: str = ""
    is_output: bool = False


OUTPUT = Finding(is_output=True)


def foreign(text: str, characters: int) -> str:
    """The ends of a text that no person is known to have written, made safe to quote."""
    return escape_control_tags(keep_ends(redact(text), characters))
