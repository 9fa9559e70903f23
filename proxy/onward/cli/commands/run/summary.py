"""Collects the events of one `onward run`, and words the lines that are printed at its end."""

from __future__ import annotations

import contextlib

from onward.cli.commands.run.protocol import RunSummary
from onward.cli.formatting import NO_SAVING_CLAIMED, format_amount
from onward.cli.output import pluralise
from onward.cli.wording import describe_actions, describe_calls, describe_peaks
from onward.core.records import SessionIdentity
from onward.core.view import CallWarning
from onward.costs.prices import PriceList
from onward.costs.session_costs import SessionCosts
from onward.costs.totals import Amount, CostTotals
from onward.errors import StoreError
from onward.store.models import MAIN_ROLE, Event, EventKind
from onward.store.queries.events import iter_events
from onward.store.sql_store import SqlStore
from onward.store.stats import SessionStats

HALF_A_CENT = 0.005  # A smaller loss rounds to nothing, and is not called a loss.


class RunRecorder:
    """Listens to the events of a run's proxies, which may belong to several sessions."""

    def __init__(self) -> None:
        self._events: dict[SessionIdentity, list[Event]] = {}
        self._earlier_events: dict[SessionIdentity, list[Event]] = {}
        self._stats = SessionStats()

    @property
    def session_names(self) -> set[str]:
        """The names of the sessions that have had an event."""
        return {identity.name for identity in self._events}

    def add_event(self, identity: SessionIdentity, event: Event) -> None:
        """Record an event of the run."""
        self._events.setdefault(identity, []).append(event)
        self._stats.add(event)

    async def load_earlier_events(self, store: SqlStore, before: float) -> None:
        """Load what the run's sessions did before it began, so that a resumed session is priced as `savings` does."""
        with contextlib.suppress(StoreError):
            for identity in list(self._events):
                events = iter_events(store, identity.key)
                self._earlier_events[identity] = [event async for event in events if event.at < before]

    def summarise(self, price_list: PriceList) -> RunSummary | None:
        """Return the summary of the run so far, or None if no model call has come through."""
        if not self._stats.calls:
            return None
        notes = self._describe_unusual_calls()
        costs = self._total_costs(price_list)
        cost_sentences = _describe_costs(costs) if costs.has_dollars else None
        return RunSummary(notes, cost_sentences, self._describe_counts(), self._find_main_session())

    def _describe_counts(self) -> str:
        stats = self._stats
        is_shadow = any(event.shadow for events in self._events.values() for event in events)
        calls = describe_calls(stats.calls, stats.failed_calls)
        actions = describe_actions(stats.prunes, stats.compactions)
        peaks = describe_peaks(stats.max_view_tokens, stats.max_history_tokens, is_hypothetical=is_shadow)
        return f"{calls}, {actions}. {peaks}"

    def _describe_unusual_calls(self) -> list[str]:
        calls = [event for events in self._events.values() for event in events if event.kind is EventKind.CALL]
        compacting_agents = dict.fromkeys(
            call.agent for call in calls if call.warning == CallWarning.CLIENT_COMPACTED and call.restored
        )
        unmanaged_apis = dict.fromkeys(call.unmanaged for call in calls if call.unmanaged)
        notes = []
        for agent in compacting_agents:
            notes.append(f"{agent} compacted the history itself, so Onward added your earlier messages back.")
        for api in unmanaged_apis:
            notes.append(f"Calls to {api} were forwarded unchanged, because Onward cannot compact them.")
        return notes

    def _total_costs(self, price_list: PriceList) -> CostTotals:
        total = CostTotals()
        for identity, events in self._events.items():
            costs = SessionCosts(price_list)
            costs.skip(self._earlier_events.get(identity, ()))
            costs.add(events)
            total.merge(costs.total())
        return total

    def _find_main_session(self) -> SessionIdentity:
        """Return the session that has the latest call of a main thread, or else the latest event."""

        def rank(identity: SessionIdentity) -> tuple[bool, float]:
            return max((event.role == MAIN_ROLE, event.at) for event in self._events[identity])

        return max(self._events, key=rank)


def _describe_costs(costs: CostTotals) -> str:
    figures = costs.figures()
    paid = f"Cost at API list prices: {format_amount(figures, 'paid')}"
    if unpriced_calls := costs.unpriced_calls + costs.relayed_calls:
        paid += f", not counting {pluralise(unpriced_calls, 'call')} with no known price"
    if not costs.is_comparable:
        return f"{paid}. {NO_SAVING_CLAIMED}."
    saving = costs.dollars(Amount.DIRECT) - costs.dollars(Amount.PAID)
    effect = "saved" if saving > -HALF_A_CENT else "added"
    return f"{paid}. Without Onward: about {format_amount(figures, 'direct')}. Onward {effect} ${abs(saving):,.2f}."
