"""`onward replay`: a saved conversation, call by call through the real engine. Agents' own logs go to `past`.

The engine's upstream is a stand-in on loopback that accepts everything. A real upstream is only ever the summariser's.
"""

from __future__ import annotations

import argparse
import asyncio
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from onward.call import Incoming
from onward.cli import past, saved, session_logs
from onward.cli.figures import say_totals
from onward.cli.launch.relays import surroundings
from onward.cli.output import Failure, counted, remark, say, say_json, say_table
from onward.cli.rehearsal import Record, rehearsing
from onward.cli.saved import Saved
from onward.cli.session_logs.log import Log
from onward.dialects import MESSAGES
from onward.dialects.wire import BadRequest
from onward.engine.engine import Engine
from onward.errors import SettingError
from onward.limits import table
from onward.limits.bills.account import Account
from onward.limits.bills.books import MOST_DAYS
from onward.limits.prices import PriceList
from onward.settings import Settings, load
from onward.store.records import EventKind
from onward.store.tally import Tally
from onward.upstream.address import Address

POLL_SECONDS = 0.01
CALL_FIELDS = ("action", "trigger", "history_tokens", "view_tokens")


def main(options: argparse.Namespace) -> int:
    settings = load(vars(options), os.environ)
    if [options.file is not None, options.last, options.days is not None].count(True) != 1:
        raise SettingError("Give one of FILE, --last and --days N.")
    if options.file is None:
        return _replay_logs(options, settings, _found_logs(options.days))
    try:
        path = Path(os.path.expanduser(options.file))
        logged = session_logs.read(path) if path.is_file() else None  # a pipe can be read only once
        conversation = logged or saved.read(path)
    except ValueError as error:
        raise Failure(f"Cannot replay {options.file}: {error}.", 2) from None
    if isinstance(conversation, Log):
        return _replay_logs(options, settings, [conversation])
    return _replay_saved(options, _with_summariser(settings, options.summaries_from), conversation)


def _since(days: int | None) -> float:
    """The midnight that began the first of so many days, today included."""
    if days is not None and not 1 <= days <= MOST_DAYS:
        raise SettingError(f"--days must be from 1 to {MOST_DAYS}.")
    return datetime.combine(date.today() - timedelta(days - 1), time.min).timestamp() if days else 0


def _found_logs(days: int | None) -> Iterator[Log]:
    """The newest first; but for a total the oldest, so that a call counts in the session that made it."""
    since = _since(days)
    sources = [source for source in session_logs.found(surroundings([])) if source.changed_at >= since]
    for source in reversed(sources) if days else sources:
        try:
            yield source.read()
        except ValueError as error:
            remark(f"left out {source.path}: {error}.")


def _replay_logs(options: argparse.Namespace, settings: Settings, logs: Iterable[Log]) -> int:
    if options.summaries_from:
        raise SettingError("An agent's log is replayed offline, so --upstream does not apply.")
    total = past.Past(settings, options.model, _since(options.days))
    reports = (total.report(log) for log in logs if any(thread.calls for thread in log.threads))
    if options.days:
        brief = ("agent", "file", "model", "sub_agents", "own_compactions", "totals", "costs")
        made = (report for report in reports if report["calls"])
        sessions = [{"at": each["calls"][0]["at"], **{name: each[name] for name in brief}} for each in made]
        report = {"days": options.days, "sessions": sessions, "costs": total.total.figures()} if sessions else None
    else:
        report = next(reports, None)
    if report is None and options.file:
        raise Failure(f"Cannot replay {options.file}: this log holds no call to a model.", 2)
    if report is None:
        raise Failure(f"Found no log of {session_logs.AGENTS} with a call{' in those days' * bool(options.days)}.")
    (say_json if options.json else past.say_sessions if options.days else past.say_session)(report)
    return 0


def _replay_saved(options: argparse.Namespace, settings: Settings, conversation: Saved) -> int:
    named = conversation.fields.get("model")
    model = options.model or (named if isinstance(named, str) else "")
    if not (settings.window_for(model) or table.lookup(model) or settings.max_context):
        cause = f"The window of {model} is not known" if model else "The file names no model"
        raise SettingError(f"{cause}. Give --context-window.")
    if settings.summary and not (model or settings.summary_model):
        raise SettingError("The file names no model to write the summaries. Give --model.")
    try:
        report = asyncio.run(_replay(settings, conversation, model))
    except BadRequest as error:
        raise Failure(f"Cannot replay {options.file}: {error}", 2) from None
    (say_json if options.json else _say_report)(report)
    overflows = sum(call["view_tokens"] > report["window"] for call in report["calls"] if report["window"])
    if overflows:
        remark(f"{counted(overflows, 'view')} would not fit the window.")
    return int(bool(overflows or report["totals"]["failed_summaries"]))


def _with_summariser(settings: Settings, url: str | None) -> Settings:
    """Only the flag turns summaries on. A key that the settings hold for another upstream stays behind."""
    if url is None:
        return replace(settings, summary=False, summary_upstream=None, summary_api_key=None)
    try:
        address = Address.parse(url)
    except ValueError as error:
        raise SettingError(f"--upstream {error}.") from None
    main = settings.upstream or settings.anthropic_upstream
    owners = ((settings.summary_api_key, settings.summary_upstream or main), (settings.api_key, main))
    key = next((key for key, owner in owners if key and owner in (None, address)), None)
    wait = settings.summary_timeout  # nobody is waiting for a reply here
    return replace(settings, summary=True, summary_upstream=address, summary_api_key=key, summary_wait=wait)


async def _replay(settings: Settings, conversation: Saved, model: str) -> dict[str, Any]:
    dialect = conversation.dialect
    headers = [(b"content-type", b"application/json"), (b"x-session-id", b"replay")]
    headers += [(b"anthropic-version", b"2023-06-01")] if dialect is MESSAGES else []
    async with rehearsing(settings, lambda _: (200, {})) as staged, Engine(staged) as engine:
        record, tally, account = Record(engine), Tally(), Account(PriceList(settings.prices_for))
        engine.journal.listeners.append(lambda _, event: account.add([event]))
        engine.journal.listeners.append(lambda _, event: tally.add(event))
        await engine.tokenizer.settle()
        for length in conversation.calls:
            body = conversation.body(length, model)
            async with engine.pipeline.answer(Incoming(dialect, "/v1" + dialect.path, "", headers, body, body)):
                pass
            while record.is_summarising:  # as it would end while the agent's model thinks
                await asyncio.sleep(POLL_SECONDS)
        handoffs = await record.handoffs()
    calls = record.events[EventKind.CALL]
    if len(calls) != len(conversation.calls):
        raise BadRequest("Onward would relay these requests without reading them.")
    for outcome in {event.outcome for event in record.events[EventKind.SUMMARY]} - {"ok", "cancelled"}:
        remark(f"a summary failed: {outcome}" + " (set ONWARD_SUMMARY_API_KEY)" * (outcome == "auth"))
    return {
        "model": model,
        "dialect": dialect.name,
        "window": calls[-1].window or None,
        "calls": [
            {"number": number, "messages": length, **{name: getattr(event, name) for name in CALL_FIELDS}}
            for number, (length, event) in enumerate(zip(conversation.calls, calls, strict=True), 1)
        ],
        "totals": tally.totals(),
        "savings": account.total().savings(),
        "handoffs": [{"call": number, "text": text} for number, text in handoffs.items()],
    }


def _say_report(report: dict[str, Any]) -> None:
    calls = report["calls"]
    window = f"a window of {report['window']:,} tokens" if report["window"] else "no known window"
    say(f"{counted(len(calls), 'call')} in the {report['dialect']} format, with {window}.")
    say("Calls that only extend the view before them are left out, but for the last.\n")
    shown = [call for call in calls if call["action"] not in ("pass", "reuse") or call is calls[-1]]
    say_table((">Call", ">Messages", "Action", "Trigger", ">History", ">View"), [[*call.values()] for call in shown])
    say()
    say_totals(report)
    if report["handoffs"] and not report["totals"]["summaries"]:
        say("No summary is in these handoffs or in the cost. With --upstream, a model writes them.")
    for handoff in report["handoffs"]:
        say(f"\n--- The handoff at call {handoff['call']} ---\n\n{handoff['text']}")
