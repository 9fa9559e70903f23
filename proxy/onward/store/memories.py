"""Memory across sessions: the sections of each conversation's latest summary, kept by scope and bank."""

from __future__ import annotations

import asyncio
import re

from onward.recall.search import best_of
from onward.store.database import Statement
from onward.store.records import Identity
from onward.store.store import Store, subject_of

MOST = 3
SEARCHED = 20_000  # the newest passages of a bank: the summaries of some thousand conversations
PASSAGE_CHARACTERS = 700
_SECTION = re.compile(r"\n(?=[#* ]{0,6}\d{1,2}[.)、])|\n\n")


def keeping(store: Store, identity: Identity, bank: str, conversation: str, summary: str) -> list[Statement]:
    """Replaces the conversation's entries, since each summary carries the one before it forward."""
    owner = (identity.key, subject_of(identity.scope, bank), conversation)
    rows = [(*owner, store.sealed(passage, "memory", *owner[:2])) for passage in _passages(summary)]
    return [
        ("DELETE FROM onward_memories WHERE session = ? AND shelf = ? AND conversation = ?", [owner]),
        ("INSERT INTO onward_memories (session, shelf, conversation, text) VALUES (?, ?, ?, ?)", rows),
    ]


async def matching(store: Store, identity: Identity, bank: str, request: str) -> tuple[str, ...]:
    query = (
        "SELECT text, session, shelf FROM onward_memories WHERE shelf = ? AND session <> ? ORDER BY number DESC LIMIT ?"
    )
    rows = await store.fetch(query, subject_of(identity.scope, bank), identity.key, SEARCHED)
    return tuple(
        await asyncio.to_thread(
            lambda: best_of([store.decoded(text, str, "memory", *place) for text, *place in rows], request, MOST)
        )
    )


def _passages(summary: str) -> list[str]:
    passages = []
    for section in _SECTION.split(summary):
        passage = ""
        for piece in re.split(r"(?<=\n)|(?<=\. )|(?<=。)", section):
            if passage and len(passage) + len(piece) > PASSAGE_CHARACTERS:
                passages.append(passage)
                passage = ""
            passage += piece
        passages.append(passage)
    return [passage.strip() for passage in passages if passage.strip()]
