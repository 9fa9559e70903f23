"""The parts of a handoff that quote the client: standing notices and the user's messages.

They are taken from the original history every time, so they never decay.
"""

from __future__ import annotations

import re
from itertools import accumulate

from onward.conversation.control_tags import defuse
from onward.conversation.text import level, shorten
from onward.conversation.transcript import Transcript

SHORTEST = 200  # tokens; a message is dropped rather than cut below this
FRAMING = 4  # tokens around each quoted message
_RULE = re.compile(
    r"(?i)\b(?:never|always|must|do not|don'?t|rule|remember|important|only|jamais|toujours|nunca|siempre|nie|immer)\b"
    r"|不要|必须|禁止|永远|记住"
)


def standing(transcript: Transcript, fold: int, limit: int) -> str:
    """The newest notice on each topic, unless the tail has it. Over `limit`, the longest are shortened."""
    newest: dict[str, tuple[int, str]] = {}
    for index, provenance in enumerate(transcript.provenance):
        for topic, text in provenance.notices.items():
            newest.pop(topic, None)
            newest[topic] = (index, text)
    texts = list(dict.fromkeys(text for index, text in newest.values() if index < fold))
    sizes = [transcript.count(text) for text in texts]
    least = [min(size, SHORTEST) + FRAMING for size in sizes]
    fitting = sum(least[0] + spent <= limit for spent in accumulate(reversed(least[1:])))
    dropped = slice(1, len(texts) - fitting)  # the first is most likely the project's instructions
    del texts[dropped], sizes[dropped]
    cap = level(sizes, limit - FRAMING * len(texts))
    quoted = (shorten(text, cap, transcript.count, tokens=size) for text, size in zip(texts, sizes, strict=True))
    return "\n\n".join(filter(None, quoted))


def quoted(transcript: Transcript, start: int, end: int, limit: int) -> str:
    """What the user said in messages[start:end], numbered. Long ones are shortened before any is dropped."""
    said = {each.words: index for index, each in enumerate(transcript.provenance[start:end], start) if each.words}
    texts = {index: words for words, index in said.items()}  # of a message said twice, the later
    if not texts:
        return ""
    sizes = {index: _tokens(transcript, index) for index in texts}
    first = said[next(iter(said))]

    def expendable(index: int) -> float:
        age = 1 + (end - index) / (end - start)
        weight = (1 if transcript.provenance[index].is_request else 4) * (
            0.1 if _RULE.search(texts[index][:2000]) else 1
        )
        return 0 if index == first else (min(sizes[index], SHORTEST) + 20) * age * weight

    kept: list[int] = []
    spent = 0
    for index in sorted(texts, key=expendable):
        cost = min(sizes[index], SHORTEST) + FRAMING
        if spent + cost <= limit or not kept:
            kept.append(index)
            spent += cost
    cap = level([sizes[index] for index in kept], limit - FRAMING * len(kept))
    order = sorted(kept, key=lambda index: (index != first, index))
    lines = [shorten(texts[index], cap, transcript.count, tokens=sizes[index]) for index in order]
    numbered = [f"[{number}] {line}" for number, line in enumerate(filter(None, lines), 1)]
    if numbered and len(numbered) < len(texts):
        numbered.append(f"({len(texts) - len(numbered)} more did not fit.)")
    return "\n".join(numbered)


def _tokens(transcript: Transcript, index: int) -> int:
    words, parts = transcript.provenance[index].words, transcript.history.messages[index].parts
    return next((part.tokens for part in parts if part.text is words), None) or transcript.count(words)


def client_summary(transcript: Transcript, start: int, end: int) -> str:
    """The newest summary in messages[start:end] that the client wrote when it compacted by itself."""
    return next((defuse(each.summary) for each in reversed(transcript.provenance[start:end]) if each.summary), "")
