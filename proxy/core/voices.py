"""Who speaks in a user message.

Agents put far more than a person's words under the user role: project instructions, reminders, their own
summaries, and without native tools every command's output. In doubt a text is kept as the person's, since that
costs tokens and the other mistake costs their words.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from proxy.core import markers
from proxy.core.cleaning import defuse
from proxy.core.history import History
from proxy.core.message import Kind, Message, Role, per_message

COMMAND_SHARE = 0.6  # of assistant messages that end in a command, from which a conversation is an agent's loop
REMARK_CHARACTERS = 600  # the most that is taken for a person's aside in the answer to a command
TOPIC_CHARACTERS = 400  # of a reminder, read for its topic
_PROSE = re.compile(r"\s{0,20}(?:(?:[^\W\d_][\w'’-]{0,24}[,.:;!?]? ){3}[^\W\d_]|[\u3040-\u9fff\uac00-\ud7af]{2})")
_QUERY = re.compile(r"\s*<user_query>(.*)</user_query>\s*", re.DOTALL)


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
    words = ear.with_outputs if ear.is_request and ear.in_output else ear.words
    return Speech("\n".join(words), ear.is_request, ear.notices, ear.summary, tuple(ear.outputs), ear.marked)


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
        self.words: list[str] = []
        self.with_outputs: list[str] = []  # the words, among the short outputs that they comment on
        self.notices: dict[str, str] = {}
        self.outputs: list[int] = []
        self.summary = ""
        self.is_request = self.in_output = self.marked = False

    def result(self, number: int, text: str) -> None:
        if markers.SPOKEN_IN_OUTPUT.match(text):
            self.words.append(text)
            return
        self.outputs.append(number)
        start = text.rfind("<system-reminder>") if text[-40:].rstrip().endswith("</system-reminder>") else -1
        if start >= 0 and (topic := _reminder_topic(text[start:])):
            self.notices[topic] = "(Found at the end of a tool result.)\n" + defuse(text[start:])

    def text(self, number: int, text: str) -> None:
        if markers.SPOKEN_IN_OUTPUT.match(text):
            self.marked = True
            self._say(self._without_blocks(text))
        elif markers.OUTPUT.match(text) or markers.OUTPUT_END.search(text[-80:]):
            # A label alone, or an attached file, is followed by its content in the next part.
            self.in_output = self.in_output or text.rstrip().endswith("] Result:")
            self._output(number, text)
        elif markers.SUMMARY.match(text):
            self.summary = text
        elif self.in_output and not markers.BLOCK.match(text.lstrip()):
            self._output(number, text)
        else:
            self._say(self._without_blocks(self._without_instructions(text)))

    def _output(self, number: int, text: str) -> None:
        self.marked = True
        self.outputs.append(number)
        if len(text) <= REMARK_CHARACTERS:
            self.with_outputs.append(defuse(text))

    def _say(self, text: str) -> None:
        if query := _QUERY.fullmatch(text):
            text = query[1].strip()
        if text.strip() and not markers.NOISE.match(text):
            self.words.append(text)
            self.with_outputs.append(text)
            self.is_request = self.is_request or not markers.CONTINUE.match(text)

    def _without_instructions(self, text: str) -> str:
        if not (opening := markers.STANDING.match(text)):
            return text
        notice, end, rest = text.partition(markers.STANDING_END)
        self.notices[opening[0].strip()] = notice + end
        return rest

    def _without_blocks(self, text: str) -> str:
        """`text` less the closed blocks that a harness wrote."""
        kept, position, unclosed = [], 0, set()
        for opener in markers.BLOCK.finditer(text):
            tag, start = opener[1], opener.start()
            begins_line = start == position or text[max(0, start - 40) : start].rstrip(" \t")[-1:] in ("", "\n")
            if start < position or tag in unclosed or not (begins_line or tag in markers.INLINE_TAGS):
                continue
            close = text.find(f"</{tag}>", opener.end())
            if close < 0:
                unclosed.add(tag)
                continue
            kept.append(text[position:start])
            position = close + len(tag) + 3
            self._block(tag, opener[0], text[start:position], text[opener.end() : close])
        return ("".join(kept) + text[position:]).strip() if position else text

    def _block(self, tag: str, opener: str, block: str, inside: str) -> None:
        if tag == markers.SUMMARY_TAG:
            self.summary = inside
        elif tag == markers.ARGUMENTS_TAG and inside.strip():
            self.words.append(inside)
        elif tag in markers.STANDING_TAGS:
            self.notices[opener + (inside[:60] if tag in ("skill", "EXTRA_INFO") else "")] = block
        elif tag in markers.REMINDER_TAGS:
            if relayed := markers.RELAYED.search(inside[:TOPIC_CHARACTERS]):
                self._say(inside[relayed.end() :].strip())
            elif topic := _reminder_topic(inside):
                self.notices[topic] = block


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
