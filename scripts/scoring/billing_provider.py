"""A scripted provider for the Messages and Responses APIs, whose prompt cache expires and has prices.

As at Anthropic, a Messages request is cached only at its `cache_control` breakpoints, finds an entry only a few blocks
before a breakpoint, and pays a premium to write. As at OpenAI, every prefix of a Responses request is cached at no
premium. A hit renews an entry. Time is simulated: the replay sets `now`.
"""

from __future__ import annotations

import asyncio
import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import orjson
from aiohttp import web

from onward.json_codec import JsonObject, try_decode_strict
from scoring.chat_provider import AGENT_MARK, refuse
from scoring.messages import MESSAGE_FRAME_TOKENS, count_tokens, find_names, remove_spaces
from scoring.native_requests import RESPONSES_AGENT_MARK
from scoring.needs import find_lines
from scoring.prices import CACHE_READ_PRICE, CACHE_WRITE_PRICES, LONG_CACHE_SECONDS, OUTPUT_PRICE, SHORT_CACHE_SECONDS
from scoring.recording import NativeApi, Timeline
from scoring.stand_ins import write_summary
from scoring.tally import Tally

# This is the hidden reasoning that one character of a signature stands for, fitted to the public sessions' usage.
TOKENS_PER_SIGNATURE_CHARACTER = 0.29
# These are Anthropic's limits on how far back a breakpoint finds an entry, and on the breakpoints of a request.
LOOK_BACK_BLOCKS = 20
MAX_BREAKPOINTS = 4
SUMMARY_TOKENS = 2500
SUMMARY_SECONDS = 45
MAX_REFRESH_TOKENS = 64  # A proxy's own call with no higher output limit only refreshes the cache, and takes no time.
FIXED_BLOCKS = 2  # A prompt opens with one block for the model and tools, and one for the system prompt.
CACHED_BLOCKS = 1 << 14  # Every call repeats the history, so this must hold all the blocks of a long session.

_FIELDS_WITHOUT_TEXT = {"type", "role", "id", "call_id", "tool_use_id", "signature", "cache_control", "data"}


@dataclass
class PromptBlock:
    """One content block or item of a prompt.

    Attributes:
        text: What a model would read in the block.
        hidden_tokens: The size of the reasoning that the block's signature stands for.
        digest: A hash of the block without its cache breakpoint.
    """

    text: str
    hidden_tokens: int
    digest: bytes

    @functools.cached_property
    def tokens(self) -> int:
        """The block's o200k tokens, with its framing."""
        return MESSAGE_FRAME_TOKENS + count_tokens(self.text)

    @functools.cached_property
    def text_without_spaces(self) -> str:
        """The text in the form in which it is searched."""
        return remove_spaces(self.text)

    @functools.cached_property
    def lines_and_names(self) -> set[str]:
        """The lines and the names in the text."""
        return find_lines(self.text).union(find_names(self.text))


@dataclass(frozen=True, slots=True)
class _PromptUsage:
    """The tokens of a prompt: all of them, those read from the cache, and by lifetime those written to it."""

    total: int
    read: int
    written: dict[int, int] = field(default_factory=dict)

    @property
    def uncached(self) -> int:
        return self.total - self.read - sum(self.written.values())

    @property
    def cost(self) -> float:
        write_cost = sum(CACHE_WRITE_PRICES[lifetime] * tokens for lifetime, tokens in self.written.items())
        return self.uncached + CACHE_READ_PRICE * self.read + write_cost


class BillingProvider:
    """The provider's state during one session.

    Attributes:
        tally: The bill, and the counts of summaries and of refused requests.
        now: The simulated time, in seconds from the session's start.
        last_request_at: When the latest valid request arrived.
        summaries_due_at: When the summaries that are under way will be finished.
        view: The prompt of the agent's current call, or empty if none has been answered.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.tally = Tally()
        self.now = 0
        self.last_request_at = 0
        self.summaries_due_at = 0
        self.view: list[PromptBlock] = []
        self._timeline = timeline
        self._reply: list[JsonObject] = []
        self._reply_tokens = 0
        self._pending_summaries: list[asyncio.Event] = []
        self._expiry_by_prefix: dict[bytes, int] = {}

    @property
    def routes(self) -> list[web.RouteDef]:
        """The routes to serve."""
        return [web.post(f"/v1/{self._timeline.api}", self._answer)]

    @property
    def is_summarising(self) -> bool:
        """Whether a summary is under way."""
        return bool(self._pending_summaries)

    def expect_call(self, reply: list[JsonObject], output_tokens: int) -> None:
        """Set the reply to the agent's next call."""
        self.view = []
        self._reply = reply
        self._reply_tokens = output_tokens

    def advance_to(self, second: int) -> None:
        """Move the time forward, and finish the summaries if they are due."""
        self.now = max(self.now, second)
        while self._pending_summaries and self.now >= self.summaries_due_at:
            self._pending_summaries.pop().set()

    async def _answer(self, request: web.Request) -> web.Response:
        body = orjson.loads(await request.read())
        raw_blocks = flatten_request(self._timeline.api, body)
        breakpoints = _find_breakpoints(raw_blocks)
        if not _are_tool_calls_paired(raw_blocks) or len(breakpoints) > MAX_BREAKPOINTS:
            self.tally.add(invalid=1)
            return refuse("Unpaired tool calls, or too many cache breakpoints.")
        blocks = [read_block(block) for block in raw_blocks]
        sizes = list(accumulate(round(block.tokens * self._timeline.skew) + block.hidden_tokens for block in blocks))
        if sizes[-1] > self._timeline.window:
            self.tally.add(overflow=1)
            return refuse(f"prompt is too long: {sizes[-1]} tokens > {self._timeline.window} maximum")

        self.last_request_at = self.now
        prefixes = list(accumulate((block.digest for block in blocks), _chain_hashes))
        if self._timeline.api is NativeApi.MESSAGES:
            usage = self._use_breakpoint_cache(prefixes, sizes, breakpoints)
        else:
            usage = self._use_prefix_cache(prefixes, sizes)
        if AGENT_MARK in body.get("stop_sequences", ()) or body.get("text") == RESPONSES_AGENT_MARK:
            self.view = blocks
            self.tally.add(sent_tokens=usage.total, cached_tokens=usage.read)
            return self._bill_and_reply(self._reply, usage, self._reply_tokens)

        text = await self._write_for_proxy(
            blocks, body.get("max_tokens", body.get("max_output_tokens", SUMMARY_TOKENS))
        )
        content: JsonObject = {"type": "text", "text": text}
        if self._timeline.api is NativeApi.RESPONSES:
            content = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        return self._bill_and_reply([content], usage, round(count_tokens(text) * self._timeline.skew))

    def _is_cached(self, prefix: bytes) -> bool:
        return self._expiry_by_prefix.get(prefix, -1) >= self.now

    def _keep(self, prefix: bytes, lifetime: int) -> None:
        self._expiry_by_prefix[prefix] = max(self._expiry_by_prefix.get(prefix, 0), self.now + lifetime)

    def _use_prefix_cache(self, prefixes: Sequence[bytes], sizes: Sequence[int]) -> _PromptUsage:
        read = 0
        for prefix, size in zip(prefixes, sizes, strict=True):
            if self._is_cached(prefix):
                read = size
            self._keep(prefix, self._timeline.cache_seconds)
        return _PromptUsage(sizes[-1], read)

    def _use_breakpoint_cache(
        self, prefixes: Sequence[bytes], sizes: Sequence[int], breakpoints: dict[int, int]
    ) -> _PromptUsage:
        read = 0
        for position, lifetime in breakpoints.items():
            for candidate in range(position, max(-1, position - LOOK_BACK_BLOCKS), -1):
                if self._is_cached(prefixes[candidate]):
                    read = max(read, sizes[candidate])
                    self._keep(prefixes[candidate], lifetime)
                    break
        written = dict.fromkeys(CACHE_WRITE_PRICES, 0)
        for position, lifetime in breakpoints.items():
            written[lifetime] += max(0, sizes[position] - read - sum(written.values()))
            self._keep(prefixes[position], lifetime)
        return _PromptUsage(sizes[-1], read, written)

    async def _write_for_proxy(self, blocks: Sequence[PromptBlock], output_limit: int) -> str:
        """Return the text that answers a call of the proxy's own, after the time that writing it takes."""
        if output_limit <= MAX_REFRESH_TOKENS:
            return "."
        self.tally.add(summaries=1)
        self.summaries_due_at = self.now + SUMMARY_SECONDS
        is_due = asyncio.Event()
        self._pending_summaries.append(is_due)
        await is_due.wait()
        messages = [{"role": "user", "content": block.text} for block in blocks[FIXED_BLOCKS:]]
        return write_summary(messages, min(output_limit, SUMMARY_TOKENS))

    def _bill_and_reply(self, content: list[JsonObject], prompt: _PromptUsage, output_tokens: int) -> web.Response:
        self.tally.add(bill=prompt.cost + OUTPUT_PRICE * output_tokens)
        if self._timeline.api is NativeApi.RESPONSES:
            usage = {
                "input_tokens": prompt.total,
                "input_tokens_details": {"cached_tokens": prompt.read},
                "output_tokens": output_tokens,
            }
            return web.json_response({"object": "response", "status": "completed", "output": content, "usage": usage})
        usage = {
            "input_tokens": prompt.uncached,
            "cache_read_input_tokens": prompt.read,
            "cache_creation_input_tokens": sum(prompt.written.values()),
            "cache_creation": {
                "ephemeral_5m_input_tokens": prompt.written[SHORT_CACHE_SECONDS],
                "ephemeral_1h_input_tokens": prompt.written[LONG_CACHE_SECONDS],
            },
            "output_tokens": output_tokens,
        }
        reply = {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage}
        return web.json_response(reply)


def flatten_request(api: NativeApi, body: JsonObject) -> list[JsonObject]:
    """Return a request's prompt as one list of blocks, in the order in which the provider caches them."""
    head = {"model": body["model"], "tools": orjson.dumps(body.get("tools", [])).decode()}
    if api is NativeApi.RESPONSES:
        items = body["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        return [head, {"text": body.get("instructions") or ""}, *items]

    blocks = [head, *_as_blocks(body.get("system", []))]
    for message in body["messages"]:
        blocks += [block | {"role": message["role"]} for block in _as_blocks(message["content"])]
    if "cache_control" in body:  # This asks for a breakpoint on the last block.
        blocks[-1] = blocks[-1] | {"cache_control": body["cache_control"]}
    return blocks


def read_block(block: JsonObject) -> PromptBlock:
    """Return the text, the size and the hash of one of the blocks from `flatten_request`."""
    content = {name: value for name, value in block.items() if name != "cache_control"}
    return _read_encoded_block(orjson.dumps(content, option=orjson.OPT_SORT_KEYS))


@functools.lru_cache(maxsize=CACHED_BLOCKS)
def _read_encoded_block(encoded: bytes) -> PromptBlock:
    block = orjson.loads(encoded)
    hidden_tokens = round(TOKENS_PER_SIGNATURE_CHARACTER * len(block.get("signature", "")))
    return PromptBlock("\n".join(_readable_strings(block)), hidden_tokens, hashlib.sha256(encoded).digest())


def _readable_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for member in value:
            yield from _readable_strings(member)
    elif isinstance(value, dict):
        for name, member in value.items():
            if name == "arguments" and isinstance(member, str):
                decoded = try_decode_strict(member)
                yield from _readable_strings(member if decoded is None else decoded)
            elif name not in _FIELDS_WITHOUT_TEXT:
                yield from _readable_strings(member)


def _as_blocks(content: str | list[JsonObject]) -> list[JsonObject]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _chain_hashes(prefix_hash: bytes, digest: bytes) -> bytes:
    return hashlib.sha256(prefix_hash + digest).digest()


def _find_breakpoints(blocks: Sequence[JsonObject]) -> dict[int, int]:
    """Return the lifetime that each cache breakpoint asks for, by the position of its block."""
    return {
        position: LONG_CACHE_SECONDS if block["cache_control"].get("ttl") == "1h" else SHORT_CACHE_SECONDS
        for position, block in enumerate(blocks)
        if "cache_control" in block
    }


def _are_tool_calls_paired(blocks: Sequence[JsonObject]) -> bool:
    call_ids = []
    result_ids = []
    for block in blocks:
        if block.get("type") in ("tool_use", "function_call"):
            call_ids.append(block.get("call_id") or block["id"])
        elif block.get("type") in ("tool_result", "function_call_output"):
            result_ids.append(block.get("call_id") or block["tool_use_id"])
    return sorted(call_ids) == sorted(result_ids)
