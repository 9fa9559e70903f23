"""Finds what Onward's store recorded of a session in an agent's log.

The log of a session that went through Onward has the whole history beside the usage of Onward's shorter views, and it
lacks Onward's summary calls. Replaying it as a direct session would give wrong figures, so the record is used instead.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onward.adapters.usage import Usage
from onward.agent_logs.log import SessionLog
from onward.agents.detection import Purpose
from onward.store.models import AUTO_NAME_PREFIX, Event, EventKind
from onward.store.queries.events import iter_events
from onward.store.sql_store import SqlStore

CLOCK_SLACK_SECONDS = 5  # An agent may log a call slightly before Onward receives it.
MIN_MATCHING_SHARE = 0.5  # More than this share of an unnamed session's calls must be in the log.


@dataclass(frozen=True, slots=True)
class StoredSession:
    """A session in the store. One log has several if its sub-agents have names of their own, or its API key changed."""

    key: str
    events: Sequence[Event]

    @property
    def calls(self) -> list[Event]:
        """The calls that Onward managed. In shadow mode calls go upstream unchanged, so they count as direct calls."""
        calls = (event for event in self.events if event.kind is EventKind.CALL)
        return [call for call in calls if call.history_tokens and not call.shadow]


async def find_stored_sessions(store: SqlStore, log: SessionLog) -> list[StoredSession]:
    """Return the stored sessions that belong to a log. Raises `StoreError`.

    A session belongs to the log if it has the log's id as its name. Where the agent sent no id, a session belongs to
    the log if it ran at the same time and the log has the usage of most of its calls.
    """
    names = {log.id, *(thread.name for thread in log.threads if thread.purpose is Purpose.SUB_AGENT)}
    logged_calls = [call for thread in log.threads for call in thread.calls]
    start = min(call.at for call in logged_calls)
    end = max(call.at for call in logged_calls) + CLOCK_SLACK_SECONDS
    logged_usages = _count_usages(call.usage for call in logged_calls)

    sessions = []
    for key, name, created, updated in await store.fetch("SELECT session, name, created, updated FROM onward_sessions"):
        has_logs_name = name in names
        is_candidate = name.startswith(AUTO_NAME_PREFIX) and created <= end and updated >= start
        if not (has_logs_name or is_candidate):
            continue
        session = StoredSession(key, [event async for event in iter_events(store, key)])
        if session.calls and (has_logs_name or _is_mostly_logged(session, logged_usages)):
            sessions.append(session)
    return sessions


def count_unrecorded_calls(log: SessionLog, sessions: Iterable[StoredSession]) -> int:
    """Count the log's calls that are in none of these sessions, as when the agent was resumed without Onward."""
    logged_count = sum(len(thread.calls) for thread in log.threads)
    recorded_count = sum(call.was_accepted for session in sessions for call in session.calls)
    return max(logged_count - recorded_count, 0)


def _is_mostly_logged(session: StoredSession, logged_usages: Counter[tuple[int, int]]) -> bool:
    stored_usages = _count_usages(call.usage for call in session.calls)
    return (stored_usages & logged_usages).total() > MIN_MATCHING_SHARE * stored_usages.total()


def _count_usages(usages: Iterable[Usage]) -> Counter[tuple[int, int]]:
    """Identify calls by their input counts, because some logs have only a placeholder for the output."""
    return Counter((usage.prompt, usage.cached) for usage in usages if usage.prompt)
