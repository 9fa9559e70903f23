import pytest

from onward.analysis.text.matching import TextQuery, split_terms, unquote_phrase


@pytest.mark.parametrize(
    ("query", "text", "match"),
    [
        ("zurich", "To ZÜRICH.", "ZÜRICH"),
        ("Zürich", "to zurich", "zurich"),
        ("cafe au", "cafe\u0301\n au lait", "café\n au"),
        ("cafe", '{"q": "caf\\u00e9"}', "café"),
        ("lodz", "Łódź", "Łódź"),
        ("viet", "Việt Nam", "Việt"),
        ("αθηνα", "Αθήνα", "Αθήνα"),
        ("שלום", "שָׁלוֹם", "שָׁלוֹם"),
        ("a[^-]\\", "if a[^-]\\ then", "a[^-]\\"),
        ("か", "が", None),
        ("하", "한", None),
        ("cafe", "cake", None),
    ],
)
def test_a_query_ignores_case_spacing_and_accents(query, text, match):
    found = TextQuery(query).find(text)
    assert (found and found.match) == match


def test_quotation_marks_keep_a_phrase_whole():
    assert split_terms('late "my parcel" “to Bern” 5" ') == ["late", "my parcel", "to Bern", '5"']
    assert unquote_phrase('"my parcel"') == "my parcel"
    assert unquote_phrase('"key": "value"') == '"key": "value"'
