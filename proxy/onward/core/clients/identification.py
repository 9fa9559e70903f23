"""What a request shows of the agent that sent it, and of the thread that it belongs to."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from onward.adapters.request import Request
from onward.agents.detection import Purpose, RequestFingerprint, detect_purpose, is_client_compaction
from onward.agents.profile import Profile
from onward.analysis.text.truncation import keep_ends
from onward.core.call import Thread
from onward.history.history import History
from onward.history.message import Message, PartKind, Role

CLUE_CHARACTERS = 16_000  # of a message's two ends; an agent's request for a summary takes up to half of that


def fingerprint_request(request: Request, headers: Iterable[tuple[bytes, bytes]] = ()) -> RequestFingerprint:
    messages = request.history.messages
    lines = b"\n".join(b"%s: %s" % each for each in headers).decode("latin-1")
    last = next((message for message in reversed(messages) if message.role is not Role.SYSTEM), messages[0])
    return RequestFingerprint(
        lines,
        request.system_prompt_start,
        request.tool_names,
        _typed(messages[0], slice(2)),
        _typed(last, slice(-1, None)),
    )


def _typed(message: Message, which: slice) -> str:
    texts = [
        part.text for part in message.parts_of(PartKind.TEXT) if part.call_id is None and message.role is Role.USER
    ]
    return "\n".join(keep_ends(text, CLUE_CHARACTERS) for text in texts[which])


def identify_thread(history: History, profile: Profile, clues: RequestFingerprint, named: str = "") -> Thread:
    """Known by its messages before the first reply, which every later call repeats, and by any name that it gives."""
    purpose = detect_purpose(profile, clues)
    opening = history.prefix_hashes[history.step_starts[0] if history.step_starts else len(history)]
    name = hashlib.sha256(f"{purpose} {'' if purpose is Purpose.MAIN else named} ".encode() + opening).hexdigest()[:12]
    return Thread(name, purpose, is_client_compaction(profile, clues))
