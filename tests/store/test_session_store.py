"""The driver's Store interface, on each of its implementations."""

from dataclasses import replace

import pytest

from onward.agents import MERGED_PROFILE
from onward.compaction.checkpoint import Checkpoint, Summary
from onward.core.call import Call
from onward.core.records import Backoff, FailureReason, SessionIdentity
from onward.core.store import MemoryStore
from onward.history.tokens import UsageSample
from onward.store.session_store import SqlSessionStore
from onward.store.write_buffer import WriteBehindBuffer
from tests.support.planner import assistant, history_of, user

IDENTITY = SessionIdentity("scope", "name")
HISTORY = history_of([user("Go."), assistant("Done."), user("More.")])
CHECKPOINT = Checkpoint("first", length=2, link=HISTORY.prefix_hashes[2])
CALL = Call(history=HISTORY, profile=MERGED_PROFILE, count_tokens=len, received_at=0, model="m")


@pytest.fixture
async def write_buffer(store):
    buffer = WriteBehindBuffer(store)
    yield buffer
    await buffer.close()


@pytest.fixture
def sql_store(store, write_buffer):
    return SqlSessionStore(store, write_buffer)


@pytest.fixture(params=["sql", "memory"])
def any_store(request, sql_store):
    return sql_store if request.param == "sql" else MemoryStore()


async def test_a_commit_succeeds_only_at_the_current_revision(any_store):
    revision = await any_store.commit_checkpoint(IDENTITY, "", CHECKPOINT)
    assert await any_store.commit_checkpoint(IDENTITY, "", replace(CHECKPOINT, id="second")) is None
    assert (await any_store.load_header(IDENTITY, "")).revision == revision
    assert [ref.id for ref in (await any_store.load_record(IDENTITY)).checkpoint_refs] == ["first"]
    assert (await any_store.load_checkpoint(IDENTITY, "first")).link == CHECKPOINT.link
    assert await any_store.load_checkpoint(IDENTITY, "second") is None


async def test_a_summary_changes_the_revision_and_ends_a_backoff(any_store):
    backoff = Backoff(FailureReason.OTHER, 1, 4, "m", "key", 3, HISTORY.prefix_hash)
    await any_store.save_backoff(IDENTITY, backoff)
    assert (await any_store.load_record(IDENTITY)).backoff == backoff
    before = await any_store.load_header(IDENTITY, "")

    summary = Summary(2, HISTORY.prefix_hashes[2], "Notes.")
    await any_store.add_summary(IDENTITY, CALL, summary)
    record = await any_store.load_record(IDENTITY)
    assert record.backoff is None
    assert list(record.summaries) == list(await any_store.load_summaries(IDENTITY)) == [summary]
    assert (await any_store.load_header(IDENTITY, "")).revision != before.revision


async def test_delayed_writes_arrive(any_store, write_buffer):
    sample = UsageSample("m", "", 3, HISTORY.prefix_hash, local=10, reported=12)
    any_store.save_usage_samples(IDENTITY, [sample])
    any_store.mark_answered(IDENTITY, CALL)
    assert await any_store.was_answered(IDENTITY, CALL)
    assert not await any_store.was_answered(IDENTITY, replace(CALL, model="other"))
    assert not await any_store.was_answered(IDENTITY, replace(CALL, history=HISTORY.prefix(1)))
    await write_buffer.flush()
    assert list((await any_store.load_header(IDENTITY, "")).usage_samples) == [sample]


async def test_only_the_very_history_is_known_to_have_a_checkpoint_under_another_credential(sql_store):
    other = history_of([user("Stop."), assistant("Done."), user("More.")])
    for scope, name in (("old", "one"), ("shadow-old", "two")):
        await sql_store.commit_checkpoint(SessionIdentity(scope, name), "", CHECKPOINT)
    asked = [("new", "one", HISTORY), ("new", "one", other), ("old", "one", HISTORY), ("new", "two", HISTORY)]
    found = [
        await sql_store.has_checkpoint_in_other_scope(SessionIdentity(scope, name), history)
        for scope, name, history in asked
    ]
    assert found == [True, False, False, False]


async def test_a_masking_clients_checkpoint_is_found_under_another_credential(sql_store):
    prefix_hash = replace(HISTORY, ignores_results=True).prefix_hash_at(2)
    await sql_store.commit_checkpoint(SessionIdentity("old", "one"), "", replace(CHECKPOINT, link=prefix_hash))
    assert await sql_store.has_checkpoint_in_other_scope(SessionIdentity("new", "one"), HISTORY)


async def test_damaged_usage_samples_do_not_hide_the_rest_of_a_session(store, sql_store):
    revision = await sql_store.commit_checkpoint(IDENTITY, "", CHECKPOINT)
    await store.write([("UPDATE onward_sessions SET baselines = ?", [('[{"x":1}]',)])])
    header = await sql_store.load_header(IDENTITY, "")
    assert (header.revision, header.usage_samples) == (revision, ())
    assert not store.fault
