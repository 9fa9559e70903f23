"""The notices that stand where a result was shortened.

Each says how to get the result back, if there is a way. It suggests running the tool again only where that is known to
be harmless.
"""

from __future__ import annotations

from onward.analysis.quoting import caveats, redacted_part_ends
from onward.analysis.recall_channel import cited, find_recall_channel, format_reference
from onward.analysis.text.truncation import two_ends, without_repeats
from onward.compaction.context import PlanContext

At = tuple[int, int]  # a message, and a part of it
NOTICE_TOKENS = 26


class Omissions:
    """Writes the notices for one view."""

    def __init__(self, situation: PlanContext) -> None:
        self._situation = situation
        self._way = situation.analysis.once(find_recall_channel)

    def cleared(self, at: At, is_harmless: bool) -> str:
        """The notice, with whatever the result held of a person's words or of standing text."""
        return "\n".join(filter(None, [self._kept(at), self._notice("Old output", at[0], is_harmless)]))

    def template(self, at: At) -> str:
        return self._notice("The template of a finished command", at[0], is_harmless=False)

    def repeated(self, at: At, again: int) -> str:
        later = cited(self._situation.analysis, again) or "a later result"
        notice = f"[Output{self._cited(at[0])} is left out of this copy only: {later} shows it again, or newer.]"
        return "\n".join(filter(None, [self._kept(at), notice]))

    def trimmed(self, at: At, tokens: int, is_harmless: bool, what: str = "Part of this output") -> str:
        """Return a part within `tokens`. It loses its repetitive lines, and then its middle."""
        message, count = self._situation.history.messages[at[0]], self._situation.count_tokens
        part, notice = message.parts[at[1]], self._notice(what, at[0], is_harmless)
        gap = f"\n{notice}\n"
        text = redacted_part_ends(message, at[1])
        tokens -= count(caveats(text))
        characters = len(part.text) * (tokens - count(gap)) // max(part.tokens, 1)
        text = without_repeats(text, characters, source=cited(self._situation.analysis, at[0]))
        size = count(text)
        head, tail = (text, "") if size + count(gap) <= tokens else two_ends(text, tokens, count, gap, size)
        kept = self._kept(at)
        lost = "" if kept in head or kept in tail else kept
        return "\n".join(filter(None, [head, notice, tail, lost, caveats(head + tail)]))

    def _kept(self, at: At) -> str:
        return self._situation.analysis.provenance[at[0]].kept.get(at[1], "")

    def _cited(self, index: int) -> str:
        return cited(self._situation.analysis, index, " {}")

    def _notice(self, what: str, index: int, is_harmless: bool) -> str:
        advice = "; run the tool again to see it" if is_harmless else ""
        advice = f"; to see it, use {self._way.asking(format_reference(index))}" if self._way else advice
        return f"[{what}{self._cited(index)} is left out of this copy only{advice}.]"
