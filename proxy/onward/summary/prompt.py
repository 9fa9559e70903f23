"""What the summariser is shown: the instruction, and the transcript as text in chunks that fit."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.quoting import redacted_part_ends
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import keep_ends, shorten
from onward.analysis.tools.results import irreplaceable_exchanges
from onward.history.message import PartKind, Role, TokenCounter

MAX_CHUNKS = 4  # bounds the calls of a cold start, however long the history
WORDS_PER_TOKEN = 0.45  # notes are dense with paths and code
RESULT_CHARACTERS, CALL_CHARACTERS, TEXT_CHARACTERS = 1500, 600, 6000
SYSTEM_PROMPT = (
    "You write handover notes from the transcript of an assistant's work. You never continue the transcript."
)
OWN_PROMPT_FORMAT = "Put your whole reply inside one <summary>...</summary> block."
LEFT_OUT = "[Older steps are left out here.]"


@cache
def _prompt() -> str:
    return files("onward.summary").joinpath("prompt.txt").read_text("utf-8").strip()


def build_instruction(target: int, focus: str = "", own: str | None = None) -> str:
    """`own` is the operator's text, which takes the place of Onward's."""
    text = (f"{own}\n\n{OWN_PROMPT_FORMAT}" if own else _prompt()).replace(
        "{words}", str(max(40, int(target * WORDS_PER_TOKEN)))
    )
    guidance = f"\n\nThe user asks that the notes dwell on this: {escape_control_tags(focus)}" if focus else ""
    return f"<onward_summary_request>\n{text}{guidance}\n</onward_summary_request>"


def text_request(earlier: str, task: str, chunk: str, ask: str) -> str:
    blocks = {"onward_earlier_summary": earlier, "onward_task": task, "onward_transcript": chunk}
    return "\n\n".join([*(f"<{tag}>\n{text}\n</{tag}>" for tag, text in blocks.items() if text), ask])


def quote_user_requests(transcript: AnalyzedHistory, limit: int) -> str:
    """The first and the current request, which every chunk is shown with."""
    first = next((provenance.words for provenance in transcript.provenance if provenance.is_request), "")
    current = transcript.request_text
    labelled = {first: "The user first asked", current: "The user's latest request"}
    quoted = (
        f"{label}: {escape_control_tags(shorten(text, limit // 2, transcript.count_tokens))}"
        for text, label in labelled.items()
        if text
    )
    return "\n".join(quoted)


def split_transcript(transcript: AnalyzedHistory, start: int, end: int, size: int, most: int = MAX_CHUNKS) -> list[str]:
    """messages[start:end] as at most `most` texts of `size` tokens. The oldest steps are what is dropped."""
    whole = {(each.index, number) for each in irreplaceable_exchanges(transcript, start, end) for number in each.parts}
    packed: list[list[str]] = [[]]
    left = size
    for index in reversed(range(start, end)):
        entry = _entry(transcript, index, whole, 8 * size)
        tokens = transcript.count_tokens(entry) + 1
        if tokens > size:
            entry, tokens = shorten(entry, size - 1, transcript.count_tokens, tokens), size
        if tokens > left:
            if len(packed) == most:
                packed[-1].append(LEFT_OUT)
                break
            packed.append([])
            left = size
        packed[-1].append(entry)
        left -= tokens
    return ["\n".join(filter(None, reversed(entries))) for entries in reversed(packed)]


def text_overhead(earlier_tokens: int, task: str, ask: str, count: TokenCounter) -> int:
    return earlier_tokens + count(SYSTEM_PROMPT + text_request("-", task, LEFT_OUT, ask)) + 16


def _entry(transcript: AnalyzedHistory, index: int, whole: set[tuple[int, int]], longest: int) -> str:
    """The results in `whole` cannot be had again, so they are cut only at `longest` characters."""
    message, provenance = transcript.history.messages[index], transcript.provenance[index]
    lines = []
    for number, part in enumerate(message.parts):
        if part.kind is PartKind.TOOL_CALL:
            lines.append(f"(The assistant called {part.name}: {keep_ends(redact(part.text), CALL_CHARACTERS)})")
        elif part.kind is PartKind.IMAGE:
            lines.append("[image]")
        elif number in provenance.outputs:
            characters = longest if (index, number) in whole else RESULT_CHARACTERS
            lines.append(f"Result: {keep_ends(redacted_part_ends(message, number), characters)}")
        elif part.kind is PartKind.TEXT and message.role is Role.ASSISTANT and part.text:
            lines.append(f"Assistant: {keep_ends(redacted_part_ends(message, number), TEXT_CHARACTERS)}")
    if provenance.words:
        lines.append(f"User: {keep_ends(redact(provenance.words), TEXT_CHARACTERS)}")
    return escape_control_tags("\n".join(lines))
