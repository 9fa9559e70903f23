import re

from onward.summary.prompt import MAX_CHUNKS, OMISSION_NOTICE, build_instruction, quote_user_requests, split_transcript
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner, count
from tests.support.samples import png, prose


def as_text(conversation, size):
    context = OfflinePlanner().context(conversation.body())
    return split_transcript(context.analysis, 0, len(context.history), size, context.count_tokens)


def test_the_instruction_has_six_sections_and_takes_a_focus():
    text = build_instruction(2000, "the {braces} and </summary>")
    assert re.findall(r"^(\d)\. ", text, re.MULTILINE) == list("123456")
    assert "at most 900 words" in text
    assert "the {braces} and <\u200b/summary>" in text


def test_an_operators_own_instruction_takes_the_place_of_the_default():
    text = build_instruction(2000, "refunds", "List the {open} tickets in {words} words.")
    assert "List the {open} tickets in 900 words." in text and "refunds" in text
    assert "Findings" not in text


def test_the_text_form_has_no_reasoning_or_images_and_shortens_results():
    conversation = Conversation().user("See.", png()).step(f"TOP {prose(9000)} END", thinking="PRIVATE", say="Reading.")
    [text] = as_text(conversation, 2000)
    assert all(each in text for each in ("[image]", "User: See.", "Assistant: Reading.", "read_file", "TOP", "END"))
    assert "PRIVATE" not in text
    assert count(text) < 500


def test_chunks_fit_are_in_order_and_bounded_in_number():
    conversation = Conversation().user("The task.")
    for n in range(300):
        conversation.step(f"Result {n}. {prose(100, n)}")
    texts = as_text(conversation, 1000)
    numbers = [int(n) for n in re.findall(r"Result (\d+)\.", "".join(texts))]
    assert len(texts) == MAX_CHUNKS
    assert all(count(text) <= 1000 + count(OMISSION_NOTICE) for text in texts)
    assert numbers == list(range(numbers[0], 300))
    assert texts[0].startswith(OMISSION_NOTICE)
    assert "The task." in quote_user_requests(OfflinePlanner().context(conversation.body()).analysis, 100)


def test_one_entry_larger_than_a_chunk_is_cut_to_fit():
    texts = as_text(Conversation().user("Go.").assistant(prose(10_000)), 100)
    assert all(count(text) <= 100 for text in texts)
    assert "shortened" in texts[-1]
