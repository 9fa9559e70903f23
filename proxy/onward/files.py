"""Reading a saved conversation as people keep one."""

from __future__ import annotations

import gzip
import json
import os
import zlib
from pathlib import Path

import zstandard


def read_text(path: Path) -> str:
    """Takes gzip, zstd, a byte-order mark, UTF-16 and any line ending. Raises ValueError with the cause."""
    data = _read(path, -1)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text_lenient(path: Path, most_bytes: int = -1) -> str:
    """For a file that may end in the middle of a character."""
    data = _read(path, most_bytes)
    return data.decode(json.detect_encoding(data), "replace")


def _read(path: Path, most_bytes: int) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            magic = file.peek(4)
            if magic.startswith(b"\x28\xb5\x2f\xfd"):
                return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read(most_bytes)
            return (gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file).read(most_bytes)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise ValueError(getattr(error, "strerror", None) or str(error)) from None
