"""Gemini's own API, on AI Studio's paths and on Vertex's.

The API accepts each field name in camel case or in snake case, so fields are looked up with `_get_field`. An item's
blocks are in its `parts` field. A thought signature is a field of the block that it signs and is bound to no prefix, so
it simply stays wherever that block does.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from onward.adapters import media
from onward.adapters.attachments import describe_attachment
from onward.adapters.base import (
    ASSISTANT_FILLER,
    Adapter,
    Completion,
    PartChanges,
    ReplyMetadata,
    changes_from_last,
    opaque_part,
    text_part,
    tool_call_part,
)
from onward.adapters.digest import message_digest
from onward.adapters.envelope import BytesLike, Envelope, join_body
from onward.adapters.framing import ArrayFramer, Framer
from onward.adapters.hosted_tools import as_hosted_call, as_hosted_result
from onward.adapters.unmanaged import UnmanagedApi
from onward.adapters.usage import Usage
from onward.errors import UnknownRequestShape
from onward.history.message import Message, Part, PartKind, Role, TokenCounter
from onward.json_codec import (
    JsonObject,
    JsonPath,
    decode_lossless,
    dig,
    encode_json,
    get_count,
    get_list,
    get_object,
    get_str,
    to_readable_json,
)

ROLES = {"": Role.USER, "user": Role.USER, "function": Role.USER, "tool": Role.USER, "model": Role.ASSISTANT}
ERROR_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 504: "DEADLINE_EXCEEDED"}
# A token count on AI Studio wraps the whole request in this field.
COUNT_WRAPPER_FIELD = "generateContentRequest"
CALL_ID_DIGEST_CHARACTERS = 12  # A tool call without an id is given one from this much of its hash.

# A tool result is an object. Clients put a result that is only text under one of these keys.
_RESULT_TEXT_KEYS = ("output", "result", "content", "error")
_CODE_TOOL = "code_execution"
_FAILURES = ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
_SERVICE_TIERS = ("priority", "flex")
# A part's path is ("parts", N) for a block, and ("parts", N, "functionResponse", ...) within a tool result.
_BLOCK_PATH_LENGTH = 2
_TOOL_RESULT_PATH_LENGTH = 3


class GeminiAdapter(Adapter):
    """The adapter for `generateContent`, `streamGenerateContent` and `countTokens`."""

    name = "gemini"
    otel_provider = "gcp.gen_ai"
    otel_operation = "generate_content"
    route_pattern = re.compile(
        r"/models/(?P<model>.+):(?:generateContent|(?P<stream>streamGenerateContent)|(?P<count>countTokens))$"
    )
    api_key_header = b"x-goog-api-key"
    messages_field = "contents"
    system_prompt_fields = ("systemInstruction", "system_instruction")
    fixed_fields = (*system_prompt_fields, "tools")
    output_cap_fields = ()  # The cap is nested in `generationConfig`.
    splits_replies = True  # The SDKs keep each chunk of a streamed reply as a message.
    spurious_limits = (131_072,)
    # These two err high, since a request that is refused for its size is retried.
    max_request_bytes = 95_000_000
    max_images = 3000

    def path_for_model(self, model: str) -> str:
        """Return AI Studio's path for `model`."""
        return f"/v1beta/models/{model}:generateContent"

    # Reading a request

    def expand_shorthand(self, body: bytes) -> bytes | None:
        """Unwrap the request inside a token count, or turn `contents` that are a string into one user message.

        An unwrapped request keeps the wrapper's field as a flag, so that `assemble_body` wraps it again.
        """
        try:
            request = decode_lossless(body)
        except ValueError:
            return None
        wrapped = _get_field(request, COUNT_WRAPPER_FIELD)
        if isinstance(wrapped, dict):
            return encode_json(wrapped | {COUNT_WRAPPER_FIELD: True})
        if text := get_str(request, self.messages_field):  # The SDK accepts this form.
            return encode_json(request | {self.messages_field: [self.user_text_message(text)]})
        return None

    def unmanaged_reason(self, envelope: Envelope) -> str:
        """Describe a request whose history begins with content that Google stores."""
        if envelope.field_value(_spelling_in(envelope.fields, "cachedContent")):
            return UnmanagedApi.CACHED_CONTENT
        return ""

    def max_output_tokens(self, envelope: Envelope) -> int | None:
        """Return the cap in `generationConfig`."""
        config = envelope.field_value(_spelling_in(envelope.fields, "generationConfig"))
        return get_count(_get_field(config, "maxOutputTokens")) or None

    def read_parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        """Read an item's blocks. A user item that holds only tool results takes the role of a tool."""
        role = ROLES.get(get_str(item, "role").lower())
        blocks = item.get("parts", [])
        if role is None or not isinstance(blocks, list):
            raise UnknownRequestShape("a message has an unknown role, or no list of parts")
        parts = list(self.read_content(blocks, ("parts",), count))
        if role is Role.USER and parts and all(part.call_id and not part.is_hosted for part in parts):
            role = Role.TOOL
        return role, parts

    def read_block(self, block: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        """Read a block, which has no `type` and is told by the field that it holds."""
        text = dig(block, "text")
        if isinstance(_get_field(block, "functionCall"), dict):
            yield _read_tool_call(block, path, count)
        elif isinstance(_get_field(block, "functionResponse"), dict):
            yield from self._read_tool_result(block, path, count)
        elif _attachment_data(block):
            yield _read_attachment(block, path, count, call_id)
        elif isinstance(text, str):
            is_thought = bool(block.get("thought"))  # Gemini gives out only summaries of its thoughts.
            kind = PartKind.REASONING if is_thought else PartKind.TEXT
            yield Part(kind, text, count(text), path=path, is_reasoning_summary=is_thought)
        else:
            first_field = next(iter(get_object(block)), "")
            part = opaque_part(block, first_field, path, count, call_id)
            yield _read_hosted_block(part, block) if call_id is None else part

    def _read_tool_result(self, block: JsonObject, path: JsonPath, count: TokenCounter) -> Iterator[Part]:
        """Read a `functionResponse`. Its tool's name lets a history pair it with a tool call when ids are missing."""
        field = _spelling_in(block, "functionResponse")
        result = block[field]
        call_id = get_str(result, "id") or f"#{path[-1]}"
        response = result.get("response") or {}
        failed = bool(dig(response, "error"))
        yield Part(PartKind.TOOL_RESULT, call_id=call_id, name=get_str(result, "name"), failed=failed, path=path)
        text_key = _sole_text_key(response)
        text = response[text_key] if text_key else to_readable_json(response)
        yield text_part(text, (*path, field, "response"), count, call_id)
        yield from self.read_content(get_list(result, "parts"), (*path, field, "parts"), count, call_id)

    # Writing a view

    def text_block(self, text: str) -> JsonObject:
        """Build a block of text, which has no `type`."""
        return {"text": text}

    def user_message(self, blocks: list[JsonObject]) -> JsonObject:
        """Build a user item."""
        return {"role": "user", "parts": blocks}

    def tool_result_message(self, caller: JsonObject, tool_call: Part, text: str) -> JsonObject:
        """Build a user item with one `functionResponse`, which has an id only if the client's tool call has one."""
        result: JsonObject = {"name": tool_call.name, "response": {"output": text}}
        if get_str(_get_field(dig(caller, *tool_call.path), "functionCall"), "id"):
            result = {"id": tool_call.call_id, **result}
        return self.user_message([{"functionResponse": result}])

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        """Put the system prompt into `systemInstruction`."""
        instruction = encode_json({"parts": [self.text_block(system)]})
        return {"systemInstruction": instruction}, [self.user_text_message(text)]

    def is_user_item(self, item: JsonObject) -> bool:
        """Return whether an item is anyone's but the model's. Tool results are the user's turn."""
        return get_str(item, "role").lower() != "model"

    def content_blocks(self, item: JsonObject) -> list[Any]:
        """Return the item's `parts`."""
        return get_list(item, "parts")

    def with_blocks(self, item: JsonObject, blocks: list[Any]) -> JsonObject:
        """Return a copy of an item with `blocks` as its `parts`."""
        return item | {"parts": blocks}

    def with_text_appended(self, item: JsonObject, text: str) -> JsonObject:
        """Return a copy of an item with one more block of text."""
        return self.with_blocks(item, [*self.content_blocks(item), self.text_block(text)])

    def patch(self, item: JsonObject, message: Message, changes: PartChanges, appended: str = "") -> JsonObject:
        """Patch an item so that each tool result stays an object, and has no text among its attachments."""
        replaced_attachments: list[tuple[JsonObject, JsonObject, str]] = []
        for path, text in changes_from_last(message, changes):
            container = dig(item, *path[:-1])
            key = path[-1]
            if key == "response":
                text_key = _sole_text_key(container.get(key)) or "output"
                container[key] = {text_key: text or ""}
            elif text is not None and len(path) == _BLOCK_PATH_LENGTH:
                kept_fields = container[key] if "text" in container[key] else {}
                container[key] = kept_fields | {"text": text}
            else:
                removed = container.pop(key)
                if text:
                    replaced_attachments.append((dig(item, *path[:_TOOL_RESULT_PATH_LENGTH]), removed, text))
        # The notices are added last, since a change to a result's own text replaces its whole response.
        for result, attachment, notice in replaced_attachments:
            _note_removed_attachment(result, attachment, notice)
        if appended:
            return self.with_text_appended(item, appended)
        return item if item["parts"] else {}

    def order_step(self, step: list[JsonObject]) -> list[JsonObject]:
        """Merge neighbouring items of one side, so that all of a step's tool results open one message."""
        ordered = []
        for _, group in groupby(step, self.is_user_item):
            items = list(group)
            blocks = [block for item in items for block in self.content_blocks(item)]
            blocks.sort(key=lambda block: not _get_field(block, "functionResponse"))
            ordered.append(self.with_blocks(items[0], blocks))
        return ordered

    def append_user_text(self, last: JsonObject, text: str) -> list[JsonObject]:
        """Keep the text apart from tool results, because some models refuse the two in one message."""
        if not any(_get_field(block, "functionResponse") for block in self.content_blocks(last)):
            return super().append_user_text(last, text)
        filler = {"role": "model", "parts": [self.text_block(ASSISTANT_FILLER)]}  # The roles must alternate.
        return [last, filler, self.user_text_message(text)]

    def assemble_body(self, fields: Mapping[str, bytes], messages: Iterable[BytesLike]) -> bytes:
        """Join a body, and wrap it again if `expand_shorthand` unwrapped it."""
        inner_fields = {name: raw for name, raw in fields.items() if name != COUNT_WRAPPER_FIELD}
        body = join_body(inner_fields, self.messages_field, messages)
        if COUNT_WRAPPER_FIELD in fields:
            return b'{"%s":%s}' % (COUNT_WRAPPER_FIELD.encode(), body)
        return body

    def output_cap_changes(self, fields: Mapping[str, bytes], cap: int) -> dict[str, bytes]:
        """Set the cap in `generationConfig`, in the client's own spelling."""
        name = _spelling_in(fields, "generationConfig")
        config = decode_lossless(fields.get(name, b"{}")) or {}
        return {name: encode_json(config | {_spelling_in(config, "maxOutputTokens"): cap})}

    # Reading a reply

    def create_framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        """Also recognise a stream that is one JSON array."""
        if is_streamed and "json" in content_type:
            return ArrayFramer()
        return super().create_framer(content_type, is_streamed)

    def read_usage(self, event: Any) -> Usage | None:
        """Read `usageMetadata`, which counts reasoning and the input of the server's tools separately."""
        usage = dig(event, "usageMetadata")
        prompt = get_count(usage, "promptTokenCount")
        if not prompt:
            return None
        cached = get_count(usage, "cachedContentTokenCount")
        reasoning = get_count(usage, "thoughtsTokenCount")
        server_tool_tokens = get_count(usage, "toolUsePromptTokenCount")
        stated_tier = get_str(usage, "serviceTier") or get_str(usage, "trafficType")
        return Usage(
            prompt=prompt + server_tool_tokens,
            cached=cached,
            output=get_count(usage, "candidatesTokenCount") + reasoning,
            reports_cache=bool(cached),
            is_adjusted=bool(server_tool_tokens),
            first_pass=prompt,
            is_final=bool(_finish_reason(event)),
            reasoning=reasoning,
            tier=next((tier for tier in _SERVICE_TIERS if tier in stated_tier.lower()), ""),
        )

    def precedes_content(self, event: Any) -> bool:
        """Return whether the event has neither a candidate nor a verdict on the prompt."""
        return isinstance(event, dict) and not event.get("candidates") and not event.get("promptFeedback")

    def read_metadata(self, event: Any) -> ReplyMetadata:
        """Read the reply's id, model version and finish reason."""
        return ReplyMetadata(get_str(event, "responseId"), get_str(event, "modelVersion"), _finish_reason(event))

    def is_final_event(self, event: Any) -> bool:
        """Return whether the event finishes a candidate, or blocks the prompt."""
        return bool(_finish_reason(event) or dig(event, "promptFeedback", "blockReason"))

    def accumulate(self, completion: Completion, event: Any) -> None:
        """Add the first candidate's blocks, without its reasoning."""
        blocks = get_list(event, "candidates", 0, "content", "parts")
        completion.text += "".join(get_str(block, "text") for block in blocks if not dig(block, "thought"))
        completion.has_tool_call |= any(dig(block, "functionCall") for block in blocks)
        if finish_reason := _finish_reason(event):
            completion.has_ended = True
            completion.is_cut_off |= finish_reason != "STOP"

    def error_body(self, status: int, message: str) -> JsonObject:
        """Build an error in Google's shape."""
        default_status = "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT"
        return {"error": {"code": status, "message": message, "status": ERROR_STATUSES.get(status, default_status)}}


@functools.cache
def snake_case(name: str) -> str:
    """Return the other spelling of one of Gemini's field names, such as `top_p` for `topP`."""
    return re.sub("[A-Z]", r"_\g<0>", name).lower()


def _spelling_in(container: Any, name: str) -> str:
    """Return a camel-case field name as `container` spells it."""
    if isinstance(container, Mapping) and snake_case(name) in container:
        return snake_case(name)
    return name


def _get_field(container: Any, name: str) -> Any:
    """Return a field in either spelling, or None."""
    return dig(container, _spelling_in(container, name))


def _finish_reason(event: Any) -> str:
    return get_str(event, "candidates", 0, "finishReason")


def _attachment_data(block: Any) -> Any:
    """Return the inline data or the file reference of a block, or None if it is no attachment."""
    return _get_field(block, "inlineData") or _get_field(block, "fileData")


def _read_tool_call(block: JsonObject, path: JsonPath, count: TokenCounter) -> Part:
    """Read a `functionCall`. If it has no id, it is given one that only Onward sees."""
    tool_call = _get_field(block, "functionCall")
    call_id = get_str(tool_call, "id")
    if not call_id:
        call_id = f"#{message_digest(block).hex()[:CALL_ID_DIGEST_CHARACTERS]}.{path[-1]}"
    return tool_call_part(call_id, get_str(tool_call, "name"), tool_call.get("args") or {}, path, count)


def _read_attachment(block: JsonObject, path: JsonPath, count: TokenCounter, call_id: str | None) -> Part:
    inline = _get_field(block, "inlineData")
    data = get_str(inline, "data")
    if get_str(_get_field(inline, "mimeType")).startswith("image/"):
        tokens = media.estimate_image_tokens(data)
    else:
        tokens = media.estimate_opaque_tokens(block, count)
    part = Part(PartKind.IMAGE, tokens=tokens, call_id=call_id, wire_bytes=len(data), path=path)
    return describe_attachment(part, block)


def _read_hosted_block(opaque: Part, block: Any) -> Part:
    """Read a block of code execution or of another hosted tool. Where ids are missing, the tool's name stands in."""
    if code := get_object(_get_field(block, "executableCode")):
        return as_hosted_call(opaque, get_str(code, "id") or _CODE_TOOL, _CODE_TOOL, {"code": get_str(code, "code")})
    if result := get_object(_get_field(block, "codeExecutionResult")):
        outcome = get_str(result, "outcome")
        output = result.get("output") or outcome
        return as_hosted_result(opaque, get_str(result, "id") or _CODE_TOOL, _CODE_TOOL, output, outcome in _FAILURES)

    tool_call = get_object(_get_field(block, "toolCall"))
    response = get_object(_get_field(block, "toolResponse"))
    tool_type = get_str(_get_field(tool_call or response, "toolType")).lower() or "tool"
    call_id = get_str(tool_call or response, "id") or tool_type
    if tool_call:
        tool_name = get_str(_get_field(tool_call, "toolName")) or tool_type
        return as_hosted_call(opaque, call_id, tool_name, tool_call.get("args"))
    if response:
        content = response.get("response")
        return as_hosted_result(opaque, call_id, tool_type, content, failed=bool(dig(content, "error")))
    return opaque


def _sole_text_key(response: Any) -> str:
    """Return the key of a response that holds one text and nothing else. Otherwise return an empty string."""
    for key in _RESULT_TEXT_KEYS:
        if isinstance(dig(response, key), str) and len(response) == 1:
            return key
    return ""


def _note_removed_attachment(result: JsonObject, attachment: JsonObject, notice: str) -> None:
    """Say in a tool result's response that an attachment is gone. The response may no longer refer to it."""
    response = result.get("response") or {}
    display_name = _get_field(_attachment_data(attachment), "displayName")
    if display_name is not None:
        response = _replace_references(response, display_name, notice)
    result["response"] = get_object(response) | {"attachments": notice}


def _replace_references(value: Any, display_name: str, notice: str) -> Any:
    """Return a copy of `value` with `notice` in the place of each `{"$ref": display_name}`."""
    if isinstance(value, list):
        return [_replace_references(member, display_name, notice) for member in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _replace_references(member, display_name, notice) for key, member in value.items()}
    if copy.get("$ref") != display_name:
        return copy
    del copy["$ref"]
    return copy or notice
