import pytest

from onward.core.tokens.usage_checks import RepeatedCount, is_credible, was_truncated
from onward.history.history import Size
from onward.history.tokens import (
    MAX_FULLY_COUNTED_CHARACTERS,
    UsageSample,
    count_in_slices,
    estimate_provider_tokens,
    estimate_tokens,
)
from onward.tokenizer import load_vocabulary
from tests.support.shared import shared


def usage_sample(local, reported, plain=0):
    return UsageSample("m", "", 0, b"", local, reported, plain)


@pytest.mark.parametrize(
    ("local", "sample", "extends", "expected"),
    [
        (2000, None, False, 2000),
        (101_000, usage_sample(100_000, 100_000), True, 101_000),
        (11_000, usage_sample(10_000, 14_500), True, 15_950),
        (3000, usage_sample(40_000, 87_000), False, 6525),
        (10_010, usage_sample(10, 37), True, 10_172),  # a template's overhead is not a ratio
        (4000, usage_sample(4000, 51_000), False, 12_000),  # nor is an absurd figure
        (1000, usage_sample(1000, 400), False, 400),  # a rewrite is never put above the old figure
    ],
)
def test_the_providers_count_is_predicted_from_the_last_sample(local, sample, extends, expected):
    assert estimate_provider_tokens(local, sample, extends=extends) == expected


def test_a_constant_or_a_sum_of_passes_is_not_a_credible_count():
    sent = Size(tokens=10_000, text_tokens=8000)
    assert [is_credible(reported, sent) for reported in (10, 7000, 14_500, 60_000)] == [False, True, True, False]


def test_truncation_is_told_from_uncounted_reasoning():
    assert was_truncated(16_000, Size(40_000, 39_000), None)
    assert was_truncated(4050, Size(5200, 5000), usage_sample(4100, 4000, plain=3950))
    assert not was_truncated(16_000, Size(40_000, 15_000), usage_sample(38_000, 37_000, plain=14_000))


@pytest.mark.parametrize(
    "text",
    [
        "The parser reads each line of the file and reports the first error that it finds. ",
        "def parse_line(self, text: str) -> dict[str, int]:\n    return {key: int(value) for key, value in rows}\n",
        '{"id": 48213, "status": "open", "tags": ["a", "b"], "created_at": "2026-01-05T10:00:00Z"}\n',
        "tests/test_parser.py " + "." * 58 + " [ 41%]\n" + "=" * 30 + " 58 passed " + "=" * 30 + "\n",
        "├" + "─" * 24 + "┼" + "─" * 12 + "┤\n│ parser.py              │ 58         │\n",
        "解析器逐行读取文件，并报告它发现的第一个错误。",
        "Парсер читает файл построчно и сообщает о первой найденной ошибке. ",
    ],
)
def test_the_estimate_without_a_vocabulary_is_near_tiktoken_and_errs_high(text):
    shared("tiktoken")
    assert 0.85 < estimate_tokens(text * 20) / load_vocabulary()(text * 20) < 1.6


def test_a_rough_count_needs_more_proof_of_truncation():
    assert not was_truncated(5000, Size(10_000, 10_000), None, is_rough=True)
    assert was_truncated(5000, Size(11_000, 11_000), usage_sample(10_000, 5000, plain=10_000), is_rough=True)


def test_a_constant_is_told_from_a_limit_by_a_prompt_well_under_it():
    assert not RepeatedCount().update(4096, 3000).update(4096, 9000).is_constant
    assert not RepeatedCount().update(4096, 500).update(4096, 500).is_constant
    assert RepeatedCount().update(4096, 500).update(4096, 900).is_constant


def test_a_huge_text_is_counted_from_a_bounded_sample():
    counted = []
    text = "word " * 4_000_000
    assert count_in_slices(text, lambda piece: counted.append(piece) or len(piece) // 4) == pytest.approx(5e6, rel=0.01)
    assert sum(map(len, counted)) <= MAX_FULLY_COUNTED_CHARACTERS
    assert estimate_tokens(text) == pytest.approx(4e6, rel=0.01)
