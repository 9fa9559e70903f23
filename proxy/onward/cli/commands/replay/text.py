"""Formats the reports of `onward replay` for a person, and shows a replay's progress."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PureWindowsPath
from typing import Literal, TypeVar

from rich.console import Console
from rich.progress import Progress

from onward.adapters import CONVERSE, GEMINI, MESSAGES, OLLAMA
from onward.agent_logs.log import SessionLog
from onward.cli.formatting import echo_costs, echo_session_costs, format_amount, format_share, format_time
from onward.cli.output import echo, echo_table, pluralise, warn
from onward.compaction.checkpoint import Action
from onward.costs.responses import CostFigures
from onward.replay.responses import Basis, DatedOverview, MultiDayReport, ReplayCosts, ReplayReport

T = TypeVar("T")

# Where standard error is not a terminal, progress is a line for every so many calls, which is a few seconds' work.
PROGRESS_INTERVAL_CALLS = 1000
MAX_SILENT_CALLS = 250  # A log of up to this many calls gets no such line.
COMMANDS_BY_AGENT = {"claude-code": "claude"}  # The other agents' commands are their names.
SESSION_TITLES = ("Started", "Agent", "Project", "Session", ">Calls")
POLICIES_EXPLAINED = (
    "`fit`, the default, acts only when the window fills. `save` also compacts whenever that lowers the bill."
)
SHORTENED_PROMPTS_EXPLAINED = (
    "The provider counted far fewer tokens than the log's history holds, so Onward or the agent shortened the prompts. "
    "Onward's store has no record of that (--store names another), so no saving is claimed."
)


def show_progress(log: SessionLog, calls: Iterable[T]) -> Iterator[T]:
    """Yield a log's calls as they are replayed, showing the progress on standard error."""
    total = sum(len(thread.calls) for thread in log.threads)
    if sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True) as progress:
            yield from progress.track(calls, total, description=f"Replaying {pluralise(total, 'call')}")
        return
    for index, call in enumerate(calls):
        if total > MAX_SILENT_CALLS and index % PROGRESS_INTERVAL_CALLS == 0:
            warn(f"replaying call {index + 1:,} of {total:,}")
        yield call


def echo_report(report: ReplayReport) -> None:
    """Print the report on one log."""
    _echo_heading(report)
    if report["basis"] is Basis.USAGE:
        paid = format_amount(report["costs"], "paid")
        echo(f"Paid, by the log's usage: {paid}. Any summary calls of Onward's are missing.")
        echo(SHORTENED_PROMPTS_EXPLAINED)
    elif report["basis"] is Basis.STORE:
        _echo_stored_report(report)
    else:
        _echo_simulated_report(report)


def echo_multi_day_report(report: MultiDayReport) -> None:
    """Print the sessions that went through Onward, and then the sessions that were replayed, each with their total."""
    replayed = [session for session in report["sessions"] if session["basis"] is Basis.REPLAY]
    shortened = [session for session in report["sessions"] if session["basis"] is not Basis.REPLAY]
    if shortened:
        _echo_shortened_sessions(shortened, report["savings"])
    if shortened and replayed:
        echo("\nSent directly:")
    if replayed:
        _echo_replayed_sessions(replayed, report["costs"])


def _echo_heading(report: ReplayReport) -> None:
    calls = report["calls"]
    if report["agent"]:
        origin = f"{report['agent']}, from {format_time(calls[0]['at'])}"
    else:
        origin = f"A {report['dialect']} request"
    echo(f"{origin}, {report['model'] or 'an unnamed model'}: {report['file']}")
    counts = [
        pluralise(len(calls), "call"),
        pluralise(report["sub_agents"], "sub-agent"),
        pluralise(report["own_compactions"], "compaction") + " by the agent itself",
    ]
    largest_prompt = max(call["history_tokens"] for call in calls)
    echo(f"{', '.join(counts)}; prompts of up to {largest_prompt:,} tokens.\n")


def _echo_stored_report(report: ReplayReport) -> None:
    echo("This session went through Onward, so these figures are from Onward's record of it.\n")
    _echo_checkpoint_calls(report)
    echo_session_costs(report["savings"])
    if unrecorded_calls := report["unrecorded_calls"]:
        echo(f"The figures leave out {pluralise(unrecorded_calls, 'call')} in the log that Onward has no record of.")
    echo(f"\nFor more: onward show {report['stored_sessions'][0]}")


def _echo_simulated_report(report: ReplayReport) -> None:
    _echo_checkpoint_calls(report)
    _echo_policy_costs(report["costs"])
    if report["ended_by_sizes"]:
        echo("The log is so long that its later checkpoints were estimated from sizes alone.")
    is_saved_conversation = not report["agent"]
    if is_saved_conversation:
        _echo_handoffs(report)
    if report["lacks_history"]:
        echo("This session is a fork of one whose log was not found, so the savings are too low.")
    echo(f"\nNext: {_suggest_command(report['agent'], report['costs'], report['dialect'])}")


def _echo_checkpoint_calls(report: ReplayReport) -> None:
    """Print a table of the calls at which the view was shortened, if there are any."""
    rows = [
        [call["number"], call["role"], call["action"], call["trigger"], call["history_tokens"], call["view_tokens"]]
        for call in report["calls"]
        if call["trigger"] and call["action"] != Action.RECALL
    ]
    if rows:
        echo(f"Under --policy {report['policy']}:")
        echo_table((">Call", "Conversation", "Action", "Trigger", ">History", ">View"), rows)
        echo()


def _echo_handoffs(report: ReplayReport) -> None:
    if report["handoffs"] and not report["totals"]["summaries"]:
        echo("No summary is in these handoffs or in the cost. With --upstream, a model writes them.")
    for handoff in report["handoffs"]:
        echo(f"\n--- The handoff at call {handoff['call']} ---\n\n{handoff['text']}")


def _echo_policy_costs(costs: ReplayCosts) -> None:
    rows = [
        ["Paid", format_amount(costs, "paid"), None],
        ["With --policy fit", format_amount(costs, "fit"), _format_change(costs, "fit")],
        ["With --policy save", format_amount(costs, "save"), _format_change(costs, "save")],
    ]
    echo_table(("", ">Cost", ">Change"), rows)
    echo(f"\n{POLICIES_EXPLAINED}")
    echo("These are list prices; a subscription pays in its limits. The policies' figures are estimates.")
    _echo_cautions(costs)


def _echo_cautions(costs: ReplayCosts) -> None:
    if costs["tokens"]["paid"] is None:
        echo("The history outgrows the window, so it could not have been sent whole, and no saving is claimed.")
    effect = "the sums leave them out" if costs["dollars"] else "costs are in tokens of plain input"
    cautions = [
        (costs["unpriced_calls"], f"had no known price, so {effect}; the `prices` setting gives one"),
        (costs["calls_priced_by_family"], "used a model that the price table lacks, at its last version's price"),
        (costs["estimated_calls"], "had no usage in the log, and so an estimated one"),
        (
            costs["placeholder_calls"],
            "had a placeholder for the output count in the log, "
            "so all three costs are too low, and the percentages too large",
        ),
    ]
    for count, caution in cautions:
        if count:
            echo(f"{pluralise(count, 'call')} {caution}.")


def _format_change(costs: ReplayCosts, policy: Literal["fit", "save"]) -> str | None:
    """Format how much a policy would have changed the bill, or return None if that cannot be said."""
    amounts = costs["dollars"] or costs["tokens"]
    under_policy = amounts[policy]
    if not amounts["paid"] or under_policy is None:
        return None
    return f"{round(100 * (under_policy / amounts['paid'] - 1)):+}%"


def _suggest_command(agent: str, costs: ReplayCosts, adapter_name: str = "") -> str:
    """Return the command that puts this agent or API behind Onward, with the cheaper policy."""
    amounts = costs["dollars"] or costs["tokens"]
    is_save_cheaper = (amounts["save"] or 0) < (amounts["fit"] or 0)
    policy_flag = " --policy save" if is_save_cheaper else ""
    if agent:
        return f"onward run{policy_flag} {COMMANDS_BY_AGENT.get(agent, agent)}"
    if adapter_name == GEMINI.name:  # `onward run` sets no variable that Gemini's SDK reads.
        return f"onward serve{policy_flag} --upstream gemini"
    if adapter_name == CONVERSE.name:
        upstream = "https://bedrock-runtime.REGION.amazonaws.com"
        return f"onward run{policy_flag} --upstream {upstream} --aws-sign on -- YOUR_COMMAND"
    provider = {MESSAGES.name: "anthropic", OLLAMA.name: "ollama"}.get(adapter_name, "openai")
    return f"onward run{policy_flag} --upstream {provider} -- YOUR_COMMAND"


def _identifying_cells(session: DatedOverview) -> list[object]:
    project = PureWindowsPath(session["project"]).name  # A Windows path is split at either kind of slash.
    started = format_time(session["at"], with_seconds=False)
    return [started, session["agent"], project, session["id"], session["costs"]["calls"]]


def _echo_shortened_sessions(sessions: Sequence[DatedOverview], total: CostFigures) -> None:
    """Print the sessions whose prompts were shortened, whether or not the store has a record of how."""
    rows = [[*_identifying_cells(session), *_saving_cells(session)] for session in sessions]
    echo("Through Onward:" if total["calls"] else "Not replayed:")
    echo_table((*SESSION_TITLES, ">Paid", ">Without Onward", ">Saved"), rows)
    echo()
    if total["calls"]:
        echo_costs(total)
    if unrecorded_count := sum(session["basis"] is Basis.USAGE for session in sessions):
        echo(f"No total includes {pluralise(unrecorded_count, 'session')} of those. {SHORTENED_PROMPTS_EXPLAINED}")


def _saving_cells(session: DatedOverview) -> list[object]:
    paid = format_amount(session["costs"], "paid")
    if "savings" not in session:
        return [paid, "unknown", None]
    savings = session["savings"]
    return [paid, format_amount(savings, "direct"), format_share(savings["saved_share"])]


def _echo_replayed_sessions(sessions: Sequence[DatedOverview], total: ReplayCosts) -> None:
    rows = []
    for session in sessions:
        costs = session["costs"]
        amounts = [format_amount(costs, name) for name in ("paid", "fit", "save")]
        rows.append([*_identifying_cells(session), *amounts, _format_change(costs, "save")])
    echo_table((*SESSION_TITLES, ">Paid", ">fit", ">save", ">Change"), rows)
    echo(f"\n{pluralise(len(sessions), 'session')}, {pluralise(total['calls'], 'call')}.")
    _echo_policy_costs(total)
    costliest = max(sessions, key=lambda session: session["costs"]["tokens"]["paid"] or 0)
    echo(f"\nTo see one session: onward replay {shlex.quote(costliest['id'] or costliest['file'])}")
    echo(f"Next: {_suggest_command(costliest['agent'], total)}")
