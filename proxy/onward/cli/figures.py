"""A session's figures in words, the same for a stored one and a replayed one."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from onward.cli.output import say


def when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def state_of(session: Mapping[str, Any]) -> str:
    states = [name.replace("_", " ") for name in ("shadow", "compacting", "compact_requested") if session[name]]
    return ", ".join(states + [f"summaries held back ({session['suppressed']})"] * bool(session["suppressed"]))


def say_totals(report: Mapping[str, Any]) -> None:
    totals = (f"{name.replace('_', ' ')} {number:,}" for name, number in report["totals"].items() if number)
    say(f"Totals: {', '.join(totals) or 'nothing had to be done'}.")
    savings = report["savings"]
    if whole := savings["without_onward"]:
        cost = whole - savings["net"]
        say(f"Estimated cost: {cost:,} input tokens, {cost / whole:.0%} of the {whole:,} for whole histories.")
        price = savings["prices"]["cached_input"]
        say(f"That counts a cached token as {price:g}, and includes summary calls and lost cache.")
