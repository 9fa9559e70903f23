"""A parsed request.

A `Request` keeps the client's bytes beside their API-neutral `History`. `adapters.rendering` makes views of the two.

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
from onward.adapters.envelope import MAX_NESTING_DEPTH, BytesLike, Envelope, decode_request_json, split_body
from onward.adapters.prompt_fields import PromptField
from onward.adapters.rendering import ViewRenderer
from onward.compaction.checkpoint import Checkpoint
from onward.history.history import History
from onward.history.message import Message, Role, TokenCounter
from onward.history.volatile import VolatileMessage
from onward.json_codec import JsonObject, decode_lossless, encode_json, get_str

SYSTEM_PROMPT_START_CHARACTERS = 6000  # An agent says who it is well within this much of its system prompt.
SYSTEM_PROMPT_DIGEST_CHARACTERS = 16  # The hex digest is cut to this length, which is a stored format.


@dataclass(frozen=True, slots=True)
class Request:
    """One parsed API request. Build it with `parse_body`.

    Attributes:
        adapter: The wire format of the request's API.
        envelope: The body's bytes, with the positions of its fields and messages.
        history: The messages in API-neutral form.
        prompt_fields: By name, the other fields that count towards the prompt.
        fixed_tokens: The size of the system prompt, the tools and the volatile messages, which no compaction can
            reduce.
        volatile: The messages that have been set aside. They are in every view, but not in `envelope` or `history`.
    """

    adapter: Adapter
    envelope: Envelope
    history: History
    prompt_fields: Mapping[str, PromptField]
    fixed_tokens: int
    volatile: tuple[VolatileMessage, ...] = ()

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
        return ViewRenderer(self, checkpoint).render()

    def render_summary_request(self, checkpoint: Checkpoint, history: History, instruction: str) -> list[BytesLike]:
        """Return the encoded view of `history`, a prefix of this request's, with `instruction` as the last words.

        The volatile messages are left out, since no summary's key covers them.
        """
        return ViewRenderer(self, checkpoint).render_with_instruction(history, instruction)

    def is_valid_view(self, checkpoint: Checkpoint) -> bool:
        """Render a view, read it back as a provider would, and return whether its messages are in a valid order."""
        view = ViewRenderer(self, checkpoint).read_back()
        if view.unpaired_steps:
            return False
        if not checkpoint.handoff:
            return True
        # The handoff is a user message, and must come early. Only pinned and sticky messages may precede it, and an API
        # that demands alternating roles may need a placeholder message beside each sticky message.
        max_before_handoff = len(view.pinned_indices) + 2 * len(checkpoint.handoff.kept)
        return any(message.role is Role.USER for message in view.messages[: max_before_handoff + 1])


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
            prompt_fields[name] = adapter.read_prompt_field(name, decode_request_json(raw), count)
        elif len(raw) > MAX_NESTING_DEPTH or not raw.isascii():
            decode_request_json(raw)  # This refuses deep nesting and invalid UTF-8, which short ASCII cannot hold.
    return prompt_fields
