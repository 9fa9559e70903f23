import time
from dataclasses import replace

import pytest

from onward.compaction.checkpoint import Action, Checkpoint, Handoff, HandoffSection, Trigger
from onward.core.records import SessionIdentity
from onward.errors import StoreError
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.queries.checkpoints import describe_checkpoint, find_latest_handoff
from onward.store.queries.events import last_event_number, list_events, list_events_after
from onward.store.queries.paging import BadCursorError
from onward.store.queries.responses import EventInfo
from onward.store.queries.sessions import describe_session, find_sessions, list_sessions
from onward.store.write_buffer import WriteBehindBuffer

WORK = SessionIdentity("scope", "work")
HANDOFF = Handoff((HandoffSection("request", "Fix \0 and \ud83d.", 7), HandoffSection("summary", "So far.", 4)))
COMPACTED = Checkpoint("c2", 9, fold=7, handoff=HANDOFF, actions=(Action.COMPACT,), trigger=Trigger.MANUAL)


def call(history, view, action="pass", **fields):
    fields = {"status": 200, "outcome": "ok", "attempts": 1} | fields
    return Event(EventKind.CALL, 1.0, "model", history_tokens=history, view_tokens=view, action=action, **fields)


async def record(store, *events, identity=WORK):
    await store.write_batch(
        {identity: PendingWrites(sum(event.kind is EventKind.CALL for event in events), events=list(events))}
    )


async def test_pages_cover_every_session_once_though_their_times_are_equal(store):
    await store.write_batch({SessionIdentity("scope", str(number)): PendingWrites() for number in range(7)})
    await store.write([("UPDATE onward_sessions SET updated = ?", [(1798179131.1234567,)])])
    names = []
    cursor = None
    for _ in range(3):
        page = await list_sessions(store, 3, cursor)
        names = names + [session["name"] for session in page["sessions"]]
        cursor = page["next"]
    assert (sorted(names), cursor) == (list("0123456"), None)


async def test_a_name_is_found_in_each_scope_and_a_key_in_one(store):
    other = SessionIdentity("shadow-other", "work")
    impostor = SessionIdentity("third", WORK.key)
    await store.write_batch({identity: PendingWrites() for identity in (WORK, other, impostor)})
    assert set(await find_sessions(store, "work")) == {WORK, other}
    assert await find_sessions(store, WORK.key) == await find_sessions(store, "work", "scope") == [WORK]
    assert await find_sessions(store, "\0") == []
    [listed] = (await list_sessions(store, scope=other.scope))["sessions"]
    assert (listed["id"], listed["shadow"]) == (other.key, True)


async def test_a_session_is_compacting_until_its_summary_ends_or_is_overdue(store):
    await record(store, Event(EventKind.SUMMARY_STARTED, time.time() - 1000), call(10, 10))
    assert (await describe_session(store, WORK, summary_timeout=86400))["compacting"]
    assert not (await describe_session(store, WORK, summary_timeout=300))["compacting"]
    await record(store, Event(EventKind.SUMMARY, time.time(), outcome="ok"))
    assert not (await describe_session(store, WORK, summary_timeout=86400))["compacting"]


async def test_the_headline_and_the_export_follow_the_main_thread(store):
    revision = await store.commit_checkpoint(WORK, "", COMPACTED)
    await store.commit_checkpoint(WORK, revision, replace(COMPACTED, id="theirs"))
    main = call(60_000, 9000, "compact", checkpoint="c2", trigger="manual", conversation="a", role="main", agent="pi")
    sub = call(30_000, 800, "compact", checkpoint="theirs", trigger="manual", conversation="b", role="sub-agent")
    title = call(17, 17, conversation="c", role="side", status=401, outcome="auth", message="Bad key.")
    await store.write_batch({WORK: PendingWrites(3, events=[main, sub, title], tasks={"a": "Port \0 it."})})
    [listed] = (await list_sessions(store))["sessions"]
    expected = {
        "history_tokens": 60_000,
        "agent": "pi",
        "task": "Port \0 it.",
        "other_conversations": 2,
        "failing": "auth",
    }
    assert (expected | {"failed_calls": 1}).items() <= listed.items()
    session = await describe_session(store, WORK)
    assert session["task"] == session["conversations"][0]["task"] == "Port \0 it."
    assert sorted(thread["role"] for thread in session["conversations"]) == ["main", "side", "sub-agent"]
    assert (await find_latest_handoff(store, WORK))["id"] == "c2"
    assert "Bad key" not in str(await list_events_after(store, 0, 9))
    assert (await list_events(store, WORK))["events"][2]["message"] == "Bad key."


@pytest.mark.parametrize(("agent", "later", "headline"), [("", 5, 60_000), ("", 5000, 17), ("pi", 5, 17)])
async def test_of_several_main_threads_of_an_unknown_agent_the_largest_is_shown(store, agent, later, headline):
    first, second = (call(size, size, conversation=str(size), role="main", agent=agent) for size in (60_000, 17))
    second.at += later
    await record(store, first, second)
    assert (await describe_session(store, WORK))["history_tokens"] == headline


async def test_a_call_is_unfinished_until_it_ends(store):
    write_buffer = WriteBehindBuffer(store)
    event = call(5, 5, outcome="")
    write_buffer.begin_call(WORK, event)
    await write_buffer.flush()
    session = await describe_session(store, WORK)
    assert (session["unfinished_calls"], session["failed_calls"], session["unfinished"][0]["view_tokens"]) == (1, 0, 5)
    write_buffer.add_event(WORK, event)
    await write_buffer.close()
    assert (await describe_session(store, WORK))["unfinished"] == []


async def test_only_a_new_call_brings_back_a_session_that_another_process_forgot(store, location, open_store):
    write_buffer = WriteBehindBuffer(store)
    event = Event(EventKind.CALL, time.time())
    write_buffer.begin_call(WORK, event)
    await write_buffer.flush()
    assert await (await open_store(location)).forget(WORK.key)
    with pytest.raises(StoreError, match="forgotten"):
        await store.commit_checkpoint(WORK, "", COMPACTED)
    await store.set_session_field(WORK, "compact", None)
    write_buffer.add_event(WORK, event)
    await write_buffer.flush()
    assert await describe_session(store, WORK) is None
    assert store.fault is None
    write_buffer.begin_call(WORK, Event(EventKind.CALL, time.time()))
    assert await store.commit_checkpoint(WORK, "", COMPACTED)
    await write_buffer.close()


async def test_checkpoints_are_listed_without_text_with_or_without_their_events(store):
    revision = await store.commit_checkpoint(WORK, "", Checkpoint("c1", 5, actions=(Action.PRUNE,)))
    assert await find_latest_handoff(store, WORK) is None
    revision = await store.commit_checkpoint(WORK, revision, replace(COMPACTED, tokens_before=900, tokens_after=300))
    await store.commit_checkpoint(WORK, revision, Checkpoint("fork", 3, actions=(Action.CLIP,)))
    without = (await describe_session(store, WORK))["checkpoints"]
    await record(store, call(1000, 300, "compact,cap", checkpoint="c2", trigger="manual", tokens_before=900))
    assert (await describe_session(store, WORK))["checkpoints"] == without
    assert [checkpoint["actions"] for checkpoint in without] == [["prune"], ["compact"], ["clip"]]
    assert "So far" not in str(without)

    latest = await find_latest_handoff(store, WORK)
    assert latest == await describe_checkpoint(store, WORK, "c2")
    assert latest["handoff"]["parts"][0] == {"name": "request", "tokens": 7, "text": "Fix \0 and \ud83d."}
    assert await describe_checkpoint(store, SessionIdentity("other", "work"), "c2") is None


async def test_events_are_read_for_one_session_or_for_all(store):
    assert await last_event_number(store) == 0
    await record(store, call(1, 1), call(2, 2))
    await record(store, call(3, 3), identity=SessionIdentity("scope", "other"))
    page = await list_events(store, WORK, 1)
    assert (await list_events(store, WORK, 1, page["next"]))["next"] is None
    later = await list_events_after(store, int(page["next"]), 10)
    assert [(event["name"], event["view_tokens"]) for event in later] == [("work", 2), ("other", 3)]
    assert later[-1]["number"] == await last_event_number(store)


@pytest.mark.parametrize("cursor", ["x", "inf_a", "1.0_", "1.0_\0", "²"])
async def test_a_cursor_that_no_page_gave_is_refused(store, cursor):
    with pytest.raises(BadCursorError):
        await list_sessions(store, 1, cursor)
    with pytest.raises(BadCursorError):
        await list_events(store, WORK, 1, cursor)


async def test_the_response_type_of_an_event_lists_exactly_its_fields(store):
    await record(store, call(1, 1))
    [event] = (await list_events(store, WORK))["events"]
    assert event.keys() == EventInfo.__required_keys__
