"""The accounts of all stored sessions. Each event is read once, so asking again costs little."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from typing import Any

from onward.money.account import Account
from onward.money.bill import Bill
from onward.money.prices import PriceList
from onward.store import catalogue
from onward.store.store import Store

MOST_DAYS = 36_500  # the longest retention
IDLE_SECONDS = 3600  # after which a session seldom goes on; if it does, its events are read again


@dataclass(slots=True)
class _Entry:
    account: Account
    created: float  # differs if the session was forgotten and began again
    updated: float = 0.0
    number: int = 0  # of the last event read


class Books:
    """Every method may raise StoreError."""

    def __init__(self, store: Store, prices: PriceList) -> None:
        self._store, self._prices = store, prices
        self._entries: dict[str, _Entry] = {}
        self._lock = asyncio.Lock()

    async def session(self, key: str) -> Bill:
        async with self._lock:
            accounts = await self._accounts("session = ?", key)
            return accounts[key].total() if accounts else Bill()

    async def report(self, scope: str | None = None, since: date = date.min) -> dict[str, Any]:
        """The `total`, and the same by `days`, `models` and `sessions`. Days are in this machine's time zone."""
        groups: dict[str, defaultdict[str, list[Bill]]] = {name: defaultdict(list) for name in ("day", "model", "id")}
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

    async def _accounts(self, condition: str, *values: str) -> dict[str, Account]:
        rows = await self._store.fetch(
            f"SELECT session, created, updated FROM onward_sessions WHERE {condition}", *values
        )
        return {row[0]: await self._caught_up(*row) for row in rows}

    async def _caught_up(self, key: str, created: float, updated: float) -> Account:
        entry = self._entries.get(key)
        if entry is None or entry.created != created or (entry.account.is_closed and entry.updated != updated):
            entry = self._entries[key] = _Entry(Account(self._prices), created)
        if entry.updated != updated:
            async for batch in catalogue.batches(self._store, key, entry.number):
                entry.number = batch[-1][0]
                await asyncio.to_thread(entry.account.add, [event for _, event in batch])
            entry.updated = updated
        if updated < time.time() - IDLE_SECONDS and not entry.account.is_closed:
            entry.account.close()
        return entry.account


def _report(groups: dict[str, defaultdict[str, list[Bill]]]) -> dict[str, Any]:
    def rows(name: str) -> list[dict[str, Any]]:
        totals = ({name: value, **Bill.total(bills).figures()} for value, bills in sorted(groups[name].items()))
        return [row for row in totals if row["calls"] or row["tokens"]["paid"]]  # not those that were only relayed

    total = Bill.total(bill for bills in groups["day"].values() for bill in bills)
    return {"total": total.figures(), "days": rows("day"), "models": rows("model"), "sessions": rows("id")}
