"""A summary from the transcript as text, in chunks that fit. Whoever writes it, the steps are the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onward.compaction.fold import summary_target
from onward.compaction.situation import Situation
from onward.handoff.quotes import client_summary
from onward.logs import log
from onward.summary import prompt
from onward.summary.cleaning import clean, flaw
from onward.transcript.history import History
from onward.transcript.message import Count, Kind
from onward.transcript.secrets import redact_retold
from onward.transcript.text import shorten

LEAST_TARGET = 100  # tokens
LARGEST_PROMPT = 100_000  # tokens, for a function whose model is not known

Summarise = Callable[[str], str]  # from a prompt to the model's reply


@dataclass(frozen=True, slots=True)
class TextForm:
    notes: str  # that the first chunk follows on from
    chunks: Sequence[str]
    requests: str
    most_notes: int  # tokens
    count: Count

    @classmethod
    def of(cls, situation: Situation, end: int, usable: int, size: int, ask: str) -> TextForm | None:
        """For a summary of `size` tokens, from prompts of `usable`. None if those leave no room for the transcript."""
        transcript, count = situation.transcript, situation.count
        start, notes = (situation.summary.length, situation.summary.text) if situation.summary else (0, "")
        notes = "\n\n".join(filter(None, [notes, client_summary(transcript, start, end)]))
        requests, most_notes = prompt.requests(transcript, usable // 10), max(usable // 4, min(size, usable // 3))
        if (space := usable - prompt.text_overhead(most_notes, requests, ask, count)) < LEAST_TARGET:
            return None
        unused = max(0, most_notes - count(notes))  # a lone chunk leaves no room for notes on one before it
        if (chunks := prompt.chunks(transcript, start, end, space + unused, 1))[0].startswith(prompt.LEFT_OUT):
            chunks = prompt.chunks(transcript, start, end, space)
        return cls(notes, chunks, requests, most_notes, count)

    def request(self, notes: str, chunk: str, ask: str) -> str:
        return prompt.text_request(shorten(notes, self.most_notes, self.count), self.requests, chunk, ask)


def written_by(function: Summarise, situation: Situation, end: int, own: str | None) -> str | None:
    """None if the function fails, or its reply is no summary. `own` replaces the instruction."""
    size = max(summary_target(situation.room.soft), LEAST_TARGET)
    ask, replaces = prompt.instruction(size, own=own), situation.history.weight(0, end).tokens
    if (form := TextForm.of(situation, end, min(situation.room.real, LARGEST_PROMPT), size, ask)) is None:
        return None
    notes = form.notes
    for chunk in form.chunks:
        try:
            reply = function(f"{prompt.SYSTEM}\n\n{form.request(notes, chunk, ask)}")
            found = flaw(
                reply, cut_off=False, target=size, replaces=replaces, count=situation.count, has_own_prompt=bool(own)
            )
        except Exception as error:  # its words may quote the conversation
            log.warning("no summary was written: %s", type(error).__name__)
            return None
        if found:
            log.warning("a summary was rejected: %s", found.value)
            return None
        notes = fit_to_keep(reply, situation.history)
    return notes


def fit_to_keep(reply: str, history: History) -> str:
    """Its writer may have seen the results as the client sent them, secrets and all."""
    return redact_retold(clean(reply), [part.text for message in history.messages for part in message.of(Kind.TEXT)])
