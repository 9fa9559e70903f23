"""What could go into a record, and how telling each thing is.

Each thing that the assistant said or did makes one offer or more: a gist and then the whole, or a call's line and then
its result. Every entry starts a line with a head that says whose it is. A line inside an entry that looks like a head
is quoted with `>`, so no text can add an entry.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import groupby

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.tool_results import is_refusal
from onward.analysis.recall_channel import cited, queries
from onward.analysis.text.control_tags import escape_control_tags, escape_trusted_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import shorten
from onward.analysis.tools.arguments import values_text
from onward.analysis.tools.call_lines import call_line, findings
from onward.analysis.tools.exchanges import Exchange, exchanges, per_exchange
from onward.analysis.tools.results import ResultKind, is_skill, nature, past_output
from onward.compaction.handoff.relevance import error_under_discussion, is_list, shortened
from onward.history.message import Message, PartKind, Role, per_message

# How telling each kind is. Age can outweigh a factor of two or three, but not that between the first and the last.
ODD = 64  # the error under discussion; an outcome unlike the others of its tool, such as the one declined refund
REPLY = ACTION = 16  # what ended a turn; what a tool did in the world, such as a refund
REPORT = 12  # of a sub-agent
FINDING = COMMAND = 8  # a paragraph in the middle of a turn; a command that may have had a side effect
OUTPUT = 4  # of such a command, or of a page
REMARK = EDIT = 3
CHECK = 2  # a test or a build, which the next run outdates
MINOR = 1  # reads, searches, repeats, and remarks that only announce a call
REST = 0.4  # the worth of the whole of a text, beside that of its gist

LINE_TOKENS = 30  # of an ordinary call
GIST_TOKENS = 160  # an opening and a closing paragraph, which is where a reply has its conclusions
OUTPUT_TOKENS = 600  # of a command's output; the model can ask for more, since it has a shell
ALIKE, USUAL = 5, 0.75  # with so many results of a tool, a word in such a share of them is part of its usual answer
COMPARED = 2000  # characters of a result
PARAGRAPH, CLAUSE = 160, 30  # characters
LEFT_OUT = "  …"

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])")
_ANNOUNCES = re.compile(
    r"(?i)[:：]$|^(?:(?:ok|okay|now|next|first),? )*(?:let(?: me|'s)|I(?:'ll| will| need to)) |^让我"
)
_BREAKS = r"\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029"
_UNSEEN = r"\u00ad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
LINE_START = rf"(?<![^{_BREAKS}])"
INDENT = rf"(?:[^\S{_BREAKS}]|[{_UNSEEN}])*+"
_LIKE_HEAD = rf"{INDENT}(?:@\d+\s|(?:User|You|Unclear|Call)(?: \([^\n]{{0,40}}\))?:)"
_HEAD = re.compile(rf"{LINE_START}(?={_LIKE_HEAD})")
QUOTED_HEAD = re.compile(rf"> {_LIKE_HEAD}")
_WORD = re.compile(r"[^\W\d_]{2,}")


class Place(IntEnum):
    """The order of the entries that come from one message."""

    SAID = 0
    CALL = 1
    USER = 2


Key = tuple[int, Place, int]  # a message, a place in it, and a number among the calls


@dataclass(frozen=True, slots=True, order=True)
class Entry:
    key: Key
    text: str = LEFT_OUT
    is_whole: bool = False
    call: int | None = None  # a hash of the call and its result, by which repeats are known


@dataclass(frozen=True, slots=True)
class Offer:
    key: Key
    step: int
    weight: float
    write: Callable[[int], Entry]  # within about so many tokens; with 0, a call's bare line
    most: int  # tokens
    size: int = GIST_TOKENS  # about those that it takes, up to a gist's
    matters: bool = False  # its loss is worth a summary
    must_be_whole: bool = False  # for it not to count as lost


def headless(text: str) -> str:
    return _HEAD.sub("> ", text)


def count_significant_tokens(messages: Iterable[Message]) -> int:
    """Of the assistant's words whose loss would matter. It is quick, and errs low."""
    parts = (part for each in messages if each.role is Role.ASSISTANT for part in each.parts_of(PartKind.TEXT))
    plain = {part.text: part.tokens for part in parts if "<" not in part.text and "```" not in part.text}  # no call
    return sum(tokens for text, tokens in plain.items() if _weight_of_remark(text.strip()) > MINOR)


def offers_of(
    transcript: AnalyzedHistory, cut: int, summarised: int, longest: int, but: Collection[int]
) -> Iterator[Offer]:
    """Newest first, so that of repeats it is the earlier that count for little."""
    history, answered = transcript.history, [each for each in exchanges(transcript) if each.index < cut]
    of_step = {step: list(calls) for step, calls in groupby(answered, lambda each: each.step)}
    number, seen, odd = len(answered), set[object](), _odd_ones(answered)
    error = error_under_discussion(transcript)
    for step, start in reversed(list(enumerate(history.step_starts))):
        calls, end = of_step.get(step, []), history.step_end(start)
        for call in reversed(calls):
            number, unread = number - 1, longest if call.index >= summarised else 0
            yield from _of_call(
                transcript,
                call,
                number,
                unread,
                is_repeat=_identity(call) in seen,
                is_odd=call in odd,
                is_error=call is error,
            )
            seen.add(_identity(call))
        ends_turn = any(each.is_request for each in transcript.provenance[start:end])
        replies = [index for index in range(start, min(end, cut)) if history.messages[index].role is Role.ASSISTANT]
        for index in reversed(replies):
            text, weight, form = _spoken(history.messages[index], tuple(calls) if index == replies[-1] else ())
            if text and index in but:
                text, weight = "(quoted under onward_referred)", REPLY
            elif text in seen:
                weight = MINOR
            elif ends_turn and (not calls or any(call.shape.ends_turn for call in calls)):
                weight = REPLY
            # A remark that differs from a later one only in its numbers is the first to go, but it is a loss.
            matters, weight = weight > MINOR, MINOR if form in seen and weight < REPLY else weight
            yield from _of_said(transcript, (index, Place.SAID, 0), step, text, weight, longest if matters else 0)
            seen.update((text, form))


@per_exchange
def _identity(call: Exchange) -> int:
    return hash((call.call.name, values_text(call.call.arguments), call.result.text))


def _odd_ones(calls: list[Exchange]) -> set[Exchange]:
    """Those whose result lacks a word that nearly all the others of its tool have."""
    by_tool: dict[str, list[Exchange]] = {}
    for call in (each for each in calls if each.shape.kind is ToolKind.NOTHING):
        by_tool.setdefault(call.call.name, []).append(call)
    odd = set[Exchange]()
    for alike in (each for each in by_tool.values() if len(each) >= ALIKE):
        spread = Counter(word for call in alike for word in _words(call))
        usual = {word for word, times in spread.items() if times >= USUAL * len(alike)}
        lacking = [call for call in alike if not usual <= _words(call)]
        odd.update(lacking if len(lacking) <= (1 - USUAL) * len(alike) else ())
    return odd


def _words(call: Exchange) -> set[str]:
    return set(_WORD.findall(call.result.text, 0, COMPARED))


@per_message
def _spoken(message: Message, calls: tuple[Exchange, ...]) -> tuple[str, float, int]:
    """The assistant's words, their weight if they do not end a turn, and a hash of them without their numbers.

    A call that is written among them is left out, and what a tool puts to the user is added.
    """
    text, has_plan = message.text, False
    for each in calls:
        name = each.call.name
        if each.call.id is None:
            text = text.replace(each.command, "", 1) if each.command else _without_last_block(text)
            text = re.sub(r"```\w{0,30}\s{0,4}```", "", text, count=1)
            text = re.sub(r'("commands": ?\[)(?s:.*)\]', r"\1…]", text, count=1)
            text = text.partition(f"<{name}>")[0] + text.rpartition(f"</{name}>")[2] if f"</{name}>" in text else text
        if each.shape.ends_turn or each.shape.kind is ToolKind.PLAN:
            text, has_plan = f"{text}\n(In your call of {name}:)\n{values_text(each.call.arguments)}", True
    text = redact(re.sub(r"</?thinking>", "", text).strip())
    return text, REPLY if has_plan else _weight_of_remark(text), hash(re.sub(r"\d+", "", text))


def _without_last_block(text: str) -> str:
    return text.rstrip().removesuffix("```").rpartition("```")[0] if text.rstrip().endswith("\n```") else text


def _weight_of_remark(text: str) -> float:
    """By how much it says, besides announcing the call that follows."""
    last = _SENTENCE_END.split(text[-PARAGRAPH:])[-1]
    said = len(text) - (len(last) if _ANNOUNCES.search(last) else 0)
    return FINDING if said >= PARAGRAPH else REMARK if said >= CLAUSE else MINOR


def _of_said(
    transcript: AnalyzedHistory, key: Key, step: int, text: str, weight: float, longest: int
) -> Iterator[Offer]:
    """`longest` is 0 for words whose loss does not matter."""

    def write(limit: int) -> Entry:
        shown = shortened(text, limit, transcript.count_tokens, cited(transcript, key[0]), is_for_user=weight == REPLY)
        head = "You" if shown is text else f"You ({cited(transcript, key[0], '{}, ')}shortened)"
        return Entry(key, f"{head}: {headless(escape_trusted_tags(shown, transcript.profile.markers))}", shown is text)

    offer = partial(Offer, key, step, write=write, size=min(len(text) // 4, GIST_TOKENS))
    if text:
        yield offer(weight=weight, most=GIST_TOKENS)
    if text and longest:  # the user refers to a list by its numbers, so all of it tells
        rest = weight if weight == REPLY and is_list(text) else weight * REST
        yield offer(weight=rest, most=longest, matters=True, must_be_whole=True)


def _is_among_users_words(transcript: AnalyzedHistory, call: Exchange) -> bool:
    """Return whether a result came mixed with the user's words, so that their entry quotes it too."""
    first_line = past_output(call).partition("\n")[0]
    return call.call.id is None and bool(first_line) and first_line in transcript.provenance[call.index].words


def _of_call(
    transcript: AnalyzedHistory,
    call: Exchange,
    number: int,
    longest: int,
    *,
    is_repeat: bool,
    is_odd: bool,
    is_error: bool,
) -> Iterator[Offer]:
    """`longest` is 0 for a result that a summary has read."""
    does, kind, key = call.shape.kind, nature(call), (call.index, Place.CALL, number)
    is_quoted = does in (ToolKind.ASK, ToolKind.PLAN) or is_refusal(call.result.text, transcript.profile)
    if (is_quoted and transcript.provenance[call.index].words) or call.shape.ends_turn or queries(call):
        return

    def write(limit: int) -> Entry:
        line, head = call_line(call), f"  {cited(transcript, call.index) or 'Call:'}"
        if _is_among_users_words(transcript, call):
            return Entry(key, f"{head} {escape_control_tags(line._replace(outcome='').text)}", True, _identity(call))
        whole = past_output(call) if limit and not line.has_all else ""
        output = findings(whole) if does is ToolKind.AGENT else whole
        source = cited(transcript, call.index)
        if not (shown := shorten(output, limit - LINE_TOKENS, transcript.count_tokens, is_sparing=True, source=source)):
            return Entry(key, f"{head} {escape_control_tags(line.text)}", line.has_all, _identity(call))
        body = f"<onward_output>\n{headless(escape_trusted_tags(shown, transcript.profile.markers))}\n</onward_output>"
        return Entry(
            key,
            f"{head} {escape_control_tags(line._replace(outcome='').text)}\n{body}",
            shown is output,
            _identity(call),
        )

    offer = partial(Offer, key, call.step, write=write)
    line = partial(offer, most=0, size=LINE_TOKENS)
    is_shell = bool(call.command) or (does is ToolKind.POLL and call.result.status is not None)
    is_report = does in (ToolKind.AGENT, ToolKind.POLL) and not is_shell
    if is_error:
        yield offer(weight=ODD, most=OUTPUT_TOKENS, size=LINE_TOKENS)
    if is_odd and not is_repeat:
        yield offer(weight=ODD, most=GIST_TOKENS, size=LINE_TOKENS, matters=True)
    if (
        kind in (ResultKind.FILE, ResultKind.LOOK)
        or does is ToolKind.TODO
        or (is_repeat and does is not ToolKind.NOTHING)
    ):
        yield line(weight=MINOR)
    elif kind is ResultKind.LOG:
        yield line(weight=EDIT if does is ToolKind.EDIT else CHECK)
    elif is_skill(call):
        yield line(weight=EDIT)  # the snapshot tells the model to load it again
    elif is_shell:
        yield line(weight=COMMAND, matters=True)
        yield from [offer(weight=OUTPUT, most=OUTPUT_TOKENS)] if longest else []
    else:
        yield line(weight=COMMAND if does is ToolKind.FETCH else ACTION, matters=True)
        weight = REPORT if is_report else OUTPUT
        yield from [offer(weight=weight, most=2 * GIST_TOKENS)] if longest or is_report else []
        yield from [offer(weight=weight * REST, most=longest, matters=True, must_be_whole=True)] if longest else []
