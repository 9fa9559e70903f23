"""The bill follows what speed reply says, at the prices of its own time."""

from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from onward.adapters import CHAT, GEMINI, MESSAGES, RESPONSES
from onward.cli.formatting import format_amount
from onward.costs.prices import PriceList
from onward.costs.session_costs import SessionCosts
from onward.store.models import RELAYED_ROLE, Event, EventKind, decode_record, encode_record

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
OPENAI = "https://api.openai.com"
OPENROUTER = "https://openrouter.ai"
USAGE = {"prompt_tokens": 20_000, "completion_tokens": 1000}


def answered(model, reply, adapter=CHAT, at=NOON, upstream=OPENAI, **fields):
    event = Event(EventKind.CALL, at.timestamp(), model, adapter.name, outcome="ok", upstream=upstream, **fields)
    event.set_usage(adapter.read_usage(reply))
    return decode_record(encode_record(event), Event)


def figures(*events):
    costs = SessionCosts(PriceList())
    costs.add(events)
    return costs.total().figures()


def paid(*arguments, **options):
    return figures(answered(*arguments, **options))["dollars"]["paid"]


@pytest.mark.parametrize(
    ("stated", "dollars"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.51),
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        *(({"cost": junk}, 0.035) for junk in ("0.5", True, -1, 1e300, {"total": 1})),
    ],
)
def test_a_stated_cost_is_what_was_paid(stated, dollars):
    assert paid("gpt-5", {"usage": USAGE | stated}) == pytest.approx(dollars)


def test_a_stated_cost_prices_an_unknown_model_and_its_direct_call():
    usage = {"prompt_tokens": 1000, "cost": 0.1}
    dollars = figures(answered("house", {"usage": usage}, history_tokens=3000, view_tokens=1000, window=8000))[
        "dollars"
    ]
    assert (dollars["paid"], dollars["direct"]) == (0.1, 0.3)


def test_the_tier_of_service_counts_on_each_api():
    assert paid("gpt-5", {"usage": USAGE, "service_tier": "flex"}) == 0.0175
    usage = {"input_tokens": 20_000, "output_tokens": 1000}
    assert paid("gpt-5", {"response": {"usage": usage, "service_tier": "priority"}}, RESPONSES) == 0.07
    usual, fast = (
        paid("claude-opus-4-8", {"usage": usage | {"speed": speed}}, MESSAGES) for speed in ("standard", "fast")
    )
    assert fast > 1.5 * usual


@pytest.mark.parametrize(
    ("tier", "factor"),
    [
        ({"serviceTier": "standard"}, 1),
        ({"serviceTier": "flex"}, 0.5),
        ({"serviceTier": "priority"}, 1.8),
        ({"trafficType": "ON_DEMAND_FLEX"}, 0.5),
        ({"trafficType": "ON_DEMAND_PRIORITY"}, 1.8),
    ],
)
@pytest.mark.parametrize(
    ("model", "prompt", "standard"),
    [
        ("gemini-3.1-pro-preview", 20_000, 0.052),
        ("gemini-3.1-pro-preview", 300_000, 1.218),  # past the size at which it costs more
        ("gemini-3.8-flash-tts", 20_000, 0.019),  # the table lists its tiers itself
    ],
)
def test_geminis_service_tiers_have_their_own_prices(model, prompt, standard, tier, factor):
    reply = {"usageMetadata": {"promptTokenCount": prompt, "candidatesTokenCount": 1000} | tier}
    assert paid(model, reply, GEMINI, upstream="http://gateway") == pytest.approx(standard * factor)


@pytest.mark.parametrize(
    ("more", "output"),
    [
        ({"total_tokens": 21_000, "completion_tokens_details": {"reasoning_tokens": 600}}, 1000),
        ({"total_tokens": 21_600, "completion_tokens_details": {"reasoning_tokens": 600}}, 1600),
        ({"total_tokens": 21_600}, 1600),
        ({"total_tokens": 26_000, "cache_read_input_tokens": 5000}, 1000),
    ],
)
def test_reasoning_is_output_whether_or_not_the_completion_holds_it(more, output):
    assert CHAT.read_usage({"usage": USAGE | more}).output == output


@pytest.mark.parametrize(
    ("model", "upstream", "prompt", "hour"),
    [
        *(("qwen/qwen3-coder-flash", OPENROUTER, prompt, 12) for prompt in (20_000, 50_000, 150_000)),
        *(("deepseek-v4-pro", "https://api.deepseek.com", 20_000, hour) for hour in (2, 12)),
        ("gpt-5.4", OPENAI, 300_000, 12),
    ],
)
def test_every_size_and_hour_costs_what_the_table_itself_reckons(model, upstream, prompt, hour):
    at = NOON.replace(hour=hour)
    usage = USAGE | {"prompt_tokens": prompt, "cached_tokens": 9000}
    counts = Usage(input_tokens=prompt, output_tokens=1000, cache_read_tokens=9000)
    reckoned = calc_price(counts, model, provider_api_url=upstream + "/", genai_request_timestamp=at).total_price
    assert paid(model, {"usage": usage}, at=at, upstream=upstream) == pytest.approx(float(reckoned), abs=1e-6)


def test_calls_without_a_price_are_counted_beside_the_dollars():
    relayed = Event(EventKind.CALL, NOON.timestamp(), outcome="ok", status=200, role=RELAYED_ROLE)
    total = figures(answered("gpt-5", {"usage": USAGE}), answered("house", {"usage": USAGE}), relayed)
    assert (format_amount(total, "paid"), total["unpriced_calls"], total["relayed_calls"]) == ("$0.0350", 1, 1)
