import pytest

from onward.compaction.checkpoint import Trigger
from onward.compaction.context import SummaryMode, ViewBudget
from onward.compaction.planner import compact_everything, plan
from onward.compaction.policy import SummaryNeed
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner, assistant, request_of, result, user
from tests.support.reply import Call
from tests.support.samples import prose
from tests.support.wire import view_text


def run(planner, conversation, steps, **sizes):
    actions = []
    for _ in range(steps):
        planner.view(conversation.work(1, **sizes).body())
        actions += planner.actions
    return actions


def test_a_small_history_is_left_alone():
    planner = OfflinePlanner()
    body = Conversation().user("Go.").work(3).body()
    assert planner.view(body) == body


def test_where_pruning_is_enough_no_summary_is_asked_for():
    planner = OfflinePlanner(16_000, summaries=True)
    assert set(run(planner, Conversation().user("Go."), 40, result=1200, say=2)) == {"prune"}
    assert set(planner.needs) == {SummaryNeed.NONE}


def test_the_summary_starts_before_it_is_needed_and_is_used():
    planner = OfflinePlanner(summaries=True)
    assert run(planner, Conversation().user("Go."), 16) == ["compact"]
    assert [need for need in planner.needs if need is not SummaryNeed.NONE] == [SummaryNeed.SOON]
    assert planner.summary.text.strip() in planner.section("summary")
    assert planner.checkpoint.fold <= planner.summary.length


def test_a_view_that_fits_goes_on_while_the_summary_is_under_way():
    decision = plan(OfflinePlanner(summaries=True).context(Conversation().user("Go.").work(14).body()))
    assert (decision.checkpoint, decision.need) == (None, SummaryNeed.SOON)


def test_a_single_slot_server_is_asked_only_when_compaction_is_due():
    planner = OfflinePlanner()
    conversation = Conversation().user("Go.").work(10)
    assert plan(planner.context(conversation.body(), summary_mode=SummaryMode.BLOCKING)).need is SummaryNeed.NONE
    assert plan(planner.context(conversation.work(4).body(), summary_mode=SummaryMode.BLOCKING)).need is SummaryNeed.NOW


def test_a_handoff_made_without_a_summary_is_rebuilt_when_one_comes():
    planner = OfflinePlanner()
    conversation = Conversation().user("Go.").work(30)
    planner.view(conversation.body())
    assert planner.section("summary") is None
    assert "You" in planner.section("asides")
    planner.summaries = True
    assert run(planner, conversation, 3) == ["compact"]
    assert planner.checkpoint.trigger is Trigger.LATE_SUMMARY
    assert planner.section("summary")


def test_a_compaction_that_cannot_get_below_the_trigger_is_not_repeated():
    planner = OfflinePlanner(summaries=True)
    assert run(planner, Conversation().user(prose(6500)), 15, result=20, say=20) == []
    assert set(planner.needs) == {SummaryNeed.NONE}


def test_a_view_that_fits_is_not_compacted_to_free_next_to_nothing():
    planner = OfflinePlanner(ViewBudget(8000, 100_000), summaries=True, recalls_unasked=False)
    conversation = Conversation(tools=())
    shares = []
    for day in range(16):
        body = conversation.user(prose(1600, day)).body()
        before = planner.context(body)
        planner.view(body)
        if "compact" in planner.actions:
            shares.append(before.view_tokens(planner.checkpoint) / before.view_tokens(before.checkpoint))
        conversation.assistant("Filed.")
    assert shares and max(shares) < 0.95


def test_a_giant_result_is_clipped_and_nothing_is_compacted():
    planner = OfflinePlanner(summaries=True)
    view = planner.view(Conversation().user("Go.").step("FIRST " + prose(50_000) + " LAST").body())
    assert planner.actions == ("clip",)
    assert view["messages"][-1]["content"].startswith("FIRST")
    assert "LAST\n[Too long for the context window" in view["messages"][-1]["content"]


def test_a_large_result_that_can_fit_is_shown_whole():
    large = prose(6000)
    assert large in view_text(OfflinePlanner().view(Conversation().user("Go.").work(8).step(large).body()))


def test_a_step_with_giant_arguments_is_compacted_whole_and_the_request_comes_last():
    call = Call("write_file", {"path": "big.txt", "content": prose(20_000)})
    view = OfflinePlanner().view(Conversation().user("Write it.").step("Wrote 80 kB.", call=call).body())
    assert [message["role"] for message in view["messages"]] == ["system", "user"]
    assert "Wrote 80 kB." in view["messages"][1]["content"]
    after = view["messages"][1]["content"].partition("Write it.\n</onward_current_request>\n\n")[2]
    assert after.startswith("<onward_since_the_request>") and after.endswith("</onward_since_the_request>")


def test_a_persons_own_message_is_never_cut():
    planner = OfflinePlanner(summaries=True)
    essay = prose(9000)
    assert essay in view_text(planner.view(Conversation().user("Hello.").work(6).assistant("Yes?").user(essay).body()))
    assert planner.needs == [SummaryNeed.NONE]


def test_a_request_that_only_just_fits_stands_alone():
    essay = prose(1990)
    view = OfflinePlanner(2000).view(Conversation().user("Hello.").work(3).assistant("Yes?").user(essay).body())
    assert [message["content"] for message in view["messages"][1:]] == [essay]


def test_max_context_moves_the_triggers_but_clips_nothing():
    planner = OfflinePlanner(ViewBudget(target=4000, limit=100_000))
    large = prose(9000)
    assert large in view_text(planner.view(Conversation().user("Go.").work(30).step(large).body()))
    assert planner.actions == ("compact",)


def test_keep_recent_zero_leaves_only_the_step_being_answered():
    planner = OfflinePlanner(summaries=True, keep_recent=0)
    view = planner.view(Conversation().user("Go.").work(100, result=30, say=60).body())
    assert [message["role"] for message in view["messages"]] == ["system", "user", "assistant", "tool"]


def test_a_manual_compaction_happens_far_below_the_threshold():
    planner = OfflinePlanner(100_000, summaries=True)
    planner.view(Conversation().user("Go.").work(5).body(), forced_trigger=Trigger.MANUAL)
    assert (planner.actions, planner.checkpoint.trigger) == (("compact",), Trigger.MANUAL)
    assert planner.checkpoint.fold > 5


def test_the_minimal_fallback_has_no_tail():
    messages = [user("Go."), assistant(None, "a"), result("b"), result("a")]
    fallback = compact_everything(OfflinePlanner().context(messages))
    assert fallback.fold == len(messages)
    assert request_of(messages).is_valid_view(fallback)


@pytest.mark.parametrize("command", ["cat {}.txt", "./report {}"])
def test_a_tiny_budget_still_gets_several_steps_from_each_checkpoint(command):
    planner = OfflinePlanner(10_000, summaries=True)
    conversation = Conversation().user("Go.")
    actions = []
    for n in range(90):
        planner.view(
            conversation.step(
                prose(900, n), say=prose(150, -n), call=Call("Bash", {"command": command.format(n)})
            ).body()
        )
        actions += planner.actions
    assert len(actions) <= 90 / 4
    assert len(planner.needs) - planner.needs.count(SummaryNeed.NONE) <= 90 / 5
