import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onward.analysis.text.truncation import CUT_MARKER, equal_share_cap, shorten, shorten_list
from onward.history.tokens import estimate_tokens

seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(st.lists(st.sampled_from(["word ", "漢字", " " * 40, "x1_"]), max_size=300).map("".join), st.integers(0, 200))
def test_shortened_text_fits_and_is_made_of_the_originals_ends(text, limit):
    short = shorten(text, limit, estimate_tokens)
    head, _, tail = short.partition(CUT_MARKER)
    assert estimate_tokens(short) <= limit
    assert text.startswith(head) and text.endswith(tail)
    assert (short == text) == (estimate_tokens(text) <= limit)


@seeded
@given(st.lists(st.integers(0, 100), min_size=1), st.integers(0, 500))
def test_the_equal_share_is_the_highest_cap_that_fits(sizes, total):
    cap = equal_share_cap(sizes, total)
    assert sum(min(size, cap) for size in sizes) <= total
    assert cap == max(sizes) or sum(min(size, cap + 1) for size in sizes) > total


def test_every_cut_names_the_reference_that_restores_it():
    text = " ".join(chr(97 + n % 26) * (n % 11 + 2) for n in range(2000))
    assert "; @12 has it all ...]" in shorten(text, 100, estimate_tokens, reference="@12")


@pytest.mark.parametrize(
    ("line", "common"),
    [
        (lambda n: f"test_case_{n} PASSED", 'each is "test_case_# PASSED", where # is a number'),
        (lambda n: f"GET /{'abcdefg'[n % 7]}/{n} returned OK", 'each has the words "GET returned OK"'),
    ],
)
def test_the_marker_for_repetitive_lines_says_what_they_have_in_common(line, common):
    lines = [line(n) for n in range(600)]
    short = shorten("\n".join([*lines[:300], "Disk is full", *lines[300:]]), 400, estimate_tokens, reference="@7")
    assert "Disk is full" in short
    assert f"(@7 has them); {common}" in short


def test_a_text_of_many_lines_is_cut_between_two_of_them():
    lines = [" ".join(chr(97 + (n * k) % 26) * (n % 7 + k) for k in range(2, 7)) for n in range(180)]
    head, _, tail = shorten("\n".join(lines), 300, estimate_tokens).partition(CUT_MARKER)
    assert {head.split("\n")[-1], tail.split("\n")[0]} <= set(lines)


def test_a_shortened_list_keeps_the_headings_that_its_items_stand_under():
    items = "\n".join(f"{n}. Item {n}\n   {'detail ' * 60}" for n in (1, 2))
    short = shorten_list(f"Review\n## Benefits\n{items}\n## Risks\n{items}", 45, estimate_tokens)
    assert short.index("## Benefits") < short.index("1. Item 1") < short.index("## Risks")


def test_the_marker_for_repetitive_lines_shows_a_number_that_differs_once():
    lines = [f"request_{n} status={500 if n == 150 else 200}" for n in range(300)]
    assert "500" in shorten("\n".join(lines), 400, estimate_tokens)
