"""The notices that stand where a result was shortened. Each says how to get it back, if there is a way.

A notice keeps those of the result's names that are nowhere else in view, so that the agent can still refer to what it
found. It suggests asking again only where that is known to be harmless.
"""

from __future__ import annotations

from collections.abc import Iterable

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.layout import with_parts
from onward.compaction.situation import Situation
from onward.handoff.names import Ranking, Shown, part_names
from onward.transcript.copies import caveats, masked_ends
from onward.transcript.references import reference
from onward.transcript.text import two_ends, without_repeats
from onward.transcript.way_back import cited, way_back

At = tuple[int, int]  # a message, and a part of it
NOTICE_TOKENS = 26


class Omissions:
    """Writes the notices of one batch."""

    def __init__(self, situation: Situation, draft: Checkpoint, shortened: Iterable[At]) -> None:
        self._situation, self._way = situation, situation.transcript.once(way_back)
        without = with_parts(situation.history, draft, dict.fromkeys(shortened), len)
        self._shown = Shown(situation.shown(without), situation.count)

    def cleared(self, at: At, for_names: int, is_harmless: bool) -> str:
        """The notice, with whatever the result held of a person's words or of standing text."""
        notice = self._notice("Old output", at[0], is_harmless, self._names(at, for_names))
        return "\n".join(filter(None, [self._kept(at), notice]))

    def template(self, at: At) -> str:
        return self._notice("The template of a finished command", at[0], False, "")

    def repeated(self, at: At, again: int) -> str:
        later = cited(self._situation.transcript, again) or "a later result"
        notice = f"[Output{self._cited(at[0])} is left out of this copy only: {later} shows it again, or newer.]"
        return "\n".join(filter(None, [self._kept(at), notice]))

    def trimmed(self, at: At, tokens: int, for_names: int, is_harmless: bool, what: str = "Part of this output") -> str:
        """A part within `tokens`. It loses its repeats, and then its middle; a notice has names from what it lost."""
        message, count = self._situation.history.messages[at[0]], self._situation.count
        part, gap = message.parts[at[1]], f"\n{self._notice(what, at[0], is_harmless, '')}\n"
        text = masked_ends(message, at[1])
        tokens -= count(caveats(text))
        text = without_repeats(text, len(part.text) * (tokens - count(gap)) // max(part.tokens, 1))
        size = count(text)
        head, tail = (text, "") if size + count(gap) <= tokens else two_ends(text, tokens, count, gap, size)
        self._shown.add(f"{head} {tail}")
        notice, kept = self._notice(what, at[0], is_harmless, self._names(at, for_names - 4)), self._kept(at)
        lost = "" if kept in head or kept in tail else kept
        return "\n".join(filter(None, [head, notice, tail, lost, caveats(head + tail)]))

    def _kept(self, at: At) -> str:
        return self._situation.transcript.provenance[at[0]].kept.get(at[1], "")

    def _cited(self, index: int) -> str:
        return cited(self._situation.transcript, index, " {}")

    def _notice(self, what: str, index: int, is_harmless: bool, names: str) -> str:
        advice = "; run the tool again to see it" if is_harmless else ""
        advice = f"; to see it, use {self._way.asking(reference(index))}" if self._way else advice
        return f"[{what}{self._cited(index)} is left out of this copy only{advice}.{names}]"

    def _names(self, at: At, limit: int) -> str:
        own = part_names(self._situation.history.messages[at[0]])[at[1]]
        names = self._shown.choose(self._situation.transcript.once(Ranking).best(own), limit)
        return f" It mentions: {' '.join(names)}" if names else ""
