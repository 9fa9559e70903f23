"""A session's figures in words, the same for a stored one and a replayed one."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from onward.cli.output import counted, say

NO_COMPARISON = "No saving is claimed, because the cost without Onward cannot be estimated"


def when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def state_of(session: Mapping[str, Any]) -> str:
    states = [name.replace("_", " ") for name in ("shadow", "compacting", "compact_requested") if session[name]]
    states += ["summaries paused"] if session["pause"] else []
    causes = {"failing": session["explanation"], "summaries failing": session["summary_failure"]}
    causes["only relayed"] = session["unmanaged"]
    return ", ".join([*states, *(f"{name} ({cause})" for name, cause in causes.items() if cause)])


def say_totals(report: Mapping[str, Any]) -> None:
    totals = (f"{name.replace('_', ' ')} {number:,}" for name, number in report["totals"].items() if number)
    say(f"Totals: {', '.join(totals) or 'nothing had to be done'}.")
    if report["savings"]["calls"]:
        say_bill(report["savings"])


def amount(figures: Mapping[str, Any], name: str) -> str:
    """Format one of a bill's amounts, in money if any call has a price."""
    if figures["tokens"][name] is None:
        return "unknown"
    if figures["dollars"] is None:
        return f"{figures['tokens'][name]:,} tokens"
    dollars = figures["dollars"][name]
    return f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${dollars:.4f}"


def percent(share: float | None) -> str | None:
    """Format a saving for a table, whose cell stays empty if no saving is claimed."""
    return None if share is None else f"{share:.1%}"


def _outcome(share: float) -> str:
    return f"{share:.1%} saved" if share >= 0 else f"{-share:.1%} more"


def say_bill(bill: Mapping[str, Any]) -> None:
    """Print what was paid, any saving that can be estimated, and the cautions that apply."""
    label = "Estimated cost" if bill["estimated_calls"] else "Cost"
    own = f", with {amount(bill, 'own_calls')} for Onward's own calls" if bill["tokens"]["own_calls"] else ""
    paid = f"{label}: {amount(bill, 'paid')}{own}."
    if bill["saved_share"] is None:
        say(f"{paid} {NO_COMPARISON}.")
    else:
        say(f"{paid} Without Onward, about {amount(bill, 'direct')}: {_outcome(bill['saved_share'])}.")
    if bill["shadow_calls"] and bill.get("net"):
        say(f"This was a shadow. Its views would have saved about {bill['share']:.0%}.")
    if amount(bill, "under_save") != amount(bill, "paid"):
        share = bill["saved_share_under_save"]
        outcome = "" if share is None else f": {_outcome(share)}"
        say(f"With --policy save it would have been about {amount(bill, 'under_save')}{outcome}.")
    unpriced = "the dollars leave that out" if bill["dollars"] else "costs are in tokens of plain input"
    notes = {
        "unpriced_calls": f"had no known price, so {unpriced}; the `prices` setting gives one",
        "relayed_calls": "went through unread, and so unpriced",
        "calls_priced_by_family": "used a model that the price table lacks, and took its previous version's price",
        "estimated_calls": "had no full usage from the provider on record, and so an estimated one",
        "uncompared_calls": "might not have fitted without Onward, and what the client would then have paid is unknown",
    }
    for name, note in notes.items():
        if bill[name]:
            say(f"{counted(bill[name], 'call')} {note}.")
