"""A summary from the transcript as text, in chunks that fit. Whoever writes it, the steps are the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onward.analysis.text.secrets import redact_paraphrase
from onward.analysis.text.truncation import shorten
from onward.compaction.context import PlanContext
from onward.compaction.handoff.builder import summary_target_tokens
from onward.compaction.handoff.quotes import find_client_summary
from onward.history.history import History
from onward.history.message import PartKind, TokenCounter
from onward.logs import log
from onward.summary import prompt
from onward.summary.cleaning import clean_summary, find_flaw

LEAST_TARGET = 100  # tokens
LARGEST_PROMPT = 100_000  # tokens, for a function whose model is not known

SummaryFunction = Callable[[str], str]  # from a prompt to the model's reply


@dataclass(frozen=True, slots=True)
class TextForm:
    notes: str  # that the first chunk follows on from
    chunks: Sequence[str]
    requests: str
    most_notes: int  # tokens
    count: TokenCounter

    @classmethod
    def of(cls, situation: PlanContext, end: int, usable: int, size: int, ask: str) -> TextForm | None:
        """For a summary of `size` tokens, from prompts of `usable`. None if those leave no room for the transcript."""
        transcript, count = situation.analysis, situation.count_tokens
        start, notes = (situation.summary.length, situation.summary.text) if situation.summary else (0, "")
        notes = "\n\n".join(filter(None, [notes, find_client_summary(transcript, start, end)]))
        requests, most_notes = (
            prompt.quote_user_requests(transcript, usable // 10),
            max(usable // 4, min(size, usable // 3)),
        )
        if (space := usable - prompt.text_overhead(most_notes, requests, ask, count)) < LEAST_TARGET:
            return None
        unused = max(0, most_notes - count(notes))  # a lone chunk leaves no room for notes on one before it
        if (chunks := prompt.split_transcript(transcript, start, end, space + unused, 1))[0].startswith(
            prompt.LEFT_OUT
        ):
            chunks = prompt.split_transcript(transcript, start, end, space)
        return cls(notes, chunks, requests, most_notes, count)

    def request(self, notes: str, chunk: str, ask: str) -> str:
        return prompt.text_request(shorten(notes, self.most_notes, self.count), self.requests, chunk, ask)


def written_by(function: SummaryFunction, situation: PlanContext, end: int, own: str | None) -> str | None:
    """None if the function fails, or its reply is no summary. `own` replaces the instruction."""
    size = max(summary_target_tokens(situation.budget.target), LEAST_TARGET)
    ask, replaces = prompt.build_instruction(size, own=own), situation.history.size_between(0, end).tokens
    if (form := TextForm.of(situation, end, min(situation.budget.limit, LARGEST_PROMPT), size, ask)) is None:
        return None
    notes = form.notes
    for chunk in form.chunks:
        try:
            reply = function(f"{prompt.SYSTEM_PROMPT}\n\n{form.request(notes, chunk, ask)}")
            found = find_flaw(
                reply,
                cut_off=False,
                target=size,
                replaces=replaces,
                count=situation.count_tokens,
                has_own_prompt=bool(own),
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
    return redact_paraphrase(
        clean_summary(reply), [part.text for message in history.messages for part in message.parts_of(PartKind.TEXT)]
    )
