"""Aligns a history with the previous history of the same thread, to see what the client did to its messages.

The previous history is kept only as an `Outline`, which holds a few bytes of hashes for each message and no text.

A general diff will not do here. It takes quadratic time on repeated messages, and it cannot tell which of two swapped
messages moved. This alignment relies on the model's replies, which keep their order, and looks only a little ahead.
"""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.history.history import History
from onward.history.message import Message, PartKind, Role

# A client changes at most about this many messages in a row. After a longer run, the rest counts as changed too.
MAX_GAP_MESSAGES = 16
# A message's pattern is taken from this much of its beginning.
PATTERN_CHARACTERS = 2000
# So much of each digest is kept, which is enough to tell the messages of one thread apart.
DIGEST_BYTES = 8

_DIGITS = re.compile(r"\d+")
_ROLES = tuple(Role)
_ENTRY = struct.Struct(f"{DIGEST_BYTES}sIIB??")
# The pairs of distances at which the two histories are compared after a difference, nearest first.
_LOOKAHEAD = sorted(((old, new) for old in range(MAX_GAP_MESSAGES) for new in range(MAX_GAP_MESSAGES)), key=sum)[1:]


class OutlineEntry(NamedTuple):
    """What the alignment needs to know of one message.

    Attributes:
        digest: The start of the message's digest.
        pattern: A checksum that stays the same when a clock or a counter in the text changes, or a tool result does.
        tokens: The message's size.
        role: The message's role.
        is_plain_text: The message holds only text, so that no other message depends on it.
        has_tool_result: The message holds a tool result.
    """

    digest: bytes
    pattern: int
    tokens: int
    role: Role
    is_plain_text: bool
    has_tool_result: bool

    @property
    def is_user_text(self) -> bool:
        """Whether the message is a user's turn, as opposed to tool results that are sent under the user's role."""
        return self.role is Role.USER and not self.has_tool_result


@dataclass(frozen=True, slots=True)
class Outline:
    """One `OutlineEntry` for each message of a history, packed into bytes."""

    packed: bytes = b""

    def __len__(self) -> int:
        return len(self.packed) // _ENTRY.size

    def extended(self, keep: int, messages: Iterable[Message]) -> Outline:
        """Return the outline of this history's first `keep` messages followed by `messages`."""
        return Outline(b"".join([self.packed[: keep * _ENTRY.size], *map(_pack, messages)]))

    def unpack(self) -> list[OutlineEntry]:
        """Return all the entries."""
        return [
            OutlineEntry(digest, pattern, tokens, _ROLES[role], is_plain_text, has_tool_result)
            for digest, pattern, tokens, role, is_plain_text, has_tool_result in _ENTRY.iter_unpack(self.packed)
        ]

    def holds(self, message: Message) -> bool:
        """Return whether a message is anywhere in the outline."""
        return message.digest[:DIGEST_BYTES] in self.packed

    def count_shared(self, history: History) -> int:
        """Return how many messages at the start of `history` are those that this outline begins with."""
        shared = 0
        for (digest, *_), message in zip(_ENTRY.iter_unpack(self.packed), history.messages, strict=False):
            if not message.digest.startswith(digest):
                break
            shared += 1
        return shared


@dataclass(slots=True)
class Alignment:
    """What became of each message of the earlier history. Keys are earlier indices, and values are later indices.

    Attributes:
        kept: The messages that are unchanged, and in the same order.
        rewritten: The messages in whose place a different message of the same role now stands.
        withdrawn: The messages that have gone from their place, while the turns around them stayed.
        deleted: The messages that have gone together with their turn, or that could not be aligned.
        inserted: The later indices of new messages that stand among the earlier ones.
    """

    kept: dict[int, int] = field(default_factory=dict)
    rewritten: dict[int, int] = field(default_factory=dict)
    withdrawn: list[int] = field(default_factory=list)
    deleted: list[int] = field(default_factory=list)
    inserted: list[int] = field(default_factory=list)


def align(earlier: Sequence[OutlineEntry], later: Sequence[OutlineEntry]) -> Alignment:
    """Return what became of the `earlier` messages in the `later` history, which goes on past them."""
    alignment = Alignment()
    old = 0
    new = 0
    while old < len(earlier):
        if new < len(later) and earlier[old].digest == later[new].digest:
            alignment.kept[old] = new
            old += 1
            new += 1
            continue
        old_end, new_end = _find_end_of_gap(earlier, later, old, new, alignment)
        _explain_gap(earlier, later, range(old, old_end), range(new, new_end), alignment)
        old = old_end
        new = new_end
    return alignment


def _find_end_of_gap(
    earlier: Sequence[OutlineEntry], later: Sequence[OutlineEntry], old: int, new: int, alignment: Alignment
) -> tuple[int, int]:
    """Return the nearest indices at which the histories agree again, or else where the earlier history's part ends."""
    withdrawn_digests = {earlier[index].digest for index in alignment.withdrawn[-MAX_GAP_MESSAGES:]}
    for old_distance, new_distance in _LOOKAHEAD:
        old_end = old + old_distance
        new_end = new + new_distance
        if old_end >= len(earlier) or new_end >= len(later) or earlier[old_end].digest != later[new_end].digest:
            continue
        # A match beyond a new reply is a message that has moved along with the end of the history.
        skipped = [entry for entry in later[new:new_end] if entry.digest not in withdrawn_digests]
        if _count_replies(skipped) <= _count_replies(earlier[old:old_end]):
            return old_end, new_end

    # A reply that is plain text and comes last may be the client's own prefill, which no later history repeats.
    replies_left = _count_replies(earlier[old:-1])
    for new_end in range(new, len(later)):
        if later[new_end].role is Role.ASSISTANT:
            if not replies_left:
                return len(earlier), new_end
            replies_left -= 1
    return len(earlier), len(later)


def _explain_gap(
    earlier: Sequence[OutlineEntry], later: Sequence[OutlineEntry], gone: range, added: range, alignment: Alignment
) -> None:
    """Pair the messages of a gap by their roles, starting from its end, and classify those that are left over."""
    unpaired_added = list(added)
    unpaired_gone: list[int] = []
    for old in reversed(gone):
        places = reversed(range(len(unpaired_added))[-MAX_GAP_MESSAGES:])
        place = next((place for place in places if later[unpaired_added[place]].role is earlier[old].role), None)
        if place is None:
            unpaired_gone.append(old)
        else:
            alignment.rewritten[old] = unpaired_added.pop(place)
    unpaired_gone.reverse()
    alignment.inserted += unpaired_added

    roles = {earlier[old].role for old in unpaired_gone}
    is_whole_turn = Role.ASSISTANT in roles and bool(roles & {Role.USER, Role.TOOL})
    if is_whole_turn and gone.stop < len(earlier):
        alignment.deleted += unpaired_gone
    else:
        alignment.withdrawn += unpaired_gone


def _count_replies(entries: Iterable[OutlineEntry]) -> int:
    return sum(entry.role is Role.ASSISTANT for entry in entries)


def _pack(message: Message) -> bytes:
    is_plain_text = not message.declared_tools
    has_tool_result = False
    pattern = 0
    for part in message.parts:
        if part.kind is PartKind.TEXT and part.call_id is None and not (part.cites or part.citable_as):
            text = part.text[:PATTERN_CHARACTERS]
            if message.role is not Role.ASSISTANT:  # No client keeps a clock in a reply.
                text = _DIGITS.sub("", text)
        else:
            text = f"{part.kind} {part.call_id}"
            is_plain_text = False
            has_tool_result = has_tool_result or part.kind is PartKind.TOOL_RESULT
        pattern = zlib.crc32(text.encode(errors="surrogatepass"), pattern)
    role = _ROLES.index(message.role)
    return _ENTRY.pack(message.digest, pattern, message.tokens, role, is_plain_text, has_tool_result)
