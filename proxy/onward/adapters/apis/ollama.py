"""Ollama's own chat API.

An item's content is one string, and its images are a separate list of bare base64. A *block* is therefore either a text
block, which exists only inside Onward, or such a string of base64.

Ollama checks nothing about the order of messages. Its Python SDK, which LangChain uses too, removes every id, and a
result need not even name its tool.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from onward.adapters import media
from onward.adapters.base import (
    Adapter,
    Completion,
    PartChanges,
    ReplyMetadata,
    text_part,
    tool_call_part,
)
from onward.adapters.digest import message_digest
from onward.adapters.envelope import Envelope, decode_field
from onward.adapters.framing import Framer, LineFramer
from onward.adapters.usage import Usage
from onward.errors import UnknownRequestShape
from onward.history.message import AttachmentKind, Message, Part, PartKind, Role, Timing, TokenCounter
from onward.json_codec import (
    JsonObject,
    dig,
    encode_json,
    get_count,
    get_list,
    get_object,
    get_str,
    try_decode_json,
)

# Ollama hands any other role to the model's template. Granite's `control` is one, and instructs as `system` does.
ROLES = {"user": Role.USER, "assistant": Role.ASSISTANT, "tool": Role.TOOL}
CALL_ID_DIGEST_CHARACTERS = 12  # A tool call without an id is given one from this much of its hash.
UNIDENTIFIED_RESULT_ID = "#"  # A result without an id has this one, until a history pairs it with a tool call.
# With a `keep_alive` of zero, a call of Onward's would unload the model just before the client's call needs it. This
# duration bridges the two. The client's call then applies its own.
BRIDGING_KEEP_ALIVE = "10s"

_ZERO_DURATION = re.compile(rb'"?[-+]?[0.]+[a-z]{0,2}"?')


class OllamaAdapter(Adapter):
    """The adapter for `/api/chat`."""

    name = "ollama"
    otel_provider = "ollama"
    route_pattern = re.compile(r"/api/chat$")
    fixed_fields = ("tools",)
    output_cap_fields = ()  # The cap is nested in `options`.
    no_truncation_fields = {"truncate": b"false"}  # noqa: RUF012
    summary_overrides = no_truncation_fields

    def path_for_model(self, model: str) -> str:
        """Return the one path that serves every model."""
        return "/api/chat"

    def is_streamed(self, path: str, fields: Mapping[str, bytes]) -> bool:
        """Return whether the reply is streamed, which it is unless the request says otherwise."""
        return fields.get("stream") != b"false"

    # Reading a request

    def calls_model(self, body: bytes) -> bool:
        """Return False for a request without messages, which only loads or unloads a model."""
        return bool(dig(try_decode_json(body), self.messages_field))

    def max_output_tokens(self, envelope: Envelope) -> int | None:
        """Return `num_predict`, unless it is negative, which means no cap."""
        return _read_option(envelope.fields, "num_predict")

    def requested_window(self, fields: Mapping[str, bytes]) -> int | None:
        """Return `num_ctx`."""
        return _read_option(fields, "num_ctx")

    def read_parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        """Read the content, then the images, then the reasoning, and last the tool calls."""
        role_name = get_str(item, "role").lower()
        content = item.get("content")
        if not role_name or not isinstance(content, str | None):
            raise UnknownRequestShape("a message has no role, or its content is not a string")
        role = ROLES.get(role_name, Role.SYSTEM)
        parts = []
        call_id = None
        if role is Role.TOOL:
            call_id = get_str(item, "tool_call_id") or UNIDENTIFIED_RESULT_ID
            name = get_str(item, "tool_name")
            # Many programs keep a reply's text and drop its tool calls, so a result that answers none is no fault.
            timing = Timing.UNSOLICITED
            parts.append(Part(PartKind.TOOL_RESULT, call_id=call_id, name=name, timing=timing, sent_call_id=call_id))
        if content:
            parts.append(text_part(content, ("content",), count, call_id))
        parts += _read_images(item, call_id)
        if thinking := get_str(item, "thinking"):
            parts.append(Part(PartKind.REASONING, thinking, count(thinking), path=("thinking",)))
        if role is Role.ASSISTANT:
            parts += _read_tool_calls(item, count)
        return role, parts

    # Writing a view

    def user_message(self, blocks: list[JsonObject]) -> JsonObject:
        """Build a user item."""
        return self.with_blocks({"role": "user"}, blocks)

    def tool_result_message(self, caller: JsonObject, tool_call: Part, text: str) -> JsonObject:
        """Build a `tool` item, which has an id only if the client's tool call has one."""
        result = {"role": "tool", "tool_name": tool_call.name, "content": text}
        if call_id := get_str(caller, *tool_call.path, "id"):
            result["tool_call_id"] = call_id
        return result

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """Use a system message, which keeps the Modelfile's own system prompt out."""
        return {}, [{"role": "system", "content": system}, self.user_text_message(text)]

    def is_user_item(self, item: JsonObject) -> bool:
        """Return whether an item is the user's. Ollama ignores the case of a role."""
        return get_str(item, "role").lower() == "user"

    def content_blocks(self, item: JsonObject) -> list[Any]:
        """Return the item's text as a block, followed by its images."""
        return [*super().content_blocks(item), *get_list(item, "images")]

    def with_blocks(self, item: JsonObject, blocks: list[Any]) -> JsonObject:
        """Return a copy of an item with the texts of `blocks` joined as its content, and the rest as its images."""
        copy = {name: value for name, value in item.items() if name != "images"}
        copy["content"] = "\n\n".join(block["text"] for block in blocks if isinstance(block, dict))
        if images := [block for block in blocks if not isinstance(block, dict)]:
            copy["images"] = images
        return copy

    def with_text_appended(self, item: JsonObject, text: str) -> JsonObject:
        """Return a copy of an item with `text` after its content, which may have been absent."""
        return self.with_blocks(item, [*self.content_blocks(item), self.text_block(text)])

    def patch(self, item: JsonObject, message: Message, changes: PartChanges, appended: str = "") -> JsonObject:
        """Patch an item. The text that replaces an image joins the content, since `images` can hold no text."""
        notices = []
        other_changes = dict(changes)
        for position, text in sorted(changes.items()):
            if message.parts[position].kind is PartKind.IMAGE:
                other_changes[position] = None
                notices.append(text)
        item = super().patch(item, message, other_changes)
        for text in filter(None, [*notices, appended]):
            item = self.with_text_appended(item, text)
        return item

    def output_cap_changes(self, fields: Mapping[str, bytes], cap: int) -> dict[str, bytes]:
        """Set `num_predict`, and keep the other options."""
        return {"options": encode_json(get_object(decode_field(fields, "options")) | {"num_predict": cap})}

    def new_output_cap_changes(self, fields: Mapping[str, bytes], cap: int) -> dict[str, bytes]:
        """Set `num_predict`, as for a request that has one."""
        return self.output_cap_changes(fields, cap)

    # Reading a reply

    def create_framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        """Split a stream into its lines."""
        return LineFramer() if is_streamed or "ndjson" in content_type else None

    def read_usage(self, event: Any) -> Usage | None:
        """Read the counts in the last line. That of the prompt includes what was cached."""
        prompt = get_count(event, "prompt_eval_count")
        if not prompt:
            return None
        return Usage(
            prompt=prompt,
            cached=min(get_count(event, "prompt_eval_cached_count"), prompt),
            output=get_count(event, "eval_count"),
            reports_cache=dig(event, "prompt_eval_cached_count") is not None,
        )

    def precedes_content(self, event: Any) -> bool:
        """Return whether the line neither ends the reply nor holds anything but a role."""
        has_content = any(value for key, value in get_object(event, "message").items() if key != "role")
        return isinstance(event, dict) and not has_content and not event.get("done")

    def read_metadata(self, event: Any) -> ReplyMetadata:
        """Read the reply's model and finish reason. It has no id."""
        return ReplyMetadata("", get_str(event, "model"), _finish_reason(event))

    def is_final_event(self, event: Any) -> bool:
        """Return whether the line has `done` set."""
        return bool(_finish_reason(event))

    def accumulate(self, completion: Completion, event: Any) -> None:
        """Add a line, or a whole reply. Even that lacks `done` if Ollama gave up on a model that repeats itself."""
        completion.text += get_str(event, "message", "content")
        completion.has_tool_call |= bool(dig(event, "message", "tool_calls"))
        completion.has_ended = bool(_finish_reason(event))
        completion.is_cut_off = _finish_reason(event) != "stop"

    def error_body(self, status: int, message: str) -> JsonObject:
        """Build an error in Ollama's shape."""
        return {"error": message}


def unloads_at_once(keep_alive: bytes) -> bool:
    """Return whether an encoded `keep_alive` has the model unloaded as soon as the call ends."""
    return bool(_ZERO_DURATION.fullmatch(keep_alive))


def _read_option(fields: Mapping[str, bytes], name: str) -> int | None:
    """Return a positive member of `options`. Ollama also takes one that is written with a fraction."""
    value = dig(decode_field(fields, "options"), name)
    return int(value) if type(value) in (int, float) and 1 <= value < float("inf") else None


def _finish_reason(event: Any) -> str:
    if dig(event, "done") is not True:
        return ""
    return get_str(event, "done_reason") or "stop"


def _read_images(item: JsonObject, call_id: str | None) -> Iterator[Part]:
    for position, data in enumerate(get_list(item, "images")):
        if not isinstance(data, str):
            raise UnknownRequestShape("an image is not a string")
        yield Part(
            PartKind.IMAGE,
            tokens=media.estimate_image_tokens(data),
            call_id=call_id,
            wire_bytes=len(data),
            path=("images", position),
            attachment_kind=AttachmentKind.IMAGE,
            label=f"[{AttachmentKind.IMAGE}]",
        )


def _read_tool_calls(item: JsonObject, count: TokenCounter) -> Iterator[Part]:
    """Yield the item's tool calls. One without an id is given an id that only Onward sees."""
    for position, tool_call in enumerate(get_list(item, "tool_calls")):
        function = get_object(tool_call, "function")
        call_id = get_str(tool_call, "id")
        if not call_id:
            call_id = f"#{message_digest(function).hex()[:CALL_ID_DIGEST_CHARACTERS]}.{position}"
        arguments = function.get("arguments") or {}
        yield tool_call_part(call_id, get_str(function, "name"), arguments, ("tool_calls", position), count)
