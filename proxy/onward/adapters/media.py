"""Estimating the token cost of content that is not text: images, files and encrypted reasoning.

Base64 is never counted as text, which would overstate its cost many times over.
"""

from __future__ import annotations

import base64
import io
import struct
from typing import Any

from onward.history.message import TokenCounter
from onward.history.tokens import UNKNOWN_IMAGE_TOKENS, image_tokens
from onward.json_codec import iter_strings

MAX_DATA_URL_PREFIX_CHARACTERS = 200  # The media type of a data URL ends within this many characters.
IMAGE_HEADER_CHARACTERS = 256 * 1024  # This much base64 is decoded, since a JPEG's size can follow its thumbnail.
MIN_BLOB_CHARACTERS = 1000  # A longer ASCII string without a space is taken for encoded data.
BLOB_CHARACTERS_PER_TOKEN = 200  # This is a guess for documents and audio, which the provider's count corrects.
MAX_BLOB_TOKENS = 8000  # One blob is never estimated above this.

# Hidden reasoning travels encrypted, so only its length shows its cost.
SIGNATURE_TOKENS_PER_CHARACTER = 0.29  # For Claude's signatures, fitted to the usage in real Claude Code sessions.
ENCRYPTED_TOKENS_PER_CHARACTER = 3 / 16  # For OpenAI's content: its decoded bytes over four, as Codex reckons.

_BASE64_MARKER = "base64,"
_BASE64_GROUP_CHARACTERS = 4


def estimate_image_tokens(data: str) -> int:
    """Estimate the cost of an image from its dimensions. `data` is a data URL, bare base64, or a web address."""
    import imagesize  # This is slow to import, and most sessions have no image.

    start = 0
    marker = data.find(_BASE64_MARKER, 0, MAX_DATA_URL_PREFIX_CHARACTERS)
    if marker >= 0:
        start = marker + len(_BASE64_MARKER)
    encoded = data[start : start + IMAGE_HEADER_CHARACTERS]
    whole_groups = encoded[: len(encoded) - len(encoded) % _BASE64_GROUP_CHARACTERS]
    try:
        header = base64.b64decode(whole_groups, altchars=b"-_")  # This accepts both base64 alphabets.
        width, height = imagesize.get(io.BytesIO(header))
    except (ValueError, struct.error, SyntaxError):
        return UNKNOWN_IMAGE_TOKENS
    if width <= 0 or height <= 0:
        return UNKNOWN_IMAGE_TOKENS
    return image_tokens(int(width), int(height))


def estimate_signature_tokens(signature: str) -> int:
    """Estimate the cost of Claude's reasoning from the signature that carries it."""
    return int(len(signature) * SIGNATURE_TOKENS_PER_CHARACTER)


def estimate_encrypted_tokens(encrypted_content: str) -> int:
    """Estimate the cost of OpenAI's encrypted reasoning or compaction."""
    return int(len(encrypted_content) * ENCRYPTED_TOKENS_PER_CHARACTER)


def is_blob(text: str) -> bool:
    """Return whether a string looks like encoded data, and not like text."""
    return len(text) > MIN_BLOB_CHARACTERS and text.isascii() and " " not in text


def estimate_opaque_tokens(value: Any, count: TokenCounter) -> int:
    """Estimate the cost of JSON that Onward does not understand, by counting its texts and guessing at its blobs."""
    tokens = 0
    for text in iter_strings(value):
        if is_blob(text):
            tokens += min(len(text) // BLOB_CHARACTERS_PER_TOKEN, MAX_BLOB_TOKENS)
        else:
            tokens += count(text)
    return tokens
