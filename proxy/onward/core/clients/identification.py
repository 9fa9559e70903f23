"""Extracts what agents' profiles are matched against, identifies a request's thread, and describes the request."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import TypedDict

from onward.adapters.request import Request
from onward.agents.detection import Purpose, RequestFingerprint, detect_purpose, is_client_compaction
from onward.agents.profile import Profile
from onward.analysis.text.truncation import keep_ends
from onward.core.call import Thread
from onward.core.clients.stable_history import StableRequest
from onward.history.history import History
from onward.history.message import Message, PartKind, Role

# How much of a message's two ends is fingerprinted. An agent's request for a summary takes up to half of that.
FINGERPRINT_CHARACTERS = 16_000
# An agent may put a notice of its own in front of the user's first words, so two texts are read.
OPENING_TEXTS = 2
THREAD_ID_CHARACTERS = 12


class RequestFields(TypedDict):
    """The fields of a `Call` that follow from its request."""

    request: Request
    history: History
    profile: Profile
    thread: Thread
    tool_names: tuple[str, ...]
    fixed_tokens: int
    stable_length: int
    max_output_tokens: int | None


def describe_request(
    stable: StableRequest, profile: Profile, fingerprint: RequestFingerprint, thread_name: str = ""
) -> RequestFields:
    """Return the keyword arguments of `Call` that follow from a request."""
    request = stable.request
    return RequestFields(
        request=request,
        history=request.history,
        profile=profile,
        thread=identify_thread(request.history, profile, fingerprint, thread_name),
        tool_names=fingerprint.tools,
        fixed_tokens=request.fixed_tokens,
        stable_length=stable.stable_length,
        max_output_tokens=request.max_output_tokens,
    )


def fingerprint_request(request: Request, headers: Iterable[tuple[bytes, bytes]] = ()) -> RequestFingerprint:
    """Return the parts of a request that agents' profiles are matched against."""
    messages = request.history.messages
    last = next((message for message in reversed(messages) if message.role is not Role.SYSTEM), messages[0])
    return RequestFingerprint(
        b"\n".join(b"%s: %s" % header for header in headers).decode("latin-1"),
        request.system_prompt_start,
        request.tool_names,
        _join_ends(_list_user_texts(messages[0])[:OPENING_TEXTS]),
        _join_ends(_list_user_texts(last)[-1:]),
    )


def identify_thread(history: History, profile: Profile, fingerprint: RequestFingerprint, name: str = "") -> Thread:
    """Return the thread that a history belongs to.

    A thread is known by its messages before the first reply, which every later call repeats. A thread other than the
    main thread is also known by the `name` that the agent gives it in a header.
    """
    purpose = detect_purpose(profile, fingerprint)
    if purpose is Purpose.MAIN:
        name = ""
    opening_length = history.step_starts[0] if history.step_starts else len(history)
    digest = hashlib.sha256(f"{purpose} {name} ".encode() + history.prefix_hashes[opening_length])
    return Thread(digest.hexdigest()[:THREAD_ID_CHARACTERS], purpose, is_client_compaction(profile, fingerprint))


def _list_user_texts(message: Message) -> list[str]:
    """Return the texts of a user message, without those of tool results."""
    if message.role is not Role.USER:
        return []
    return [part.text for part in message.parts_of(PartKind.TEXT) if part.call_id is None]


def _join_ends(texts: list[str]) -> str:
    return "\n".join(keep_ends(text, FINGERPRINT_CHARACTERS) for text in texts)
