"""The wording of times, actions and costs, which is the same for a stored session, a replayed session and a run."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import Any

from onward.cli.output import echo, pluralise
from onward.compaction.checkpoint import Action, Trigger
from onward.costs.report import MAX_REPORT_DAYS
from onward.costs.responses import CostFigures, SessionSavings
from onward.errors import SettingError
from onward.store.stats import RETRY_ACTION

NO_SAVING_CLAIMED = "No saving is claimed, because the cost without Onward cannot be estimated"
MIN_DOLLARS_IN_CENTS = 0.1  # A smaller amount is shown with four decimals.
NOT_PRICED = "went upstream unchanged, without being read or priced"  # This follows a count of calls.
PRICED_BY_FAMILY = "used a model with no known price, so its previous version's price was used"

# The keys are the values of the header X-Onward-Action.
_ACTION_NAMES: dict[str, str] = {
    Action.EVICT: "images removed",
    Action.CLIP: "newest messages shortened",
    Action.PRUNE: "prune",
    Action.COMPACT: "compaction",
    Action.RECALL: "earlier text restored",
    Action.UNSIGN: "invalid reasoning or citations removed",
    RETRY_ACTION: "retry",
    "cap": "output limit lowered",
}
_TRIGGER_REASONS: dict[str, str] = {
    Trigger.THRESHOLD: "near the size limit",
    Trigger.LARGE_RESULT: "a very large message",
    Trigger.MODEL_SWITCH: "the model changed",
    Trigger.CONTEXT_ERROR: "rejected as too long",
    Trigger.PAYLOAD: "too many bytes or images",
    Trigger.MANUAL: "requested",
    Trigger.LATE_SUMMARY: "a summary arrived late",
    Trigger.USER_MESSAGE: "a new user message",
    Trigger.REFUSAL: "rejected by the provider",
    Trigger.SAVING: "lowers the cost",
}


def first_day_of_period(days: int) -> date:
    """Return the first day that the flag `--days` covers, counting today. Raises `SettingError` for a bad number."""
    if not 1 <= days <= MAX_REPORT_DAYS:
        raise SettingError(f"--days must be from 1 to {MAX_REPORT_DAYS}.")
    return date.today() - timedelta(days - 1)


def format_time(at: float, *, with_seconds: bool = True) -> str:
    """Format a Unix time in this machine's time zone."""
    pattern = "%Y-%m-%d %H:%M:%S" if with_seconds else "%Y-%m-%d %H:%M"
    return time.strftime(pattern, time.localtime(at))


def format_actions(actions: Iterable[str]) -> str:
    """Format what Onward did to one call, such as "prune, compaction". An unknown action keeps its stored name."""
    return ", ".join(_ACTION_NAMES.get(action, action) for action in actions)


def format_trigger(trigger: str) -> str:
    """Format why Onward changed a call. An unknown trigger keeps its stored name."""
    return _TRIGGER_REASONS.get(trigger, trigger)


def explain_unpriced(*, has_dollars: bool) -> str:
    """Return what a missing price means for a report, as the rest of a sentence that begins with a count of calls."""
    if has_dollars:
        effect = "the dollar amounts are incomplete"
    else:
        effect = "costs are shown as the equivalent number of uncached input tokens"
    return f"had no known price, so {effect}. Add prices with the `prices` setting"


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
        return f"{-share:.1%} more"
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
        echo(f"{paid} Without Onward: about {direct}. Onward {_describe_effect(figures['saved_share'])}.")
    if shadow_saving is not None:
        effect = _describe_effect(shadow_saving)
        echo(f"With --shadow, every request was sent unchanged. Without that flag, Onward would have {effect}.")
    _echo_forecast(figures)
    _echo_cautions(figures)


def echo_session_costs(savings: SessionSavings) -> None:
    """Print the costs of one session, including what its views would have saved if it was in shadow mode."""
    has_shadow_saving = savings["shadow_calls"] and savings["net"]
    echo_costs(savings, savings["share"] if has_shadow_saving else None)


def _describe_paid(figures: CostFigures) -> str:
    label = "Estimated cost" if figures["estimated_calls"] else "Cost"
    sentence = f"{label}: {format_amount(figures, 'paid')}"
    if (figures["dollars"] or figures["tokens"])["own_calls"]:
        sentence += f", including {format_amount(figures, 'own_calls')} for Onward's own calls, such as summaries"
    return f"{sentence}."


def _describe_effect(saved_share: float) -> str:
    if saved_share < 0:
        return f"added {-saved_share:.1%}"
    return f"saved {saved_share:.1%}"


def _echo_forecast(figures: CostFigures) -> None:
    """Print the cost under `--policy save`, unless it would read the same as what was paid."""
    under_save = format_amount(figures, "under_save")
    if under_save == format_amount(figures, "paid"):
        return
    sentence = f"With --policy save, the cost would have been about {under_save}"
    if figures["saved_share_under_save"] is not None:
        sentence += f", and Onward would have {_describe_effect(figures['saved_share_under_save'])}"
    echo(f"{sentence}.")


def _echo_cautions(figures: CostFigures) -> None:
    unpriced = explain_unpriced(has_dollars=bool(figures["dollars"]))
    if figures["tokens"]["own_calls"]:
        unpriced = f"(counting Onward's own) {unpriced}"
    cautions = [
        (figures["unpriced_calls"], unpriced),
        (figures["relayed_calls"], NOT_PRICED),
        (figures["calls_priced_by_family"], PRICED_BY_FAMILY),
        (figures["estimated_calls"], "lacked token counts from the provider, so Onward estimated the counts"),
        (
            figures["uncompared_calls"],
            "might have been too long to send without Onward, so there is no cost to compare with",
        ),
    ]
    for count, caution in cautions:
        if count:
            echo(f"{pluralise(count, 'call')} {caution}.")
