"""The messages that a client sent, indexed so that the work of a call follows what is new in it.

Leading system messages stand apart as the `lead`: they carry dates, are always forwarded fresh, and take no part
in the hash chain. Every index outside `dialects` counts from the first message after them.

There are three chains. `links` is the usual one. The *bare* one leaves out the text of tool results, and is used once a
client is seen to mask its old results, which would break the usual chain on every call. `former_links` is only for
matching what the first release stored.
"""

from __future__ import annotations

import hashlib
import json
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from onward.transcript.message import PROVIDER_SUMMARY, Kind, Message, Role, per_message
from onward.transcript.pairing import Givers, Tie, is_sound, late_pairs, paired, ties_of

ROOT = bytes(32)  # the link of no messages
BARE = b"b"  # opens a link that leaves out what tools gave back
MASK_TOKENS = 100  # the most that a client's note in the place of an old result takes
MASKINGS = 2  # calls on which old results were masked, after which that counts as the client's habit


class Weight(NamedTuple):
    """The size of some messages, by our own count."""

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
    lead: Sequence[Message] = field(default_factory=list)
    messages: Sequence[Message] = field(default_factory=list)
    links: Sequence[bytes] = field(default_factory=lambda: [ROOT])  # links[n] chains messages[:n]
    sums: Sequence[Weight] = field(default_factory=lambda: [Weight()])  # sums[n] weighs messages[:n]
    cuts: Sequence[int] = field(default_factory=list)  # where each step starts
    faults: Sequence[int] = field(default_factory=list)  # starts of the steps whose calls and results do not pair
    pins: Sequence[int] = field(default_factory=list)  # messages with a part that is never folded
    marks: Sequence[int] = field(default_factory=list)  # messages with a prompt-cache mark
    states: Sequence[int] = field(default_factory=list)  # messages with a part that acts from its place onward
    citations: Sequence[int] = field(default_factory=list)  # messages that cite a source, or hold one
    ties: Sequence[Tie] = field(default_factory=list)  # parts that need one in an earlier step, in the order of `at`
    unsettled: Sequence[int] = field(default_factory=list)  # `faults`, and steps that only a later result made sound
    former_links: Sequence[bytes] = field(default_factory=list)  # as the first release chained them; empty if the same
    maskings: int = 0  # how often the client has replaced an old result with a note
    memo: list[bytes] = field(default_factory=lambda: [BARE + ROOT])  # the bare links, as far as they were needed

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def link(self) -> bytes:
        return self.link_at(len(self.messages))

    def link_at(self, length: int) -> bytes:
        """What to key a decision about this prefix on, so that it still matches the client's later calls."""
        return self._bare_link(length) if self.maskings >= MASKINGS else self.links[length]

    def _bare_link(self, length: int) -> bytes:
        links = self.memo
        for index in range(len(links) - 1, length):  # assigned by slice, so that two threads may do this at once
            links[index + 1 : index + 2] = [BARE + _chained(links[index], _bare_digest(self.messages[index]))]
        return links[length]

    @property
    def newest_step(self) -> int:
        return self.cuts[-1] if self.cuts else 0

    @property
    def floor(self) -> int:
        """The first message that the provider reads: it skips what its own compaction replaced."""
        return max((index for index in self.pins if self.messages[index].of(Kind.RESET)), default=0)

    @property
    def provider_summary(self) -> int | None:
        """The newest message with a compaction by the provider, after which older ones are not needed."""
        for index in reversed(self.pins):
            if any(part.name == PROVIDER_SUMMARY for part in self.messages[index].of(Kind.PINNED)):
                return index
        return None

    def begins_with(self, length: int, link: bytes) -> bool:
        if length > len(self.messages):
            return False
        if len(link) > len(ROOT):
            return self._bare_link(length) == link
        return self.links[length] == link or (bool(self.former_links) and self.former_links[length] == link)

    def step_end(self, index: int) -> int:
        after = bisect_right(self.cuts, index)
        return self.cuts[after] if after < len(self.cuts) else len(self.messages)

    def weight(self, start: int, end: int) -> Weight:
        return self.sums[end].minus(self.sums[start])

    def extended(self, keep: int, new: Sequence[Message] = ()) -> History:
        """Its first `keep` messages, the lead included, followed by `new`."""
        lead = list(self.lead[:keep])
        keep -= len(lead)
        if not keep:
            more = list(takewhile(lambda message: message.role is Role.SYSTEM, new))
            lead, new = lead + more, new[len(more) :]
        messages, links, sums = list(self.messages[:keep]), list(self.links[: keep + 1]), list(self.sums[: keep + 1])
        cuts, pins, marks = _below(self.cuts, keep), _below(self.pins, keep), _below(self.marks, keep)
        states, former = _below(self.states, keep), list(self.former_links[: keep + 1])
        citations = _below(self.citations, keep)
        reopened = cuts[-1] if cuts else 0
        for index, read in enumerate(new, keep):
            message = paired(messages, read)
            continues = message.joins and index > 0 and messages[-1].role is Role.ASSISTANT
            if message.role is Role.ASSISTANT and not continues:
                cuts.append(index)
            if any(part.kind in (Kind.PINNED, Kind.RESET) for part in message.parts):
                pins.append(index)
            if message.mark_seconds:
                marks.append(index)
            if message.of(Kind.STATE):
                states.append(index)
            if any(part.cites or part.citable_as for part in message.parts):
                citations.append(index)
            if former or message.former_digest:
                former = former or links.copy()
                former.append(_chained(former[-1], message.former_digest or message.digest))
            messages.append(message)
            links.append(_chained(links[-1], message.digest))
            sums.append(sums[-1].plus(weigh(message)))
        edges = [reopened, *cuts[bisect_right(cuts, reopened) :], len(messages)]
        ties, unsettled = list(self.ties[: bisect_left(self.ties, ((reopened,),))]), _below(self.unsettled, reopened)
        givers = Givers(messages)
        for start, end in pairwise(edges):
            ties += (own := list(ties_of(messages, start, end, givers)))
            unsettled += [] if is_sound(messages, start, end, late_pairs(messages, own)) else [start]
        history = History(
            lead=lead,
            messages=messages,
            links=links,
            sums=sums,
            cuts=cuts,
            faults=unsettled,
            pins=pins,
            marks=marks,
            states=states,
            citations=citations,
            ties=ties,
            unsettled=unsettled,
            former_links=former,
            maskings=self.maskings + self._is_masked_in(messages, keep) if keep else 0,
            memo=self.memo[: keep + 1],
        )
        return history._settled() if ties and unsettled else history

    def _is_masked_in(self, later: list[Message], same: int) -> bool:
        """Whether `later` has grown, and first differs in a result that has become a short note."""
        pairs = zip(self.messages[same:], later[same:], strict=False) if len(later) > len(self) else ()
        old, new = next(((old, new) for old, new in pairs if old.digest != new.digest), (None, None))
        if old is None or new is None or _bare_digest(old) != _bare_digest(new):
            return False
        return all(
            after.tokens <= MASK_TOKENS
            for before, after in zip(old.parts, new.parts, strict=True)
            if before.text != after.text
        )

    def _settled(self) -> History:
        """Without the faults that were only calls still waiting for their late results."""
        late = late_pairs(self.messages, self.ties)
        faults = [start for start in self.unsettled if not is_sound(self.messages, start, self.step_end(start), late)]
        return replace(self, faults=faults)

    def upto(self, length: int) -> History:
        return self if length == len(self) else self.extended(len(self.lead) + length)


def _chained(link: bytes, digest: bytes) -> bytes:
    return hashlib.sha256(link + digest).digest()


@per_message
def _bare_digest(message: Message) -> bytes:
    """A stored format, like the digest."""
    if not message.of(Kind.RESULT):
        return message.digest
    shape = [(part.kind.value, part.call_id, part.text if part.call_id is None else "") for part in message.parts]
    return hashlib.sha256(json.dumps(shape).encode()).digest()


def _below(indices: Sequence[int], end: int) -> list[int]:
    return list(indices[: bisect_left(indices, end)])
