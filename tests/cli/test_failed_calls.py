"""Every place that shows a failed call agrees on what one is."""

import time

import pytest

from onward.cli.commands.run.summary import RunRecorder
from onward.core.records import SessionIdentity
from onward.costs.prices import PriceList
from onward.store.backends.factory import create_database
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.queries.events import list_events
from onward.store.queries.sessions import describe_session
from onward.store.sql_store import SqlStore

WORK = SessionIdentity("scope", "work")


@pytest.fixture
async def store(cli):
    store = SqlStore(create_database(str(cli.home / "onward.db")))
    await store.open()
    yield store
    await store.close()


@pytest.mark.parametrize(
    ("fields", "has_failed"),
    [
        pytest.param({"outcome": "ok"}, False, id="answered"),
        pytest.param({"outcome": "disconnected"}, False, id="the client hung up during the reply"),
        pytest.param({"outcome": "disconnected", "unanswered": True}, True, id="the client gave up before any reply"),
        pytest.param({"outcome": "rate_limit"}, True, id="refused"),
        pytest.param({"outcome": "upstream"}, True, id="the upstream broke off"),
        pytest.param({"outcome": ""}, True, id="ended without an outcome"),
    ],
)
async def test_the_api_and_every_command_agree_whether_a_call_failed(cli, store, fields, has_failed):
    call = Event(EventKind.CALL, time.time(), conversation="thread", role="main", **fields)
    await store.write_batch({WORK: PendingWrites(1, events=[call])})
    session = await describe_session(store, WORK)
    [event] = (await list_events(store, WORK))["events"]
    recorder = RunRecorder()
    recorder.add_event(WORK, call)
    flags = ("--store", "onward.db")

    verdicts = {
        "event": event["failed"],
        "session": session["failed_calls"] == 1,
        "last call": session["failing"] is not None,
        "totals": session["totals"]["failed_calls"] == 1,
        "thread": session["conversations"][0]["failed_calls"] == 1,
        "run": "(1 failed)" in recorder.summarise(PriceList()).counts,
        "status": "the last call failed" in (await cli("status", *flags)).out,
        "sessions": "failing" in (await cli("sessions", *flags)).out,
        "show": "(1 failed)" in (await cli("show", "work", *flags)).out,
    }
    assert verdicts == dict.fromkeys(verdicts, has_failed)


async def test_a_call_whose_process_died_counts_in_the_totals_as_it_does_in_the_session(store):
    call = Event(EventKind.CALL, time.time())
    await store.write_batch({WORK: PendingWrites(begun_calls={call.at: call})})
    assert (await describe_session(store, WORK))["totals"]["failed_calls"] == 0
    await store.write([("UPDATE onward_unfinished SET process = '1 gone elsewhere', heard = 0", [()])])
    session = await describe_session(store, WORK)
    assert session["failed_calls"] == session["totals"]["failed_calls"] == 1
    assert session["unfinished"][0]["failed"]


async def test_a_summary_that_was_no_longer_wanted_has_not_failed(store):
    summaries = [Event(EventKind.SUMMARY, time.time(), outcome=outcome) for outcome in ("ok", "timeout", "cancelled")]
    await store.write_batch({WORK: PendingWrites(events=summaries)})
    totals = (await describe_session(store, WORK))["totals"]
    assert (totals["summaries"], totals["failed_summaries"]) == (1, 1)
