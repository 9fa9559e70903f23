import pytest

from onward.compaction.context import UNLIMITED
from onward.core.budget import Window, build_view_budget, guess_retry_budget


@pytest.mark.parametrize(
    ("window", "cap", "fixed", "budget"),
    [
        (Window(32_768), 1024, 0, 31_744),
        (Window(32_768), None, 0, 28_672),
        (Window(32_768), 32_000, 0, 24_576),
        (Window(400_000, 272_000), 128_000, 0, 272_000),
        (Window(input=64_000), 8000, 0, 64_000),
        (Window(16_000), None, 14_000, 15_500),
        (Window(), 100, 0, None),
    ],
)
def test_the_budget(window, cap, fixed, budget):
    assert window.prompt_budget(cap, fixed) == budget


def test_a_cap_is_lowered_only_when_it_cannot_fit():
    window = Window(10_000)
    assert window.fit_output_cap(2000, prompt_tokens=8000, unconfirmed_tokens=0) == 2000
    assert 1500 < window.fit_output_cap(10_000, prompt_tokens=8000, unconfirmed_tokens=500) < 2000
    assert window.fit_output_cap(None, prompt_tokens=9999, unconfirmed_tokens=0) is None
    assert Window(input=10_000).fit_output_cap(50_000, prompt_tokens=8000, unconfirmed_tokens=0) == 50_000


def test_an_error_can_lower_a_window_but_not_raise_it():
    window = Window(8000, source="settings")
    assert window.lower_to(16_000, None, "learned") is window
    assert window.lower_to(4000, None, "learned") == Window(4000, source="learned")


def test_the_view_budget_is_in_our_tokens_after_system_prompt_and_tools():
    assert build_view_budget(30_000, None, 2000, 1.5).target == 18_000
    budget = build_view_budget(None, 17_000, 2000, 1.0)
    assert (budget.target, budget.limit) == (15_000, UNLIMITED)


@pytest.mark.parametrize(
    ("refused", "accepted", "budget"),
    [(40_000, [9000, 30_000, 50_000], 30_000), (40_000, [9000], 20_000), (900_000, [], 32_000)],
)
def test_the_retry_after_an_error_that_states_no_limit(refused, accepted, budget):
    assert guess_retry_budget(refused, accepted) == budget


@pytest.mark.parametrize("cap", [1, 16, 1024, 8192, 64_000])
def test_an_output_cap_is_never_raised(cap):
    for prompt in range(150_000, 201_000, 500):
        for unconfirmed in (0, prompt // 10, prompt):
            assert 1 <= Window(200_000).fit_output_cap(cap, prompt, unconfirmed) <= cap
