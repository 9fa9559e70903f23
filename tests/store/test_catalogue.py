import time
from dataclasses import replace

import pytest

from onward.compaction.checkpoint import Action, Checkpoint, Handoff, Section, Trigger
from onward.store import catalogue
from onward.store.records import Activity, Event, EventKind, Identity

WORK = Identity("scope", "work")
HANDOFF = Handoff((Section("request", "Fix \0 and \ud83d.", 7), Section("summary", "So far.", 4)))
COMPACTED = Checkpoint("c2", 9, fold=7, handoff=HANDOFF, actions=(Action.COMPACT,), trigger=Trigger.MANUAL)


def call(history, view, action="pass", **fields):
    fields = {"status": 200, "outcome": "ok", "attempts": 1} | fields
    return Event(EventKind.CALL, 1.0, "model", history_tokens=history, view_tokens=view, action=action, **fields)


async def record(store, *events, identity=WORK):
    await store.record({identity: Activity(sum(each.kind is EventKind.CALL for each in events), events=list(events))})


async def test_pages_cover_every_session_once_though_their_times_are_equal(store):
    await store.record({Identity("scope", str(number)): Activity() for number in range(7)})
    await store.write([("UPDATE onward_sessions SET updated = ?", [(1798179131.1234567,)])])
    names, cursor = [], None
    for _ in range(3):
        page = await catalogue.sessions(store, 3, cursor)
        names, cursor = names + [each["name"] for each in page["sessions"]], page["next"]
    assert (sorted(names), cursor) == (list("0123456"), None)


async def test_a_name_is_found_in_each_scope_and_a_key_in_one(store):
    other, impostor = Identity("shadow-other", "work"), Identity("third", WORK.key)
    await store.record({identity: Activity() for identity in (WORK, other, impostor)})
    assert set(await catalogue.resolve(store, "work")) == {WORK, other}
    assert await catalogue.resolve(store, WORK.key) == await catalogue.resolve(store, "work", "scope") == [WORK]
    assert await catalogue.resolve(store, "\0") == []
    [listed] = (await catalogue.sessions(store, scope=other.scope))["sessions"]
    assert (listed["id"], listed["shadow"]) == (other.key, True)


async def test_a_session_is_compacting_until_its_summary_ends_or_is_overdue(store):
    await record(store, Event(EventKind.SUMMARY_STARTED, time.time() - 1000), call(10, 10))
    assert (await catalogue.session(store, WORK, summary_timeout=86400))["compacting"]
    assert not (await catalogue.session(store, WORK, summary_timeout=300))["compacting"]
    await record(store, Event(EventKind.SUMMARY, time.time(), outcome="ok"))
    assert not (await catalogue.session(store, WORK, summary_timeout=86400))["compacting"]


async def test_savings_are_net_of_summaries_and_lost_cache_and_may_be_negative(store):
    summary = Event(EventKind.SUMMARY, 1.0, outcome="ok", prompt_tokens=10_100, cached_tokens=10_000, output_tokens=200)
    refused = call(99_000, 99_000, status=429, outcome="rate_limit")
    await record(store, call(10_000, 10_000), summary, refused, call(11_000, 3000, "compact"))
    session = await catalogue.session(store, WORK)
    expected = {"without_onward": 12_000, "shorter_views": 800, "lost_cache": 1800, "summary_calls": 2100, "net": -3100}
    assert expected.items() <= session["savings"].items()
    assert {"compactions": 1, "summaries": 1, "failed_calls": 1}.items() <= session["totals"].items()
    await record(store, *[call(11_000, 3000, "reuse")] * 1200)
    assert (await catalogue.session(store, WORK))["savings"]["net"] == -3100 + 1200 * 800


async def test_a_summary_without_reported_usage_is_not_free(store):
    await record(store, call(1000, 1000), Event(EventKind.SUMMARY, 1.0, outcome="ok", summary_characters=400))
    assert (await catalogue.session(store, WORK))["savings"]["net"] == -1500


async def test_checkpoints_are_listed_without_text_with_or_without_their_events(store):
    revision = await store.commit(WORK, "", Checkpoint("c1", 5, actions=(Action.PRUNE,)))
    assert await catalogue.latest_handoff(store, WORK) is None
    revision = await store.commit(WORK, revision, replace(COMPACTED, tokens_before=900, tokens_after=300))
    await store.commit(WORK, revision, Checkpoint("fork", 3, actions=(Action.CLIP,)))
    without = (await catalogue.session(store, WORK))["checkpoints"]
    await record(store, call(1000, 300, "compact,cap", checkpoint="c2", trigger="manual", tokens_before=900))
    assert (await catalogue.session(store, WORK))["checkpoints"] == without
    assert [each["actions"] for each in without] == [["prune"], ["compact"], ["clip"]]
    assert "So far" not in str(without)

    latest = await catalogue.latest_handoff(store, WORK)
    assert latest == await catalogue.checkpoint(store, WORK, "c2")
    assert latest["handoff"]["parts"][0] == {"name": "request", "tokens": 7, "text": "Fix \0 and \ud83d."}
    assert await catalogue.checkpoint(store, Identity("other", "work"), "c2") is None


async def test_events_are_read_for_one_session_or_for_all(store):
    assert await catalogue.last_event_number(store) == 0
    await record(store, call(1, 1), call(2, 2))
    await record(store, call(3, 3), identity=Identity("scope", "other"))
    page = await catalogue.events(store, WORK, 1)
    assert (await catalogue.events(store, WORK, 1, page["next"]))["next"] is None
    later = await catalogue.events_after(store, int(page["next"]), 10)
    assert [(each["name"], each["view_tokens"]) for each in later] == [("work", 2), ("other", 3)]
    assert later[-1]["number"] == await catalogue.last_event_number(store)


@pytest.mark.parametrize("cursor", ["x", "inf_a", "1.0_", "1.0_\0", "²"])
async def test_a_cursor_that_no_page_gave_is_refused(store, cursor):
    with pytest.raises(catalogue.BadCursor):
        await catalogue.sessions(store, 1, cursor)
    with pytest.raises(catalogue.BadCursor):
        await catalogue.events(store, WORK, 1, cursor)
