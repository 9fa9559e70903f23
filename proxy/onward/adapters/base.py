"""The interface that an API's wire format implements, with the behaviour that most formats share.

Two words recur. An *item* is one message as the API writes it, parsed from JSON, whereas a `Message` is Onward's
API-neutral reading of an item. A *block* is one member of an item's content list.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, unquote

from onward.adapters import media, prompt_cache
from onward.adapters.attachments import describe_attachment
from onward.adapters.digest import TEXT_BLOCK_TYPES, message_digest
from onward.adapters.envelope import BytesLike, Envelope, decode_field, decode_request_json, join_body
from onward.adapters.framing import EventFramer, Framer
from onward.adapters.prompt_fields import PromptField, iter_tool_names, read_prompt_field
from onward.adapters.usage import Usage
from onward.errors import UnknownRequestShape
from onward.history.message import Message, Part, PartKind, Role, TokenCounter
from onward.history.tokens import MESSAGE_TOKENS, TOOL_CALL_TOKENS
from onward.json_codec import (
    JsonObject,
    JsonPath,
    dig,
    encode_json,
    get_count,
    get_list,
    get_str,
    iter_strings,
    to_readable_json,
)

# For a part's position in its message, the text that replaces the part, or None to remove the part.
PartChanges = Mapping[int, str | None]

MIN_THINKING_TOKENS = 1024  # Providers refuse a smaller thinking budget.
THINKING_SHARE = 0.75  # A thinking budget that has to be lowered gets this share of the output cap.
ASSISTANT_FILLER = "[Continuing.]"  # This stands between two user messages where the roles must alternate.
OMISSION_FILLER = "[Earlier messages left out.]"  # This stands for compacted messages where an API needs one.

IMAGE_BLOCK_TYPES = ("image_url", "input_image", "image")
FILE_BLOCK_TYPES = ("file", "input_file", "input_audio", "document", "video_url", "audio_url")
# Such a block is labelled like an attachment, but stays opaque, since the kind of a part goes into stored hashes.
_OTHER_ATTACHMENT_TYPE = re.compile(r"^(search_result|container_upload)$|video|audio")
_CACHEABLE_BLOCK_TYPES = (*TEXT_BLOCK_TYPES, *IMAGE_BLOCK_TYPES, *FILE_BLOCK_TYPES, "tool_result")
_UNCACHEABLE_ITEM_TYPES = ("apply_patch_call_output", "local_shell_call_output")

# Some gateways add `"message": "Success"` to every reply. These fields and event types show that it is no error.
_ANSWER_FIELDS = ("choices", "content", "output", "usage", "input_tokens")
_ANSWER_EVENT_PREFIXES = ("response.", "message", "content_block", "ping")
_FINISH_REASON_PATHS = (("choices", 0, "finish_reason"), ("stop_reason",), ("delta", "stop_reason"), ("status",))
_AZURE_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")  # Azure names the model in the path.


@dataclass(slots=True)
class Completion:
    """What a model wrote, accumulated from a reply's body or from its events."""

    text: str = ""
    is_cut_off: bool = False  # The model did not finish: it hit a cap or a filter, or the stream broke.
    has_tool_call: bool = False
    has_ended: bool = False  # The reply's last event has been seen.


class ReplyMetadata(NamedTuple):
    """What a reply says about itself. A field is empty until some event has stated it."""

    id: str = ""
    model: str = ""
    finish_reason: str = ""


class Adapter(ABC):
    """One API's wire format. An adapter has no state, so a single instance serves every call.

    A subclass sets `name`, `route_pattern`, `output_cap_fields` and `fixed_fields`, and implements the six abstract
    methods: `read_parts` for requests, `tool_result_message` and `standalone_prompt` for views and summary calls, and
    `read_usage`, `precedes_content` and `accumulate` for replies. Every other default suits an API whose messages are
    objects with a `role` and a `content`.
    """

    # The API's name in events and in stored records.
    name: ClassVar[str]
    # OpenTelemetry's names for the provider and the operation.
    otel_provider: ClassVar[str] = "openai"
    otel_operation: ClassVar[str] = "chat"

    # Matches the end of the API's paths. It may have the groups `model`, `stream`, `count` (the request only counts
    # tokens) and `compact` (the request asks for the provider's own compaction).
    route_pattern: ClassVar[re.Pattern[str]]
    # The path of the API's usual route, after /v1.
    default_path: ClassVar[str] = ""
    # The header for an API key, where the request's own headers cannot show which one the provider expects.
    api_key_header: ClassVar[bytes] = b""
    # The headers that any request to the API's maker needs.
    required_headers: ClassVar[tuple[tuple[bytes, bytes], ...]] = ()
    # Whether the provider has a route that lists its models.
    has_model_listing: ClassVar[bool] = True

    # The field that holds the history.
    messages_field: ClassVar[str] = "messages"
    # The other fields that count towards the prompt, and which of them are a system prompt.
    fixed_fields: ClassVar[tuple[str, ...]]
    system_prompt_fields: ClassVar[tuple[str, ...]] = ("system", "instructions")
    # The fields that limit the output tokens, and whether a request must have one.
    output_cap_fields: ClassVar[tuple[str, ...]]
    requires_output_cap: ClassVar[bool] = False
    # The `type` of a text block that Onward writes.
    text_block_type: ClassVar[str] = "text"
    # The fields that every summary call sets, whatever the client's request has.
    summary_overrides: ClassVar[Mapping[str, bytes]] = {}
    # The fields that make the provider refuse a prompt which it would otherwise cut to fit.
    no_truncation_fields: ClassVar[Mapping[str, bytes]] = {}
    # The fields that hold base64 on the wire, but whose values the API's SDK takes only as raw bytes.
    sdk_bytes_fields: ClassVar[tuple[str, ...]] = ()
    # Whether one reply is stored as several items in a row.
    splits_replies: ClassVar[bool] = False
    # The data of an event that ends a stream and is not JSON, if the API has one. Not every provider sends it.
    end_marker: ClassVar[bytes | None] = None
    # Whether reasoning is signed for the exact prefix that it followed.
    binds_reasoning: ClassVar[bool] = False
    # Whether the provider caches a prompt that has no cache breakpoint.
    caches_by_default: ClassVar[bool] = True

    # The tightest limits that the API's providers put on one request, less a margin. They apply once a view is no
    # longer small.
    max_request_bytes: ClassVar[int] = 30 << 20
    max_images: ClassVar[int] = 100
    # Token limits that the provider's errors sometimes state although the window is larger.
    spurious_limits: ClassVar[tuple[int, ...]] = ()

    # Routes and models. A `path` is percent-encoded.

    def route_params(self, path: str) -> dict[str, str | None]:
        """Return the groups that `route_pattern` captures in `path`."""
        match = self.route_pattern.search(unquote(path).rstrip("/"))
        return match.groupdict() if match else {}

    def foreign_api_name(self, body: bytes) -> str:
        """Name the other API that shares this route, if `body` belongs to it. Otherwise return an empty string."""
        return ""

    def read_model(self, path: str, envelope: Envelope) -> str:
        """Return the model that a request names in its path or its body."""
        if model := self.route_params(path).get("model"):
            return model
        if deployment := _AZURE_DEPLOYMENT.search(path):
            return unquote(deployment[1])
        return get_str(envelope.field_value("model"))

    def is_streamed(self, path: str, fields: Mapping[str, bytes]) -> bool:
        """Return whether a request asks for a streamed reply."""
        return bool(self.route_params(path).get("stream")) or fields.get("stream") == b"true"

    def summary_path(self, path: str, model: str) -> str:
        """Return the path for a summary call to `model`, at the provider where the client called `path`."""
        params = self.route_params(path)
        encoded_model = quote(model, safe=":@", errors="replace")
        client_model = params.get("model")
        if client_model and client_model != model:
            before, _, after = unquote(path).rpartition(client_model)
            return quote(before, safe="/:@") + encoded_model + after
        path = _AZURE_DEPLOYMENT.sub(lambda _: f"/deployments/{encoded_model}/", path)
        return path.removesuffix(params.get("compact") or "")

    def path_for_model(self, model: str) -> str:
        """Return the path at which the API's own maker serves `model`."""
        return f"/v1{self.default_path}"

    def model_fields(self, model: str) -> dict[str, bytes]:
        """Return the body fields that choose `model`. There are none if the path chooses it."""
        if "model" in self.route_pattern.groupindex:
            return {}
        return {"model": encode_json(model)}

    # Reading a request

    @abstractmethod
    def read_parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        """Return the role and the parts of an item. Raises UnknownRequestShape.

        A tool result is a TOOL_RESULT part followed by its content, all with the same `call_id`. A part's `path` is
        where `patch` replaces or removes it. `history.message` describes every field.

        Checkpoints name parts by their position, so the order of the parts is a stored format.
        """

    def expand_shorthand(self, body: bytes) -> bytes | None:
        """Return an equivalent body with a list of messages, if `body` uses a shorthand such as a plain string."""
        return None

    def unmanaged_reason(self, envelope: Envelope) -> str:
        """Describe a request that Onward can only relay, as when the provider holds part of its history.

        The result is empty for a request that Onward can manage.
        """
        return ""

    def calls_model(self, body: bytes) -> bool:
        """Return whether a request in which Onward finds no history may still have a model answer."""
        return True

    def requested_window(self, fields: Mapping[str, bytes]) -> int | None:
        """Return the context window that a request chooses for itself, if it does."""
        return None

    def max_output_tokens(self, envelope: Envelope) -> int | None:
        """Return the request's output cap, or None if it sets none."""
        for name in self.output_cap_fields:
            if tokens := get_count(envelope.field_value(name)):
                return tokens
        return None

    def read_message(self, raw: bytes, count: TokenCounter) -> Message:
        """Parse, hash and count one item. Raises BadRequest and UnknownRequestShape."""
        item = decode_request_json(raw)
        if not isinstance(item, dict):
            raise UnknownRequestShape("a message is not an object")
        role, parts = self.read_parts(item, count)
        digest = self.digest(item)
        speaker = ""
        if role is Role.USER:
            speaker = get_str(item, "name") or get_str(item, "author")
        cache_ttl_seconds = 0
        release1_digest = b""
        if prompt_cache.may_have_breakpoint(raw):
            cache_ttl_seconds = prompt_cache.breakpoint_seconds(prompt_cache.last_breakpoint(item))
            release1_digest = _release1_digest(item, raw, digest)
        return Message(
            role=role,
            parts=tuple(parts),
            digest=digest,
            tokens=MESSAGE_TOKENS + sum(part.tokens for part in parts),
            wire_bytes=len(raw),
            continues_reply=self.splits_replies,
            cache_ttl_seconds=cache_ttl_seconds,
            speaker=speaker,
            declared_tools=tuple(iter_tool_names(get_list(item, "tools"))),
            release1_digest=release1_digest,
            reference_id=self.read_reference_id(item),
        )

    def digest(self, item: JsonObject) -> bytes:
        """Return the hash that identifies an item from one request to the next. This is a stored format."""
        return message_digest(item)

    def read_prompt_field(self, name: str, value: Any, count: TokenCounter) -> PromptField:
        """Measure the parsed value of one of `fixed_fields`, and extract its text or its tools."""
        return read_prompt_field(value, count, is_system_prompt=name in self.system_prompt_fields)

    def read_reference_id(self, item: JsonObject) -> str:
        """Return the id of the stored item that this item only refers to, or an empty string for any other item."""
        return ""

    def read_content(
        self, content: Any, path: JsonPath, count: TokenCounter, call_id: str | None = None
    ) -> Iterator[Part]:
        """Yield the parts of a string or a list of blocks. `call_id` is given for the content of a tool result."""
        if isinstance(content, str):
            yield text_part(content, path, count, call_id)
        elif isinstance(content, list):
            for position, block in enumerate(content):
                yield from self.read_block(block, (*path, position), count, call_id)
        elif content is not None:
            yield opaque_part(content, "", path, count, call_id)

    def read_block(self, block: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        """Yield the parts of one block. A block of an unknown type becomes an opaque part."""
        block_type = get_str(block, "type")
        if block_type in TEXT_BLOCK_TYPES and isinstance(block.get("text"), str):
            yield text_part(block["text"], path, count, call_id)
        elif block_type in IMAGE_BLOCK_TYPES or block_type in FILE_BLOCK_TYPES:
            data = max(iter_strings(block), key=len)
            if block_type in IMAGE_BLOCK_TYPES:
                tokens = media.estimate_image_tokens(data)
            else:
                tokens = media.estimate_opaque_tokens(block, count)
            part = Part(PartKind.IMAGE, tokens=tokens, call_id=call_id, wire_bytes=len(data), path=path)
            yield describe_attachment(part, block)
        else:
            part = opaque_part(block, block_type, path, count, call_id)
            yield describe_attachment(part, block) if _OTHER_ATTACHMENT_TYPE.search(block_type) else part

    # Building new items

    @abstractmethod
    def tool_result_message(self, caller: JsonObject, tool_call: Part, text: str) -> JsonObject:
        """Build an item that gives `text` as the result of `tool_call`, which is a part of the item `caller`."""

    @abstractmethod
    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """Return the fields and items of a request that consists of a system prompt and one user text."""

    def text_block(self, text: str) -> JsonObject:
        """Build a block of text."""
        return {"type": self.text_block_type, "text": text}

    def user_message(self, blocks: list[JsonObject]) -> JsonObject:
        """Build a user item. A lone block of plain text is written as a string."""
        if len(blocks) == 1 and blocks[0].keys() == {"type", "text"}:
            return {"role": "user", "content": blocks[0]["text"]}
        return {"role": "user", "content": blocks}

    def user_text_message(self, text: str) -> JsonObject:
        """Build a user item that holds only `text`."""
        return self.user_message([self.text_block(text)])

    # Editing one item

    def is_user_item(self, item: JsonObject) -> bool:
        """Return whether the API counts an item as the user's turn."""
        return item.get("role") == "user"

    def content_blocks(self, item: JsonObject) -> list[Any]:
        """Return an item's content as a list of blocks, even where it is written as a string."""
        if text := get_str(item, "content"):
            return [self.text_block(text)]
        return get_list(item, "content")

    def with_blocks(self, item: JsonObject, blocks: list[Any]) -> JsonObject:
        """Return a copy of an item with `blocks` as its content."""
        return item | {"content": blocks}

    def with_text_appended(self, item: JsonObject, text: str) -> JsonObject:
        """Return a copy of an item with `text` after its content."""
        content = item.get("content")
        if isinstance(content, str):
            return item | {"content": f"{content}\n\n{text}"}
        return item | {"content": [*get_list(content), self.text_block(text)]}

    def last_breakpoint(self, item: JsonObject) -> JsonObject:
        """Return an item's last cache breakpoint, or an empty object if it has none."""
        return prompt_cache.last_breakpoint(item)

    def without_breakpoints(self, item: JsonObject) -> JsonObject:
        """Return a copy of an item without cache breakpoints, so that showing it elsewhere in a view adds none."""
        copy: JsonObject = prompt_cache.without_breakpoints(item)
        return copy

    def blocks_with_breakpoint(self, blocks: list[JsonObject], breakpoint_field: JsonObject) -> list[JsonObject]:
        """Return the blocks with a cache breakpoint at their end."""
        return [*blocks[:-1], blocks[-1] | breakpoint_field]

    def with_cache_breakpoint(self, item: JsonObject, breakpoint_field: JsonObject) -> JsonObject:
        """Return a copy of an item with a cache breakpoint on its last block, if that block can take one."""
        name = "output" if "output" in item else "content"
        blocks = get_list(item, name)
        if text := get_str(item, name):
            blocks = [self.text_block(text)]
        if dig(blocks, -1, "type") not in _CACHEABLE_BLOCK_TYPES or item.get("type") in _UNCACHEABLE_ITEM_TYPES:
            return item
        return item | {name: self.blocks_with_breakpoint(blocks, breakpoint_field)}

    def patch(self, item: JsonObject, message: Message, changes: PartChanges, appended: str = "") -> JsonObject:
        """Replace or remove parts of an item, which `message` was read from, and add text at its end.

        The item is changed in place. The result is an empty object if nothing is left of the item.
        """
        for path, text in changes_from_last(message, changes):
            if not path:  # The part is the whole item.
                return {}
            container = dig(item, *path[:-1])
            key = path[-1]
            if text is None:
                del container[key]
            elif isinstance(container[key], str):
                container[key] = text
            else:
                container[key] = self.replacement_block(container[key], text)
        if not appended:
            return item
        # The text goes into the last text block, so that a string and a lone text block stay equivalent.
        if get_str(item, "content", -1, "type") in TEXT_BLOCK_TYPES:
            item["content"][-1]["text"] += "\n\n" + appended
            return item
        return self.with_text_appended(item, appended)

    def replacement_block(self, block: JsonObject, text: str) -> JsonObject:
        """Build the block that shows `text` in the place of `block`, keeping its cache breakpoint."""
        if block.get("type") in TEXT_BLOCK_TYPES:
            return block | {"text": text}
        return self.text_block(text) | prompt_cache.own_breakpoint(block)

    def restore_part(self, item: JsonObject, part: Part) -> JsonObject:
        """Build an item that shows one part of a compacted item again."""
        return item

    def detach(self, item: JsonObject) -> JsonObject:
        """Remove an item's references to other content, so that it is valid in a view which lacks that content."""
        return item

    # Keeping a run of items in an order that the API accepts

    def order_step(self, step: list[JsonObject]) -> list[JsonObject]:
        """Merge and sort the items of a repaired step as the API demands."""
        return step

    def order_sticky_items(self, items: list[JsonObject]) -> list[JsonObject]:
        """Arrange the items that outlive a compaction, so that they may stand before a user message."""
        return items

    def fillers_before_user(self, previous: JsonObject) -> list[JsonObject]:
        """Return the items that have to stand between `previous` and a user message."""
        return []

    def append_user_text(self, last: JsonObject, text: str) -> list[JsonObject]:
        """Return the items that replace `last` so that a view ends with `text` as the user's words.

        The text joins `last` if that is a user item, because some chat templates refuse two of them in a row.
        """
        if self.is_user_item(last):
            return [self.with_text_appended(last, text)]
        return [last, *self.fillers_before_user(last), self.user_text_message(text)]

    def join_after_user(self, user_item: JsonObject, items: list[JsonObject]) -> list[JsonObject]:
        """Return `user_item` followed by `items`, with any user items that would stand in a row merged into one."""
        leading = list(takewhile(self.is_user_item, items))
        blocks = [block for item in (user_item, *leading) for block in self.content_blocks(item)]
        return [self.user_message(blocks), *items[len(leading) :]]

    def conform(self, item: JsonObject) -> list[JsonObject]:
        """Return the items that stand for one which Onward has built or merged, within the API's rules for one item."""
        return [item]

    # Writing a request's other fields

    def assemble_body(self, fields: Mapping[str, bytes], messages: Iterable[BytesLike]) -> bytes:
        """Join encoded fields and encoded items into a request body."""
        return join_body(fields, self.messages_field, messages)

    def output_cap_changes(self, fields: Mapping[str, bytes], cap: int) -> dict[str, bytes]:
        """Return the fields to change for an output cap of `cap` tokens. A thinking budget has to stay below it."""
        changes = {}
        thinking = decode_field(fields, "thinking")
        if get_count(thinking, "budget_tokens") >= cap:
            cap, thinking_tokens = fit_thinking_budget(cap)
            changes["thinking"] = encode_json(thinking | {"budget_tokens": thinking_tokens})
        for name in self.output_cap_fields:
            if get_count(decode_field(fields, name)):
                changes[name] = b"%d" % cap
        return changes

    def new_output_cap_changes(self, fields: Mapping[str, bytes], cap: int) -> dict[str, bytes]:
        """Return the fields to change for an output cap of `cap` tokens, in a request that has no cap."""
        return dict.fromkeys(self.output_cap_fields[-1:], b"%d" % cap)

    def thinking_budget(self, fields: Mapping[str, bytes]) -> int:
        """Return the tokens of the output cap that thinking may take, or 0 if the fields set no such budget."""
        return get_count(decode_field(fields, "thinking"), "budget_tokens")

    def usage_request_changes(self, fields: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return the fields to change so that a streamed reply reports its usage."""
        return {}

    # Reading a reply. An `event` is one parsed event of a stream, or a whole parsed body.

    def create_framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        """Return a framer that splits a reply into events, or None if a reply of this type is not a stream."""
        if "event-stream" in content_type or (is_streamed and "json" not in content_type):
            return EventFramer()
        return None

    @abstractmethod
    def read_usage(self, event: Any) -> Usage | None:
        """Return the usage that an event reports, or None if it reports none."""

    @abstractmethod
    def precedes_content(self, event: Any) -> bool:
        """Return whether an event comes before any content, so that an error may still follow and be retried."""

    @abstractmethod
    def accumulate(self, completion: Completion, event: Any) -> None:
        """Add an event's text, tool calls and ending to `completion`."""

    def is_final_event(self, event: Any) -> bool:
        """Return whether a stream that ends after this event is whole. By default, a finish reason shows that."""
        completion = Completion()
        self.accumulate(completion, event)
        return completion.has_ended or completion.is_cut_off

    def read_metadata(self, event: Any) -> ReplyMetadata:
        """Return what an event says about the reply's id, model and finish reason."""
        reply = dig(event, "response") or dig(event, "message") or event
        finish_reason = ""
        for path in _FINISH_REASON_PATHS:
            if finish_reason := get_str(reply, *path):
                break
        return ReplyMetadata(get_str(reply, "id"), get_str(reply, "model"), finish_reason)

    def is_usage_only(self, event: Any) -> bool:
        """Return whether this is the extra event that `usage_request_changes` asks for."""
        return False

    def is_error(self, event: Any) -> bool:
        """Return whether an event is an error.

        A gateway that has already answered 200 may pass on an error as a bare `message` or `detail`.
        """
        if isinstance(event, list) and event:
            event = event[0]
        event_type = get_str(event, "type")
        if dig(event, "error") or dig(event, "response", "error") or "error" in (event_type, get_str(event, "object")):
            return True
        if event_type.startswith(_ANSWER_EVENT_PREFIXES) or any(dig(event, name) for name in _ANSWER_FIELDS):
            return False
        return bool(get_str(event, "message") or get_str(event, "detail"))

    # Writing Onward's own errors

    def error_body(self, status: int, message: str) -> JsonObject:
        """Build the body of an error in the shape that the API's clients expect."""
        error_type = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": error_type, "param": None, "code": f"onward_{status}"}}

    def error_headers(self, status: int) -> list[tuple[bytes, bytes]]:
        """Return the headers that the API's clients expect on an error."""
        return []


def text_part(text: str, path: JsonPath, count: TokenCounter, call_id: str | None = None) -> Part:
    """Build the part for a text at `path` in its item."""
    return Part(PartKind.TEXT, text, count(text), call_id, path=path)


def tool_call_part(call_id: str, name: str, arguments: Any, path: JsonPath, count: TokenCounter) -> Part:
    """Build the part for a tool call, whose arguments may be text or parsed JSON."""
    text = arguments if isinstance(arguments, str) else to_readable_json(arguments)
    return Part(PartKind.TOOL_CALL, text, TOOL_CALL_TOKENS + count(text), call_id, name, path=path)


def opaque_part(value: Any, wire_type: str, path: JsonPath, count: TokenCounter, call_id: str | None) -> Part:
    """Build the part for a value that Onward does not understand, and only counts and carries along."""
    tokens = media.estimate_opaque_tokens(value, count)
    return Part(PartKind.OPAQUE, tokens=tokens, call_id=call_id, name=wire_type, path=path)


def fit_thinking_budget(cap: int) -> tuple[int, int]:
    """Return an output cap of at least `cap` tokens that has room for thinking, and a thinking budget below it."""
    cap = max(cap, MIN_THINKING_TOKENS + 1)
    return cap, max(MIN_THINKING_TOKENS, int(cap * THINKING_SHARE))


def changes_from_last(message: Message, changes: PartChanges) -> list[tuple[JsonPath, str | None]]:
    """Return each changed part's path and new text, last first, so that a removal shifts no path still to come."""
    by_path = [(message.parts[position].path, text) for position, text in changes.items()]
    return sorted(by_path, key=lambda change: change[0], reverse=True)


def _release1_digest(item: JsonObject, raw: bytes, digest: bytes) -> bytes:
    """Return the item's digest in the first release, which hashed OpenAI's breakpoints. Empty if it equals `digest`."""
    if prompt_cache.OPENAI_BREAKPOINT.encode() not in raw:
        return b""
    release1_digest = message_digest(item, (prompt_cache.ANTHROPIC_BREAKPOINT,))
    return b"" if release1_digest == digest else release1_digest
