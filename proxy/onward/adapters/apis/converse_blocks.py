"""Reading the content blocks of Bedrock's Converse. A block is an object with one field, whose name is its type."""

from __future__ import annotations

import mimetypes
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from onward.adapters import media
from onward.adapters.attachments import describe_attachment
from onward.adapters.base import opaque_part, text_part, tool_call_part
from onward.adapters.hosted_tools import as_hosted_call, as_hosted_result
from onward.history.message import BY_POSITION, ConfigChange, Part, PartKind, TokenCounter
from onward.json_codec import JsonObject, JsonPath, dig, get_list, get_object, get_str, iter_strings, to_readable_json

CACHE_POINT = "cachePoint"
HOSTED_TOOL_USE = "server_tool_use"  # The `type` of a call to a tool that Bedrock runs.

_MEDIA_BLOCK_TYPES = ("image", "document", "video", "audio")
_CITABLE_BLOCK_TYPES = ("document", "searchResult")
# The media type of each format of document that is text. A document's name has no extension that would show it.
_TEXT_FORMATS = {"txt": "text/plain", "md": "text/markdown", "csv": "text/csv", "html": "text/html"}
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True]


def block_type(block: Any) -> str:
    """Return the name of the field that a block sets. Some clients write the others as nulls."""
    return next((name for name, value in get_object(block).items() if value is not None), "")


def is_cache_point(block: Any) -> bool:
    """Return whether a block, in a message, a system prompt or a list of tools, is a cache breakpoint."""
    return dig(block, CACHE_POINT) is not None


def without_cache_points(blocks: list[Any]) -> list[Any]:
    """Return the blocks that the model reads."""
    return [block for block in blocks if not is_cache_point(block)]


def joined_text(blocks: Any, separator: str = "\n") -> str:
    """Return the text of a list of blocks that each have a `text`."""
    return separator.join(get_str(block, "text") for block in get_list(blocks))


def read_block(block: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Iterator[Part]:
    """Yield the parts of a block. A cache point has none, so that no part's position changes when it moves."""
    kind = block_type(block)
    value = dig(block, kind)
    if kind == CACHE_POINT:
        return
    if kind == "toolResult" and call_id is None:
        call_id = get_str(value, "toolUseId")
        yield Part(PartKind.TOOL_RESULT, call_id=call_id, failed=dig(value, "status") == "error", path=path)
        for position, member in enumerate(get_list(value, "content")):
            yield from read_block(member, (*path, kind, "content", position), count, call_id)
        return
    part = _read_single_part(kind, value, path, count, call_id)
    yield structs.replace(part, citable_as=(BY_POSITION,)) if kind in _CITABLE_BLOCK_TYPES else part


def read_reply_blocks(blocks: list[Any], count: TokenCounter) -> Iterator[Part]:
    """Yield the parts of an assistant message, which also holds the calls and results of Bedrock's own tools."""
    # Some clients drop a hosted call's `type`, and then only the result beside it shows who ran the tool.
    answered_ids = {get_str(block, "toolResult", "toolUseId") for block in blocks} - {""}
    for position, block in enumerate(blocks):
        path = ("content", position)
        kind = block_type(block)
        value = dig(block, kind)
        call_id = get_str(value, "toolUseId")
        if kind == "toolResult":
            opaque = structs.replace(opaque_part(value, kind, path, count, None), requires_id=call_id)
            content = [dig(member, block_type(member)) for member in get_list(value, "content")]
            failed = dig(value, "status") == "error"
            yield as_hosted_result(opaque, call_id, get_str(value, "type") or kind, content, failed)
        elif kind == "toolUse" and (call_id in answered_ids or dig(value, "type") == HOSTED_TOOL_USE):
            opaque = structs.replace(opaque_part(value, kind, path, count, None), provides_id=call_id)
            yield as_hosted_call(opaque, call_id, get_str(value, "name"), dig(value, "input"))
        else:
            yield from read_block(block, path, count, None)


def _read_single_part(kind: str, value: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Part:
    match kind:
        case "text" if isinstance(value, str):
            return text_part(value, path, count, call_id)
        case "json":
            return text_part(to_readable_json(value), path, count, call_id)
        case "toolUse" if call_id is None:
            arguments = dig(value, "input") or {}
            return tool_call_part(get_str(value, "toolUseId"), get_str(value, "name"), arguments, path, count)
        case "reasoningContent":
            return _read_reasoning(value, path, count)
        case "guardContent" if block_type(value) == "text":
            return text_part(get_str(value, "text", "text"), path, count, call_id)
        case "guardContent" if block_type(value) == "image":
            return _read_attachment("image", value["image"], path, count, call_id)
        case "citationsContent":
            citations = get_list(value, "citations")
            cites = tuple(get_str(citation, "location", "web", "url") or BY_POSITION for citation in citations)
            return structs.replace(text_part(joined_text(dig(value, "content"), ""), path, count, call_id), cites=cites)
        case "searchResult":
            return _read_search_result(value, path, count, call_id)
        case "toolAddition" | "toolRemoval":
            return _read_tool_change(kind, value, path, count)
    if kind in _MEDIA_BLOCK_TYPES:
        return _read_attachment(kind, value, path, count, call_id)
    return opaque_part(value, kind, path, count, call_id)


def _read_reasoning(reasoning: Any, path: JsonPath, count: TokenCounter) -> Part:
    """Read reasoning. Claude signs its own, and the signature can show a higher cost than the text does."""
    text = get_str(reasoning, "reasoningText", "text")
    signature = get_str(reasoning, "reasoningText", "signature") or get_str(reasoning, "redactedContent")
    kind = PartKind.SIGNED_REASONING if signature else PartKind.REASONING
    return Part(kind, text, max(count(text), media.estimate_signature_tokens(signature)), path=path)


def _read_search_result(result: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Part:
    """Read a search result: as text that can be shortened if a tool returned it, and otherwise as an attachment."""
    text = joined_text(dig(result, "content"))
    if call_id is not None and text:
        return text_part(text, path, count, call_id)
    description = {"type": "search_result", "title": get_str(result, "title"), "content": text}
    return describe_attachment(opaque_part(result, "searchResult", path, count, call_id), description)


def _read_tool_change(kind: str, change: Any, path: JsonPath, count: TokenCounter) -> Part:
    """Read a `toolAddition` or a `toolRemoval`. The later of the two overrides the earlier for the same tool."""
    key = " ".join(["tool", *iter_strings([dig(change, "tool", name) for name in ("serverName", "name")])])
    keys = frozenset([key])
    effect = ConfigChange(sets=keys) if kind == "toolAddition" else ConfigChange(revokes=keys)
    opaque = opaque_part(change, kind, path, count, None)
    return structs.replace(opaque, kind=PartKind.CONFIG, provides_id=key, change=effect)


def _read_attachment(kind: str, attachment: Any, path: JsonPath, count: TokenCounter, call_id: str | None) -> Part:
    description = _describe(kind, attachment)
    data = description["data"]
    part = Part(PartKind.IMAGE, call_id=call_id, wire_bytes=len(data or description["content"]), path=path)
    part = describe_attachment(part, description)
    if kind == "image":
        tokens = media.estimate_image_tokens(data)
    elif part.text:
        tokens = count(part.text)
    else:
        tokens = media.estimate_opaque_tokens(attachment, count)
    return structs.replace(part, tokens=tokens)


def _describe(kind: str, attachment: Any) -> JsonObject:
    """Return an attachment's facts under the names that `describe_attachment` knows."""
    source = dig(attachment, "source")
    text = get_str(source, "text") or joined_text(dig(source, "content"))
    media_type = ""
    if kind == "document":
        file_format = "txt" if text else get_str(attachment, "format")
        media_type = _TEXT_FORMATS.get(file_format) or _MEDIA_TYPES.get(f".{file_format}", "")
    return {
        "type": kind,
        "media_type": media_type,
        "title": get_str(attachment, "name"),
        "url": get_str(source, "s3Location", "uri"),
        "data": get_str(source, "bytes"),
        "content": text,
    }
