"""Renders the view that a checkpoint gives of a request.

A view is spliced from the client's bytes, so only the messages that a checkpoint changes are ever encoded again.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onward.adapters import prompt_cache
from onward.adapters.envelope import BytesLike, join_body, split_body
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit
from onward.compaction.layout import RepairedStep, RestoredPart, StepPiece, StickyParts, VerbatimRange, insert_volatile
from onward.history.history import History
from onward.history.memo import memoize
from onward.history.message import Message, Role
from onward.history.pairing import KeptMessage, PlaceholderMessage, StandInResult
from onward.history.volatile import VolatileMessage
from onward.json_codec import JsonObject, decode_lossless, dig, encode_json

if TYPE_CHECKING:
    from onward.adapters.request import Request

_EMPTIED_ITEM = b"{}"  # An item that held only reasoning becomes this when the reasoning is dropped. It is not sent.

# A piece of a view is some of the client's messages, named by index, or an item that Onward has built.
_ViewPiece = VerbatimRange | KeptMessage | VolatileMessage | JsonObject


@dataclass(slots=True)
class _RenderedMessage:
    """How a view last showed a message. It is cached on the message, since the next view mostly shows the same."""

    edit: MessageEdit | None
    omitted_parts: tuple[int, ...]
    raw: bytes  # This is empty if the message is shown as it came.
    parsed: Message | None = None  # This is `raw` as it was read back, once a view has been validated.


@dataclass(slots=True)
class _RenderCache:
    """The place on a message for its last rendering. That is replaced whole, since worker threads render too."""

    rendered: _RenderedMessage | None = None


@memoize
def _render_cache(message: Message) -> _RenderCache:
    return _RenderCache()


class ViewRenderer:
    """Turns the API-neutral layout of a view into the bytes of one API."""

    def __init__(self, request: Request, checkpoint: Checkpoint) -> None:
        self._request = request
        self._adapter = request.adapter
        self._history = request.history
        self._checkpoint = checkpoint

    def render(self) -> list[BytesLike]:
        """Return the encoded view of the whole history."""
        return self._encode(self._build_pieces(self._history, self._request.volatile))

    def render_with_instruction(self, history: History, instruction: str) -> list[BytesLike]:
        """Return the encoded view of a prefix of the history, ending in `instruction` as the user's words."""
        pieces = self._build_pieces(history, ())
        last = self._pop_last_item(pieces)
        breakpoints = self._history.cache_breakpoints
        # The provider looks up its cache only from a breakpoint, so one that lies past the prefix is moved to its end.
        if breakpoints and breakpoints[-1] >= len(history):
            last = self._adapter.with_cache_breakpoint(last, self._breakpoint_at(breakpoints[-1]))
        return self._encode([*pieces, *self._adapter.append_user_text(last, instruction)])

    def read_back(self) -> History:
        """Render the view and parse it again. Tokens are not counted, since only the order matters."""
        messages_field = self._adapter.messages_field
        body = join_body({messages_field: b""}, messages_field, self.render())
        envelope = split_body(body, messages_field, sys.maxsize)
        parsed = self._parsed_tail()
        raw_messages = map(envelope.raw_message, range(envelope.message_count))
        # Only the order of the messages matters here, so `len` stands in for the token counter.
        return History().extended(0, [parsed.get(raw) or self._adapter.read_message(raw, len) for raw in raw_messages])

    def _parsed_tail(self) -> dict[bytes, Message]:
        """Index the messages after the handoff by their bytes, both as they came and as they were last rendered."""
        parsed = {}
        for index in range(self._checkpoint.fold, len(self._history)):
            message = self._history.messages[index]
            parsed[self._request.raw_message(index)] = message
            rendered = _render_cache(message).rendered
            if rendered and rendered.raw not in (b"", _EMPTIED_ITEM):
                if rendered.parsed is None:
                    rendered.parsed = self._adapter.read_message(rendered.raw, len)
                parsed[rendered.raw] = rendered.parsed
        return parsed

    def _build_pieces(self, history: History, volatile: Sequence[VolatileMessage]) -> list[_ViewPiece]:
        """Lay out the view after the leading system messages, and build the items that are not the client's own.

        A user's volatile message that stands next to the handoff is merged with it, since roles may have to alternate.
        """
        pieces: list[_ViewPiece] = []
        handoff_item: JsonObject | None = None
        for piece in insert_volatile(history, self._checkpoint, volatile):
            match piece:
                case VolatileMessage() if piece.message.role is Role.USER and pieces and pieces[-1] is handoff_item:
                    assert handoff_item
                    [handoff_item] = self._adapter.join_after_user(handoff_item, [decode_lossless(piece.raw)])
                    pieces[-1] = handoff_item
                case VerbatimRange() | KeptMessage() | VolatileMessage():
                    pieces.append(piece)
                case StickyParts(kept_messages):
                    items = [self._adapter.without_breakpoints(self._patch(kept, None)) for kept in kept_messages]
                    pieces += self._adapter.order_sticky_items(items)
                case Handoff():
                    handoff_item = self._build_handoff(piece, history)
                    while pieces and isinstance(opening := pieces[-1], VolatileMessage):
                        [handoff_item] = self._adapter.join_after_user(decode_lossless(opening.raw), [handoff_item])
                        pieces.pop()
                    pieces.append(handoff_item)
                case RepairedStep(step_pieces):
                    items = self._adapter.order_step(list(filter(None, map(self._build_step_item, step_pieces))))
                    if handoff_item and pieces[-1] is handoff_item:
                        pieces.pop()
                        items = self._adapter.join_after_user(handoff_item, items)
                    pieces += items
        return pieces

    def _pop_last_item(self, pieces: list[_ViewPiece]) -> JsonObject:
        """Remove the last message from `pieces`, and return it as an item that can be edited."""
        last = pieces.pop()
        if isinstance(last, VerbatimRange):
            if last.end - last.start > 1:
                pieces.append(VerbatimRange(last.start, last.end - 1))
            return self._request.editable_item(last.end - 1)
        if isinstance(last, KeptMessage):
            return self._patch(last, self._checkpoint.edits.get(last.index))
        assert not isinstance(last, VolatileMessage)
        return last

    def _encode(self, pieces: list[_ViewPiece]) -> list[BytesLike]:
        """Return the bytes of the leading system messages and of each piece."""
        envelope = self._request.envelope
        offset = len(self._history.system_messages)
        encoded: list[BytesLike] = []
        if offset:
            encoded.append(envelope.message_span(0, offset))
        for piece in pieces:
            if isinstance(piece, VerbatimRange):
                encoded.append(envelope.message_span(offset + piece.start, offset + piece.end))
            elif isinstance(piece, KeptMessage):
                encoded.append(self._encode_kept(piece))
            elif isinstance(piece, VolatileMessage):
                encoded.append(piece.raw)
            else:
                encoded += map(encode_json, self._adapter.conform(piece))
        return [raw for raw in encoded if raw != _EMPTIED_ITEM]

    def _encode_kept(self, kept: KeptMessage) -> bytes:
        """Return the bytes of a client's message with the checkpoint's edit, reusing those of the last view."""
        cache = _render_cache(self._history.messages[kept.index])
        edit = self._checkpoint.edits.get(kept.index)
        rendered = cache.rendered
        if rendered is None or (rendered.omitted_parts, rendered.edit) != (kept.omitted_parts, edit):
            raw = encode_json(self._patch(kept, edit)) if edit or kept.omitted_parts else b""
            rendered = _RenderedMessage(edit, kept.omitted_parts, raw)
            cache.rendered = rendered
        rendered.edit = edit  # The next comparison then succeeds by identity, without comparing texts.
        return rendered.raw or self._request.raw_message(kept.index)

    def _patch(self, kept: KeptMessage, edit: MessageEdit | None) -> JsonObject:
        """Return a client's message as an item, with an edit applied and its omitted parts removed."""
        item = self._request.editable_item(kept.index)
        message = self._history.messages[kept.index]
        removals: dict[int, str | None] = dict.fromkeys(kept.omitted_parts)
        if not edit:
            return self._adapter.patch(item, message, removals)
        item = self._adapter.patch(item, message, {**edit.parts, **removals}, edit.appended)
        return self._adapter.detach(item) if edit.is_detached else item

    def _build_step_item(self, piece: StepPiece) -> JsonObject:
        """Build one item of a step whose tool calls and results had to be repaired."""
        match piece:
            case KeptMessage(index):
                return self._patch(piece, self._checkpoint.edits.get(index))
            case StandInResult(index, part_position, text):
                tool_call = self._history.messages[index].parts[part_position]
                return self._adapter.tool_result_message(self._request.editable_item(index), tool_call, text)
            case RestoredPart(index, part_position):
                part = self._history.messages[index].parts[part_position]
                restored = self._adapter.restore_part(self._request.editable_item(index), part)
                return self._adapter.without_breakpoints(restored)
            case PlaceholderMessage(text):
                return self._adapter.user_text_message(text)
            case VolatileMessage():
                volatile_item: JsonObject = decode_lossless(piece.raw)
                return volatile_item

    def _build_handoff(self, handoff: Handoff, history: History) -> JsonObject:
        """Build the user item that holds the handoff's text and images."""
        blocks = [self._adapter.text_block(handoff.text)]
        for index, part_position in handoff.images:
            path = history.messages[index].parts[part_position].path
            blocks.append(prompt_cache.without_breakpoints(dig(self._request.editable_item(index), *path)))
        # The handoff takes over a breakpoint only if the client's last one was compacted, so their number never grows.
        if history.cache_breakpoints and history.cache_breakpoints[-1] < self._checkpoint.fold:
            blocks = self._adapter.blocks_with_breakpoint(blocks, self._breakpoint_at(history.cache_breakpoints[-1]))
        return self._adapter.user_message(blocks)

    def _breakpoint_at(self, index: int) -> JsonObject:
        return self._adapter.last_breakpoint(self._request.editable_item(index))
