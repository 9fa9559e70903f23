import pytest

from onward.agents import MERGED_PROFILE
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.tools.exchanges import BATCH_STEPS, list_exchanges
from tests.support.planner import analysis_of, assistant, count, request_of, result, user


def build_messages(step_count):
    messages = [user("Go.")]
    for step in range(step_count):
        messages += [assistant(None, "a"), result("a", f"result {step}")]
    return messages


@pytest.mark.parametrize("step_count", [0, 1, BATCH_STEPS, BATCH_STEPS + 1, 2 * BATCH_STEPS + 5])
def test_a_list_from_any_step_is_the_end_of_the_whole_list(step_count):
    analysis = analysis_of(build_messages(step_count))
    whole = list_exchanges(analysis)
    assert [exchange.result.text for exchange in whole] == [f"result {step}" for step in range(step_count)]
    for step, start in enumerate(analysis.history.step_starts):
        assert list_exchanges(analysis, start) == whole[step:]


def test_a_result_that_the_client_rewrites_within_a_batch_is_read_again():
    messages = build_messages(2 * BATCH_STEPS)
    earlier = request_of(messages)
    list_exchanges(AnalyzedHistory(earlier.history, MERGED_PROFILE, count))
    messages[4] = result("a", "rewritten")
    later = request_of(messages, earlier=earlier)
    assert list_exchanges(AnalyzedHistory(later.history, MERGED_PROFILE, count))[1].result.text == "rewritten"
