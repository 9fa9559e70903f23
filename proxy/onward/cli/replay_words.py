"""A replay's report, for a person."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress

from onward.agent_logs.log import Log
from onward.cli.figures import when
from onward.cli.output import counted, remark, say, say_table
from onward.replay.past import POLICIES

T = TypeVar("T")
COSTS = ("paid", *POLICIES)
COMMANDS = {"claude-code": "claude"}  # where they are not the agents' names
MEANING = "`fit`, the default, acts only when the window fills. `save` also compacts whenever that lowers the bill."
PROGRESS_CALLS = 1000  # between lines, where standard error is no terminal; a few seconds' work


def with_progress(log: Log, played: Iterable[T]) -> Iterator[T]:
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
    origin = f"{report['agent']}, from {when(calls[0]['at'])}" if report["agent"] else f"A {report['dialect']} request"
    say(f"{origin}, {report['model'] or 'an unnamed model'}: {report['file']}")
    besides = f"{counted(report['sub_agents'], 'sub-agent')}, {counted(report['own_compactions'], 'compaction')}"
    largest = max(call["history_tokens"] for call in calls)
    say(f"{counted(len(calls), 'call')}, {besides} by the agent itself; prompts of up to {largest:,} tokens.\n")
    if shown := [call for call in calls if call["action"] not in ("pass", "reuse", "recall")]:
        say(f"Under --policy {report['policy']}:")
        columns = ("number", "role", "action", "trigger", "history_tokens", "view_tokens")
        titles = (">Call", "Conversation", "Action", "Trigger", ">History", ">View")
        say_table(titles, [[call[name] for name in columns] for call in shown])
        say()
    say_costs(report["costs"])
    if report["ended_by_sizes"]:
        say("The log is so long that its later checkpoints were estimated from sizes alone.")
    if not report["agent"]:
        if report["handoffs"] and not report["totals"]["summaries"]:
            say("No summary is in these handoffs or in the cost. With --upstream, a model writes them.")
        for handoff in report["handoffs"]:
            say(f"\n--- The handoff at call {handoff['call']} ---\n\n{handoff['text']}")
    if report["lacks_history"]:
        say("This session is a fork of one whose log was not found, so the savings are too low.")
    say(f"\nNext: {_command(report['agent'], report['costs'], report['dialect'])}")


def _command(agent: str, costs: dict[str, Any], dialect: str = "") -> str:
    sums = costs["dollars"] or costs["tokens"]
    policy = " --policy save" if sums["save"] < sums["fit"] else ""
    if agent:
        return f"onward run{policy} {COMMANDS.get(agent, agent)}"
    if dialect == "gemini":  # `run` sets no variable that its SDK reads
        return f"onward serve{policy} --upstream gemini"
    return f"onward run{policy} --upstream {'anthropic' if dialect == 'messages' else 'openai'} -- YOUR_COMMAND"


def say_sessions(report: dict[str, Any]) -> None:
    sessions = report["sessions"]
    rows = [
        [
            *(when(each["at"])[:-3], each["agent"], PureWindowsPath(each["project"]).name, each["id"]),  # either slash
            *(each["costs"]["calls"], *_amounts(each["costs"]), _change(each["costs"], "save")),
        ]
        for each in sessions
    ]
    say_table(("Started", "Agent", "Project", "Session", ">Calls", ">Paid", ">fit", ">save", ">Change"), rows)
    say(f"\n{counted(len(rows), 'session')}, {counted(report['costs']['calls'], 'call')}.")
    say_costs(report["costs"])
    dearest = max(sessions, key=lambda each: each["costs"]["tokens"]["paid"])
    say(f"\nTo see one session: onward replay {shlex.quote(dearest['id'] or dearest['file'])}")
    say(f"Next: {_command(dearest['agent'], report['costs'])}")


def _amounts(costs: dict[str, Any]) -> list[str]:
    if costs["dollars"] is None:
        return [f"{costs['tokens'][name]:,} tokens" for name in COSTS]
    places = 2 if costs["dollars"]["paid"] >= 0.1 else 4
    return [f"${costs['dollars'][name]:,.{places}f}" for name in COSTS]


def _change(costs: dict[str, Any], policy: str) -> str | None:
    sums = costs["dollars"] or costs["tokens"]
    return f"{round(100 * (sums[policy] / sums['paid'] - 1)):+}%" if sums["paid"] else None


def say_costs(costs: dict[str, Any]) -> None:
    changes = [None, *(_change(costs, name) for name in POLICIES)]
    names = ("Paid", *(f"With --policy {name}" for name in POLICIES))
    say_table(("", ">Cost", ">Change"), zip(names, _amounts(costs), changes, strict=True))
    say(f"\n{MEANING}")
    say("These are list prices; a subscription pays in its limits. The policies' figures are estimates.")
    if unpriced := costs["unpriced_calls"]:
        meaning = "the sums leave them out" if costs["dollars"] else "costs are in tokens of plain input"
        say(f"{counted(unpriced, 'call')} had no known price, so {meaning}; the `prices` setting gives one.")
    if borrowed := costs["calls_priced_by_family"]:
        say(f"{counted(borrowed, 'call')} used a model that the price table lacks, at its last version's price.")
    if estimated := costs["estimated_calls"]:
        say(f"{counted(estimated, 'call')} had no usage in the log, and so an estimated one.")
    if placeholders := costs["placeholder_calls"]:
        say(
            f"{counted(placeholders, 'call')} had a placeholder for the output count in the log, "
            "so all three costs are too low, and the percentages too large."
        )
