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

from onward.history.message import PROVIDER_SUMMARY, Message, PartKind, Role, per_message
from onward.history.pairing import Dependency, IdIndex, is_well_paired, late_pairs, paired, ties_of

EMPTY_PREFIX_HASH = bytes(32)  # the link of no messages
BARE = b"b"  # opens a link that leaves out what tools gave back
MASK_TOKENS = 100  # the most that a client's note in the place of an old result takes
MIN_MASKING_CALLS = 2  # calls on which old results were masked, after which that counts as the client's habit


class Size(NamedTuple):
    """The size of some messages, by our own count."""

    tokens: int = 0
    text_tokens: int = 0  # tokens of ordinary text, which every provider counts
    images: int = 0
    wire_bytes: int = 0  # bytes

    def plus(self, other: Size) -> Size:
        return Size(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3])

    def minus(self, other: Size) -> Size:
        return Size(self[0] - other[0], self[1] - other[1], self[2] - other[2], self[3] - other[3])


def weigh(message: Message) -> Size:
    plain = sum(part.tokens for part in message.parts_of(PartKind.TEXT))
    return Size(message.tokens, plain, len(message.parts_of(PartKind.IMAGE)), message.wire_bytes)


@dataclass(frozen=True, slots=True, eq=False)
class History:
    system_messages: Sequence[Message] = field(default_factory=list)
    messages: Sequence[Message] = field(default_factory=list)
    prefix_hashes: Sequence[bytes] = field(default_factory=lambda: [EMPTY_PREFIX_HASH])  # links[n] chains messages[:n]
    cumulative_sizes: Sequence[Size] = field(default_factory=lambda: [Size()])  # sums[n] weighs messages[:n]
    step_starts: Sequence[int] = field(default_factory=list)  # where each step starts
    unpaired_steps: Sequence[int] = field(
        default_factory=list
    )  # starts of the steps whose calls and results do not pair
    pinned_indices: Sequence[int] = field(default_factory=list)  # messages with a part that is never folded
    cache_breakpoints: Sequence[int] = field(default_factory=list)  # messages with a prompt-cache mark
    config_indices: Sequence[int] = field(default_factory=list)  # messages with a part that acts from its place onward
    citation_indices: Sequence[int] = field(default_factory=list)  # messages that cite a source, or hold one
    dependencies: Sequence[Dependency] = field(
        default_factory=list
    )  # parts that need one in an earlier step, in the order of `at`
    unsettled: Sequence[int] = field(default_factory=list)  # `faults`, and steps that only a later result made sound
    release1_prefix_hashes: Sequence[bytes] = field(
        default_factory=list
    )  # as the first release chained them; empty if the same
    masking_calls: int = 0  # how often the client has replaced an old result with a note
    memo: list[bytes] = field(
        default_factory=lambda: [BARE + EMPTY_PREFIX_HASH]
    )  # the bare links, as far as they were needed

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def prefix_hash(self) -> bytes:
        return self.prefix_hash_at(len(self.messages))

    def prefix_hash_at(self, length: int) -> bytes:
        """What to key a decision about this prefix on, so that it still matches the client's later calls."""
        return self._bare_link(length) if self.masking_calls >= MIN_MASKING_CALLS else self.prefix_hashes[length]

    def _bare_link(self, length: int) -> bytes:
        links = self.memo
        for index in range(len(links) - 1, length):  # assigned by slice, so that two threads may do this at once
            links[index + 1 : index + 2] = [BARE + _chained(links[index], _bare_digest(self.messages[index]))]
        return links[length]

    @property
    def newest_step_start(self) -> int:
        return self.step_starts[-1] if self.step_starts else 0

    @property
    def first_read_index(self) -> int:
        """The first message that the provider reads: it skips what its own compaction replaced."""
        return max((index for index in self.pinned_indices if self.messages[index].parts_of(PartKind.RESET)), default=0)

    @property
    def provider_summary_index(self) -> int | None:
        """The newest message with a compaction by the provider, after which older ones are not needed."""
        for index in reversed(self.pinned_indices):
            if any(part.name == PROVIDER_SUMMARY for part in self.messages[index].parts_of(PartKind.PINNED)):
                return index
        return None

    def begins_with(self, length: int, link: bytes) -> bool:
        if length > len(self.messages):
            return False
        if len(link) > len(EMPTY_PREFIX_HASH):
            return self._bare_link(length) == link
        return self.prefix_hashes[length] == link or (
            bool(self.release1_prefix_hashes) and self.release1_prefix_hashes[length] == link
        )

    def step_end(self, index: int) -> int:
        after = bisect_right(self.step_starts, index)
        return self.step_starts[after] if after < len(self.step_starts) else len(self.messages)

    def size_between(self, start: int, end: int) -> Size:
        return self.cumulative_sizes[end].minus(self.cumulative_sizes[start])

    def extended(self, keep: int, new: Sequence[Message] = ()) -> History:
        """Its first `keep` messages, the lead included, followed by `new`."""
        lead = list(self.system_messages[:keep])
        keep -= len(lead)
        if not keep:
            more = list(takewhile(lambda message: message.role is Role.SYSTEM, new))
            lead, new = lead + more, new[len(more) :]
        messages, links, sums = (
            list(self.messages[:keep]),
            list(self.prefix_hashes[: keep + 1]),
            list(self.cumulative_sizes[: keep + 1]),
        )
        cuts, pins, marks = (
            _below(self.step_starts, keep),
            _below(self.pinned_indices, keep),
            _below(self.cache_breakpoints, keep),
        )
        states, former = _below(self.config_indices, keep), list(self.release1_prefix_hashes[: keep + 1])
        citations = _below(self.citation_indices, keep)
        reopened = cuts[-1] if cuts else 0
        for index, read in enumerate(new, keep):
            message = paired(messages, read)
            continues = message.continues_reply and index > 0 and messages[-1].role is Role.ASSISTANT
            if message.role is Role.ASSISTANT and not continues:
                cuts.append(index)
            if any(part.kind in (PartKind.PINNED, PartKind.RESET) for part in message.parts):
                pins.append(index)
            if message.cache_ttl_seconds:
                marks.append(index)
            if message.parts_of(PartKind.CONFIG):
                states.append(index)
            if any(part.cites or part.citable_as for part in message.parts):
                citations.append(index)
            if former or message.release1_digest:
                former = former or links.copy()
                former.append(_chained(former[-1], message.release1_digest or message.digest))
            messages.append(message)
            links.append(_chained(links[-1], message.digest))
            sums.append(sums[-1].plus(weigh(message)))
        edges = [reopened, *cuts[bisect_right(cuts, reopened) :], len(messages)]
        ties, unsettled = (
            list(self.dependencies[: bisect_left(self.dependencies, ((reopened,),))]),
            _below(self.unsettled, reopened),
        )
        givers = IdIndex(messages)
        for start, end in pairwise(edges):
            ties += (own := list(ties_of(messages, start, end, givers)))
            unsettled += [] if is_well_paired(messages, start, end, late_pairs(messages, own)) else [start]
        history = History(
            system_messages=lead,
            messages=messages,
            prefix_hashes=links,
            cumulative_sizes=sums,
            step_starts=cuts,
            unpaired_steps=unsettled,
            pinned_indices=pins,
            cache_breakpoints=marks,
            config_indices=states,
            citation_indices=citations,
            dependencies=ties,
            unsettled=unsettled,
            release1_prefix_hashes=former,
            masking_calls=self.masking_calls + self._is_masked_in(messages, keep) if keep else 0,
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
        late = late_pairs(self.messages, self.dependencies)
        faults = [
            start for start in self.unsettled if not is_well_paired(self.messages, start, self.step_end(start), late)
        ]
        return replace(self, unpaired_steps=faults)

    def prefix(self, length: int) -> History:
        return self if length == len(self) else self.extended(len(self.system_messages) + length)


def _chained(link: bytes, digest: bytes) -> bytes:
    return hashlib.sha256(link + digest).digest()


@per_message
def _bare_digest(message: Message) -> bytes:
    """A stored format, like the digest."""
    if not message.parts_of(PartKind.TOOL_RESULT):
        return message.digest
    shape = [(part.kind.value, part.call_id, part.text if part.call_id is None else "") for part in message.parts]
    return hashlib.sha256(json.dumps(shape).encode()).digest()


def _below(indices: Sequence[int], end: int) -> list[int]:
    return list(indices[: bisect_left(indices, end)])
