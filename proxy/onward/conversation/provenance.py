"""Who said what in a message, by the marks that it bears.

Agents put far more than a person's words under the user role: project instructions, reminders, their own
summaries, attached files and the output of tools.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from onward.agents.profile import Marks, ends_with, find, opens_with
from onward.conversation import notices
from onward.conversation.control_tags import defuse
from onward.conversation.history import History
from onward.conversation.message import Kind, Message, Role, per_message
from onward.conversation.notices import TOPIC_CHARACTERS
from onward.conversation.text import ends

CONTEXT_CHARACTERS = 700  # kept of an output or a report that a person's words come with
REPLY_CHARACTERS = 4000  # kept of a tool result that passes on a person's words
IN_RESULT = "(Found in a tool result.)\n"  # where a file or a web page could have put it
_LINE_END = re.compile(r"[ \t\r]{0,40}(?:\n|<|\Z)")


@dataclass(frozen=True, slots=True)
class Provenance:
    words: str = ""  # the person's, verbatim
    is_request: bool = False  # a turn of the person's own, rather than an aside
    notices: dict[str, str] = field(default_factory=dict)  # standing text, by what it is about
    summary: str = ""  # the client's own compaction
    outputs: tuple[int, ...] = ()  # text parts that are the output of a tool
    marked: bool = False  # a known mark decided this
    in_result: bool = False  # the words open with what a tool result passed on


NOBODY = Provenance()


def provenance_of(history: History, marks: Marks) -> list[Provenance]:
    messages, first_reply = history.messages, history.cuts[0] if history.cuts else len(history)
    found = [of_message(message, marks, index < first_reply) for index, message in enumerate(messages)]
    for index in range(first_reply, len(history)):
        if found[index].is_request and not found[index].words and messages[index - 1].role is Role.TOOL:
            found[index] = NOBODY  # a tool's image, in a format whose results cannot hold one
    return found


@per_message
def of_message(message: Message, marks: Marks, is_opening: bool) -> Provenance:
    """A message `is_opening` before the first reply. Nothing has happened by then, so any reminder is context."""
    if message.role is Role.ASSISTANT:
        return NOBODY
    if message.role is Role.SYSTEM:
        texts = [part.text for part in message.of(Kind.TEXT) if part.text.strip()]
        return Provenance(notices={notices.system_topic(text, marks): text for text in texts})
    return _Sorter(marks, is_opening).sort(message)


class _Sorter:
    """Sorts the texts of one message by who wrote them."""

    def __init__(self, marks: Marks, is_opening: bool) -> None:
        self.marks, self.is_opening = marks, is_opening
        self.quoted: list[str] = []  # a person's words, and in brief what they came with
        self.notices: dict[str, str] = {}
        self.outputs: list[int] = []
        self.summary = ""
        self.has_words = self.is_request = self.in_output = self.marked = self.in_result = False

    def sort(self, message: Message) -> Provenance:
        for number, part in enumerate(message.parts):
            if part.kind is Kind.TEXT and part.call_id is None:
                self._text(number, part.text)
            elif part.kind is Kind.TEXT:
                self._result(number, part.text)
            elif part.kind is Kind.IMAGE and part.call_id is None:
                self.is_request = self.is_request or not (self.outputs or message.of(Kind.RESULT))
        words, outputs = "\n".join(self.quoted) if self.has_words else "", tuple(self.outputs)
        return Provenance(words, self.is_request, self.notices, self.summary, outputs, self.marked, self.in_result)

    def _result(self, number: int, text: str) -> None:
        is_reply = opens_with(self.marks.replies, text)
        if not is_reply or len(text) > REPLY_CHARACTERS:
            self.outputs.append(number)
        if is_reply:
            self._pass_on(text)
        elif text[-40:].rstrip().endswith("</system-reminder>") and (start := text.rfind("<system-reminder>")) >= 0:
            inside = text[start:].rstrip().removeprefix("<system-reminder>").removesuffix("</system-reminder>")
            if relayed := find(self.marks.relayed, inside[:TOPIC_CHARACTERS]):
                self._pass_on(inside[relayed.end() :].strip())
            elif topic := notices.reminder_topic(inside):
                self.notices[topic] = IN_RESULT + defuse(text[start:])

    def _pass_on(self, words: str) -> None:
        self.in_result = self.in_result or not self.quoted
        self.quoted.append(IN_RESULT + defuse(ends(words, REPLY_CHARACTERS)))
        self.has_words = True

    def _text(self, number: int, text: str) -> None:
        marks = self.marks
        if opens_with(marks.replies, text):
            self.marked = True
            self._mixed(text)
        elif opens_with(marks.outputs, text) or ends_with(marks.output_ends, text):
            self.in_output = self.in_output or ends_with(marks.headings, text)
            self._output(number, text)
        elif opens_with(marks.summaries, text):
            self.summary = text
        elif self.in_output and not marks.block.match(text.lstrip()):
            self._output(number, text)
        else:
            self._mixed(self._without_instructions(text))

    def _output(self, number: int, text: str) -> None:
        self.marked = True
        self.outputs.append(number)
        self.quoted.append(defuse(ends(text, CONTEXT_CHARACTERS)))

    def _say(self, own: str, quoted: str) -> None:
        """`own` is what a person may have typed of the text `quoted`."""
        if quoted.strip():
            self.quoted.append(self._unwrapped(quoted))
        if (own := self._unwrapped(own)).strip() and not opens_with(self.marks.noise, own):
            self.has_words = True
            self.is_request = self.is_request or not opens_with(self.marks.nudges, own)

    def _unwrapped(self, text: str) -> str:
        inside = text.strip()
        for tag in self.marks.query_tags:
            if inside.startswith(f"<{tag}>") and inside.endswith(f"</{tag}>"):
                return inside.removeprefix(f"<{tag}>").removesuffix(f"</{tag}>").strip()
        return text

    def _without_instructions(self, text: str) -> str:
        if not (opening := opens_with(self.marks.instructions, text)):
            return text
        closing = find(self.marks.instructions_ends, text)
        end = closing.end() if closing else len(text)
        self.notices[opening[0].strip()] = text[:end]
        return text[end:]

    def _mixed(self, text: str) -> None:
        """Text that may hold blocks which a harness wrote."""
        own, quoted, position = [], [], 0
        for opener, end in _blocks(text, self.marks):
            own.append(text[position : opener.start()])
            quoted += [own[-1], self._block(opener, text[opener.start() : end])]
            position = end
        if position:
            self._say("".join([*own, text[position:]]), "".join([*quoted, text[position:]]).strip())
        else:
            self._say(text, text)

    def _block(self, opener: re.Match[str], block: str) -> str:
        """Files the block, and returns what stays of it beside the person's words."""
        tag, marks = opener[1], self.marks
        inside = block[len(opener[0]) : -len(tag) - 3]
        if tag in marks.argument_tags:
            self.has_words = self.has_words or bool(inside.strip())
            return block
        if tag in marks.event_tags:
            return ends(block, CONTEXT_CHARACTERS)
        if tag in marks.summary_tags:
            self.summary = inside
        elif tag in marks.standing_tags:
            self.notices[opener[0] + inside[: dict(marks.distinct_tags).get(tag, 0)]] = block
        elif relayed := find(marks.relayed, inside[:TOPIC_CHARACTERS]):
            self._say(inside[relayed.end() :], inside[relayed.end() :].strip())
        elif topic := notices.reminder_topic(inside):
            self.notices[topic] = block
        elif self.is_opening and not notices.is_soon_stale(inside):
            self.notices[inside] = block
        return ""


def _blocks(text: str, marks: Marks) -> Iterator[tuple[re.Match[str], int]]:
    """The opener and the end of each closed block. A block in the middle of a sentence is being quoted."""
    position, closes = 0, dict[str, int]()
    for opener in marks.block.finditer(text):
        tag, start = opener[1], opener.start()
        begins_line = start == position or text[max(0, start - 40) : start].rstrip(" \t")[-1:] in ("", "\n")
        if start < position or closes.get(tag, 0) < 0 or not (begins_line or tag in marks.inline_tags):
            continue
        if closes.get(tag, 0) < opener.end():  # one search serves every opener before its find
            closes[tag] = text.find(f"</{tag}>", opener.end())
        end = closes[tag] + len(tag) + 3
        if closes[tag] >= 0 and (begins_line or _LINE_END.match(text, end)):
            position = end
            yield opener, end
