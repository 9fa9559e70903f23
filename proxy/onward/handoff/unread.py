"""Results that cannot be had again: quoted until a summariser has read them, and listed by reference after that."""

from __future__ import annotations

from onward.conversation.control_tags import defuse
from onward.conversation.exchanges import Exchange, exchanges
from onward.conversation.references import reference
from onward.conversation.results import Nature, nature
from onward.conversation.secrets import redact
from onward.conversation.text import ends, level, shorten
from onward.conversation.transcript import Transcript

LEAST_TOKENS = 150  # of one result; the oldest are left out rather than all cut below this
LABEL_TOKENS = 30
TRIVIAL_CHARS = 40  # "ok" and the like, which the snapshot and the summary say better


def unread_results(transcript: Transcript, start: int, end: int, limit: int) -> str:
    """Those in messages[start:end], which no summary covers."""
    results = {each.result.text: each for each in irreplaceable(transcript, start, end)}
    kept: list[tuple[Exchange, str, int]] = []
    spent = 0
    for text, exchange in reversed(results.items()):
        text = defuse(redact(ends(text, 8 * limit)))
        tokens = transcript.count(text)
        if (spent := spent + min(tokens, LEAST_TOKENS) + LABEL_TOKENS) > limit:
            break
        kept.insert(0, (exchange, text, tokens))
    cap = level([tokens for _, _, tokens in kept], limit - LABEL_TOKENS * len(kept))
    headings = [f"=== {defuse(redact(each.subject))} ({reference(each.index)}) ===" for each, _, _ in kept]
    texts = [shorten(text, cap, transcript.count, tokens=tokens) for _, text, tokens in kept]
    return "\n".join(f"{heading}\n{text}" for heading, text in zip(headings, texts, strict=True))


def irreplaceable(transcript: Transcript, start: int, end: int) -> list[Exchange]:
    provenance = transcript.provenance
    return [
        each
        for each in exchanges(transcript, start)
        if start <= each.index < end
        and nature(each) is Nature.IRREPLACEABLE
        and len(each.result.text) > TRIVIAL_CHARS
        and set(each.parts) & set(provenance[each.index].outputs)
    ]
