"""Memory across sessions: the sections of each conversation's latest summary, kept by scope and bank."""

from __future__ import annotations

import asyncio
import re

from onward.compaction.recall.search import find_best_texts
from onward.core.records import SessionIdentity
from onward.store.backends.base import Statement
from onward.store.models import hash_names
from onward.store.sql_store import SqlStore

MOST = 3
SEARCHED = 20_000  # the newest passages of a bank: the summaries of some thousand conversations
PASSAGE_CHARACTERS = 700
_SECTION = re.compile(r"\n(?=[#* ]{0,6}\d{1,2}[.)、])|\n\n")


def memory_statements(
    store: SqlStore, identity: SessionIdentity, bank: str, conversation: str, summary: str
) -> list[Statement]:
    """Replaces the conversation's entries, since each summary carries the one before it forward."""
    owner = (identity.key, hash_names(identity.scope, bank), conversation)
    rows = [(*owner, store.encrypt_record(passage, "memory", *owner[:2])) for passage in _passages(summary)]
    return [
        ("DELETE FROM onward_memories WHERE session = ? AND shelf = ? AND conversation = ?", [owner]),
        ("INSERT INTO onward_memories (session, shelf, conversation, text) VALUES (?, ?, ?, ?)", rows),
    ]


async def find_memories(store: SqlStore, identity: SessionIdentity, bank: str, request: str) -> tuple[str, ...]:
    query = (
        "SELECT text, session, shelf FROM onward_memories WHERE shelf = ? AND session <> ? ORDER BY number DESC LIMIT ?"
    )
    rows = await store.fetch(query, hash_names(identity.scope, bank), identity.key, SEARCHED)
    return tuple(
        await asyncio.to_thread(
            lambda: find_best_texts(
                [store.read_record(text, str, "memory", *place) for text, *place in rows], request, MOST
            )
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
