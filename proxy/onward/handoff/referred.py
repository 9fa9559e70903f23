"""What the current request refers to. "Fix 2 and 3" means nothing without the reply that it answers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from onward.agents.tools import Does
from onward.transcript.answers import is_refusal
from onward.transcript.control_tags import defuse_copy
from onward.transcript.exchanges import Exchange, exchanges
from onward.transcript.files import words_in
from onward.transcript.message import Count, Kind, Role
from onward.transcript.secrets import redact
from onward.transcript.text import ITEM, level, shorten, shorten_list
from onward.transcript.tool_calls import argument, strings
from onward.transcript.transcript import Transcript
from onward.transcript.way_back import cited

SHORT_CHARS = 600  # a request of a few sentences leans on what was said before it
ASIDE_CHARS = 120  # a turn this brief leaves the matter under discussion as it was
TURNS_BACK = 4  # a plan is agreed within a few short turns: "why?", "drop the third", "go"
LABEL_TOKENS = 16
_PLAN = re.compile(r"<proposed_plan>|^[#* ]{0,8}Plan[:*]{0,3}$", re.M)


def referred(transcript: Transcript, cut: int, limit: int) -> dict[int, str]:
    """By message, of what lies before `cut`: the reply that was answered, and the plan or list under discussion."""
    found = {index: (label, text) for index, label, text in _found(transcript) if index < cut}
    texts = {index: defuse_copy(redact(text), transcript.profile.marks) for index, (_, text) in sorted(found.items())}
    cap = level([transcript.count(text) for text in texts.values()], limit - LABEL_TOKENS * len(texts))
    quoted = (
        (index, shortened(text, cap, transcript.count, cited(transcript, index))) for index, text in texts.items()
    )
    labelled = {}
    for index, text in quoted:
        label = found[index][0] + cited(transcript, index, " ({})") + ("" if text == texts[index] else ", shortened")
        if text:
            labelled[index] = f"{label}:\n{text}"
    return labelled


def answered_reply(transcript: Transcript) -> str:
    """Return the assistant's reply that the current request answers, if there is one."""
    reply = None if transcript.request is None else _reply_before(transcript, transcript.request)
    return reply[1] if reply else ""


def words_under_discussion(transcript: Transcript) -> set[str]:
    """Return the words of the current request and of the reply that it answers, among which files may be named."""
    return words_in(f"{transcript.request_text}\n{answered_reply(transcript)}")


def shortened(reply: str, limit: int, count: Count, source: str, is_for_user: bool = True) -> str:
    """Return a reply within `limit` tokens. A list for the user, who may name its items, keeps the start of each."""
    if is_for_user and is_list(reply):
        return shorten_list(reply, limit, count, source)
    return shorten(reply, limit, count, is_sparing=True, source=source)


def is_list(text: str) -> bool:
    return bool(_PLAN.search(text)) or len(ITEM.findall(text)) > 1


def _found(transcript: Transcript) -> Iterator[tuple[int, str, str]]:
    if transcript.request is None:
        return
    provenance = transcript.provenance
    spoken = (index for index in reversed(range(len(provenance))) if provenance[index].words)
    if (latest := next(spoken, transcript.request)) > transcript.request and (
        reply := _reply_before(transcript, latest)
    ):
        yield reply[0], "Your reply before the user's last words", reply[1]
    turns = [index for index in range(transcript.request + 1) if provenance[index].is_request][-TURNS_BACK:]
    for turn in reversed(turns):
        is_short, reply = len(provenance[turn].words) <= SHORT_CHARS, _reply_before(transcript, turn)
        has_list = reply is not None and is_list(reply[1])
        if reply and turn == transcript.request and (is_short or has_list):
            yield reply[0], "Your reply that the current request answers", reply[1]
        elif reply and has_list and is_short:
            yield reply[0], "A list that you put to the user a little earlier", reply[1]
        if has_list or len(provenance[turn].words) > ASIDE_CHARS:
            break
    proposed = (each for each in exchanges(transcript, turns[0]) if each.shape.does is Does.PLAN)
    plans = [each for each in proposed if not _is_turned_down(transcript, each)]
    for plan in plans[-1:]:  # some clients pass the plan in the call, and some give it back in the result
        text = max([*strings(argument(plan.shape, plan.call.arguments)), plan.result.text], key=len)
        yield plan.index, "The plan that you last proposed", text


def _is_turned_down(transcript: Transcript, plan: Exchange) -> bool:
    return plan.result.flagged or is_refusal(plan.result.text, transcript.profile)


def _reply_before(transcript: Transcript, turn: int) -> tuple[int, str] | None:
    """None if the user broke in on a call."""
    messages = transcript.history.messages
    index = next((index for index in reversed(range(turn)) if messages[index].role is Role.ASSISTANT), None)
    if index is None or messages[index].of(Kind.CALL) or not messages[index].text.strip():
        return None
    return index, messages[index].text
