"""Memory across sessions: passages of one session's summaries that another session can recall.

Sessions of one scope share memories by naming the same *bank* in the header X-Onward-Memory. Each thread's latest
summary is split into short passages, which are stored under a hash of the scope and the bank (the column `shelf`).
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator

from onward.compaction.recall.search import find_best_texts
from onward.core.records import SessionIdentity
from onward.store.backends.base import Statement
from onward.store.models import hash_names
from onward.store.sql_store import SqlStore

MAX_RECALLED_PASSAGES = 3
MAX_SEARCHED_PASSAGES = 20_000  # The newest passages of a bank, which cover the summaries of about a thousand threads.
MAX_PASSAGE_CHARACTERS = 700  # A single sentence or line may be longer.

# A section begins at a numbered heading, such as "## 3." or "**4)", or after a blank line.
_SECTION_BOUNDARY = re.compile(r"\n(?=[#* ]{0,6}\d{1,2}[.)、])|\n\n")
_SENTENCE_BOUNDARY = re.compile(r"(?<=\n)|(?<=\. )|(?<=。)")


def memory_statements(
    store: SqlStore, identity: SessionIdentity, bank: str, thread_id: str, summary: str
) -> list[Statement]:
    """Return the statements that store a summary as a thread's memories.

    They replace the thread's earlier memories, since each summary carries the previous summary forward.
    """
    key = identity.key
    bank_key = hash_names(identity.scope, bank)
    rows = [
        (key, bank_key, thread_id, store.encrypt_record(passage, "memory", key, bank_key))
        for passage in _split_into_passages(summary)
    ]
    delete = "DELETE FROM onward_memories WHERE session = ? AND shelf = ? AND conversation = ?"
    insert = "INSERT INTO onward_memories (session, shelf, conversation, text) VALUES (?, ?, ?, ?)"
    return [(delete, [(key, bank_key, thread_id)]), (insert, rows)]


async def find_memories(store: SqlStore, identity: SessionIdentity, bank: str, request: str) -> tuple[str, ...]:
    """Return the passages from the bank's other sessions that best match the user's request, best first."""
    bank_key = hash_names(identity.scope, bank)
    query = "SELECT session, text FROM onward_memories WHERE shelf = ? AND session <> ? ORDER BY number DESC LIMIT ?"
    rows = await store.fetch(query, bank_key, identity.key, MAX_SEARCHED_PASSAGES)

    def search() -> tuple[str, ...]:
        passages = [store.read_record(text, str, "memory", key, bank_key) for key, text in rows]
        return tuple(find_best_texts(passages, request, MAX_RECALLED_PASSAGES))

    return await asyncio.to_thread(search)


def _split_into_passages(summary: str) -> list[str]:
    passages = []
    for section in _SECTION_BOUNDARY.split(summary):
        passages += [passage.strip() for passage in _split_section(section)]
    return [passage for passage in passages if passage]


def _split_section(section: str) -> Iterator[str]:
    """Yield runs of whole sentences, each as long as the limit allows."""
    passage = ""
    for sentence in _SENTENCE_BOUNDARY.split(section):
        if passage and len(passage) + len(sentence) > MAX_PASSAGE_CHARACTERS:
            yield passage
            passage = ""
        passage += sentence
    yield passage
