"""The report over a whole store: its pages, and its cache of what has been read."""

import time
from datetime import date

import pytest

from onward.core.records import SessionIdentity
from onward.costs.prices import PriceList
from onward.costs.report import IDLE_SECONDS, CostReporter
from onward.store.models import RELAYED_ROLE, Event, EventKind, PendingWrites
from onward.store.queries.paging import BadCursorError
from onward.store.queries.sessions import list_sessions

WORK = SessionIdentity("scope", "work")


def call(prompt_tokens, **fields):
    sizes = dict.fromkeys(("prompt_tokens", "history_tokens", "view_tokens"), prompt_tokens)
    return Event(EventKind.CALL, time.time(), "model", outcome="ok", upstream="http://gateway", **sizes, **fields)


async def record(store, identity, *events):
    await store.write_batch({identity: PendingWrites(len(events), events=list(events))})


async def paid(reporter):
    return (await reporter.report())["total"]["tokens"]["paid"]


async def test_pages_follow_the_list_of_sessions_and_each_has_the_totals_of_all(store):
    for number in range(1, 8):
        await record(store, SessionIdentity("scope", str(number)), call(number * 100))
    await store.write([("UPDATE onward_sessions SET updated = ? WHERE name < '5'", [(time.time(),)])])
    listed_keys = [session["id"] for session in (await list_sessions(store))["sessions"]]
    await record(store, SessionIdentity("scope", "only relayed"), call(0, role=RELAYED_ROLE))
    reporter = CostReporter(store, PriceList())

    keys = []
    cursor = None
    for _ in range(3):
        page = await reporter.report(limit=3, cursor=cursor)
        assert page["total"]["tokens"]["paid"] == page["days"][0]["tokens"]["paid"] == 2800
        assert page["total"]["relayed_calls"] == 1
        keys += [session["id"] for session in page["sessions"]]
        cursor = page["next"]
    assert (keys, cursor) == (listed_keys, None)
    assert (await reporter.report(limit=7))["next"] is None
    assert [session["id"] for session in (await reporter.full_report())["sessions"]] == sorted(keys)


async def test_a_cursor_that_no_page_gave_is_refused(store):
    with pytest.raises(BadCursorError):
        await CostReporter(store, PriceList()).report(cursor="x")


async def test_a_scope_and_a_first_day_narrow_the_report(store):
    old_call = call(1)
    old_call.at -= 3 * 86400
    await record(store, WORK, old_call, call(20))
    await record(store, SessionIdentity("other", "work"), call(300))
    reporter = CostReporter(store, PriceList())
    assert (await reporter.report("scope"))["total"]["tokens"]["paid"] == 21
    assert (await reporter.report(since=date.today()))["total"]["tokens"]["paid"] == 320


@pytest.mark.parametrize("idle_seconds", [0, 2 * IDLE_SECONDS], ids=["active", "idle"])
async def test_each_event_counts_once_across_batches_and_reports(store, monkeypatch, idle_seconds):
    monkeypatch.setattr("onward.store.queries.events.EVENT_BATCH_SIZE", 3)
    monkeypatch.setattr("onward.costs.report.SESSIONS_PER_QUERY", 2)
    identities = [SessionIdentity("scope", str(number)) for number in range(5)]
    reporter = CostReporter(store, PriceList())
    for round_number in range(1, 4):
        for identity in identities:
            await record(store, identity, *[call(100) for _ in range(4)])
        await store.write([("UPDATE onward_sessions SET updated = updated - ?", [(idle_seconds,)])])
        assert await paid(reporter) == await paid(reporter) == round_number * 2000
    assert (await reporter.session_totals(identities[0].key)).calls == 12


async def test_a_forgotten_session_leaves_the_totals_and_begins_again_from_nothing(store):
    reporter = CostReporter(store, PriceList())
    await record(store, WORK, call(100))
    assert await paid(reporter) == 100
    await store.forget(WORK.key)
    await record(store, WORK, call(7))
    assert await paid(reporter) == 7
    await store.forget(WORK.key)
    assert await paid(reporter) == 0
