"""Reading a saved conversation, and making from it the calls that its agent made."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onward.agent_logs.log import Log, LoggedCall, LoggedThread, Node
from onward.core.window import DEFAULT_REPLY
from onward.dialects import DIALECTS, GEMINI, RESPONSES, spoken_in
from onward.dialects.base import Dialect
from onward.dialects.values import dig, string
from onward.dialects.wire import BadRequest, Json, Unreadable, digest
from onward.files import read_text
from onward.transcript.history import History
from onward.transcript.message import Message, Role

EXPECTED = (
    "a request body with `messages`, `input` or `contents`, an array of messages, "
    "JSON Lines of either, or a session log of Claude Code, Codex, opencode or pi"
)
_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks


def read(path: Path) -> Log:
    """Raises ValueError with the cause."""
    try:
        body = _body(list(_values(read_text(path))))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if body.get("previous_response_id") or (body.get("conversation") and "input" in body):
        raise ValueError("the provider holds the history of this request, so there is nothing to replay")
    items = _items(body)
    dialect = spoken_in(body)
    history = History().extended(0, [_message(dialect, item, number) for number, item in enumerate(items, 1)])
    if not history.messages:
        raise ValueError("it holds no user or assistant message")
    ends = [*history.cuts, *([] if history.messages[-1].role is Role.ASSISTANT else [len(history)])]
    if not any(ends):
        raise ValueError("it holds nothing for the assistant to answer")
    kept = ("model", *dialect.cap_fields, *dialect.fixed_fields, "thinking", "reasoning")
    fields = {name: body[name] for name in kept if body.get(name) is not None}
    if dialect.requires_cap:
        fields.setdefault(dialect.cap_fields[0], DEFAULT_REPLY)
    nodes: list[Node] = []
    for item in items:
        nodes.append(Node(nodes[-1] if nodes else None, item))
    lengths, model = [len(history.lead) + end for end in ends if end], string(body, "model")
    calls = [LoggedCall(str(length), 0, model, nodes[length - 1]) for length in lengths]
    first = json.dumps(fields | {dialect.key: items[: lengths[0]]}).encode()
    return Log("", path, dialect, [LoggedThread("main", calls=calls)], first)


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(strict=False), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            raise ValueError(
                f"line {error.lineno}, column {error.colno} is not valid JSON ({cause}); expected {EXPECTED}"
            ) from None
        yield value


def _is_body(value: object) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {each.key for each in DIALECTS}) and "call_id" not in value


def _body(values: list[Any]) -> Json:
    """The one conversation in a file. A log of its calls holds all of it in the last."""
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if not values:
        raise ValueError(f"it is empty; expected {EXPECTED}")
    if not all(_is_body(value) or isinstance(value, list) for value in values):
        return _holding(values)
    *earlier, last = (value if isinstance(value, dict) else _holding(value) for value in values)
    whole = _digests(last) if earlier else []
    for number, body in enumerate(earlier, 1):
        if (part := _digests(body)) != whole[: len(part)]:
            raise ValueError(f"request {number} is not of the same conversation as the last; keep one to a file")
    return last


def _holding(items: list[Any]) -> Json:
    return {"contents" if dig(items, 0, "parts") else "messages": items}


def _items(body: Json) -> list[Any]:
    items = next((body[each.key] for each in DIALECTS if each.key in body), None)
    if isinstance(items, str) and "messages" not in body:
        return [{"role": "user", "content": items}]
    if not isinstance(items, list):
        raise ValueError("its messages are not an array")
    return items


def _digests(body: Json) -> list[bytes]:
    return [digest(item) for item in _items(body) if dig(item, "role") not in ("system", "developer")]


def _message(dialect: Dialect, item: Any, number: int) -> Message:
    is_typed = dialect is GEMINI or (dialect is RESPONSES and string(item, "type") not in ("", "message"))
    if not is_typed and not string(item, "role"):
        raise ValueError(f"entry {number} is not a message with a `role`; expected {EXPECTED}")
    try:
        message = dialect.read(json.dumps(item).encode(), len)
    except (BadRequest, RecursionError):
        raise ValueError(f"message {number} is nested too deeply") from None
    except Unreadable:
        raise ValueError(f"message {number} has the unknown role {string(item, 'role')[:40]!r}") from None
    if message.role is Role.USER and "content" not in item and not message.parts:
        raise ValueError(f"message {number} has no `content`")
    return message
