"""The notices that stand where a result was shortened. Each bears the reference that brings the result back.

A notice keeps those of the result's names that are nowhere else in view, so that the agent can still refer to what it
found. It suggests asking again only where that is known to be harmless.
"""

from __future__ import annotations

from collections.abc import Iterable

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.layout import with_parts
from onward.compaction.situation import Situation
from onward.conversation.references import reference
from onward.conversation.secrets import redact
from onward.conversation.text import two_ends
from onward.handoff.names import Ranking, Shown, part_names
from onward.recall.way_back import way_back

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
        notice = (
            f"[Output {reference(at[0])} is left out of this copy only: {reference(again)} shows it again, or newer.]"
        )
        return "\n".join(filter(None, [self._kept(at), notice]))

    def trimmed(self, at: At, tokens: int, for_names: int, is_harmless: bool, what: str = "The middle of") -> str:
        """Head and tail of a part within `tokens`, around a notice with names from the middle."""
        part, bare = self._situation.history.messages[at[0]].parts[at[1]], self._notice(what, at[0], is_harmless, "")
        head, tail = map(redact, two_ends(part.text, tokens, self._situation.count, f"\n{bare}\n", part.tokens))
        self._shown.add(f"{head} {tail}")
        notice, kept = self._notice(what, at[0], is_harmless, self._names(at, for_names - 4)), self._kept(at)
        return "\n".join([head, notice, tail, *[kept] * (kept not in head and kept not in tail)])

    def _kept(self, at: At) -> str:
        return self._situation.transcript.provenance[at[0]].kept.get(at[1], "")

    def _notice(self, what: str, index: int, is_harmless: bool, names: str) -> str:
        name, advice = reference(index), "; run the tool again to see it" if is_harmless else ""
        advice = f"; to see it, use {self._way.asking(name)}" if self._way else advice
        return f"[{what} {name} is left out of this copy only{advice}.{names}]"

    def _names(self, at: At, limit: int) -> str:
        own = part_names(self._situation.history.messages[at[0]])[at[1]]
        names = self._shown.choose(self._situation.transcript.once(Ranking).best(own), limit)
        return f" It mentions: {' '.join(names)}" if names else ""
