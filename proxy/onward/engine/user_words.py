"""The user's words in the histories that this process holds, for the inspector's titles and search."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from onward.core.readings import Shown
from onward.engine.sessions import Sessions
from onward.store import words
from onward.store.held_words import HeldWords
from onward.transcript.findings import Voice
from onward.transcript.message import Role
from onward.transcript.provenance import of_step
from onward.transcript.secrets import redact
from onward.transcript.steps import first_words
from onward.transcript.text import ends

TASK_CHARACTERS = 200  # enough to recognise a request in a list
SECRET_MARGIN = 4  # times the kept length that is searched for secrets, so that no cut leaves half of one


class SessionWords(HeldWords):
    """Reads the latest history of each thread on demand, so that calls pay nothing for it."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    def task(self, key: str, thread: str) -> str | None:
        shown = self._latest(key, thread)
        return task_of(shown) if shown else None

    def of_thread(self, key: str, thread: str) -> Iterator[str] | None:
        shown = self._latest(key, thread)
        return _texts(shown) if shown else None

    def of_all(self) -> list[tuple[str, Iterator[str]]]:
        return [
            (session.identity.key, _texts(shown))
            for session in self._sessions.newest_first()
            for shown in session.conversation.readings.all_shown()
        ]

    def _latest(self, key: str, thread: str) -> Shown | None:
        session = self._sessions.find(key)
        return session.conversation.readings.shown(thread) if session else None


def task_of(shown: Shown) -> str:
    """Return the start of the user's first request, without secrets."""
    request = first_words(shown.history, shown.profile)
    return redact(request[: words.CHARACTERS])[:TASK_CHARACTERS]


def user_turns(shown: Shown, start: int, end: int) -> list[int]:
    """Return the indices of the user messages with text in messages[start:end]."""
    messages = enumerate(shown.history.messages[start:end], start)
    return [index for index, message in messages if message.role is Role.USER and message.text]


def words_at(shown: Shown, index: int) -> str:
    """Return what a person, and not the harness, wrote in one message, without secrets."""
    history = shown.history
    step = bisect_right(history.cuts, index)
    first = history.cuts[step - 1] if step else 0
    step_messages = history.messages[first : history.step_end(index)]
    provenance = of_step(step_messages, shown.profile, is_opening=not step)[index - first]
    if provenance.voice < Voice.ASIDE:
        return ""
    return ends(redact(ends(provenance.words, SECRET_MARGIN * words.CHARACTERS)), words.CHARACTERS)


def _texts(shown: Shown) -> Iterator[str]:
    for index in user_turns(shown, 0, len(shown.history)):
        if text := words_at(shown, index):
            yield text
