"""The bill without Onward holds only requests that the agent could have sent."""

import pytest

from onward.costs.prices import PriceList
from onward.costs.session_costs import SessionCosts
from onward.store.models import Event, EventKind, HistoryPosition

FIXED = 10_000
STEP = 10_000
VIEW = 15_000
CLAUDE_CODE = {"agent": "claude-code", "model": "claude-sonnet-4-6", "window": 200_000, "client_limit": 45_000}
INSTRUCTION = 1400
SUMMARY = 2500
OUTPUT_PRICE = 5


def call(steps, **fields):
    """Return a call to a provider with no cache. From the third step on, Onward has shortened the history."""
    history = FIXED + steps * STEP
    view = history if steps < 2 else VIEW
    defaults = {
        "model": "model",
        "status": 200,
        "outcome": "ok",
        "upstream": "http://gateway",
        "policy": "save",
        "role": "main",
        "conversation": "main",
        "action": "pass" if view == history else "compact",
        "checkpoint": str(steps),
        "fixed_tokens": FIXED,
        "history_tokens": history,
        "view_tokens": view,
        "prompt_tokens": view,
        "position": HistoryPosition(
            length=1 + 2 * steps, link=b"", follows=b"", is_guessed=False, exact=b"", prompt=""
        ),
    }
    return Event(EventKind.CALL, 1.8e9 + steps, **(defaults | fields))


def session(steps, **fields):
    return [call(step, **fields) for step in range(steps + 1)]


def savings(events):
    costs = SessionCosts(PriceList())
    costs.add(events)
    return costs.total().savings()


def direct(events):
    return savings(events)["tokens"]["direct"]


def added_by(events, last):
    """Return how much one more call adds to the bill without Onward."""
    return direct([*events, last]) - direct(events)


def test_a_history_within_the_window_is_priced_whole():
    assert direct(session(4, window=50_000)) == 10_000 + 20_000 + 30_000 + 40_000 + 50_000


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"window": 49_000}, id="past the window"),
        pytest.param({}, id="the window is unknown"),
        pytest.param({"window": 200_000, "client_limit": 45_000}, id="past a limit that the client stated"),
        pytest.param(CLAUDE_CODE | {"agent": "codex"}, id="the agent's compaction has not been measured"),
        pytest.param(CLAUDE_CODE | {"window": 45_000, "client_limit": 0}, id="the agent's compaction is off"),
        pytest.param(CLAUDE_CODE | {"client_limit": 21_000}, id="the agent's compaction would not be enough"),
        pytest.param({"window": 200_000, "action": "evict"}, id="too many images"),
    ],
)
def test_no_saving_is_claimed_where_the_bill_without_onward_is_unknown(fields):
    figures = savings(session(4, **fields))
    assert figures["tokens"]["paid"] == 10_000 + 20_000 + 3 * VIEW
    assert figures["uncompared_calls"] > 0
    claims = ("saved_share", "saved_share_under_save", "net", "share")
    assert [figures[name] for name in claims] == [None] * len(claims)
    assert figures["tokens"]["direct"] is None
    assert (figures["dollars"] or {}).get("direct") is None


def test_a_call_that_went_unchanged_needs_no_known_window():
    assert savings(session(1))["saved_share"] == 0


def test_at_its_threshold_the_agent_pays_for_a_summary_and_continues_from_it():
    summary_request = 40_000 + INSTRUCTION + OUTPUT_PRICE * SUMMARY
    compacted = FIXED + SUMMARY + STEP
    assert added_by(session(3, **CLAUDE_CODE), call(4, **CLAUDE_CODE)) == summary_request + compacted
    assert added_by(session(4, **CLAUDE_CODE), call(5, **CLAUDE_CODE)) == compacted + STEP


def test_the_agents_summary_reads_the_cache_and_the_next_call_keeps_only_the_system_prompt():
    events = [call(step, cached_tokens=FIXED * bool(step), **CLAUDE_CODE) for step in range(5)]
    summary_request = 0.1 * 40_000 + INSTRUCTION + OUTPUT_PRICE * SUMMARY
    assert added_by(events[:-1], events[-1]) == summary_request + 0.1 * FIXED + SUMMARY + STEP


def test_in_a_window_below_its_threshold_the_agent_compacts_while_its_summary_still_fits():
    small = CLAUDE_CODE | {"window": 51_000, "client_limit": 167_000}
    assert direct(session(9, **small)) == direct(session(9, **CLAUDE_CODE))


def test_the_agents_summary_is_taken_to_be_as_long_as_onwards():
    summary = Event(EventKind.SUMMARY, 1.8e9, "claude-sonnet-4-6", outcome="ok", prompt_tokens=9, output_tokens=500)
    events = session(4, **CLAUDE_CODE)
    assert direct(events) - direct([summary, *events]) == (SUMMARY - 500) * (OUTPUT_PRICE + 1)


def test_an_earlier_releases_events_give_the_threshold_as_their_budget():
    earlier = CLAUDE_CODE | {"client_limit": 0, "budget": 45_000, "is_clients_budget": True, "position": None}
    assert direct(session(9, **earlier)) == direct(session(9, **CLAUDE_CODE))


@pytest.mark.parametrize(("model", "is_known"), [("claude-next", True), ("qwen3", False)])
def test_the_agent_is_trusted_to_know_the_window_of_its_own_vendors_model(model, is_known):
    fields = CLAUDE_CODE | {"model": model, "window": 0, "budget": 45_000, "is_clients_budget": True}
    assert (direct(session(9, **fields)) is not None) == is_known


def test_a_side_call_repeats_the_history_that_the_agent_would_have_compacted():
    suggestion = call(5, role="side", conversation="suggestion", **CLAUDE_CODE)
    assert added_by(session(5, **CLAUDE_CODE), suggestion) == FIXED + SUMMARY + 2 * STEP


def test_a_rewind_undoes_the_agents_compaction():
    assert added_by(session(5, **CLAUDE_CODE), call(3, **CLAUDE_CODE)) == 40_000


def test_a_history_that_is_first_seen_past_the_threshold_is_not_compared():
    assert direct([call(9, **CLAUDE_CODE)]) is None


def test_a_resumed_run_is_priced_as_the_rest_of_its_session():
    events = session(9, **CLAUDE_CODE)
    costs = SessionCosts(PriceList())
    costs.skip(events[:6])
    costs.add(events[6:])
    assert costs.total().figures()["tokens"]["direct"] == direct(events) - direct(events[:6])
