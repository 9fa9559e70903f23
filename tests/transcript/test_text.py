from hypothesis import given, settings
from hypothesis import strategies as st

from onward.transcript.text import GAP, level, shorten
from onward.transcript.tokens import estimate_tokens

seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(st.lists(st.sampled_from(["word ", "漢字", " " * 40, "x1_"]), max_size=300).map("".join), st.integers(0, 200))
def test_shortened_text_fits_and_is_made_of_the_originals_ends(text, limit):
    short = shorten(text, limit, estimate_tokens)
    head, _, tail = short.partition(GAP)
    assert estimate_tokens(short) <= limit
    assert text.startswith(head) and text.endswith(tail)
    assert (short == text) == (estimate_tokens(text) <= limit)


@seeded
@given(st.lists(st.integers(0, 100), min_size=1), st.integers(0, 500))
def test_the_level_is_the_highest_cap_that_fits(sizes, total):
    cap = level(sizes, total)
    assert sum(min(size, cap) for size in sizes) <= total
    assert cap == max(sizes) or sum(min(size, cap + 1) for size in sizes) > total
