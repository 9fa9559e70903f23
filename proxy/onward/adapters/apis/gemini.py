"""Gemini's own API, on AI Studio's paths and on Vertex's. It takes each field in camel case or with underscores.

A thought signature is a field of the part that it signs, and is bound to no prefix, so it stays wherever that does.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

from onward.adapters import media
from onward.adapters.base import Adapter, Completion, Path, ReplyMetadata
from onward.adapters.digest import message_digest
from onward.adapters.envelope import BytesLike, Envelope, assemble
from onward.adapters.framing import ArrayFramer, Framer
from onward.adapters.usage import Usage
from onward.errors import UnknownRequestShape
from onward.history.message import Message, Part, PartKind, Role, TokenCounter
from onward.json_codec import JsonObject, decode_lossless, dig, encode_json, get_count, get_list, get_str

ROLES = {"": Role.USER, "user": Role.USER, "function": Role.USER, "tool": Role.USER, "model": Role.ASSISTANT}
OUTPUT_KEYS = ("output", "result", "content", "error")  # under which clients put a result that is only text
STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 504: "DEADLINE_EXCEEDED"}
WRAPPER = "generateContentRequest"  # holds the whole request, in a count of tokens on AI Studio
FILLER = "[Continuing.]"


def _key(holder: Any, name: str) -> str:
    """The name as `holder` spells it."""
    return other if (other := _SPELLINGS[name]) in (holder if isinstance(holder, Mapping) else ()) else name


def _get(holder: Any, name: str) -> Any:
    return dig(holder, _key(holder, name))


_NAMES = "functionCall functionResponse inlineData fileData mimeType generationConfig maxOutputTokens cachedContent"
_SPELLINGS = {name: re.sub("[A-Z]", r"_\g<0>", name).lower() for name in (*_NAMES.split(), "displayName", WRAPPER)}


class Gemini(Adapter):
    name = "gemini"
    otel_provider, otel_operation = "gcp.gen_ai", "generate_content"
    route = re.compile(
        r"/models/(?P<model>.+):(?:generateContent|(?P<stream>streamGenerateContent)|(?P<count>countTokens))$"
    )
    messages_field = "contents"
    api_key_header = b"x-goog-api-key"
    output_cap_fields = ()
    prompt_fields = ("systemInstruction", "system_instruction")
    fixed_fields = (*prompt_fields, "tools")
    joins = True  # the SDKs keep each chunk of a streamed reply as a message
    spurious_limits = (131_072,)
    max_request_bytes, max_images = 95_000_000, 3000  # these err high, since a refusal for size is retried

    def path_for_model(self, model: str) -> str:
        return f"/v1beta/models/{model}:generateContent"

    def expand_shorthand(self, body: bytes) -> bytes | None:
        with suppress(ValueError):
            if isinstance(inner := _get(whole := decode_lossless(body), WRAPPER), dict):
                return encode_json(inner | {WRAPPER: True})
            if text := get_str(whole, self.messages_field):  # as the SDK takes it
                return encode_json(whole | {self.messages_field: [self.user([self.text_block(text)])]})
        return None

    def assemble_body(self, fields: Mapping[str, bytes], messages: Iterable[BytesLike]) -> bytes:
        body = assemble({name: raw for name, raw in fields.items() if name != WRAPPER}, self.messages_field, messages)
        return b'{"%s":%s}' % (WRAPPER.encode(), body) if WRAPPER in fields else body

    def unmanaged_reason(self, envelope: Envelope) -> str:
        return "Gemini with cachedContent" if envelope.field_value(_key(envelope.fields, "cachedContent")) else ""

    def parts(self, item: JsonObject, count: TokenCounter) -> tuple[Role, list[Part]]:
        if (role := ROLES.get(get_str(item, "role").lower())) is None or not isinstance(item.get("parts", []), list):
            raise UnknownRequestShape("a message has an unknown role, or no list of parts")
        parts = list(self.content(get_list(item, "parts"), ("parts",), count))
        return Role.TOOL if role is Role.USER and parts and all(each.call_id for each in parts) else role, parts

    def block(self, block: Any, path: Path, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
        inline = _get(block, "inlineData")
        if isinstance(call := _get(block, "functionCall"), dict):
            name = (
                get_str(call, "id") or f"#{message_digest(block).hex()[:12]}.{path[-1]}"
            )  # only Onward sees such an id
            yield self.call(name, get_str(call, "name"), call.get("args") or {}, path, count)
        elif isinstance(_get(block, "functionResponse"), dict):
            yield from self._result(block, path, count)
        elif inline or _get(block, "fileData"):
            data, is_picture = get_str(inline, "data"), get_str(_get(inline, "mimeType")).startswith("image/")
            tokens = media.estimate_image_tokens(data) if is_picture else media.opaque_tokens(block, count)
            yield Part(PartKind.IMAGE, "", tokens, call_id, wire_bytes=len(data), path=path)
        elif isinstance(text := dig(block, "text"), str):
            yield Part(PartKind.REASONING if block.get("thought") else PartKind.TEXT, text, count(text), path=path)
        else:
            kind = next(iter(block), "") if isinstance(block, dict) else ""
            yield Part(PartKind.OPAQUE, "", media.opaque_tokens(block, count), call_id, kind, path=path)

    def _result(self, block: JsonObject, path: Path, count: TokenCounter) -> Iterator[Part]:
        """Its name lets a history pair it with a call, where either has no id."""
        result = block[key := _key(block, "functionResponse")]
        call_id, response = get_str(result, "id") or f"#{path[-1]}", result.get("response") or {}
        yield Part(
            PartKind.TOOL_RESULT, "", 0, call_id, get_str(result, "name"), bool(dig(response, "error")), path=path
        )
        only = _only_text(response)
        text = response[only] if only else json.dumps(response, ensure_ascii=False)
        yield Part(PartKind.TEXT, text, count(text), call_id, path=(*path, key, "response"))
        for position, each in enumerate(get_list(result, "parts")):
            yield from self.block(each, (*path, key, "parts", position), count, call_id)

    def max_output_tokens(self, envelope: Envelope) -> int | None:
        return (
            get_count(_get(envelope.field_value(_key(envelope.fields, "generationConfig")), "maxOutputTokens")) or None
        )

    def output_cap_changes(self, envelope: Envelope, cap: int) -> dict[str, bytes]:
        config = decode_lossless(envelope.fields.get(name := _key(envelope.fields, "generationConfig"), b"{}")) or {}
        return {name: encode_json(config | {_key(config, "maxOutputTokens"): cap})}

    def text_block(self, text: str) -> JsonObject:
        return {"text": text}

    def user(self, blocks: list[JsonObject]) -> JsonObject:
        return {"role": "user", "parts": blocks}

    def content_blocks(self, item: JsonObject) -> list[Any]:
        return get_list(item, "parts")

    def with_blocks(self, item: JsonObject, blocks: list[Any]) -> JsonObject:
        return item | {"parts": blocks}

    def is_users(self, item: JsonObject) -> bool:
        return get_str(item, "role").lower() != "model"

    def ending(self, last: JsonObject, text: str) -> list[JsonObject]:
        """Some models refuse text beside results, and the roles must alternate."""
        if any(_get(each, "functionResponse") for each in self.content_blocks(last)):
            return [last, {"role": "model", "parts": [self.text_block(FILLER)]}, self.user([self.text_block(text)])]
        return super().ending(last, text)

    def answer(self, caller: JsonObject, call: Part, text: str) -> JsonObject:
        own = {"id": call.call_id} if get_str(_get(dig(caller, *call.path), "functionCall"), "id") else {}
        return self.user([{"functionResponse": {**own, "name": call.name, "response": {"output": text}}}])

    def tidied(self, step: list[JsonObject]) -> list[JsonObject]:
        """All the results of a step are in one message."""
        runs = [list(run) for _, run in groupby(step, self.is_users)]
        joined = [(run[0], [block for item in run for block in self.content_blocks(item)]) for run in runs]
        return [
            self.with_blocks(item, sorted(blocks, key=lambda each: not _get(each, "functionResponse")))
            for item, blocks in joined
        ]

    def patch(
        self, item: JsonObject, message: Message, changes: Mapping[int, str | None], appended: str = ""
    ) -> JsonObject:
        """A result stays an object, and cannot have text among its own parts, or refer to a part that is gone."""
        notes: list[tuple[JsonObject, str, Any]] = []
        for position in sorted(changes, key=lambda position: message.parts[position].path, reverse=True):
            path, text = message.parts[position].path, changes[position]
            holder, last = dig(item, *path[:-1]), path[-1]
            if last == "response":
                holder[last] = {_only_text(holder.get(last)) or "output": text or ""}
            elif text is not None and len(path) == 2:
                holder[last] = (holder[last] if "text" in holder[last] else {}) | {"text": text}
            else:
                notes += [(dig(item, *path[:3]), text, holder[last])] if text else []
                del holder[last]
        for result, note, attachment in notes:
            name = _get(_get(attachment, "inlineData") or _get(attachment, "fileData"), "displayName")
            response = _without_reference(result.get("response") or {}, name, note)
            result["response"] = (response if isinstance(response, dict) else {}) | {"attachments": note}
        return self.extended(item, appended) if appended else item if item["parts"] else {}

    def extended(self, item: JsonObject, text: str) -> JsonObject:
        return self.with_blocks(item, [*self.content_blocks(item), self.text_block(text)])

    def standalone_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[JsonObject]]:
        return {"systemInstruction": encode_json({"parts": [self.text_block(system)]})}, [
            self.user([self.text_block(text)])
        ]

    def framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        return ArrayFramer() if is_streamed and "json" in content_type else super().framer(content_type, is_streamed)

    def read_usage(self, event: Any) -> Usage | None:
        usage = dig(event, "usageMetadata")
        if not (prompt := get_count(usage, "promptTokenCount")):
            return None
        thoughts, for_tools = get_count(usage, "thoughtsTokenCount"), get_count(usage, "toolUsePromptTokenCount")
        tier = get_str(usage, "serviceTier") or get_str(usage, "trafficType")
        return Usage(
            prompt + for_tools,
            cached := get_count(usage, "cachedContentTokenCount"),
            get_count(usage, "candidatesTokenCount") + thoughts,
            reports_cache=bool(cached),
            is_adjusted=bool(for_tools),
            first_pass=prompt,
            is_final=bool(self.outline(event).finish_reason),
            reasoning=thoughts,
            tier=next((name for name in ("priority", "flex") if name in tier.lower()), ""),
        )

    def is_opening(self, event: Any) -> bool:
        return isinstance(event, dict) and not (event.get("candidates") or event.get("promptFeedback"))

    def outline(self, event: Any) -> ReplyMetadata:
        finish = get_str(event, "candidates", 0, "finishReason")
        return ReplyMetadata(get_str(event, "responseId"), get_str(event, "modelVersion"), finish)

    def gather(self, completion: Completion, event: Any) -> None:
        parts, finish = get_list(event, "candidates", 0, "content", "parts"), self.outline(event).finish_reason
        completion.text += "".join(get_str(each, "text") for each in parts if not dig(each, "thought"))
        completion.has_tool_call |= any(dig(each, "functionCall") for each in parts)
        completion.has_ended |= bool(finish)
        completion.is_cut_off |= finish not in ("", "STOP")

    def error_body(self, status: int, message: str) -> JsonObject:
        usual = "UNAVAILABLE" if status >= 500 else STATUSES[400]
        return {"error": {"code": status, "message": message, "status": STATUSES.get(status, usual)}}


def _without_reference(value: Any, name: str | None, note: str) -> Any:
    """Copy `value`, with `note` in the place of each `{"$ref": name}`."""
    if isinstance(value, list):
        return [_without_reference(each, name, note) for each in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _without_reference(each, name, note) for key, each in value.items()}
    if name is None or copy.get("$ref") != name:
        return copy
    del copy["$ref"]
    return copy or note


def _only_text(response: Any) -> str:
    """The key of the one text that a result holds; empty if it holds anything else."""
    return next((key for key in OUTPUT_KEYS if isinstance(dig(response, key), str) and len(response) == 1), "")
