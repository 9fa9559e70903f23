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

from onward.dialects import caching, media
from onward.dialects.envelope import Bytes, Envelope, assemble
from onward.dialects.fields import tool_names
from onward.dialects.framing import EventFramer, Framer
from onward.dialects.usage import Usage as Usage
from onward.dialects.values import dig, listed, number, string
from onward.dialects.wire import ANTHROPIC_MARK, OPENAI_MARK, Json, Unreadable, digest, dumps, loads
from onward.transcript.message import Count, Kind, Message, Part, Role
from onward.transcript.tokens import CALL_TOKENS, MESSAGE_TOKENS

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
    cut_off: bool = False
    called: bool = False
    ended: bool = False  # its last event was seen


class Outline(NamedTuple):
    """What a reply says of itself."""

    id: str = ""
    model: str = ""
    finish: str = ""


class Dialect(ABC):
    name: ClassVar[str]
    provider: ClassVar[str] = "openai"  # this and the next are OpenTelemetry's names
    operation: ClassVar[str] = "chat"
    # Finds the end of its paths. It may have the groups `model`, `stream`, `count` (only of tokens) and `compact`.
    route: ClassVar[re.Pattern[str]]
    path: ClassVar[str] = ""  # of its usual route, after /v1
    key_header: ClassVar[bytes] = b""  # for an API key, where the request's own headers cannot show that
    own_headers: ClassVar[tuple[tuple[bytes, bytes], ...]] = ()  # that any request to its maker needs
    lists_models: ClassVar[bool] = True
    spurious_limits: ClassVar[tuple[int, ...]] = ()  # that its errors sometimes state of a larger window
    # In one request: the tightest of its providers' limits, less a margin. They apply once a view is no longer small.
    most_bytes: ClassVar[int] = 30 << 20
    most_images: ClassVar[int] = 100
    binds_reasoning: ClassVar[bool] = False  # its reasoning is signed for the prefix that it followed
    requires_cap: ClassVar[bool] = False
    prompt_fields: ClassVar[tuple[str, ...]] = ("system", "instructions")
    key: ClassVar[str] = "messages"  # the field that holds the history
    cap_fields: ClassVar[tuple[str, ...]]  # limit the output tokens
    fixed_fields: ClassVar[tuple[str, ...]]  # count towards the prompt
    text_type: ClassVar[str] = "text"
    joins: ClassVar[bool] = False  # True where one reply is several items in a row
    caches_unasked: ClassVar[bool] = True  # False where only a mark turns the prompt cache on

    # Addressing a call. A `path` is percent-encoded.

    def found(self, path: str) -> dict[str, str | None]:
        """The groups of its route."""
        return match.groupdict() if (match := self.route.search(unquote(path).rstrip("/"))) else {}

    def foreign(self, body: bytes) -> str:
        """A name for another API that shares its route, if the body is of that one."""
        return ""

    def model(self, path: str, envelope: Envelope) -> str:
        deployment = _DEPLOYMENT.search(path)
        return self.found(path).get("model") or (
            unquote(deployment[1]) if deployment else string(envelope.get("model"))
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

    def path_to(self, model: str) -> str:
        """At its maker's own API."""
        return f"/v1{self.path}"

    def naming(self, model: str) -> dict[str, bytes]:
        """The fields that choose a model, unless the path does."""
        return {} if "model" in self.route.groupindex else {"model": dumps(model)}

    # Reading a request

    @abstractmethod
    def parts(self, item: Json, count: Count) -> tuple[Role, list[Part]]: ...

    def normalised(self, body: bytes) -> bytes | None:
        """An equal body with a list of messages, where the format has a shorthand for one."""
        return None

    def unmanaged(self, envelope: Envelope) -> str:
        """A name for such a call if Onward cannot manage it, as when the provider holds part of its history."""
        return ""

    def read(self, raw: bytes, count: Count) -> Message:
        item = loads(raw)
        if not isinstance(item, dict):
            raise Unreadable("a message is not an object")
        role, parts = self.parts(item, count)
        tokens = MESSAGE_TOKENS + sum(part.tokens for part in parts)
        first = digest(item, (ANTHROPIC_MARK,)) if OPENAI_MARK.encode() in raw else b""
        return Message(
            role,
            tuple(parts),
            digest(item),
            tokens,
            len(raw),
            self.joins,
            mark_seconds=caching.mark_seconds(caching.last_mark(item)) if caching.may_be_marked(raw) else 0,
            speaker=string(item, "name") or string(item, "author") if role is Role.USER else "",
            tools=tuple(tool_names(listed(item, "tools"))),
            former_digest=first if first and first != digest(item) else b"",
        )

    def content(self, value: Any, path: Path, count: Count, call_id: str | None = None) -> Iterator[Part]:
        """The parts of a string or a list of blocks."""
        if isinstance(value, str):
            yield Part(Kind.TEXT, value, count(value), call_id, path=path)
        elif isinstance(value, list):
            for position, block in enumerate(value):
                yield from self.block(block, (*path, position), count, call_id)
        elif value is not None:
            yield Part(Kind.OPAQUE, "", media.opaque_tokens(value, count), call_id, path=path)

    def block(self, block: Any, path: Path, count: Count, call_id: str | None) -> Iterator[Part]:
        kind = string(block, "type")
        if kind in TEXT_BLOCKS and isinstance(block.get("text"), str):
            yield Part(Kind.TEXT, block["text"], count(block["text"]), call_id, path=path)
        elif kind in IMAGE_BLOCKS + FILE_BLOCKS:
            data = max(media.strings(block), key=len)
            tokens = media.picture_tokens(data) if kind in IMAGE_BLOCKS else media.opaque_tokens(block, count)
            yield Part(Kind.IMAGE, "", tokens, call_id, size=len(data), path=path)
        else:
            yield Part(Kind.OPAQUE, "", media.opaque_tokens(block, count), call_id, kind, path=path)

    @staticmethod
    def call(call_id: str, name: str, arguments: Any, path: Path, count: Count) -> Part:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return Part(Kind.CALL, text, CALL_TOKENS + count(text), call_id, name, path=path)

    def cap(self, envelope: Envelope) -> int | None:
        return next(filter(None, (number(envelope.get(name)) for name in self.cap_fields)), None)

    # Writing a request

    @abstractmethod
    def answer(self, caller: Json, call: Part, text: str) -> Json:
        """A message that gives `text` as the result of `call`, a part of the message `caller`."""

    @abstractmethod
    def plain_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[Json]]:
        """The fields and messages of a request that stands on its own."""

    def assembled(self, fields: Mapping[str, bytes], messages: Iterable[Bytes]) -> bytes:
        return assemble(fields, self.key, messages)

    def text_block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def user(self, blocks: list[Json]) -> Json:
        is_plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
        return {"role": "user", "content": blocks[0]["text"] if is_plain else blocks}

    def blocks(self, item: Json) -> list[Any]:
        return [self.text_block(item["content"])] if string(item, "content") else listed(item, "content")

    def with_blocks(self, item: Json, blocks: list[Any]) -> Json:
        return item | {"content": blocks}

    def is_users(self, item: Json) -> bool:
        return item.get("role") == "user"

    def ending(self, last: Json, text: str) -> list[Json]:
        """`last`, and then `text` as the user's. Some chat templates refuse two user messages in a row."""
        if self.is_users(last):
            return [self.extended(last, text)]
        return [last, *self.bridge(last), self.user([self.text_block(text)])]

    def continued(self, user: Json, items: list[Json]) -> list[Json]:
        """`user` and then `items`, but never two user messages in a row where they meet."""
        run = [user, *takewhile(self.is_users, items)]
        joined = self.user([block for item in run for block in self.blocks(item)])
        return [joined, *items[len(run) - 1 :]]

    def tidied(self, step: list[Json]) -> list[Json]:
        """A repaired step, with whatever else the format demands of its order."""
        return step

    def carried(self, items: list[Json]) -> list[Json]:
        """What stays of folded messages, in an order that may stand before a user message."""
        return items

    def restored(self, item: Json, part: Part) -> Json:
        """A message that shows one part of the folded `item` again."""
        return item

    def detached(self, item: Json) -> Json:
        """`item` without what ties it to other content, so that it is valid in a view that lacks that content."""
        return item

    def bridge(self, last: Json) -> list[Json]:
        """What has to come between `last` and a user message."""
        return []

    def patch(self, item: Json, message: Message, changes: Mapping[int, str | None], appended: str = "") -> Json:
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
        if string(item, "content", -1, "type") in TEXT_BLOCKS:
            item["content"][-1]["text"] += "\n\n" + appended
            return item
        return self.extended(item, appended)

    def reworded(self, block: Json, text: str) -> Json:
        """What shows `text` in the place of `block`."""
        if block.get("type") in TEXT_BLOCKS:
            return block | {"text": text}
        return self.text_block(text) | caching.own_mark(block)

    def marked(self, item: Json, mark: Json) -> Json:
        """`item` with a cache mark on its last block, if it has blocks."""
        name = "output" if "output" in item else "content"
        blocks = [self.text_block(item[name])] if string(item, name) else listed(item, name)
        takes_mark = dig(blocks, -1, "type") in (*TEXT_BLOCKS, *IMAGE_BLOCKS, *FILE_BLOCKS, "tool_result")
        if not takes_mark or item.get("type") in ("apply_patch_call_output", "local_shell_call_output"):
            return item
        return item | {name: [*blocks[:-1], blocks[-1] | mark]}

    def extended(self, item: Json, text: str) -> Json:
        content = item.get("content")
        more = f"{content}\n\n{text}" if isinstance(content, str) else [*listed(content), self.text_block(text)]
        return item | {"content": more}

    def capped(self, envelope: Envelope, cap: int) -> dict[str, bytes]:
        """The fields to change for another output cap. A thinking budget has to stay below it."""
        changes = {}
        thinking = envelope.get("thinking")
        if number(thinking, "budget_tokens") >= cap:
            cap = max(cap, LEAST_THINKING + 1)
            changes["thinking"] = dumps(thinking | {"budget_tokens": max(LEAST_THINKING, cap * 3 // 4)})
        return changes | {name: b"%d" % cap for name in self.cap_fields if number(envelope.get(name))}

    def thinking_budget(self, fields: Mapping[str, bytes]) -> int:
        """The part of the output cap that thinking may take, where a request sets that."""
        return number(loads(fields.get("thinking", b"null")), "budget_tokens")

    def asking_usage(self, envelope: Envelope) -> dict[str, bytes]:
        """The fields to change so that a stream reports usage."""
        return {}

    # Reading a reply. `event` is one event of a stream, or a whole body.

    def framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        """None if a reply of this type is no stream."""
        return EventFramer() if "event-stream" in content_type or (is_streamed and "json" not in content_type) else None

    @abstractmethod
    def usage(self, event: Any) -> Usage | None: ...

    @abstractmethod
    def is_opening(self, event: Any) -> bool:
        """Whether it comes before any content, so that an error may still follow and be retried."""

    @abstractmethod
    def gather(self, completion: Completion, event: Any) -> None: ...

    def outline(self, event: Any) -> Outline:
        reply = dig(event, "response") or dig(event, "message") or event
        reasons = (("choices", 0, "finish_reason"), ("stop_reason",), ("delta", "stop_reason"), ("status",))
        finish = next(filter(None, (string(reply, *path) for path in reasons)), "")
        return Outline(string(reply, "id"), string(reply, "model"), finish)

    def is_only_usage(self, event: Any) -> bool:
        """Whether it is the extra event that `asking_usage` brings."""
        return False

    def is_error(self, event: Any) -> bool:
        """A gateway that has already answered 200 may pass on an error with no envelope, only its words."""
        event = event[0] if isinstance(event, list) and event else event
        is_answer = any(dig(event, name) for name in ANSWER_FIELDS) or string(event, "type").startswith(EVENT_TYPES)
        has_only_words = bool(string(event, "message") or string(event, "detail")) and not is_answer
        says = dig(event, "error") or dig(event, "response", "error") or has_only_words
        return bool(says) or "error" in (string(event, "type"), string(event, "object"))

    def error_body(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": f"onward_{status}"}}

    def error_headers(self, status: int) -> list[tuple[bytes, bytes]]:
        return []
