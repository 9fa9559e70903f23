"""Reads values out of logs that may be damaged. Whatever makes no sense is skipped or reads as zero."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from onward.files import read_text_lenient
from onward.json_codec import JsonObject, get_count

# A log shows whose it is within so many bytes, even after a first line that holds a system prompt.
OPENING_BYTES = 1 << 20
# A first message with images may be this long.
LONG_OPENING_BYTES = 32 * OPENING_BYTES
WHOLE_FILE = -1
# A count or a time that reaches these limits is damage.
TOKEN_COUNT_LIMIT = 10**9
TIMESTAMP_LIMIT_SECONDS = 2**32


def read_entries(path: Path, max_bytes: int = WHOLE_FILE) -> Iterator[JsonObject]:
    """Yield the lines of a file that are JSON objects. An agent that is running, or was killed, leaves one cut off."""
    for line in read_text_lenient(path, max_bytes).split("\n"):
        try:
            entry = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            continue
        if isinstance(entry, dict):
            yield entry


def read_first_entries(path: Path) -> list[JsonObject]:
    """Return enough of a file's first entries to tell which agent wrote it."""
    return list(read_entries(path, OPENING_BYTES)) or list(read_entries(path, LONG_OPENING_BYTES))


def parse_timestamp(value: object) -> float:
    """Return the seconds since the epoch for an ISO 8601 string or a number of milliseconds, or else 0."""
    try:
        seconds = value / 1000 if isinstance(value, int | float) else datetime.fromisoformat(str(value)).timestamp()
    except (ValueError, OverflowError, OSError):
        return 0
    return seconds if 0 < seconds < TIMESTAMP_LIMIT_SECONDS else 0


def get_tokens(value: object, *path: str) -> int:
    """Return the plausible token count at a path in a JSON value, or 0."""
    count = get_count(value, *path)
    return count if count < TOKEN_COUNT_LIMIT else 0
