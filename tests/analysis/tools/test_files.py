import pytest

from onward.analysis.tools.files import normalize_line


@pytest.mark.parametrize("line", ["x = 1", "    x = 1 ", "12:x = 1", "   12→  x = 1", "12 | x = 1", "\t12\tx = 1"])
def test_a_line_loses_its_number_and_its_indentation(line):
    assert normalize_line(line) == "x = 1"


@pytest.mark.parametrize(("line", "normalized"), [("", ""), ("  12\t", ""), ("12 apples", "12 apples"), (" 12", "12")])
def test_only_a_number_with_a_separator_is_a_line_number(line, normalized):
    assert normalize_line(line) == normalized
