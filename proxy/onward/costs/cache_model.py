"""Estimates the usage of a call that was never sent, from the usage of a similar call that was.

Every estimate of a counterfactual bill uses this one model of a prompt cache. The cache serves a prefix of the prompt.
The call that was sent shows how much had to be paid in full, because it was new or had expired, and the other call
would have paid for the same. If the other call also rewrites its prompt, everything after the first change is lost from
the cache. The system prompt and the tools come before any change, so they stay cached if they were.
"""

from __future__ import annotations

from onward.adapters.usage import Usage


def estimate_cached_tokens(
    known: Usage, *, removed_tokens: int, fixed_tokens: int, unchanged_tokens: int | None = None
) -> int:
    """Return how much the cache would have served to a shorter form of the prompt that has the usage `known`.

    Args:
        removed_tokens: How much shorter the cached part of the prompt is.
        fixed_tokens: The size of the system prompt and the tools.
        unchanged_tokens: If this very call rewrites the prompt, the size of the part before the first change.
    """
    cached = known.cached - removed_tokens
    if unchanged_tokens is not None:
        cached = min(cached, unchanged_tokens)
    return max(cached, min(known.cached, fixed_tokens))


def resize_usage(known: Usage, prompt: int, cached: int) -> Usage:
    """Return the usage of a prompt of another size, whose uncached tokens keep their mix of plain input and writes."""
    if prompt == known.prompt and cached == known.cached and cached < prompt:
        return known  # Most calls go unchanged.
    prompt = max(prompt, 0)
    cached = min(max(cached, 0), prompt)
    scale = (prompt - cached) / max(known.prompt - known.cached, 1)
    return Usage(prompt, cached, known.output, round(known.written * scale), round(known.written_long * scale))
