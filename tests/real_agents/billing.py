"""A scripted provider of the Messages API that has a prompt cache and bills each request.

A prefix is cached only at a `cache_control` mark. Nothing expires, because a trial is shorter than a cache's lifetime.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from itertools import accumulate

from tests.support import samples, wire
from tests.support.provider import Provider, ReceivedRequest
from tests.support.reply import Reply
from tests.support.wire import Json

LOOK_BACK_BLOCKS = 20  # how far before a mark Anthropic looks for a cached prefix
OWN_SUMMARY_REQUEST = "Your task is to create a detailed summary of"  # Claude Code's


@dataclass(frozen=True)
class Rates:
    """List prices, in dollars for a million tokens."""

    input: float
    cache_read: float
    cache_write: float
    output: float


@dataclass(frozen=True)
class Charge:
    """The tokens that one request was billed for. `prompt` includes `read` and `written`."""

    kind: str  # "call", "own summary" (the agent's) or "summary" (Onward's)
    prompt: int
    read: int
    written: int
    output: int

    def dollars(self, rates: Rates) -> float:
        plain = self.prompt - self.read - self.written
        cache = self.read * rates.cache_read + self.written * rates.cache_write
        return (plain * rates.input + cache + self.output * rates.output) / 1e6


@dataclass
class BillingProvider(Provider):
    summary_tokens: int = 2000  # the model writes as much for the agent as for Onward
    charges: list[Charge] = field(default_factory=list)
    _cached_prefixes: set[bytes] = field(default_factory=set)

    def count(self, body: Json) -> int:
        return sum(map(self._tokens, _blocks(body)))

    def _tokens(self, block: Json) -> int:
        return round(self.skew * (wire.FRAMING_TOKENS + wire.text_tokens(wire.text_of(block))))

    def _script(self, seen: ReceivedRequest) -> Reply:
        if _kind(seen) == "call":
            return super()._script(seen)
        return Reply(samples.summary(len(self.seen), self.summary_tokens))

    def _answer(self, seen: ReceivedRequest, reply: Reply) -> Json:
        answer = super()._answer(seen, reply)
        output = round(self.skew * answer["usage"]["output_tokens"])
        read, written = self._use_cache(seen)
        self.charges.append(Charge(_kind(seen), seen.tokens, read, written, output))
        usage = {
            "input_tokens": seen.tokens - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": output,
        }
        return answer | {"usage": usage}

    def _use_cache(self, seen: ReceivedRequest) -> tuple[int, int]:
        """Store the request's prefixes, and return the tokens that it read from the cache and wrote to it."""
        blocks = _blocks(seen.body)
        sizes = list(accumulate(map(self._tokens, blocks)))
        prefixes = list(accumulate(map(_digest, blocks), lambda before, last: hashlib.sha256(before + last).digest()))
        marks = [index for index, block in enumerate(blocks) if "cache_control" in block]
        searched = {index for mark in marks for index in range(max(0, mark - LOOK_BACK_BLOCKS), mark + 1)}
        read = max((sizes[index] for index in searched if prefixes[index] in self._cached_prefixes), default=0)
        self._cached_prefixes.update(prefixes[mark] for mark in marks)
        return read, sizes[marks[-1]] - read if marks else 0


def _kind(seen: ReceivedRequest) -> str:
    if seen.is_summary:
        return "summary"
    return "own summary" if OWN_SUMMARY_REQUEST in wire.text_of(seen.messages[-2:]) else "call"


def _blocks(body: Json) -> list[Json]:
    """List the request's blocks in the order in which a provider caches them."""
    blocks = [{"model": body["model"], "tools": body.get("tools")}]
    for part in wire.parts_of(body.get("system")):
        if not part["text"].startswith("x-anthropic-billing-header:"):  # Anthropic removes this line
            blocks.append(part)
    for message in body["messages"]:
        blocks += [part | {"role": message["role"]} for part in wire.parts_of(message["content"])]
    return blocks


def _digest(block: Json) -> bytes:
    content = {name: value for name, value in block.items() if name != "cache_control"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()
