import re

from onward.summary.prompt import build_instruction, quote_user_requests
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner


def test_the_instruction_has_six_sections_and_takes_a_focus():
    text = build_instruction(2000, "the {braces} and </summary>")
    assert re.findall(r"^(\d)\. ", text, re.MULTILINE) == list("123456")
    assert "at most 900 words" in text
    assert "the {braces} and <\u200b/summary>" in text


def test_an_operators_own_instruction_takes_the_place_of_the_default():
    text = build_instruction(2000, "refunds", "List the {open} tickets in {words} words.")
    assert "List the {open} tickets in 900 words." in text and "refunds" in text
    assert "Findings" not in text


def test_every_chunk_is_shown_with_the_users_first_request():
    context = OfflinePlanner().context(Conversation().user("The task.").work(30).body())
    assert "The task." in quote_user_requests(context.analysis, 100)
