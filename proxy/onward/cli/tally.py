"""What happened during one `onward run`, for its last lines."""

from __future__ import annotations

import contextlib
from collections import Counter

from onward.cli.figures import NO_COMPARISON, amount
from onward.cli.output import counted
from onward.core.records import SessionIdentity
from onward.core.view import CallWarning
from onward.costs.prices import PriceList
from onward.costs.session_costs import SessionCosts
from onward.costs.totals import CostTotals
from onward.errors import StoreError
from onward.store.models import MAIN_ROLE, Event, EventKind
from onward.store.queries.events import iter_events
from onward.store.sql_store import SqlStore


class Tally:
    def __init__(self) -> None:
        self._events: dict[SessionIdentity, list[Event]] = {}
        self._earlier_events: dict[SessionIdentity, list[Event]] = {}

    def add(self, identity: SessionIdentity, event: Event) -> None:
        self._events.setdefault(identity, []).append(event)

    async def read_earlier_events(self, store: SqlStore, before: float) -> None:
        """Load what the run's sessions did before it began, so that a resumed session is priced as `savings` does."""
        with contextlib.suppress(StoreError):
            for identity in list(self._events):
                events = iter_events(store, identity.key)
                self._earlier_events[identity] = [event async for event in events if event.at < before]

    @property
    def names(self) -> set[str]:
        return {identity.name for identity in list(self._events)}

    @property
    def main(self) -> SessionIdentity | None:
        """The session that was last worked in."""
        calls = [(each.role == MAIN_ROLE, each.at, who) for who, events in self._events.items() for each in events]
        return max(calls, key=lambda call: call[:2])[2] if calls else None

    def lines(self, prices: PriceList) -> list[str]:
        """Empty if no call came. The last one has the counts."""
        calls = [each for events in self._events.values() for each in events if each.kind is EventKind.CALL]
        if not calls:
            return []
        actions = Counter(action for each in calls for action in each.actions)
        failed = sum(each.outcome not in ("ok", "disconnected") for each in calls)
        made = counted(len(calls), "call") + (f" ({failed} failed)" if failed else "")
        done = f"{counted(actions['prune'], 'prune')}, {counted(actions['compact'], 'compaction')}"
        history, view = max(each.history_tokens for each in calls), max(each.view_tokens for each in calls)
        agents = {each.agent for each in calls if each.warning == CallWarning.CLIENT_COMPACTED}
        unmanaged = dict.fromkeys(each.unmanaged for each in calls if each.unmanaged)
        return [
            *(f"{agent} compacted its history itself; Onward put your earlier words back." for agent in agents),
            *(f"calls to {name} were only relayed, so nothing kept them inside the window." for name in unmanaged),
            *self._money(prices),
            f"{made}, {done}; history up to {history:,} tokens, view up to {view:,}",
        ]

    def _money(self, prices: PriceList) -> list[str]:
        accounts = {identity: SessionCosts(prices) for identity in self._events}
        for identity, account in accounts.items():
            account.skip(self._earlier_events.get(identity, ()))
            account.add(self._events[identity])
        bill = CostTotals.total(account.total() for account in accounts.values()).figures()
        if not bill["dollars"]:
            return []
        paid = f"at list prices, {amount(bill, 'paid')} paid"
        if unknown := bill["unpriced_calls"] + bill["relayed_calls"]:
            paid += f", besides {counted(unknown, 'call')} with no price"
        if bill["saved_share"] is None:
            return [f"{paid}. {NO_COMPARISON}."]
        saved = bill["dollars"]["direct"] - bill["dollars"]["paid"]
        outcome = f"${abs(saved):,.2f} saved" if saved > -0.005 else f"${-saved:,.2f} more"
        return [f"{paid}; without Onward, about {amount(bill, 'direct')}: {outcome}."]
