"""An in-memory full-text index of one thread's history, which grows with that history.

Each text is cut into *passages* of a few sentences, and each passage is one row of an SQLite FTS5 table, which stems
and ranks them. The table stores no text, since the history has it.
"""

from __future__ import annotations

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from onward.agents import MERGED_PROFILE
from onward.agents.profile import search_any
from onward.analysis.quoting import quotable_text, redacted_part
from onward.compaction.recall.terms import ABUGIDA_MARKS, format_term, prepare_for_index
from onward.history.history import History
from onward.history.message import Message, Part, PartKind

# A passage is about a paragraph, or a dozen lines of code.
MAX_PASSAGE_CHARACTERS = 500
# In scripts such as Lao, where a character can take two tokens, passages are shorter so that several fit an answer.
MAX_PASSAGE_TOKENS = 300
MIN_PASSAGE_CHARACTERS = 100
# So much at each end of a text is always indexed. The middle of a longer text waits until the model itself searches.
EAGERLY_INDEXED_CHARACTERS = 250_000
# So many rows are prepared at once.
INSERT_BATCH_ROWS = 2000
# The measured memory of an empty index, and of each passage.
EMPTY_INDEX_BYTES = 100_000
PASSAGE_BYTES = 450
# A word counts this many times as much in what someone said, so that a hundred reads of files cannot crowd it out.
SPOKEN_TEXT_WEIGHT = 4.0

_MARKERS = MERGED_PROFILE.markers
# A tag at the start of a line. A pattern that began with `^` would be tried at every character, and not only at a `<`.
_NOTICE_TAG = re.compile(rf"<(?<![^\n]<)({'|'.join((*_MARKERS.reminder_tags, *_MARKERS.standing_tags))})>")
# A passage ends with the last line that it can hold, or else the last sentence, or else the last word.
_PASSAGE_ENDS = (
    re.compile(r".*\n", re.S),
    re.compile(r".*(?:[.!?]\s|[。！？।။។]|\\n)", re.S),
    re.compile(r".*\s", re.S),
)

# A row's id, and its text in the column for what someone said or in the column for everything else.
_Row = tuple[int, str, str]


class IndexedPassage(NamedTuple):
    """The characters from `start` up to `end` of one part of a message."""

    message_index: int
    part_index: int
    start: int
    end: int

    def redacted_text(self, history: History) -> str:
        """Return the passage's text without secrets."""
        return redacted_part(history.messages[self.message_index], self.part_index, self.start, self.end)


class SearchIndex:
    """The full-text index of one history.

    Attributes:
        lock: Hold this while using the index, since a session's calls are planned in different worker threads.
        passages: The passages by row id. The ids count up in the order of the history.
        size: About the bytes of memory that the index takes.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.passages: dict[int, IndexedPassage] = {}
        self.size = 0
        # For each indexed message, the prefix hash of the history up to and including it.
        self._prefix_hashes: list[bytes] = []
        # The rows from the middles of huge texts, which are not searchable yet.
        self._deferred_rows: list[int] = []
        self._last_row = 0
        self._connection: sqlite3.Connection | None = None

    def update(self, history: History, include_deferred: bool) -> None:
        """Index what is new in a history. With `include_deferred`, that includes the middles of huge texts."""
        if not self._is_prefix_of(history):
            self._rewind(history)
        rows = self._add_new_messages(history)
        if include_deferred:
            rows = chain(rows, self._take_deferred_rows(history))
        with self._connect() as database:
            while batch := list(islice(rows, INSERT_BATCH_ROWS)):
                database.executemany("INSERT INTO texts (rowid, spoken, other) VALUES (?, ?, ?)", batch)
        self.size = EMPTY_INDEX_BYTES + PASSAGE_BYTES * len(self.passages)

    def rank(self, terms: list[str], max_rows: int) -> dict[int, float]:
        """Return the rows that hold any of the terms with their BM25 scores, best first. Of equals, the newest wins."""
        if not terms:
            return {}
        statement = "SELECT rowid, -bm25(texts, ?, 1) FROM texts WHERE texts MATCH ? ORDER BY 2 DESC, 1 DESC LIMIT ?"
        any_term = " OR ".join(map(format_term, terms))
        scores = self._connect().execute(statement, (SPOKEN_TEXT_WEIGHT, any_term, max_rows))
        return {row: score for row, score in scores if row in self.passages}

    def count_matching_terms(self, row: int, terms: list[str]) -> int:
        """Return how many of the terms a row holds."""
        statement = "SELECT 1 FROM texts WHERE texts MATCH ? AND rowid = ?"
        database = self._connect()
        return sum(database.execute(statement, (format_term(term), row)).fetchone() is not None for term in terms)

    def _connect(self) -> sqlite3.Connection:
        """Return the database. It is created on first use, since most histories are never searched."""
        if self._connection is None:
            self._connection = sqlite3.connect(":memory:", check_same_thread=False)
            weakref.finalize(self, self._connection.close)
            tokenizer = f"porter unicode61 tokenchars '{ABUGIDA_MARKS}'"
            self._connection.execute(
                f"CREATE VIRTUAL TABLE texts USING fts5(spoken, other, content='', tokenize=\"{tokenizer}\")"
            )
        return self._connection

    def _is_prefix_of(self, history: History) -> bool:
        return not self._prefix_hashes or history.begins_with(len(self._prefix_hashes), self._prefix_hashes[-1])

    def _add_new_messages(self, history: History) -> Iterator[_Row]:
        """Register the passages of the messages that are not indexed yet, and yield the rows to insert for them."""
        for index in range(len(self._prefix_hashes), len(history)):
            message = history.messages[index]
            for part_index, part in enumerate(message.parts):
                text = quotable_text(part)
                for start, end in _cut_into_passages(text, _passage_characters(part)):
                    self._last_row += 1
                    self.passages[self._last_row] = IndexedPassage(index, part_index, start, end)
                    if EAGERLY_INDEXED_CHARACTERS < start < len(text) - EAGERLY_INDEXED_CHARACTERS:
                        self._deferred_rows.append(self._last_row)
                    else:
                        yield _make_row(self._last_row, message, part, text[start:end])
            self._prefix_hashes.append(history.prefix_hashes[index + 1])

    def _take_deferred_rows(self, history: History) -> Iterator[_Row]:
        rows = [row for row in self._deferred_rows if row in self.passages]
        self._deferred_rows = []
        for row in rows:
            passage = self.passages[row]
            text = quotable_text(history.part_at((passage.message_index, passage.part_index)))
            yield row, "", prepare_for_index(text[passage.start : passage.end])

    def _rewind(self, history: History) -> None:
        """Forget the messages that a history no longer has.

        FTS5 cannot delete a row without its text, so such rows stay in the table and are ignored. Once they are the
        majority, the index starts afresh.
        """
        while not self._is_prefix_of(history):
            self._prefix_hashes.pop()
        kept_count = len(self._prefix_hashes)
        self.passages = {row: passage for row, passage in self.passages.items() if passage.message_index < kept_count}
        if 2 * len(self.passages) < self._last_row:
            self._connect().execute("INSERT INTO texts (texts) VALUES ('delete-all')")
            self.passages = {}
            self._prefix_hashes = []
            self._deferred_rows = []
            self._last_row = 0


def _make_row(row: int, message: Message, part: Part, text: str) -> _Row:
    if message.speaker:  # People ask what someone said by that person's name.
        text = f"{message.speaker} {text}"
    if part.kind is PartKind.TEXT and part.call_id is None:
        return row, prepare_for_index(text), ""
    return row, "", prepare_for_index(text)


def _passage_characters(part: Part) -> int:
    if part.text.isascii() or not part.tokens:
        return MAX_PASSAGE_CHARACTERS
    characters = MAX_PASSAGE_TOKENS * len(part.text) // part.tokens
    return min(max(characters, MIN_PASSAGE_CHARACTERS), MAX_PASSAGE_CHARACTERS)


def _cut_into_passages(text: str, max_characters: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each passage of a text."""
    for start, stretch_end in _stretches_between_notices(text):
        while stretch_end - start > max_characters:
            end = _find_passage_end(text, start, max_characters)
            yield start, end
            start = end
        if start < stretch_end:
            yield start, stretch_end


def _find_passage_end(text: str, start: int, max_characters: int) -> int:
    latest_end = start + max_characters
    for pattern in _PASSAGE_ENDS:
        if match := pattern.match(text, start + max_characters // 2, latest_end):
            return match.end()
    return latest_end


def _stretches_between_notices(text: str) -> Iterator[tuple[int, int]]:
    """Yield the stretches of a text outside a harness's notices, which recur often and would match many queries.

    A notice that brings a file or a person's words is not skipped.
    """
    content_markers = (*_MARKERS.attached_files, *_MARKERS.relayed_user_text)
    stretch_start = 0
    search_start = 0
    while opening_tag := _NOTICE_TAG.search(text, search_start):
        closing_tag = f"</{opening_tag[1]}>"
        closing_start = text.find(closing_tag, opening_tag.end())
        if closing_start < 0:
            break
        search_start = closing_start + len(closing_tag)
        if not search_any(content_markers, text[opening_tag.end() : opening_tag.end() + MAX_PASSAGE_CHARACTERS]):
            yield stretch_start, opening_tag.start()
            stretch_start = search_start
    yield stretch_start, len(text)
