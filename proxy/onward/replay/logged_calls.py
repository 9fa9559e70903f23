"""A log's calls, as Onward would have read them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onward.adapters.base import Adapter
from onward.adapters.envelope import split_body
from onward.adapters.request import parse_request
from onward.adapters.usage import Usage
from onward.agent_logs.log import LoggedCall, LoggedThread, MessageNode, SessionLog
from onward.agents import ProfileRegistry
from onward.core.call import Call, Thread
from onward.core.clients.identification import fingerprint_request
from onward.costs.prices import Prices
from onward.errors import BadRequest, UnknownRequestShape
from onward.history.history import History
from onward.history.message import Message, Role, TokenCounter
from onward.history.tokens import RATIO_RANGE
from onward.json_codec import encode_json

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


def steps(
    log: SessionLog, thread: LoggedThread, agents: ProfileRegistry, count: TokenCounter, prices: Prices
) -> Iterator[Step]:
    first = _first_call(log, thread, agents, count)
    path, history, scale, before, peak = list[MessageNode](), History(), 1.0, 0, 0
    fixed = first.fixed_tokens if log.first_body else None  # no agent's log holds its system prompt and tools
    for logged in thread.calls:
        new, node = [], logged.history
        while node and not (node.depth < len(path) and path[node.depth] is node):
            new.append(node)
            node = node.parent
        kept = node.depth + 1 if node else 0
        has_only_grown = 0 < len(path) == kept
        path[kept:] = new[::-1]
        history = history.extended(kept, [_message(log.adapter, each, count) for each in path[kept:]])
        counted, usage = history.cumulative_sizes[-1].tokens, logged.usage
        if usage.prompt:
            fixed = max(0, usage.prompt - counted) if fixed is None else fixed
            scale = min(max((usage.prompt - fixed) / max(counted, 1), RATIO_RANGE[0]), RATIO_RANGE[1])
        else:
            usage = prices.usage((fixed or 0) + int(scale * counted), before)
        peak = max(peak, usage.prompt) if has_only_grown else usage.prompt
        call = replace(first, history=history, received_at=logged.at, fixed_tokens=fixed or 0)
        has_fallen = has_only_grown and 0 < logged.usage.prompt <= before - MIN_SHORTENING_TOKENS
        lacks_text = usage.prompt - call.fixed_tokens < MAX_SHORTENED_SHARE * history.cumulative_sizes[-1].text_tokens
        yield Step(logged, call, usage, scale, peak, was_shortened=has_fallen and lacks_text)
        before = usage.prompt


def _first_call(log: SessionLog, thread: LoggedThread, agents: ProfileRegistry, count: TokenCounter) -> Call:
    """What all the calls of a thread share."""
    if not log.first_body:
        own = Thread(thread.name, thread.purpose)
        return Call(history=History(), profile=agents.by_name(log.agent), count_tokens=count, received_at=0, thread=own)
    request = parse_request(
        log.adapter, split_body(log.first_body, log.adapter.messages_field, len(log.first_body)), count
    )
    return Call(
        history=request.history,
        profile=agents.detect(fingerprint_request(request)),
        count_tokens=count,
        received_at=0,
        tool_names=request.tool_names,
        fixed_tokens=request.fixed_tokens,
        max_output_tokens=log.adapter.max_output_tokens(request.envelope),
    )


def _message(dialect: Adapter, node: MessageNode, count: TokenCounter) -> Message:
    try:
        return dialect.read_message(encode_json(node.item), count)
    except (UnknownRequestShape, BadRequest, RecursionError):  # its size is in the log's usage all the same
        return Message(Role.USER, ())
