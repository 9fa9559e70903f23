"""`onward show`."""

from __future__ import annotations

import argparse
import os
from typing import Any

from onward.cli.figures import say_totals, state_of, when
from onward.cli.output import Failure, counted, say, say_json, say_table
from onward.cli.stored import on_session
from onward.core.records import SessionIdentity
from onward.costs.prices import PriceList
from onward.costs.report import CostReporter
from onward.settings import load_settings
from onward.store.queries.sessions import describe_session
from onward.store.sql_store import SqlStore


def main(options: argparse.Namespace) -> int:
    async def show(store: SqlStore, identity: SessionIdentity) -> None:
        session: Any = await describe_session(store, identity)
        if session is None:
            raise Failure("That session has just been forgotten.")
        bill = await CostReporter(store, PriceList(load_settings(vars(options), os.environ).prices_for)).session_totals(
            identity.key
        )
        session["savings"] = bill.savings()
        (say_json if options.json else _say_session)(session)

    return on_session(options, show)


def _say_session(session: Any) -> None:
    window = f"{session['window']:,}" if session["window"] else "unknown"
    say(f"Session {session['id']}, named {session['name']}")
    if session["task"]:
        say(f"Task: {' '.join(session['task'].split())}")
    say(f"{counted(session['calls'], 'call')} from {when(session['created'])} to {when(session['updated'])}.")
    sizes = f"history {session['history_tokens']:,} tokens, view {session['view_tokens']:,}, window {window}"
    say(f"Last call: model {session['model'] or 'unnamed'}, {sizes}.")
    if state := state_of(session):
        say(f"State: {state}.")
    if session["pause"]:
        say(session["pause"])
    say_totals(session)
    if len(session["conversations"]) > 1:
        names = ("role", "model", "calls", "history_tokens", "view_tokens", "task")
        say()
        titles = ("Conversation", "Model", ">Calls", ">History", ">View", "Task")
        say_table(titles, [[each[name] for name in names] for each in session["conversations"]])
    rows = [
        [
            *(each["id"], when(each["created"]), each["messages"], ",".join(each["actions"])),
            *(each["trigger"], each["tokens_before"], each["tokens_after"]),
        ]
        for each in session["checkpoints"]
    ]
    if rows:
        say()
        say_table(("Checkpoint", "Made", ">Messages", "Action", "Trigger", ">Before", ">After"), rows)
