"""Telling a command's output from a person's words, for agents that have no native tools.

Such an agent writes a command in its reply, and the output comes back as a user message, often with no mark. In
doubt a text is kept as the person's: that mistake costs tokens, and the other would cost their words.
"""

from __future__ import annotations

import re
from dataclasses import replace
from enum import Enum, auto
from itertools import takewhile

from onward.agents.profile import Marks, ends_with, opens_with
from onward.conversation.history import History
from onward.conversation.message import Kind, Message, Role, per_message
from onward.conversation.provenance import Provenance, of_message
from onward.conversation.text import GAP

COMMAND_SHARE = 0.6  # of assistant messages that end in a command, from which a conversation is an agent's loop
FEWEST_ANSWERS = 3  # to blocks of code, before their look may show that the code is being run
REMARK_CHARACTERS = 600  # the most that is taken for a person's aside at one end of the answer to a command
TYPED_CHARACTERS = 4000  # a longer answer to a command is its output, even in a chat
_PROSE = re.compile(r"\s{0,20}(?:(?:[^\W\d_][\w'’-]{0,24}[,.:;!?]? ){3}[^\W\d_]|[\u3040-\u9fff\uac00-\ud7af]{2})")
_FEW_WORDS = re.compile(r"\s*(?:[^\W\d_][\w'’-]{0,24}[,.!?]{0,3}(?: |\s*$)){1,3}$")
# How an assistant ends a message that asks for something to be run.
_SHELL_FENCE = re.compile(r"(?i)\w{0,20}(?:bash|sh|shell|console|command|cmd|tool\w{0,8})\s*$")
_CODE_FENCE = re.compile(r"(?i)(?:i?python|py|json)?\s*$")
_TEXT_CALL = re.compile(
    r"</[a-z]{1,30}(?:_[a-z]{1,30}){1,4}>\s*$|</(?:function|invoke|execute|action)>\s*$|\nAction(?: Input)?: [^\n]+$"
)
_JSON_CALL = re.compile(r'"(?:commands?|keystrokes|action|tool|tool_name)"\s*:')


class _Ending(Enum):
    COMMAND = auto()
    CODE = auto()  # which some agents run, and every coding chat shows


def with_unmarked_outputs(history: History, marks: Marks, by_marks: list[Provenance]) -> list[Provenance]:
    """`by_marks`, corrected where the run of the conversation shows that a user message answers a command."""
    messages, found = history.messages, list(by_marks)
    answered = [cut for cut in history.cuts if cut + 1 < len(history) and messages[cut + 1].role is Role.USER]
    for index in _labelled(messages, marks, answered):
        found[index] = replace(_as_output(messages[index], marks), words="", marked=True)
    for index in _unmarked_outputs(messages, marks, answered, found):
        found[index] = _as_output(messages[index], marks)
    return found


def _labelled(messages: list[Message], marks: Marks, answered: list[int]) -> list[int]:
    """A person may write such a label too, so it counts only as the rule of the conversation, or after a command."""
    labelled = [cut for cut in answered if _has_label(messages[cut + 1], marks)]
    is_rule = len(labelled) >= max(2, COMMAND_SHARE * len(answered))
    return [cut + 1 for cut in labelled if is_rule or _ending(messages[cut])]


def _unmarked_outputs(messages: list[Message], marks: Marks, answered: list[int], found: list[Provenance]) -> list[int]:
    endings = {cut + 1: ending for cut in answered if (ending := _ending(messages[cut]))}
    if len(endings) < COMMAND_SHARE * len(answered):
        return []
    unmarked = [index for index in endings if found[index].is_request and not found[index].marked]
    is_unproven = len(unmarked) == len(endings) < FEWEST_ANSWERS

    def is_spoken(index: int) -> bool:
        aside = _as_output(messages[index], marks).words
        if endings[index] is _Ending.CODE:
            return is_unproven or bool(aside)
        return aside == found[index].words

    if 2 * sum(map(is_spoken, unmarked)) <= len(endings):
        return unmarked
    return [i for i in unmarked if endings[i] is _Ending.COMMAND and len(found[i].words) > TYPED_CHARACTERS]


@per_message
def _as_output(message: Message, marks: Marks) -> Provenance:
    """The answer to a command. What reads like a person's remark is kept as an aside."""
    by_marks = of_message(message, marks, False)
    outputs = tuple(number for number, part in enumerate(message.parts) if part.kind is Kind.TEXT)
    return replace(by_marks, words=_aside(by_marks.words), is_request=False, outputs=outputs)


def _aside(text: str) -> str:
    lines = text.strip().split("\n")
    if len(text) <= REMARK_CHARACTERS:
        return text if _PROSE.match(text) or _PROSE.match(lines[-1]) or _FEW_WORDS.match(text) else ""
    before = "\n".join(_remark(lines))
    after = "\n".join(reversed(_remark(lines[::-1]))) if lines[-1].endswith(("?", "？")) else ""
    return GAP.join(dict.fromkeys(filter(None, [before, after])))


def _is_brief(line: str) -> bool:
    return bool(_FEW_WORDS.match(line)) and line.rstrip().endswith((".", "!", "?"))


def _remark(lines: list[str]) -> list[str]:
    """The opening sentences. Where they run on, as a document's do, only the first line."""
    run = list(takewhile(lambda line: not line.strip() or _PROSE.match(line) or _is_brief(line), lines))
    for kept in (run, run[:1]):
        if sum(map(len, kept)) <= REMARK_CHARACTERS:
            return "\n".join(kept).strip().splitlines()
    return [run[0][:REMARK_CHARACTERS]]


@per_message
def _has_label(message: Message, marks: Marks) -> bool:
    text = message.text
    return bool(opens_with(marks.labels, text)) or ends_with(marks.label_ends, text)


@per_message
def _ending(message: Message) -> _Ending | None:
    text = message.text.rstrip()
    if message.of(Kind.CALL):
        return None
    if text.endswith("```") and text.count("```") >= 2:
        language, _, code = text[:-3].rpartition("```")[2].partition("\n")
        if ">>>>>>> REPLACE" in code:
            return None
        if _SHELL_FENCE.match(language) or (language.strip() in ("", "json") and _JSON_CALL.search(code)):
            return _Ending.COMMAND
        return _Ending.CODE if _CODE_FENCE.match(language) else None
    is_call = _TEXT_CALL.search(text[-200:]) or (text.endswith("}") and _JSON_CALL.search(text))
    return _Ending.COMMAND if is_call else None
