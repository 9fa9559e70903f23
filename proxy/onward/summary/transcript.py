"""Writes a part of a history as plain text, in a bounded number of chunks that each fit the summariser's window.

Nothing that the summary replaces is cut while the chunks have space, and a long text goes on in the next chunk. When
they are full, tool output is cut first. Prose is cut only if it would not fit by itself. Either kind loses the middles
of its longest texts, and then its oldest texts.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from onward.analysis.dating import DATE_LINE_PREFIX, own_timestamp
from onward.analysis.quoting import redacted_ends, redacted_part_ends
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.truncation import equal_share_cap, keep_ends, keep_start
from onward.analysis.tools.results import irreplaceable_exchanges
from onward.compaction.context import PlanContext
from onward.history.message import Part, PartKind, Role, TokenCounter

# Bounds the requests for one summary, however long the history.
MAX_CHUNKS = 4
# A text is left out rather than cut below this size. Output that the view has already let go gets no more.
MIN_CUT_TOKENS = 375
# The label and the line break of a text.
LABEL_TOKENS = 5
# If the prose cannot all fit anyway, tool output keeps this share, so that the summary can say what the tools found.
OVERFULL_OUTPUT_SHARE = 0.25
# Sizes are estimates until the texts are written. After each overflow, this share of the last capacity is planned for.
RETRY_SHARE = 0.95
# A text goes on in the next chunk only if so much of it fits in this one.
MIN_PIECE_TOKENS = 50

OMISSION_NOTICE = "[Some older steps are left out here.]"
CONTINUATION_LABEL = "(continued) "

_UP_TO_LAST_SENTENCE_END = re.compile(r".*(?:[.!?]\s|[\n。！？।။។])", re.S)


class _TextKind(Enum):
    PROSE = auto()
    IRREPLACEABLE_OUTPUT = auto()
    OTHER_OUTPUT = auto()


@dataclass(frozen=True, slots=True, eq=False)
class _TranscriptEntry:
    """One text of the transcript. It is read only if it is shown, since most of a huge history is not.

    Attributes:
        kind: Decides how early the text is cut.
        template: The text's label, with `{}` for the text.
        read: Returns the text without secrets.
        text_tokens: About the size of the whole text.
        max_tokens: The most of the text that is worth showing.
    """

    kind: _TextKind
    template: str
    read: Callable[[], str]
    text_tokens: int
    max_tokens: int

    def write(self, max_tokens: int) -> str:
        text = self.read()
        if max_tokens < self.text_tokens:
            text = keep_ends(text, len(text) * max_tokens // self.text_tokens)
        return escape_control_tags(self.template.replace("{}", text, 1))


def split_transcript(
    context: PlanContext, start: int, end: int, chunk_tokens: int, single_chunk_tokens: int = 0
) -> list[str]:
    """Return `messages[start:end]` as text, in chunks of up to `chunk_tokens`.

    If all of the text fits `single_chunk_tokens`, it comes as one chunk.
    """
    entries = list(_list_entries(context, start, end))
    if _total_tokens(entries) <= single_chunk_tokens:
        text = "\n".join(entry.write(entry.max_tokens) for entry in entries)
        if context.count_tokens(text) <= single_chunk_tokens:
            return [text]

    capacity = MAX_CHUNKS * chunk_tokens
    while True:
        limits = _allot_tokens(entries, capacity)
        texts = [entry.write(limits[entry]) for entry in entries if entry in limits]
        if len(limits) < len(entries):
            texts.insert(0, OMISSION_NOTICE)
        chunks = _pack(texts, chunk_tokens, context.count_tokens)
        if len(chunks) <= MAX_CHUNKS:
            return chunks
        capacity = int(RETRY_SHARE * min(capacity, _total_tokens(entries)) * MAX_CHUNKS / (len(chunks) - 1))


def _list_entries(context: PlanContext, start: int, end: int) -> Iterator[_TranscriptEntry]:
    analysis = context.analysis
    irreplaceable = {
        (exchange.result_index, part_index)
        for exchange in irreplaceable_exchanges(analysis, start, end)
        for part_index in exchange.result_parts
    }

    def prose(template: str, text: str) -> _TranscriptEntry:
        tokens = context.count_tokens(text)
        return _TranscriptEntry(_TextKind.PROSE, template, partial(redacted_ends, text), tokens, tokens)

    for index in range(start, end):
        message = analysis.history.messages[index]
        provenance = analysis.provenance[index]
        if message.role is Role.SYSTEM and (timestamp := own_timestamp(message)):
            yield prose(f"{DATE_LINE_PREFIX} {{}}", timestamp)
        for part_index, part in enumerate(message.parts):
            kind = _TextKind.OTHER_OUTPUT
            read = partial(redacted_part_ends, message, part_index)
            if part.kind is PartKind.TOOL_CALL:
                template = f"(The assistant called {part.name}: {{}})"
                read = partial(redacted_ends, part.text)
            elif part.label:
                template = "{}"
                kind = _TextKind.IRREPLACEABLE_OUTPUT
            elif part.is_reasoning_summary:
                template = "(The assistant thought: {})"
            elif part_index in provenance.outputs:
                template = "Result: {}"
                if (index, part_index) in irreplaceable:
                    kind = _TextKind.IRREPLACEABLE_OUTPUT
            elif part.kind is PartKind.TEXT and message.role is Role.ASSISTANT and part.text:
                template = "Assistant: {}"
                kind = _TextKind.PROSE
            else:
                continue
            tokens = _count_text_tokens(part, context.count_tokens)
            is_let_go = kind is _TextKind.OTHER_OUTPUT and not context.checkpoint.shows_unchanged(index, [part_index])
            yield _TranscriptEntry(kind, template, read, tokens, min(tokens, MIN_CUT_TOKENS) if is_let_go else tokens)
        if provenance.user_text:
            yield prose("User: {}", provenance.user_text)


def _count_text_tokens(part: Part, count_tokens: TokenCounter) -> int:
    """Return the tokens of a part's text. The size of some parts also covers pixels or encrypted content."""
    if part.kind in (PartKind.TEXT, PartKind.TOOL_CALL) and not part.is_hosted:
        return part.tokens
    return count_tokens(part.readable_text)


def _total_tokens(entries: Sequence[_TranscriptEntry], cap: int | None = None) -> int:
    return sum(min(entry.max_tokens, cap or entry.max_tokens) + LABEL_TOKENS for entry in entries)


def _allot_tokens(entries: Sequence[_TranscriptEntry], capacity: int) -> dict[_TranscriptEntry, int]:
    """Return the tokens that each entry gets. An entry that is left out has no key."""
    prose = [entry for entry in entries if entry.kind is _TextKind.PROSE]
    outputs = [entry for entry in entries if entry.kind is not _TextKind.PROSE]
    output_capacity = capacity - _total_tokens(prose)
    if output_capacity < 0:
        output_capacity = min(int(OVERFULL_OUTPUT_SHARE * capacity), _total_tokens(outputs, MIN_CUT_TOKENS))
    limits = _share_equally(prose, capacity - output_capacity)
    if _total_tokens(outputs, MIN_CUT_TOKENS) > output_capacity:
        return limits | _share_equally(outputs, output_capacity)

    # Output that could be had again is cut before output that could not.
    irreplaceable = [entry for entry in outputs if entry.kind is _TextKind.IRREPLACEABLE_OUTPUT]
    others = [entry for entry in outputs if entry.kind is _TextKind.OTHER_OUTPUT]
    others_capacity = max(output_capacity - _total_tokens(irreplaceable), _total_tokens(others, MIN_CUT_TOKENS))
    limits |= _share_equally(irreplaceable, output_capacity - others_capacity)
    return limits | _share_equally(others, others_capacity)


def _share_equally(entries: Sequence[_TranscriptEntry], capacity: int) -> dict[_TranscriptEntry, int]:
    """Cut the longest entries to one size, and leave out the oldest if that size would be too small."""
    kept: list[_TranscriptEntry] = []
    free_tokens = capacity
    for entry in reversed(entries):
        free_tokens -= _total_tokens([entry], MIN_CUT_TOKENS)
        if free_tokens < 0:
            # In tiny chunks, the newest entry still gets what there is.
            if not kept and capacity > MIN_PIECE_TOKENS:
                kept.append(entry)
            break
        kept.append(entry)
    cap = equal_share_cap([entry.max_tokens for entry in kept], capacity - LABEL_TOKENS * len(kept))
    return {entry: min(entry.max_tokens, cap) for entry in kept}


def _pack(texts: Sequence[str], chunk_tokens: int, count_tokens: TokenCounter) -> list[str]:
    """Fill chunks with the texts in order. A text that overflows a chunk is divided at the end of a sentence."""
    chunks: list[list[str]] = [[]]
    free_tokens = chunk_tokens
    for text in texts:
        while (tokens := count_tokens(text) + 1) > free_tokens:
            if free_tokens >= MIN_PIECE_TOKENS:
                piece = keep_start(text, free_tokens - 1, count_tokens)
                if whole_sentences := _UP_TO_LAST_SENTENCE_END.match(piece, len(piece) // 2):
                    piece = piece[: whole_sentences.end()]
                chunks[-1].append(piece)
                text = CONTINUATION_LABEL + text[len(piece) :]
            chunks.append([])
            free_tokens = chunk_tokens
        chunks[-1].append(text)
        free_tokens -= tokens
    return ["\n".join(chunk) for chunk in chunks]
