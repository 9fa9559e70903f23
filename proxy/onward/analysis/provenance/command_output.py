"""Tells a command's output from a person's words, for agents that have no native tools.

Such an agent's model writes a command in its reply, and the output comes back as a user message, often with no marker.
One such message looks just like a chat in which a person answers a block of code. So each is first noted as an
`OutputCandidate`, and the pattern of the whole history then decides. In doubt a text is kept, as the person's or as
unclear: that mistake costs tokens, and the opposite mistake would lose their words.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile

from onward.agents.profile import HarnessMarkers, match_start, matches_end
from onward.analysis.provenance.model import Authorship, Provenance, quote_as_unclear
from onward.analysis.text.truncation import CUT_MARKER, join_nonempty, keep_ends
from onward.history.memo import memoize
from onward.history.message import Message, PartKind

# If at least this share of the answered replies end in a command, the history is an agent's loop.
MIN_COMMAND_SHARE = 0.6
# A label such as "Observation:" has to occur this often to count as the history's convention.
MIN_LABELLED_ANSWERS = 2
# It takes this many answers to blocks of code before their look can show that the code is being run.
MIN_CODE_ANSWERS = 3
# The most that is taken for a person's remark at one end of the answer to a command.
MAX_REMARK_CHARACTERS = 600
# A longer answer to a command is that command's output, even in a chat.
MAX_TYPED_CHARACTERS = 4000
# So much at the end of a reply is searched for a tool call that is written as text.
CALL_SEARCH_CHARACTERS = 200

_FENCE = "```"
_PROSE_START = re.compile(r"\s{0,20}(?:(?:[^\W\d_][\w'’-]{0,24}[,.:;!?]? ){3}[^\W\d_]|[\u3040-\u9fff\uac00-\ud7af]{2})")
_FEW_WORDS = re.compile(r"\s*(?:[^\W\d_][\w'’-]{0,24}[,.!?]{0,3}(?: |\s*$)){1,3}$")
# How home-made loops label a result, following ReAct and the chat templates of open models.
_RESULT_LABELS = (
    r"(?i:observation|tool (?:result|output|response)|command output|execution result):",
    r"<(?:tool_response|tool_result|function_results?|observation|returncode|output)>",
    r"exitcode: \d",
)
# How a model ends a reply that asks for something to be run.
_SHELL_LANGUAGE = re.compile(r"(?i)\w{0,20}(?:bash|sh|shell|console|command|cmd|tool\w{0,8})\s*$")
_RUNNABLE_LANGUAGE = re.compile(r"(?i)(?:i?python|py|json)?\s*$")
_TEXT_CALL_ENDING = re.compile(
    r"</[a-z]{1,30}(?:_[a-z]{1,30}){1,4}>\s*$|</(?:function|invoke|execute|action)>\s*$|\nAction(?: Input)?: [^\n]+$"
)
_JSON_CALL_KEY = re.compile(r'"(?:commands?|keystrokes|action|tool|tool_name)"\s*:')


class ReplyEnding(Enum):
    """What a reply ends with: a COMMAND to be run, or CODE, which some agents run and every coding chat shows."""

    COMMAND = auto()
    CODE = auto()


@dataclass(frozen=True, slots=True)
class OutputCandidate:
    """A user message that may be the result of a tool call which was written in the reply before it.

    Attributes:
        index: The message's index.
        reply_ending: What the reply before the message ends with, if that could be run.
        is_labelled: Whether the message has a label such as "Observation:".
        is_unmarked: Whether the profile's markers leave the message looking like a request.
        reads_as_speech: Whether the message reads like something that a person typed.
        provenance_if_output: The message's provenance, should it turn out to be output.
    """

    index: int
    reply_ending: ReplyEnding | None
    is_labelled: bool
    is_unmarked: bool
    reads_as_speech: bool
    provenance_if_output: Provenance


def find_output_candidate(
    reply: Message, answer: Message, index: int, provenance: Provenance, markers: HarnessMarkers
) -> OutputCandidate | None:
    """Return a candidate if the user message `answer` may be output. `provenance` is what its markers alone suggest."""
    reply_ending = _classify_reply_ending(reply)
    text = answer.text
    is_labelled = bool(match_start(_RESULT_LABELS, text)) or matches_end(markers.label_ends, text)
    if not reply_ending and not is_labelled:
        return None

    remark = ""
    if provenance.is_request and not is_labelled:
        remark = _find_remark(provenance.user_text)
    is_all_remark = remark == provenance.user_text
    reads_as_speech = bool(remark) if reply_ending is ReplyEnding.CODE else is_all_remark
    is_unmarked = provenance.is_request and not provenance.outputs and not match_start(markers.user_replies, text)
    return OutputCandidate(
        index, reply_ending, is_labelled, is_unmarked, reads_as_speech, _output_provenance(answer, remark)
    )


def _output_provenance(answer: Message, remark: str) -> Provenance:
    """Return the provenance of a message as output, with any remark that a person may have added kept as unclear."""
    outputs = tuple(part_index for part_index, part in enumerate(answer.parts) if part.kind is PartKind.TEXT)
    if not remark:
        return Provenance(outputs=outputs)
    quote = quote_as_unclear(remark, 2 * MAX_REMARK_CHARACTERS)  # There may be a remark at each end.
    return Provenance(quote, Authorship.UNCLEAR, outputs=outputs, protected_text={outputs[-1]: quote})


def confirm_outputs(
    candidates: Sequence[OutputCandidate], answered_replies: int, offers_tools: bool, provenances: Sequence[Provenance]
) -> list[OutputCandidate]:
    """Return the candidates that the pattern of the whole history shows to be output.

    `answered_replies` counts all the replies that a user message follows, whether or not that message is a candidate.
    """
    labelled = [candidate for candidate in candidates if candidate.is_labelled]
    # A person may write such a label too, so it counts only as the history's convention, or after a command.
    if len(labelled) < max(MIN_LABELLED_ANSWERS, MIN_COMMAND_SHARE * answered_replies):
        labelled = [candidate for candidate in labelled if candidate.reply_ending and not offers_tools]

    after_command = [candidate for candidate in candidates if candidate.reply_ending]
    if offers_tools or len(after_command) < MIN_COMMAND_SHARE * answered_replies:
        return labelled

    unmarked = [candidate for candidate in after_command if candidate.is_unmarked and not candidate.is_labelled]
    if not _looks_like_chat(unmarked, len(after_command)):
        return labelled + unmarked
    too_long_to_be_typed = [
        candidate
        for candidate in unmarked
        if candidate.reply_ending is ReplyEnding.COMMAND
        and len(provenances[candidate.index].user_text) > MAX_TYPED_CHARACTERS
    ]
    return labelled + too_long_to_be_typed


def _looks_like_chat(unmarked: list[OutputCandidate], answer_count: int) -> bool:
    """Return whether most of the `answer_count` answers to commands and code seem to come from a person."""
    is_too_early_to_tell = len(unmarked) == answer_count and answer_count < MIN_CODE_ANSWERS
    spoken_count = sum(
        candidate.reads_as_speech or (is_too_early_to_tell and candidate.reply_ending is ReplyEnding.CODE)
        for candidate in unmarked
    )
    return 2 * spoken_count > answer_count


def _find_remark(text: str) -> str:
    """Return what reads like a person's remark at either end of the answer to a command."""
    lines = keep_ends(text, 2 * MAX_TYPED_CHARACTERS).strip().split("\n")
    if len(text) <= MAX_REMARK_CHARACTERS:
        is_speech = _PROSE_START.match(text) or _PROSE_START.match(lines[-1]) or _FEW_WORDS.match(text)
        return text if is_speech else ""
    opening = "\n".join(_leading_prose(lines))
    closing = ""
    if lines[-1].endswith(("?", "？")):
        closing = "\n".join(reversed(_leading_prose(lines[::-1])))
    if closing == opening:
        return opening
    return join_nonempty(CUT_MARKER, [opening, closing])


def _leading_prose(lines: list[str]) -> list[str]:
    """Return the first lines that are sentences. If those run on, as a document's do, return only the first."""
    prose = list(takewhile(_is_prose_or_blank, lines))
    for kept in (prose, prose[:1]):
        if sum(map(len, kept)) <= MAX_REMARK_CHARACTERS:
            return "\n".join(kept).strip().splitlines()
    return [prose[0][:MAX_REMARK_CHARACTERS]]


def _is_prose_or_blank(line: str) -> bool:
    if not line.strip() or _PROSE_START.match(line):
        return True
    return bool(_FEW_WORDS.match(line)) and line.rstrip().endswith((".", "!", "?"))


@memoize
def _classify_reply_ending(reply: Message) -> ReplyEnding | None:
    if reply.calls_client_tools:
        return None
    text = reply.text.rstrip()
    if text.endswith(_FENCE) and text.count(_FENCE) >= 2:
        last_block = text.removesuffix(_FENCE).rpartition(_FENCE)[2]
        language, _, code = last_block.partition("\n")
        return _classify_code_block(language, code)
    if _TEXT_CALL_ENDING.search(text[-CALL_SEARCH_CHARACTERS:]):
        return ReplyEnding.COMMAND
    if text.endswith("}") and _JSON_CALL_KEY.search(text):
        return ReplyEnding.COMMAND
    return None


def _classify_code_block(language: str, code: str) -> ReplyEnding | None:
    if ">>>>>>> REPLACE" in code:  # This is an edit, which has no output.
        return None
    if _SHELL_LANGUAGE.match(language):
        return ReplyEnding.COMMAND
    if language.strip() in ("", "json") and _JSON_CALL_KEY.search(code):
        return ReplyEnding.COMMAND
    if _RUNNABLE_LANGUAGE.match(language):
        return ReplyEnding.CODE
    return None
