"""Describing an attachment in any API's shape: what it is, what it is called, and any text that it holds.

The APIs nest the same few facts under different names, so each fact is looked up under all of its names.
"""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from onward.history.message import AttachmentKind, Part
from onward.json_codec import dig, get_list, get_str

MAX_NAME_CHARACTERS = 120  # A longer name or title is cut, so that a label stays a short line.
MAX_URL_CHARACTERS = 2000  # A longer address is data.

# The fields under which a block may nest its details.
_DETAIL_FIELDS = (
    *("source", "file", "image_url", "input_audio", "audio_url", "video_url"),
    *("inlineData", "inline_data", "fileData", "file_data"),
)
_MEDIA_TYPE_FIELDS = ("media_type", "mimeType", "mime_type")
_NAME_FIELDS = ("filename", "title", "displayName", "display_name")
_URL_FIELDS = ("url", "file_url", "image_url", "audio_url", "video_url", "fileUri", "file_uri")
_DATA_FIELDS = ("data", "file_data")

_MEDIA_KINDS = (AttachmentKind.IMAGE, AttachmentKind.AUDIO, AttachmentKind.VIDEO)
_DATA_URL = re.compile(r"data:([\w.+/-]{1,100})[^,]{0,100},")
_FILE_NAME_IN_URL = re.compile(r"[a-z][a-z\d]*://[^/?#]*/(?:[^?#]*/)?([^/?#]+\.\w{1,8})(?:[?#]|$)")
_TEXT_MEDIA_TYPE = re.compile(r"text/|application/(?:.*[+-])?(?:json|xml|yaml|javascript|python|sh|sql|toml)$")
# Python's own table, without the system's, so that every machine reads a file name alike.
_MEDIA_TYPES = mimetypes.MimeTypes().types_map[True] | {".md": "text/markdown"}
_PDF_IN_BASE64 = "JVBERi0"


def describe_attachment(part: Part, block: Any) -> Part:
    """Return the part for an attachment with the label and the text that its block gives."""
    return structs.replace(
        part, attachment_kind=_find_kind(block), label=attachment_label(block), text=attachment_text(block)
    )


def attachment_label(block: Any) -> str:
    """Return a placeholder that says what an attachment is and what it is called, such as `[PDF: lease.pdf]`."""
    name = " ".join(_find_name(block)[:MAX_NAME_CHARACTERS].split())
    kind = _find_kind(block)
    return f"[{kind}: {name}]" if name else f"[{kind}]"


def attachment_text(block: Any) -> str:
    """Return the text of a search result or of a text document, or "" for any other attachment."""
    content = dig(block, "content") or dig(block, "source", "content")
    if isinstance(content, str):
        return content
    if content:
        return "\n".join(get_str(member, "text") or attachment_label(member) for member in get_list(content))
    if dig(block, "source", "type") == "text":
        return get_str(block, "source", "data")
    if not _TEXT_MEDIA_TYPE.match(_find_media_type(block)):
        return ""
    data = _first_value(block, _DATA_FIELDS)
    if prefix := _DATA_URL.match(data):
        data = data[prefix.end() :]
    try:
        # This accepts both base64 alphabets, and missing padding.
        return base64.b64decode(data + "==", altchars=b"-_").decode(errors="replace")
    except ValueError:
        return ""


def _find_kind(block: Any) -> AttachmentKind:
    block_type = get_str(block, "type")
    if block_type == "search_result":
        return AttachmentKind.SEARCH_RESULT
    media_type = _find_media_type(block)
    # The Messages API takes no other document by its address.
    if media_type == "application/pdf" or (block_type == "document" and dig(block, "source", "type") == "url"):
        return AttachmentKind.PDF
    for kind in _MEDIA_KINDS:
        if kind in block_type or media_type.startswith(kind):
            return kind
    if dig(block, "source", "type") in ("text", "content") or _TEXT_MEDIA_TYPE.match(media_type):
        return AttachmentKind.DOCUMENT
    return AttachmentKind.FILE


def _find_media_type(block: Any) -> str:
    """Return the media type that a block states, or else that its data or its name shows."""
    if stated := _first_value(block, _MEDIA_TYPE_FIELDS):
        return stated.lower()
    for value in _iter_values(block, (*_DATA_FIELDS, *_URL_FIELDS)):
        if prefix := _DATA_URL.match(value):
            return prefix[1].lower()
        if value.startswith(_PDF_IN_BASE64):
            return "application/pdf"
    _, dot, extension = _find_name(block).rpartition(".")
    return _MEDIA_TYPES.get(dot + extension.lower(), "")


def _find_name(block: Any) -> str:
    """Return the block's file name or title, or else the file name in its address, whose query may hold a key."""
    if name := _first_value(block, _NAME_FIELDS):
        return name
    in_url = _FILE_NAME_IN_URL.match(_first_value(block, _URL_FIELDS), 0, MAX_URL_CHARACTERS)
    return in_url[1] if in_url else ""


def _first_value(block: Any, names: tuple[str, ...]) -> str:
    return next(_iter_values(block, names), "")


def _iter_values(block: Any, names: tuple[str, ...]) -> Iterator[str]:
    """Yield the texts that a block, or an object with its details, has under any of these names."""
    for holder in (block, *(dig(block, name) for name in _DETAIL_FIELDS)):
        if isinstance(holder, dict):
            yield from filter(None, (get_str(holder, name) for name in names))
