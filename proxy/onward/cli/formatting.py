"""The wording of times and costs, which is the same for a stored session, a replayed session and a run."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

from onward.cli.output import echo, pluralise
from onward.costs.report import MAX_REPORT_DAYS
from onward.costs.responses import CostFigures, SessionSavings
from onward.errors import SettingError

NO_SAVING_CLAIMED = "No saving is claimed, because the cost without Onward cannot be estimated"
MIN_DOLLARS_IN_CENTS = 0.1  # A smaller amount is shown with four decimals.


def first_day_of_period(days: int) -> date:
    """Return the first day that the flag `--days` covers, counting today. Raises `SettingError` for a bad number."""
    if not 1 <= days <= MAX_REPORT_DAYS:
        raise SettingError(f"--days must be from 1 to {MAX_REPORT_DAYS}.")
    return date.today() - timedelta(days - 1)


def format_time(at: float, *, with_seconds: bool = True) -> str:
    """Format a Unix time in this machine's time zone."""
    pattern = "%Y-%m-%d %H:%M:%S" if with_seconds else "%Y-%m-%d %H:%M"
    return time.strftime(pattern, time.localtime(at))


def format_amount(figures: Mapping[str, Any], name: str) -> str:
    """Format one amount of a `CostFigures` or a `ReplayCosts`, in money if any call has a price."""
    tokens = figures["tokens"][name]
    if tokens is None:
        return "unknown"
    if figures["dollars"] is None:
        return f"{tokens:,} tokens"
    dollars = figures["dollars"][name]
    if dollars and dollars < MIN_DOLLARS_IN_CENTS:
        return f"${dollars:.4f}"
    return f"${dollars:,.2f}"


def format_share(share: float | None) -> str | None:
    """Format a saving for a table, whose cell stays empty if no saving is claimed."""
    if share is None:
        return None
    if share < 0:
        return _describe_saving(share)
    return f"{share:.1%}"


def echo_costs(figures: CostFigures, shadow_saving: float | None = None) -> None:
    """Print what was paid, any saving that can be estimated, and the cautions that apply.

    `shadow_saving` is the share that the views of a session in shadow mode would have saved.
    """
    paid = _describe_paid(figures)
    if figures["saved_share"] is None:
        echo(f"{paid} {NO_SAVING_CLAIMED}.")
    else:
        direct = format_amount(figures, "direct")
        echo(f"{paid} Without Onward, about {direct}: {_describe_saving(figures['saved_share'])}.")
    if shadow_saving is not None:
        effect = f"cost about {-shadow_saving:.0%} more" if shadow_saving < 0 else f"saved about {shadow_saving:.0%}"
        echo(f"This was a shadow. Its views would have {effect}.")
    _echo_forecast(figures)
    _echo_cautions(figures)


def echo_session_costs(savings: SessionSavings) -> None:
    """Print the costs of one session, including what its views would have saved if it was in shadow mode."""
    has_shadow_saving = savings["shadow_calls"] and savings["net"]
    echo_costs(savings, savings["share"] if has_shadow_saving else None)


def _describe_paid(figures: CostFigures) -> str:
    label = "Estimated cost" if figures["estimated_calls"] else "Cost"
    sentence = f"{label}: {format_amount(figures, 'paid')}"
    if figures["tokens"]["own_calls"]:
        sentence += f", with {format_amount(figures, 'own_calls')} for Onward's own calls"
    return f"{sentence}."


def _describe_saving(share: float) -> str:
    if share < 0:
        return f"{-share:.1%} more"
    return f"{share:.1%} saved"


def _echo_forecast(figures: CostFigures) -> None:
    """Print the cost under `--policy save`, unless it would read the same as what was paid."""
    under_save = format_amount(figures, "under_save")
    if under_save == format_amount(figures, "paid"):
        return
    sentence = f"With --policy save it would have been about {under_save}"
    if figures["saved_share_under_save"] is not None:
        sentence += f": {_describe_saving(figures['saved_share_under_save'])}"
    echo(f"{sentence}.")


def _echo_cautions(figures: CostFigures) -> None:
    effect = "the dollars leave that out" if figures["dollars"] else "costs are in tokens of plain input"
    cautions = [
        (figures["unpriced_calls"], f"had no known price, so {effect}; the `prices` setting gives one"),
        (figures["relayed_calls"], "went through unread, and so unpriced"),
        (
            figures["calls_priced_by_family"],
            "used a model that the price table lacks, and took its previous version's price",
        ),
        (figures["estimated_calls"], "had no full usage from the provider on record, and so an estimated one"),
        (
            figures["uncompared_calls"],
            "might not have fitted without Onward, and what the client would then have paid is unknown",
        ),
    ]
    for count, caution in cautions:
        if count:
            echo(f"{pluralise(count, 'call')} {caution}.")
