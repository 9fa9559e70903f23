"""Who speaks in one message, by the marks that it bears.

Agents put far more than a person's words under the user role: project instructions, reminders, their own
summaries, attached files and the output of tools.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from onward.agents import marks as markers
from onward.conversation.message import Kind, Message, Role, per_message
from onward.conversation.text import ends
from onward.summary.cleaning import defuse

CONTEXT_CHARACTERS = 700  # kept of an output or a report that a person's words come with
TOPIC_CHARACTERS = 400  # of a reminder, read for its topic
OPENING_CHARACTERS = 24  # two reminders on one topic that share this many are versions of one text
SPOKEN_CHARACTERS = 4000  # kept of a tool result that passes on a person's words
_LINE_END = re.compile(r"[ \t\r]{0,40}(?:\n|<|\Z)")
IN_RESULT = "(Found in a tool result.)\n"  # where a file or a web page could have put it


@dataclass(frozen=True, slots=True)
class Speech:
    words: str = ""  # the person's, verbatim
    is_request: bool = False  # a turn of the person's own, rather than an aside
    notices: dict[str, str] = field(default_factory=dict)  # standing text, by what it is about
    summary: str = ""  # the client's own compaction
    outputs: tuple[int, ...] = ()  # text parts that are the output of a tool
    marked: bool = False  # a known marker decided this


SILENCE = Speech()


@per_message
def hear(message: Message) -> Speech:
    return _Ear(is_opening=False).speech(message)


@per_message
def hear_opening(message: Message) -> Speech:
    """Before the first reply nothing has happened yet, so a reminder there is context, whatever it is about."""
    return _Ear(is_opening=True).speech(message)


class _Ear:
    """Sorts the texts of one message."""

    def __init__(self, is_opening: bool) -> None:
        self.is_opening = is_opening
        self.quoted: list[str] = []  # a person's words, and in brief what they came with
        self.notices: dict[str, str] = {}
        self.outputs: list[int] = []
        self.summary = ""
        self.has_words = self.is_request = self.in_output = self.marked = False

    def speech(self, message: Message) -> Speech:
        if message.role is Role.ASSISTANT:
            return SILENCE
        if message.role is Role.SYSTEM:
            texts = [part.text for part in message.of(Kind.TEXT) if part.text.strip()]
            return Speech(notices={_system_topic(text): text for text in texts})
        for number, part in enumerate(message.parts):
            if part.kind is Kind.TEXT and part.call_id is None:
                self._text(number, part.text)
            elif part.kind is Kind.TEXT:
                self._result(number, part.text)
            elif part.kind is Kind.IMAGE and part.call_id is None:
                self.is_request = self.is_request or not (self.outputs or message.of(Kind.RESULT))
        words = "\n".join(self.quoted) if self.has_words else ""
        return Speech(words, self.is_request, self.notices, self.summary, tuple(self.outputs), self.marked)

    def _result(self, number: int, text: str) -> None:
        is_spoken = markers.SPOKEN_IN_OUTPUT.match(text)
        if not is_spoken or len(text) > SPOKEN_CHARACTERS:
            self.outputs.append(number)
        if is_spoken:
            self._relay(text)
        elif text[-40:].rstrip().endswith("</system-reminder>") and (start := text.rfind("<system-reminder>")) >= 0:
            inside = text[start:].rstrip().removeprefix("<system-reminder>").removesuffix("</system-reminder>")
            if relayed := markers.RELAYED.search(inside[:TOPIC_CHARACTERS]):
                self._relay(inside[relayed.end() :].strip())
            elif topic := _reminder_topic(inside):
                self.notices[topic] = IN_RESULT + defuse(text[start:])

    def _relay(self, words: str) -> None:
        self.quoted.append(IN_RESULT + defuse(ends(words, SPOKEN_CHARACTERS)))
        self.has_words = True

    def _text(self, number: int, text: str) -> None:
        if markers.SPOKEN_IN_OUTPUT.match(text):
            self.marked = True
            self._mixed(text)
        elif markers.OUTPUT.match(text) or text[-80:].rstrip().endswith(markers.OUTPUT_END):
            # A label alone, or an attached file, is followed by its content in the next part.
            self.in_output = self.in_output or text.rstrip().endswith("] Result:")
            self._output(number, text)
        elif markers.SUMMARY.match(text):
            self.summary = text
        elif self.in_output and not markers.BLOCK.match(text.lstrip()):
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
            self.quoted.append(_unwrapped(quoted))
        if (own := _unwrapped(own)).strip() and not markers.NOISE.match(own):
            self.has_words = True
            self.is_request = self.is_request or not markers.CONTINUE.match(own)

    def _without_instructions(self, text: str) -> str:
        if not (opening := markers.STANDING.match(text)):
            return text
        notice, end, rest = text.partition(markers.STANDING_END)
        self.notices[opening[0].strip()] = notice + end
        return rest

    def _mixed(self, text: str) -> None:
        """Text that may hold blocks which a harness wrote."""
        own, quoted, position = [], [], 0
        for opener, end in _blocks(text):
            own.append(text[position : opener.start()])
            quoted += [own[-1], self._block(opener, text[opener.start() : end])]
            position = end
        if position:
            self._say("".join([*own, text[position:]]), "".join([*quoted, text[position:]]).strip())
        else:
            self._say(text, text)

    def _block(self, opener: re.Match[str], block: str) -> str:
        """Files the block, and returns what stays of it beside the person's words."""
        tag = opener[1]
        inside = block[len(opener[0]) : -len(tag) - 3]
        if tag == markers.ARGUMENTS_TAG:
            self.has_words = self.has_words or bool(inside.strip())
            return block
        if tag in markers.PASSING_TAGS:
            return ends(block, CONTEXT_CHARACTERS)
        if tag == markers.SUMMARY_TAG:
            self.summary = inside
        elif tag in markers.STANDING_TAGS:
            self.notices[opener[0] + inside[: markers.DISTINCT_TAGS.get(tag, 0)]] = block
        elif relayed := markers.RELAYED.search(inside[:TOPIC_CHARACTERS]):
            self._say(inside[relayed.end() :], inside[relayed.end() :].strip())
        elif topic := _reminder_topic(inside):
            self.notices[topic] = block
        elif self.is_opening and not markers.SOON_STALE.search(inside[:TOPIC_CHARACTERS]):
            self.notices[inside] = block
        return ""


def _blocks(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """The opener and the end of each closed block. A block in the middle of a sentence is being quoted."""
    position, closes = 0, dict[str, int]()
    for opener in markers.BLOCK.finditer(text):
        tag, start = opener[1], opener.start()
        begins_line = start == position or text[max(0, start - 40) : start].rstrip(" \t")[-1:] in ("", "\n")
        if start < position or closes.get(tag, 0) < 0 or not (begins_line or tag in markers.INLINE_TAGS):
            continue
        if closes.get(tag, 0) < opener.end():  # one search serves every opener before its find
            closes[tag] = text.find(f"</{tag}>", opener.end())
        end = closes[tag] + len(tag) + 3
        if closes[tag] >= 0 and (begins_line or _LINE_END.match(text, end)):
            position = end
            yield opener, end


def _unwrapped(text: str) -> str:
    inside = text.strip()
    is_query = inside.startswith("<user_query>") and inside.endswith("</user_query>")
    return inside.removeprefix("<user_query>").removesuffix("</user_query>").strip() if is_query else text


def _reminder_topic(text: str) -> str | None:
    """Any word of a mode replaces the last. Elsewhere a mere mention must not replace the full text."""
    start = text[:TOPIC_CHARACTERS]
    topic = next((topic for topic, pattern in markers.REMINDER_TOPICS.items() if pattern.search(start)), None)
    if topic is None or topic in markers.MODES:
        return topic
    file = markers.INSTRUCTION_FILE.search(start) if topic == "instructions" else None
    return f"{file[0] if file else topic}: {start.lstrip()[:OPENING_CHARACTERS]}"


def _system_topic(text: str) -> str:
    """Its tag, if it has a known one. Otherwise only the same text, give or take a date, supersedes it."""
    opener = markers.BLOCK.match(text.lstrip())
    if opener and opener[1] in markers.STANDING_TAGS:
        return opener[0]
    return re.sub(r"\d{4}-\d\d-\d\d(?:[T ][\d:]{5,8})?", "", text)
