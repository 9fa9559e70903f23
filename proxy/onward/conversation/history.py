"""The messages that a client sent, indexed so that the work of a call follows what is new in it.

Leading system messages stand apart as the `lead`: they carry dates, are always forwarded fresh, and take no part
in the hash chain. Every index outside `dialects` counts from the first message after them.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from onward.conversation.message import Kind, Message, Role
from onward.conversation.pairing import Givers, Tie, is_sound, late_pairs, ties_of

ROOT = bytes(32)  # the link of no messages


class Weight(NamedTuple):
    tokens: int = 0
    plain: int = 0  # tokens of ordinary text, which every provider counts
    images: int = 0
    size: int = 0  # bytes

    def plus(self, other: Weight) -> Weight:
        return Weight(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3])

    def minus(self, other: Weight) -> Weight:
        return Weight(self[0] - other[0], self[1] - other[1], self[2] - other[2], self[3] - other[3])


def weigh(message: Message) -> Weight:
    plain = sum(part.tokens for part in message.of(Kind.TEXT))
    return Weight(message.tokens, plain, len(message.of(Kind.IMAGE)), message.size)


@dataclass(frozen=True, slots=True, eq=False)
class History:
    lead: list[Message] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    links: list[bytes] = field(default_factory=lambda: [ROOT])  # links[n] chains messages[:n]
    sums: list[Weight] = field(default_factory=lambda: [Weight()])  # sums[n] weighs messages[:n]
    cuts: list[int] = field(default_factory=list)  # where each step starts
    faults: list[int] = field(default_factory=list)  # starts of the steps whose calls and results do not pair
    pins: list[int] = field(default_factory=list)  # messages with a part that is never folded
    marks: list[int] = field(default_factory=list)  # messages with a prompt-cache mark
    states: list[int] = field(default_factory=list)  # messages with a part that acts from its place onward
    ties: list[Tie] = field(default_factory=list)  # in the order of their later ends
    unsettled: list[int] = field(default_factory=list)  # `faults`, and the steps that only a later result made sound
    former_links: list[bytes] = field(default_factory=list)  # as the first release chained them; empty if the same

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def link(self) -> bytes:
        return self.links[-1]

    @property
    def newest_step(self) -> int:
        return self.cuts[-1] if self.cuts else 0

    @property
    def floor(self) -> int:
        """The first message that the provider reads: it skips what its own compaction replaced."""
        return max((index for index in self.pins if self.messages[index].of(Kind.RESET)), default=0)

    def begins_with(self, length: int, link: bytes) -> bool:
        if length > len(self.messages):
            return False
        return self.links[length] == link or (bool(self.former_links) and self.former_links[length] == link)

    def step_end(self, index: int) -> int:
        after = bisect_right(self.cuts, index)
        return self.cuts[after] if after < len(self.cuts) else len(self.messages)

    def weight(self, start: int, end: int) -> Weight:
        return self.sums[end].minus(self.sums[start])

    def extended(self, keep: int, new: Sequence[Message] = ()) -> History:
        """Its first `keep` messages, the lead included, followed by `new`."""
        lead = self.lead[:keep]
        keep -= len(lead)
        if not keep:
            more = list(takewhile(lambda message: message.role is Role.SYSTEM, new))
            lead, new = lead + more, new[len(more) :]
        messages, links, sums = self.messages[:keep], self.links[: keep + 1], self.sums[: keep + 1]
        cuts, pins, marks = _below(self.cuts, keep), _below(self.pins, keep), _below(self.marks, keep)
        states, former = _below(self.states, keep), self.former_links[: keep + 1]
        reopened = cuts[-1] if cuts else 0
        for index, message in enumerate(new, keep):
            continues = message.joins and index > 0 and messages[-1].role is Role.ASSISTANT
            if message.role is Role.ASSISTANT and not continues:
                cuts.append(index)
            if any(part.kind in (Kind.PINNED, Kind.RESET) for part in message.parts):
                pins.append(index)
            if message.mark_seconds:
                marks.append(index)
            if message.of(Kind.STATE):
                states.append(index)
            if former or message.former_digest:
                former = former or links.copy()
                former.append(_chained(former[-1], message.former_digest or message.digest))
            messages.append(message)
            links.append(_chained(links[-1], message.digest))
            sums.append(sums[-1].plus(weigh(message)))
        edges = [reopened, *cuts[bisect_right(cuts, reopened) :], len(messages)]
        ties, unsettled = self.ties[: bisect_left(self.ties, ((reopened,),))], _below(self.unsettled, reopened)
        givers = Givers(messages)
        for start, end in pairwise(edges):
            ties += (own := list(ties_of(messages, start, end, givers)))
            unsettled += [] if is_sound(messages, start, end, late_pairs(messages, own)) else [start]
        history = History(lead, messages, links, sums, cuts, unsettled, pins, marks, states, ties, unsettled, former)
        return history._settled() if ties and unsettled else history

    def _settled(self) -> History:
        """Without the faults that were only calls still waiting for their late results."""
        late = late_pairs(self.messages, self.ties)
        faults = [start for start in self.unsettled if not is_sound(self.messages, start, self.step_end(start), late)]
        return replace(self, faults=faults)

    def upto(self, length: int) -> History:
        return self if length == len(self) else self.extended(len(self.lead) + length)


def _chained(link: bytes, digest: bytes) -> bytes:
    return hashlib.sha256(link + digest).digest()


def _below(indices: list[int], end: int) -> list[int]:
    return indices[: bisect_left(indices, end)]
