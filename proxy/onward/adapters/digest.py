"""The digest that identifies a message from one request to the next.

Clients rewrite messages that they have already sent: they reorder keys, add nulls, move cache breakpoints, and switch
between a string and a lone text block. The digest is taken over a canonical form that ignores all of this.

The digest is a stored format. Every checkpoint is keyed on it, so any change here orphans them all.
"""

from __future__ import annotations

import hashlib
from typing import Any

from onward.adapters.prompt_cache import BREAKPOINT_FIELDS
from onward.json_codec import JsonObject, encode_canonical

TEXT_BLOCK_TYPES = ("text", "input_text", "output_text")
_CONTENT_FIELDS = ("content", "output")


def message_digest(item: JsonObject, ignored_fields: tuple[str, ...] = BREAKPOINT_FIELDS) -> bytes:
    """Return the SHA-256 hash of a message's canonical form."""
    return hashlib.sha256(encode_canonical(_canonicalise(item, ignored_fields))).digest()


def _canonicalise(value: Any, ignored_fields: tuple[str, ...]) -> Any:
    """Drop nulls and ignored fields, and reduce content that is a lone text block to its text."""
    if isinstance(value, list):
        return [_canonicalise(member, ignored_fields) for member in value]
    if not isinstance(value, dict):
        return value
    canonical = {}
    for key, member in value.items():
        if member is None or key in ignored_fields:
            continue
        if isinstance(member, str) or key == "input":  # A tool's input is data, in which even a null matters.
            canonical[key] = member
        else:
            canonical[key] = _canonicalise(member, ignored_fields)
    for key in _CONTENT_FIELDS:
        match canonical.get(key):
            case [{"type": block_type, "text": str(text), **others}]:
                if block_type in TEXT_BLOCK_TYPES and not any(others.values()):
                    canonical[key] = text
    return canonical
