"""The commands for stored sessions: `sessions`, `show`, `compact`, `forget` and `export`.

They work on the store directly, and need no running proxy. A running proxy notices a change at the session's next call.
"""

from __future__ import annotations

import argparse
import asyncio
import os
from collections.abc import Awaitable, Callable

from onward.cli.formatting import echo_session_costs, format_actions, format_time, format_trigger
from onward.cli.output import CommandError, ExitCode, echo, echo_json, echo_table, pluralise, warn
from onward.cli.store_access import open_existing_store
from onward.cli.wording import describe_actions, describe_calls, describe_sent
from onward.core.records import SessionIdentity
from onward.core.view import CallWarning
from onward.costs.prices import PriceList
from onward.costs.report import CostReporter
from onward.costs.responses import SessionWithSavings
from onward.errors import SettingError
from onward.settings import Settings, load_settings
from onward.store.queries.checkpoints import find_latest_handoff, handoff_to_markdown
from onward.store.queries.responses import CheckpointInfo, SessionInfo, SessionPage, SessionTotals, ThreadInfo
from onward.store.queries.sessions import SessionFilter, browse_sessions, describe_session, find_sessions, list_sessions
from onward.store.session_commands import AmbiguousSessionError, request_compaction, require_single_history
from onward.store.sql_store import SqlStore
from onward.store.user_messages import SessionTitles

MAX_LISTED_SESSIONS = 1_000_000
MAX_TITLE_CHARACTERS = 60


def print_sessions(options: argparse.Namespace) -> int:
    """List the stored sessions, the most recently active first."""
    if not 1 <= options.limit <= MAX_LISTED_SESSIONS:
        raise SettingError(f"--limit must be from 1 to {MAX_LISTED_SESSIONS}.")
    settings = load_settings(vars(options), os.environ)
    page = asyncio.run(_load_page(settings, options.limit, options.search or ""))
    sessions = page["sessions"]
    if options.json:
        echo_json({"sessions": sessions})
    elif sessions:
        _echo_session_table(sessions)
    elif options.search:
        echo("No stored session has those words. To search sessions that were never compacted, use the inspector.")
    else:
        echo("No sessions yet. A session is stored when its first call goes through Onward.")
    if page["next"]:
        warn("There are more sessions. Raise --limit to list them.")
    return ExitCode.OK


def show_session(options: argparse.Namespace) -> int:
    """Print a session's totals, costs, threads and checkpoints."""
    settings = load_settings(vars(options), os.environ)

    async def show(store: SqlStore, identity: SessionIdentity) -> None:
        detail = await describe_session(store, identity)
        if detail is None:
            raise CommandError("That session has just been deleted.")
        totals = await CostReporter(store, PriceList(settings.prices_for)).session_totals(identity.key)
        session: SessionWithSavings = {**detail, "savings": totals.savings()}
        if options.json:
            echo_json(session)
        else:
            _echo_session(session)

    return _act_on_session(settings, options.id, show)


def compact_session(options: argparse.Namespace) -> int:
    """Ask for a session to be compacted at its next call."""
    from onward.engine.intake import MAX_FOCUS_CHARACTERS  # The engine is slow to import.

    if len(options.focus) > MAX_FOCUS_CHARACTERS:
        raise SettingError(f"--focus must be at most {MAX_FOCUS_CHARACTERS} characters.")

    async def compact(store: SqlStore, identity: SessionIdentity) -> None:
        await request_compaction(store, identity, options.focus)
        if options.json:
            echo_json({"id": identity.key, "compact_requested": True})
            return
        page = await list_sessions(store, keys=[identity.key])
        if any(session["too_short"] for session in page["sessions"]):
            echo(
                f"Session {identity.key} is too short to compact. "
                "Onward will compact it at its next call only if the history has grown enough by then."
            )
        else:
            echo(f"Session {identity.key} will be compacted at its next call.")

    return _act_on_session(load_settings(vars(options), os.environ), options.id, compact)


def forget_session(options: argparse.Namespace) -> int:
    """Delete everything that is stored of a session."""

    async def forget(store: SqlStore, identity: SessionIdentity) -> None:
        if not options.all:
            await require_single_history(store, identity, "Add --all to delete all of them.")
        await store.forget(identity.key)
        if options.json:
            echo_json({"id": identity.key, "forgotten": True})
        else:
            echo(f"Deleted everything stored about session {identity.key}. The agent's own history is unchanged.")

    return _act_on_session(load_settings(vars(options), os.environ), options.id, forget)


def export_session(options: argparse.Namespace) -> int:
    """Print the latest handoff of a session's main thread."""

    async def export(store: SqlStore, identity: SessionIdentity) -> None:
        checkpoint = await find_latest_handoff(store, identity)
        if checkpoint is None:
            raise CommandError(
                "That session has not been compacted, so there is nothing to export. "
                f"Run `onward compact {identity.key}` to compact it at its next call."
            )
        if options.json:
            echo_json(checkpoint)
        else:
            echo(handoff_to_markdown(identity.key, checkpoint))

    return _act_on_session(load_settings(vars(options), os.environ), options.id, export)


async def _load_page(settings: Settings, limit: int, query: str) -> SessionPage:
    wanted = SessionFilter(limit, cursor=None, query=query.strip(), summary_timeout=settings.summary_timeout)
    async with open_existing_store(settings) as store:
        return await browse_sessions(store, SessionTitles(store), wanted)


def _act_on_session(
    settings: Settings, key_or_name: str, action: Callable[[SqlStore, SessionIdentity], Awaitable[None]]
) -> int:
    """Open the store, and run an action on the one session that has this id or name."""

    async def find_and_act() -> None:
        async with open_existing_store(settings) as store:
            await action(store, await _find_one_session(store, key_or_name))

    try:
        asyncio.run(find_and_act())
    except AmbiguousSessionError as error:
        raise CommandError(str(error)) from None
    return ExitCode.OK


async def _find_one_session(store: SqlStore, key_or_name: str) -> SessionIdentity:
    identities = await find_sessions(store, key_or_name)
    if not identities:
        raise CommandError(f"No session has the ID or name {key_or_name}. Run `onward sessions` for a list.")
    if len(identities) > 1:
        keys = ", ".join(identity.key for identity in identities)
        raise CommandError(f"{len(identities)} sessions are named {key_or_name}. Use one of their IDs: {keys}.")
    return identities[0]


def _echo_session_table(sessions: list[SessionInfo]) -> None:
    titles = (
        "ID",
        "Name",
        "Agent",
        "Model",
        ">Calls",
        ">History tokens",
        ">Tokens sent",
        ">Window",
        "Last active",
        "State",
        "Task",
    )
    rows = [
        [
            session["id"],
            session["name"],
            session["agent"],
            session["model"],
            session["calls"],
            session["history_tokens"],
            session["view_tokens"],
            session["window"],
            format_time(session["updated"]),
            _describe_state(session),
            (session["title"] or "")[:MAX_TITLE_CHARACTERS],
        ]
        for session in sessions
    ]
    echo_table(titles, rows)


def _describe_state(session: SessionInfo) -> str:
    """Return everything unusual about a session's present state, or an empty string."""
    states = []
    if session["shadow"]:
        states.append("run with --shadow")
    if session["compacting"]:
        states.append("compacting")
    if session["compact_requested"]:
        states.append("compaction requested")
    elif session["warning"] == CallWarning.TOO_SHORT:
        states.append("too short to compact")
    if session["pause"]:
        states.append("summaries paused")
    if session["explanation"]:
        states.append(f"failing ({session['explanation']})")
    if session["summary_failure"]:
        states.append(f"summaries failing ({session['summary_failure']})")
    if session["unmanaged"]:
        states.append(f"cannot be compacted ({session['unmanaged']})")
    return ", ".join(states)


def _echo_session(session: SessionWithSavings) -> None:
    _echo_heading(session)
    if state := _describe_state(session):
        echo(f"State: {state}.")
    if session["pause"]:
        echo(session["pause"])
    if session["paused_by"]:
        echo(f"The other session is {session['paused_by']}.")
    if session["savings"]["calls"]:
        echo_session_costs(session["savings"])
    if len(session["conversations"]) > 1:
        echo()
        _echo_thread_table(session["conversations"])
    if session["checkpoints"]:
        echo()
        _echo_checkpoint_table(session["checkpoints"])


def _echo_heading(session: SessionWithSavings) -> None:
    echo(f"Session {session['id']}, named {session['name']}")
    if session["task"]:
        echo(f"Task: {' '.join(session['task'].split())}")
    period = f"from {format_time(session['created'])} to {format_time(session['updated'])}"
    echo(f"Active {period}.")
    _echo_totals(session["calls"], session["totals"])
    window = f"{session['window']:,}" if session["window"] else "unknown"
    sent = describe_sent(session["view_tokens"], session["history_tokens"], is_hypothetical=session["shadow"])
    echo(f"The last call {sent} to {session['model'] or 'an unnamed model'} (context window: {window}).")


def _echo_totals(calls: int, totals: SessionTotals) -> None:
    echo(
        f"{describe_calls(calls, totals['failed_calls'])}, {describe_actions(totals['prunes'], totals['compactions'])}."
    )
    if totals["summaries"] or totals["failed_summaries"]:
        echo(f"Summaries: {totals['summaries']:,} written, {totals['failed_summaries']:,} failed.")
    if totals["retries"]:
        echo(f"Onward retried {pluralise(totals['retries'], 'call')} that the provider had rejected.")
    if totals["restored_calls"]:
        restored_calls = pluralise(totals["restored_calls"], "call")
        echo(f"The agent compacted the history itself, so Onward added your earlier messages back in {restored_calls}.")


def _echo_thread_table(threads: list[ThreadInfo]) -> None:
    rows = [
        [
            thread["role"],
            thread["model"],
            thread["calls"],
            thread["history_tokens"],
            thread["view_tokens"],
            thread["task"],
        ]
        for thread in threads
    ]
    echo_table(("Conversation", "Model", ">Calls", ">History tokens", ">Tokens sent", "Task"), rows)


def _echo_checkpoint_table(checkpoints: list[CheckpointInfo]) -> None:
    rows = [
        [
            format_time(checkpoint["created"]),
            checkpoint["messages"],
            format_actions(checkpoint["actions"]),
            format_trigger(checkpoint["trigger"]),
            checkpoint["tokens_before"],
            checkpoint["tokens_after"],
            checkpoint["id"],
        ]
        for checkpoint in checkpoints
    ]
    echo_table(("Time", ">Messages", "Action", "Reason", ">Tokens before", ">Tokens after", "ID"), rows)
