"""A handoff keeps the plan or the list that the current request refers to."""

import pytest

from onward.compaction.handoff.relevance import quote_referred_replies
from tests.support.planner import analysis_of
from tests.support.reply import Call
from tests.support.samples import prose
from tests.support.steps import compacted, conversation_of

PLAN = f"1. Add the lexer.\n2. Move the callers. {prose(150)}\n3. Update the guide."


@pytest.mark.parametrize(
    "conversation",
    [
        conversation_of().assistant(PLAN).user("fix 2 and 3"),
        conversation_of().assistant(PLAN).user(f"Do those, and mind this. {prose(400)}"),
        conversation_of().assistant(PLAN).user("why 2?").assistant("To keep it small.").user("ok, go"),
        conversation_of((Call("ExitPlanMode", {"plan": PLAN}), "User has approved your plan.")),
        conversation_of((Call("ExitPlanMode", {}), f"User has approved your plan.\n{PLAN}")),
    ],
    ids=range(5),
)
def test_the_plan_that_the_request_refers_to_stays_verbatim(conversation):
    assert PLAN in compacted(conversation)[0].section("referred")


def test_a_plan_is_dropped_once_the_user_has_moved_on_or_if_they_refused_it():
    moved_on = conversation_of().assistant(PLAN).user("go").assistant("Done.").user(f"Now something else. {prose(400)}")
    refused = conversation_of(
        (Call("ExitPlanMode", {"plan": PLAN}), "The user doesn't want to proceed with this tool use.")
    )
    assert [compacted(history)[0].section("referred") for history in (moved_on, refused)] == [None, None]


@pytest.mark.parametrize("verdict", ["Plan approved.", "Plan was not approved."])
def test_a_plan_is_quoted_with_no_verdict_of_onward_s(verdict):
    plan = Call("ExitPlanMode", {"plan": "1. Drop the old table.\n2. Build it anew."})
    [text] = quote_referred_replies(analysis_of(conversation_of((plan, verdict)).body()), 3, 500).values()
    assert text == "The plan that you last proposed (@3):\n1. Drop the old table.\n2. Build it anew."


@pytest.mark.parametrize(
    "plan",
    [
        "一、改名账本表\n二、保留旧视图",
        "A) Rename\nB) Keep",
        "| 1 | Rename |\n| 2 | Keep |",
        "## Plan\n- Rename\n- Keep",
    ],
)
def test_a_list_in_any_style_outlasts_a_short_question_about_it(plan):
    conversation = conversation_of().assistant(plan).user("why?").assistant("It is safer.").user("do the second")
    assert plan in "".join(quote_referred_replies(analysis_of(conversation.body()), 5, 500).values())
