"""Reading a saved conversation, and making from it the calls that its agent made."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onward.adapters import ADAPTERS, GEMINI, RESPONSES, detect_adapter
from onward.adapters.base import Adapter
from onward.adapters.digest import message_digest
from onward.agent_logs.log import LoggedCall, LoggedThread, MessageNode, SessionLog
from onward.core.budget import DEFAULT_REPLY_TOKENS
from onward.errors import BadRequest, UnknownRequestShape
from onward.files import read_text
from onward.history.history import History
from onward.history.message import Message, Role
from onward.json_codec import JsonObject, dig, get_str

EXPECTED = (
    "a request body with `messages`, `input` or `contents`, an array of messages, "
    "JSON Lines of either, or a session log of Claude Code, Codex, opencode or pi"
)
_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks


def read_saved_conversation(path: Path) -> SessionLog:
    """Raises ValueError with the cause."""
    try:
        body = _body(list(_values(read_text(path))))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if body.get("previous_response_id") or (body.get("conversation") and "input" in body):
        raise ValueError("the provider holds the history of this request, so there is nothing to replay")
    items = _items(body)
    dialect = detect_adapter(body)
    history = History().extended(0, [_message(dialect, item, number) for number, item in enumerate(items, 1)])
    if not history.messages:
        raise ValueError("it holds no user or assistant message")
    ends = [*history.step_starts, *([] if history.messages[-1].role is Role.ASSISTANT else [len(history)])]
    if not any(ends):
        raise ValueError("it holds nothing for the assistant to answer")
    kept = ("model", *dialect.output_cap_fields, *dialect.fixed_fields, "thinking", "reasoning")
    fields = {name: body[name] for name in kept if body.get(name) is not None}
    if dialect.requires_output_cap:
        fields.setdefault(dialect.output_cap_fields[0], DEFAULT_REPLY_TOKENS)
    nodes: list[MessageNode] = []
    for item in items:
        nodes.append(MessageNode(nodes[-1] if nodes else None, item))
    lengths, model = [len(history.system_messages) + end for end in ends if end], get_str(body, "model")
    calls = [LoggedCall(str(length), 0, model, nodes[length - 1]) for length in lengths]
    first = json.dumps(fields | {dialect.messages_field: items[: lengths[0]]}).encode()
    return SessionLog("", path, dialect, [LoggedThread("main", calls=calls)], first)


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
    return (
        isinstance(value, dict)
        and bool(value.keys() & {each.messages_field for each in ADAPTERS})
        and "call_id" not in value
    )


def _body(values: list[Any]) -> JsonObject:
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


def _holding(items: list[Any]) -> JsonObject:
    return {"contents" if dig(items, 0, "parts") else "messages": items}


def _items(body: JsonObject) -> list[Any]:
    items = next((body[each.messages_field] for each in ADAPTERS if each.messages_field in body), None)
    if isinstance(items, str) and "messages" not in body:
        return [{"role": "user", "content": items}]
    if not isinstance(items, list):
        raise ValueError("its messages are not an array")
    return items


def _digests(body: JsonObject) -> list[bytes]:
    return [message_digest(item) for item in _items(body) if dig(item, "role") not in ("system", "developer")]


def _message(dialect: Adapter, item: Any, number: int) -> Message:
    is_typed = dialect is GEMINI or (dialect is RESPONSES and get_str(item, "type") not in ("", "message"))
    if not is_typed and not get_str(item, "role"):
        raise ValueError(f"entry {number} is not a message with a `role`; expected {EXPECTED}")
    try:
        message = dialect.read_message(json.dumps(item).encode(), len)
    except (BadRequest, RecursionError):
        raise ValueError(f"message {number} is nested too deeply") from None
    except UnknownRequestShape:
        raise ValueError(f"message {number} has the unknown role {get_str(item, 'role')[:40]!r}") from None
    if message.role is Role.USER and "content" not in item and not message.parts:
        raise ValueError(f"message {number} has no `content`")
    return message
