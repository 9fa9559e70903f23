"""Finds a model by its Bedrock id in the table of the genai-prices package, which has its prices and its window.

Importing the package takes a third of a second, so that waits until the first lookup of such an id.
"""

from __future__ import annotations

import functools
import re
from typing import Any

MAX_CACHED_MODELS = 1024
MAX_ID_CHARACTERS = 200  # An ARN of a model or of a region's profile is shorter.

# An id is VENDOR.MODEL, after any region such as `us.` or `global.`, and may be the end of an ARN.
_MODEL_ID = re.compile(
    r"(?:arn:aws[^/]*/|bedrock/(?:converse/)?)?(?P<id>(?:[a-z-]{2,6}\.)?[a-z]+(?:21)?\.[a-z][\w.:-]*)"
)


def is_bedrock_id(model: str) -> bool:
    """Return whether a model's name has the form of Bedrock's ids."""
    return len(model) <= MAX_ID_CHARACTERS and bool(_MODEL_ID.fullmatch(model))


def is_table_loaded() -> bool:
    """Return whether `find_bedrock_model` can answer without blocking on the import."""
    return bool(_load_provider.cache_info().currsize)


def find_bedrock_model(model: str) -> Any:
    """Return the table's entry for a Bedrock id, or None for an id that it lacks and for any other name."""
    match = _MODEL_ID.fullmatch(model[:MAX_ID_CHARACTERS])
    return _find_entry(match["id"]) if match else None


@functools.lru_cache(maxsize=MAX_CACHED_MODELS)
def _find_entry(model_id: str) -> Any:
    return _load_provider().find_model(model_id)


@functools.cache
def _load_provider() -> Any:
    from genai_prices.data_snapshot import get_snapshot

    return next(provider for provider in get_snapshot().providers if provider.id == "aws")
