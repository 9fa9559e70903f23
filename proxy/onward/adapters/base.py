"""What a wire format must tell Onward, and the parts of that which all formats share."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, unquote

from onward.adapters import media
from onward.adapters.digest import ANTHROPIC_MARK, OPENAI_MARK, loads, message_digest
from onward.adapters.envelope import BytesLike, Envelope, assemble
from onward.adapters.framing import EventFramer, Framer
from onward.adapters.prompt_cache import last_mark, mark_seconds, may_be_marked, own_mark
from onward.adapters.prompt_fields import tool_names
from onward.adapters.usage import Usage as Usage
from onward.errors import UnknownRequestShape
from onward.history.message import Message, Part, PartKind, Role, TokenCounter
from onward.history.tokens import MESSAGE_TOKENS, TOOL_CALL_TOKENS
from onward.json_codec import JsonObject, dig, encode_json, get_count, get_list, get_str, iter_strings

Path = tuple[str | int, ...]
LEAST_THINKING = 1024  # tokens; the smallest thinking budget that providers accept
TEXT_BLOCKS = ("text", "input_text", "output_text")
IMAGE_BLOCKS = ("image_url", "input_image", "image")
FILE_BLOCKS = ("file", "input_file", "input_audio", "document", "video_url", "audio_url")

# Some gateways add "message": "Success" to every reply. One that has these is an answer all the same.
ANSWER_FIELDS = ("choices", "content", "output", "usage", "input_tokens")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")  # Azure names the model in the path
EVENT_TYPES = ("response.", "message", "content_block", "ping")


@dataclass(slots=True)
class Completion:
    """A reply, gathered from its body or its events."""

    text: str = ""
    is_cut_off: bool = False
    has_tool_call: bool = False
    has_ended: bool = False  # its last event was seen


class ReplyMetadata(NamedTuple):
    """What a reply says of itself."""

    id: str = ""
    model: str = ""
    finish_reason: str = ""


class Adapter(ABC):
    name: ClassVar[str]
    otel_provider: ClassVar[str] = "openai"  # this and the next are OpenTelemetry's names
    otel_operation: ClassVar[str] = "chat"
    # Finds the end of its paths. It may have the groups `model`, `stream`, `count` (only of tokens) and `compact`.
    route: ClassVar[re.Pattern[str]]
    path: ClassVar[str] = ""  # of its usual route, after /v1
    api_key_header: ClassVar[bytes] = b""  # for an API key, where the request's own headers cannot show that
    required_headers: ClassVar[tuple[tuple[bytes, bytes], ...]] = ()  # that any request to its maker needs
    has_model_listing: ClassVar[bool] = True
    spurious_limits: ClassVar[tuple[int, ...]] = ()  # that its errors sometimes state of a larger window
    # In one request: the tightest of its providers' limits, less a margin. They apply once a view is no longer small.
    max_request_bytes: ClassVar[int] = 30 << 20
    max_images: ClassVar[int] = 100
    binds_reasoning: ClassVar[bool] = False  # its reasoning is signed for the prefix that it followed
    requires_output_cap: ClassVar[bool] = False
    prompt_fields: ClassVar[tuple[str, ...]] = ("system", "instructions")
    messages_field: ClassVar[str] = "messages"  # the field that holds the history
    output_cap_fields: ClassVar[tuple[str, ...]]  # limit the output tokens
    fixed_fields: ClassVar[tuple[str, ...]]  # count towards the prompt
    text_type: ClassVar[str] = "text"
    joins: ClassVar[bool] = False  # True where one reply is several items in a row
    caches_unasked: ClassVar[bool] = True  # False where only a mark turns the prompt cache on

    # Addressing a call. A `path` is percent-encoded.

    def found(self, path: str) -> dict[str, str | None]:
        """The groups of its route."""
        return match.groupdict() if (match := self.route.search(unquote(path).rstrip("/"))) else {}

    def foreign_api_name(self, body: bytes) -> str:
        """A name for another API that shares its route, if the body is of that one."""
        return ""

    def read_model(self, path: str, envelope: Envelope) -> str:
        deployment = _DEPLOYMENT.search(path)
        return self.found(path).get("model") or (
            unquote(deployment[1]) if deployment else get_str(envelope.field_value("model"))
        )

    def is_streamed(self, path: str, fields: Mapping[str, bytes]) -> bool:
        return bool(self.found(path).get("stream")) or fields.get("stream") == b"true"

    def summary_path(self, path: str, model: str) -> str:
        """Where Onward's own call to `model` goes, beside the client's call to `path`."""
        found, encoded = self.found(path), quote(model, safe=":@", errors="replace")
        if (own := found.get("model")) and own != model:
            before, _, after = unquote(path).rpartition(own)
            return quote(before, safe="/:@") + encoded + after
        path = _DEPLOYMENT.sub(lambda _: f"/deployments/{encoded}/", path)
        return path.removesuffix(found.get("compact") or "")

    def path_for_model(self, model: str) -> str:
        """At its maker's own API."""
        return f"/v1{self.path}"

    def model_fields(self, model: str) -> dict[str, bytes]:
        """The fields that choose a model, unless the path does."""
        return {} if "model" in self.route.groupindex else {"model": encode_json(model)}

    # Reading a request

    @abstractmethod
    def parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]: ...

    def expand_shorthand(self, body: bytes) -> bytes | None:
        """An equal body with a list of messages, where the format has a shorthand for one."""
        return None

    def unmanaged_reason(self, envelope: Envelope) -> str:
        """A name for such a call if Onward cannot manage it, as when the provider holds part of its history."""
        return ""

    def read_message(self, raw: bytes, count: TokenCounter) -> Message:
        item = loads(raw)
        if not isinstance(item, dict):
            raise UnknownRequestShape("a message is not an object")
        role, parts = self.parts(item, count)
        tokens = MESSAGE_TOKENS + sum(part.tokens for part in parts)
        first = message_digest(item, (ANTHROPIC_MARK,)) if OPENAI_MARK.encode() in raw else b""
        return Message(
            role,
            tuple(parts),
            message_digest(item),
            tokens,
            len(raw),
            self.joins,
            cache_ttl_seconds=mark_seconds(last_mark(item)) if may_be_marked(raw) else 0,
            speaker=get_str(item, "name") or get_str(item, "author") if role is Role.USER else "",
            declared_tools=tuple(tool_names(get_list(item, "tools"))),
            release1_digest=first if first and first != message_digest(item) else b"",
        )

    def content(self, value: Any, path: Path, count: TokenCounter, call_id: str | None = None) -> Iterator[Part]:
        """The parts of a string or a list of blocks."""
        if isinstance(value, str):
            yield Part(PartKind.TEXT, value, count(value), call_id, path=path)
        elif isinstance(value, list):
            for position, block in enumerate(value):
                yield from self.block(block, (*path, position), count, call_id)
        elif value is not None:
            yield Part(PartKind.OPAQUE, "", media.opaque_tokens(value, count), call_id, path=path)

    def block(self, block: Any, path: Path, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        kind = get_str(block, "type")
        if kind in TEXT_BLOCKS and isinstance(block.get("text"), str):
            yield Part(PartKind.TEXT, block["text"], count(block["text"]), call_id, path=path)
        elif kind in IMAGE_BLOCKS + FILE_BLOCKS:
            data = max(iter_strings(block), key=len)
            tokens = media.estimate_image_tokens(data) if kind in IMAGE_BLOCKS else media.opaque_tokens(block, count)
            yield Part(PartKind.IMAGE, "", tokens, call_id, wire_bytes=len(data), path=path)
        else:
            yield Part(PartKind.OPAQUE, "", media.opaque_tokens(block, count), call_id, kind, path=path)

    @staticmethod
    def call(call_id: str, name: str, arguments: Any, path: Path, count: TokenCounter) -> Part:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return Part(PartKind.TOOL_CALL, text, TOOL_CALL_TOKENS + count(text), call_id, name, path=path)

    def max_output_tokens(self, envelope: Envelope) -> int | None:
        return next(filter(None, (get_count(envelope.field_value(name)) for name in self.output_cap_fields)), None)

    # Writing a request

    @abstractmethod
    def answer(self, caller: JsonObject, call: Part, text: str) -> JsonObject:
        """A message that gives `text` as the result of `call`, a part of the message `caller`."""

    @abstractmethod
    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """The fields and messages of a request that stands on its own."""

    def assemble_body(self, fields: Mapping[str, bytes], messages: Iterable[BytesLike]) -> bytes:
        return assemble(fields, self.messages_field, messages)

    def text_block(self, text: str) -> JsonObject:
        return {"type": self.text_type, "text": text}

    def user(self, blocks: list[JsonObject]) -> JsonObject:
        is_plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
        return {"role": "user", "content": blocks[0]["text"] if is_plain else blocks}

    def content_blocks(self, item: JsonObject) -> list[Any]:
        return [self.text_block(item["content"])] if get_str(item, "content") else get_list(item, "content")

    def with_blocks(self, item: JsonObject, blocks: list[Any]) -> JsonObject:
        return item | {"content": blocks}

    def is_users(self, item: JsonObject) -> bool:
        return item.get("role") == "user"

    def ending(self, last: JsonObject, text: str) -> list[JsonObject]:
        """`last`, and then `text` as the user's. Some chat templates refuse two user messages in a row."""
        if self.is_users(last):
            return [self.extended(last, text)]
        return [last, *self.bridge(last), self.user([self.text_block(text)])]

    def continued(self, user: JsonObject, items: list[JsonObject]) -> list[JsonObject]:
        """`user` and then `items`, but never two user messages in a row where they meet."""
        run = [user, *takewhile(self.is_users, items)]
        joined = self.user([block for item in run for block in self.content_blocks(item)])
        return [joined, *items[len(run) - 1 :]]

    def tidied(self, step: list[JsonObject]) -> list[JsonObject]:
        """A repaired step, with whatever else the format demands of its order."""
        return step

    def carried(self, items: list[JsonObject]) -> list[JsonObject]:
        """What stays of folded messages, in an order that may stand before a user message."""
        return items

    def restored(self, item: JsonObject, part: Part) -> JsonObject:
        """A message that shows one part of the folded `item` again."""
        return item

    def detached(self, item: JsonObject) -> JsonObject:
        """`item` without what ties it to other content, so that it is valid in a view that lacks that content."""
        return item

    def bridge(self, last: JsonObject) -> list[JsonObject]:
        """What has to come between `last` and a user message."""
        return []

    def patch(
        self, item: JsonObject, message: Message, changes: Mapping[int, str | None], appended: str = ""
    ) -> JsonObject:
        """`item` with parts replaced by text or removed, and text added at its end. Empty if nothing is left of it."""
        # Last first, so that a removal moves nothing still to come.
        for position in sorted(changes, key=lambda position: message.parts[position].path, reverse=True):
            part, text = message.parts[position], changes[position]
            if not part.path:
                return {}
            holder, last = dig(item, *part.path[:-1]), part.path[-1]
            if text is None:
                del holder[last]
            else:
                holder[last] = text if isinstance(holder[last], str) else self.reworded(holder[last], text)
        if not appended:
            return item
        # Into the last text, so that a string and a lone text block stay equivalent.
        if get_str(item, "content", -1, "type") in TEXT_BLOCKS:
            item["content"][-1]["text"] += "\n\n" + appended
            return item
        return self.extended(item, appended)

    def reworded(self, block: JsonObject, text: str) -> JsonObject:
        """What shows `text` in the place of `block`."""
        if block.get("type") in TEXT_BLOCKS:
            return block | {"text": text}
        return self.text_block(text) | own_mark(block)

    def marked(self, item: JsonObject, mark: JsonObject) -> JsonObject:
        """`item` with a cache mark on its last block, if it has blocks."""
        name = "output" if "output" in item else "content"
        blocks = [self.text_block(item[name])] if get_str(item, name) else get_list(item, name)
        takes_mark = dig(blocks, -1, "type") in (*TEXT_BLOCKS, *IMAGE_BLOCKS, *FILE_BLOCKS, "tool_result")
        if not takes_mark or item.get("type") in ("apply_patch_call_output", "local_shell_call_output"):
            return item
        return item | {name: [*blocks[:-1], blocks[-1] | mark]}

    def extended(self, item: JsonObject, text: str) -> JsonObject:
        content = item.get("content")
        more = f"{content}\n\n{text}" if isinstance(content, str) else [*get_list(content), self.text_block(text)]
        return item | {"content": more}

    def output_cap_changes(self, envelope: Envelope, cap: int) -> dict[str, bytes]:
        """The fields to change for another output cap. A thinking budget has to stay below it."""
        changes = {}
        thinking = envelope.field_value("thinking")
        if get_count(thinking, "budget_tokens") >= cap:
            cap = max(cap, LEAST_THINKING + 1)
            changes["thinking"] = encode_json(thinking | {"budget_tokens": max(LEAST_THINKING, cap * 3 // 4)})
        return changes | {name: b"%d" % cap for name in self.output_cap_fields if get_count(envelope.field_value(name))}

    def thinking_budget(self, fields: Mapping[str, bytes]) -> int:
        """The part of the output cap that thinking may take, where a request sets that."""
        return get_count(loads(fields.get("thinking", b"null")), "budget_tokens")

    def usage_request_changes(self, envelope: Envelope) -> dict[str, bytes]:
        """The fields to change so that a stream reports usage."""
        return {}

    # Reading a reply. `event` is one event of a stream, or a whole body.

    def framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        """None if a reply of this type is no stream."""
        return EventFramer() if "event-stream" in content_type or (is_streamed and "json" not in content_type) else None

    @abstractmethod
    def read_usage(self, event: Any) -> Usage | None: ...

    @abstractmethod
    def is_opening(self, event: Any) -> bool:
        """Whether it comes before any content, so that an error may still follow and be retried."""

    @abstractmethod
    def gather(self, completion: Completion, event: Any) -> None: ...

    def outline(self, event: Any) -> ReplyMetadata:
        reply = dig(event, "response") or dig(event, "message") or event
        reasons = (("choices", 0, "finish_reason"), ("stop_reason",), ("delta", "stop_reason"), ("status",))
        finish = next(filter(None, (get_str(reply, *path) for path in reasons)), "")
        return ReplyMetadata(get_str(reply, "id"), get_str(reply, "model"), finish)

    def is_only_usage(self, event: Any) -> bool:
        """Whether it is the extra event that `asking_usage` brings."""
        return False

    def is_error(self, event: Any) -> bool:
        """A gateway that has already answered 200 may pass on an error with no envelope, only its words."""
        event = event[0] if isinstance(event, list) and event else event
        is_answer = any(dig(event, name) for name in ANSWER_FIELDS) or get_str(event, "type").startswith(EVENT_TYPES)
        has_only_words = bool(get_str(event, "message") or get_str(event, "detail")) and not is_answer
        says = dig(event, "error") or dig(event, "response", "error") or has_only_words
        return bool(says) or "error" in (get_str(event, "type"), get_str(event, "object"))

    def error_body(self, status: int, message: str) -> JsonObject:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": f"onward_{status}"}}

    def error_headers(self, status: int) -> list[tuple[bytes, bytes]]:
        return []
