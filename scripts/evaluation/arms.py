"""The three ways to send a history to a model: whole, truncated to the window, or through Onward."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import httpx
from anyio.from_thread import start_blocking_portal

from evaluation.bill import Bill
from evaluation.client import ChatClient, Model, ModelReply, Refusal, shared_ssl_context
from evaluation.conversations import Conversation, message_tokens
from onward.adapters.usage import Usage
from onward.costs.prices import Prices
from onward.json_codec import JsonObject
from onward.library.options import parse_keyword_settings
from onward.server.runner import bind_listener, listener_url, run_server
from onward.upstream.address import Address

TRUNCATION_MARGIN = 0.02  # Truncation leaves this share of the window free, for the error of its count.
OVERFLOW_CORRECTION = 1.15  # After a context error, truncation takes its count to be this many times too low.
MAX_OVERFLOW_RETRIES = 5  # That is enough to halve the prompt.
CUT_PROMPT_SHARE = 0.75  # A prompt that stopped growing was cut if it is also below this share of its estimate.
POLL_SECONDS = 0.1  # How often to check whether Onward's last summary has ended.


class ArmName(StrEnum):
    """The arms, in the order in which they run."""

    FULL = "full"
    TRUNCATED = "truncated"
    ONWARD = "onward"


@dataclass(frozen=True, slots=True)
class Experiment:
    """All that the arms have in common.

    Attributes:
        window: The context window to which truncation and Onward are held.
        onward_settings: Further settings for Onward, by name.
    """

    model: Model
    window: int
    prices: Prices
    onward_settings: Mapping[str, object]
    api_key: str = field(repr=False)

    @property
    def prompt_limit(self) -> int:
        """The tokens that the window leaves for a prompt."""
        return self.window - self.model.max_output_tokens


class Arm:
    """Sends the histories of one conversation as they are, and adds each call to a bill."""

    def __init__(self, client: ChatClient, experiment: Experiment, conversation: Conversation, bill: Bill) -> None:
        self._client = client
        self._experiment = experiment
        self._conversation = conversation
        self._bill = bill

    def send(self, history: list[JsonObject]) -> ModelReply:
        """Return the reply to a history that starts with its system prompt. Raises `Refusal` and `RunError`."""
        self._bill.calls += 1
        reply = self._client.complete(history, self._conversation.tools)
        usage = reply.usage
        if usage is None:
            self._bill.estimated_calls += 1
            # Onward's header has the size of what it sent on, which may be less than the history.
            prompt = int(reply.headers.get("x-onward-view-tokens", 0)) or self._estimate_prompt(history)
            usage = Usage(prompt=prompt, output=message_tokens(reply.message))
        self._bill.add_usage(usage, self._experiment.prices)
        self._bill.largest_prompt = max(self._bill.largest_prompt, usage.prompt)
        return reply

    def _estimate_prompt(self, history: list[JsonObject]) -> int:
        return self._conversation.fixed_tokens + sum(map(message_tokens, history[1:]))


class FullHistoryArm(Arm):
    """Sends the whole history, and checks that the upstream reads all of it."""

    _previous_prompt_tokens = 0

    def send(self, history: list[JsonObject]) -> ModelReply:
        """Return the reply, or raise `Refusal` if the upstream cut the prompt without an error, as Ollama does."""
        reply = super().send(history)
        if reply.usage:
            counted = reply.usage.prompt
            estimated = self._estimate_prompt(history)
            if counted <= self._previous_prompt_tokens and counted < CUT_PROMPT_SHARE * estimated:
                message = f"The upstream read only {counted:,} of about {estimated:,} tokens."
                raise Refusal(message, is_too_long=True)
            self._previous_prompt_tokens = counted
        return reply


class TruncationArm(Arm):
    """Drops the oldest messages until the prompt fits the window, going by the provider's own token counts."""

    _scale = 1.0  # The provider's count of the last prompt, divided by the estimate.

    def send(self, history: list[JsonObject]) -> ModelReply:
        """Return the reply to as much of the history as fits. After a context error, less is sent."""
        for _ in range(MAX_OVERFLOW_RETRIES):
            try:
                return self._send_newest(history)
            except Refusal as refusal:
                if not refusal.is_too_long:
                    raise
                self._scale *= OVERFLOW_CORRECTION
        return self._send_newest(history)

    def _send_newest(self, history: list[JsonObject]) -> ModelReply:
        limit = int(self._experiment.prompt_limit * (1 - TRUNCATION_MARGIN) / self._scale)
        kept = truncate(history, limit - self._conversation.fixed_tokens)
        reply = super().send(kept)
        if reply.usage:
            self._scale = reply.usage.prompt / self._estimate_prompt(kept)
        return reply


def truncate(history: list[JsonObject], max_tokens: int) -> list[JsonObject]:
    """Return the system prompt and the newest messages that fit in `max_tokens`, or else the last step.

    No tool result is parted from its call. Some APIs want the user to speak first, so a cut in the middle of a turn
    keeps the user's message that began the turn.
    """
    system, *messages = history
    sizes = list(map(message_tokens, messages))
    remaining = sum(sizes)
    kept = messages
    turn_start = 0
    for index, message in enumerate(messages):
        if message["role"] == "user":
            turn_start = index
        if message["role"] != "tool":
            opening = [turn_start] if index > turn_start else []
            kept = [messages[position] for position in opening] + messages[index:]
            if remaining + sum(sizes[position] for position in opening) <= max_tokens:
                break
        remaining -= sizes[index]
    return [system, *kept]


@contextlib.contextmanager
def open_arm(name: ArmName, experiment: Experiment, conversation: Conversation, bill: Bill) -> Iterator[Arm]:
    """Give an arm for one conversation. The bill is complete when the block has ended, however it ends."""
    with contextlib.ExitStack() as stack:
        via = stack.enter_context(_run_onward(experiment, bill)) if name is ArmName.ONWARD else None
        client = stack.enter_context(ChatClient(experiment.model, experiment.api_key, via))
        arm_class = {ArmName.FULL: FullHistoryArm, ArmName.TRUNCATED: TruncationArm, ArmName.ONWARD: Arm}[name]
        yield arm_class(client, experiment, conversation, bill)


@contextlib.contextmanager
def _run_onward(experiment: Experiment, bill: Bill) -> Iterator[Address]:
    """Run a new proxy with an empty store, and afterwards add the calls that it made by itself to the bill."""
    upstream = experiment.model.upstream
    admin_token = secrets.token_urlsafe()
    keywords = {
        "upstream": f"{upstream}?{upstream.query}",
        "context_window": experiment.window,
        "port": 0,
        "store": ":memory:",
        "admin_token": admin_token,
    }
    settings = parse_keyword_settings({**keywords, **experiment.onward_settings})
    with (
        bind_listener(settings) as listener,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(run_server(settings, listener)) as server,
        httpx.Client(
            base_url=f"{listener_url(listener)}/onward/",
            headers={"X-Onward-Token": admin_token},
            verify=shared_ssl_context(),
            trust_env=False,
        ) as api,
    ):
        try:
            yield Address.parse(listener_url(listener))
            # A summary that the last calls started will be charged for. Onward's own time limit ends this wait.
            while portal.call(lambda: server.engine.summary_jobs.in_flight):
                time.sleep(POLL_SECONDS)
        finally:
            portal.call(server.engine.summary_jobs.cancel)
            for session in _read_pages(api, "sessions", "sessions"):
                _bill_session(api, f"sessions/{session['id']}", experiment.prices, bill)


def _bill_session(api: httpx.Client, route: str, prices: Prices, bill: Bill) -> None:
    """Add a session's summary calls and retries, which the client did not see, and count its prunes and compactions."""
    totals = api.get(route).raise_for_status().json()["totals"]
    bill.prunes += totals["prunes"]
    bill.compactions += totals["compactions"]
    bill.failed_summaries += totals["failed_summaries"]
    for event in _read_pages(api, f"{route}/events", "events"):
        if event["kind"] == "call":
            bill.calls += max(event["attempts"] - 1, 0)
        elif event["kind"] == "summary":
            bill.calls += event["attempts"]
            bill.summary_calls += event["attempts"]
            usage = Usage(
                prompt=event["prompt_tokens"],
                cached=event["cached_tokens"],
                output=event["output_tokens"],
                written=event["written_tokens"],
                written_long=event["written_long_tokens"],
                dollars=event["stated_dollars"] or None,
            )
            if usage.prompt:
                bill.add_usage(usage, prices)
            elif event["attempts"]:
                bill.unmetered_summaries += 1


def _read_pages(api: httpx.Client, route: str, key: str) -> Iterator[JsonObject]:
    parameters: dict[str, str] = {}
    while True:
        page = api.get(route, params=parameters).raise_for_status().json()
        yield from page[key]
        if page["next"] is None:
            return
        parameters = {"cursor": page["next"]}
