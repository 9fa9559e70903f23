"""The text of the files that the agent is working on, fitted to a number of tokens.

What is known of each file is cut into blocks, and the blocks likeliest to be needed again are kept. An agent comes
back to what it edited more than to what it read, to what it picked out more than to the rest of a long file, and to
what it touched lately more than to what it touched long ago.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import groupby

from onward.handoff.file_copy import Run, Touch, telling
from onward.handoff.known_files import KnownFile, known_files
from onward.transcript.control_tags import defuse_copy
from onward.transcript.file_events import TELLING_CHARS
from onward.transcript.secrets import redact
from onward.transcript.tool_calls import one_line
from onward.transcript.transcript import Transcript
from onward.transcript.way_back import cited

BLOCK_LINES = 8, 20  # a block ends at the first blank line between these lengths: about one small function
LONGEST_LINE = 1000  # characters; a longer one is generated, and is never quoted
HALF_LIFE = 10  # steps after which a touch counts half: about one round of reading, editing and testing
CLOSE_LOOK = 60  # lines; a read this short picks out what it wants, and a longer one is diluted in proportion
UNDER_EDIT = 4  # how much more a file counts once the agent has changed it
EDITED_LINE = 3  # how much more a line counts that an edit held, than one that was only read
CAUSE_CHARS = 40  # enough to tell what kind of call it was
MOST_ENDED = 5  # files that are said to have lost their copies; the model has moved on from earlier ones
HEADING_TOKENS = 30  # of one file
GAP = "⋮"


@dataclass(frozen=True, slots=True)
class _Block:
    file: int
    run: int  # in the order of the file
    start: int  # within its run
    lines: Sequence[str]
    worth: float
    seen: int  # the message that showed it


def fading(age: int) -> float:
    """Falls slowly in the long run, since agents do return to work that they left a hundred steps ago."""
    return 1 / (1 + max(age, 0) / HALF_LIFE)


def working_set(transcript: Transcript, in_view: Set[str], limit: int) -> str:
    """`in_view` holds the stripped lines that the model can read anyway."""
    files, count = sorted(transcript.once(known_files), key=lambda file: file.step), transcript.count
    now, ended = len(transcript.history.cuts) - 1, list[str]()
    copied = {file.path for file in files if file.copy.runs}
    for file in [file for file in files if file.ended is not None and file.path not in copied][-MOST_ENDED:]:
        if (cost := count(line := _ended(transcript, file)) + 1) <= limit // 4:
            ended.append(line)
            limit -= cost
    blocks = [block for number, file in enumerate(files) for block in _blocks(number, file, now)]
    chosen, opened, shown = list[_Block](), set[int](), set[tuple[int, str]]()
    for block in sorted(blocks, key=lambda block: -block.worth):
        if limit < HEADING_TOKENS:
            break
        lines = telling(block.lines)
        is_shown = bool(lines) and all(line in in_view for line in lines)
        is_repeat = (block.file, text := "\n".join(block.lines)) in shown and not files[block.file].copy.is_whole
        if is_shown or is_repeat or not text.strip() or max(map(len, block.lines)) > LONGEST_LINE:
            continue
        heading = 0 if block.file in opened else count(_heading(transcript, files[block.file], seen=-1)) + 3
        if (cost := count(text) + 2 + heading) <= limit:
            chosen.append(block)
            opened.add(block.file)
            shown.add((block.file, text))
            limit -= cost
        else:
            limit -= HEADING_TOKENS  # so that the search for one that still fits soon ends
    chosen.sort(key=lambda block: (block.file, block.run, block.start))
    quoted = [_quoted(transcript, files[number], list(kept)) for number, kept in groupby(chosen, lambda b: b.file)]
    return defuse_copy(redact("\n".join([*ended, *quoted])), transcript.profile.marks)


def _in_order(file: KnownFile) -> list[Run]:
    return sorted(file.copy.runs, key=lambda run: (not run.start, run.start))


def _blocks(number: int, file: KnownFile, now: int) -> Iterator[_Block]:
    of_file = fading(now - file.step) * (1 if file.edited is None else 1 + UNDER_EDIT * fading(now - file.edited))
    for position, run in enumerate(_in_order(file)):
        for start, lines in _pieces(run.lines):
            touches = {file.copy.touches.get(line) for line in lines if len(line.strip()) >= TELLING_CHARS}
            of_lines = max((_worth(touch, now) for touch in touches if touch), default=0.0)
            yield _Block(number, position, start, lines, of_file * (of_lines + 0.1), run.index)


def _worth(touch: Touch, now: int) -> float:
    return fading(now - touch.step) * (min(1.0, CLOSE_LOOK / touch.among) ** 0.5 if touch.among else EDITED_LINE)


def _pieces(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    start = 0
    for at, line in enumerate(lines, 1):
        length = at - start
        if at == len(lines) or length >= BLOCK_LINES[1] or (length >= BLOCK_LINES[0] and not line.strip()):
            yield start, lines[start:at]
            start = at


def _quoted(transcript: Transcript, file: KnownFile, blocks: list[_Block]) -> str:
    runs, lines = _in_order(file), list[str]()
    follows = (0, 0) if runs[0].start == 1 else None  # the run and the line that would come next, without a gap
    for block in blocks:
        lines += block.lines if (block.run, block.start) == follows else [GAP, *block.lines]
        follows = (block.run, block.start + len(block.lines))
    lines += [] if file.copy.is_whole and follows == (0, len(runs[0].lines)) else [GAP]
    return "\n".join([_heading(transcript, file, min(block.seen for block in blocks)), *lines])


def _heading(transcript: Transcript, file: KnownFile, seen: int) -> str:
    """For text that was first seen in that message."""
    facts = [f"last {'edited' if file.was_edit else 'read'}{cited(transcript, file.index, ' at {}')}"]
    facts += ["its lines end in CRLF"] if file.has_crlf else []
    if file.doubt >= seen:
        facts.append(f"may have changed since{cited(transcript, file.doubt, ', last at {}')}")
    return f"=== {file.path} ({'; '.join(facts)}) ==="


def _ended(transcript: Transcript, file: KnownFile) -> str:
    assert file.ended is not None
    seen, ended = cited(transcript, file.index, "last seen at {}; "), cited(transcript, file.ended, " at {}")
    cause = f"`{one_line(file.ended_by, CAUSE_CHARS)}`" if file.ended_by else "a message"
    return f"=== {file.path} (not shown: {seen}may have changed, by {cause}{ended}; read it again) ==="
