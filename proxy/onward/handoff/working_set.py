"""The text of the files that the agent is working on, fitted to a number of tokens.

What is known of each file is cut into blocks, and the blocks likeliest to be needed again are kept. An agent comes
back to what it edited more than to what it read, to what it picked out more than to the rest of a long file, and to
what it touched lately more than to what it touched long ago.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import groupby

from onward.conversation.code_text import defuse_code
from onward.conversation.message import Count
from onward.conversation.references import reference
from onward.conversation.secrets import redact
from onward.handoff.known_files import TELLING_CHARS, KnownFile, Run

BLOCK_LINES = 8, 20  # a block ends at the first blank line between these lengths: about one small function
LONGEST_LINE = 1000  # characters; a longer one is generated, and is never quoted
HALF_LIFE = 10  # steps after which a touch counts half: about one round of reading, editing and testing
CLOSE_LOOK = 60  # lines; a read this short picks out what it wants, and a longer one is diluted in proportion
UNDER_EDIT = 4  # how much more a file counts once the agent has changed it
OUTDATED = 0.5  # of its worth, that is left to text which may since have changed
HEADING_TOKENS = 30  # of one file
GAP = "⋮"


@dataclass(frozen=True, slots=True)
class _Block:
    file: int
    run: int
    start: int  # within its run
    lines: list[str]
    worth: float


def fading(age: int) -> float:
    """Falls slowly in the long run, since agents do return to work that they left a hundred steps ago."""
    return 1 / (1 + max(age, 0) / HALF_LIFE)


def working_set(files: list[KnownFile], now: int, in_view: Set[str], limit: int, count: Count) -> str:
    """`now` is the newest step, and `in_view` holds the stripped lines that the model can read anyway."""
    files = sorted(files, key=lambda file: file.step)
    blocks = [block for number, file in enumerate(files) for block in _blocks(number, file, now)]
    chosen: list[_Block] = []
    opened: set[int] = set()
    for block in sorted(blocks, key=lambda block: -block.worth):
        if limit < HEADING_TOKENS:
            break
        if not _adds_to(block, in_view):
            continue
        cost = count("\n".join(block.lines)) + 2 + HEADING_TOKENS * (block.file not in opened)
        if cost <= limit:
            chosen.append(block)
            opened.add(block.file)
            limit -= cost
        else:
            limit -= HEADING_TOKENS  # so that the search for one that still fits soon ends
    chosen.sort(key=lambda block: (block.file, block.run, block.start))
    return "\n".join(_quoted(files[number], list(kept)) for number, kept in groupby(chosen, lambda block: block.file))


def _blocks(number: int, file: KnownFile, now: int) -> Iterator[_Block]:
    of_file = fading(now - file.step) * (1 if file.edited is None else 1 + UNDER_EDIT * fading(now - file.edited))
    for position, run in enumerate(file.runs):
        of_run = fading(now - run.step) * min(1.0, CLOSE_LOOK / run.among) ** 0.5
        trust = 1.0 if run.outdated is None else OUTDATED
        for start, lines in _pieces(run):
            edits = (file.written[line] for line in lines if line in file.written and _is_telling(line))
            of_edit = max((fading(now - step) for step in edits), default=0.0)
            yield _Block(number, position, start, lines, trust * of_file * (of_run + 2 * of_edit + 0.1) / 2)


def _pieces(run: Run) -> Iterator[tuple[int, list[str]]]:
    start = 0
    for at, line in enumerate(run.lines, 1):
        length = at - start
        if at == len(run.lines) or length >= BLOCK_LINES[1] or (length >= BLOCK_LINES[0] and not line.strip()):
            yield start, run.lines[start:at]
            start = at


def _is_telling(line: str) -> bool:
    return len(line.strip()) >= TELLING_CHARS


def _adds_to(block: _Block, in_view: Set[str]) -> bool:
    telling = [line.strip() for line in block.lines if _is_telling(line)]
    is_shown = bool(telling) and all(line in in_view for line in telling)
    return any(block.lines) and not is_shown and all(len(line) <= LONGEST_LINE for line in block.lines)


def _quoted(file: KnownFile, blocks: list[_Block]) -> str:
    lines: list[str] = []
    for before, block in zip([None, *blocks], blocks, strict=False):
        lines += block.lines if _follows(file, before, block) else [GAP, *block.lines]
    last = blocks[-1]
    reaches_end = last.run == len(file.runs) - 1 and last.start + len(last.lines) == len(file.runs[-1].lines)
    lines += [] if file.is_whole and reaches_end else [GAP]
    facts = [f"{'edited' if file.was_edit else 'read'} at {reference(file.index)}"]
    facts += [] if file.doubt is None else [f"the command at {reference(file.doubt)} may have changed it since"]
    if changes := [change for block in blocks if (change := file.runs[block.run].outdated) is not None]:
        facts = [
            f"changed at {reference(max(changes))}; OUT OF DATE: this is from before that, so reread it before you edit"
        ]
    return defuse_code(redact(f"=== {file.path} (last {'; '.join(facts)}) ===\n" + "\n".join(lines)))


def _follows(file: KnownFile, before: _Block | None, block: _Block) -> bool:
    """Whether no line of the file lies between the two, or before `block` if it is the first."""
    if before is None:
        return block.run == block.start == 0 and (file.is_whole or file.runs[0].start == 1)
    end = before.start + len(before.lines)
    if before.run == block.run:
        return end == block.start
    return (
        file.is_whole and block.run == before.run + 1 and block.start == 0 and end == len(file.runs[before.run].lines)
    )
