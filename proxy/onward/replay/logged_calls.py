"""Turns the calls in a log into the requests that Onward would have received.

A log gives each call's messages and usage, but not its bytes. An agent's log also lacks the system prompt and the
tools. Their size is inferred from the first call: it is what the provider counted beyond the messages.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from onward.adapters import CHAT, MESSAGES
from onward.adapters.base import Adapter
from onward.adapters.request import parse_body
from onward.adapters.usage import Usage
from onward.agent_logs.log import LoggedCall, LoggedThread, MessageNode, SessionLog
from onward.agents import ProfileRegistry
from onward.agents.detection import compaction_threshold
from onward.core.budget import Window
from onward.core.call import Thread
from onward.core.clients.identification import fingerprint_request
from onward.costs.prices import LONG_CACHE_SECONDS, PriceList, Prices
from onward.costs.simulation import SimulatedClient, SimulatedRequest
from onward.errors import BadRequest, UnknownRequestShape
from onward.history.history import History
from onward.history.message import Message, Role, TokenCounter
from onward.history.tokens import RATIO_RANGE
from onward.json_codec import encode_json

# A prompt was shortened on its way if it fell by this many tokens while the history only grew, and the provider counted
# less than this share of the history's plain text. A provider that drops old reasoning still counts all of that text.
MIN_SHORTENING_TOKENS = 2000
MAX_SHORTENED_SHARE = 0.75
MIN_LONG_WRITE_SHARE = 0.5  # An agent asked for the longer cache lifetime if more than this share of its writes had it.
MIN_CALLS_TO_JUDGE_CACHE = 2  # A first call never hits the cache.


@dataclass(slots=True)
class RebuiltCall:
    """A logged call, with its history parsed and its sizes worked out.

    Attributes:
        fixed_tokens: The size of the system prompt and the tools.
        usage: The log's usage, or an estimate where the log has none.
        scale: The provider's token count divided by Onward's.
        history_tokens: The size of the prompt, or of an earlier prompt that it extends if that was larger. A prompt can
            shrink because the provider drops old reasoning.
        was_shortened: Whether the provider received much less than the log's history.
    """

    logged: LoggedCall
    client: SimulatedClient
    history: History
    fixed_tokens: int
    usage: Usage
    scale: float
    history_tokens: int
    was_shortened: bool


def rebuild_calls(
    log: SessionLog, thread: LoggedThread, profiles: ProfileRegistry, count_tokens: TokenCounter, prices: Prices
) -> Iterator[RebuiltCall]:
    """Yield a thread's calls in order. `prices` serves to estimate the usage of calls for which the log has none."""
    client, fixed_tokens = _describe_client(log, thread, profiles, count_tokens)
    parser = _LogHistoryParser(log.adapter, count_tokens)
    scale = 1.0
    previous_prompt = 0
    peak_prompt = 0
    for logged in thread.calls:
        has_only_grown = parser.move_to(logged.history)
        size = parser.history.cumulative_sizes[-1]

        usage = logged.usage
        if usage.prompt:
            if fixed_tokens is None:
                fixed_tokens = max(0, usage.prompt - size.tokens)
            scale = _clamp_scale((usage.prompt - fixed_tokens) / max(size.tokens, 1))
        known_fixed_tokens = fixed_tokens or 0
        if not usage.prompt:
            usage = prices.expected_usage(known_fixed_tokens + int(scale * size.tokens), cached=previous_prompt)

        peak_prompt = max(peak_prompt, usage.prompt) if has_only_grown else usage.prompt
        has_fallen = has_only_grown and 0 < logged.usage.prompt <= previous_prompt - MIN_SHORTENING_TOKENS
        lacks_text = usage.prompt - known_fixed_tokens < MAX_SHORTENED_SHARE * size.text_tokens
        yield RebuiltCall(
            logged=logged,
            client=client,
            history=parser.history,
            fixed_tokens=known_fixed_tokens,
            usage=usage,
            scale=scale,
            history_tokens=peak_prompt,
            was_shortened=has_fallen and lacks_text,
        )
        previous_prompt = usage.prompt


def _describe_client(
    log: SessionLog, thread: LoggedThread, profiles: ProfileRegistry, count_tokens: TokenCounter
) -> tuple[SimulatedClient, int | None]:
    """Return what a thread's calls have in common, and the size of its system prompt and tools if the log has those."""
    if not log.first_body:
        return SimulatedClient(profiles.by_name(log.agent), count_tokens, Thread(thread.name, thread.purpose)), None
    request = parse_body(log.adapter, log.first_body, count_tokens)
    client = SimulatedClient(
        profile=profiles.detect(fingerprint_request(request)),
        count_tokens=count_tokens,
        tool_names=request.tool_names,
        max_output_tokens=request.max_output_tokens,
    )
    return client, request.fixed_tokens


def _clamp_scale(scale: float) -> float:
    lowest, highest = RATIO_RANGE
    return min(max(scale, lowest), highest)


class _LogHistoryParser:
    """Follows a log's tree of messages from call to call, and parses only the messages that each call adds.

    Attributes:
        history: The history of the latest call.
    """

    def __init__(self, adapter: Adapter, count_tokens: TokenCounter) -> None:
        self.history = History()
        self._adapter = adapter
        self._count_tokens = count_tokens
        self._path: list[MessageNode] = []  # The nodes from the tree's root to the latest call's last message.

    def move_to(self, last_message: MessageNode | None) -> bool:
        """Build the history that ends in this message, and return whether it extends the whole previous history."""
        new_nodes = []
        node = last_message
        while node and not self._is_on_path(node):
            new_nodes.append(node)
            node = node.parent
        new_nodes.reverse()
        shared_count = node.depth + 1 if node else 0
        has_only_grown = 0 < len(self._path) == shared_count
        self._path[shared_count:] = new_nodes
        self.history = self.history.extended(shared_count, [self._parse(new_node) for new_node in new_nodes])
        return has_only_grown

    def _is_on_path(self, node: MessageNode) -> bool:
        return node.depth < len(self._path) and self._path[node.depth] is node

    def _parse(self, node: MessageNode) -> Message:
        try:
            return self._adapter.read_message(encode_json(node.item), self._count_tokens)
        except (UnknownRequestShape, BadRequest, RecursionError):
            return Message(Role.USER, ())  # The message's size is still in the log's usage.


class RequestBuilder:
    """Adds to each call of one thread what its log does not state: its prices, its window and the agent's own limit."""

    def __init__(
        self,
        log: SessionLog,
        thread: LoggedThread,
        assumed_model: str | None,
        price_list: PriceList,
        find_window: Callable[[str, LoggedThread], Window],
    ) -> None:
        self._is_saved_request = bool(log.first_body)
        self._assumed_model = assumed_model
        self._price_list = price_list
        self._peak_prompt_tokens = thread.peak_prompt_tokens
        models = {self._model_for(call) for call in thread.calls}
        self._windows = {model: find_window(model, thread) for model in models}

        # The log's usage shows which cache, if any, the agent asked for.
        usages = [call.usage for call in thread.calls if call.usage.prompt]
        written = sum(usage.written for usage in usages)
        written_long = sum(usage.written_long for usage in usages)
        self._cache_seconds = LONG_CACHE_SECONDS if written_long > MIN_LONG_WRITE_SHARE * written else None
        self._has_cache = len(usages) < MIN_CALLS_TO_JUDGE_CACHE or any(usage.cached for usage in usages)
        # A provider that speaks Anthropic's API but reports no cache writes is priced as other providers are.
        self._adapter_name = CHAT.name if log.adapter is MESSAGES and not written else log.adapter.name

    def build(self, call: RebuiltCall) -> SimulatedRequest:
        """Return the request to simulate for a call."""
        model = self._model_for(call.logged)
        request = SimulatedRequest(
            client=call.client,
            history=call.history,
            received_at=call.logged.at,
            fixed_tokens=call.fixed_tokens,
            prices=self.find_prices(call.logged),
            model=model,
            window=self._windows[model],
        )
        compaction = call.client.profile.compaction
        if self._is_saved_request or not compaction or not compaction.window:
            return request
        # The agent's usual threshold is not applied to a thread that went past it, since the user must have moved it.
        if self._peak_prompt_tokens > (compaction_threshold(compaction, model, None) or 0) + compaction.reserve:
            return request
        return replace(request, client_limit=partial(compaction_threshold, compaction, model))

    def find_prices(self, call: LoggedCall) -> Prices:
        """Return the prices at a call's own time and service tier."""
        prices = self._price_list.lookup(
            self._model_for(call), "", self._adapter_name, self._cache_seconds, at=call.at, tier=call.usage.tier
        )
        return prices if self._has_cache else prices.without_cache()

    def _model_for(self, call: LoggedCall) -> str:
        return self._assumed_model or call.model
