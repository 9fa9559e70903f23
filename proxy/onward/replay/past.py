"""Adds up logs: what was paid, and what each policy would have done and cost. The reports' keys are a public format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from onward.agent_logs.log import Log, LoggedCall, LoggedThread
from onward.agents import Agents
from onward.agents.recognition import threshold
from onward.compaction.checkpoint import Action
from onward.core.window import Window
from onward.dialects import MESSAGES
from onward.limits import table
from onward.money.bill import Bill
from onward.money.comparison import cost_of_rewrite
from onward.money.prices import LONG_SECONDS, PriceList, Prices
from onward.replay.simulation import Effort, Outcome, Simulation
from onward.replay.steps import Step, steps
from onward.settings import Settings
from onward.summary.text_form import Summarise
from onward.tokenizer import counter
from onward.transcript.tokens import estimate_tokens

POLICIES = ("fit", "save")
Played = tuple[Step, Prices, Mapping[str, Outcome]]  # by policy
Watch = Callable[[Log, Iterable[Played]], Iterable[Played]]


class Past:
    """A call counts once, however many logs it was copied to, and only from `since` on."""

    def __init__(
        self, settings: Settings, model: str | None = None, since: float = 0, summarise: Summarise | None = None
    ) -> None:
        self._settings, self._model, self._since, self._summarise = settings, model, since, summarise
        self._agents, self._prices = Agents(settings.tools), PriceList(settings.prices_for)
        self._seen: set[str] = set()
        self.total = Bill()

    def report(self, log: Log, watch: Watch = lambda _, played: played) -> dict[str, Any]:
        bill, calls, handoffs, done = Bill(), list[dict[str, Any]](), [], Counter[str]()
        efforts, policy = {name: Effort(is_bounded=not log.first_body) for name in POLICIES}, self._settings.policy
        for step, prices, outcomes in watch(log, self._played(log, efforts)):
            if step.logged.id in self._seen or step.logged.at < self._since:
                continue
            self._seen.add(step.logged.id)
            _add(bill, step, prices, outcomes, policy)
            view = outcomes[policy].view
            calls.append({"number": len(calls) + 1, **_call(step, outcomes[policy])})
            done.update("summaries" if is_good else "failed_summaries" for _, is_good in outcomes[policy].summaries)
            done.update(view.checkpoint.actions if view.is_new else ())
            if view.is_new and Action.COMPACT in view.checkpoint.actions and (made := view.checkpoint.handoff):
                written = [each.text for each in made.sections if self._summarise or each.name != "summary"]
                handoffs += [{"call": len(calls), "text": "\n\n".join(written)}] if written else []
        self.total = Bill.total([self.total, bill])
        longest = max(log.threads, key=lambda thread: len(thread.calls))
        model = self._model or longest.calls[-1].model
        counted = ("retries", "failed_calls", "summaries", "failed_summaries")
        return {
            "agent": log.agent,
            "id": log.id,
            "project": log.project,
            "lacks_history": log.lacks_history,
            "file": str(log.path),
            "model": model,
            "dialect": log.dialect.name,
            "window": self.window(model, longest).prompt_limit,
            "policy": policy,
            "sub_agents": sum(thread.purpose == "sub-agent" for thread in log.threads if thread.calls),
            "own_compactions": sum(thread.compactions for thread in log.threads),
            "totals": {"compactions": done["compact"], "prunes": done["prune"]}
            | {each: done[each] for each in counted},
            "ended_by_sizes": any(effort.is_spent for effort in efforts.values()),
            "costs": costs(bill),
            "savings": bill.savings(),
            "calls": calls,
            "handoffs": handoffs,
        }

    def window(self, model: str, thread: LoggedThread) -> Window:
        """One that the log itself outgrew is not believed."""
        listed = Window(*table.lookup(model) or ())
        return self._settings.window_for(model) or (listed if thread.peak <= (listed.prompt_limit or 0) else Window())

    def _played(self, log: Log, efforts: Mapping[str, Effort]) -> Iterator[Played]:
        settings = self._settings
        count = counter(settings.tokenizer) if log.first_body else estimate_tokens  # a log's usage corrects it
        for thread in (each for each in log.threads if each.calls):
            models = {call.model: self._model or call.model for call in thread.calls}
            prices_of = self._pricing(log, thread)
            windows, peak = {logged: self.window(model, thread) for logged, model in models.items()}, thread.peak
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
                if own and own.window and peak <= (threshold(own, call.model, None) or 0) + own.reserve:
                    call.client_limit = partial(threshold, own, call.model)
                prices = prices_of(step.logged)
                yield step, prices, {name: play.take(step, prices) for name, play in plays.items()}

    def _pricing(self, log: Log, thread: LoggedThread) -> Callable[[LoggedCall], Prices]:
        """The log's usage shows which cache, if any, the agent asked for."""
        usages = [call.usage for call in thread.calls if call.usage.prompt]
        is_long = 2 * sum(each.written_long for each in usages) > sum(each.written for each in usages)
        api = "chat" if log.dialect is MESSAGES and not any(each.written for each in usages) else log.dialect.name
        has_cache, seconds = len(usages) < 2 or any(each.cached for each in usages), LONG_SECONDS if is_long else None

        def of(call: LoggedCall) -> Prices:
            prices = self._prices.of(self._model or call.model, "", api, seconds, at=call.at, tier=call.usage.tier)
            return prices if has_cache else prices.without_cache()

        return of


def costs(bill: Bill) -> dict[str, Any]:
    """Here what was paid is the direct bill."""
    names = {"paid": "direct", "fit": "under_fit", "save": "under_save"}
    counts = ("calls", "estimated_calls", "unpriced_calls", "placeholder_calls", "calls_priced_by_family")
    return {
        **{name: int(bill.counts[name]) for name in counts},
        "tokens": {name: bill.tokens(amount) for name, amount in names.items()},
        "dollars": {name: round(bill.dollars[amount], 6) for name, amount in names.items()} if bill.dollars else None,
    }


def _add(bill: Bill, step: Step, prices: Prices, outcomes: Mapping[str, Outcome], policy: str) -> None:
    own = {name: sum(prices.cost(usage) for usage, _ in each.summaries) for name, each in outcomes.items()}
    amounts = {f"under_{name}": prices.cost(each.usage) + own[name] for name, each in outcomes.items()}
    chosen, through = outcomes[policy], amounts[f"under_{policy}"]
    lost = cost_of_rewrite(prices, chosen.usage, step.usage) if chosen.view.is_new else 0.0
    amounts |= {"direct": prices.cost(step.usage), "paid": through, "through": through, "lost_cache": lost}
    bill.add(prices, amounts | {"own_calls": own[policy]}, step.logged.usage, is_estimate=not step.logged.usage.prompt)
    bill.counts["placeholder_calls"] += step.logged.has_placeholder
    bill.counts["calls_past_window"] += step.usage.prompt > (step.call.window.prompt_limit or step.usage.prompt)


def _call(step: Step, outcome: Outcome) -> dict[str, Any]:
    view, call = outcome.view, step.call
    action = ",".join(view.checkpoint.actions) if view.is_new else "reuse" if view.checkpoint.length else "pass"
    return {
        "messages": len(call.history.lead) + len(call.history),
        "action": action,
        "trigger": view.checkpoint.trigger.value if view.is_new else "",
        "history_tokens": step.history_tokens,
        "view_tokens": outcome.usage.prompt,
        "at": call.at,
        "conversation": call.thread.id,
        "role": call.thread.purpose.value,
    }
