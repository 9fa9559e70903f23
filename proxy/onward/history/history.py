"""The messages that a client sent in one request, indexed so that a call's work depends only on what is new in it.

The system messages that open a request are kept apart. They often hold today's date, so they are always forwarded as
sent and take no part in hashing. Every message index outside `adapters` counts from the first message after them.

A *prefix hash* names the first n messages: it is the hash of the previous prefix hash and the n-th message's digest.
Checkpoints are stored under a prefix hash, and apply to any history that begins with that prefix. There are three
chains of prefix hashes, and all three are stored formats:

- The usual chain, `prefix_hashes`.
- The *masked* chain, which ignores the text of tool results. Some clients replace old results with short notes, which
  would break the usual chain on every call. New checkpoints use this chain if `ignores_results` is set.
- The chain of release 1, whose digests differ for some messages. It is only used to match what that release stored.
"""

from __future__ import annotations

import hashlib
import json
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import NamedTuple

from onward.history.memo import Memo, memoize
from onward.history.message import ANY_STORED_ITEM, PROVIDER_SUMMARY, Message, Part, PartKind, Role
from onward.history.pairing import (
    Dependency,
    IdIndex,
    PartPosition,
    assign_missing_call_ids,
    find_dependencies,
    find_late_pairs,
    is_well_paired,
)

EMPTY_PREFIX_HASH = bytes(32)
# Every hash of the masked chain starts with this byte, and so is one byte longer than a usual hash.
MASKED_HASH_MARKER = b"b"


class Size(NamedTuple):
    """The size of some messages by Onward's own count. It is stored as an array, so the order of fields is fixed.

    Attributes:
        tokens: All tokens, including those of framing, reasoning and images.
        text_tokens: The tokens of ordinary text, which every provider counts.
        images: The number of images and other attachments.
        wire_bytes: The size on the wire.
    """

    tokens: int = 0
    text_tokens: int = 0
    images: int = 0
    wire_bytes: int = 0

    def plus(self, other: Size) -> Size:
        """Return the sum of the two sizes, field by field."""
        return Size(
            self.tokens + other.tokens,
            self.text_tokens + other.text_tokens,
            self.images + other.images,
            self.wire_bytes + other.wire_bytes,
        )

    def minus(self, other: Size) -> Size:
        """Return the difference of the two sizes, field by field."""
        return Size(
            self.tokens - other.tokens,
            self.text_tokens - other.text_tokens,
            self.images - other.images,
            self.wire_bytes - other.wire_bytes,
        )


@dataclass(frozen=True, slots=True, eq=False)
class History:
    """The messages of one request, with indexes over them. Build a history with `History().extended(0, messages)`.

    A *step* is an assistant reply with everything up to the next reply. Every list of indices is in ascending order.

    Attributes:
        system_messages: The system messages that open the request.
        messages: All later messages.
        prefix_hashes: `prefix_hashes[n]` names `messages[:n]`.
        cumulative_sizes: `cumulative_sizes[n]` is the size of `messages[:n]`.
        step_starts: The index of each step's first message.
        unpaired_steps: The starts of the steps whose tool calls and tool results do not match up.
        pinned_indices: The messages with a part that is never compacted.
        cache_breakpoints: The messages with a prompt-cache breakpoint.
        config_indices: The messages with a CONFIG part.
        citation_indices: The messages that cite a source or hold one.
        unresolved_references: The messages that refer to a stored item whose content is not known.
        dependencies: The parts that need a part of an earlier step, in the order of the dependent parts.
        unsettled_steps: The starts of the steps that did not pair when they were read. These are `unpaired_steps`,
            and the steps that a late result has since completed, which a rewind could undo.
        release1_prefix_hashes: The prefix hashes as release 1 computed them, or empty if they are the same.
        ignores_results: Whether new records are keyed on the masked chain.
        memo: Values that `memoize` has cached on the history.
    """

    system_messages: Sequence[Message] = field(default_factory=list)
    messages: Sequence[Message] = field(default_factory=list)
    prefix_hashes: Sequence[bytes] = field(default_factory=lambda: [EMPTY_PREFIX_HASH])
    cumulative_sizes: Sequence[Size] = field(default_factory=lambda: [Size()])
    step_starts: Sequence[int] = field(default_factory=list)
    unpaired_steps: Sequence[int] = field(default_factory=list)
    pinned_indices: Sequence[int] = field(default_factory=list)
    cache_breakpoints: Sequence[int] = field(default_factory=list)
    config_indices: Sequence[int] = field(default_factory=list)
    citation_indices: Sequence[int] = field(default_factory=list)
    unresolved_references: Sequence[int] = field(default_factory=list)
    dependencies: Sequence[Dependency] = field(default_factory=list)
    unsettled_steps: Sequence[int] = field(default_factory=list)
    release1_prefix_hashes: Sequence[bytes] = field(default_factory=list)
    ignores_results: bool = False
    memo: Memo = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def prefix_hash(self) -> bytes:
        """The prefix hash of the whole history."""
        return self.prefix_hash_at(len(self.messages))

    def prefix_hash_at(self, length: int) -> bytes:
        """Return the hash to store for the first `length` messages, from the chain that later requests will match."""
        if self.ignores_results:
            return self._masked_prefix_hash(length)
        return self.prefix_hashes[length]

    def begins_with(self, length: int, prefix_hash: bytes) -> bool:
        """Return whether the first `length` messages have this prefix hash, in any of the three chains."""
        if length > len(self.messages):
            return False
        if is_masked_hash(prefix_hash):
            return self._masked_prefix_hash(length) == prefix_hash
        if self.prefix_hashes[length] == prefix_hash:
            return True
        return bool(self.release1_prefix_hashes) and self.release1_prefix_hashes[length] == prefix_hash

    @property
    def newest_step_start(self) -> int:
        """The index at which the newest step starts, or 0 if the assistant has not replied yet."""
        return self.step_starts[-1] if self.step_starts else 0

    @property
    def first_read_index(self) -> int:
        """The index of the first message that the provider reads. It skips what its own compaction has replaced."""
        for index in reversed(self.pinned_indices):
            if self.messages[index].parts_of(PartKind.RESET):
                return index
        return 0

    @property
    def provider_summary_index(self) -> int | None:
        """The index of the newest message with a compaction by the provider, which makes older ones obsolete."""
        for index in reversed(self.pinned_indices):
            if any(part.name == PROVIDER_SUMMARY for part in self.messages[index].parts_of(PartKind.PINNED)):
                return index
        return None

    def step_end(self, index: int) -> int:
        """Return the index just past the step that holds `messages[index]`."""
        next_step = bisect_right(self.step_starts, index)
        if next_step < len(self.step_starts):
            return self.step_starts[next_step]
        return len(self.messages)

    def part_at(self, position: PartPosition) -> Part:
        """Return the part at a (message index, part index) position."""
        return self.messages[position[0]].parts[position[1]]

    def size_between(self, start: int, end: int) -> Size:
        """Return the size of `messages[start:end]`, in constant time."""
        return self.cumulative_sizes[end].minus(self.cumulative_sizes[start])

    def prefix(self, length: int) -> History:
        """Return the history of only the first `length` messages."""
        if length == len(self):
            return self
        return self.extended(len(self.system_messages) + length)

    def extended(self, keep: int, new: Sequence[Message] = ()) -> History:
        """Return a history of this one's first `keep` messages followed by `new`. Only `new` is hashed and indexed.

        Unlike every other index, `keep` counts the system messages too.
        """
        system_messages = list(self.system_messages[:keep])
        kept_count = keep - len(system_messages)
        if not kept_count:
            opening = list(takewhile(lambda message: message.role is Role.SYSTEM, new))
            system_messages += opening
            new = new[len(opening) :]

        builder = _HistoryBuilder(self, kept_count)
        for message in new:
            builder.append(message)

        history = builder.build(system_messages, self.ignores_results)
        history._masked_chain().extend(self._masked_chain()[1 : kept_count + 1])
        return history

    @memoize
    def _masked_chain(self) -> list[bytes]:
        """Return the masked chain as far as it has been needed. Most sessions never need it."""
        return [MASKED_HASH_MARKER + EMPTY_PREFIX_HASH]

    def _masked_prefix_hash(self, length: int) -> bytes:
        chain = self._masked_chain()
        for index in range(len(chain) - 1, length):
            next_hash = MASKED_HASH_MARKER + _chain_hash(chain[index], _masked_digest(self.messages[index]))
            # Assigning to a slice, unlike appending, stays correct if two worker threads do this at once.
            chain[index + 1 : index + 2] = [next_hash]
        return chain[length]


def is_masked_hash(prefix_hash: bytes) -> bool:
    """Return whether a prefix hash is from the chain that ignores the text of tool results."""
    return len(prefix_hash) > len(EMPTY_PREFIX_HASH)


class _HistoryBuilder:
    """Copies the indexes of a history's first messages, and extends them one message at a time."""

    def __init__(self, base: History, kept_count: int) -> None:
        self.messages = list(base.messages[:kept_count])
        self._prefix_hashes = list(base.prefix_hashes[: kept_count + 1])
        self._release1_prefix_hashes = list(base.release1_prefix_hashes[: kept_count + 1])
        self._cumulative_sizes = list(base.cumulative_sizes[: kept_count + 1])
        self._step_starts = _indices_below(base.step_starts, kept_count)
        self._pinned_indices = _indices_below(base.pinned_indices, kept_count)
        self._cache_breakpoints = _indices_below(base.cache_breakpoints, kept_count)
        self._config_indices = _indices_below(base.config_indices, kept_count)
        self._citation_indices = _indices_below(base.citation_indices, kept_count)
        self._unresolved_references = _indices_below(base.unresolved_references, kept_count)

        # The last kept step may gain or lose messages, so its pairing is checked again with that of the new steps.
        self._recheck_from = self._step_starts[-1] if self._step_starts else 0
        self._unsettled_steps = _indices_below(base.unsettled_steps, self._recheck_from)
        dependency_count = bisect_left(base.dependencies, self._recheck_from, key=lambda found: found.dependent[0])
        self._dependencies = list(base.dependencies[:dependency_count])

    def append(self, message: Message) -> None:
        message = assign_missing_call_ids(self.messages, message)
        self._index(message)
        self._hash(message)
        self._cumulative_sizes.append(self._cumulative_sizes[-1].plus(_message_size(message)))
        self.messages.append(message)

    def _index(self, message: Message) -> None:
        index = len(self.messages)
        follows_reply = index > 0 and self.messages[-1].role is Role.ASSISTANT
        if message.role is Role.ASSISTANT and not (message.continues_reply and follows_reply):
            self._step_starts.append(index)
        kinds = [part.kind for part in message.parts]
        if PartKind.PINNED in kinds or PartKind.RESET in kinds:
            self._pinned_indices.append(index)
        if PartKind.CONFIG in kinds:
            self._config_indices.append(index)
        if message.cache_ttl_seconds:
            self._cache_breakpoints.append(index)
        if any(part.cites or part.citable_as for part in message.parts):
            self._citation_indices.append(index)
        if message.reference_id and any(part.provides_id == ANY_STORED_ITEM for part in message.parts):
            self._unresolved_references.append(index)

    def _hash(self, message: Message) -> None:
        if message.release1_digest and not self._release1_prefix_hashes:
            self._release1_prefix_hashes = self._prefix_hashes.copy()  # The two chains part at this message.
        if self._release1_prefix_hashes:
            digest = message.release1_digest or message.digest
            self._release1_prefix_hashes.append(_chain_hash(self._release1_prefix_hashes[-1], digest))
        self._prefix_hashes.append(_chain_hash(self._prefix_hashes[-1], message.digest))

    def build(self, system_messages: Sequence[Message], ignores_results: bool) -> History:
        self._check_pairing()
        history = History(
            system_messages=system_messages,
            messages=self.messages,
            prefix_hashes=self._prefix_hashes,
            cumulative_sizes=self._cumulative_sizes,
            step_starts=self._step_starts,
            unpaired_steps=self._unsettled_steps,
            pinned_indices=self._pinned_indices,
            cache_breakpoints=self._cache_breakpoints,
            config_indices=self._config_indices,
            citation_indices=self._citation_indices,
            unresolved_references=self._unresolved_references,
            dependencies=self._dependencies,
            unsettled_steps=self._unsettled_steps,
            release1_prefix_hashes=self._release1_prefix_hashes,
            ignores_results=ignores_results,
        )
        if history.dependencies and history.unsettled_steps:
            return replace(history, unpaired_steps=_still_unpaired_steps(history))
        return history

    def _check_pairing(self) -> None:
        """Record the dependencies of the steps that may have changed, and which of those steps do not pair."""
        messages = self.messages
        later_starts = self._step_starts[bisect_right(self._step_starts, self._recheck_from) :]
        id_index = IdIndex(messages)
        for start, end in pairwise([self._recheck_from, *later_starts, len(messages)]):
            dependencies = list(find_dependencies(messages, start, end, id_index))
            self._dependencies += dependencies
            if not is_well_paired(messages, start, end, find_late_pairs(messages, dependencies)):
                self._unsettled_steps.append(start)


def _still_unpaired_steps(history: History) -> list[int]:
    """Return the unsettled steps, except those whose tool calls were only waiting for late results."""
    late_pairs = find_late_pairs(history.messages, history.dependencies)
    return [
        start
        for start in history.unsettled_steps
        if not is_well_paired(history.messages, start, history.step_end(start), late_pairs)
    ]


def _message_size(message: Message) -> Size:
    text_tokens = 0
    images = 0
    for part in message.parts:
        if part.kind is PartKind.TEXT and not part.is_hosted:
            text_tokens += part.tokens
        elif part.kind is PartKind.IMAGE:
            images += 1
    return Size(message.tokens, text_tokens, images, message.wire_bytes)


def _chain_hash(prefix_hash: bytes, digest: bytes) -> bytes:
    return hashlib.sha256(prefix_hash + digest).digest()


@memoize
def _masked_digest(message: Message) -> bytes:
    """Return a digest that ignores the text of tool results. Like the usual digest, it is a stored format."""
    if not message.parts_of(PartKind.TOOL_RESULT):
        return message.digest
    outline = [part.hashed_outline for part in message.parts]
    return hashlib.sha256(json.dumps(outline).encode()).digest()


def _indices_below(indices: Sequence[int], end: int) -> list[int]:
    return list(indices[: bisect_left(indices, end)])
