"""The cost of what is not text. Base64 is never counted as text."""

from __future__ import annotations

import base64
import io
import struct
from typing import Any

from onward.history.message import TokenCounter
from onward.history.tokens import UNKNOWN_IMAGE_TOKENS, image_tokens
from onward.json_codec import iter_strings

HEADER_CHARACTERS = 256 * 1024  # of base64; a JPEG's size can lie behind its thumbnail
BLOB_CHARACTERS = 1000  # a longer string without a space is encoded data
BYTES_PER_TOKEN = 200  # a guess for documents, audio and encrypted content; the provider's count corrects it
FILE_MOST = 8000  # tokens
BLANK_IMAGE = (  # grey, 32 pixels square
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAAAAABWESUoAAAAFklEQVR42mNoIAAYRhWMKhhVMFIVAABC"
    "AAAfN5c2AAAAAABJRU5ErkJggg=="
)
# Hidden reasoning travels encrypted, so its length shows its cost. Tokens for each character:
SIGNATURE_TOKENS = 0.29  # of Claude's signature, fitted to the usage in real Claude Code sessions
ENCRYPTED_TOKENS = 3 / 16  # of OpenAI's encrypted content: its decoded bytes over four, as Codex reckons


def estimate_image_tokens(data: str) -> int:
    """Of a data URL, bare base64, or the address of an image."""
    import imagesize  # slow to import, and most sessions have no image

    start = data.find("base64,", 0, 200)
    encoded = data[start + 7 :][:HEADER_CHARACTERS] if start >= 0 else data[:HEADER_CHARACTERS]
    try:
        header = base64.b64decode(encoded[: len(encoded) // 4 * 4], b"-_")  # either alphabet
        width, height = imagesize.get(io.BytesIO(header))
    except (ValueError, struct.error, SyntaxError):
        return UNKNOWN_IMAGE_TOKENS
    return image_tokens(int(width), int(height)) if width > 0 and height > 0 else UNKNOWN_IMAGE_TOKENS


def signed_tokens(signature: str) -> int:
    return int(len(signature) * SIGNATURE_TOKENS)


def encrypted_tokens(content: str) -> int:
    return int(len(content) * ENCRYPTED_TOKENS)


def opaque_tokens(value: Any, count: TokenCounter) -> int:
    tokens = 0
    for text in iter_strings(value):
        is_blob = len(text) > BLOB_CHARACTERS and text.isascii() and " " not in text
        tokens += min(len(text) // BYTES_PER_TOKEN, FILE_MOST) if is_blob else count(text)
    return tokens
