"""One file for each wire format, and what they share. Dialects read and patch messages, and never translate."""

from __future__ import annotations

from onward.dialects.base import Dialect
from onward.dialects.chat import Chat
from onward.dialects.messages import Messages
from onward.dialects.responses import Responses

CHAT, RESPONSES, MESSAGES = DIALECTS = Chat(), Responses(), Messages()


def route(path: str) -> tuple[Dialect, bool] | None:
    """The dialect spoken at `path`, and whether the call only counts tokens."""
    path = path.rstrip("/")
    if "/threads/" in path:  # the Assistants API has a route that also ends in /messages
        return None
    for dialect in DIALECTS:
        if path.endswith((dialect.path, dialect.path + dialect.compacting_path)):
            return dialect, False
        if dialect.counting_path and path.endswith(dialect.counting_path):
            return dialect, True
    return None
