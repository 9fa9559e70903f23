"""The ablation replaces parts of the handoff by name, so a renamed or bypassed part would void its table."""

import pytest

from tests.benchmarks.ablation import PARTS, play, switched_off
from tests.support.shared import shared
from tests.support.steps import READ, compacted, conversation_of


@pytest.mark.parametrize("part", PARTS)
def test_a_history_is_still_compacted_with_any_part_switched_off(part):
    with switched_off(part):
        planner, _ = compacted(conversation_of(READ))
    assert (planner.section("files") is None) == (part == "Excerpts")


def test_a_transcript_is_played_and_scored():
    totals = play("Nothing", shared("transcripts/miniswe-sklearn-25102.json.gz"), "fit", 32_768)
    assert 0 < totals["paid"] < totals["direct"]
    assert totals["words_in_view"] == totals["words"] > 0
