"""The accounts of all stored sessions. Each event is read once, so asking again costs little."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from typing import Any

from onward.costs.prices import PriceList
from onward.costs.session_costs import SessionCosts
from onward.costs.totals import CostTotals
from onward.store.queries.events import EVENT_BATCH_SIZE, _fetch_events
from onward.store.sql_store import SqlStore

MAX_REPORT_DAYS = 36_500  # the longest retention
IDLE_SECONDS = 3600  # after which a session seldom goes on; if it does, its events are read again


@dataclass(slots=True)
class _Entry:
    account: SessionCosts
    created: float  # differs if the session was forgotten and began again
    updated: float = 0.0
    number: int = 0  # of the last event read


class CostReporter:
    """Every method may raise StoreError."""

    def __init__(self, store: SqlStore, prices: PriceList) -> None:
        self._store, self._prices = store, prices
        self._entries: dict[str, _Entry] = {}
        self._lock = asyncio.Lock()

    async def session_totals(self, key: str) -> CostTotals:
        async with self._lock:
            accounts = await self._accounts("session = ?", key)
            return accounts[key].total() if accounts else CostTotals()

    async def report(self, scope: str | None = None, since: date = date.min) -> dict[str, Any]:
        """The `total`, and the same by `days`, `models` and `sessions`. Days are in this machine's time zone."""
        groups: dict[str, defaultdict[str, list[CostTotals]]] = {
            name: defaultdict(list) for name in ("day", "model", "id")
        }
        async with self._lock:
            accounts = await (self._accounts("1 = 1") if scope is None else self._accounts("scope = ?", scope))
            if scope is None:
                self._entries = {key: self._entries[key] for key in accounts}
            for key, account in accounts.items():
                for (day, model), bill in account.bills.items():
                    if day >= since:
                        for name, value in ("day", day.isoformat()), ("model", model), ("id", key):
                            groups[name][value].append(bill)
            return await asyncio.to_thread(_report, groups)

    async def _accounts(self, condition: str, *values: str) -> dict[str, SessionCosts]:
        rows = await self._store.fetch(
            f"SELECT session, created, updated FROM onward_sessions WHERE {condition}", *values
        )
        return {row[0]: await self._caught_up(*row) for row in rows}

    async def _caught_up(self, key: str, created: float, updated: float) -> SessionCosts:
        entry = self._entries.get(key)
        if entry is None or entry.created != created or (entry.account.is_closed and entry.updated != updated):
            entry = self._entries[key] = _Entry(SessionCosts(self._prices), created)
        if entry.updated != updated:
            while batch := await _fetch_events(self._store, key, entry.number, EVENT_BATCH_SIZE):
                entry.number = batch[-1][0]
                await asyncio.to_thread(entry.account.add, [event for _, event in batch])
            entry.updated = updated
        if updated < time.time() - IDLE_SECONDS and not entry.account.is_closed:
            entry.account.close()
        return entry.account


def _report(groups: dict[str, defaultdict[str, list[CostTotals]]]) -> dict[str, Any]:
    def rows(name: str) -> list[dict[str, Any]]:
        totals = ({name: value, **CostTotals.total(bills).figures()} for value, bills in sorted(groups[name].items()))
        return [row for row in totals if row["calls"] or row["tokens"]["paid"]]  # not those that were only relayed

    total = CostTotals.total(bill for bills in groups["day"].values() for bill in bills)
    return {"total": total.figures(), "days": rows("day"), "models": rows("model"), "sessions": rows("id")}
