"""What the current request refers to. "Fix 2 and 3" means nothing without the reply that it answers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.tool_results import is_refusal
from onward.analysis.recall_channel import cited
from onward.analysis.text.control_tags import escape_trusted_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import ITEM, level, shorten, shorten_list
from onward.analysis.tools.arguments import argument, strings
from onward.analysis.tools.exchanges import Exchange, exchanges
from onward.analysis.tools.files import words_in
from onward.analysis.tools.results import ResultKind, nature
from onward.history.message import PartKind, Role, TokenCounter

SHORT_CHARS = 600  # a request of a few sentences leans on what was said before it
ASIDE_CHARS = 120  # a turn this brief leaves the matter under discussion as it was
TURNS_BACK = 4  # a plan is agreed within a few short turns: "why?", "drop the third", "go"
LABEL_TOKENS = 16
_PLAN = re.compile(r"<proposed_plan>|^[#* ]{0,8}Plan[:*]{0,3}$", re.M)


def referred(transcript: AnalyzedHistory, cut: int, limit: int) -> dict[int, str]:
    """By message, of what lies before `cut`: the reply that was answered, and the plan or list under discussion."""
    found = {index: (label, text) for index, label, text in _found(transcript) if index < cut}
    texts = {
        index: escape_trusted_tags(redact(text), transcript.profile.markers)
        for index, (_, text) in sorted(found.items())
    }
    cap = level([transcript.count_tokens(text) for text in texts.values()], limit - LABEL_TOKENS * len(texts))
    quoted = (
        (index, shortened(text, cap, transcript.count_tokens, cited(transcript, index)))
        for index, text in texts.items()
    )
    labelled = {}
    for index, text in quoted:
        label = found[index][0] + cited(transcript, index, " ({})") + ("" if text == texts[index] else ", shortened")
        if text:
            labelled[index] = f"{label}:\n{text}"
    return labelled


def answered_reply(transcript: AnalyzedHistory) -> str:
    """Return the assistant's reply that the current request answers, if there is one."""
    reply = None if transcript.request_index is None else _reply_before(transcript, transcript.request_index)
    return reply[1] if reply else ""


def words_under_discussion(transcript: AnalyzedHistory) -> set[str]:
    """Return the words of the current request and of the reply that it answers, among which files may be named."""
    return words_in(f"{transcript.request_text}\n{answered_reply(transcript)}")


def shortened(reply: str, limit: int, count: TokenCounter, source: str, is_for_user: bool = True) -> str:
    """Return a reply within `limit` tokens. A list for the user, who may name its items, keeps the start of each."""
    if is_for_user and is_list(reply):
        return shorten_list(reply, limit, count, source)
    return shorten(reply, limit, count, is_sparing=True, source=source)


def is_list(text: str) -> bool:
    return bool(_PLAN.search(text)) or len(ITEM.findall(text)) > 1


def _found(transcript: AnalyzedHistory) -> Iterator[tuple[int, str, str]]:
    if transcript.request_index is None:
        return
    provenance = transcript.provenance
    spoken = (index for index in reversed(range(len(provenance))) if provenance[index].words)
    if (latest := next(spoken, transcript.request_index)) > transcript.request_index and (
        reply := _reply_before(transcript, latest)
    ):
        yield reply[0], "Your reply before the user's last words", reply[1]
    turns = [index for index in range(transcript.request_index + 1) if provenance[index].is_request][-TURNS_BACK:]
    for turn in reversed(turns):
        is_short, reply = len(provenance[turn].words) <= SHORT_CHARS, _reply_before(transcript, turn)
        has_list = reply is not None and is_list(reply[1])
        if reply and turn == transcript.request_index and (is_short or has_list):
            yield reply[0], "Your reply that the current request answers", reply[1]
        elif reply and has_list and is_short:
            yield reply[0], "A list that you put to the user a little earlier", reply[1]
        if has_list or len(provenance[turn].words) > ASIDE_CHARS:
            break
    proposed = (each for each in exchanges(transcript, turns[0]) if each.shape.kind is ToolKind.PLAN)
    plans = [each for each in proposed if not _is_turned_down(transcript, each)]
    for plan in plans[-1:]:  # some clients pass the plan in the call, and some give it back in the result
        text = max([*strings(argument(plan.shape, plan.call.arguments)), plan.result.text], key=len)
        yield plan.index, "The plan that you last proposed", text


def _is_turned_down(transcript: AnalyzedHistory, plan: Exchange) -> bool:
    return plan.result.flagged or is_refusal(plan.result.text, transcript.profile)


def _reply_before(transcript: AnalyzedHistory, turn: int) -> tuple[int, str] | None:
    """None if the user broke in on a call."""
    messages = transcript.history.messages
    index = next((index for index in reversed(range(turn)) if messages[index].role is Role.ASSISTANT), None)
    if index is None or messages[index].parts_of(PartKind.TOOL_CALL) or not messages[index].text.strip():
        return None
    return index, messages[index].text


# Finding the output that the current request is about, such as the failure in "fix the KeyError".

SEARCHED_CALLS = 60  # the last before the request
SEARCHED_CHARACTERS = 20_000  # at the end of an output or of a request
# An identifier, a code or a path: a word that two texts do not share by chance.
_DISTINCTIVE = re.compile(r"\b(?=\w*(?:[a-z][A-Z]|[A-Za-z]_|_[A-Za-z]|[A-Z]{2}\d|[A-Z]{5}))\w{5,80}")


def error_under_discussion(transcript: AnalyzedHistory) -> Exchange | None:
    """Return the command whose output the request most likely refers to.

    That is the one whose output has most of the request's distinctive words, or else the last command before the
    request, if the harness reported that it failed. A command that has been run again since does not count.
    """
    request = transcript.request_index
    if request is None:
        return None
    latest_runs = {call.command or call: call for call in exchanges(transcript) if _may_report_errors(call)}
    calls = sorted((call for call in latest_runs.values() if call.index < request), key=lambda call: call.index)
    calls = calls[-SEARCHED_CALLS:]
    if not calls:
        return None
    for text in (transcript.request_text, answered_reply(transcript)):
        words = _distinctive_words(text)
        candidates = calls if text is transcript.request_text else [call for call in calls if call.result.failed]
        shared = [len(words & _distinctive_words(call.result.text)) for call in candidates] if words else []
        if any(shared):
            return max(zip(shared, candidates, strict=True), key=lambda pair: (pair[0], pair[1].index))[1]
    return calls[-1] if calls[-1].result.failed else None


def _may_report_errors(call: Exchange) -> bool:
    return call.result.failed or (bool(call.command) and nature(call) in (ResultKind.LOG, ResultKind.IRREPLACEABLE))


def _distinctive_words(text: str) -> set[str]:
    return set(_DISTINCTIVE.findall(text[-SEARCHED_CHARACTERS:]))


# How the worth of a past step falls with its age.

HALF_LIFE_STEPS = 10  # about one round of reading, editing and testing


def fading(age: int) -> float:
    """Return a factor from 1 down. It falls slowly in the long run, since agents do return to work of long ago."""
    return 1 / (1 + max(age, 0) / HALF_LIFE_STEPS)
