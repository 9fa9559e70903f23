"""A request as Onward has read it, and the body of a view of it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onward.adapters.base import Adapter
from onward.adapters.digest import MAX_DEPTH, loads
from onward.adapters.envelope import BytesLike, Envelope, assemble, split_body
from onward.adapters.prompt_cache import RETENTION_SECONDS, last_mark, lifetime, mark_seconds, own_mark, unmarked
from onward.adapters.prompt_fields import OPENING_CHARACTERS, Field, read_field
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit
from onward.compaction.layout import RepairedStep, RestoredPart, StepPiece, StickyParts, VerbatimRange, lay_out_view
from onward.history.history import History
from onward.history.message import Message, Role, TokenCounter
from onward.history.pairing import KeptMessage, PlaceholderMessage, StandInResult
from onward.json_codec import JsonObject, decode_lossless, dig, encode_json, get_str

NOTHING_LEFT = b"{}"  # what an item that was only reasoning becomes when that is dropped; it is not sent


@dataclass(slots=True)
class _Rendered:
    """A message as a view last showed it. It is kept on the message, since the next view mostly shows the same."""

    edit: MessageEdit | None
    without: tuple[int, ...]
    raw: bytes  # empty if it is shown as it came
    read: Message | None = None


@dataclass(frozen=True, slots=True)
class Request:
    adapter: Adapter
    envelope: Envelope
    history: History
    fields: Mapping[str, Field]  # those that count towards the prompt
    fixed_tokens: int  # system prompt and tools

    @property
    def tool_names(self) -> tuple[str, ...]:
        """The names of the tools on offer, whether a field or a message declares them."""
        history = self.history
        declaring: list[Field | Message] = [*self.fields.values(), *history.system_messages]
        declaring += [history.messages[index] for index in history.pinned_indices]
        return tuple(dict.fromkeys(name for each in declaring for name in each.declared_tools))

    @property
    def tool_parameters(self) -> Mapping[str, tuple[str, ...]]:
        """The names of the parameters that each tool's schema declares."""
        return next((each.parameters for each in self.fields.values() if each.parameters), {})

    @property
    def system_prompt_start(self) -> str:
        """How the system prompt opens."""
        return self.system_prompt[:OPENING_CHARACTERS]

    @property
    def system_prompt(self) -> str:
        """The whole system prompt."""
        return "\n".join(filter(None, (each.text for each in self._prompts)))

    @property
    def system_prompt_digest(self) -> str:
        return hashlib.sha256(b"".join(each.digest for each in self._prompts)).hexdigest()[:16]

    @property
    def _prompts(self) -> list[Field | Message]:
        return [*self.fields.values(), *self.history.system_messages]

    @property
    def cache_seconds(self) -> int | None:
        """How long it asks for its history to be cached: 0 for not at all, None if it leaves that to the provider."""
        get, history = self.envelope.field_value, self.history
        marked: list[Field | Message] = [*self.fields.values(), *history.system_messages]
        marked += [history.messages[index] for index in history.cache_breakpoints]
        last = next((each.cache_ttl_seconds for each in reversed(marked) if each.cache_ttl_seconds), 0)
        last = mark_seconds(own_mark({"cache_control": get("cache_control")})) or last
        options = get("prompt_cache_options")
        if not last and (get_str(options, "mode") == "explicit" or not self.adapter.caches_unasked):
            return 0
        retention = RETENTION_SECONDS.get(get_str(get("prompt_cache_retention")), 0)
        return max(last, lifetime(options), retention) or None

    def message_at(self, position: int) -> Message:
        lead = self.history.system_messages
        return lead[position] if position < len(lead) else self.history.messages[position - len(lead)]

    def build_body(self, messages: list[BytesLike], changes: Mapping[str, bytes]) -> bytes:
        return self.adapter.assemble_body({**self.envelope.fields, **changes}, messages)

    def render_view(self, checkpoint: Checkpoint) -> list[BytesLike]:
        """The messages of the view. Runs of unchanged ones are one piece."""
        return self._written(self._pieces(checkpoint, self.history), checkpoint)

    def _pieces(self, checkpoint: Checkpoint, history: History) -> list[VerbatimRange | KeptMessage | JsonObject]:
        """The view after the lead: the client's messages by position, and those that Onward makes as JSON."""
        pieces: list[VerbatimRange | KeptMessage | JsonObject] = []
        handoff: JsonObject | None = None  # while it is the last piece
        for piece in lay_out_view(history, checkpoint):
            before, handoff = handoff, None
            match piece:
                case VerbatimRange() | KeptMessage():
                    pieces.append(piece)
                case RepairedStep(step):
                    items = self.adapter.tidied([*filter(None, (self._mended(each, checkpoint) for each in step))])
                    if before:
                        pieces.pop()
                        items = self.adapter.continued(before, items)
                    pieces += items
                case StickyParts(kept):
                    pieces += self.adapter.carried([unmarked(self._patched(each, None)) for each in kept])
                case Handoff():
                    pieces.append(handoff := self._handoff(piece, checkpoint.fold, history))
        return pieces

    def _written(
        self, pieces: list[VerbatimRange | KeptMessage | JsonObject], checkpoint: Checkpoint
    ) -> list[BytesLike]:
        lead = len(self.history.system_messages)
        written: list[BytesLike] = [self.envelope.message_span(0, lead)] if lead else []
        for piece in pieces:
            if isinstance(piece, VerbatimRange):
                written.append(self.envelope.message_span(lead + piece.start, lead + piece.end))
            else:
                written.append(self._kept(piece, checkpoint) if isinstance(piece, KeptMessage) else encode_json(piece))
        return [each for each in written if each != NOTHING_LEFT]

    def render_summary_request(self, checkpoint: Checkpoint, history: History, text: str) -> list[BytesLike]:
        """The view with `text` as the user's last words, for a summary call."""
        *pieces, last = self._pieces(checkpoint, history)
        if isinstance(last, VerbatimRange):
            pieces += [VerbatimRange(last.start, last.end - 1)] if last.end - last.start > 1 else []
            last = self._item(last.end - 1)
        elif isinstance(last, KeptMessage):
            last = self._patched(last, checkpoint.edits.get(last.index))
        if self.history.cache_breakpoints and self.history.cache_breakpoints[-1] >= len(
            history
        ):  # the cache is looked up only from a mark
            last = self.adapter.marked(last, last_mark(self._item(self.history.cache_breakpoints[-1])))
        return self._written([*pieces, *self.adapter.ending(last, text)], checkpoint)

    def is_valid_view(self, checkpoint: Checkpoint) -> bool:
        """Reads the rendered view back as a provider would, and checks its order."""
        view = split_body(
            assemble({self.envelope.key: b""}, self.envelope.key, self.render_view(checkpoint)),
            self.envelope.key,
            1 << 60,
        )
        known = self._already_read(checkpoint)
        raws = map(view.raw_message, range(len(view.starts)))
        history = History().extended(0, [known.get(raw) or self.adapter.read_message(raw, len) for raw in raws])
        kept = checkpoint.handoff.kept if checkpoint.handoff else ()
        before = len(history.pinned_indices) + 2 * len(kept)  # each kept message may need a filler beside it
        opens_with_user = any(message.role is Role.USER for message in history.messages[: before + 1])
        return not history.unpaired_steps and (opens_with_user or not checkpoint.handoff)

    def _already_read(self, checkpoint: Checkpoint) -> dict[bytes, Message]:
        """By their bytes, the messages after the fold, both as they came and as they were last rendered."""
        lead, known = len(self.history.system_messages), {}
        for position, message in enumerate(self.history.messages[checkpoint.fold :], lead + checkpoint.fold):
            known[self.envelope.raw_message(position)] = message
            if (rendered := message.memo.get(_Rendered)) and rendered.raw not in (b"", NOTHING_LEFT):
                rendered.read = known[rendered.raw] = rendered.read or self.adapter.read_message(rendered.raw, len)
        return known

    def _item(self, index: int) -> JsonObject:
        return decode_lossless(self.envelope.raw_message(len(self.history.system_messages) + index))

    def _kept(self, keep: KeptMessage, checkpoint: Checkpoint) -> bytes:
        message, edit = self.history.messages[keep.index], checkpoint.edits.get(keep.index)
        known: _Rendered | None = message.memo.get(_Rendered)
        if known is None or known.without != keep.omitted_parts or not (known.edit is edit or known.edit == edit):
            raw = encode_json(self._patched(keep, edit)) if edit or keep.omitted_parts else b""
            known = message.memo[_Rendered] = _Rendered(edit, keep.omitted_parts, raw)
        known.edit = edit
        return known.raw or self.envelope.raw_message(len(self.history.system_messages) + keep.index)

    def _patched(self, keep: KeptMessage, edit: MessageEdit | None) -> JsonObject:
        changes = {**(edit.parts if edit else {}), **dict.fromkeys(keep.omitted_parts)}
        message = self.history.messages[keep.index]
        item = self.adapter.patch(self._item(keep.index), message, changes, edit.appended if edit else "")
        return self.adapter.detached(item) if edit and edit.is_detached else item

    def _mended(self, piece: StepPiece, checkpoint: Checkpoint) -> JsonObject:
        match piece:
            case KeptMessage(index):
                return self._patched(piece, checkpoint.edits.get(index))
            case StandInResult(index, part, text):
                return self.adapter.answer(self._item(index), self.history.messages[index].parts[part], text)
            case RestoredPart(index, part):
                return self.adapter.restored(unmarked(self._item(index)), self.history.messages[index].parts[part])
            case PlaceholderMessage(text):
                return self.adapter.user([self.adapter.text_block(text)])

    def _handoff(self, handoff: Handoff, fold: int, history: History) -> JsonObject:
        """It takes over a cache mark only when folding removed the client's last, so the number never grows."""
        blocks = [self.adapter.text_block(handoff.text)]
        for index, part in handoff.images:
            image = dig(self._item(index), *history.messages[index].parts[part].path)
            blocks.append(unmarked(image))
        if history.cache_breakpoints and history.cache_breakpoints[-1] < fold:
            blocks[-1] |= last_mark(self._item(history.cache_breakpoints[-1]))
        return self.adapter.user(blocks)


def parse_request(dialect: Adapter, envelope: Envelope, count: TokenCounter, earlier: Request | None = None) -> Request:
    """Parses, hashes and counts only what `earlier` has not. `envelope.shared` must refer to `earlier`."""
    shared = envelope.shared_count
    known: dict[bytes, Message] = {}
    if earlier:
        known = {
            earlier.envelope.raw_message(n): earlier.message_at(n) for n in range(shared, len(earlier.envelope.starts))
        }
    new = [
        known.get(raw) or dialect.read_message(raw, count)
        for raw in map(envelope.raw_message, range(shared, len(envelope.starts)))
    ]
    same = 0
    if earlier:
        limit = min(len(new), len(earlier.envelope.starts) - shared)
        same = next((n for n in range(limit) if new[n] is not earlier.message_at(shared + n)), limit)
    history = (earlier.history if earlier else History()).extended(shared + same, new[same:])
    fields = dict(_fields(dialect, envelope, count, earlier))
    fixed = sum(each.tokens for each in fields.values()) + sum(each.tokens for each in history.system_messages)
    return Request(dialect, envelope, history, fields, fixed)


def _fields(
    dialect: Adapter, envelope: Envelope, count: TokenCounter, earlier: Request | None
) -> Iterator[tuple[str, Field]]:
    for name, raw in envelope.fields.items():
        is_unchanged = earlier is not None and earlier.envelope.fields.get(name) == raw
        if name in dialect.fixed_fields and earlier and is_unchanged:
            yield name, earlier.fields[name]
        elif name in dialect.fixed_fields:
            yield name, read_field(loads(raw), count, is_prompt=name in dialect.prompt_fields)
        elif not is_unchanged and (len(raw) > MAX_DEPTH or not raw.isascii()):
            loads(raw)  # enforces the limit on nesting
