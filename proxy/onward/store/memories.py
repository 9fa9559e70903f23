"""Memory across sessions: the sections of each conversation's latest summary, indexed by scope and bank."""

from __future__ import annotations

import re

from onward.recall.terms import terms
from onward.store.database import Statement
from onward.store.records import Identity, encode
from onward.store.store import Store, subject_of

MOST = 3
CANDIDATES = 30
QUERY_TERMS = 48
PASSAGE_CHARACTERS = 700
_SECTION = re.compile(r"\n(?=[#* ]{0,6}\d{1,2}[.)、])|\n\n")


def indexing(identity: Identity, bank: str, conversation: str, summary: str) -> list[Statement]:
    """Replaces the conversation's entries, since each summary carries the one before it forward."""
    owner = (identity.key, subject_of(identity.scope, bank), conversation)
    rows = [(*owner, encode(passage), " ".join(terms(passage))) for passage in _passages(summary)]
    return [
        ("DELETE FROM onward_memories WHERE session = ? AND shelf = ? AND conversation = ?", [owner]),
        ("INSERT INTO onward_memories (session, shelf, conversation, text, terms) VALUES (?, ?, ?, ?, ?)", rows),
    ]


async def matching(store: Store, identity: Identity, bank: str, request: str) -> tuple[str, ...]:
    """One shared word is a coincidence, unless the request has hardly any others."""
    wanted = list(dict.fromkeys(terms(request[:4000])))[:QUERY_TERMS]
    if not wanted:
        return ()
    rows = await store.search(subject_of(identity.scope, bank), identity.key, wanted, CANDIDATES)
    needed = 1 if len(wanted) <= 3 else 2
    texts = (text for text, held in rows if len(set(held.split()).intersection(wanted)) >= needed)
    return tuple(store.decoded(text, str) for text in list(dict.fromkeys(texts))[:MOST])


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
