"""Tells the messages that say something from pleasantries and repeats, for a handoff that cannot hold them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.text.repetition import find_repeats
from onward.analysis.text.timestamps import mask_times
from onward.compaction.recall.terms import count_words, extract_query_terms
from onward.history.memo import memoize

# A text with this many words of its own says enough. More would only favour long texts.
ENOUGH_INFORMATION = 4
# A text without any such word is still worth this much.
MIN_INFORMATION = 0.25
# A longer text is no pleasantry, and is not read.
MAX_SCORED_CHARACTERS = 500
# Repeats are collapsed if there are more than this, or if they would take more than this share of their section.
MAX_LISTED_REPEATS = 100
MAX_REPEATS_SHARE = 0.25


def score_information(texts: Iterable[str]) -> dict[str, float]:
    """Return how much each distinct text says that the others do not, up to 1.

    A word that is in no other text counts fully, a word that many share counts for little, and a stop word not at all.
    """
    scores = dict.fromkeys(texts, 1.0)
    short_texts = [text for text in scores if len(text) <= MAX_SCORED_CHARACTERS]
    terms_by_text = {text: extract_query_terms(mask_times(text)) for text in short_texts}
    text_counts = Counter(term for terms in terms_by_text.values() for term in terms)
    worth = {term: count_words([term]) * count**-0.5 for term, count in text_counts.items()}
    for text, terms in terms_by_text.items():
        information = sum(worth[term] for term in terms)
        scores[text] = min(max(information, MIN_INFORMATION) / ENOUGH_INFORMATION, 1) ** 2
    return scores


def collapse_repeats(
    analysis: AnalyzedHistory, texts: Sequence[str], sizes: Sequence[int], max_tokens: int
) -> dict[int, str | None]:
    """Return, by position, None for each repeat to leave out, and a note for the last repeat, which stands for all.

    `sizes` are the texts' tokens, and `max_tokens` is the space that they have.
    """
    notes: dict[int, str | None] = {}
    for positions in _find_repeats(analysis, tuple(texts)):
        tokens = sum(sizes[position] for position in positions)
        if len(positions) > MAX_LISTED_REPEATS or tokens > MAX_REPEATS_SHARE * max_tokens:
            are_identical = len({texts[position] for position in positions}) == 1
            difference = "" if are_identical else ", but for a clock or a counter"
            notes |= dict.fromkeys(positions)
            notes[positions[-1]] = f"(Said {len(positions)} times{difference}. This is the last.)"
    return notes


@memoize
def _find_repeats(analysis: AnalyzedHistory, texts: tuple[str, ...]) -> list[list[int]]:
    """Cache the repeats on the history, since one compaction sizes its handoff several times."""
    return find_repeats(texts)
