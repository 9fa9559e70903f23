"""The record: what was said and done, in order, fitted to a number of tokens.

Offers are taken by their worth: how telling they are for their size, fading slowly with age. So the record thins from
runs of reads and "Let me check", and keeps replies, lists and side effects longest.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.model import Authorship
from onward.analysis.recall_channel import cited
from onward.compaction.handoff.log_candidates import (
    GIST_TOKENS,
    LEFT_OUT,
    LINE_TOKENS,
    MINOR,
    QUOTED_HEAD,
    Entry,
    Key,
    Offer,
    Place,
    headless,
    offers_of,
)
from onward.compaction.handoff.quotes import Quote
from onward.compaction.handoff.relevance import fading
from onward.history.message import Role

REQUOTED = "Onward has put `> ` before lines of a text that could pass for entries of this record."
NO_OUTCOME = "Where a call has neither `->` nor quoted output, its result is left out of this record."
_BARE_CALL = re.compile(r"  (?:@\d+|Call:) (?:(?! -> ).)*")
UNSUMMARISED = 2  # how much more a thing counts while no summary has it
GAP_TOKENS = 5  # charged to each entry, for its line break and its share of the marks for gaps
LONGEST = 0.4  # of the record, for any one text
MINOR_SHARE = 0.2  # of the record; more of these would only take space from the files
MINOR_MOST = 900  # tokens: the last thirty reads and searches. Earlier ones tell little that their files do not.
ROUND = 10  # edits, checks and other acts; a model that goes through so many without a word keeps its reasons to itself


@dataclass(frozen=True, slots=True)
class ActionLog:
    entries: Sequence[Entry]  # the user's aside; one that did not fit is only its key
    has_all: bool  # that matters, of what no summary covers
    gives_reasons: bool  # for what was done in that part


class _Purse:
    """The tokens that are left, in all and for each sort of entry, so that no sort crowds out another."""

    def __init__(self, offers: list[Offer], limit: int, for_calls: int) -> None:
        calls = len({offer.key for offer in offers if offer.key[1] is Place.CALL and offer.weight > MINOR})
        for_words = limit - min(calls * LINE_TOKENS, min(for_calls, limit) // 2)
        minor = min(int(MINOR_SHARE * limit), MINOR_MOST)
        self._left = {"all": limit, "minor": minor, "calls": for_calls, "words": for_words}

    def spare(self, offer: Offer) -> int:
        return min(self._left[sort] for sort in self._sorts(offer))

    def pay(self, offer: Offer, tokens: int) -> None:
        for sort in self._sorts(offer):
            self._left[sort] -= tokens

    def pool(self) -> None:
        """Once every offer has had its turn, what one sort has left may go to another."""
        self._left = dict.fromkeys(self._left, self._left["all"])

    def _sorts(self, offer: Offer) -> list[str]:
        own = "calls" if offer.key[1] is Place.CALL else "words"
        return ["all", own, "minor"] if offer.weight <= MINOR else ["all", own]


def record(
    transcript: AnalyzedHistory, cut: int, summarised: int, limit: int, for_calls: int, but: Collection[int]
) -> ActionLog:
    """Of messages[:cut]. Calls and their results take at most `for_calls`. Replies in `but` are quoted elsewhere."""
    now = len(transcript.history.step_starts)
    offers = list(offers_of(transcript, cut, summarised, int(LONGEST * limit), but))

    def worth(offer: Offer) -> float:
        need = UNSUMMARISED if offer.key[0] >= summarised else 1
        return need * offer.weight * math.sqrt(fading(now - offer.step) / max(offer.size, LINE_TOKENS))

    entries, paid = {offer.key: Entry(offer.key) for offer in offers}, Counter[Key]()
    purse = _Purse(offers, limit, for_calls)

    def take(offer: Offer) -> bool:
        """Returns whether nothing that matters is lost of it."""
        key, spare = offer.key, purse.spare(offer)
        has_more = not paid[key] or (offer.most > paid[key] and not entries[key].is_whole)
        if has_more and spare >= min(offer.size, GIST_TOKENS // 2) // (1 if paid[key] else 2):
            entry = offer.write(min(offer.most, max(paid[key] + spare - LINE_TOKENS, GIST_TOKENS // 2)))
            cost = transcript.count_tokens(entry.text) + GAP_TOKENS - paid[key]
            if 0 < cost <= spare:
                entries[key], paid[key] = entry, paid[key] + cost
            purse.pay(offer, max(cost, 0) if cost <= spare else LINE_TOKENS // 4)  # so the search for a fit soon ends
        is_kept = entries[key].is_whole if offer.must_be_whole else paid[key] > 0
        return is_kept or not offer.matters or key[0] < summarised

    lost = [offer for offer in sorted(offers, key=worth, reverse=True) if not take(offer)]
    told = list(entries.values())
    purse.pool()
    if has_all := all(map(take, lost)):  # else a summary is needed anyway, and the space is better left to files
        told = list(entries.values())
    telling = Counter(key[1] for key in {each.key for each in offers if each.weight > MINOR} if key[0] >= summarised)
    return ActionLog(told, has_all, gives_reasons=telling[Place.SAID] >= telling[Place.CALL] // ROUND)


def rendered(transcript: AnalyzedHistory, quotes: list[Quote], unquoted: int, entries: list[Entry]) -> str:
    """The user's words among the other entries. A call that was made several times in a row is told once."""
    told = {entry.key[0] for entry in entries if entry.key[1] is Place.SAID and entry.text != LEFT_OUT}
    users = [_of_user(transcript, quote, has_question=quote.message - 1 in told) for quote in quotes]
    lines = []
    for _, group in groupby(_with_unquoted(transcript, sorted([*entries, *users])), _sameness):
        run = list(group)
        first, _, rest = run[-1].text.partition("\n")
        if first == LEFT_OUT:
            lines.append(_gap(transcript, run))
        elif len(run) == 1:
            lines.append(run[0].text)
        else:
            lines.append("\n".join(filter(None, [f"{first} ({len(run)} times)", rest])))
    gaps = sum(line.startswith(LEFT_OUT) for line in lines)
    how = "; a range can be recalled as it is written" if cited(transcript, 0) else ""
    notes = [f"Each {LEFT_OUT.strip()} line stands for steps that are left out{how}."] if gaps else []
    notes += [NO_OUTCOME] if any(map(_BARE_CALL.fullmatch, lines)) else []
    notes += [REQUOTED] if any(map(QUOTED_HEAD.search, lines)) else []
    notes += [f"Of the user's messages, {unquoted} more did not fit."] if unquoted else []
    return "\n".join([*lines, f"({' '.join(notes)})"] if notes else lines) if len(lines) > gaps else ""


def _with_unquoted(transcript: AnalyzedHistory, entries: list[Entry]) -> Iterator[Entry]:
    """Yield the entries, with a gap wherever two replies would otherwise hide that a message came between them."""
    yield from entries[:1]
    for earlier, later in pairwise(entries):
        if earlier.key[1] is later.key[1] is Place.SAID:
            between = range(earlier.key[0] + 1, later.key[0])
            users = (index for index in between if transcript.history.messages[index].role is Role.USER)
            yield from (Entry((index, Place.USER, 0)) for index in users)
        yield later


def _gap(transcript: AnalyzedHistory, run: list[Entry]) -> str:
    """Return the mark for entries that are left out, with the references that restore them."""
    first, last = cited(transcript, run[0].key[0]), cited(transcript, run[-1].key[0])
    return f"{LEFT_OUT} {first} to {last}" if first != last else f"{LEFT_OUT} {first}".rstrip()


def _sameness(entry: Entry) -> object:
    return LEFT_OUT if entry.text == LEFT_OUT else entry.call or entry


def _of_user(transcript: AnalyzedHistory, quote: Quote, has_question: bool) -> Entry:
    said = transcript.provenance[quote.message]
    text = said.words if has_question and said.is_request and quote.text.endswith(f")\n{said.words}") else quote.text
    head = "Unclear" if said.authorship is Authorship.UNCLEAR else "User"
    return Entry((quote.message, Place.USER, 0), f"{head}: {headless(text)}")
