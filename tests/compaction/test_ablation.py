"""The ablation replaces parts of the handoff by name, so a renamed or bypassed part would void its table."""

import pytest

from tests.benchmarks.ablation import PARTS, switched_off
from tests.support.steps import READ, compacted, conversation_of


@pytest.mark.parametrize("part", PARTS)
def test_a_history_is_still_compacted_with_any_part_switched_off(part):
    with switched_off(part):
        planner, _ = compacted(conversation_of(READ))
    assert (planner.section("files") is None) == (part == "Excerpts")
