"""The user's words in the histories that this process holds, for the inspector's titles and search."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from onward.analysis.provenance.history import first_request_text
from onward.analysis.provenance.model import Authorship
from onward.analysis.provenance.step import classify_step
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import keep_ends
from onward.core.parse_cache import SentView
from onward.engine.session_cache import SessionCache
from onward.history.message import Role
from onward.store.live_messages import LiveUserMessages
from onward.store.user_messages import MAX_STORED_CHARACTERS

TASK_CHARACTERS = 200  # enough to recognise a request in a list
SECRET_MARGIN = 4  # times the kept length that is searched for secrets, so that no cut leaves half of one


class SessionWords(LiveUserMessages):
    """Reads the latest history of each thread on demand, so that calls pay nothing for it."""

    def __init__(self, sessions: SessionCache) -> None:
        self._sessions = sessions

    def task(self, key: str, thread: str) -> str | None:
        shown = self._latest(key, thread)
        return task_of(shown) if shown else None

    def thread_messages(self, key: str, thread: str) -> Iterator[str] | None:
        shown = self._latest(key, thread)
        return _texts(shown) if shown else None

    def all_messages(self) -> list[tuple[str, Iterator[str]]]:
        return [
            (session.identity.key, _texts(shown))
            for session in self._sessions.newest_first()
            for shown in session.conversation.readings.all_shown()
        ]

    def _latest(self, key: str, thread: str) -> SentView | None:
        session = self._sessions.find(key)
        return session.conversation.readings.shown(thread) if session else None


def task_of(shown: SentView) -> str:
    """Return the start of the user's first request, without secrets."""
    request = first_request_text(shown.history, shown.profile)
    return redact(request[:MAX_STORED_CHARACTERS])[:TASK_CHARACTERS]


def user_turns(shown: SentView, start: int, end: int) -> list[int]:
    """Return the indices of the user messages with text in messages[start:end]."""
    messages = enumerate(shown.history.messages[start:end], start)
    return [index for index, message in messages if message.role is Role.USER and message.text]


def words_at(shown: SentView, index: int) -> str:
    """Return what a person, and not the harness, wrote in one message, without secrets."""
    history = shown.history
    step = bisect_right(history.step_starts, index)
    first = history.step_starts[step - 1] if step else 0
    step_messages = history.messages[first : history.step_end(index)]
    provenance = classify_step(step_messages, shown.profile, is_opening=not step)[index - first]
    if provenance.authorship < Authorship.ASIDE:
        return ""
    return keep_ends(redact(keep_ends(provenance.words, SECRET_MARGIN * MAX_STORED_CHARACTERS)), MAX_STORED_CHARACTERS)


def _texts(shown: SentView) -> Iterator[str]:
    for index in user_turns(shown, 0, len(shown.history)):
        if text := words_at(shown, index):
            yield text
