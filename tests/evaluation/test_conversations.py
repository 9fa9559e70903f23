"""The generated conversations, their grading, and truncation."""

from collections import Counter

import pytest

from evaluation.arms import truncate
from evaluation.conversations import ConversationKind, generate_conversation, message_tokens
from evaluation.questions import Grade, Question, QuestionKind, find_codes
from tests.support.rules import OrderingRules

WINDOW = 4000
SYSTEM = {"role": "system", "content": "Be brief."}


def generate(kind=ConversationKind.TOOL_LOOP, seed=1):
    return generate_conversation(kind, 1, seed, WINDOW, 3)


def test_the_seed_decides_the_conversation():
    assert generate() == generate()
    answers = [{question.expected for question in generate(seed=seed).questions} for seed in (1, 2)]
    assert answers[0].isdisjoint(answers[1])


@pytest.mark.parametrize("kind", ConversationKind)
@pytest.mark.parametrize("seed", range(4))
def test_each_answer_is_stated_once_by_the_right_speaker_among_other_codes(kind, seed):
    conversation = generate(kind, seed)
    speakers = {"user_fact": "user", "assistant_fact": "assistant", "tool_fact": "tool"}
    speakers |= {"side_effect": "tool", "rule": "user", "correction": "user"}
    for question in conversation.questions:
        [message] = [message for message in conversation.messages if question.expected in message["content"]]
        assert message["role"] == speakers.get(question.kind, message["role"])
        assert not find_codes(question.text)

    halves = Counter((question.kind, question.depth < 0.5) for question in conversation.questions)
    assert list(halves.values()) == [1] * (14 if conversation.tools else 10)
    assert len(find_codes(str(conversation.messages))) > 3 * len(conversation.questions)
    assert 3 * WINDOW <= sum(map(message_tokens, conversation.messages)) < 3.6 * WINDOW


@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("KXM-4821", Grade.CORRECT),
        ("It is **kxm\u20114821**.", Grade.CORRECT),
        ("<think>BBB-1111, or not?</think>KXM-4821", Grade.CORRECT),
        ("<think>KXM-4821", Grade.WRONG),
        ("KXM-4821 or BBB-1111", Grade.WRONG),
        ("KXM-48210", Grade.WRONG),
        ("", Grade.WRONG),
    ],
)
def test_a_reply_must_hold_the_expected_code_and_no_other(reply, grade):
    assert Question(QuestionKind.USER_FACT, "What is it?", "KXM-4821", 0).grade(reply) is grade


@pytest.mark.parametrize("kind", ConversationKind)
def test_truncation_fills_the_limit_with_a_valid_request(kind):
    history = [SYSTEM, *generate(kind).messages[:-1]]
    for limit in range(1000, 12_000, 700):
        kept = truncate(history, limit)
        assert kept[0] == SYSTEM
        assert kept[1]["role"] == "user"
        assert kept[2:] == history[len(history) - len(kept) + 2 :]
        assert OrderingRules().violation("chat", {"model": "any", "messages": kept}) is None
        assert limit - WINDOW / 8 < sum(map(message_tokens, kept[1:])) <= limit
    assert truncate(history, 10**6) == history
    assert truncate(history, 0)[-1] == history[-1]
