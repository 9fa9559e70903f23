"""Repeatable content of a chosen size: prose, summaries and images."""

from __future__ import annotations

import base64
import functools
import random
import re
import struct
import zlib

from tests.support.wire import BYTES_PER_TOKEN

# Short, common words, so that real tokenizers also find about four bytes in a token.
_VOCABULARY = """
add age air all and any arm ask bad bag bar bed big bit box bug but buy can cap car cat cup cut day did dog dry due
ear eat end eye far few fit fix fly for fun gap get had has hat her hit hot how ice its job key lay leg let lie log
lot low map may mix net new not now odd off oil old one our out own pay pen put raw red row run saw say sea see set
sky sum sun tab tag tea ten the tie tip too top try two use van war was way web who why win yes yet zip an as at be
by do go if in is it no of on or so to up we
"""
_WORDS = _VOCABULARY.split()
_SECTIONS = (
    "Requests and intent", "Technical concepts", "Files and code", "Errors and fixes", "Progress",
    "User messages", "Pending tasks", "Current work", "Next step",
)  # fmt: skip


def prose(tokens: int, seed: object = 0) -> str:
    """Lines of words that do not repeat, about `tokens` long. Each seed gives another text."""
    return _prose(tokens, str(seed))


@functools.lru_cache(maxsize=4096)  # most tests ask for the same steps
def _prose(tokens: int, seed: str) -> str:
    dice = random.Random(seed)
    lines = [" ".join(dice.choices(_WORDS, k=14)).capitalize() + "." for _ in range(tokens // 10 + 1)]
    return "\n".join(lines)[: tokens * BYTES_PER_TOKEN].strip()


def summary(number: int, tokens: int) -> str:
    """A well-formed summary of at most about `tokens`, marked SUMMARY-`number`."""
    each = max(2, (tokens - 60) // len(_SECTIONS))
    texts = [prose(each, (number, title)).replace("\n", " ") for title in _SECTIONS]
    texts[0] = f"SUMMARY-{number}. {texts[0]}"
    lines = [f"{n}. {title}: {text}" for n, (title, text) in enumerate(zip(_SECTIONS, texts, strict=True), 1)]
    return "\n".join(["<summary>", *lines, "</summary>"])


def summary_numbers(text: str) -> set[int]:
    """Which summaries `text` holds."""
    return {int(number) for number in re.findall(r"SUMMARY-(\d+)", text)}


def png(width: int = 768, height: int = 768, *, seed: object = 0, padding: int = 0) -> str:
    """A valid black PNG in base64. `padding` bytes of noise make it larger, and each seed makes it distinct."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    chunks = [
        chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)),
        chunk(b"noIs", random.Random(str(seed)).randbytes(8 + padding)),
        chunk(b"IDAT", zlib.compress(bytes((width + 1) * height))),
        chunk(b"IEND", b""),
    ]
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode()
