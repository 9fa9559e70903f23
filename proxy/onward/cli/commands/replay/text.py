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
from onward.cli.formatting import (
    PRICED_BY_FAMILY,
    echo_costs,
    echo_session_costs,
    explain_unpriced,
    format_actions,
    format_amount,
    format_share,
    format_time,
    format_trigger,
)
from onward.cli.output import echo, echo_table, pluralise, warn
from onward.cli.wording import SUBSCRIPTION_COSTS, SUMMARIES_OFF, describe_actions, round_tokens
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
    "`fit`, the default, shortens the history only to stay inside the context window. "
    "`save` also shortens the history when that lowers the cost."
)
SHORTENED_PROMPTS_EXPLAINED = (
    "The provider counted far fewer tokens than the log contains, so Onward or the agent had shortened the history. "
    "Onward's store has none of those calls, so no saving is claimed. If the proxy used another store, pass --store."
)
SUBSCRIPTION_ADVICE = (
    f"{SUBSCRIPTION_COSTS} Onward writes no summaries with a subscription's log-in token: "
    "add --summary off to replay that way."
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
            warn(f"Replaying call {index + 1:,} of {total:,}")
        yield call


def echo_report(report: ReplayReport) -> None:
    """Print the report on one log."""
    _echo_heading(report)
    if report["basis"] is Basis.USAGE:
        paid = format_amount(report["costs"], "paid")
        echo(f"Cost, from the token counts in the log: {paid}. This leaves out any summaries that Onward wrote.")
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
        echo("\nWithout Onward:")
    if replayed:
        _echo_replayed_sessions(replayed, report["costs"])


def _echo_heading(report: ReplayReport) -> None:
    calls = report["calls"]
    if report["agent"]:
        origin = f"{report['agent']}, from {format_time(calls[0]['at'])}"
    else:
        origin = f"A saved request ({report['dialect']} API)"
    echo(f"{origin}, {report['model'] or 'an unnamed model'}: {report['file']}")
    counts = [
        pluralise(len(calls), "call"),
        pluralise(report["sub_agents"], "sub-agent"),
        pluralise(report["own_compactions"], "compaction") + " by the agent itself",
    ]
    largest_prompt = max(call["history_tokens"] for call in calls)
    echo(f"{', '.join(counts)}. The history reached {round_tokens(largest_prompt)} tokens.\n")


def _echo_stored_report(report: ReplayReport) -> None:
    echo("This session went through Onward, so these figures come from Onward's store.\n")
    _echo_checkpoint_calls(report, "made")
    echo_session_costs(report["savings"])
    if unrecorded_calls := report["unrecorded_calls"]:
        echo(
            f"The figures leave out {pluralise(unrecorded_calls, 'call')} in the log that Onward's store does not have."
        )
    echo(f"\nFor details: onward show {report['stored_sessions'][0]}")


def _echo_simulated_report(report: ReplayReport) -> None:
    is_saved_conversation = not report["agent"]
    _echo_checkpoint_calls(report, "would have made")
    _echo_policy_costs(report["costs"], is_agent_log=not is_saved_conversation)
    if report["ended_by_sizes"]:
        echo("The log is very long, so its later prunes and compactions were estimated from token counts alone.")
    if is_saved_conversation:
        _echo_handoffs(report)
    if report["lacks_history"]:
        echo("This session was forked from a session whose log is missing, so the savings are underestimated.")
    echo(f"\nNext: {_suggest_command(report['agent'], report['costs'], report['dialect'])}")


def _echo_checkpoint_calls(report: ReplayReport, verb: str) -> None:
    """Print a table of the calls at which the view was shortened, if there are any."""
    rows = [
        [
            call["number"],
            call["role"],
            format_actions(call["action"].split(",")),
            format_trigger(call["trigger"]),
            call["history_tokens"],
            call["view_tokens"],
        ]
        for call in report["calls"]
        if call["trigger"] and call["action"] != Action.RECALL
    ]
    if rows:
        actions = describe_actions(report["totals"]["prunes"], report["totals"]["compactions"])
        echo(f"With --policy {report['policy']}, Onward {verb} {actions}:")
        echo_table((">Call", "Conversation", "Action", "Reason", ">History tokens", ">Tokens sent"), rows)
        echo()


def _echo_handoffs(report: ReplayReport) -> None:
    if report["handoffs"] and not report["totals"]["summaries"]:
        echo(f"{SUMMARIES_OFF} Pass --upstream to have a model write summaries, and to include their cost.")
    for handoff in report["handoffs"]:
        echo(f"\n--- At call {handoff['call']}, this text replaces the older messages ---\n\n{handoff['text']}")


def _echo_policy_costs(costs: ReplayCosts, *, is_agent_log: bool) -> None:
    rows = [
        ["Without Onward", format_amount(costs, "paid"), None],
        ["With --policy fit", format_amount(costs, "fit"), _format_change(costs, "fit")],
        ["With --policy save", format_amount(costs, "save"), _format_change(costs, "save")],
    ]
    echo_table(("", ">Cost", ">Change"), rows)
    echo(f"\n{POLICIES_EXPLAINED}")
    if costs["dollars"]:
        echo("Costs are at API list prices, and the costs with Onward are estimates.")
    else:
        echo("The costs with Onward are estimates.")
    if is_agent_log and costs["dollars"]:
        echo(SUBSCRIPTION_ADVICE)
    _echo_cautions(costs)


def _echo_cautions(costs: ReplayCosts) -> None:
    if costs["tokens"]["paid"] is None:
        echo("The full history is too long to send without Onward, so no saving is claimed.")
    cautions = [
        (costs["unpriced_calls"], explain_unpriced(has_dollars=bool(costs["dollars"]))),
        (costs["calls_priced_by_family"], PRICED_BY_FAMILY),
        (costs["estimated_calls"], "lacked token counts in the log, so Onward estimated the counts"),
        (
            costs["placeholder_calls"],
            "had only a placeholder for output tokens in the log, "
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
        return f"ONWARD_AWS_SIGN=on onward run{policy_flag} --upstream {upstream} -- YOUR_COMMAND"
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
    echo_table((*SESSION_TITLES, ">Cost", ">Without Onward", ">Saved"), rows)
    echo()
    if total["calls"]:
        echo_costs(total)
    if unrecorded_count := sum(session["basis"] is Basis.USAGE for session in sessions):
        echo(
            f"The totals leave out {pluralise(unrecorded_count, 'session')} listed above. {SHORTENED_PROMPTS_EXPLAINED}"
        )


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
    echo_table((*SESSION_TITLES, ">Cost", ">With fit", ">With save", ">Change with save"), rows)
    echo(f"\n{pluralise(len(sessions), 'session')}, {pluralise(total['calls'], 'call')}.")
    _echo_policy_costs(total, is_agent_log=True)
    costliest = max(sessions, key=lambda session: session["costs"]["tokens"]["paid"] or 0)
    echo(f"\nTo see one session: onward replay {shlex.quote(costliest['id'] or costliest['file'])}")
    echo(f"Next: {_suggest_command(costliest['agent'], total)}")
