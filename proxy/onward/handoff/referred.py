"""What the current request refers to. "Fix 2 and 3" means nothing without the reply that it answers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from onward.agents.tools import Does
from onward.transcript.control_tags import defuse_copy
from onward.transcript.exchanges import exchanges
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
_ACCEPTED = re.compile(r"(?i)\b(?:approved|accepted)\b")
_PLAN = re.compile(r"<proposed_plan>|^[#* ]{0,8}Plan[:*]{0,3}$", re.M)


def referred(transcript: Transcript, cut: int, limit: int) -> dict[int, str]:
    """By message, of what lies before `cut`: the reply that was answered, and the plan or list under discussion."""
    found = {index: (label, text) for index, label, text in _found(transcript) if index < cut}
    texts = {index: defuse_copy(redact(text), transcript.profile.marks) for index, (_, text) in sorted(found.items())}
    cap = level([transcript.count(text) for text in texts.values()], limit - LABEL_TOKENS * len(texts))
    quoted = ((index, shortened(text, cap, transcript.count)) for index, text in texts.items())
    return {index: f"{found[index][0]}{cited(transcript, index, ' ({})')}:\n{text}" for index, text in quoted if text}


def shortened(reply: str, limit: int, count: Count) -> str:
    return shorten_list(reply, limit, count) if is_list(reply) else shorten(reply, limit, count, is_sparing=True)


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
            yield reply[0], "The last list that you put to the user", reply[1]
        if has_list or len(provenance[turn].words) > ASIDE_CHARS:
            break
    plans = [
        each for each in exchanges(transcript, turns[0]) if each.shape.does is Does.PLAN and not each.result.refused
    ]
    for plan in plans[-1:]:  # some clients pass the plan in the call, and some give it back in the result
        text = max([*strings(argument(plan.shape, plan.call.arguments)), plan.result.text], key=len)
        is_accepted = _ACCEPTED.search(plan.result.text, 0, ASIDE_CHARS) and not plan.result.says_no
        yield plan.index, "The plan that the user accepted" if is_accepted else "The plan that you last proposed", text


def _reply_before(transcript: Transcript, turn: int) -> tuple[int, str] | None:
    """None if the user broke in on a call."""
    messages = transcript.history.messages
    index = next((index for index in reversed(range(turn)) if messages[index].role is Role.ASSISTANT), None)
    if index is None or messages[index].of(Kind.CALL) or not messages[index].text.strip():
        return None
    return index, messages[index].text
