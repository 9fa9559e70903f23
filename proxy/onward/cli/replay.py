"""`onward replay`: what Onward would have done in an agent's log or a saved conversation."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path

from onward import agent_logs
from onward.agent_logs import saved
from onward.agent_logs.log import LogSource, SessionLog
from onward.cli.output import Failure, counted, remark, say_json
from onward.cli.replay_words import say_session, say_sessions, with_progress
from onward.cli.stored import opened
from onward.costs.report import MAX_REPORT_DAYS
from onward.errors import SettingError, StoreError
from onward.launchers.relays import current_launch_env
from onward.replay.report import Basis, Replayer, costs
from onward.replay.stored_sessions import RecordedSession, find_recorded
from onward.replay.summariser import Summariser
from onward.settings import Settings, load_settings
from onward.store.errors import IncompatibleStoreError
from onward.upstream.address import Address

SHORTEST_ID = 6  # characters; fewer could match by chance
OFFLINE = "An agent's log is replayed offline, so --upstream does not apply."
# Of each session in a total.
BRIEF = (
    "agent",
    "id",
    "project",
    "file",
    "basis",
    "model",
    "sub_agents",
    "own_compactions",
    "totals",
    "costs",
    "savings",
)


def main(options: argparse.Namespace) -> int:
    settings = load_settings(vars(options), os.environ)
    if [options.file is not None, options.last, options.days is not None].count(True) != 1:
        raise SettingError("Give one of FILE, --last and --days N.")
    if options.days is not None:
        return _total(options, settings)
    log = next(_found_logs(None), None) if options.file is None else _read(options.file)
    if log is None:
        raise Failure(f"Found no log of {agent_logs.SUPPORTED_AGENTS} with a call.")
    model, summariser = (options.model or log.threads[0].calls[0].model) if log.first_body else "", None
    if options.summaries_from and settings.summary:
        summariser = _summariser(settings, options.summaries_from, log, settings.summary_model or model)
    past = Replayer(
        replace(settings, summary=bool(summariser)) if log.first_body else settings, options.model, 0, summariser
    )
    if log.first_body and not (past.window(model, log.threads[0]).prompt_limit or settings.max_context):
        cause = f"The window of {model} is not known" if model else "The file names no model"
        raise SettingError(f"{cause}. Give --context-window.")
    recorded = []
    if not log.first_body:
        with _records(settings) as records_of:
            recorded = records_of(log)
    report = past.report(log, with_progress, recorded)
    (say_json if options.json else say_session)(report)
    for failure in summariser.failures if summariser else ():
        remark(f"a summary failed: {failure}{' (set ONWARD_SUMMARY_API_KEY)' if failure == 'auth' else ''}")
    overflows = sum(call["view_tokens"] > report["window"] for call in report["calls"] if report["window"])
    if overflows and log.first_body:
        remark(f"{counted(overflows, 'view')} would not fit the window.")
    has_failed_summary = report["basis"] == Basis.REPLAY and report["totals"]["failed_summaries"]
    return int(bool((overflows and log.first_body) or has_failed_summary))


@contextlib.contextmanager
def _records(settings: Settings) -> Iterator[Callable[[SessionLog], list[RecordedSession]]]:
    """Open the store, and give a function that finds a log's sessions in it. Without a store, it finds none."""
    stack = contextlib.AsyncExitStack()
    store = None
    with asyncio.Runner() as runner:
        try:
            store = runner.run(stack.enter_async_context(opened(settings)))
        except Failure:
            pass  # There is no store, as is usual before the first use of Onward.
        except (StoreError, IncompatibleStoreError) as error:
            remark(f"sessions that went through Onward cannot be looked up: {error}")
        try:
            yield lambda log: runner.run(find_recorded(store, log)) if store else []
        finally:
            runner.run(stack.aclose())


def _total(options: argparse.Namespace, settings: Settings) -> int:
    if options.summaries_from:
        raise SettingError(OFFLINE)
    past = Replayer(settings, options.model, _since(options.days))
    with _records(settings) as records_of:
        reports = (past.report(log, with_progress, records_of(log)) for log in _found_logs(options.days))
        sessions = [
            {"at": each["calls"][0]["at"], **{name: each[name] for name in BRIEF}} for each in reports if each["calls"]
        ]
    if not sessions:
        raise Failure(f"Found no log of {agent_logs.SUPPORTED_AGENTS} with a call in those days.")
    report = {
        "days": options.days,
        "sessions": sessions,
        "costs": costs(past.total),
        "savings": past.recorded_total.figures(),
    }
    (say_json if options.json else say_sessions)(report)
    return 0


def _read(name: str) -> SessionLog:
    try:
        path = Path(os.path.expanduser(name))
        if not os.path.lexists(path) and (named := _named(name)):
            return _with_calls(named.read(), name)
        if not os.path.lexists(path) and re.fullmatch(r"[\w-]+", name):
            raise Failure(
                f"No file is named {name}, and no session's id has it (give at least {SHORTEST_ID} characters)."
            )
        log = (agent_logs.read_log(path) if path.is_file() else None) or saved.read_saved_conversation(
            path
        )  # a pipe can be read only once
    except ValueError as error:
        raise Failure(f"Cannot replay {name}: {error}.", 2) from None
    return _with_calls(log, name)


def _named(name: str) -> LogSource | None:
    """By a session's id, or a part of it that no other has."""
    found = (
        [each for each in agent_logs.find_logs(current_launch_env([])) if name in each.name]
        if len(name) >= SHORTEST_ID
        else []
    )
    if len(found) > 1:
        raise Failure(f"{len(found)} sessions have {name} in their ids. Give more of the id, or the file.")
    return found[0] if found else None


def _with_calls(log: SessionLog, name: str) -> SessionLog:
    if not any(thread.calls for thread in log.threads):
        raise Failure(f"Cannot replay {name}: this log holds no call to a model.", 2)
    return log


def _since(days: int | None) -> float:
    """The midnight that began the first of so many days, today included."""
    if days is not None and not 1 <= days <= MAX_REPORT_DAYS:
        raise SettingError(f"--days must be from 1 to {MAX_REPORT_DAYS}.")
    return datetime.combine(date.today() - timedelta(days - 1), time.min).timestamp() if days else 0


def _found_logs(days: int | None) -> Iterator[SessionLog]:
    """The newest first; but for a total the oldest, so that a call counts in the session that made it."""
    since = _since(days)
    sources = [source for source in agent_logs.find_logs(current_launch_env([])) if source.changed_at >= since]
    for source in reversed(sources) if days else sources:
        try:
            log = source.read()
        except ValueError as error:
            remark(f"left out {source.path}: {error}.")
            continue
        if any(thread.calls for thread in log.threads):
            yield log


def _summariser(settings: Settings, url: str, log: SessionLog, model: str) -> Summariser:
    """A key that the settings hold for another upstream stays behind."""
    if not log.first_body:
        raise SettingError(OFFLINE)
    if not model:
        raise SettingError("The file names no model to write the summaries. Give --model.")
    try:
        address = Address.parse(url)
    except ValueError as error:
        raise SettingError(f"--upstream {error}.") from None
    main = settings.upstream or settings.anthropic_upstream
    owners = ((settings.summary_api_key, settings.summary_upstream or main), (settings.api_key, main))
    key = next((key for key, owner in owners if key and owner in (None, address)), None)
    return Summariser(address, key, log.adapter, model, settings.summary_timeout)
