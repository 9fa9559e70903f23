"""A request as Onward has read it, and the body of a view of it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onward.compaction.checkpoint import Checkpoint, Edit, Handoff
from onward.compaction.layout import Carried, Mended, Restored, Span, StepPiece, layout
from onward.dialects import caching
from onward.dialects.base import Dialect
from onward.dialects.envelope import Bytes, Envelope, assemble, split
from onward.dialects.fields import OPENING_CHARACTERS, Field, read_field
from onward.dialects.values import dig, string
from onward.dialects.wire import MAX_DEPTH, Json, dumps, editable, loads
from onward.transcript.history import History
from onward.transcript.message import Count, Message, Role
from onward.transcript.pairing import Keep, Placeholder, StandInResult

NOTHING_LEFT = b"{}"  # what an item that was only reasoning becomes when that is dropped; it is not sent


@dataclass(slots=True)
class _Rendered:
    """A message as a view last showed it. It is kept on the message, since the next view mostly shows the same."""

    edit: Edit | None
    without: tuple[int, ...]
    raw: bytes  # empty if it is shown as it came
    read: Message | None = None


@dataclass(frozen=True, slots=True)
class Request:
    dialect: Dialect
    envelope: Envelope
    history: History
    fields: Mapping[str, Field]  # those that count towards the prompt
    fixed_tokens: int  # system prompt and tools

    @property
    def tools(self) -> tuple[str, ...]:
        """The names of the tools on offer, whether a field or a message declares them."""
        history = self.history
        declaring: list[Field | Message] = [*self.fields.values(), *history.lead]
        declaring += [history.messages[index] for index in history.pins]
        return tuple(dict.fromkeys(name for each in declaring for name in each.tools))

    @property
    def tool_parameters(self) -> Mapping[str, tuple[str, ...]]:
        """The names of the parameters that each tool's schema declares."""
        return next((each.parameters for each in self.fields.values() if each.parameters), {})

    @property
    def system_text(self) -> str:
        """How the system prompt opens."""
        return self.prompt[:OPENING_CHARACTERS]

    @property
    def prompt(self) -> str:
        """The whole system prompt."""
        return "\n".join(filter(None, (each.text for each in self._prompts)))

    @property
    def prompt_digest(self) -> str:
        return hashlib.sha256(b"".join(each.digest for each in self._prompts)).hexdigest()[:16]

    @property
    def _prompts(self) -> list[Field | Message]:
        return [*self.fields.values(), *self.history.lead]

    @property
    def cache_seconds(self) -> int | None:
        """How long it asks for its history to be cached: 0 for not at all, None if it leaves that to the provider."""
        get, history = self.envelope.get, self.history
        marked: list[Field | Message] = [*self.fields.values(), *history.lead]
        marked += [history.messages[index] for index in history.marks]
        last = next((each.mark_seconds for each in reversed(marked) if each.mark_seconds), 0)
        last = caching.mark_seconds(caching.own_mark({"cache_control": get("cache_control")})) or last
        options = get("prompt_cache_options")
        if not last and (string(options, "mode") == "explicit" or not self.dialect.caches_unasked):
            return 0
        retention = caching.RETENTION_SECONDS.get(string(get("prompt_cache_retention")), 0)
        return max(last, caching.lifetime(options), retention) or None

    def message(self, position: int) -> Message:
        lead = self.history.lead
        return lead[position] if position < len(lead) else self.history.messages[position - len(lead)]

    def body(self, messages: list[Bytes], changes: Mapping[str, bytes]) -> bytes:
        return self.dialect.assembled({**self.envelope.fields, **changes}, messages)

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
                    items = self.dialect.tidied([*filter(None, (self._mended(each, checkpoint) for each in step))])
                    if before:
                        pieces.pop()
                        items = self.dialect.continued(before, items)
                    pieces += items
                case Carried(kept):
                    pieces += self.dialect.carried([caching.unmarked(self._patched(each, None)) for each in kept])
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
        return [each for each in written if each != NOTHING_LEFT]

    def asking(self, checkpoint: Checkpoint, history: History, text: str) -> list[Bytes]:
        """The view with `text` as the user's last words, for a summary call."""
        *pieces, last = self._pieces(checkpoint, history)
        if isinstance(last, Span):
            pieces += [Span(last.start, last.end - 1)] if last.end - last.start > 1 else []
            last = self._item(last.end - 1)
        elif isinstance(last, Keep):
            last = self._patched(last, checkpoint.edits.get(last.index))
        if self.history.marks and self.history.marks[-1] >= len(history):  # the cache is looked up only from a mark
            last = self.dialect.marked(last, caching.last_mark(self._item(self.history.marks[-1])))
        return self._written([*pieces, *self.dialect.ending(last, text)], checkpoint)

    def is_valid(self, checkpoint: Checkpoint) -> bool:
        """Reads the rendered view back as a provider would, and checks its order."""
        view = split(
            assemble({self.envelope.key: b""}, self.envelope.key, self.render(checkpoint)), self.envelope.key, 1 << 60
        )
        known = self._already_read(checkpoint)
        raws = map(view.raw, range(len(view.starts)))
        history = History().extended(0, [known.get(raw) or self.dialect.read(raw, len) for raw in raws])
        kept = checkpoint.handoff.kept if checkpoint.handoff else ()
        before = len(history.pins) + 2 * len(kept)  # each kept message may need a filler beside it
        opens_with_user = any(message.role is Role.USER for message in history.messages[: before + 1])
        return not history.faults and (opens_with_user or not checkpoint.handoff)

    def _already_read(self, checkpoint: Checkpoint) -> dict[bytes, Message]:
        """By their bytes, the messages after the fold, both as they came and as they were last rendered."""
        lead, known = len(self.history.lead), {}
        for position, message in enumerate(self.history.messages[checkpoint.fold :], lead + checkpoint.fold):
            known[self.envelope.raw(position)] = message
            if (rendered := message.memo.get(_Rendered)) and rendered.raw not in (b"", NOTHING_LEFT):
                rendered.read = known[rendered.raw] = rendered.read or self.dialect.read(rendered.raw, len)
        return known

    def _item(self, index: int) -> Json:
        return editable(self.envelope.raw(len(self.history.lead) + index))

    def _kept(self, keep: Keep, checkpoint: Checkpoint) -> bytes:
        message, edit = self.history.messages[keep.index], checkpoint.edits.get(keep.index)
        known: _Rendered | None = message.memo.get(_Rendered)
        if known is None or known.without != keep.without or not (known.edit is edit or known.edit == edit):
            raw = dumps(self._patched(keep, edit)) if edit or keep.without else b""
            known = message.memo[_Rendered] = _Rendered(edit, keep.without, raw)
        known.edit = edit
        return known.raw or self.envelope.raw(len(self.history.lead) + keep.index)

    def _patched(self, keep: Keep, edit: Edit | None) -> Json:
        changes = {**(edit.parts if edit else {}), **dict.fromkeys(keep.without)}
        message = self.history.messages[keep.index]
        item = self.dialect.patch(self._item(keep.index), message, changes, edit.appended if edit else "")
        return self.dialect.detached(item) if edit and edit.is_detached else item

    def _mended(self, piece: StepPiece, checkpoint: Checkpoint) -> Json:
        match piece:
            case Keep(index):
                return self._patched(piece, checkpoint.edits.get(index))
            case StandInResult(index, part, text):
                return self.dialect.answer(self._item(index), self.history.messages[index].parts[part], text)
            case Restored(index, part):
                return self.dialect.restored(
                    caching.unmarked(self._item(index)), self.history.messages[index].parts[part]
                )
            case Placeholder(text):
                return self.dialect.user([self.dialect.text_block(text)])

    def _handoff(self, handoff: Handoff, fold: int, history: History) -> Json:
        """It takes over a cache mark only when folding removed the client's last, so the number never grows."""
        blocks = [self.dialect.text_block(handoff.text)]
        for index, part in handoff.images:
            image = dig(self._item(index), *history.messages[index].parts[part].path)
            blocks.append(caching.unmarked(image))
        if history.marks and history.marks[-1] < fold:
            blocks[-1] |= caching.last_mark(self._item(history.marks[-1]))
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
    fields = dict(_fields(dialect, envelope, count, earlier))
    fixed = sum(each.tokens for each in fields.values()) + sum(each.tokens for each in history.lead)
    return Request(dialect, envelope, history, fields, fixed)


def _fields(dialect: Dialect, envelope: Envelope, count: Count, earlier: Request | None) -> Iterator[tuple[str, Field]]:
    for name, raw in envelope.fields.items():
        is_unchanged = earlier is not None and earlier.envelope.fields.get(name) == raw
        if name in dialect.fixed_fields and earlier and is_unchanged:
            yield name, earlier.fields[name]
        elif name in dialect.fixed_fields:
            yield name, read_field(loads(raw), count, is_prompt=name in dialect.prompt_fields)
        elif not is_unchanged and (len(raw) > MAX_DEPTH or not raw.isascii()):
            loads(raw)  # enforces the limit on nesting
