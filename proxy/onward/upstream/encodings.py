"""Decompressing requests and replies in bounded steps, whatever their compression ratio."""

from __future__ import annotations

import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import zstandard

DAMAGE = (zlib.error, zstandard.ZstdError)  # what a decoder raises
PIECE_BYTES = 64 << 10  # of output at a time, so that a caller can let other work run in between
ZLIB_INPUT_BYTES = 16 << 10  # fed at a time, since zlib copies the input that it has not used yet
ZSTD_INPUT_BYTES = 64  # fed at a time: zstandard cannot limit its output, and 4 bytes may expand to 128 KiB
ZSTD_WINDOW_BYTES = 128 << 20  # the most history that a frame may need, as in the zstd library
ZSTD_HTTP_WINDOW_BYTES = 8 << 20  # the same, as HTTP's zstd encoding allows


class Decoder(ABC):
    """Decodes one body incrementally."""

    @abstractmethod
    def decode(self, chunk: bytes) -> Iterator[bytes]:
        """Yield what the chunk decodes to, in non-empty pieces of at most `PIECE_BYTES`. Raises one of `DAMAGE`."""


class _Identity(Decoder):
    def decode(self, chunk: bytes) -> Iterator[bytes]:
        return _slices(chunk, PIECE_BYTES)


class _Gzip(Decoder):
    """Reads one gzip member after another, ignoring the zero padding that may follow each."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)

    def decode(self, chunk: bytes) -> Iterator[bytes]:
        for data in _slices(chunk, ZLIB_INPUT_BYTES):
            while data := data.lstrip(b"\0") if self._member.eof else data:
                if self._member.eof:
                    self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)
                yield from _inflate(self._member, data)
                data = self._member.unused_data


class _Deflate(Decoder):
    """Reads deflate with or without its zlib header, as both are in use."""

    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None
        self._start = b""  # until there are the two bytes that tell the forms apart

    def decode(self, chunk: bytes) -> Iterator[bytes]:
        if self._stream is None:
            chunk = self._start + chunk
            if len(chunk) < 2:
                self._start = chunk
                return
            has_header = chunk[0] & 0x0F == zlib.DEFLATED and int.from_bytes(chunk[:2]) % 31 == 0
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        for data in _slices(chunk, ZLIB_INPUT_BYTES):
            yield from _inflate(self._stream, data)


class _Zstd(Decoder):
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


_DECODERS: dict[str, Callable[[int], Decoder]] = {
    "": lambda _: _Identity(),
    "gzip": lambda _: _Gzip(),
    "deflate": lambda _: _Deflate(),
    "zstd": _Zstd,
}
ENCODINGS = frozenset(_DECODERS)  # the empty name stands for a body that is not encoded


def normalise(content_encoding: str) -> str:
    """Return a Content-Encoding header's value as `ENCODINGS` would spell it."""
    name = content_encoding.lower().removeprefix("x-")
    return "" if name == "identity" else name


def decoder_for(encoding: str, max_window_bytes: int = ZSTD_WINDOW_BYTES) -> Decoder:
    """Return a new decoder for one of `ENCODINGS`."""
    return _DECODERS[encoding](max_window_bytes)


def decode(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Return at most the first `max_bytes` of a decoded body. Raises one of `DAMAGE`."""
    output = io.BytesIO()  # gives up its bytes without a copy
    for piece in decoder_for(encoding).decode(body):
        output.write(piece[: max_bytes - output.tell()])
        if output.tell() == max_bytes:
            break
    return output.getvalue()


def _inflate(stream: zlib._Decompress, data: bytes) -> Iterator[bytes]:
    while not stream.eof and (piece := stream.decompress(data, PIECE_BYTES)):
        yield piece
        data = stream.unconsumed_tail


def _slices(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))
