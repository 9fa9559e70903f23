"""Reads the user's own messages from the histories that this process holds, for the inspector's titles and search."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from onward.analysis.provenance.history import first_request_text
from onward.analysis.provenance.model import Authorship
from onward.analysis.provenance.step import classify_step
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import keep_ends
from onward.core.clients.self_compaction import split_restored_text
from onward.core.clients.stable_history import PLACEHOLDER_TEXT
from onward.core.parse_cache import SentView
from onward.engine.session_cache import SessionCache
from onward.history.message import Role
from onward.store.live_messages import LiveUserMessages
from onward.store.user_messages import MAX_STORED_CHARACTERS

# Enough to recognise a request in a list.
MAX_TASK_CHARACTERS = 200
# This many times the kept length is searched for secrets, so that shortening a text never leaves half a secret.
SECRET_SEARCH_FACTOR = 4


class CachedUserMessages(LiveUserMessages):
    """Reads each thread's latest history from the session cache on demand, so that calls pay nothing for it."""

    def __init__(self, sessions: SessionCache) -> None:
        self._sessions = sessions

    def task(self, key: str, thread: str) -> str | None:
        """Return the start of a thread's first request, or None if the thread is not in memory."""
        sent = self._sessions.find_sent_view(key, thread)
        return read_task(sent) if sent else None

    def thread_messages(self, key: str, thread: str) -> Iterator[str] | None:
        """Return the user's messages in a thread, or None if the thread is not in memory."""
        sent = self._sessions.find_sent_view(key, thread)
        return _iter_user_texts(sent) if sent else None

    def all_messages(self) -> list[tuple[str, Iterator[str]]]:
        """Return the session's key and the user's messages for each thread in memory, newest first."""
        return [
            (session.identity.key, _iter_user_texts(sent))
            for session in self._sessions.list_active()
            for sent in session.parse_cache.list_sent_views()
        ]


def read_task(sent: SentView) -> str:
    """Return the start of the user's first request, without secrets."""
    request = first_request_text(sent.history, sent.profile)
    if PLACEHOLDER_TEXT in request:
        request = next((found.message.text for found in sent.volatile if found.has_placeholder), "")
    request = next(iter(split_restored_text(request)), "")
    return redact(request[:MAX_STORED_CHARACTERS])[:MAX_TASK_CHARACTERS]


def list_user_indices(sent: SentView, start: int, end: int) -> list[int]:
    """Return the indices of the user messages with text in messages[start:end]."""
    messages = enumerate(sent.history.messages[start:end], start)
    return [index for index, message in messages if message.role is Role.USER and message.text]


def read_user_text(sent: SentView, index: int) -> str:
    """Return what a person, and not the agent's harness, wrote in one message, without secrets."""
    history = sent.history
    step = bisect_right(history.step_starts, index)
    step_start = history.step_starts[step - 1] if step else 0
    renewed = {found.index: found.message for found in sent.volatile if found.has_placeholder}
    step_messages = [renewed.get(each, history.messages[each]) for each in range(step_start, history.step_end(index))]
    provenance = classify_step(step_messages, sent.profile, is_opening=not step)[index - step_start]
    if provenance.authorship < Authorship.ASIDE:
        return ""
    text = "\n".join(split_restored_text(provenance.user_text))
    searched = keep_ends(text, SECRET_SEARCH_FACTOR * MAX_STORED_CHARACTERS)
    return keep_ends(redact(searched), MAX_STORED_CHARACTERS)


def _iter_user_texts(sent: SentView) -> Iterator[str]:
    for index in list_user_indices(sent, 0, len(sent.history)):
        if text := read_user_text(sent, index):
            yield text
