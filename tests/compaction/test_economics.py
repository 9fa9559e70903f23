from dataclasses import replace

import pytest

from onward.compaction.checkpoint import Trigger
from onward.compaction.context import SummaryMode, ViewBudget
from onward.compaction.economics import WORKING_SIZE_TOKENS, CachePricing, checkpoint_pays, summary_pays_before_expiry
from onward.compaction.planner import plan
from onward.compaction.policy import SummaryNeed
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner
from tests.support.reply import Call
from tests.support.samples import prose
from tests.support.wire import view_text

TERMS = CachePricing(read=0.1, miss=1.25, output=5, fixed_tokens=20_000)
ROOM = ViewBudget(900_000, 860_000, working_size=WORKING_SIZE_TOKENS)
AFTER = 24_000
GROWTH = 700


def threshold(terms, steps=1000, needs_summary=True):
    """The smallest view whose compaction pays."""
    return next(
        used for used in range(0, 10**7, 500) if checkpoint_pays(terms, used, AFTER, GROWTH, steps, needs_summary)
    )


@pytest.mark.parametrize("terms", [TERMS, replace(TERMS, miss=2), replace(TERMS, read=0.025), replace(TERMS, miss=1)])
def test_no_other_threshold_makes_a_long_session_much_cheaper(terms):
    def bill(limit):
        used = AFTER
        total = 0
        for _ in range(5000):
            used += GROWTH
            if used >= limit:
                total = total + terms.summary_cost(used) + AFTER * (terms.miss - terms.read)
                used = AFTER
            total += terms.prompt_cost(used, terms.read)
        return total

    assert bill(threshold(terms)) < 1.01 * min(map(bill, range(30_000, 200_000, 5000)))


def test_dear_writes_cheap_reads_and_a_young_session_put_it_off():
    later = [threshold(replace(TERMS, miss=2)), threshold(replace(TERMS, read=0.025)), threshold(TERMS, steps=10)]
    assert all(each > threshold(TERMS) for each in later)


def test_an_expired_cache_a_ready_summary_a_surcharge_and_no_cache_bring_it_forward():
    sooner = [
        replace(TERMS, is_cold=True),
        replace(TERMS, surcharges=((60_000, 2),)),
        replace(TERMS, read=1, miss=1),
    ]
    assert all(each < threshold(TERMS) for each in [*map(threshold, sooner), threshold(TERMS, needs_summary=False)])


def test_a_summary_is_written_before_expiry_only_for_a_large_view():
    assert [summary_pays_before_expiry(TERMS, used, AFTER) for used in (30_000, 45_000, 80_000)] == [False, False, True]


def long_talk(steps=150):
    return Conversation().user("Never touch the vendor folder.").work(steps)


def edits(steps, remark):
    """With a remark at every fifth step, if any."""
    conversation = Conversation().user("Never touch the vendor folder.")
    for n in range(steps):
        call = Call("Bash", {"command": f"pytest tests/test_{n}.py"})
        conversation.step(prose(700, n), say="" if n % 5 else remark(n), call=call)
    return conversation


def test_fit_leaves_alone_what_save_compacts_without_a_summary():
    conversation = edits(90, lambda n: prose(30, n))
    planner = OfflinePlanner(ROOM, summaries=True, pricing=TERMS)
    assert OfflinePlanner(ROOM, summaries=True).view(conversation.body()) == conversation.body()
    view = view_text(planner.view(conversation.body()))
    planner.view(conversation.work(1).body())
    assert (planner.checkpoint.trigger, planner.needs, planner.summary) == (
        Trigger.SAVING,
        [SummaryNeed.NONE] * 2,
        None,
    )
    assert "Never touch" in view and all(prose(30, n) in view for n in range(0, 90, 5))
    assert len(view) / 4 < 0.6 * WORKING_SIZE_TOKENS


@pytest.mark.parametrize("remark", [lambda n: "", lambda n: prose(900, n)], ids=["too little", "too much"])
def test_save_asks_for_a_summary_when_the_action_log_cannot_tell_why(remark):
    conversation = edits(90, remark)
    planner = OfflinePlanner(ROOM, summaries=True, pricing=TERMS)
    assert (planner.view(conversation.body()), planner.needs) == (conversation.body(), [SummaryNeed.SOON])
    assert "SUMMARY-" in view_text(planner.view(conversation.work(1).body()))


def test_no_call_waits_for_a_saving():
    decision = plan(OfflinePlanner(ROOM, pricing=TERMS).context(long_talk().body(), summary_mode=SummaryMode.BLOCKING))
    assert (decision.checkpoint, decision.need) == (None, SummaryNeed.NONE)


def test_an_expired_cache_is_used_for_a_prune_when_no_summary_is_ready():
    conversation = edits(40, lambda n: "")
    warm, cold = (OfflinePlanner(ROOM, summaries=True, pricing=replace(TERMS, is_cold=each)) for each in (False, True))
    for planner in (warm, cold):
        planner.view(conversation.body())
    assert (warm.actions, cold.actions) == ((), ("prune",))


def test_the_users_words_have_the_whole_windows_share():
    conversation = Conversation()
    for n in range(30):
        conversation.user(prose(900, n)).work(8)
    planner = OfflinePlanner(ROOM, pricing=TERMS)
    view = view_text(planner.view(conversation.body()))
    assert planner.actions == ("compact",)
    assert all(prose(900, n) in view for n in range(30))
