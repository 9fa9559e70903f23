"""Reads the text files that users hand to Onward: settings, agents' logs and saved conversations.

Such a file may be compressed, as large logs are, or be in UTF-16, as the output of Windows PowerShell is.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import zlib
from pathlib import Path
from typing import Any

import zstandard

GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
SIGNATURE_BYTES = 4  # This is enough to recognise a compression format or an encoding.


def read_text(path: Path, max_characters: int = -1) -> str:
    """Return a file's text, or its start, with every line ending as a newline.

    Raises `ValueError`, with a cause that can be shown to the user, if the file cannot be read or decoded.
    """
    return _read(path, max_characters, errors="strict", newline=None)


def read_text_lenient(path: Path, max_characters: int = -1) -> str:
    """Return the text of a log, or its start. A log may end in the middle of a character, so bad bytes are replaced."""
    return _read(path, max_characters, errors="replace", newline="")


def _read(path: Path, max_characters: int, *, errors: str, newline: str | None) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            stream = _decompress(file)
            encoding = json.detect_encoding(stream.peek(SIGNATURE_BYTES))
            with io.TextIOWrapper(stream, encoding, errors, newline) as text:
                return text.read(max_characters)
    except UnicodeError:
        raise ValueError("it is not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise ValueError(error.strerror or str(error)) from None
    except (EOFError, zlib.error, zstandard.ZstdError) as error:
        raise ValueError(str(error)) from None


def _decompress(file: io.BufferedReader) -> Any:
    """Return a buffered stream of a file's contents. Their start tells the format, since a pipe has no suffix."""
    signature = file.peek(SIGNATURE_BYTES)
    if signature.startswith(GZIP_MAGIC):
        return gzip.open(file)
    if signature.startswith(ZSTD_MAGIC):
        reader: Any = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        return io.BufferedReader(reader)
    return file
