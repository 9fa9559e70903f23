"""Decoding in bounded steps."""

import gzip
import random
import zlib

import pytest
import zstandard

from onward.upstream import encodings

TEXT = random.Random(1).randbytes(40_000) + b"a" * 1_000_000
BODIES = {
    "gzip": ("gzip", gzip.compress(TEXT)),
    "gzip members with padding": ("gzip", gzip.compress(TEXT[:9]) + bytes(5) + gzip.compress(TEXT[9:]) + bytes(5)),
    "deflate": ("deflate", zlib.compress(TEXT)),
    "zstd frames": ("zstd", zstandard.compress(TEXT[:9]) + zstandard.compress(TEXT[9:])),
    "none": ("", TEXT),
}


@pytest.mark.parametrize("form", BODIES)
@pytest.mark.parametrize("size", [1, 777, 1 << 30])
def test_a_body_decodes_in_small_pieces_however_it_is_chunked(form, size):
    encoding, body = BODIES[form]
    decoder = encodings.create_decoder(encoding)
    pieces = [piece for start in range(0, len(body), size) for piece in decoder.decode(body[start : start + size])]
    assert b"".join(pieces) == TEXT
    assert all(0 < len(piece) <= encodings.PIECE_BYTES for piece in pieces)


@pytest.mark.parametrize("form", BODIES)
def test_decoding_stops_at_the_limit(form):
    encoding, body = BODIES[form]
    assert encodings.decode_body(body, encoding, 100_001) == TEXT[:100_001]
