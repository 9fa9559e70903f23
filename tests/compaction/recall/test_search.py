import random

import pytest

from onward.compaction.recall.index import SearchIndex
from onward.compaction.recall.search import LABEL_TOKENS, MAX_HITS, search_for_message, search_history
from onward.compaction.recall.terms import extract_query_terms
from onward.history.history import History
from onward.history.message import Message, Part, PartKind, Role

WORDS = "import export value parser buffer render request config server client result table index cache token theme"
RANDOM = random.Random(0)
NOISE = ["\n".join(" ".join(RANDOM.choices(WORDS.split(), k=8)) for _ in range(20)) for _ in range(200)]
FACT = "The staging database is only reachable through the bastion on port 6543."
QUESTION = "Hey, one thing before we go on. Which port did we need to reach the staging DB? I forgot, sorry."


def count(text):
    return (len(text) + 3) // 4


def buried(sentence):
    return [*NOISE[:50], f"{NOISE[50]}\n{sentence}\n{NOISE[51]}", *NOISE[52:]]


def history_of(documents):
    parts = [(Part(PartKind.TEXT, text),) for text in documents]
    return History().extended(0, [Message(Role.USER, content, b"%d" % hash(content)) for content in parts])


def find(query, documents, visible="", limit=300, search=search_for_message, index=None):
    history = documents if isinstance(documents, History) else history_of(documents)
    return search(index or SearchIndex(), history, query, lambda _, text: text not in visible, limit, count)


def test_identifiers_come_whole_and_split():
    assert extract_query_terms("max_token") == extract_query_terms("maxToken") == ["max token", "max", "token"]


def test_chinese_comes_in_pairs():
    assert extract_query_terms("数据库的密码") == ["数据", "据库", "密码"]


def test_terms_are_safe_in_a_full_text_query():
    found = extract_query_terms('İstanbul "a*" NEAR(x_1) foo-bar:baz \ud83d café __init__ カー・ド')
    assert found and all(term.replace(" ", "").isalnum() and term == term.lower() for term in found)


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
def test_a_buried_sentence_comes_back_verbatim(sentence, query):
    documents = buried(sentence)
    [best] = [found for found in find(query, documents) if sentence in found.text]
    assert best.message_index == 50 and best.text in documents[50]


@pytest.mark.parametrize(
    ("sentence", "query"),
    [
        ("The job drains its queue.", "draining queues"),
        ("const retryBudget = 3", "retry_budget"),
        ("retry_budget = 3", "retryBudget"),
        ("const maxHTTPRetries = 3", "retries"),
        ("Le déploiement a échoué.", "deploiement"),
        ("备份在周三进行", "备份"),
    ],
)
def test_a_search_matches_other_forms_of_a_word(sentence, query):
    assert any(sentence in found.text for found in find(query, buried(sentence), search=search_history))


def test_a_turn_comes_with_its_neighbours():
    turns = [
        "Lovely day.",
        "Guess what I adopted!",
        "A puppy, or some other pet?",
        "A greyhound called Biscuit.",
        "Wow.",
    ]
    assert [found.text for found in find("Which pet was it?", turns)] == turns[1:4]


@pytest.mark.parametrize(
    "query",
    ["", "ok", "continue", "commit and push", "继续", "Is the largest database of Peru older than its railways?"],
)
def test_nothing_is_attached_without_a_good_match(query):
    assert find(query, buried(f"{FACT}\nok, continue, then commit and push")) == []


def test_a_match_in_view_brings_back_the_turn_that_answered_it():
    turns = ["My pet is old.", "Hm.", "Hm!", "Which pet did you adopt?", "A greyhound.", "Wow."]
    assert "A greyhound." in [found.text for found in find("Which pet did she adopt?", turns, visible=turns[3])]


def test_what_is_in_view_is_not_attached():
    assert find(QUESTION, [FACT], visible=f"Earlier: {FACT}") == []


def test_a_repeated_passage_comes_once_from_its_newest_source():
    assert [(found.message_index, found.text) for found in find(QUESTION, [FACT, FACT])] == [(1, FACT)]


def test_each_question_gets_a_passage():
    documents = [*buried(FACT), "The release codename is Blue Heron."]
    assert {50, 199} <= {found.message_index for found in find(f"What is the release codename? {QUESTION}", documents)}


def test_the_best_few_of_many_matches_come_back():
    documents = [text for n in range(40) for text in (f"Walrus number {n}.", "Seal.", "Seal.")]
    assert sum("Walrus" in found.text for found in find("walrus", documents, search=search_history)) == MAX_HITS


def test_the_index_follows_a_history_that_grows_and_is_rewound():
    history = history_of(["Start.", *NOISE[:5]])
    index = SearchIndex()
    for animal in ("walrus", "heron", "walrus", "lynx", "otter", "heron"):
        forked = history.extended(2, history_of([*NOISE[:3], f"A {animal}."]).messages)
        found = find("walrus heron lynx otter", forked, limit=15, search=search_history, index=index)
        assert [result.text for result in found] == [f"A {animal}."]


def test_the_middle_of_a_huge_text_is_found_when_the_model_searches():
    history = history_of([f"{NOISE[0] * 300}\n{FACT}\n{NOISE[1] * 300}"])
    assert find(QUESTION, history) == []
    assert FACT in find(QUESTION, history, search=search_history)[0].text


def test_one_huge_line_is_cut_at_sentences():
    filler = "İt is filler \ud83d. " * 6000
    (passage,) = find(QUESTION, [f"{filler}{FACT} {filler}"])
    assert FACT in passage.text and passage.text.startswith("İt is") and passage.text.endswith(".")


@pytest.mark.parametrize("limit", [0, 5, 27, 28, 100])
def test_the_limit_holds(limit):
    passages = find(QUESTION, [*NOISE[:9], FACT, *NOISE[9:20]], limit=limit)
    assert sum(count(passage.text) for passage in passages) <= limit
    assert bool(passages) == (limit >= count(FACT) + LABEL_TOKENS)


@pytest.mark.parametrize("unit", [" ", "<", "a", "a_", "a/", "数", ". "])
def test_huge_odd_input_matches_nothing(unit):
    text = unit * 200_000
    assert find(text, [text], visible=text) == find(QUESTION, [text]) == []


@pytest.mark.parametrize(("before", "is_found"), [("", False), ("Saved.\n", False), ("It says ", True)])
def test_only_a_tag_at_the_start_of_a_line_opens_a_notice(before, is_found):
    documents = [f"{before}<system-reminder>{FACT}</system-reminder>"]
    assert bool(find("bastion", documents, search=search_history)) is is_found


@pytest.mark.parametrize("name", ["openBastion", "ssh2Bastion"])
def test_a_piece_of_a_camel_case_name_is_found(name):
    assert find("bastion", [f"Call {name} first."], search=search_history)


def test_the_answer_to_a_matching_question_comes_before_weaker_matches():
    history = History().extended(
        0,
        [
            Message(role, (Part(PartKind.TEXT, text),), b"%d" % hash(text))
            for role, text in [
                *((Role.USER, f"A pet is a lot of work, says book {n}.") for n in range(8)),
                (Role.USER, "Which pet did you adopt?"),
                (Role.SYSTEM, "Be brief."),
                (Role.ASSISTANT, "A greyhound."),
            ]
        ],
    )
    found = find("Which pet was adopted?", history, limit=35)
    assert [result.text for result in found] == ["Which pet did you adopt?", "A greyhound."]


# For each language: a fact, a question about it, and other things that were said.
UNSPACED = {
    "Thai": (
        "กุญแจสำรองอยู่ใต้กระถางสีน้ำเงิน",
        "ขอโทษที่รบกวนอีกครั้งนะครับพอดีผมลืมไปแล้วช่วยบอกหน่อยได้ไหมว่าเราซ่อนกุญแจสำรองไว้ที่ไหน",
        ["วันนี้อากาศดีมากเลยนะครับ", "เราไปกินข้าวที่ตลาดกันดีกว่า", "ขอบคุณมากครับ"],
    ),
    "Lao": ("ກະແຈສຳຮອງຢູ່ກ້ອງກະຖາງສີຟ້າ", "ເຮົາເກັບກະແຈສຳຮອງໄວ້ຢູ່ໃສ", ["ມື້ນີ້ອາກາດດີຫຼາຍ", "ຂອບໃຈຫຼາຍໆ"]),
    "Khmer": (
        "កូនសោ\u200bបម្រុង\u200bនៅ\u200bក្រោម\u200bផើងផ្កា\u200bពណ៌ខៀវ។",
        "តើយើងទុកកូនសោបម្រុងនៅឯណា",
        ["ថ្ងៃនេះអាកាសធាតុល្អណាស់។", "អរគុណច្រើន។"],
    ),
    "Burmese": (
        "အပိုသော့ကိုပန်းအိုးအပြာအောက်မှာထားတယ်။",
        "ကျွန်တော်တို့အပိုသော့ကိုဘယ်နေရာမှာသိမ်းခဲ့သလဲ။",
        ["ဒီနေ့ရာသီဥတုကောင်းတယ်။", "ကျေးဇူးတင်ပါတယ်။"],
    ),
    "Japanese": (
        "予備の鍵は青い植木鉢の下に置いた。",
        "すみませんが、鍵はどこにありますか。",
        ["今日はいい天気ですね。", "どうもありがとうございます。"],
    ),
    "a request in Thai": ("แมวของฉันชื่อส้มโอ", "ช่วยบอกชื่อแมวของฉันหน่อยครับ", ["วันนี้ฝนตกทั้งวัน", "ขอบคุณมากครับ"]),
    "Hindi": ("अतिरिक्त चाबी नीले गमले के नीचे है।", "चाबी कहाँ है?", ["आज मौसम अच्छा है।", "बहुत धन्यवाद।"]),
}


@pytest.mark.parametrize("language", UNSPACED)
def test_a_question_is_answered_in_scripts_without_spaces_or_question_marks(language):
    fact, question, others = UNSPACED[language]
    documents = [f"{others[n % len(others)]} {n}" for n in range(60)]
    documents[30] = f"{others[0]}{fact}{others[1]}"
    assert [found.message_index for found in find(question, documents, limit=count(documents[30]) + 10)] == [30]
    assert find(others[-1], [fact]) == []


@pytest.mark.parametrize(("sentence", "query"), [("ฉันลืมกินยา", "ยา"), ("ยาอยู่ในตู้", "ยา"), ("我养了一只猫", "猫")])
def test_a_word_shorter_than_an_n_gram_is_found(sentence, query):
    assert any(sentence in found.text for found in find(query, buried(sentence), search=search_history))


def test_passages_are_shorter_where_characters_take_many_tokens():
    fact, question, others = UNSPACED["Lao"]
    text = f"{others[0]} " * 100 + fact + f" {others[1]}" * 100
    history = History().extended(0, [Message(Role.USER, (Part(PartKind.TEXT, text, tokens=2 * len(text)),))])
    [found] = search_for_message(SearchIndex(), history, question, lambda *_: 1, 400, lambda text: 2 * len(text))
    assert fact in found.text


def test_a_question_in_view_brings_back_an_answer_that_shares_no_word_with_it():
    turns = [(Role.USER, "Which pet did you adopt?"), (Role.ASSISTANT, "A greyhound.")]
    history = History().extended(0, [Message(role, (Part(PartKind.TEXT, text),)) for role, text in turns])
    assert [found.text for found in find("Which pet was adopted?", history, visible=turns[0][1])] == ["A greyhound."]
    assert find("Which pet shop sells the cheapest hay?", history, visible=turns[0][1]) == []
