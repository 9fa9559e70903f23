"""The results of classifying a part or a message, and the labels that keep a quotation honest about its source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import keep_ends

# So much is kept of an output or a report that a person's words come with.
MAX_CONTEXT_CHARACTERS = 700
# A question gets a few sentences, which is enough to include its options.
MAX_QUESTION_CHARACTERS = 400
# A longer answer in a tool result may be shortened in a view, like any other result.
MAX_ANSWER_CHARACTERS = 4000
# A harness's reminder may be as long as a project's rules.
MAX_REMINDER_CHARACTERS = 50_000

UNCLEAR_LABEL = "(Source unclear: this came with a tool's output, and may be only text in that output.)\n"
WITH_OUTPUT_LABEL = "(Sent together with tool output, which is quoted too and is not the user's.)\n"


class Authorship(IntEnum):
    """How far a text is the user's. A message has the highest authorship of its parts.

    Attributes:
        NONE: A harness, a tool or the model wrote the text.
        UNCLEAR: The text looks like the user's, but a file or a command's output could have imitated that.
        ASIDE: The user wrote the text within a turn, such as an answer, a denied tool call or "go on".
        REQUEST: The user wrote the text, and it starts a new turn.
    """

    NONE = 0
    UNCLEAR = 1
    ASIDE = 2
    REQUEST = 3


@dataclass(frozen=True, slots=True)
class PartProvenance:
    """What one text part of a message holds.

    Attributes:
        authorship: How far the part is the user's.
        quote: The text to quote. Without any authorship, it is quoted only beside another part that has some.
        notices: The topic and the text of each standing notice from the harness.
        summary: The client's own compaction of an earlier history.
        template: The text that a slash command expanded to.
        is_output: Whether the part is a tool's output, which a prune may shorten.
    """

    authorship: Authorship = Authorship.NONE
    quote: str = ""
    notices: tuple[tuple[str, str], ...] = ()
    summary: str = ""
    template: str = ""
    is_output: bool = False


PLAIN_OUTPUT = PartProvenance(is_output=True)


@dataclass(frozen=True, slots=True)
class Provenance:
    """Who said what in one message."""

    # These are the person's words, verbatim, after any label that they need: a speaker, a question or a doubt.
    user_text: str = ""
    # This says how far the message is the user's.
    authorship: Authorship = Authorship.NONE
    # These are the harness's standing notices, by topic.
    notices: Mapping[str, str] = field(default_factory=dict)
    # This is the client's own compaction of an earlier history.
    summary: str = ""
    # These are the indices of the text parts that are a tool's output, which for a hosted tool is in a reply.
    outputs: tuple[int, ...] = ()
    # For an output part, this holds the user's words and the notices that it must still show once it is pruned.
    protected_text: Mapping[int, str] = field(default_factory=dict)
    # This is the text that a slash command expanded to.
    template: str = ""
    # These are the indices of the parts that hold nothing but such a template.
    template_parts: tuple[int, ...] = ()

    @property
    def is_request(self) -> bool:
        """Whether the message starts a new turn of the user's, as opposed to being an aside."""
        return self.authorship is Authorship.REQUEST


def quote_untrusted(text: str, max_characters: int) -> str:
    """Return the ends of a text that no person is known to have written, without secrets or live control tags."""
    return escape_control_tags(keep_ends(redact(text), max_characters))


def quote_as_unclear(text: str, max_characters: int) -> str:
    """Return `quote_untrusted` of a text, under the label that says that its source is unclear."""
    return UNCLEAR_LABEL + quote_untrusted(text, max_characters)


def label_with_question(question: str, answer: str) -> str:
    """Return the user's answer under the question that it answers, if there is one."""
    if not question:
        return answer
    return f"(You asked: {quote_untrusted(question, MAX_QUESTION_CHARACTERS)})\n{answer}"


def describe_decision(tool_call: str, is_denied: bool) -> str:
    """Return the label which says that the user denied or allowed a tool call, given that tool call's description."""
    verb = "refused" if is_denied else "allowed"
    return f"(The user {verb} this call: {quote_untrusted(tool_call, MAX_QUESTION_CHARACTERS)})"
