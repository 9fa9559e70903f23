"""A request as Onward has read it, and the body of a view of it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from onward.compaction.checkpoint import Checkpoint, Edit, Handoff
from onward.compaction.layout import Mended, Span, layout
from onward.conversation.history import History
from onward.conversation.message import Count, Message, Role
from onward.conversation.pairing import Keep, Placeholder, StandInResult
from onward.dialects import media
from onward.dialects.base import Dialect, cache_mark, dig
from onward.dialects.envelope import Bytes, Envelope, assemble, split
from onward.dialects.wire import MAX_DEPTH, Json, dumps, editable, loads


@dataclass(frozen=True, slots=True)
class Request:
    dialect: Dialect
    envelope: Envelope
    history: History
    field_tokens: dict[str, int]
    fixed_tokens: int  # system prompt and tools

    @property
    def is_streamed(self) -> bool:
        return self.envelope.fields.get("stream") == b"true"

    def message(self, position: int) -> Message:
        lead = self.history.lead
        return lead[position] if position < len(lead) else self.history.messages[position - len(lead)]

    def body(self, messages: list[Bytes], changes: Mapping[str, bytes]) -> bytes:
        return assemble({**self.envelope.fields, **changes}, self.envelope.key, messages)

    def render(self, checkpoint: Checkpoint) -> list[Bytes]:
        """The messages of the view. Runs of unchanged ones are one piece."""
        return self._written(self._pieces(checkpoint, self.history), checkpoint)

    def _pieces(self, checkpoint: Checkpoint, history: History) -> list[Span | Keep | Json]:
        """The view after the lead: the client's messages by position, and those that Onward makes as JSON."""
        pieces: list[Span | Keep | Json] = []
        handoff: Json | None = None  # while it is the last piece
        for piece in layout(history, checkpoint):
            before, handoff = handoff, None
            match piece:
                case Span() | Keep():
                    pieces.append(piece)
                case Mended(step):
                    items = self.dialect.tidied([self._mended(each, checkpoint) for each in step])
                    if before:
                        pieces.pop()
                        items = self.dialect.continued(before, items)
                    pieces += items
                case Handoff():
                    pieces.append(handoff := self._handoff(piece, checkpoint.fold, history))
        return pieces

    def _written(self, pieces: list[Span | Keep | Json], checkpoint: Checkpoint) -> list[Bytes]:
        lead = len(self.history.lead)
        written: list[Bytes] = [self.envelope.span(0, lead)] if lead else []
        for piece in pieces:
            if isinstance(piece, Span):
                written.append(self.envelope.span(lead + piece.start, lead + piece.end))
            else:
                written.append(self._kept(piece, checkpoint) if isinstance(piece, Keep) else dumps(piece))
        return written

    def asking(self, checkpoint: Checkpoint, history: History, text: str) -> list[Bytes]:
        """The view with `text` as the user's last words. Some templates refuse two user messages in a row."""
        *pieces, last = self._pieces(checkpoint, history)
        if isinstance(last, Span):
            pieces += [Span(last.start, last.end - 1)] if last.end - last.start > 1 else []
            last = self._item(last.end - 1)
        elif isinstance(last, Keep):
            last = self._patched(last, checkpoint.edits.get(last.index))
        ask = self.dialect.user([self.dialect.text_block(text)])
        ending = [self.dialect.extended(last, text)] if last.get("role") == "user" else [last, ask]
        return self._written([*pieces, *ending], checkpoint)

    def is_valid(self, checkpoint: Checkpoint) -> bool:
        """Reads the rendered view back as a provider would, and checks its order."""
        view = split(self.body(self.render(checkpoint), {}), self.envelope.key, 1 << 60)
        history = History().extended(0, [self.dialect.read(view.raw(n), len) for n in range(len(view.starts))])
        opens_with_user = any(message.role is Role.USER for message in history.messages[: len(history.pins) + 1])
        return not history.faults and (opens_with_user or not checkpoint.handoff)

    def _item(self, index: int) -> Json:
        return editable(self.envelope.raw(len(self.history.lead) + index))

    def _kept(self, keep: Keep, checkpoint: Checkpoint) -> bytes:
        message, edit = self.history.messages[keep.index], checkpoint.edits.get(keep.index)
        known: tuple[Edit | None, tuple[int, ...], bytes] | None = message.memo.get(Keep)
        if known is None or known[0] is not edit or known[1] != keep.without:
            raw = dumps(self._patched(keep, edit)) if edit or keep.without else b""
            known = message.memo[Keep] = (edit, keep.without, raw)
        return known[2] or self.envelope.raw(len(self.history.lead) + keep.index)

    def _patched(self, keep: Keep, edit: Edit | None) -> Json:
        changes = {**(edit.parts if edit else {}), **dict.fromkeys(keep.without)}
        message = self.history.messages[keep.index]
        return self.dialect.patch(self._item(keep.index), message, changes, edit.appended if edit else "")

    def _mended(self, piece: Keep | StandInResult | Placeholder, checkpoint: Checkpoint) -> Json:
        match piece:
            case Keep(index):
                return self._patched(piece, checkpoint.edits.get(index))
            case StandInResult(index, part, text):
                return self.dialect.answer(self._item(index), self.history.messages[index].parts[part], text)
            case Placeholder(text):
                return self.dialect.user([self.dialect.text_block(text)])

    def _handoff(self, handoff: Handoff, fold: int, history: History) -> Json:
        """It takes over a cache mark only when folding removed the client's last, so the number never grows."""
        blocks = [self.dialect.text_block(handoff.text)]
        for index, part in handoff.images:
            image = dig(self._item(index), *history.messages[index].parts[part].path)
            blocks.append({key: value for key, value in image.items() if key != "cache_control"})
        if history.marks and history.marks[-1] < fold:
            blocks[-1]["cache_control"] = cache_mark(self._item(history.marks[-1]))
        return self.dialect.user(blocks)


def read(dialect: Dialect, envelope: Envelope, count: Count, earlier: Request | None = None) -> Request:
    """Parses, hashes and counts only what `earlier` has not. `envelope.shared` must refer to `earlier`."""
    shared = envelope.shared
    known: dict[bytes, Message] = {}
    if earlier:
        known = {earlier.envelope.raw(n): earlier.message(n) for n in range(shared, len(earlier.envelope.starts))}
    new = [known.get(raw) or dialect.read(raw, count) for raw in map(envelope.raw, range(shared, len(envelope.starts)))]
    same = 0
    if earlier:
        limit = min(len(new), len(earlier.envelope.starts) - shared)
        same = next((n for n in range(limit) if new[n] is not earlier.message(shared + n)), limit)
    history = (earlier.history if earlier else History()).extended(shared + same, new[same:])
    fields = dict(_field_tokens(dialect, envelope, count, earlier))
    return Request(dialect, envelope, history, fields, sum(fields.values()) + sum(m.tokens for m in history.lead))


def _field_tokens(
    dialect: Dialect, envelope: Envelope, count: Count, earlier: Request | None
) -> Iterator[tuple[str, int]]:
    for name, raw in envelope.fields.items():
        is_fixed = name in dialect.fixed_fields
        if earlier and earlier.envelope.fields.get(name) == raw:
            yield name, earlier.field_tokens.get(name, 0)
        elif is_fixed or len(raw) > MAX_DEPTH or not raw.isascii():
            value = loads(raw)  # also enforces the limit on nesting
            yield name, _tokens(name, value, count) if is_fixed else 0


def _tokens(name: str, value: Any, count: Count) -> int:
    if name in ("system", "instructions") or not value:
        return sum(map(count, media.strings(value)))
    loaded = [tool for tool in value if not dig(tool, "defer_loading")] if isinstance(value, list) else value
    return count(json.dumps(loaded, ensure_ascii=False, separators=(",", ":")))
