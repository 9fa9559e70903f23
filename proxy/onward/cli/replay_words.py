"""A replay's report, for a person."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress

from onward.agent_logs.log import SessionLog
from onward.cli.figures import amount, percent, say_bill, when
from onward.cli.output import counted, remark, say, say_table
from onward.replay.report import POLICIES, Basis

T = TypeVar("T")
COSTS = ("paid", *POLICIES)
SESSION_TITLES = ("Started", "Agent", "Project", "Session", ">Calls")
COMMANDS = {"claude-code": "claude"}  # where they are not the agents' names
MEANING = "`fit`, the default, acts only when the window fills. `save` also compacts whenever that lowers the bill."
SHORTENED = (
    "The provider counted far fewer tokens than the log's history holds, so Onward or the agent shortened the prompts. "
    "Onward's store has no record of that (--store names another), so no saving is claimed."
)
PROGRESS_CALLS = 1000  # between lines, where standard error is no terminal; a few seconds' work


def with_progress(log: SessionLog, played: Iterable[T]) -> Iterator[T]:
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
    if report["basis"] == Basis.USAGE:
        say(f"Paid, by the log's usage: {amount(report['costs'], 'paid')}. Any summary calls of Onward's are missing.")
        say(SHORTENED)
        return
    if report["basis"] == Basis.STORE:
        say("This session went through Onward, so these figures are from Onward's record of it.\n")
    if shown := [call for call in calls if call["trigger"] and call["action"] != "recall"]:
        say(f"Under --policy {report['policy']}:")
        columns = ("number", "role", "action", "trigger", "history_tokens", "view_tokens")
        titles = (">Call", "Conversation", "Action", "Trigger", ">History", ">View")
        say_table(titles, [[call[name] for name in columns] for call in shown])
        say()
    if report["basis"] == Basis.STORE:
        say_bill(report["savings"])
        if unrecorded := report["unrecorded_calls"]:
            say(f"The figures leave out {counted(unrecorded, 'call')} in the log that Onward has no record of.")
        say(f"\nFor more: onward show {report['stored_sessions'][0]}")
        return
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
    """Print the sessions that went through Onward, and then those that were replayed, each with their own total."""
    replayed = [each for each in report["sessions"] if each["basis"] == Basis.REPLAY]
    others = [each for each in report["sessions"] if each["basis"] != Basis.REPLAY]
    if others:
        _say_shortened(others, report["savings"])
    if others and replayed:
        say("\nSent directly:")
    if replayed:
        _say_replayed(replayed, report["costs"])


def _identifying_cells(session: dict[str, Any]) -> list[object]:
    project = PureWindowsPath(session["project"]).name  # after either kind of slash
    return [when(session["at"])[:-3], session["agent"], project, session["id"], session["costs"]["calls"]]


def _say_shortened(sessions: list[dict[str, Any]], total: dict[str, Any]) -> None:
    rows = []
    for session in sessions:
        bill = session["savings"]
        figures = [amount(bill, "paid"), amount(bill, "direct"), percent(bill["saved_share"])]
        rows.append(_identifying_cells(session) + list(figures))
    say("Through Onward:" if total["calls"] else "Not replayed:")
    say_table((*SESSION_TITLES, ">Paid", ">Without Onward", ">Saved"), rows)
    say()
    if total["calls"]:
        say_bill(total)
    if unrecorded := sum(session["basis"] == Basis.USAGE for session in sessions):
        say(f"No total includes {counted(unrecorded, 'session')} of those. {SHORTENED}")


def _say_replayed(sessions: list[dict[str, Any]], total: dict[str, Any]) -> None:
    rows = [[*_identifying_cells(each), *_amounts(each["costs"]), _change(each["costs"], "save")] for each in sessions]
    say_table((*SESSION_TITLES, ">Paid", ">fit", ">save", ">Change"), rows)
    say(f"\n{counted(len(rows), 'session')}, {counted(total['calls'], 'call')}.")
    say_costs(total)
    dearest = max(sessions, key=lambda each: each["costs"]["tokens"]["paid"])
    say(f"\nTo see one session: onward replay {shlex.quote(dearest['id'] or dearest['file'])}")
    say(f"Next: {_command(dearest['agent'], total)}")


def _amounts(costs: dict[str, Any]) -> list[str]:
    return [amount(costs, name) for name in COSTS]


def _change(costs: dict[str, Any], policy: str) -> str | None:
    sums = costs["dollars"] or costs["tokens"]
    return f"{round(100 * (sums[policy] / sums['paid'] - 1)):+}%" if sums["paid"] else None


def say_costs(costs: dict[str, Any]) -> None:
    changes = [None, *(_change(costs, name) for name in POLICIES)]
    names = ("Paid", *(f"With --policy {name}" for name in POLICIES))
    say_table(("", ">Cost", ">Change"), zip(names, _amounts(costs), changes, strict=True))
    say(f"\n{MEANING}")
    say("These are list prices; a subscription pays in its limits. The policies' figures are estimates.")
    if costs["tokens"]["paid"] is None:
        say("The history outgrows the window, so it could not have been sent whole, and no saving is claimed.")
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
