"""Messages that belong to one request, and not to the history that later requests repeat."""

from __future__ import annotations

from dataclasses import dataclass

from onward.history.message import Message


@dataclass(frozen=True, slots=True)
class VolatileMessage:
    """A message that the client inserts or rewrites on each call, such as an author's note or a clock.

    Attributes:
        index: How many messages of the history come before this message.
        message: The message as it was read.
        raw: The client's bytes for the message.
        has_placeholder: The history's message at `index` is a placeholder, which this message replaces in a view.
    """

    index: int
    message: Message
    raw: bytes
    has_placeholder: bool = False
