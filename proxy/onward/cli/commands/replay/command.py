"""Finds the logs or the saved conversation that `onward replay` is asked about, and reports on them."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path

from onward.agent_logs import SUPPORTED_AGENTS, find_logs, read_log
from onward.agent_logs.log import LogSource, SessionLog
from onward.agent_logs.saved import read_saved_conversation
from onward.cli.commands.replay.text import echo_multi_day_report, echo_report, show_progress
from onward.cli.formatting import first_day_of_period
from onward.cli.output import CommandError, ExitCode, echo_json, pluralise, warn
from onward.cli.store_access import NoStoreError, open_existing_store
from onward.errors import SettingError, StoreError
from onward.launchers.relays import current_launch_env
from onward.replay.report import Replayer, describe_costs
from onward.replay.responses import Basis, DatedOverview, MultiDayReport, ReplayReport
from onward.replay.stored_sessions import StoredSession, find_stored_sessions
from onward.replay.summariser import UpstreamSummariser
from onward.settings import Settings, load_settings
from onward.store.errors import IncompatibleStoreError
from onward.upstream.address import Address
from onward.upstream.errors import ErrorKind

MIN_ID_CHARACTERS = 6  # A shorter part of a session's id could match by chance.
OFFLINE_MESSAGE = "An agent's log is replayed offline, so --upstream does not apply."

_SESSION_ID = re.compile(r"[\w-]+")


def replay(options: argparse.Namespace) -> int:
    """Report on one file or session, on the newest log, or on all logs of the last days."""
    settings = load_settings(vars(options), os.environ)
    selectors = [options.file is not None, options.last, options.days is not None]
    if selectors.count(True) != 1:
        raise SettingError("Pass exactly one of FILE, --last or --days N. For example: onward replay --last")
    if options.days is not None:
        return _replay_days(options, settings)
    log = _read_newest_log() if options.last else _read_named_log(options.file)
    if log.first_body:
        return _replay_saved_conversation(log, options, settings)
    return _replay_agent_log(log, options, settings)


def _replay_agent_log(log: SessionLog, options: argparse.Namespace, settings: Settings) -> int:
    if options.summaries_from and settings.summary:
        raise SettingError(OFFLINE_MESSAGE)
    with _open_session_finder(settings) as find_sessions:
        stored_sessions = find_sessions(log)
    report = Replayer(settings, options.model).report(log, show_progress, stored_sessions)
    _echo(report, as_json=options.json)
    return ExitCode.FAILURE if _has_failed_summary(report) else ExitCode.OK


def _replay_saved_conversation(log: SessionLog, options: argparse.Namespace, settings: Settings) -> int:
    """Replay a saved request. Its handoffs are shown, so they have either a real summary or none."""
    thread = log.threads[0]
    model = options.model or thread.calls[0].model
    summariser = None
    if options.summaries_from and settings.summary:
        summariser = _create_summariser(settings, options.summaries_from, log, settings.summary_model or model)
    replayer = Replayer(replace(settings, summary=summariser is not None), options.model, summarise=summariser)
    if not (replayer.find_window(model, thread).prompt_limit or settings.max_context):
        cause = f"The context window of {model} is not known" if model else "The file names no model"
        raise SettingError(f"{cause}. Set the window's size with --context-window.")

    report = replayer.report(log, show_progress)
    _echo(report, as_json=options.json)
    if summariser:
        _warn_of_failed_summaries(summariser.failures)
    oversized_views = _count_oversized_views(report)
    if oversized_views:
        warn(f"{pluralise(oversized_views, 'call')} would not fit the context window, even after compaction.")
    return ExitCode.FAILURE if oversized_views or _has_failed_summary(report) else ExitCode.OK


def _replay_days(options: argparse.Namespace, settings: Settings) -> int:
    if options.summaries_from:
        raise SettingError(OFFLINE_MESSAGE)
    since = datetime.combine(first_day_of_period(options.days), time.min).timestamp()
    replayer = Replayer(settings, options.model, since)
    # The oldest log comes first, so that a call which a fork copied counts in the session that made the call.
    sources = [source for source in reversed(_find_all_logs()) if source.changed_at >= since]
    overviews = []
    with _open_session_finder(settings) as find_sessions:
        for log in _read_logs(sources):
            log_report = replayer.report(log, show_progress, find_sessions(log))
            if log_report["calls"]:
                overviews.append(_build_overview(log_report))
    if not overviews:
        raise CommandError(f"Found no log of {SUPPORTED_AGENTS} with a model call in those days.")

    report = MultiDayReport(
        days=options.days,
        sessions=overviews,
        costs=describe_costs(replayer.simulated_total),
        savings=replayer.stored_total.figures(),
    )
    if options.json:
        echo_json(report)
    else:
        echo_multi_day_report(report)
    return ExitCode.OK


def _echo(report: ReplayReport, *, as_json: bool) -> None:
    if as_json:
        echo_json(report)
    else:
        echo_report(report)


def _build_overview(report: ReplayReport) -> DatedOverview:
    overview = DatedOverview(
        at=report["calls"][0]["at"],
        agent=report["agent"],
        id=report["id"],
        project=report["project"],
        file=report["file"],
        basis=report["basis"],
        model=report["model"],
        sub_agents=report["sub_agents"],
        own_compactions=report["own_compactions"],
        totals=report["totals"],
        costs=report["costs"],
    )
    if "savings" in report:
        overview["savings"] = report["savings"]
    return overview


def _has_failed_summary(report: ReplayReport) -> bool:
    """Return whether a summary failed in this replay. A failure in a stored session is only history."""
    return report["basis"] is Basis.REPLAY and report["totals"]["failed_summaries"] > 0


def _count_oversized_views(report: ReplayReport) -> int:
    window = report["window"]
    if not window:
        return 0
    return sum(call["view_tokens"] > window for call in report["calls"])


def _warn_of_failed_summaries(failures: Iterable[ErrorKind | str]) -> None:
    for failure in failures:
        advice = " (set ONWARD_SUMMARY_API_KEY)" if failure is ErrorKind.AUTH else ""
        warn(f"A summary failed: {failure}{advice}")


@contextlib.contextmanager
def _open_session_finder(settings: Settings) -> Iterator[Callable[[SessionLog], list[StoredSession]]]:
    """Open the store, and yield a function that finds a log's sessions in it. Without a store, it finds none."""
    stack = contextlib.AsyncExitStack()
    store = None
    with asyncio.Runner() as runner:
        try:
            store = runner.run(stack.enter_async_context(open_existing_store(settings)))
        except NoStoreError:
            pass
        except (StoreError, IncompatibleStoreError) as error:
            warn(f"Cannot look up the sessions that went through Onward: {error}")

        def find_sessions(log: SessionLog) -> list[StoredSession]:
            if store is None:
                return []
            return runner.run(find_stored_sessions(store, log))

        try:
            yield find_sessions
        finally:
            runner.run(stack.aclose())


def _find_all_logs() -> list[LogSource]:
    """Return the logs of every supported agent, the newest first."""
    return list(find_logs(current_launch_env([])))


def _read_logs(sources: Iterable[LogSource]) -> Iterator[SessionLog]:
    """Yield each log that has a call. A log that cannot be read is skipped with a warning."""
    for source in sources:
        try:
            log = source.read()
        except ValueError as error:
            warn(f"Skipped {source.path}: {error}.")
            continue
        if _has_calls(log):
            yield log


def _has_calls(log: SessionLog) -> bool:
    return any(thread.calls for thread in log.threads)


def _read_newest_log() -> SessionLog:
    log = next(_read_logs(_find_all_logs()), None)
    if log is None:
        raise CommandError(
            f"Found no log of {SUPPORTED_AGENTS} with a model call. To see Onward work without one, run `onward demo`."
        )
    return log


def _read_named_log(path_or_id: str) -> SessionLog:
    try:
        log = _read_file_or_session(path_or_id)
    except ValueError as error:
        raise CommandError(f"Cannot replay {path_or_id}: {error}.", ExitCode.BAD_INPUT) from None
    if not _has_calls(log):
        raise CommandError(f"Cannot replay {path_or_id}: the log has no model calls.", ExitCode.BAD_INPUT)
    return log


def _read_file_or_session(path_or_id: str) -> SessionLog:
    path = Path(os.path.expanduser(path_or_id))
    if not os.path.lexists(path):
        if source := _find_log_by_id(path_or_id):
            return source.read()
        if _SESSION_ID.fullmatch(path_or_id):
            raise CommandError(
                f"No file is named {path_or_id}, and no session ID contains that text "
                f"(use at least {MIN_ID_CHARACTERS} characters)."
            )
    # Recognising an agent's log takes a read of its own, and a pipe can be read only once.
    agent_log = read_log(path) if path.is_file() else None
    return agent_log or read_saved_conversation(path)


def _find_log_by_id(partial_id: str) -> LogSource | None:
    """Return the one log whose session's id contains this text, or None if no log's does."""
    if len(partial_id) < MIN_ID_CHARACTERS:
        return None
    sources = [source for source in _find_all_logs() if partial_id in source.name]
    if len(sources) > 1:
        raise CommandError(f"{len(sources)} sessions have {partial_id} in their IDs. Use more of the ID, or the file.")
    return sources[0] if sources else None


def _create_summariser(settings: Settings, url: str, log: SessionLog, model: str) -> UpstreamSummariser:
    if not model:
        raise SettingError("The file names no model to write the summaries. Name one with --model.")
    try:
        address = Address.parse(url)
    except ValueError as error:
        raise SettingError(f"--upstream {error}.") from None
    return UpstreamSummariser(address, _choose_api_key(settings, address), log.adapter, model, settings.summary_timeout)


def _choose_api_key(settings: Settings, address: Address) -> str | None:
    """Return the key for summary calls to this address. A key that is configured for another upstream is not sent."""
    upstream = settings.upstream or settings.anthropic_upstream
    summary_upstream = settings.summary_upstream or upstream
    if settings.summary_api_key and summary_upstream in (None, address):
        return settings.summary_api_key
    if upstream in (None, address):
        return settings.api_key
    return None
