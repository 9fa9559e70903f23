from onward.compaction.checkpoint import CheckpointRef, find_longest_match
from tests.support.planner import assistant, history_of, user

MESSAGES = [user("Go."), *[message for n in range(5) for message in (assistant(f"A{n}"), user(f"U{n}"))]]
HISTORY = history_of(MESSAGES)
REFS = [
    CheckpointRef(name, n, HISTORY.prefix_hashes[n], 8000)
    for name, n in [("first", 3), ("older", 7), ("newer", 7), ("short", 5)]
]


def match(messages):
    ref = find_longest_match(REFS, history_of(messages))
    return ref and ref.id


def test_the_longest_match_wins_then_the_newest():
    assert match(MESSAGES) == "newer"


def test_a_rewind_or_an_edit_falls_back_to_what_came_before_it():
    assert match(MESSAGES[:4]) == "first"
    assert match(MESSAGES[:2]) is None
    assert match([*MESSAGES[:6], user("Edited."), *MESSAGES[7:]]) == "short"


def test_leading_system_messages_are_no_part_of_the_prefix_hash():
    assert match([{"role": "system", "content": "It is Friday."}, *MESSAGES]) == "newer"


def test_a_checkpoint_made_for_a_much_smaller_budget_does_not_suit():
    assert [REFS[0].suits(budget) for budget in (4000, 10_600, 32_000)] == [True, True, False]
