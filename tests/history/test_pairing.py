import pytest

from onward.history.pairing import MISSING_RESULT_NOTICE, ORPHANED_RESULT_NOTICE
from tests.support.planner import OfflinePlanner, assistant, history_of, result, user

CALL = assistant(None, "a")
GO = user("Go.")
CASES = {
    "a missing result": ([CALL, user("Next.")], [CALL, result("a", MISSING_RESULT_NOTICE), user("Next.")]),
    "a result with no call": ([CALL, result("a"), result("z")], [CALL, result("a")]),
    "a result before its call": ([result("a"), CALL, result("a", "late")], [CALL, result("a", "late")]),
    "two results for one call": ([CALL, result("a", "1"), result("a", "2")], [CALL, result("a", "2")]),
    "a message between call and result": ([CALL, user("Hm."), result("a")], [CALL, result("a"), user("Hm.")]),
    "a result in a later step": (
        [CALL, assistant("Well."), result("a")],
        [CALL, result("a", MISSING_RESULT_NOTICE), assistant("Well."), user(ORPHANED_RESULT_NOTICE)],
    ),
    "one id called twice": (
        [assistant(None, "a", "a"), result("a")],
        [assistant(None, "a", "a"), result("a"), result("a", MISSING_RESULT_NOTICE)],
    ),
}


@pytest.mark.parametrize(("broken", "repaired"), CASES.values(), ids=CASES)
def test_a_broken_step_is_repaired_into_one_that_needs_no_repair(broken, repaired):
    assert history_of([GO, *broken]).unpaired_steps
    assert OfflinePlanner().view([GO, *broken])["messages"] == [GO, *repaired]
    assert not history_of([GO, *repaired]).unpaired_steps


def test_a_valid_history_is_unchanged_even_if_it_reuses_ids_across_steps():
    messages = [GO, assistant(None, "a", "b"), result("b"), result("a"), CALL, result("a")]
    assert OfflinePlanner().view(messages)["messages"] == messages
