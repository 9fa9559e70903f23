"""A parsed request, and the rendering of views from it.

A `Request` keeps the client's bytes beside their API-neutral `History`. A view is spliced from those bytes, so only the
messages that a checkpoint changes are ever encoded again.

A *position* counts all the messages in the body. An *index* counts from after the leading system messages, as
histories and checkpoints do.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onward.adapters import prompt_cache
from onward.adapters.base import Adapter
from onward.adapters.envelope import MAX_NESTING_DEPTH, BytesLike, Envelope, decode_request_json, join_body, split_body
from onward.adapters.prompt_fields import PromptField, read_prompt_field
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit
from onward.compaction.layout import RepairedStep, RestoredPart, StepPiece, StickyParts, VerbatimRange, lay_out_view
from onward.history.history import History
from onward.history.memo import memoize
from onward.history.message import Message, Role, TokenCounter
from onward.history.pairing import KeptMessage, PlaceholderMessage, StandInResult
from onward.json_codec import JsonObject, decode_lossless, dig, encode_json, get_str

SYSTEM_PROMPT_START_CHARACTERS = 6000  # An agent says who it is well within this much of its system prompt.
SYSTEM_PROMPT_DIGEST_CHARACTERS = 16  # The hex digest is cut to this length, which is a stored format.
_EMPTIED_ITEM = b"{}"  # An item that held only reasoning becomes this when the reasoning is dropped. It is not sent.

# A piece of a view is some of the client's messages, named by index, or an item that Onward has built.
_ViewPiece = VerbatimRange | KeptMessage | JsonObject


@dataclass(frozen=True, slots=True)
class Request:
    """One parsed API request. Build it with `parse_body`.

    Attributes:
        adapter: The wire format of the request's API.
        envelope: The body's bytes, with the positions of its fields and messages.
        history: The messages in API-neutral form.
        prompt_fields: By name, the other fields that count towards the prompt.
        fixed_tokens: The size of the system prompt and the tools, which no compaction can reduce.
    """

    adapter: Adapter
    envelope: Envelope
    history: History
    prompt_fields: Mapping[str, PromptField]
    fixed_tokens: int

    # What the request asks for

    def read_model(self, path: str = "") -> str:
        """Return the model that the request names in its body, or in the `path` that it was sent to."""
        return self.adapter.read_model(path, self.envelope)

    def is_streamed(self, path: str = "") -> bool:
        """Return whether the request, sent to `path`, asks for a streamed reply."""
        return self.adapter.is_streamed(path, self.envelope.fields)

    @property
    def max_output_tokens(self) -> int | None:
        """The request's output cap, or None if it sets none."""
        return self.adapter.max_output_tokens(self.envelope)

    @property
    def unmanaged_reason(self) -> str:
        """A description of the request if Onward can only relay it, and otherwise an empty string."""
        return self.adapter.unmanaged_reason(self.envelope)

    @property
    def tool_names(self) -> tuple[str, ...]:
        """The names of the tools on offer, whether a field or a message declares them."""
        pinned = [self.history.messages[index] for index in self.history.pinned_indices]
        names = (name for source in (*self._preamble, *pinned) for name in source.declared_tools)
        return tuple(dict.fromkeys(names))

    @property
    def tool_parameters(self) -> Mapping[str, tuple[str, ...]]:
        """For each tool, the names of the parameters that its schema declares."""
        for prompt_field in self.prompt_fields.values():
            if prompt_field.tool_parameters:
                return prompt_field.tool_parameters
        return {}

    @property
    def system_prompt(self) -> str:
        """The whole system prompt, from the fields and the leading system messages."""
        return "\n".join(filter(None, (source.text for source in self._preamble)))

    @property
    def system_prompt_start(self) -> str:
        """The beginning of the system prompt, which is enough to recognise the agent."""
        return self.system_prompt[:SYSTEM_PROMPT_START_CHARACTERS]

    @property
    def system_prompt_digest(self) -> str:
        """A short hash that identifies the system prompt."""
        digests = b"".join(source.digest for source in self._preamble)
        return hashlib.sha256(digests).hexdigest()[:SYSTEM_PROMPT_DIGEST_CHARACTERS]

    @property
    def cache_seconds(self) -> int | None:
        """How long the request asks for its prompt to be cached: 0 for not at all, None if the provider decides."""
        breakpoint_seconds = self._last_breakpoint_seconds()
        options = self.envelope.field_value("prompt_cache_options")
        needs_breakpoint = get_str(options, "mode") == "explicit" or not self.adapter.caches_by_default
        if needs_breakpoint and not breakpoint_seconds:
            return 0
        retention = get_str(self.envelope.field_value("prompt_cache_retention"))
        retention_seconds = prompt_cache.RETENTION_SECONDS.get(retention, 0)
        return max(breakpoint_seconds, prompt_cache.ttl_seconds(options), retention_seconds) or None

    def _last_breakpoint_seconds(self) -> int:
        """Return the lifetime that the last cache breakpoint asks for. One on the body itself counts as the last."""
        name = prompt_cache.ANTHROPIC_BREAKPOINT
        if automatic := prompt_cache.own_breakpoint({name: self.envelope.field_value(name)}):
            return prompt_cache.breakpoint_seconds(automatic)
        with_breakpoints = [self.history.messages[index] for index in self.history.cache_breakpoints]
        for source in reversed((*self._preamble, *with_breakpoints)):
            if source.cache_ttl_seconds:
                return source.cache_ttl_seconds
        return 0

    @property
    def _preamble(self) -> list[PromptField | Message]:
        """All that precedes the history in the prompt: the fields, and the leading system messages."""
        return [*self.prompt_fields.values(), *self.history.system_messages]

    # The client's bytes

    @property
    def body(self) -> bytes:
        """The body that was parsed."""
        return self.envelope.body

    @property
    def encoded_fields(self) -> Mapping[str, bytes]:
        """The JSON of every top-level field, in order. That of the field with the messages is empty."""
        return self.envelope.fields

    def field_value(self, name: str) -> Any:
        """Parse a top-level field. Return None if the request does not have it."""
        return self.envelope.field_value(name)

    @property
    def new_positions(self) -> range:
        """The positions of the messages after those that this request shared with the one parsed before it."""
        return range(self.envelope.shared_count, self.envelope.message_count)

    def message_at(self, position: int) -> Message:
        """Return the message at a position in the body, where the leading system messages count too."""
        system_messages = self.history.system_messages
        if position < len(system_messages):
            return system_messages[position]
        return self.history.messages[position - len(system_messages)]

    def raw_message(self, index: int) -> bytes:
        """Return the client's bytes for the message at an index of the history."""
        return self.envelope.raw_message(len(self.history.system_messages) + index)

    def editable_item(self, index: int) -> JsonObject:
        """Parse a fresh copy of the message at an index of the history, which the caller may change."""
        return decode_lossless(self.raw_message(index))

    def count_shared_bytes(self, other_body: bytes) -> int:
        """Return how many leading bytes of `other_body` would not have to be parsed after this request."""
        shared_count = self.envelope.count_shared_messages(other_body)
        return self.envelope.ends[shared_count - 1] if shared_count else 0

    def repeats_message_start(self, other_body: bytes, index: int, max_bytes: int) -> bool:
        """Return whether `other_body` has the first bytes of the message at an index, at the very same offset."""
        position = len(self.history.system_messages) + index
        start = self.envelope.starts[position]
        end = min(start + max_bytes, self.envelope.ends[position])
        return other_body.startswith(self.body[start:end], start)

    # Building bodies to send upstream

    def build_body(self, messages: list[BytesLike], changes: Mapping[str, bytes]) -> bytes:
        """Build a body with these encoded messages and the client's other fields, some of which `changes` replaces."""
        return self.adapter.assemble_body({**self.envelope.fields, **changes}, messages)

    def output_cap_changes(self, cap: int) -> dict[str, bytes]:
        """Return the `changes` for `build_body` that set the output cap to `cap` tokens."""
        return self.adapter.output_cap_changes(self.encoded_fields, cap)

    def usage_request_changes(self) -> dict[str, bytes]:
        """Return the `changes` for `build_body` that make a streamed reply report its usage."""
        return self.adapter.usage_request_changes(self.encoded_fields)

    def build_body_with_prefix(self, index: int, text: str) -> bytes:
        """Build the client's body again, with `text` at the start of the message at an index of the history."""
        item = self.editable_item(index)
        item = self.adapter.with_blocks(item, [self.adapter.text_block(text), *self.adapter.content_blocks(item)])
        position = len(self.history.system_messages) + index
        messages: list[BytesLike] = [encode_json(item)]
        if position > 0:
            messages.insert(0, self.envelope.message_span(0, position))
        if position + 1 < self.envelope.message_count:
            messages.append(self.envelope.message_span(position + 1, self.envelope.message_count))
        return self.build_body(messages, {})

    def render_view(self, checkpoint: Checkpoint) -> list[BytesLike]:
        """Return the encoded messages of the view that a checkpoint gives. A run of unchanged messages is one piece."""
        return _ViewRenderer(self, checkpoint).render()

    def render_summary_request(self, checkpoint: Checkpoint, history: History, instruction: str) -> list[BytesLike]:
        """Return the encoded view of `history`, a prefix of this request's, with `instruction` as the last words."""
        return _ViewRenderer(self, checkpoint).render_with_instruction(history, instruction)

    def is_valid_view(self, checkpoint: Checkpoint) -> bool:
        """Render a view, read it back as a provider would, and return whether its messages are in a valid order."""
        view = _ViewRenderer(self, checkpoint).read_back()
        if view.unpaired_steps:
            return False
        if not checkpoint.handoff:
            return True
        # The handoff is a user message, and must come early. Only pinned and sticky messages may precede it, and an API
        # that demands alternating roles may need a placeholder message beside each sticky message.
        max_before_handoff = len(view.pinned_indices) + 2 * len(checkpoint.handoff.kept)
        return any(message.role is Role.USER for message in view.messages[: max_before_handoff + 1])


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


class _ViewRenderer:
    """Turns the API-neutral layout of a view into the bytes of one API."""

    def __init__(self, request: Request, checkpoint: Checkpoint) -> None:
        self._request = request
        self._adapter = request.adapter
        self._history = request.history
        self._checkpoint = checkpoint

    def render(self) -> list[BytesLike]:
        """Return the encoded view of the whole history."""
        return self._encode(self._build_pieces(self._history))

    def render_with_instruction(self, history: History, instruction: str) -> list[BytesLike]:
        """Return the encoded view of a prefix of the history, ending in `instruction` as the user's words."""
        pieces = self._build_pieces(history)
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

    def _build_pieces(self, history: History) -> list[_ViewPiece]:
        """Lay out the view after the leading system messages, and build the items that are not the client's own."""
        pieces: list[_ViewPiece] = []
        handoff_item: JsonObject | None = None
        for piece in lay_out_view(history, self._checkpoint):
            match piece:
                case VerbatimRange() | KeptMessage():
                    pieces.append(piece)
                case StickyParts(kept_messages):
                    items = [prompt_cache.without_breakpoints(self._patch(kept, None)) for kept in kept_messages]
                    pieces += self._adapter.order_sticky_items(items)
                case Handoff():
                    handoff_item = self._build_handoff(piece, history)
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
            else:
                encoded.append(encode_json(piece))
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
                item = prompt_cache.without_breakpoints(self._request.editable_item(index))
                return self._adapter.restore_part(item, self._history.messages[index].parts[part_position])
            case PlaceholderMessage(text):
                return self._adapter.user_text_message(text)

    def _build_handoff(self, handoff: Handoff, history: History) -> JsonObject:
        """Build the user item that holds the handoff's text and images."""
        blocks = [self._adapter.text_block(handoff.text)]
        for index, part_position in handoff.images:
            path = history.messages[index].parts[part_position].path
            blocks.append(prompt_cache.without_breakpoints(dig(self._request.editable_item(index), *path)))
        # The handoff takes over a breakpoint only if the client's last one was compacted, so their number never grows.
        if history.cache_breakpoints and history.cache_breakpoints[-1] < self._checkpoint.fold:
            blocks[-1] |= self._breakpoint_at(history.cache_breakpoints[-1])
        return self._adapter.user_message(blocks)

    def _breakpoint_at(self, index: int) -> JsonObject:
        return prompt_cache.last_breakpoint(self._request.editable_item(index))


def parse_body(
    adapter: Adapter, body: bytes, count: TokenCounter, max_messages: int = sys.maxsize, earlier: Request | None = None
) -> Request:
    """Parse a request body. Raises BadRequest and UnknownRequestShape.

    `earlier` is a request to the same API, counted with the same `count`. The messages and fields that `body` repeats
    from it are not parsed, hashed or counted again.
    """
    earlier_envelope = earlier.envelope if earlier else None
    envelope = split_body(body, adapter.messages_field, max_messages, earlier_envelope)
    return parse_request(adapter, envelope, count, earlier)


def parse_request(adapter: Adapter, envelope: Envelope, count: TokenCounter, earlier: Request | None = None) -> Request:
    """Parse a body that has already been split. If it was split after another envelope, that must be `earlier`'s."""
    history = _read_history(adapter, envelope, count, earlier)
    prompt_fields = _read_prompt_fields(adapter, envelope, count, earlier)
    fixed_tokens = sum(prompt_field.tokens for prompt_field in prompt_fields.values())
    fixed_tokens += sum(message.tokens for message in history.system_messages)
    return Request(adapter, envelope, history, prompt_fields, fixed_tokens)


def _read_history(adapter: Adapter, envelope: Envelope, count: TokenCounter, earlier: Request | None) -> History:
    """Read the messages, extending the history of `earlier` from the first message that differs."""
    raw_messages = map(envelope.raw_message, range(envelope.shared_count, envelope.message_count))
    if earlier is None:
        return History().extended(envelope.shared_count, [adapter.read_message(raw, count) for raw in raw_messages])

    # A change near the start, such as the time in a system prompt, shifts later messages without changing them.
    earlier_positions = range(envelope.shared_count, earlier.envelope.message_count)
    parsed = {earlier.envelope.raw_message(position): earlier.message_at(position) for position in earlier_positions}
    messages = [parsed.get(raw) or adapter.read_message(raw, count) for raw in raw_messages]
    unchanged_count = 0
    for message, position in zip(messages, earlier_positions, strict=False):
        if message is not earlier.message_at(position):
            break
        unchanged_count += 1
    return earlier.history.extended(envelope.shared_count + unchanged_count, messages[unchanged_count:])


def _read_prompt_fields(
    adapter: Adapter, envelope: Envelope, count: TokenCounter, earlier: Request | None
) -> dict[str, PromptField]:
    """Read the fields that count towards the prompt, and check the others. Unchanged fields are skipped."""
    prompt_fields = {}
    for name, raw in envelope.fields.items():
        if earlier and earlier.envelope.fields.get(name) == raw:
            if name in adapter.fixed_fields:
                prompt_fields[name] = earlier.prompt_fields[name]
        elif name in adapter.fixed_fields:
            is_system_prompt = name in adapter.system_prompt_fields
            prompt_fields[name] = read_prompt_field(decode_request_json(raw), count, is_system_prompt=is_system_prompt)
        elif len(raw) > MAX_NESTING_DEPTH or not raw.isascii():
            decode_request_json(raw)  # This refuses deep nesting and invalid UTF-8, which short ASCII cannot hold.
    return prompt_fields
