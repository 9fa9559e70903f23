"""Telling a command's output from a person's words, for agents that have no native tools.

Such an agent writes a command in its reply, and the output comes back as a user message, often with no mark. In
doubt a text is kept, as the person's or as unclear: that mistake costs tokens, and the other would cost their
words.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile

from onward.agents.profile import HarnessMarkers, match_start, matches_end
from onward.analysis.provenance.model import UNCLEAR, Authorship, foreign
from onward.analysis.provenance.step import Provenance
from onward.analysis.text.truncation import GAP, keep_ends
from onward.history.message import Message, PartKind, per_message

COMMAND_SHARE = 0.6  # of assistant messages that end in a command, from which a conversation is an agent's loop
FEWEST_ANSWERS = 3  # to blocks of code, before their look may show that the code is being run
REMARK_CHARACTERS = 600  # the most that is taken for a person's aside at one end of the answer to a command
TYPED_CHARACTERS = 4000  # a longer answer to a command is its output, even in a chat
_PROSE = re.compile(r"\s{0,20}(?:(?:[^\W\d_][\w'’-]{0,24}[,.:;!?]? ){3}[^\W\d_]|[\u3040-\u9fff\uac00-\ud7af]{2})")
_FEW_WORDS = re.compile(r"\s*(?:[^\W\d_][\w'’-]{0,24}[,.!?]{0,3}(?: |\s*$)){1,3}$")
# How home-made loops label a result, after ReAct and the chat templates of open models.
_LABELS = (
    r"(?i:observation|tool (?:result|output|response)|command output|execution result):",
    r"<(?:tool_response|tool_result|function_results?|observation|returncode|output)>",
    r"exitcode: \d",
)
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


@dataclass(frozen=True, slots=True)
class Suspect:
    """A user message that may be the answer to a call in the text before it."""

    index: int
    ending: _Ending | None
    is_labelled: bool
    is_unmarked: bool  # a request, as far as the profile can tell
    reads_as_speech: bool
    as_output: Provenance


def suspect(reply: Message, answer: Message, index: int, by_marks: Provenance, marks: HarnessMarkers) -> Suspect | None:
    ending, text = _ending(reply), answer.text
    is_labelled = bool(match_start(_LABELS, text)) or matches_end(marks.label_ends, text)
    if not (ending or is_labelled):
        return None
    aside = "" if is_labelled or not by_marks.is_request else _aside(by_marks.words)
    outputs = tuple(number for number, part in enumerate(answer.parts) if part.kind is PartKind.TEXT)
    words = UNCLEAR + foreign(aside, 2 * REMARK_CHARACTERS) if aside else ""
    kept = {outputs[-1]: words} if words else {}
    as_output = Provenance(words, Authorship.UNCLEAR if words else Authorship.NONE, outputs=outputs, kept=kept)
    is_speech = bool(aside) if ending is _Ending.CODE else aside == by_marks.words
    is_unmarked = by_marks.is_request and not by_marks.outputs and not match_start(marks.user_replies, text)
    return Suspect(index, ending, is_labelled, is_unmarked, is_speech, as_output)


def outputs_among(
    suspects: Sequence[Suspect], answered: int, offers_tools: bool, by_marks: Sequence[Provenance]
) -> list[Suspect]:
    """Those that the run of the conversation shows to be output. `answered` counts all replies that got an answer."""
    labelled = [each for each in suspects if each.is_labelled]
    # A person may write such a label too, so it counts only as the rule of the conversation, or after a command.
    if len(labelled) < max(2, COMMAND_SHARE * answered):
        labelled = [each for each in labelled if each.ending and not offers_tools]
    commands = [each for each in suspects if each.ending]
    if offers_tools or len(commands) < COMMAND_SHARE * answered:
        return labelled
    unmarked = [each for each in commands if each.is_unmarked and not each.is_labelled]
    is_unproven = len(unmarked) == len(commands) < FEWEST_ANSWERS
    spoken = sum(each.reads_as_speech or (is_unproven and each.ending is _Ending.CODE) for each in unmarked)
    if 2 * spoken > len(commands):
        long = (each for each in unmarked if len(by_marks[each.index].words) > TYPED_CHARACTERS)
        unmarked = [each for each in long if each.ending is _Ending.COMMAND]
    return labelled + unmarked


def _aside(text: str) -> str:
    """What reads like a person's remark at either end of the answer to a command."""
    lines = keep_ends(text, 2 * TYPED_CHARACTERS).strip().split("\n")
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
def _ending(message: Message) -> _Ending | None:
    text = message.text.rstrip()
    if message.parts_of(PartKind.TOOL_CALL):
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
