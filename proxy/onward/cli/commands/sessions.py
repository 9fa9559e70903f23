"""The commands for stored sessions: `sessions`, `show`, `compact`, `forget` and `export`.

They work on the store directly, and need no running proxy. A running proxy notices a change at the session's next call.
"""

from __future__ import annotations

import argparse
import asyncio
import os
from collections.abc import Awaitable, Callable

from onward.cli.formatting import echo_session_costs, format_time
from onward.cli.output import CommandError, ExitCode, echo, echo_json, echo_table, pluralise, warn
from onward.cli.store_access import open_existing_store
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
        echo("No stored session has those words. Only the inspector searches sessions that were never compacted.")
    else:
        echo("No sessions yet. One appears with the first model call that goes through Onward.")
    if page["next"]:
        warn("there are more; raise --limit to see them.")
    return ExitCode.OK


def show_session(options: argparse.Namespace) -> int:
    """Print a session's totals, costs, threads and checkpoints."""
    settings = load_settings(vars(options), os.environ)

    async def show(store: SqlStore, identity: SessionIdentity) -> None:
        detail = await describe_session(store, identity)
        if detail is None:
            raise CommandError("That session has just been forgotten.")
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
                f"Session {identity.key} has too little to compact. It is compacted only if its next call brings more."
            )
        else:
            echo(f"Session {identity.key} will be compacted at its next call.")

    return _act_on_session(load_settings(vars(options), os.environ), options.id, compact)


def forget_session(options: argparse.Namespace) -> int:
    """Delete everything that is stored of a session."""

    async def forget(store: SqlStore, identity: SessionIdentity) -> None:
        if not options.all:
            await require_single_history(store, identity, "Add --all to forget them all.")
        await store.forget(identity.key)
        if options.json:
            echo_json({"id": identity.key, "forgotten": True})
        else:
            echo(f"Session {identity.key} is forgotten, with its checkpoints, summaries and memories.")

    return _act_on_session(load_settings(vars(options), os.environ), options.id, forget)


def export_session(options: argparse.Namespace) -> int:
    """Print the latest handoff of a session's main thread."""

    async def export(store: SqlStore, identity: SessionIdentity) -> None:
        checkpoint = await find_latest_handoff(store, identity)
        if checkpoint is None:
            raise CommandError(f"That session has no handoff yet. `onward compact {identity.key}` asks for one.")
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
        raise CommandError(f"No session has the id or name {key_or_name}. `onward sessions` lists them.")
    if len(identities) > 1:
        keys = ", ".join(identity.key for identity in identities)
        raise CommandError(f"{len(identities)} sessions are named {key_or_name}. Give one of their ids: {keys}.")
    return identities[0]


def _echo_session_table(sessions: list[SessionInfo]) -> None:
    titles = ("ID", "Name", "Agent", "Model", ">Calls", ">History", ">View", ">Window", "Last active", "State", "Task")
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
        states.append("shadow")
    if session["compacting"]:
        states.append("compacting")
    if session["compact_requested"]:
        states.append("compact requested")
    elif session["warning"] == CallWarning.TOO_SHORT:
        states.append("too little to compact")
    if session["pause"]:
        states.append("summaries paused")
    if session["explanation"]:
        states.append(f"failing ({session['explanation']})")
    if session["summary_failure"]:
        states.append(f"summaries failing ({session['summary_failure']})")
    if session["unmanaged"]:
        states.append(f"only relayed ({session['unmanaged']})")
    return ", ".join(states)


def _echo_session(session: SessionWithSavings) -> None:
    _echo_heading(session)
    if state := _describe_state(session):
        echo(f"State: {state}.")
    if session["pause"]:
        echo(session["pause"])
    if session["paused_by"]:
        echo(f"The other session is {session['paused_by']}.")
    _echo_totals(session["totals"])
    if session["savings"]["calls"]:
        echo_session_costs(session["savings"])
    if len(session["conversations"]) > 1:
        echo()
        _echo_thread_table(session["conversations"])
    if session["checkpoints"]:
        echo()
        _echo_checkpoint_table(session["checkpoints"])


def _echo_heading(session: SessionInfo) -> None:
    echo(f"Session {session['id']}, named {session['name']}")
    if session["task"]:
        echo(f"Task: {' '.join(session['task'].split())}")
    period = f"from {format_time(session['created'])} to {format_time(session['updated'])}"
    echo(f"{pluralise(session['calls'], 'call')} {period}.")
    window = f"{session['window']:,}" if session["window"] else "unknown"
    sizes = f"history {session['history_tokens']:,} tokens, view {session['view_tokens']:,}, window {window}"
    echo(f"Last call: model {session['model'] or 'unnamed'}, {sizes}.")


def _echo_totals(totals: SessionTotals) -> None:
    counts = [f"{name.replace('_', ' ')} {count:,}" for name, count in totals.items() if count]
    echo(f"Totals: {', '.join(counts) or 'nothing had to be done'}.")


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
    echo_table(("Conversation", "Model", ">Calls", ">History", ">View", "Task"), rows)


def _echo_checkpoint_table(checkpoints: list[CheckpointInfo]) -> None:
    rows = [
        [
            checkpoint["id"],
            format_time(checkpoint["created"]),
            checkpoint["messages"],
            ",".join(checkpoint["actions"]),
            checkpoint["trigger"],
            checkpoint["tokens_before"],
            checkpoint["tokens_after"],
        ]
        for checkpoint in checkpoints
    ]
    echo_table(("Checkpoint", "Made", ">Messages", "Action", "Trigger", ">Before", ">After"), rows)
