"""A full-text index of one conversation, in memory, which grows with it.

SQLite's FTS5 stems and ranks. A text is indexed as passages of a few sentences. Before that, an identifier is given
its split form too, and scripts without spaces become overlapping pairs of characters.
"""

from __future__ import annotations

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from onward.agents import MERGED_PROFILE
from onward.agents.profile import search_any
from onward.analysis.quoting import masked, text_of
from onward.compaction.recall.terms import searchable
from onward.history.history import History
from onward.history.message import Message, Part, PartKind

PASSAGE_CHARS = 500  # a paragraph, or a dozen lines of code
EAGER_CHARS = 250_000  # at each end of a text; the middle of a longer one is indexed only when the model searches
BATCH_ROWS = 2000  # that are prepared at once
EMPTY_BYTES, PASSAGE_BYTES = 100_000, 450  # of memory, as measured
SAID = 4.0  # how much more a word counts in what someone said, so that a hundred reads cannot crowd it out
_NOTICE = re.compile(
    rf"^<({'|'.join((*MERGED_PROFILE.markers.reminder_tags, *MERGED_PROFILE.markers.standing_tags))})>", re.M
)
_EDGES = (re.compile(r".*\n", re.S), re.compile(r".*(?:[.!?]\s|[。！？]|\\n)", re.S), re.compile(r".*\s", re.S))


@dataclass(frozen=True, slots=True)
class Passage:
    index: int  # of its message
    part: int
    start: int
    end: int


class SearchIndex:
    """Hold `lock` while using it: calls of one conversation are planned in different threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.passages: dict[int, Passage] = {}  # by row, which counts up in the order of the conversation
        self._links: list[bytes] = []  # of each message that is indexed
        self._deferred: list[int] = []  # rows that are not searchable yet
        self._rows = 0
        self._connection: sqlite3.Connection | None = None
        self.size = 0  # about the bytes that it takes

    @property
    def _database(self) -> sqlite3.Connection:
        """Most conversations are never searched."""
        if self._connection is None:
            self._connection = sqlite3.connect(":memory:", check_same_thread=False)
            weakref.finalize(self, self._connection.close)
            self._connection.execute(
                "CREATE VIRTUAL TABLE texts USING fts5(said, other, content='', tokenize='porter unicode61')"
            )
        return self._connection

    def follow(self, history: History, thoroughly: bool) -> None:
        """Indexes what is new. With `thoroughly`, that includes the middles of huge texts."""
        if self._links and not history.begins_with(len(self._links), self._links[-1]):
            self._rewind(history)
        with self._database as database:
            rows = chain(self._new_rows(history), self._late_rows(history) if thoroughly else ())
            while batch := list(islice(rows, BATCH_ROWS)):
                database.executemany("INSERT INTO texts (rowid, said, other) VALUES (?, ?, ?)", batch)
        self.size = EMPTY_BYTES + PASSAGE_BYTES * len(self.passages)

    def _new_rows(self, history: History) -> Iterator[tuple[int, str, str]]:
        for index in range(len(self._links), len(history)):
            for number, part in enumerate(history.messages[index].parts):
                text = text_of(part)
                for start, end in (span for stretch in _without_notices(text) for span in _spans(text, *stretch)):
                    self._rows += 1
                    self.passages[self._rows] = Passage(index, number, start, end)
                    if EAGER_CHARS < start < len(text) - EAGER_CHARS:
                        self._deferred.append(self._rows)
                    else:
                        yield self._rows, *_indexed(history.messages[index], part, text[start:end])
            self._links.append(history.prefix_hashes[index + 1])

    def _late_rows(self, history: History) -> Iterator[tuple[int, str, str]]:
        late, self._deferred = [row for row in self._deferred if row in self.passages], []
        yield from ((row, "", searchable(_raw_text(history, self.passages[row]))) for row in late)

    def _rewind(self, history: History) -> None:
        """Rows cannot be deleted without their text, so they are only disowned, until most are and it starts afresh."""
        while self._links and not history.begins_with(len(self._links), self._links[-1]):
            self._links.pop()
        self.passages = {row: each for row, each in self.passages.items() if each.index < len(self._links)}
        if 2 * len(self.passages) < self._rows:
            self._database.execute("INSERT INTO texts (texts) VALUES ('delete-all')")
            self.passages, self._links, self._deferred, self._rows = {}, [], [], 0

    def ranked(self, words: list[str], most: int) -> dict[int, float]:
        """The rows that hold any of `words` with their BM25 scores, best first; of equals, the newest."""
        query = "SELECT rowid, -bm25(texts, ?, 1) FROM texts WHERE texts MATCH ? ORDER BY 2 DESC, 1 DESC LIMIT ?"
        found = self._database.execute(query, (SAID, " OR ".join(f'"{word}"' for word in words), most))
        return {row: score for row, score in found if row in self.passages}

    def holds(self, row: int, word: str) -> bool:
        query = "SELECT 1 FROM texts WHERE texts MATCH ? AND rowid = ?"
        return self._database.execute(query, (f'"{word}"', row)).fetchone() is not None


def passage_text(history: History, passage: Passage) -> str:
    return masked(history.messages[passage.index], passage.part, passage.start, passage.end)


def _raw_text(history: History, passage: Passage) -> str:
    return text_of(history.messages[passage.index].parts[passage.part])[passage.start : passage.end]


def _indexed(message: Message, part: Part, text: str) -> tuple[str, str]:
    """As something said, or as anything else. People ask what someone said by their name."""
    terms = searchable(f"{message.speaker} {text}" if message.speaker else text)
    return (terms, "") if part.kind is PartKind.TEXT and part.call_id is None else ("", terms)


def _without_notices(text: str) -> Iterator[tuple[int, int]]:
    """A harness repeats its notices, and they match many words. One that brings a file or a person's words stays."""
    start = at = 0
    while (opener := _NOTICE.search(text, at)) and (end := text.find(f"</{opener[1]}>", opener.end())) >= 0:
        at = end + len(opener[0]) + 1
        if not search_any(
            (*MERGED_PROFILE.markers.attached_files, *MERGED_PROFILE.markers.relayed_user_text),
            text[opener.end() : opener.end() + PASSAGE_CHARS],
        ):
            yield start, opener.start()
            start = at
    yield start, len(text)


def _spans(text: str, start: int, last: int) -> Iterator[tuple[int, int]]:
    """Cuts at the end of a line if it can, else of a sentence, else of a word."""
    while start < last:
        end = start + PASSAGE_CHARS
        if end < last:
            edges = (edge.match(text, start + PASSAGE_CHARS // 2, end) for edge in _EDGES)
            end = next((found.end() for found in edges if found), end)
        yield start, min(end, last)
        start = end
