"""Text that stands in for what only a model could write, or for what a log leaves out."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence

from onward.json_codec import JsonObject
from scoring.messages import count_tokens, find_names, full_text

SECTION_TITLES = (
    "Primary Request and Intent",
    "Key Technical Concepts",
    "Files and Code Sections",
    "Errors and Fixes",
    "Problem Solving",
    "All User Messages",
    "Pending Tasks",
    "Current Work",
    "Optional Next Step",
)
NAMES_SECTION = SECTION_TITLES.index("Files and Code Sections")
# With one word in each section for so many of a summary's tokens, filler takes a little under half of the summary.
TOKENS_PER_SECTION_WORD = 24
MIN_SECTION_WORDS = 8

# Nearly all of these words take one token, and none counts as a name.
_FILLER_TEXT = """
the assistant read several parts of code then ran a check and changed one place before looking again at what
user asked while an earlier attempt failed so another was tried with smaller input because output showed that
some value had been missing from list which function returns after each call it seems likely this comes down to
order in setup but no proof exists yet tests for main path pass now although two edge cases remain open about
empty files long names or slow disks next work should confirm fix remove debug lines update notes ask whether old
behaviour must stay design choice keeps state outside loop avoids copying data between layers build succeeded
warning persists cause unknown search found three callers only first needs editing review pending result saved
"""
_FILLER_WORDS = _FILLER_TEXT.split()


def write_filler(word_count: int, generator: random.Random) -> str:
    """Return plain words that say nothing."""
    return " ".join(generator.choices(_FILLER_WORDS, k=word_count))


def write_summary(messages: Sequence[JsonObject], max_tokens: int) -> str:
    """Return a summary of which half is the names that most of the messages mention, and the rest is filler."""
    generator = random.Random(len(messages))
    word_count = max(MIN_SECTION_WORDS, max_tokens // TOKENS_PER_SECTION_WORD)
    sections = [
        f"{number}. {title}: {write_filler(word_count, generator)}." for number, title in enumerate(SECTION_TITLES, 1)
    ]
    sections[NAMES_SECTION] += " " + ", ".join(_find_frequent_names(messages, max_tokens // 2))
    return "\n".join(["<summary>", *sections, "</summary>"])


def _find_frequent_names(messages: Sequence[JsonObject], max_tokens: int) -> list[str]:
    mentions: Counter[str] = Counter()
    for message in messages:
        if message["role"] != "system":
            mentions.update(set(find_names(full_text(message))))
    names = []
    tokens = 0
    for name in sorted(mentions, key=lambda name: (-mentions[name], name)):
        tokens += count_tokens(name) + 1
        if tokens > max_tokens:
            break
        names.append(name)
    return names
