"""Commands use the same plain words for the same events."""

import pytest

from onward.cli.formatting import format_actions, format_trigger
from onward.cli.wording import describe_sent
from onward.compaction.checkpoint import Action, Trigger


@pytest.mark.parametrize(
    ("sent", "history", "expected"),
    [(41_200, 212_000, "sent 41k of 212k tokens"), (212_100, 212_300, "sent 212k tokens"), (90, 90, "sent 90 tokens")],
)
def test_the_history_is_mentioned_only_if_less_of_it_was_sent(sent, history, expected):
    assert describe_sent(sent, history) == expected


def test_every_action_and_trigger_is_put_into_words():
    assert [action for action in Action if format_actions([action]) == action] == [Action.PRUNE]
    assert not [trigger for trigger in Trigger if format_trigger(trigger) == trigger]


def test_a_value_that_another_release_stored_is_shown_as_it_is():
    assert format_actions(["prune", "compact", "other"]) == "prune, compaction, other"
    assert format_trigger("other") == "other"
