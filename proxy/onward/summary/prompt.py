"""Builds what the summariser is shown: the instruction, and a prompt around each chunk of the transcript."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.truncation import shorten
from onward.compaction.context import PlanContext
from onward.compaction.handoff.quotes import find_client_summary
from onward.history.message import TokenCounter
from onward.summary.transcript import split_transcript

SYSTEM_PROMPT = (
    "You write handover notes from the transcript of an assistant's work. You never continue the transcript."
)
CUSTOM_PROMPT_SUFFIX = "Put your whole reply inside one <summary>...</summary> block."

MIN_CHUNK_TOKENS = 100
# Summaries are dense with paths and code, and so have few words for their size.
WORDS_PER_TOKEN = 0.45
MIN_SUMMARY_WORDS = 40
# The user's requests get one part in this many of a prompt.
REQUESTS_DIVISOR = 10
# The earlier summary gets a quarter of a prompt, or up to a third if a summary is meant to be that large.
EARLIER_SUMMARY_DIVISOR = 4
LARGE_EARLIER_SUMMARY_DIVISOR = 3
# What roles and delimiters add to a prompt.
MESSAGE_FRAME_TOKENS = 16


@dataclass(frozen=True, slots=True)
class Transcript:
    """The unsummarised part of a history as plain text.

    Attributes:
        earlier_summary: The summary that the first chunk follows on from.
        chunks: The text, oldest first, in pieces that each fit one prompt.
        user_requests: The user's first and current request, which are shown with every chunk.
        max_summary_tokens: The space that each prompt has for the summary so far.
        count_tokens: The token counter.
    """

    earlier_summary: str
    chunks: Sequence[str]
    user_requests: str
    max_summary_tokens: int
    count_tokens: TokenCounter

    def build_prompt(self, earlier_summary: str, chunk: str, instruction: str) -> str:
        """Return the prompt for one chunk."""
        earlier_summary = shorten(earlier_summary, self.max_summary_tokens, self.count_tokens)
        return _join_prompt(earlier_summary, self.user_requests, chunk, instruction)


def build_instruction(target_tokens: int, focus: str = "", custom_prompt: str | None = None) -> str:
    """Return the request for a summary of this size. An operator's `custom_prompt` takes the place of Onward's text."""
    template = f"{custom_prompt}\n\n{CUSTOM_PROMPT_SUFFIX}" if custom_prompt else _read_default_prompt()
    words = max(MIN_SUMMARY_WORDS, int(target_tokens * WORDS_PER_TOKEN))
    text = template.replace("{words}", str(words))
    if focus:
        text += f"\n\nThe user asks that the notes dwell on this: {escape_control_tags(focus)}"
    return f"<onward_summary_request>\n{text}\n</onward_summary_request>"


def build_transcript(
    context: PlanContext, end: int, max_prompt_tokens: int, target_tokens: int, instruction: str
) -> Transcript | None:
    """Return the messages from the previous summary up to `end` as text, or None if a prompt has no space for any."""
    analysis = context.analysis
    count_tokens = context.count_tokens
    start = context.summarised_length
    summaries = [context.summary.text if context.summary else "", find_client_summary(analysis, start, end)]
    earlier_summary = "\n\n".join(filter(None, summaries))
    user_requests = quote_user_requests(analysis, max_prompt_tokens // REQUESTS_DIVISOR)
    max_summary_tokens = max(
        max_prompt_tokens // EARLIER_SUMMARY_DIVISOR,
        min(target_tokens, max_prompt_tokens // LARGE_EARLIER_SUMMARY_DIVISOR),
    )
    empty_prompt = SYSTEM_PROMPT + _join_prompt("-", user_requests, "-", instruction)
    chunk_tokens = max_prompt_tokens - max_summary_tokens - count_tokens(empty_prompt) - MESSAGE_FRAME_TOKENS
    if chunk_tokens < MIN_CHUNK_TOKENS:
        return None

    # A single chunk follows a summary whose size is known, and can take the space that this summary leaves.
    unused_tokens = max(0, max_summary_tokens - count_tokens(earlier_summary))
    chunks = split_transcript(context, start, end, chunk_tokens, single_chunk_tokens=chunk_tokens + unused_tokens)
    return Transcript(earlier_summary, chunks, user_requests, max_summary_tokens, count_tokens)


def quote_user_requests(analysis: AnalyzedHistory, max_tokens: int) -> str:
    """Return the user's first and current request, each with a label. If they are the same, it is quoted once."""
    first = next((provenance.user_text for provenance in analysis.provenance if provenance.is_request), "")
    labels = {first: "The user first asked", analysis.request_text: "The user's latest request"}
    lines = []
    for text, label in labels.items():
        if text:
            lines.append(f"{label}: {escape_control_tags(shorten(text, max_tokens // 2, analysis.count_tokens))}")
    return "\n".join(lines)


@cache
def _read_default_prompt() -> str:
    return files("onward.summary").joinpath("prompt.txt").read_text("utf-8").strip()


def _join_prompt(earlier_summary: str, user_requests: str, chunk: str, instruction: str) -> str:
    texts = {"onward_earlier_summary": earlier_summary, "onward_task": user_requests, "onward_transcript": chunk}
    blocks = [f"<{tag}>\n{text}\n</{tag}>" for tag, text in texts.items() if text]
    return "\n\n".join([*blocks, instruction])
