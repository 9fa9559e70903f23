"""Reports the costs of the stored sessions.

Costs are not stored, because a change of prices applies to past calls too. They are worked out from the events, and
kept in memory. So the first report reads every event, and a later report reads only the events that are new.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from onward.costs.prices import PriceList
from onward.costs.responses import DayFigures, ModelFigures, SavingsPage, SavingsReport, SessionFigures
from onward.costs.session_costs import SessionCosts, TotalsByDayAndModel
from onward.costs.totals import CostTotals
from onward.store.models import Event
from onward.store.queries.events import iter_events_by_session
from onward.store.queries.paging import DEFAULT_PAGE_SIZE, SessionCursor
from onward.store.sql_store import SqlStore

MAX_REPORT_DAYS = 36_500  # This is the longest retention.
IDLE_SECONDS = 3600  # A session that has been idle for this long seldom goes on.
SESSIONS_PER_QUERY = 400  # This is less than a batch of events, so that sessions of one call need only one query.

_SELECT_SESSIONS = "SELECT session, created, updated FROM onward_sessions"


class _SessionTimes(NamedTuple):
    key: str
    created: float
    updated: float


@dataclass(slots=True)
class _CachedSession:
    """The costs of one session, as far as its events have been read.

    Attributes:
        created: The session's creation time. It changes if the session is forgotten and begins again.
        costs: The estimators' state, which takes memory for every call. It is dropped once the session is idle. If the
            session then goes on, its events are read again from the start.
        totals: The result so far.
        updated: The time of the session's last activity, as of the last complete read.
        last_event_number: The number of the last event that was read.
    """

    key: str
    created: float
    costs: SessionCosts | None
    totals: TotalsByDayAndModel
    updated: float = 0.0
    last_event_number: int = 0

    def total(self, since: date) -> CostTotals:
        return CostTotals.combine(totals for (day, _), totals in self.totals.items() if day >= since)

    def finish_reading(self, updated: float) -> None:
        self.updated = updated
        if updated < time.time() - IDLE_SECONDS:
            self.costs = None


class CostReporter:
    """Works out the costs of a store's sessions. Every method may raise `StoreError`.

    In a report, `scope` keeps to the sessions of one credential, and `since` keeps to the calls from that day on.
    """

    def __init__(self, store: SqlStore, price_list: PriceList) -> None:
        self._store = store
        self._price_list = price_list
        self._cache: dict[str, _CachedSession] = {}
        self._lock = asyncio.Lock()

    async def session_totals(self, key: str) -> CostTotals:
        """Return the total of one session, which is empty if the session does not exist."""
        async with self._lock:
            sessions = await self._load_sessions(f"{_SELECT_SESSIONS} WHERE session = ?", key)
            return CostTotals.combine(session.total(date.min) for session in sessions)

    async def report(
        self,
        scope: str | None = None,
        since: date = date.min,
        limit: int = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> SavingsPage:
        """Return the totals of all sessions, and one page of the sessions, the most recently active first."""
        after = SessionCursor.parse(cursor) if cursor else None
        async with self._lock:
            sessions = await self._load_scope(scope)
            return await asyncio.to_thread(_build_page, sessions, since, limit, after)

    async def full_report(self, since: date = date.min) -> SavingsReport:
        """Return the totals of all sessions, and every session in the order of its id."""
        async with self._lock:
            sessions = sorted(await self._load_scope(None), key=lambda session: session.key)
            return _build_report(sessions, since, list(_iter_session_figures(sessions, since)))

    async def _load_scope(self, scope: str | None) -> list[_CachedSession]:
        if scope is not None:
            return await self._load_sessions(f"{_SELECT_SESSIONS} WHERE scope = ?", scope)
        sessions = await self._load_sessions(_SELECT_SESSIONS)
        self._cache = {session.key: session for session in sessions}  # This drops the sessions that are gone.
        return sessions

    async def _load_sessions(self, query: str, *values: str) -> list[_CachedSession]:
        """Return the sessions that a query selects, after reading any of their events that are new."""
        rows = [_SessionTimes(*row) for row in await self._store.fetch(query, *values)]
        rows.sort(key=lambda row: row.created)  # Prices are cached by the half hour, so this order reuses them.
        unread = []
        partly_read = []
        for row in rows:
            session = self._find_or_reset(row)
            if session.updated == row.updated:
                session.finish_reading(row.updated)
            elif session.last_event_number:
                partly_read.append(row)
            else:
                unread.append(row)
        # The two groups are read separately, so that a new session does not cause old events to be fetched again.
        for group in (unread, partly_read):
            for start in range(0, len(group), SESSIONS_PER_QUERY):
                await self._read_new_events(group[start : start + SESSIONS_PER_QUERY])
        return [self._cache[row.key] for row in rows]

    def _find_or_reset(self, row: _SessionTimes) -> _CachedSession:
        """Return a session's cached costs, or new empty costs if those cannot be brought up to date."""
        session = self._cache.get(row.key)
        if session and session.created == row.created and (session.costs or session.updated == row.updated):
            return session
        costs = SessionCosts(self._price_list)
        self._cache[row.key] = _CachedSession(row.key, row.created, costs, costs.by_day_and_model)
        return self._cache[row.key]

    async def _read_new_events(self, rows: Sequence[_SessionTimes]) -> None:
        """Bring several sessions up to date, with a few queries for all of them."""
        updated_times = {row.key: row.updated for row in rows}
        after_number = min(self._cache[row.key].last_event_number for row in rows)
        async for batch in iter_events_by_session(self._store, list(updated_times), after_number):
            work = []
            for key, numbered_events in batch.items():
                session = self._cache[key]
                new_events = [event for number, event in numbered_events if number > session.last_event_number]
                session.last_event_number = max(session.last_event_number, numbered_events[-1].number)
                work.append((session.costs, new_events))
            await asyncio.to_thread(_add_events, work)
            # Only the batch's last session can have more events. Finishing the others now frees their memory.
            for key in list(batch)[:-1]:
                self._cache[key].finish_reading(updated_times[key])
        for row in rows:
            self._cache[row.key].finish_reading(row.updated)


def _add_events(work: Sequence[tuple[SessionCosts | None, list[Event]]]) -> None:
    for costs, events in work:
        assert costs, "`_find_or_reset` has given new costs to every session that has unread events"
        costs.add(events)


def _build_page(
    sessions: Sequence[_CachedSession], since: date, limit: int, after: SessionCursor | None
) -> SavingsPage:
    positions = {session.key: SessionCursor(session.updated, session.key) for session in sessions}
    remaining = [session for session in sessions if after is None or positions[session.key] < after]
    remaining.sort(key=lambda session: positions[session.key], reverse=True)
    listed = list(itertools.islice(_iter_session_figures(remaining, since), limit + 1))
    next_cursor = None
    if len(listed) > limit:
        del listed[limit:]
        next_cursor = positions[listed[-1]["id"]].encode()
    return {**_build_report(sessions, since, listed), "next": next_cursor}


def _iter_session_figures(sessions: Sequence[_CachedSession], since: date) -> Iterator[SessionFigures]:
    for session in sessions:
        totals = session.total(since)
        if totals.was_billed:
            yield {"id": session.key, **totals.figures()}


def _build_report(sessions: Sequence[_CachedSession], since: date, listed: list[SessionFigures]) -> SavingsReport:
    """Return a report that totals all of `sessions`, and lists the sessions in `listed`."""
    combined = defaultdict[tuple[date, str], CostTotals](CostTotals)
    for session in sessions:
        for (day, model), totals in session.totals.items():
            if day >= since:
                combined[day, model].merge(totals)

    by_day = defaultdict[date, CostTotals](CostTotals)
    by_model = defaultdict[str, CostTotals](CostTotals)
    for (day, model), totals in combined.items():
        by_day[day].merge(totals)
        by_model[model].merge(totals)
    days: list[DayFigures] = [
        {"day": day.isoformat(), **totals.figures()} for day, totals in sorted(by_day.items()) if totals.was_billed
    ]
    models: list[ModelFigures] = [
        {"model": model, **totals.figures()} for model, totals in sorted(by_model.items()) if totals.was_billed
    ]
    total = CostTotals.combine(combined.values())
    return SavingsReport(total=total.figures(), days=days, models=models, sessions=listed)
