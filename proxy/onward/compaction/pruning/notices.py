"""Writes the text that stands in a view where a result was shortened or cleared.

Each notice says how to get the result back, if there is a way. It suggests running the tool again only where that is
known to be harmless. Whatever the result held of the user's words or of standing instructions always stays.
"""

from __future__ import annotations

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.quoting import describe_caveats, redacted_part_ends
from onward.analysis.recall_channel import find_recall_channel, format_reference, usable_reference
from onward.analysis.text.repetition import drop_repetitive_lines
from onward.analysis.text.truncation import MAX_SCANNED_CHARACTERS, join_nonempty, keep_ends, split_ends
from onward.history.pairing import PartPosition

# The size of a typical notice.
NOTICE_TOKENS = 26


def cleared_output(analysis: AnalyzedHistory, position: PartPosition, can_rerun: bool) -> str:
    """Return the replacement for an old result. `can_rerun` says that running its tool again is harmless."""
    notice = _write_notice(analysis, position, "Old output", can_rerun)
    return join_nonempty("\n", [_protected_text(analysis, position), notice])


def cleared_template(analysis: AnalyzedHistory, position: PartPosition) -> str:
    """Return the replacement for the template of a finished slash command."""
    return _write_notice(analysis, position, "The template of a finished command", can_rerun=False)


def repeated_output(analysis: AnalyzedHistory, position: PartPosition, repeated_at: int) -> str:
    """Return the replacement for a result that the message at `repeated_at` shows again."""
    reference = usable_reference(analysis, position[0], " {}")
    later_result = usable_reference(analysis, repeated_at) or "a later result"
    notice = f"[Output{reference} is left out of this copy only: {later_result} shows it again, or newer.]"
    return join_nonempty("\n", [_protected_text(analysis, position), notice])


def trimmed_output(
    analysis: AnalyzedHistory,
    position: PartPosition,
    max_tokens: int,
    can_rerun: bool,
    description: str = "Part of this output",
) -> str:
    """Return a part within `max_tokens`, with a notice. It loses its repetitive lines first, and then its middle."""
    index, part_index = position
    count_tokens = analysis.count_tokens
    part = analysis.history.part_at(position)
    notice = _write_notice(analysis, position, description, can_rerun)
    marker = f"\n{notice}\n"
    marker_tokens = count_tokens(marker)

    text = redacted_part_ends(analysis.history.messages[index], part_index)
    max_tokens -= count_tokens(describe_caveats(text))
    max_characters = len(part.text) * (max_tokens - marker_tokens) // max(part.tokens, 1)
    text = keep_ends(text, MAX_SCANNED_CHARACTERS)
    text = drop_repetitive_lines(text, max_characters, reference=usable_reference(analysis, index))

    start = text
    end = ""
    text_tokens = count_tokens(text)
    if text_tokens + marker_tokens > max_tokens:
        start, end = split_ends(text, max_tokens, count_tokens, marker, text_tokens)
    protected_text = _protected_text(analysis, position)
    if protected_text in start or protected_text in end:
        protected_text = ""
    return join_nonempty("\n", [start, notice, end, protected_text, describe_caveats(start + end)])


def _protected_text(analysis: AnalyzedHistory, position: PartPosition) -> str:
    index, part_index = position
    return analysis.provenance[index].protected_text.get(part_index, "")


def _write_notice(analysis: AnalyzedHistory, position: PartPosition, description: str, can_rerun: bool) -> str:
    if channel := find_recall_channel(analysis):
        reference = format_reference(position[0])
        request = channel.describe_request(reference)
        return f"[{description} {reference} is left out of this copy only; to see it, use {request}.]"
    advice = "; run the tool again to see it" if can_rerun else ""
    return f"[{description} is left out of this copy only{advice}.]"
