"""What `--policy save` would have cost, for calls that were recorded without it."""

import pytest

from tests.costs.test_totals import call, savings


def growing(calls, step, pause=10, **fields):
    for number in range(1, calls + 1):
        size = number * step
        usage = {"prompt_tokens": size, "cached_tokens": (size - step) * (pause < 300)}
        yield call(size, at=number * pause, **usage, **fields)


@pytest.mark.parametrize("fields", [{"policy": "fit"}, {"policy": "save", "shadow": True}])
def test_save_is_forecast_to_pay_in_a_long_session_and_to_leave_a_short_one(fields):
    figures = savings(*growing(400, 1500, **fields))
    assert figures["saved_share"] == 0
    assert 0.6 < figures["saved_share_under_save"] < 0.85
    assert savings(*growing(20, 1500, **fields))["saved_share_under_save"] == 0


def test_a_provider_that_counts_more_tokens_leaves_larger_views_to_pay_for():
    plain, skewed = (savings(*growing(400, 1500, policy="fit", scale=scale)) for scale in (1, 2))
    assert skewed["tokens"]["under_save"] > plain["tokens"]["under_save"]


def test_calls_made_under_save_need_no_forecast():
    assert savings(*growing(400, 1500))["saved_share_under_save"] == 0


def test_save_is_forecast_to_use_the_pauses_that_let_a_cache_expire():
    assert savings(*growing(60, 5000, pause=600, policy="fit"))["saved_share_under_save"] > 0.5


@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize("pause", [10, 600])
@pytest.mark.parametrize("step", [300, 5000])
def test_deferring_the_simulation_of_a_small_thread_changes_no_figure(monkeypatch, step, pause, scale):
    events = list(growing(120, step, pause, policy="fit", scale=scale))
    deferred = savings(*events)
    monkeypatch.setattr("onward.costs.forecast.MIN_SIMULATED_TOKENS", 0)
    assert savings(*events) == deferred
