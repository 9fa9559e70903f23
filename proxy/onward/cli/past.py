"""`onward replay` on agents' own logs: what was paid, and what each policy would have cost."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress

from onward.agents import Agents
from onward.agents.profile import Profile
from onward.cli.figures import when
from onward.cli.output import counted, remark, say, say_table
from onward.cli.session_logs.log import Log, Thread
from onward.cli.simulation import Outcome, Planner, Simulation, Step, steps
from onward.dialects import MESSAGES
from onward.dialects.usage import Usage
from onward.limits import table
from onward.limits.prices import PriceList, Prices
from onward.limits.window import Window, least
from onward.settings import Settings

T = TypeVar("T")
POLICIES = ("fit", "save")
COSTS = ("paid", *POLICIES)
HOUR = 3600
PROGRESS_CALLS = 1000  # between lines, where standard error is no terminal; a few seconds' work


@dataclass(slots=True)
class Costs:
    tokens: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COSTS, 0.0))  # of plain input
    dollars: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COSTS, 0.0))
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, usages: Iterable[Usage], prices: Prices) -> None:
        cost = sum(map(prices.cost, usages))
        self.tokens[name] += cost
        self.dollars[name] += cost * (prices.dollars or 0) / 1e6

    def figures(self) -> dict[str, Any]:
        is_priced = self.counts["unpriced_calls"] < self.counts["calls"]
        return {
            **{name: self.counts[name] for name in ("calls", "estimated_calls", "unpriced_calls")},
            "tokens": {name: round(cost) for name, cost in self.tokens.items()},
            "dollars": {name: round(cost, 6) for name, cost in self.dollars.items()} if is_priced else None,
        }


class Past:
    """Adds up logs. A call counts once, however many logs it was copied to, and only from `since` on."""

    def __init__(self, settings: Settings, model: str | None = None, since: float = 0) -> None:
        self._settings, self._model, self._since = settings, model, since
        self._agents, self._prices = Agents(settings.tools), PriceList(settings.prices_for)
        self._seen: set[str] = set()
        self.total = Costs()

    def report(self, log: Log) -> dict[str, Any]:
        costs, calls, handoffs, done = Costs(), list[dict[str, Any]](), [], Counter[str]()
        planners = {policy: Planner() for policy in POLICIES}
        longest = max(log.threads, key=lambda thread: len(thread.calls))
        for thread, step, prices, outcomes in _with_progress(log, self._played(log, planners)):
            if step.call.id in self._seen or step.call.at < self._since:
                continue
            self._seen.add(step.call.id)
            for each in (costs, self.total):
                each.counts.update(calls=1, estimated_calls=step.usage is not step.call.usage)
                each.counts.update(unpriced_calls=prices.dollars is None)
                each.add("paid", [step.usage], prices)
                for policy, outcome in outcomes.items():
                    each.add(policy, [outcome.usage, *outcome.summaries], prices)
            chosen = outcomes[self._settings.policy]
            calls.append({"number": len(calls) + 1, **_call(thread, step, chosen)})
            made = chosen.made
            done.update(made.actions if made else (), summaries=len(chosen.summaries))
            if made and made.handoff and made.handoff.sections and "compact" in made.actions:
                written = (section.text for section in made.handoff.sections if section.name != "summary")
                handoffs.append({"call": len(calls), "text": "\n".join(written)})
        model = self._model or longest.calls[-1].model
        return {
            "agent": log.agent,
            "file": str(log.path),
            "model": model,
            "dialect": log.dialect.name,
            "window": self._window(model, longest).prompt_limit,
            "policy": self._settings.policy,
            "sub_agents": sum(thread.purpose == "sub-agent" for thread in log.threads if thread.calls),
            "own_compactions": sum(thread.compactions for thread in log.threads),
            "totals": {"prunes": done["prune"], "compactions": done["compact"], "summaries": done["summaries"]},
            "ended_by_sizes": any(planner.is_spent for planner in planners.values()),
            "costs": costs.figures(),
            "calls": calls,
            "handoffs": handoffs,
        }

    def _played(
        self, log: Log, planners: dict[str, Planner]
    ) -> Iterator[tuple[Thread, Step, Prices, dict[str, Outcome]]]:
        profile = self._agents.named(log.agent)
        for thread in (each for each in log.threads if each.calls):
            models = {call.model: self._model or call.model for call in thread.calls}
            prices = {logged: self._prices_of(model, log, thread) for logged, model in models.items()}
            budgets = {logged: self._budget(model, profile, thread) for logged, model in models.items()}
            plays = {
                name: Simulation(replace(self._settings, policy=name), thread.purpose, planners[name])
                for name in POLICIES
            }
            following = [*(call.at for call in thread.calls[1:]), math.inf]
            for step, at in zip(
                steps(thread, log.dialect, profile, prices[thread.calls[0].model]), following, strict=True
            ):
                model, pause = step.call.model, at - step.call.at
                outcomes = {name: play.take(step, budgets[model], prices[model], pause) for name, play in plays.items()}
                yield thread, step, prices[model], outcomes

    def _prices_of(self, model: str, log: Log, thread: Thread) -> Prices:
        """The log's usage shows which cache, if any, the agent asked for."""
        usages = [call.usage for call in thread.calls if call.usage.prompt]
        is_long = 2 * sum(each.written_long for each in usages) > sum(each.written for each in usages)
        api = "chat" if log.dialect is MESSAGES and not any(each.written for each in usages) else log.dialect.name
        prices = self._prices.of(model, "", api, HOUR if is_long else None)
        return prices if len(usages) < 2 or any(each.cached for each in usages) else prices.without_cache()

    def _window(self, model: str, thread: Thread) -> Window:
        """One that the log itself outgrew is not believed."""
        listed, peak = Window(*table.lookup(model) or ()), max(call.usage.prompt for call in thread.calls)
        return self._settings.window_for(model) or (listed if peak <= (listed.prompt_limit or 0) else Window())

    def _budget(self, model: str, profile: Profile, thread: Thread) -> int | None:
        own, peak = profile.compaction, max(call.usage.prompt for call in thread.calls)
        is_as_usual = own and own.window and peak <= own.window
        limit = int(own.share * own.window) - own.reserve if own and own.window and is_as_usual else None
        return least(self._window(model, thread).budget(None), limit)


def _call(thread: Thread, step: Step, outcome: Outcome) -> dict[str, Any]:
    made, is_whole = outcome.made, outcome.usage is step.usage
    return {
        "messages": len(step.transcript.history),
        "action": ",".join(made.actions) if made else "pass" if is_whole else "reuse",
        "trigger": str(made.trigger or "") if made else "",
        "history_tokens": step.usage.prompt,
        "view_tokens": outcome.usage.prompt,
        "at": step.call.at,
        "conversation": thread.name,
        "role": thread.purpose.value,
    }


def _with_progress(log: Log, played: Iterable[T]) -> Iterator[T]:
    total = sum(len(thread.calls) for thread in log.threads)
    if sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True) as bar:
            yield from bar.track(played, total, description=f"Replaying {counted(total, 'call')}")
        return
    for number, each in enumerate(played):
        if total > PROGRESS_CALLS // 4 and number % PROGRESS_CALLS == 0:
            remark(f"replaying call {number + 1:,} of {total:,}")
        yield each


def say_session(report: dict[str, Any]) -> None:
    calls = report["calls"]
    say(f"{report['agent']}, {report['model'] or 'an unnamed model'}, from {when(calls[0]['at'])}: {report['file']}")
    besides = f"{counted(report['sub_agents'], 'sub-agent')}, {counted(report['own_compactions'], 'compaction')}"
    largest = max(call["history_tokens"] for call in calls)
    say(f"{counted(len(calls), 'call')}, {besides} by the agent itself; prompts of up to {largest:,} tokens.\n")
    if shown := [call for call in calls if {"prune", "compact"} & {*call["action"].split(",")}]:
        say(f"Under --policy {report['policy']}:")
        columns = ("number", "role", "action", "trigger", "history_tokens", "view_tokens")
        titles = (">Call", "Conversation", "Action", "Trigger", ">History", ">View")
        say_table(titles, [[call[name] for name in columns] for call in shown])
        say()
    say_costs(report["costs"])
    if report["ended_by_sizes"]:
        say("The log is so long that its later checkpoints were estimated from sizes alone.")


def say_sessions(report: dict[str, Any]) -> None:
    rows = [
        [when(each["at"]), each["agent"], each["model"], each["costs"]["calls"], *_amounts(each["costs"])]
        for each in report["sessions"]
    ]
    say_table(("Started", "Agent", "Model", ">Calls", ">Paid", ">fit", ">save"), rows)
    say(f"\n{counted(len(rows), 'session')}, {counted(report['costs']['calls'], 'call')}.")
    say_costs(report["costs"])


def _amounts(costs: dict[str, Any]) -> list[str]:
    if costs["dollars"] is None:
        return [f"{costs['tokens'][name]:,} tokens" for name in COSTS]
    places = 2 if costs["dollars"]["paid"] >= 0.1 else 4
    return [f"${costs['dollars'][name]:,.{places}f}" for name in COSTS]


def say_costs(costs: dict[str, Any]) -> None:
    sums = costs["dollars"] or costs["tokens"]
    changes = [None, *(f"{sums[name] / sums['paid'] - 1:+.0%}" if sums["paid"] else None for name in POLICIES)]
    names = ("Paid", *(f"With --policy {name}" for name in POLICIES))
    say_table(("", ">Cost", ">Change"), zip(names, _amounts(costs), changes, strict=True))
    say("\nThese are list prices; a subscription pays in its limits. The policies' figures are estimates.")
    if unpriced := costs["unpriced_calls"]:
        meaning = "the sums leave them out" if costs["dollars"] else "costs are in tokens of plain input"
        say(f"{counted(unpriced, 'call')} had no known price, so {meaning}; the `prices` setting gives one.")
    if estimated := costs["estimated_calls"]:
        say(f"{counted(estimated, 'call')} had no usage in the log, and so an estimated one.")
