"""Reading a saved conversation as people keep one."""

from __future__ import annotations

import gzip
import json
import os
import zlib
from pathlib import Path


def read_text(path: Path) -> str:
    """Takes gzip, a byte-order mark, UTF-16 and any line ending. Raises ValueError with the cause."""
    try:
        data = Path(os.path.expanduser(path)).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(getattr(error, "strerror", None) or str(error)) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
