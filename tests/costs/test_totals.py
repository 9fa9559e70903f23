"""Sessions are played against a small model of a provider's cache, with and without Onward's changes."""

from dataclasses import dataclass, field

import pytest

from onward.costs.prices import PriceList
from onward.costs.session_costs import SessionCosts
from onward.store.models import Event, EventKind

GATEWAY = "http://gateway"


def call(history, view=None, action="pass", at=0.0, model="model", **fields):
    fields = {"status": 200, "outcome": "ok", "attempts": 1, "upstream": GATEWAY, "policy": "save"} | fields
    fields.setdefault("window", 1_000_000)
    return Event(
        EventKind.CALL, at, model, history_tokens=history, view_tokens=view or history, action=action, **fields
    )


def savings(*events):
    costs = SessionCosts(PriceList())
    costs.add(events)
    return costs.total().savings()


@dataclass
class Cache:
    """Holds the last prompt of each thread. Writes cost 1.25."""

    seconds: int
    bill: float = 0.0
    held: dict = field(default_factory=dict)

    def ask(self, at, thread, prompt, is_rewritten=False):
        then, size = self.held.get(thread, (0, 0))
        cached = size if self.seconds and at - then <= self.seconds and not is_rewritten else 0
        written = prompt - cached if self.seconds else 0
        self.held[thread] = at, prompt
        self.bill += prompt - 0.9 * cached + 0.25 * written + 5 * 100
        return {"prompt_tokens": prompt, "cached_tokens": cached, "written_tokens": written, "output_tokens": 100}


@pytest.mark.parametrize("seconds", [0, 300])
@pytest.mark.parametrize("pause", [10, 400])
@pytest.mark.parametrize("shadow", [False, True])
def test_the_saving_is_the_true_one_with_side_calls_pauses_and_a_skewed_estimate(seconds, pause, shadow):
    direct = Cache(seconds)
    through = Cache(seconds)
    events = []
    at = 0
    hidden = 0
    for number in range(1, 41):
        at += pause if number % 4 == 0 else 10
        whole = 3000 * number
        fields = {"action": "reuse" if hidden else "pass"}
        if is_rewritten := whole - hidden > 30_000:
            fields = {"action": "compact", "trigger": "threshold", "tokens_before": whole - hidden}
            hidden = whole - 9000
        usages = through.ask(at, "main", whole - hidden, is_rewritten), direct.ask(at, "main", whole)
        history = whole if shadow else whole + hidden // 5
        fields |= {"at": at, "conversation": "main", "checkpoint": str(hidden), "shadow": shadow}
        events.append(call(history, whole - hidden, **fields, **usages[shadow]))
        if number % 3 == 0:
            direct.ask(at, number, 200)
            events.append(call(200, at=at, conversation=str(number), shadow=shadow, **through.ask(at, number, 200)))
    figures = savings(*events)
    assert figures["share"] == pytest.approx(1 - through.bill / direct.bill, abs=0.002)
    assert figures["tokens"]["paid"] == pytest.approx(direct.bill if shadow else through.bill, abs=1)
    assert figures["saved_share"] == (0 if shadow else figures["share"])


def test_calls_that_went_unchanged_save_nothing_whatever_the_cache_did():
    sizes = [(5000, 0), (40, 0), (6000, 4992), (7000, 128), (30, 0), (8000, 6912)]
    figures = savings(*(call(size + 99, prompt_tokens=size, cached_tokens=cached) for size, cached in sizes))
    assert (figures["net"], figures["estimated_calls"]) == (0, 0)


def test_a_cache_that_only_a_summary_kept_alive_would_have_expired():
    first = call(10_000, prompt_tokens=10_000)
    second = call(10_000, at=10, prompt_tokens=10_000, cached_tokens=10_000)
    summary = Event(EventKind.SUMMARY, 280, "model", outcome="ok", prompt_tokens=10_000, cached_tokens=10_000)
    late = call(10_000, at=500, prompt_tokens=10_000, cached_tokens=10_000)
    assert savings(first, second, summary, late)["net"] == 9000 - 1000
    assert savings(first, second, late)["net"] == 0


def test_savings_are_net_of_summaries_and_lost_cache_and_may_be_negative():
    summary = Event(EventKind.SUMMARY, 1.0, outcome="ok", prompt_tokens=10_100, cached_tokens=10_000, output_tokens=200)
    events = call(10_000), summary, call(99_000, status=429, outcome="rate_limit"), call(11_000, 3000, "compact")
    figures = savings(*events)
    assert (figures["calls"], figures["dollars"], figures["net"]) == (2, None, -3100)
    assert (figures["tokens"]["direct"], figures["tokens"]["own_calls"]) == (12_000, 2100)
    assert savings(*events, *[call(11_000, 3000, "reuse")] * 1200)["net"] == -3100 + 1200 * 800


def test_a_summary_without_reported_usage_is_not_free():
    assert savings(call(1000), Event(EventKind.SUMMARY, 1.0, outcome="ok", summary_characters=400))["net"] == -1500


def test_a_cheaper_summary_model_is_priced_as_itself():
    summary = Event(EventKind.SUMMARY, 1, "claude-haiku-4-5", outcome="ok", prompt_tokens=100_000, upstream=GATEWAY)
    figures = savings(call(100_000, model="claude-opus-4-6", prompt_tokens=100_000), summary)
    assert figures["dollars"] == {"paid": 0.6, "direct": 0.5, "own_calls": 0.1, "under_save": 0.6}
    assert (figures["tokens"]["own_calls"], figures["share"]) == (20_000, -0.2)


@pytest.mark.parametrize(("window", "direct"), [(1_000_000, 600_000), (272_000, None)])
def test_a_surcharge_is_avoided_only_where_the_window_allows_so_long_a_prompt(window, direct):
    figures = savings(call(300_000, 50_000, "compact", model="gpt-5.4", prompt_tokens=50_000, window=window))
    assert (figures["tokens"]["direct"], figures["calls_past_window"]) == (direct, window < 300_000)
