"""A log's calls, as Onward would have read them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onward.agent_logs.log import Log, LoggedCall, LoggedThread, Node
from onward.agents import Agents
from onward.core.call import Call, Thread
from onward.core.clues import clues_of
from onward.dialects.base import Dialect
from onward.dialects.envelope import split
from onward.dialects.request import read
from onward.dialects.usage import Usage
from onward.dialects.wire import BadRequest, Unreadable, dumps
from onward.money.prices import Prices
from onward.transcript.history import History
from onward.transcript.message import Count, Message, Role
from onward.transcript.tokens import RATIO_RANGE

# A prompt was shortened on its way if it fell by this many tokens while the history only grew, and the provider counted
# less than this share of the history's plain text. A provider that drops old reasoning still counts all of that text.
MIN_SHORTENING_TOKENS = 2000
MAX_SHORTENED_SHARE = 0.75


@dataclass(slots=True)
class Step:
    logged: LoggedCall
    call: Call
    usage: Usage  # the log's, or an estimate where it has none
    scale: float  # the provider's tokens for each of ours
    history_tokens: int  # the prompt, or an earlier one that it extends if larger: a provider may drop old reasoning
    was_shortened: bool  # the provider received much less than the log's history


def steps(log: Log, thread: LoggedThread, agents: Agents, count: Count, prices: Prices) -> Iterator[Step]:
    first = _first_call(log, thread, agents, count)
    path, history, scale, before, peak = list[Node](), History(), 1.0, 0, 0
    fixed = first.fixed_tokens if log.first_body else None  # no agent's log holds its system prompt and tools
    for logged in thread.calls:
        new, node = [], logged.history
        while node and not (node.depth < len(path) and path[node.depth] is node):
            new.append(node)
            node = node.parent
        kept = node.depth + 1 if node else 0
        has_only_grown = 0 < len(path) == kept
        path[kept:] = new[::-1]
        history = history.extended(kept, [_message(log.dialect, each, count) for each in path[kept:]])
        counted, usage = history.sums[-1].tokens, logged.usage
        if usage.prompt:
            fixed = max(0, usage.prompt - counted) if fixed is None else fixed
            scale = min(max((usage.prompt - fixed) / max(counted, 1), RATIO_RANGE[0]), RATIO_RANGE[1])
        else:
            usage = prices.usage((fixed or 0) + int(scale * counted), before)
        peak = max(peak, usage.prompt) if has_only_grown else usage.prompt
        call = replace(first, history=history, at=logged.at, fixed_tokens=fixed or 0)
        has_fallen = has_only_grown and 0 < logged.usage.prompt <= before - MIN_SHORTENING_TOKENS
        lacks_text = usage.prompt - call.fixed_tokens < MAX_SHORTENED_SHARE * history.sums[-1].plain
        yield Step(logged, call, usage, scale, peak, was_shortened=has_fallen and lacks_text)
        before = usage.prompt


def _first_call(log: Log, thread: LoggedThread, agents: Agents, count: Count) -> Call:
    """What all the calls of a thread share."""
    if not log.first_body:
        own = Thread(thread.name, thread.purpose)
        return Call(history=History(), profile=agents.named(log.agent), count=count, at=0, thread=own)
    request = read(log.dialect, split(log.first_body, log.dialect.key, len(log.first_body)), count)
    return Call(
        history=request.history,
        profile=agents.profile(clues_of(request)),
        count=count,
        at=0,
        tools=request.tools,
        fixed_tokens=request.fixed_tokens,
        cap=log.dialect.cap(request.envelope),
    )


def _message(dialect: Dialect, node: Node, count: Count) -> Message:
    try:
        return dialect.read(dumps(node.item), count)
    except (Unreadable, BadRequest, RecursionError):  # its size is in the log's usage all the same
        return Message(Role.USER, ())
