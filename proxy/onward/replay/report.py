"""Adds up logs: what was paid, and what each policy would have done and cost. The reports' keys are a public format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from functools import partial
from typing import Any

from onward.adapters import MESSAGES
from onward.agent_logs.log import LoggedCall, LoggedThread, SessionLog
from onward.agents import ProfileRegistry
from onward.agents.detection import compaction_threshold
from onward.compaction.checkpoint import Action
from onward.core.budget import Window
from onward.costs.baseline import cost_of_rewrite
from onward.costs.prices import LONG_SECONDS, PriceList, Prices
from onward.costs.session_costs import SessionCosts
from onward.costs.totals import CostTotals
from onward.history.tokens import estimate_tokens
from onward.limits import table
from onward.replay.logged_calls import Step, steps
from onward.replay.simulation import Effort, Outcome, Simulation
from onward.replay.stored_sessions import RecordedSession, count_unrecorded
from onward.settings import Settings
from onward.store.models import Event, EventKind
from onward.summary.writer import SummaryFunction
from onward.tokenizer import load_counter

POLICIES = ("fit", "save")
Played = tuple[Step, Prices, Mapping[str, Outcome]]  # by policy
Watch = Callable[[SessionLog, Iterable[Played]], Iterable[Played]]


class Basis(StrEnum):
    """What a report's figures rest on."""

    REPLAY = "replay"  # the session went directly, and each policy was played over it
    STORE = "store"  # the session went through Onward, and the figures are those of `onward savings`
    USAGE = "usage"  # the prompts were shortened and there is no record of how, so only the log's usage is priced


@dataclass(slots=True)
class _Findings:
    """The part of a report that depends on its basis."""

    basis: Basis
    policy: str
    bill: CostTotals = field(default_factory=CostTotals)
    calls: list[dict[str, Any]] = field(default_factory=list)
    handoffs: list[dict[str, Any]] = field(default_factory=list)
    done: Counter[str] = field(default_factory=Counter)
    ended_by_sizes: bool = False


class Replayer:
    """A call counts once, however many logs it was copied to, and only from `since` on."""

    def __init__(
        self, settings: Settings, model: str | None = None, since: float = 0, summarise: SummaryFunction | None = None
    ) -> None:
        self._settings, self._model, self._since, self._summarise = settings, model, since, summarise
        self._agents, self._prices = ProfileRegistry(settings.tools), PriceList(settings.prices_for)
        self._seen: set[str] = set()
        self.total = CostTotals()  # of the sessions that were replayed
        self.recorded_total = CostTotals()  # of the sessions that went through Onward

    def report(
        self, log: SessionLog, watch: Watch = lambda _, played: played, recorded: Sequence[RecordedSession] = ()
    ) -> dict[str, Any]:
        """Describe one log. `recorded` holds its sessions in Onward's store, if it went through Onward."""
        found = self._from_store(log, recorded) if recorded else self._replayed(log, watch)
        longest = max(log.threads, key=lambda thread: len(thread.calls))
        model = self._model or longest.calls[-1].model
        counted = ("retries", "failed_calls", "summaries", "failed_summaries")
        return {
            "agent": log.agent,
            "id": log.id,
            "project": log.project,
            "lacks_history": log.lacks_history,
            "file": str(log.path),
            "basis": found.basis.value,
            "stored_sessions": [session.id for session in recorded],
            "unrecorded_calls": count_unrecorded(log, recorded) if recorded else 0,
            "model": model,
            "dialect": log.adapter.name,
            "window": self.window(model, longest).prompt_limit,
            "policy": found.policy,
            "sub_agents": sum(thread.purpose == "sub-agent" for thread in log.threads if thread.calls),
            "own_compactions": sum(thread.compactions for thread in log.threads),
            "totals": {"compactions": found.done["compact"], "prunes": found.done["prune"]}
            | {each: found.done[each] for each in counted},
            "ended_by_sizes": found.ended_by_sizes,
            "costs": costs(found.bill, found.basis, found.policy),
            "savings": found.bill.savings(),
            "calls": [{"number": number, **call} for number, call in enumerate(found.calls, 1)],
            "handoffs": found.handoffs,
        }

    def _from_store(self, log: SessionLog, recorded: Sequence[RecordedSession]) -> _Findings:
        """Price the session's stored events exactly as `onward savings` does."""
        self._seen.update(call.id for thread in log.threads for call in thread.calls)
        calls = sorted((call for session in recorded for call in session.calls), key=lambda call: call.at)
        found = _Findings(Basis.STORE, "save" if any(call.policy == "save" for call in calls) else "fit")
        for call in (call for call in calls if call.at >= self._since):
            found.calls.append(_recorded_call(call))
            found.done.update(call.actions, retries=call.attempts > 1, failed_calls=call.has_failed)
        for session in recorded:
            account = SessionCosts(self._prices)
            account.add(session.events)
            found.bill = CostTotals.total([found.bill, account.total(date.fromtimestamp(self._since))])
            for event in session.events:
                if event.kind is EventKind.SUMMARY and event.at >= self._since:
                    found.done.update(summaries=event.outcome == "ok", failed_summaries=event.has_failed)
        self.recorded_total = CostTotals.total([self.recorded_total, found.bill])
        return found

    def _replayed(self, log: SessionLog, watch: Watch) -> _Findings:
        """Play each policy over the log, or price only its usage if that shows that its prompts were shortened."""
        policy = self._settings.policy
        found = _Findings(Basis.REPLAY, policy)
        as_logged = _Findings(Basis.USAGE, policy)
        efforts = {name: Effort(is_bounded=not log.first_body) for name in POLICIES}
        was_shortened = False
        for step, prices, outcomes in watch(log, self._played(log, efforts)):
            was_shortened |= step.was_shortened
            if step.logged.id in self._seen or step.logged.at < self._since:
                continue
            self._seen.add(step.logged.id)
            _add(found.bill, step, prices, outcomes, policy)
            if log.first_body:  # unlike the calls in an agent's log, those of a saved request may never have been sent
                found.bill.counts["uncompared_calls"] += _is_past_window(step)
            self._note_outcome(found, step, outcomes[policy])
            _add_as_logged(as_logged, step, prices)
        if was_shortened:
            return as_logged
        found.ended_by_sizes = any(effort.is_spent for effort in efforts.values())
        self.total = CostTotals.total([self.total, found.bill])
        return found

    def _note_outcome(self, found: _Findings, step: Step, outcome: Outcome) -> None:
        view = outcome.view
        action = ",".join(view.checkpoint.actions) if view.is_new else "reuse" if view.checkpoint.length else "pass"
        trigger = view.checkpoint.trigger.value if view.is_new else ""
        found.calls.append(_call(step, outcome.usage.prompt, action, trigger))
        found.done.update("summaries" if is_good else "failed_summaries" for _, is_good in outcome.summaries)
        found.done.update(view.checkpoint.actions if view.is_new else ())
        if view.is_new and Action.COMPACT in view.checkpoint.actions and (made := view.checkpoint.handoff):
            written = [each.text for each in made.sections if self._summarise or each.name != "summary"]
            found.handoffs += [{"call": len(found.calls), "text": "\n\n".join(written)}] if written else []

    def window(self, model: str, thread: LoggedThread) -> Window:
        """One that the log itself outgrew is not believed."""
        listed = Window(*table.lookup_window(model) or ())
        return self._settings.window_for(model) or (
            listed if thread.peak_prompt_tokens <= (listed.prompt_limit or 0) else Window()
        )

    def _played(self, log: SessionLog, efforts: Mapping[str, Effort]) -> Iterator[Played]:
        settings = self._settings
        count = load_counter(settings.tokenizer) if log.first_body else estimate_tokens  # a log's usage corrects it
        for thread in (each for each in log.threads if each.calls):
            models = {call.model: self._model or call.model for call in thread.calls}
            prices_of = self._pricing(log, thread)
            windows, peak = (
                {logged: self.window(model, thread) for logged, model in models.items()},
                thread.peak_prompt_tokens,
            )
            plays = {
                name: Simulation(
                    replace(settings.rules, policy=name),
                    efforts[name],
                    self._summarise if name == settings.policy else None,
                    settings.summary_prompt,
                )
                for name in POLICIES
            }
            for step in steps(log, thread, self._agents, count, prices_of(thread.calls[0])):
                call, model = step.call, step.logged.model
                call.model, call.window = models[model], windows[model]
                own = None if log.first_body else call.profile.compaction
                if own and own.window and peak <= (compaction_threshold(own, call.model, None) or 0) + own.reserve:
                    call.client_limit = partial(compaction_threshold, own, call.model)
                prices = prices_of(step.logged)
                yield step, prices, {name: play.take(step, prices) for name, play in plays.items()}

    def _pricing(self, log: SessionLog, thread: LoggedThread) -> Callable[[LoggedCall], Prices]:
        """The log's usage shows which cache, if any, the agent asked for."""
        usages = [call.usage for call in thread.calls if call.usage.prompt]
        is_long = 2 * sum(each.written_long for each in usages) > sum(each.written for each in usages)
        api = "chat" if log.adapter is MESSAGES and not any(each.written for each in usages) else log.adapter.name
        has_cache, seconds = len(usages) < 2 or any(each.cached for each in usages), LONG_SECONDS if is_long else None

        def of(call: LoggedCall) -> Prices:
            prices = self._prices.lookup(self._model or call.model, "", api, seconds, at=call.at, tier=call.usage.tier)
            return prices if has_cache else prices.without_cache()

        return of


def costs(bill: CostTotals, basis: Basis = Basis.REPLAY, policy: str = "") -> dict[str, Any]:
    """Return what was paid and what each policy costs. An amount that cannot be estimated is None."""
    amounts: dict[str, str | None]
    if basis is Basis.REPLAY:
        amounts = {"paid": "direct" if bill.is_comparable else None, "fit": "under_fit", "save": "under_save"}
    elif basis is Basis.STORE:
        amounts = {"paid": "paid", "fit": "paid" if policy == "fit" else None, "save": "under_save"}
    else:
        amounts = {"paid": "paid", "fit": None, "save": None}
    counts = ("calls", "estimated_calls", "unpriced_calls", "placeholder_calls", "calls_priced_by_family")
    tokens = {name: amount and bill.tokens(amount) for name, amount in amounts.items()}
    dollars = None
    if bill.dollars:
        dollars = {name: amount and round(bill.dollars[amount], 6) for name, amount in amounts.items()}
    return {**{name: int(bill.counts[name]) for name in counts}, "tokens": tokens, "dollars": dollars}


def _add_as_logged(found: _Findings, step: Step, prices: Prices) -> None:
    """Add a call at the cost of its logged usage, and compare it with nothing."""
    amounts = dict.fromkeys(("paid", "direct", "through", "under_save"), prices.cost(step.usage))
    found.bill.add(prices, amounts, step.logged.usage, is_estimate=not step.logged.usage.prompt)
    found.bill.counts.update(uncompared_calls=1, placeholder_calls=step.logged.has_placeholder_usage)
    found.calls.append(_call(step, step.usage.prompt, action="", trigger=""))


def _add(bill: CostTotals, step: Step, prices: Prices, outcomes: Mapping[str, Outcome], policy: str) -> None:
    own = {name: sum(prices.cost(usage) for usage, _ in each.summaries) for name, each in outcomes.items()}
    amounts = {f"under_{name}": prices.cost(each.usage) + own[name] for name, each in outcomes.items()}
    chosen, through = outcomes[policy], amounts[f"under_{policy}"]
    lost = cost_of_rewrite(prices, chosen.usage, step.usage) if chosen.view.is_new else 0.0
    amounts |= {"direct": prices.cost(step.usage), "paid": through, "through": through, "lost_cache": lost}
    bill.add(prices, amounts | {"own_calls": own[policy]}, step.logged.usage, is_estimate=not step.logged.usage.prompt)
    bill.counts["placeholder_calls"] += step.logged.has_placeholder_usage
    bill.counts["calls_past_window"] += _is_past_window(step)


def _is_past_window(step: Step) -> bool:
    return step.usage.prompt > (step.call.window.prompt_limit or step.usage.prompt)


def _recorded_call(event: Event) -> dict[str, Any]:
    fields = ("action", "trigger", "history_tokens", "view_tokens", "at", "conversation", "role")
    return {"messages": event.position.length if event.position else 0} | {
        name: getattr(event, name) for name in fields
    }


def _call(step: Step, view_tokens: int, action: str, trigger: str) -> dict[str, Any]:
    call = step.call
    return {
        "messages": len(call.history.system_messages) + len(call.history),
        "action": action,
        "trigger": trigger,
        "history_tokens": step.history_tokens,
        "view_tokens": view_tokens,
        "at": call.received_at,
        "conversation": call.thread.id,
        "role": call.thread.purpose.value,
    }
