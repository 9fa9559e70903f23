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

from onward.dialects import media
from onward.dialects.base import Completion, Dialect, Outline, Path
from onward.dialects.envelope import Bytes, Envelope, assemble
from onward.dialects.framing import ArrayFramer, Framer
from onward.dialects.usage import Usage
from onward.dialects.values import dig, listed, number, string
from onward.dialects.wire import Json, Unreadable, digest, dumps, editable
from onward.transcript.message import Count, Kind, Message, Part, Role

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


class Gemini(Dialect):
    name = "gemini"
    provider, operation = "gcp.gen_ai", "generate_content"
    route = re.compile(
        r"/models/(?P<model>.+):(?:generateContent|(?P<stream>streamGenerateContent)|(?P<count>countTokens))$"
    )
    key = "contents"
    key_header = b"x-goog-api-key"
    cap_fields = ()
    prompt_fields = ("systemInstruction", "system_instruction")
    fixed_fields = (*prompt_fields, "tools")
    joins = True  # the SDKs keep each chunk of a streamed reply as a message
    spurious_limits = (131_072,)
    most_bytes, most_images = 95_000_000, 3000  # these err high, since a refusal for size is retried

    def path_to(self, model: str) -> str:
        return f"/v1beta/models/{model}:generateContent"

    def normalised(self, body: bytes) -> bytes | None:
        with suppress(ValueError):
            if isinstance(inner := _get(whole := editable(body), WRAPPER), dict):
                return dumps(inner | {WRAPPER: True})
            if text := string(whole, self.key):  # as the SDK takes it
                return dumps(whole | {self.key: [self.user([self.text_block(text)])]})
        return None

    def assembled(self, fields: Mapping[str, bytes], messages: Iterable[Bytes]) -> bytes:
        body = assemble({name: raw for name, raw in fields.items() if name != WRAPPER}, self.key, messages)
        return b'{"%s":%s}' % (WRAPPER.encode(), body) if WRAPPER in fields else body

    def unmanaged(self, envelope: Envelope) -> str:
        return "Gemini with cachedContent" if envelope.get(_key(envelope.fields, "cachedContent")) else ""

    def parts(self, item: Json, count: Count) -> tuple[Role, list[Part]]:
        if (role := ROLES.get(string(item, "role").lower())) is None or not isinstance(item.get("parts", []), list):
            raise Unreadable("a message has an unknown role, or no list of parts")
        parts = list(self.content(listed(item, "parts"), ("parts",), count))
        return Role.TOOL if role is Role.USER and parts and all(each.call_id for each in parts) else role, parts

    def block(self, block: Any, path: Path, count: Count, call_id: str | None) -> Iterator[Part]:
        inline = _get(block, "inlineData")
        if isinstance(call := _get(block, "functionCall"), dict):
            name = string(call, "id") or f"#{digest(block).hex()[:12]}.{path[-1]}"  # only Onward sees such an id
            yield self.call(name, string(call, "name"), call.get("args") or {}, path, count)
        elif isinstance(_get(block, "functionResponse"), dict):
            yield from self._result(block, path, count)
        elif inline or _get(block, "fileData"):
            data, is_picture = string(inline, "data"), string(_get(inline, "mimeType")).startswith("image/")
            tokens = media.picture_tokens(data) if is_picture else media.opaque_tokens(block, count)
            yield Part(Kind.IMAGE, "", tokens, call_id, size=len(data), path=path)
        elif isinstance(text := dig(block, "text"), str):
            yield Part(Kind.THOUGHT if block.get("thought") else Kind.TEXT, text, count(text), path=path)
        else:
            kind = next(iter(block), "") if isinstance(block, dict) else ""
            yield Part(Kind.OPAQUE, "", media.opaque_tokens(block, count), call_id, kind, path=path)

    def _result(self, block: Json, path: Path, count: Count) -> Iterator[Part]:
        """Its name lets a history pair it with a call, where either has no id."""
        result = block[key := _key(block, "functionResponse")]
        call_id, response = string(result, "id") or f"#{path[-1]}", result.get("response") or {}
        yield Part(Kind.RESULT, "", 0, call_id, string(result, "name"), bool(dig(response, "error")), path=path)
        only = _only_text(response)
        text = response[only] if only else json.dumps(response, ensure_ascii=False)
        yield Part(Kind.TEXT, text, count(text), call_id, path=(*path, key, "response"))
        for position, each in enumerate(listed(result, "parts")):
            yield from self.block(each, (*path, key, "parts", position), count, call_id)

    def cap(self, envelope: Envelope) -> int | None:
        return number(_get(envelope.get(_key(envelope.fields, "generationConfig")), "maxOutputTokens")) or None

    def capped(self, envelope: Envelope, cap: int) -> dict[str, bytes]:
        config = editable(envelope.fields.get(name := _key(envelope.fields, "generationConfig"), b"{}")) or {}
        return {name: dumps(config | {_key(config, "maxOutputTokens"): cap})}

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def user(self, blocks: list[Json]) -> Json:
        return {"role": "user", "parts": blocks}

    def blocks(self, item: Json) -> list[Any]:
        return listed(item, "parts")

    def with_blocks(self, item: Json, blocks: list[Any]) -> Json:
        return item | {"parts": blocks}

    def is_users(self, item: Json) -> bool:
        return string(item, "role").lower() != "model"

    def ending(self, last: Json, text: str) -> list[Json]:
        """Some models refuse text beside results, and the roles must alternate."""
        if any(_get(each, "functionResponse") for each in self.blocks(last)):
            return [last, {"role": "model", "parts": [self.text_block(FILLER)]}, self.user([self.text_block(text)])]
        return super().ending(last, text)

    def answer(self, caller: Json, call: Part, text: str) -> Json:
        own = {"id": call.call_id} if string(_get(dig(caller, *call.path), "functionCall"), "id") else {}
        return self.user([{"functionResponse": {**own, "name": call.name, "response": {"output": text}}}])

    def tidied(self, step: list[Json]) -> list[Json]:
        """All the results of a step are in one message."""
        runs = [list(run) for _, run in groupby(step, self.is_users)]
        joined = [(run[0], [block for item in run for block in self.blocks(item)]) for run in runs]
        return [
            self.with_blocks(item, sorted(blocks, key=lambda each: not _get(each, "functionResponse")))
            for item, blocks in joined
        ]

    def patch(self, item: Json, message: Message, changes: Mapping[int, str | None], appended: str = "") -> Json:
        """A result stays an object, and cannot have text among its own parts, or refer to a part that is gone."""
        notes: list[tuple[Json, str, Any]] = []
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

    def extended(self, item: Json, text: str) -> Json:
        return self.with_blocks(item, [*self.blocks(item), self.text_block(text)])

    def plain_prompt(self, system: str, text: str) -> tuple[dict[str, bytes], list[Json]]:
        return {"systemInstruction": dumps({"parts": [self.text_block(system)]})}, [self.user([self.text_block(text)])]

    def framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        return ArrayFramer() if is_streamed and "json" in content_type else super().framer(content_type, is_streamed)

    def usage(self, event: Any) -> Usage | None:
        usage = dig(event, "usageMetadata")
        if not (prompt := number(usage, "promptTokenCount")):
            return None
        thoughts, for_tools = number(usage, "thoughtsTokenCount"), number(usage, "toolUsePromptTokenCount")
        tier = string(usage, "serviceTier") or string(usage, "trafficType")
        return Usage(
            prompt + for_tools,
            cached := number(usage, "cachedContentTokenCount"),
            number(usage, "candidatesTokenCount") + thoughts,
            reports_cache=bool(cached),
            is_adjusted=bool(for_tools),
            first_pass=prompt,
            is_final=bool(self.outline(event).finish),
            reasoning=thoughts,
            tier=next((name for name in ("priority", "flex") if name in tier.lower()), ""),
        )

    def is_opening(self, event: Any) -> bool:
        return isinstance(event, dict) and not (event.get("candidates") or event.get("promptFeedback"))

    def outline(self, event: Any) -> Outline:
        finish = string(event, "candidates", 0, "finishReason")
        return Outline(string(event, "responseId"), string(event, "modelVersion"), finish)

    def gather(self, completion: Completion, event: Any) -> None:
        parts, finish = listed(event, "candidates", 0, "content", "parts"), self.outline(event).finish
        completion.text += "".join(string(each, "text") for each in parts if not dig(each, "thought"))
        completion.called |= any(dig(each, "functionCall") for each in parts)
        completion.ended |= bool(finish)
        completion.cut_off |= finish not in ("", "STOP")

    def error_body(self, status: int, message: str) -> Json:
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
