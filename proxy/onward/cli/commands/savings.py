"""`onward savings`: what was paid beside what would have been paid without Onward, by day and by model."""

from __future__ import annotations

import argparse
import asyncio
import os
from datetime import date

from onward.cli.formatting import NOT_PRICED, echo_costs, first_day_of_period, format_amount, format_share
from onward.cli.output import ExitCode, echo, echo_json, echo_table, pluralise
from onward.cli.store_access import open_existing_store
from onward.cli.wording import SUBSCRIPTION_COSTS
from onward.costs.prices import PriceList
from onward.costs.report import CostReporter
from onward.costs.responses import CostFigures, SavingsReport
from onward.settings import Settings, load_settings

COST_TITLES = (">Calls", ">Cost", ">Without Onward", ">Saved", ">Saved with --policy save")


def print_savings(options: argparse.Namespace) -> int:
    """Print the costs of all stored sessions, or of their calls in the last `--days`."""
    since = date.min if options.days is None else first_day_of_period(options.days)
    report = asyncio.run(_load_report(load_settings(vars(options), os.environ), since))
    if options.json:
        echo_json(report)
    elif report["days"]:
        _echo_report(report)
    else:
        period = "in those days" if options.days else "yet"
        echo(f"No completed calls have been stored {period}.")
        if relayed_calls := report["total"]["relayed_calls"]:
            echo(f"{pluralise(relayed_calls, 'call')} {NOT_PRICED}.")
    return ExitCode.OK


async def _load_report(settings: Settings, since: date) -> SavingsReport:
    async with open_existing_store(settings) as store:
        return await CostReporter(store, PriceList(settings.prices_for)).full_report(since)


def _echo_report(report: SavingsReport) -> None:
    echo_table(("Day", *COST_TITLES), [[day["day"], *_cost_cells(day)] for day in report["days"]])
    echo()
    echo_table(("Model", *COST_TITLES), [[model["model"], *_cost_cells(model)] for model in report["models"]])
    echo()
    echo_costs(report["total"])
    if report["total"]["dollars"]:
        echo(SUBSCRIPTION_COSTS)


def _cost_cells(figures: CostFigures) -> list[object]:
    paid = format_amount(figures, "paid")
    if figures["estimated_calls"]:
        paid = f"~{paid}"
    return [
        figures["calls"],
        paid,
        format_amount(figures, "direct"),
        format_share(figures["saved_share"]),
        format_share(figures["saved_share_under_save"]),
    ]
