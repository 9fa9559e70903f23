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

CLOCK_SLACK_SECONDS = 5  # an agent may log a call slightly before Onward receives it


@dataclass(frozen=True, slots=True)
class RecordedSession:
    """A session in the store. One log has several if its sub-agents have names of their own, or its key changed."""

    id: str
    events: Sequence[Event]

    @property
    def calls(self) -> list[Event]:
        """The calls that Onward managed. A shadow's calls went upstream unchanged, so they count as direct ones."""
        calls = (event for event in self.events if event.kind is EventKind.CALL)
        return [call for call in calls if call.history_tokens and not call.shadow]


async def find_recorded(store: SqlStore, log: SessionLog) -> list[RecordedSession]:
    """Return the stored sessions that belong to a log. Raises StoreError.

    A session belongs to the log if it has the log's id as its name. Where the agent sent no id, it belongs to the log
    if it ran at the same time and the log has the usage of most of its calls.
    """
    names = {log.id, *(thread.name for thread in log.threads if thread.purpose is Purpose.SUB_AGENT)}
    times = [call.at for thread in log.threads for call in thread.calls]
    start = min(times)
    end = max(times) + CLOCK_SLACK_SECONDS
    logged = _fingerprints(call.usage for thread in log.threads for call in thread.calls)
    found = []
    for key, name, created, updated in await store.fetch("SELECT session, name, created, updated FROM onward_sessions"):
        is_named = name in names
        overlaps = created <= end and updated >= start
        if not is_named and not (overlaps and name.startswith(AUTO_NAME_PREFIX)):
            continue
        session = RecordedSession(key, [event async for event in iter_events(store, key)])
        recorded = _fingerprints(call.usage for call in session.calls)
        is_in_log = 2 * (recorded & logged).total() > recorded.total()
        if session.calls and (is_named or is_in_log):
            found.append(session)
    return found


def count_unrecorded(log: SessionLog, sessions: Iterable[RecordedSession]) -> int:
    """Count the log's calls that are in none of these sessions, as when the agent was resumed without Onward."""
    recorded = sum(call.outcome in ("ok", "disconnected") for session in sessions for call in session.calls)
    return max(sum(len(thread.calls) for thread in log.threads) - recorded, 0)


def _fingerprints(usages: Iterable[Usage]) -> Counter[tuple[int, int]]:
    """Identify calls by their input counts, because some logs have only a placeholder for the output."""
    return Counter((usage.prompt, usage.cached) for usage in usages if usage.prompt)
