"""`onward savings`."""

from __future__ import annotations

import argparse
import asyncio
import os
from datetime import date, timedelta
from typing import Any

from onward.cli.figures import amount, percent, say_bill
from onward.cli.output import counted, say, say_json, say_table
from onward.cli.stored import opened
from onward.costs.prices import PriceList
from onward.costs.report import MAX_REPORT_DAYS, CostReporter
from onward.errors import SettingError
from onward.settings import Settings, load_settings


def main(options: argparse.Namespace) -> int:
    if options.days is not None and not 1 <= options.days <= MAX_REPORT_DAYS:
        raise SettingError(f"--days must be from 1 to {MAX_REPORT_DAYS}.")
    since = date.today() - timedelta(options.days - 1) if options.days else date.min
    report = asyncio.run(_report(load_settings(vars(options), os.environ), since))
    if options.json:
        say_json(report)
    elif report["days"]:
        for name in ("day", "model"):
            titles = (name.title(), ">Calls", ">Paid", ">Without Onward", ">Saved", ">Under save")
            say_table(titles, [[row[name], *_cells(row)] for row in report[f"{name}s"]])
            say()
        say_bill(report["total"])
    else:
        say("No answered calls are on record" + (" for those days." if options.days else " yet."))
        if relayed := report["total"]["relayed_calls"]:
            say(f"{counted(relayed, 'call')} went through unread, and so unpriced.")
    return 0


async def _report(settings: Settings, since: date) -> dict[str, Any]:
    async with opened(settings) as store:
        return await CostReporter(store, PriceList(settings.prices_for)).report(since=since)


def _cells(row: dict[str, Any]) -> list[object]:
    shares = [percent(row[name]) for name in ("saved_share", "saved_share_under_save")]
    return [row["calls"], ("~" if row["estimated_calls"] else "") + amount(row, "paid"), amount(row, "direct"), *shares]
