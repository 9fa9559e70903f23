import random

import pytest

from onward.recall.search import Passage, search, terms

WORDS = "import export value parser buffer render request config server client result table index cache token theme"
DICE = random.Random(0)
NOISE = ["\n".join(" ".join(DICE.choices(WORDS.split(), k=8)) for _ in range(20)) for _ in range(200)]
FACT = "The staging database is only reachable through the bastion on port 6543."
QUESTION = "Hey, one thing before we go on. Which port did we need to reach the staging DB? I forgot, sorry."


def count(text):
    return (len(text) + 3) // 4


def buried(sentence):
    return [*NOISE[:50], f"{NOISE[50]}\n{sentence}\n{NOISE[51]}", *NOISE[52:]]


def find(query, documents, visible="", limit=300, most=3):
    return search(query, documents, visible=visible, limit=limit, count=count, most=most)


def test_forms_of_a_word_share_a_term_and_stop_words_have_none():
    assert terms("The retries were running, and deployments cached") == terms("retry run deploy caches")


def test_identifiers_come_whole_and_split():
    assert terms("max_token") == terms("maxToken") == ["maxtoken", "max", "token"]


def test_chinese_comes_in_pairs():
    assert terms("数据库的密码") == ["数据", "据库", "密码"]


def test_terms_are_safe_in_a_full_text_query():
    found = terms('İstanbul "a*" NEAR(x_1) foo-bar:baz \ud83d café __init__ カー・ド')
    assert found and all(term.isalnum() and term == term.lower() for term in found)


@pytest.mark.parametrize(
    ("sentence", "query"),
    [
        (FACT, QUESTION),
        (FACT, f"Here is the log.\n{NOISE[3]}\n{QUESTION}\n{NOISE[4]}"),
        ("Backups are kept for 45 days in the Frankfurt bucket.", "How long do we retain backups, in which bucket?"),
        ("UPLOAD_GRACE_SECONDS = 90", "what was UPLOAD_GRACE_SECONDS set to"),
        ("生产环境的数据库每周三凌晨两点进行备份。", "对了，我想问一下，生产数据库是什么时候备份的？谢谢。"),
    ],
    ids=range(5),
)
def test_a_buried_sentence_comes_first_and_verbatim(sentence, query):
    documents = buried(sentence)
    best = find(query, documents)[0]
    assert best.source == 50 and sentence in best.text and best.text in documents[50]


@pytest.mark.parametrize("query", ["", "ok", "continue", "commit and push", "继续", "Is the database of Peru large?"])
def test_nothing_is_attached_without_a_good_match(query):
    assert find(query, buried(f"{FACT}\nok, continue, then commit and push")) == []


def test_what_is_in_view_is_not_attached():
    assert find(QUESTION, buried(FACT), visible=f"Earlier: {FACT}") == []


def test_a_repeated_passage_comes_once_from_its_newest_source():
    assert find(QUESTION, [FACT, f"Note.\n{FACT}", FACT]) == [Passage(2, FACT)]


def test_each_question_gets_a_passage_up_to_the_most_allowed():
    documents = [*buried(FACT), "The release codename is Blue Heron."]
    query = f"What is the release codename? {QUESTION}"
    assert {passage.source for passage in find(query, documents)} == {50, len(documents) - 1}
    assert len(find(query, documents, most=1)) == 1


def test_one_huge_line_is_cut_at_sentences():
    filler = "İt is filler \ud83d. " * 6000
    (passage,) = find(QUESTION, [f"{filler}{FACT} {filler}"])
    assert passage.text.startswith(FACT) and passage.text.endswith(".") and len(passage.text) < 200


@pytest.mark.parametrize("limit", [0, 5, 18, 25, 100])
def test_the_limit_holds(limit):
    passages = find(QUESTION, buried(FACT), limit=limit)
    assert sum(count(passage.text) for passage in passages) <= limit
    assert bool(passages) == (limit >= count(FACT))


@pytest.mark.parametrize("unit", [" ", "<", "a", "a_", "a/", "数", ". "])
def test_huge_odd_input_matches_nothing(unit):
    text = unit * 200_000
    assert find(text, [text]) == find(QUESTION, [text]) == []
