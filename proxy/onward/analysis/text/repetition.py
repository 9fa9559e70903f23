"""Finds texts that only repeat a pattern, such as the lines of a log, and leaves such lines out of a text.

The method works in any language and uses no keywords. A word that many of the texts share belongs to a pattern, and a
rare word fills a slot in it. A text is *novel* to the extent that its words are rare and its pattern is its own.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from onward.analysis.text.timestamps import mask_times

# Only the start of each text is compared, since texts that follow one pattern show it from the start.
COMPARED_CHARACTERS = 400
# A word that is in this many texts may belong to a pattern.
MIN_TEXTS_WITH_COMMON_WORD = 5
MIN_WORDS_IN_PATTERN = 2
# So many texts on one pattern are repetitive. A person seldom writes so many rules alike.
MIN_REPETITIVE_TEXTS = 10
# This is the novelty of a text whose every word is in some forty other texts. A text below it is repetitive.
MIN_WORD_NOVELTY = 0.15
# This is the novelty of a line with dozens on its pattern. Such filler is dropped before the lines of a short list.
MAX_FILLER_NOVELTY = 0.01
# A line that occurs more often than this, exactly, is repetitive.
MAX_EXACT_COPIES = 2

# So many texts that differ only in a clock or a counter are repeats of one message, such as a scheduler's heartbeat.
MIN_REPEATS = 10
# So many are surely a program's. Any number that rises through them counts as a counter, even if it skips.
MANY_REPEATS = 50
# A counter rises at this share of its steps. At the others it may have been reset.
MIN_RISING_SHARE = 0.9
# A longer text is not examined for repeats.
MAX_REPEAT_CHARACTERS = 4000

# So much stays at each end of a text even if it repeats, because a text says there what it is and how it ended.
PROTECTED_END_CHARACTERS = 400
# Each end gets a little under half of any spare space, since tokens vary in length.
SPARE_PERCENT_FOR_EACH_END = 45
# A longer line is judged by its sentences, or by the records of its JSON.
MAX_LINE_CHARACTERS = 400

# Limits on the marker that describes a run of dropped lines.
MAX_EXAMPLE_CHARACTERS = 120
MAX_LISTED_PATTERNS = 3
MAX_LISTED_VALUES = 3
MAX_LISTED_VALUE_DIGITS = 12

# A word is one CJK character, or a run of other letters. Numbers are ignored, since in a log they only count up.
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|[^\W\d\u3040-\u9fff\uac00-\ud7af]+")
_NUMBER = re.compile(r"\d+")
_SHORT_NUMBER = re.compile(r"\d{1,18}")
_SENTENCE_OR_RECORD_END = re.compile(r"\\n|[.!?] |。|\},")


class RepetitionScore(NamedTuple):
    """How much a text repeats the others that it was compared with.

    Attributes:
        novelty: 1 if no other text has any of its words, and nearer to 0 the more texts do.
        pattern: The text's common words, with "" in place of each run of rare words.
        is_repetitive: Whether the text adds little to the others.
    """

    novelty: float
    pattern: tuple[str, ...]
    is_repetitive: bool


def score_repetition(texts: Iterable[str]) -> dict[str, RepetitionScore]:
    """Compare texts with each other, and return the score of each distinct text."""
    words_by_text = {text: _WORD.findall(text[:COMPARED_CHARACTERS].casefold()) or [""] for text in texts}
    text_counts = Counter(word for words in words_by_text.values() for word in set(words))
    patterns = {text: _find_pattern(words, text_counts) for text, words in words_by_text.items()}
    pattern_counts = Counter(
        pattern for pattern in patterns.values() if sum(map(bool, pattern)) >= MIN_WORDS_IN_PATTERN
    )
    scores = {}
    for text, words in words_by_text.items():
        texts_on_pattern = max(pattern_counts[patterns[text]], 1)
        novelty = sum(text_counts[word] ** -0.5 for word in words) / len(words) / texts_on_pattern
        is_repetitive = texts_on_pattern >= MIN_REPETITIVE_TEXTS or novelty * texts_on_pattern < MIN_WORD_NOVELTY
        scores[text] = RepetitionScore(novelty, patterns[text], is_repetitive)
    return scores


def _find_pattern(words: list[str], text_counts: Counter[str]) -> tuple[str, ...]:
    common_words = (word if text_counts[word] >= MIN_TEXTS_WITH_COMMON_WORD else "" for word in words)
    return tuple(word for word, _ in groupby(common_words))


def find_repeats(texts: Sequence[str]) -> list[list[int]]:
    """Return the positions of each group of texts that are the same but for a clock or a counter.

    A text that differs in any other number, such as the one report of 3 errors among many of 0, is not of the group.
    """
    numbers_by_pattern: defaultdict[str, dict[int, list[int]]] = defaultdict(dict)
    for position, text in enumerate(texts):
        if len(text) <= MAX_REPEAT_CHARACTERS:
            masked = mask_times(text)
            numbers = [int(number) for number in _SHORT_NUMBER.findall(masked)]
            numbers_by_pattern[_SHORT_NUMBER.sub("0", masked)][position] = numbers

    groups: defaultdict[tuple[object, ...], list[int]] = defaultdict(list)
    for pattern, numbers_by_position in numbers_by_pattern.items():
        varies = [_is_counter(column) for column in zip(*numbers_by_position.values(), strict=True)]
        for position, numbers in numbers_by_position.items():
            others = [number for number, is_counter in zip(numbers, varies, strict=True) if not is_counter]
            groups[pattern, *others].append(position)
    return [positions for positions in groups.values() if len(positions) >= MIN_REPEATS]


def _is_counter(values: Sequence[int]) -> bool:
    rises = Counter(later - earlier for earlier, later in pairwise(values) if later > earlier)
    if not rises or rises.total() < MIN_RISING_SHARE * (len(values) - 1):
        return False
    return len(values) >= MANY_REPEATS or 2 * max(rises.values()) > len(values)


def drop_repetitive_lines(text: str, max_characters: int, *, fill: bool = True, reference: str = "") -> str:
    """Bring a text towards `max_characters` by replacing runs of repetitive lines with a marker. Unique lines stay.

    With `fill`, space that the unique lines leave is given to repetitive lines at the two ends. Each marker names
    `reference`, by which the model can recall the whole text.
    """
    lines = list(_split_lines(text))
    scores = score_repetition(lines)
    copies = Counter(lines)
    is_repetitive = [scores[line].is_repetitive or copies[line] > MAX_EXACT_COPIES for line in lines]
    is_filler = [
        repeats and scores[line].novelty / copies[line] < MAX_FILLER_NOVELTY
        for line, repeats in zip(lines, is_repetitive, strict=True)
    ]

    def replace_run(run: list[str]) -> str:
        return _shorten_run(run, reference)

    # Drop only the filler if that is enough.
    is_droppable = is_filler
    spare = max_characters - len(replace_line_runs(lines, is_droppable, replace_run))
    if spare < 0:
        is_droppable = is_repetitive
        spare = max_characters - len(replace_line_runs(lines, is_droppable, replace_run))

    end_characters = min(PROTECTED_END_CHARACTERS, max_characters // 3)
    if fill and spare > 0:
        end_characters += spare * SPARE_PERCENT_FOR_EACH_END // 100
    return replace_line_runs(lines, is_droppable, replace_run, end_characters)


def replace_line_runs(
    lines: Sequence[str],
    is_droppable: Sequence[bool],
    replace_run: Callable[[list[str]], str],
    end_characters: int = PROTECTED_END_CHARACTERS,
) -> str:
    """Join lines, with each run of droppable lines passed through `replace_run`.

    Lines within `end_characters` of either end of the text always stay.
    """
    middle_end = sum(map(len, lines)) - end_characters
    is_dropped = []
    offset = 0
    for line, droppable in zip(lines, is_droppable, strict=True):
        is_dropped.append(droppable and end_characters <= offset <= middle_end - len(line))
        offset += len(line)

    pieces = []
    for dropped, group in groupby(zip(is_dropped, lines, strict=True), key=lambda pair: pair[0]):
        run = [line for _, line in group]
        if dropped:
            pieces.append(replace_run(run))
        else:
            pieces += run
    return "".join(pieces)


def _split_lines(text: str) -> Iterator[str]:
    """Yield a text's lines with their line breaks, and each very long line in pieces."""
    for line in text.splitlines(keepends=True):
        start = 0
        if len(line) > MAX_LINE_CHARACTERS:
            for boundary in _SENTENCE_OR_RECORD_END.finditer(line):
                yield line[start : boundary.end()]
                start = boundary.end()
        if start < len(line):
            yield line[start:]


def _shorten_run(run: list[str], reference: str) -> str:
    """Return a marker for a run of lines, or the lines themselves unless the marker saves over half of them."""
    text = "".join(run)
    if len(run) == 1:
        return text
    where = f" ({reference} has them)" if reference else ""
    marker = f"[... {len(run)} lines left out of this copy{where}{_describe_lines(run)} ...]\n"
    return marker if 2 * len(marker) < len(text) else text


def _describe_lines(lines: list[str]) -> str:
    """Return a clause that says what dropped lines have in common. It claims only what is true of all of them."""
    lines = [line.strip() for line in lines if line.strip()]
    if not lines:
        return ", all blank"

    patterns = list(dict.fromkeys(_NUMBER.sub("#", line) for line in lines))
    if len(patterns) <= MAX_LISTED_PATTERNS and max(map(len, patterns)) <= MAX_EXAMPLE_CHARACTERS:
        listing = " or ".join(f'"{_fill_in_numbers(pattern, lines)}"' for pattern in patterns)
        note = ", where # is a number" if "#" in listing else ""
        return f"; each is {listing}{note}"

    first_words = patterns[0].split()
    shared_words = set(first_words).intersection(*map(str.split, patterns[1:]))
    listing = " ".join(dict.fromkeys(word for word in first_words if word in shared_words))
    listing = f"{listing} "[:MAX_EXAMPLE_CHARACTERS].rpartition(" ")[0]
    if any(map(str.isalpha, listing)):
        return f'; each has the words "{listing}", where # is a number'
    return f'; their words recur in other lines, and the first begins "{lines[0][:MAX_EXAMPLE_CHARACTERS]}"'


def _fill_in_numbers(pattern: str, lines: list[str]) -> str:
    """Return a pattern with each number that takes few values spelt out, so that one 500 among 200s shows."""
    matching_lines = [line for line in lines if _NUMBER.sub("#", line) == pattern]
    columns = zip(*map(_NUMBER.findall, matching_lines), strict=False)
    column_values = (sorted(set(column)) for column in columns)
    return _NUMBER.sub(lambda _: _list_values(next(column_values, [])), matching_lines[0])


def _list_values(values: list[str]) -> str:
    if not values or len(values) > MAX_LISTED_VALUES or max(map(len, values)) > MAX_LISTED_VALUE_DIGITS:
        return "#"
    if len(values) == 1:
        return values[0]
    return f"({' or '.join(values)})"
