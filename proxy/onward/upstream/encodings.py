"""Decompressing HTTP bodies in bounded steps, whatever their compression ratio.

A few kilobytes can expand to gigabytes. So a decoder yields small pieces, and its caller may stop at any point. httpx's
own decoders do not serve here, because they return all that a chunk expands to at once.
"""

from __future__ import annotations

import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

import zstandard

IDENTITY = ""  # This stands for a body that is not encoded.
SUPPORTED_ENCODINGS = frozenset({IDENTITY, "gzip", "deflate", "zstd"})
DECODING_ERRORS = (zlib.error, zstandard.ZstdError)

PIECE_BYTES = 64 << 10  # A decoder yields at most this much at a time, so that its caller can let other work run.
ZLIB_INPUT_BYTES = 16 << 10  # zlib is fed this much at a time, since it copies the input that it has not used yet.
ZSTD_INPUT_BYTES = 64  # zstandard is fed this little, since it cannot limit its output and 4 bytes may give 128 KiB.
MAX_ZSTD_WINDOW_BYTES = 128 << 20  # The zstd library's own limit on the history that a frame may need.
MAX_HTTP_ZSTD_WINDOW_BYTES = 8 << 20  # The limit that HTTP's zstd encoding puts on the same.
_GZIP_WBITS = zlib.MAX_WBITS | 16  # This makes zlib expect gzip's header and trailer.


class Decoder(ABC):
    """Decodes one body incrementally."""

    @abstractmethod
    def decode(self, chunk: bytes) -> Iterator[bytes]:
        """Yield the chunk's output in non-empty pieces of at most `PIECE_BYTES`. Raises one of `DECODING_ERRORS`."""


class _IdentityDecoder(Decoder):
    def decode(self, chunk: bytes) -> Iterator[bytes]:
        return _slices(chunk, PIECE_BYTES)


class _GzipDecoder(Decoder):
    """Reads one gzip member after another, ignoring the zero padding that may follow each."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_WBITS)

    def decode(self, chunk: bytes) -> Iterator[bytes]:
        for data in _slices(chunk, ZLIB_INPUT_BYTES):
            while data:
                if self._member.eof:
                    data = data.lstrip(b"\0")
                    if not data:
                        break
                    self._member = zlib.decompressobj(_GZIP_WBITS)
                yield from _inflate(self._member, data)
                data = self._member.unused_data


class _DeflateDecoder(Decoder):
    """Reads HTTP's `deflate`, which is the zlib format."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()

    def decode(self, chunk: bytes) -> Iterator[bytes]:
        for data in _slices(chunk, ZLIB_INPUT_BYTES):
            yield from _inflate(self._stream, data)


class _ZstdDecoder(Decoder):
    def __init__(self, max_window_bytes: int) -> None:
        decompressor = zstandard.ZstdDecompressor(max_window_size=max_window_bytes)
        self._stream = decompressor.decompressobj(read_across_frames=True)

    def decode(self, chunk: bytes) -> Iterator[bytes]:
        output = bytearray()
        for data in _slices(chunk, ZSTD_INPUT_BYTES):
            output += self._stream.decompress(data)
            while len(output) >= PIECE_BYTES:
                yield bytes(output[:PIECE_BYTES])
                del output[:PIECE_BYTES]
        if output:
            yield bytes(output)


def normalise_encoding(content_encoding: str) -> str:
    """Return a Content-Encoding header's value as `SUPPORTED_ENCODINGS` would spell it."""
    name = content_encoding.lower().removeprefix("x-")
    return IDENTITY if name == "identity" else name


def create_decoder(encoding: str, max_zstd_window_bytes: int = MAX_ZSTD_WINDOW_BYTES) -> Decoder:
    """Return a new decoder for one of `SUPPORTED_ENCODINGS`."""
    if encoding == IDENTITY:
        return _IdentityDecoder()
    if encoding == "gzip":
        return _GzipDecoder()
    if encoding == "deflate":
        return _DeflateDecoder()
    if encoding == "zstd":
        return _ZstdDecoder(max_zstd_window_bytes)
    raise ValueError(f"unsupported content encoding: {encoding!r}")


def decode_body(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Return at most the first `max_bytes` of a decoded body. Raises one of `DECODING_ERRORS`."""
    output = io.BytesIO()  # Unlike a bytearray, this gives up its bytes without a copy.
    for piece in create_decoder(encoding).decode(body):
        output.write(piece[: max_bytes - output.tell()])
        if output.tell() == max_bytes:
            break
    return output.getvalue()


def _inflate(stream: zlib._Decompress, data: bytes) -> Iterator[bytes]:
    while not stream.eof:
        piece = stream.decompress(data, PIECE_BYTES)
        if not piece:
            return
        yield piece
        data = stream.unconsumed_tail


def _slices(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))
