"""What providers attach to reasoning so that they can tell when it comes back changed or out of place."""

from __future__ import annotations

import functools
import hashlib
import json
from typing import Any

from tests.support.wire import Json, parts_of, text_of

_BILLING_LINE = "x-anthropic-billing-header:"  # Claude Code's first system block, which Anthropic strips


def opening(body: Json) -> str:
    """The hash of what precedes the first message of a Messages request."""
    system = [part for part in parts_of(body.get("system")) if not text_of(part).startswith(_BILLING_LINE)]
    return _hash(system, body.get("tools") or [])


def extend(prefix: str, message: Json) -> str:
    return _hash(prefix, message)


def whole(body: Json) -> str:
    prefix = opening(body)
    for message in body["messages"]:
        prefix = extend(prefix, message)
    return prefix


def signature(prefix: str, thinking: str) -> str:
    return _hash(prefix, thinking)


def encrypted(item_id: str) -> str:
    """The `encrypted_content` of a Responses reasoning item."""
    return "gAAAA" + _hash(item_id)


def _hash(*values: Any) -> str:
    return _hash_json(json.dumps(values))


@functools.lru_cache(maxsize=4096)  # each call repeats the messages of the one before
def _hash_json(values: str) -> str:
    return hashlib.sha256(json.dumps(_plain(json.loads(values)), sort_keys=True).encode()).hexdigest()


def _plain(node: Any) -> Any:
    """`node` without the differences that a provider does not see."""
    if isinstance(node, list):
        return [_plain(child) for child in node]
    if not isinstance(node, dict):
        return node
    return {
        key: _plain(parts_of(value) if key == "content" and isinstance(value, str) else value)
        for key, value in node.items()
        if key != "cache_control" and value is not None
    }
