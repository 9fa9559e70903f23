"""The content encodings that Onward reads, in requests and in replies."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Callable

import zstandard

DAMAGE = (OSError, EOFError, zlib.error, zstandard.ZstdError)  # what a decoder raises


def _inflate(body: bytes, most: int) -> bytes:
    has_header = len(body) > 1 and body[0] & 0x0F == 8 and int.from_bytes(body[:2]) % 31 == 0
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS).decompress(body, most)


# Each gives at most so many bytes.
DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda body, most: gzip.GzipFile(fileobj=io.BytesIO(body)).read(most),
    "deflate": _inflate,
    "zstd": lambda body, most: zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most),
}
