"""Who speaks in a user message.

Agents put far more than a person's words under the user role: project instructions, reminders, their own
summaries, and without native tools every command's output. In doubt a text is kept as the person's, since that
costs tokens and the other mistake costs their words.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from proxy.core import markers
from proxy.core.cleaning import defuse
from proxy.core.history import History
from proxy.core.message import Kind, Message, Role, per_message
from proxy.core.text import ends

COMMAND_SHARE = 0.6  # of assistant messages that end in a command, from which a conversation is an agent's loop
REMARK_CHARACTERS = 600  # the most that is taken for a person's aside in the answer to a command
CONTEXT_CHARACTERS = 700  # kept of an output or a report that a person's words come with
TOPIC_CHARACTERS = 400  # of a reminder, read for its topic
_PROSE = re.compile(r"\s{0,20}(?:(?:[^\W\d_][\w'’-]{0,24}[,.:;!?]? ){3}[^\W\d_]|[\u3040-\u9fff\uac00-\ud7af]{2})")


@dataclass(frozen=True, slots=True)
class Speech:
    words: str = ""  # the person's, verbatim
    is_request: bool = False  # a turn of the person's own, rather than an aside
    notices: dict[str, str] = field(default_factory=dict)  # standing text, by what it is about
    summary: str = ""  # the client's own compaction
    outputs: tuple[int, ...] = ()  # text parts that are the output of a tool
    marked: bool = False  # a known marker decided this


SILENCE = Speech()


def listen(history: History, native_tools: bool) -> list[Speech]:
    """What each message says."""
    speech = [_hear(message) for message in history.messages]
    commands = [cut for cut in history.cuts if _ends_in_command(history.messages[cut])]
    if native_tools or len(commands) < COMMAND_SHARE * len(history.cuts):
        return speech
    for index in (cut + 1 for cut in commands if cut + 1 < len(history)):
        if speech[index].is_request and not speech[index].marked:
            speech[index] = _hear_as_output(history.messages[index])
    return speech


def current_request(speech: list[Speech]) -> int | None:
    return next((index for index in reversed(range(len(speech))) if speech[index].is_request), None)


@per_message
def _hear(message: Message) -> Speech:
    if message.role is Role.ASSISTANT:
        return SILENCE
    if message.role is Role.SYSTEM:
        texts = [part.text for part in message.of(Kind.TEXT) if part.text.strip()]
        return Speech(notices={_system_topic(text): text for text in texts})
    ear = _Ear()
    for number, part in enumerate(message.parts):
        if part.kind is Kind.TEXT and part.call_id is None:
            ear.text(number, part.text)
        elif part.kind is Kind.TEXT:
            ear.result(number, part.text)
        elif part.kind is Kind.IMAGE and part.call_id is None and not ear.outputs:
            ear.is_request = True
    words = "\n".join(ear.quoted) if ear.has_words else ""
    return Speech(words, ear.is_request, ear.notices, ear.summary, tuple(ear.outputs), ear.marked)


@per_message
def _hear_as_output(message: Message) -> Speech:
    """An unmarked answer to a command. If it opens like a sentence, that much is kept as an aside."""
    heard = _hear(message)
    aside = heard.words if len(heard.words) <= REMARK_CHARACTERS else heard.words.strip().partition("\n")[0]
    aside = aside if len(aside) <= REMARK_CHARACTERS and _PROSE.match(aside) else ""
    outputs = tuple(number for number, part in enumerate(message.parts) if part.kind is Kind.TEXT)
    return replace(heard, words=aside, is_request=False, outputs=outputs)


class _Ear:
    """Sorts the texts of one message."""

    def __init__(self) -> None:
        self.quoted: list[str] = []  # a person's words, and in brief what they came with
        self.notices: dict[str, str] = {}
        self.outputs: list[int] = []
        self.summary = ""
        self.has_words = self.is_request = self.in_output = self.marked = False

    def result(self, number: int, text: str) -> None:
        if markers.SPOKEN_IN_OUTPUT.match(text):
            self.quoted.append(text)
            self.has_words = True
            return
        self.outputs.append(number)
        start = text.rfind("<system-reminder>") if text[-40:].rstrip().endswith("</system-reminder>") else -1
        if start >= 0 and (topic := _reminder_topic(text[start:])):
            self.notices[topic] = "(Found at the end of a tool result.)\n" + defuse(text[start:])

    def text(self, number: int, text: str) -> None:
        if markers.SPOKEN_IN_OUTPUT.match(text):
            self.marked = True
            self._mixed(text)
        elif markers.OUTPUT.match(text) or markers.OUTPUT_END.search(text[-80:]):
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
            self.notices[opener[0] + (inside[:60] if tag in ("skill", "EXTRA_INFO") else "")] = block
        elif relayed := markers.RELAYED.search(inside[:TOPIC_CHARACTERS]):
            self._say(inside[relayed.end() :], inside[relayed.end() :].strip())
        elif topic := _reminder_topic(inside):
            self.notices[topic] = block
        return ""


def _blocks(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """The opener and the end of each closed block. Most tags count only at the start of a line."""
    position, unclosed = 0, set()
    for opener in markers.BLOCK.finditer(text):
        tag, start = opener[1], opener.start()
        begins_line = start == position or text[max(0, start - 40) : start].rstrip(" \t")[-1:] in ("", "\n")
        if start < position or tag in unclosed or not (begins_line or tag in markers.INLINE_TAGS):
            continue
        if (close := text.find(f"</{tag}>", opener.end())) < 0:
            unclosed.add(tag)
            continue
        position = close + len(tag) + 3
        yield opener, position


def _unwrapped(text: str) -> str:
    inside = text.strip()
    is_query = inside.startswith("<user_query>") and inside.endswith("</user_query>")
    return inside.removeprefix("<user_query>").removesuffix("</user_query>").strip() if is_query else text


def _reminder_topic(text: str) -> str | None:
    start = text[:TOPIC_CHARACTERS]
    topic = next((topic for topic, pattern in markers.REMINDER_TOPICS.items() if pattern.search(start)), None)
    file = markers.INSTRUCTION_FILE.search(start) if topic == "instructions" else None
    return file[0] if file else topic


def _system_topic(text: str) -> str:
    """Its tag, if it has a known one. Otherwise only the same text, give or take a date, supersedes it."""
    opener = markers.BLOCK.match(text.lstrip())
    if opener and opener[1] in markers.STANDING_TAGS:
        return opener[0]
    return re.sub(r"\d{4}-\d\d-\d\d(?:[T ][\d:]{5,8})?", "", text)


@per_message
def _ends_in_command(message: Message) -> bool:
    text = message.text.rstrip()
    if message.of(Kind.CALL):
        return False
    if text.endswith("```") and text.count("```") >= 2:
        language, _, code = text[:-3].rpartition("```")[2].partition("\n")
        return bool(markers.SHELL_FENCE.match(language)) and ">>>>>>> REPLACE" not in code
    return bool(markers.XML_CALL.search(text[-200:]) or (text.endswith("}") and markers.JSON_CALL.search(text)))
