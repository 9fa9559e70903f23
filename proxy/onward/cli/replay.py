"""`onward replay`: a saved conversation, call by call through the real engine.

The engine's upstream is a stand-in on loopback that accepts everything. A real upstream is only ever the summariser's.
"""

from __future__ import annotations

import argparse
import asyncio
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from onward.call import Incoming
from onward.cli import saved
from onward.cli.figures import say_totals
from onward.cli.output import Failure, counted, remark, say, say_json, say_table
from onward.cli.rehearsal import Record, rehearsing
from onward.cli.saved import Saved
from onward.dialects import MESSAGES
from onward.dialects.wire import BadRequest
from onward.engine.engine import Engine
from onward.errors import SettingError
from onward.limits import table
from onward.settings import Settings, load
from onward.store.records import EventKind
from onward.store.tally import Tally
from onward.upstream.address import Address

POLL_SECONDS = 0.01
CALL_FIELDS = ("action", "trigger", "history_tokens", "view_tokens")


def main(options: argparse.Namespace) -> int:
    settings = _with_summariser(load(vars(options), os.environ), options.summaries_from)
    try:
        conversation = saved.read(Path(options.file))
    except ValueError as error:
        raise Failure(f"Cannot replay {options.file}: {error}.", 2) from None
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
        record, tally = Record(engine), Tally()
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
        "savings": tally.savings(),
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
