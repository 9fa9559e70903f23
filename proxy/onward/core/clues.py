"""What a request shows of the agent that sent it, and of the thread that it belongs to."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from onward.agents.profile import Profile
from onward.agents.recognition import Clues, Purpose, is_own_compaction, purpose_of
from onward.core.call import Thread
from onward.dialects.request import Request
from onward.transcript.history import History
from onward.transcript.message import Kind, Message, Role
from onward.transcript.text import ends

CLUE_CHARACTERS = 16_000  # of a message's two ends; an agent's request for a summary takes up to half of that


def clues_of(request: Request, headers: Iterable[tuple[bytes, bytes]] = ()) -> Clues:
    messages = request.history.messages
    lines = b"\n".join(b"%s: %s" % each for each in headers).decode("latin-1")
    last = next((message for message in reversed(messages) if message.role is not Role.SYSTEM), messages[0])
    return Clues(
        lines, request.system_text, request.tools, _typed(messages[0], slice(2)), _typed(last, slice(-1, None))
    )


def _typed(message: Message, which: slice) -> str:
    texts = [part.text for part in message.of(Kind.TEXT) if part.call_id is None and message.role is Role.USER]
    return "\n".join(ends(text, CLUE_CHARACTERS) for text in texts[which])


def thread_of(history: History, profile: Profile, clues: Clues, named: str = "") -> Thread:
    """Known by its messages before the first reply, which every later call repeats, and by any name that it gives."""
    purpose = purpose_of(profile, clues)
    opening = history.links[history.cuts[0] if history.cuts else len(history)]
    name = hashlib.sha256(f"{purpose} {'' if purpose is Purpose.MAIN else named} ".encode() + opening).hexdigest()[:12]
    return Thread(name, purpose, is_own_compaction(profile, clues))
