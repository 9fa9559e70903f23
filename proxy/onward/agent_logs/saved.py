"""Reads a saved conversation, and works out from it the calls that its agent made.

The file may hold a request body, an array of messages, or JSON Lines of either. It has no times and no usage, so the
agent is assumed to have made one call before each reply.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onward.adapters import ADAPTERS, GEMINI, RESPONSES, detect_adapter
from onward.adapters.base import Adapter
from onward.agent_logs.log import MAIN_THREAD_NAME, LoggedCall, LoggedThread, MessageNode, SessionLog
from onward.core.budget import DEFAULT_REPLY_TOKENS
from onward.errors import BadRequest, UnknownRequestShape
from onward.files import read_text
from onward.history.history import History
from onward.history.message import Message, Role
from onward.json_codec import JsonObject, dig, get_str

EXPECTED_FORMS = (
    "a request body with `messages`, `input` or `contents`, an array of messages, "
    "JSON Lines of either, or a session log of Claude Code, Codex, opencode or pi"
)
# An error message quotes no more of an unknown role than this.
MAX_QUOTED_ROLE_CHARACTERS = 40

# Files that were concatenated keep their byte-order marks between the values.
_SEPARATOR = re.compile(r"[\s\ufeff]*")


def read_saved_conversation(path: Path) -> SessionLog:
    """Read a saved conversation as a session of one thread. Raises ValueError with the cause if that is impossible."""
    try:
        body = _final_body(list(_parse_values(read_text(path))))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if body.get("previous_response_id") or (body.get("conversation") and "input" in body):
        raise ValueError("the provider holds the history of this request, so there is nothing to replay")
    items = _message_items(body)
    adapter = detect_adapter(body)
    call_lengths = _find_call_lengths(adapter, items)

    nodes: list[MessageNode] = []
    for item in items:
        nodes.append(MessageNode(nodes[-1] if nodes else None, item))
    model = get_str(body, "model") or get_str(body, "modelId")
    calls = [LoggedCall(id=str(length), at=0, model=model, history=nodes[length - 1]) for length in call_lengths]
    first_body = _build_request_body(adapter, body, items[: call_lengths[0]])
    return SessionLog("", path, adapter, [LoggedThread(MAIN_THREAD_NAME, calls=calls)], first_body)


def _find_call_lengths(adapter: Adapter, items: list[Any]) -> list[int]:
    """Return how many items each call sent: there is one call before each reply, and one for unanswered messages."""
    messages = [_parse_message(adapter, item, number) for number, item in enumerate(items, 1)]
    history = History().extended(0, messages)
    if not history.messages:
        raise ValueError("it holds no user or assistant message")
    ends = [start for start in history.step_starts if start > 0]
    if history.messages[-1].role is not Role.ASSISTANT:
        ends.append(len(history))
    if not ends:
        raise ValueError("it holds nothing for the assistant to answer")
    return [len(history.system_messages) + end for end in ends]


def _build_request_body(adapter: Adapter, body: JsonObject, items: list[Any]) -> bytes:
    """Return a request with these messages, and only those of the saved body's fields that affect its budget."""
    names = (
        "model",
        "modelId",
        "inferenceConfig",
        "thinking",
        "reasoning",
        *adapter.output_cap_fields,
        *adapter.fixed_fields,
    )
    fields = {name: body[name] for name in names if body.get(name) is not None}
    if adapter.requires_output_cap:
        fields.setdefault(adapter.output_cap_fields[0], DEFAULT_REPLY_TOKENS)
    fields[adapter.messages_field] = items
    return json.dumps(fields).encode()


def _parse_values(text: str) -> Iterator[Any]:
    """Yield each JSON value in a text, whether the values are one to a line or spread over many lines."""
    decoder = json.JSONDecoder(strict=False)
    offset = _skip_separator(text, 0)
    while offset < len(text):
        try:
            value, end = decoder.raw_decode(text, offset)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            raise ValueError(
                f"line {error.lineno}, column {error.colno} is not valid JSON ({cause}); expected {EXPECTED_FORMS}"
            ) from None
        yield value
        offset = _skip_separator(text, end)


def _skip_separator(text: str, offset: int) -> int:
    separator = _SEPARATOR.match(text, offset)
    return separator.end() if separator else offset


def _final_body(values: list[Any]) -> JsonObject:
    """Return a request body with all the messages of a file. In a list of requests, the last has them all."""
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if not values:
        raise ValueError(f"it is empty; expected {EXPECTED_FORMS}")
    if not all(_is_request_body(value) or isinstance(value, list) for value in values):
        return _wrap_in_body(values)

    *earlier_bodies, last_body = (value if isinstance(value, dict) else _wrap_in_body(value) for value in values)
    if earlier_bodies:
        _check_all_are_prefixes(earlier_bodies, last_body)
    return last_body


def _check_all_are_prefixes(earlier_bodies: list[JsonObject], last_body: JsonObject) -> None:
    adapter = detect_adapter(last_body)
    last_digests = _message_digests(adapter, last_body)
    for number, body in enumerate(earlier_bodies, 1):
        digests = _message_digests(adapter, body)
        if digests != last_digests[: len(digests)]:
            raise ValueError(
                f"request {number} belongs to another conversation than the last request; use one file for each"
            )


def _is_request_body(value: object) -> bool:
    # A custom tool call in the Responses API also has an `input`, but is a message.
    if not isinstance(value, dict) or "call_id" in value:
        return False
    return any(adapter.messages_field in value for adapter in ADAPTERS)


def _wrap_in_body(items: list[Any]) -> JsonObject:
    is_gemini = bool(dig(items, 0, "parts"))
    return {"contents" if is_gemini else "messages": items}


def _message_items(body: JsonObject) -> list[Any]:
    items = next((body[adapter.messages_field] for adapter in ADAPTERS if adapter.messages_field in body), None)
    if isinstance(items, str) and "messages" not in body:
        return [{"role": "user", "content": items}]
    if not isinstance(items, list):
        raise ValueError("its messages are not an array")
    return items


def _message_digests(adapter: Adapter, body: JsonObject) -> list[bytes]:
    return [adapter.digest(item) for item in _message_items(body) if dig(item, "role") not in ("system", "developer")]


def _parse_message(adapter: Adapter, item: Any, number: int) -> Message:
    """Parse the item at a position that counts from 1. Raises ValueError, naming that position, if it is invalid."""
    is_responses_item = adapter is RESPONSES and get_str(item, "type") not in ("", "message")
    needs_role = adapter is not GEMINI and not is_responses_item
    role = get_str(item, "role")
    if needs_role and not role:
        raise ValueError(f"entry {number} is not a message with a `role`; expected {EXPECTED_FORMS}")
    try:
        message = adapter.read_message(json.dumps(item).encode(), len)
    except (BadRequest, RecursionError):
        raise ValueError(f"message {number} is nested too deeply") from None
    except UnknownRequestShape:
        raise ValueError(f"message {number} has the unknown role {role[:MAX_QUOTED_ROLE_CHARACTERS]!r}") from None
    if message.role is Role.USER and "content" not in item and not message.parts:
        raise ValueError(f"message {number} has no `content`")
    return message
