"""Reports on logs: what was paid, and what each policy would have done and cost.

A report has one of three bases; see `Basis`. Normally both policies are simulated over the log. A session that went
through Onward is reported from the store instead, and a log whose prompts were shortened in an unknown way is only
priced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple

from onward.agent_logs.log import LoggedThread, SessionLog
from onward.agents import ProfileRegistry
from onward.agents.detection import Purpose
from onward.compaction.checkpoint import Action
from onward.core.budget import Window
from onward.core.view import View
from onward.costs.prices import PriceList, Prices
from onward.costs.session_costs import SessionCosts
from onward.costs.simulation import SimulatedCall, SimulatedRequest
from onward.costs.totals import Amount, CostTotals
from onward.history.tokens import estimate_tokens
from onward.limits.table import lookup_window
from onward.replay.logged_calls import RebuiltCall, RequestBuilder, rebuild_calls
from onward.replay.responses import (
    Basis,
    PolicyAmounts,
    ReplayCallInfo,
    ReplayCosts,
    ReplayHandoffInfo,
    ReplayReport,
    ReplayTotals,
)
from onward.replay.simulation import BoundedPlanner, ThreadReplay
from onward.replay.stored_sessions import StoredSession, count_unrecorded_calls
from onward.settings import Settings
from onward.store.models import Event, EventKind
from onward.store.stats import SessionStats
from onward.summary.writer import SummaryFunction
from onward.tokenizer import load_counter

POLICY_AMOUNTS = {"fit": Amount.UNDER_FIT, "save": Amount.UNDER_SAVE}  # The policies that are simulated.


class ReplayedCall(NamedTuple):
    """One logged call, with what each policy would have done for it."""

    call: RebuiltCall
    request: SimulatedRequest
    results: Mapping[str, SimulatedCall]


# It wraps the calls of a log as they are replayed, in order to show progress.
ProgressWrapper = Callable[[SessionLog, Iterable[ReplayedCall]], Iterable[ReplayedCall]]


@dataclass(slots=True)
class _LogFindings:
    """The part of a report that depends on its basis."""

    basis: Basis
    policy: str
    costs: CostTotals = field(default_factory=CostTotals)
    stats: SessionStats = field(default_factory=SessionStats)
    calls: list[ReplayCallInfo] = field(default_factory=list)
    handoffs: list[ReplayHandoffInfo] = field(default_factory=list)
    ended_by_sizes: bool = False

    def add_stored_call(self, event: Event) -> None:
        """List a call as Onward recorded it."""
        self.stats.add(event)
        info = ReplayCallInfo(
            number=len(self.calls) + 1,
            messages=event.position.length if event.position else 0,
            action=event.action,
            trigger=event.trigger,
            history_tokens=event.history_tokens,
            view_tokens=event.view_tokens,
            at=event.at,
            conversation=event.conversation,
            role=event.role,
        )
        self.calls.append(info)

    def add_logged_call(self, call: RebuiltCall, prices: Prices) -> None:
        """Add a call at the cost of its logged usage, and compare it with nothing."""
        cost = prices.cost(call.usage)
        self._add_amounts(call, prices, {Amount.PAID: cost, Amount.DIRECT: cost})
        self.costs.uncompared_calls += 1
        self._list_call(call, view_tokens=call.usage.prompt, action="", trigger="")

    def add_simulated_call(self, replayed: ReplayedCall, *, has_real_summaries: bool) -> None:
        """Add a call's cost under every policy, and list what the report's own policy did for the call."""
        prices = replayed.request.prices
        amounts = {Amount.DIRECT: prices.cost(replayed.call.usage)}
        for policy, result in replayed.results.items():
            amounts[POLICY_AMOUNTS[policy]] = prices.cost(result.usage) + result.summary_cost
        self._add_amounts(replayed.call, prices, amounts)

        result = replayed.results[self.policy]
        view = result.view
        trigger = view.checkpoint.trigger.value if view.is_new else ""
        self._list_call(replayed.call, result.usage.prompt, _describe_action(view), trigger)
        for summary in result.summaries:
            if summary.tokens:
                self.stats.summaries += 1
            else:
                self.stats.failed_summaries += 1
        if view.is_new and Action.PRUNE in view.checkpoint.actions:
            self.stats.prunes += 1
        if view.is_new and Action.COMPACT in view.checkpoint.actions:
            self.stats.compactions += 1
            self._list_handoff(view, with_summary=has_real_summaries)

    def _add_amounts(self, call: RebuiltCall, prices: Prices, amounts: Mapping[Amount, float]) -> None:
        logged = call.logged
        self.costs.add_call(prices, amounts, logged.usage, is_estimate=not logged.usage.prompt)
        self.costs.placeholder_calls += logged.has_placeholder_usage

    def _list_call(self, call: RebuiltCall, view_tokens: int, action: str, trigger: str) -> None:
        info = ReplayCallInfo(
            number=len(self.calls) + 1,
            messages=len(call.history.system_messages) + len(call.history),
            action=action,
            trigger=trigger,
            history_tokens=call.history_tokens,
            view_tokens=view_tokens,
            at=call.logged.at,
            conversation=call.client.thread.id,
            role=call.client.thread.purpose.value,
        )
        self.calls.append(info)

    def _list_handoff(self, view: View, *, with_summary: bool) -> None:
        sections = view.checkpoint.handoff.sections if view.checkpoint.handoff else ()
        texts = [section.text for section in sections if with_summary or section.name != "summary"]
        if texts:
            self.handoffs.append(ReplayHandoffInfo(call=len(self.calls), text="\n\n".join(texts)))


class Replayer:
    """Reports on one log after another. A call counts only once, however many logs it was copied to.

    Args:
        model: The model to assume, in place of the models that the logs name.
        since: The time before which calls are not counted.
        summarise: The function that writes real summaries, for the policy in `settings`.

    Attributes:
        simulated_total: The total of the logs that were simulated.
        stored_total: The total of the logs that were reported from the store.
    """

    def __init__(
        self, settings: Settings, model: str | None = None, since: float = 0, summarise: SummaryFunction | None = None
    ) -> None:
        self.simulated_total = CostTotals()
        self.stored_total = CostTotals()
        self._settings = settings
        self._model = model
        self._since = since
        self._summarise = summarise
        self._profiles = ProfileRegistry(settings.tools)
        self._price_list = PriceList(settings.prices_for)
        self._counted_call_ids: set[str] = set()

    def report(
        self,
        log: SessionLog,
        show_progress: ProgressWrapper = lambda log, calls: calls,
        stored_sessions: Sequence[StoredSession] = (),
    ) -> ReplayReport:
        """Report on one log. `stored_sessions` has the log's sessions in the store, if it went through Onward."""
        if stored_sessions:
            findings = self._read_from_store(log, stored_sessions)
        else:
            findings = self._simulate(log, show_progress)
        longest_thread = max(log.threads, key=lambda thread: len(thread.calls))
        model = self._model or longest_thread.calls[-1].model
        stats = findings.stats
        report = ReplayReport(
            agent=log.agent,
            id=log.id,
            project=log.project,
            lacks_history=log.lacks_history,
            file=str(log.path),
            basis=findings.basis,
            stored_sessions=[session.key for session in stored_sessions],
            unrecorded_calls=count_unrecorded_calls(log, stored_sessions) if stored_sessions else 0,
            model=model,
            dialect=log.adapter.name,
            window=self.find_window(model, longest_thread).prompt_limit,
            policy=findings.policy,
            sub_agents=sum(thread.purpose is Purpose.SUB_AGENT for thread in log.threads if thread.calls),
            own_compactions=sum(thread.compactions for thread in log.threads),
            totals=ReplayTotals(
                compactions=stats.compactions,
                prunes=stats.prunes,
                summaries=stats.summaries,
                failed_summaries=stats.failed_summaries,
            ),
            ended_by_sizes=findings.ended_by_sizes,
            costs=describe_costs(findings.costs, findings.basis, findings.policy),
            calls=findings.calls,
            handoffs=findings.handoffs,
        )
        if findings.basis is Basis.STORE:
            report["savings"] = findings.costs.savings()
        return report

    def find_window(self, model: str, thread: LoggedThread) -> Window:
        """Return a model's window from the settings, or else from the table unless the thread itself outgrew that."""
        if configured := self._settings.window_for(model):
            return configured
        listed = Window(*lookup_window(model) or ())
        if thread.peak_prompt_tokens <= (listed.prompt_limit or 0):
            return listed
        return Window()

    def _read_from_store(self, log: SessionLog, sessions: Sequence[StoredSession]) -> _LogFindings:
        """Price the sessions' stored events exactly as `onward savings` does."""
        self._counted_call_ids.update(call.id for thread in log.threads for call in thread.calls)
        calls = sorted((call for session in sessions for call in session.calls), key=lambda call: call.at)
        policy = "save" if any(call.policy == "save" for call in calls) else "fit"
        findings = _LogFindings(Basis.STORE, policy)
        for call in calls:
            if call.at >= self._since:
                findings.add_stored_call(call)
        for session in sessions:
            costs = SessionCosts(self._price_list)
            costs.add(session.events)
            findings.costs.merge(costs.total(date.fromtimestamp(self._since)))
            for event in session.events:
                if event.kind is EventKind.SUMMARY and event.at >= self._since:
                    findings.stats.add(event)
        self.stored_total.merge(findings.costs)
        return findings

    def _simulate(self, log: SessionLog, show_progress: ProgressWrapper) -> _LogFindings:
        """Simulate each policy over the log, or price only its usage if that shows that its prompts were shortened."""
        simulated = _LogFindings(Basis.REPLAY, self._settings.policy)
        as_logged = _LogFindings(Basis.USAGE, self._settings.policy)
        is_saved_request = bool(log.first_body)
        planners = {policy: BoundedPlanner(is_bounded=not is_saved_request) for policy in POLICY_AMOUNTS}
        was_shortened = False
        for replayed in show_progress(log, self._replay_threads(log, planners)):
            call = replayed.call
            was_shortened |= call.was_shortened
            if call.logged.id in self._counted_call_ids or call.logged.at < self._since:
                continue
            self._counted_call_ids.add(call.logged.id)
            simulated.add_simulated_call(replayed, has_real_summaries=self._summarise is not None)
            as_logged.add_logged_call(call, replayed.request.prices)
            # Unlike the calls in an agent's log, the calls in a saved request may never have been sent.
            if is_saved_request and _exceeds_window(replayed):
                simulated.costs.uncompared_calls += 1
        if was_shortened:
            return as_logged
        simulated.ended_by_sizes = any(planner.is_exhausted for planner in planners.values())
        self.simulated_total.merge(simulated.costs)
        return simulated

    def _replay_threads(self, log: SessionLog, planners: Mapping[str, BoundedPlanner]) -> Iterator[ReplayedCall]:
        # An agent's log has the provider's usage, which corrects a quick estimate. A saved request has none.
        count_tokens = load_counter(self._settings.tokenizer) if log.first_body else estimate_tokens
        for thread in log.threads:
            if not thread.calls:
                continue
            replays = {policy: self._start_replay(policy, planner) for policy, planner in planners.items()}
            requests = RequestBuilder(log, thread, self._model, self._price_list, self.find_window)
            first_prices = requests.find_prices(thread.calls[0])
            for call in rebuild_calls(log, thread, self._profiles, count_tokens, first_prices):
                request = requests.build(call)
                results = {policy: replay.simulate(call, request) for policy, replay in replays.items()}
                yield ReplayedCall(call, request, results)

    def _start_replay(self, policy: str, planner: BoundedPlanner) -> ThreadReplay:
        settings = self._settings
        summarise = self._summarise if policy == settings.policy else None
        return ThreadReplay(
            replace(settings.compaction_settings, policy=policy), planner, summarise, settings.summary_prompt
        )


def describe_costs(totals: CostTotals, basis: Basis = Basis.REPLAY, policy: str = "") -> ReplayCosts:
    """Return what was paid and what each policy costs, as far as the basis allows an estimate."""
    paid: Amount | None = Amount.PAID
    fit = None
    save = None
    if basis is Basis.REPLAY:
        paid = Amount.DIRECT if totals.is_comparable else None
        fit = Amount.UNDER_FIT
        save = Amount.UNDER_SAVE
    elif basis is Basis.STORE:
        fit = Amount.PAID if policy == "fit" else None
        save = Amount.UNDER_SAVE

    def describe(in_unit: Callable[[Amount], float]) -> PolicyAmounts:
        return PolicyAmounts(
            paid=in_unit(paid) if paid else None,
            fit=in_unit(fit) if fit else None,
            save=in_unit(save) if save else None,
        )

    return ReplayCosts(
        calls=totals.calls,
        estimated_calls=totals.estimated_calls,
        unpriced_calls=totals.unpriced_calls,
        placeholder_calls=totals.placeholder_calls,
        calls_priced_by_family=totals.calls_priced_by_family,
        tokens=describe(totals.tokens),
        dollars=describe(totals.dollars) if totals.has_dollars else None,
    )


def _describe_action(view: View) -> str:
    """Return what the header X-Onward-Action would have said about a view."""
    if view.is_new:
        return ",".join(view.checkpoint.actions)
    if view.checkpoint.length:
        return "reuse"
    return "pass"


def _exceeds_window(replayed: ReplayedCall) -> bool:
    limit = replayed.request.window.prompt_limit
    return bool(limit and replayed.call.usage.prompt > limit)
