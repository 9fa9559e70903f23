"""What both databases must do alike."""

import asyncio
import contextlib
import sqlite3
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from onward.compaction.checkpoint import CheckpointRef
from onward.core.records import LearnedLimits, SessionIdentity, SessionRecord
from onward.costs.prices import PriceList
from onward.costs.report import CostReporter
from onward.errors import StoreError
from onward.history.tokens import UsageSample
from onward.store import memories
from onward.store.backends.base import load_migrations
from onward.store.backends.factory import is_postgres
from onward.store.errors import NewerSchemaError
from onward.store.models import Event, EventKind, PendingWrites, SessionRow
from onward.store.queries.events import iter_events_by_session
from onward.store.queries.sessions import describe_session
from onward.store.sql_store import EXPIRY_BATCH_SESSIONS, SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from tests.store.samples import (
    AWKWARD,
    BACKOFF,
    CHECKPOINT,
    EVENTS,
    LIMITS,
    OTHER_SESSION,
    PREFIX_HASH,
    SESSION,
    SUMMARY,
    USAGE_SAMPLE,
    store_samples,
)
from tests.support.onward import WAIT_TIMEOUT_SECONDS
from tests.support.postgres import running_server

TABLES = ("sessions", "checkpoints", "summaries", "answered", "events", "memories")
BACKEND_MODULES = {"sqlite": "onward.store.backends.sqlite", "postgres": "onward.store.backends.postgres.database"}
HOLDER = """
import asyncio, sys
from onward.store.backends.factory import create_database

async def hold():
    async with create_database(sys.argv[1]).claim("job") as is_claimed:
        print(is_claimed, flush=True)
        await asyncio.sleep(600)

asyncio.run(hold())
"""


def run_sql(location: str, script: str) -> None:
    if is_postgres(location):
        running_server().sql(location, script)
        return
    with contextlib.closing(sqlite3.connect(location)) as connection:
        connection.executescript(script)


async def rows_held(store: SqlStore) -> int:
    return sum([(await store.fetch(f"SELECT count(*) FROM onward_{table}"))[0][0] for table in TABLES])


async def can_claim(store: SqlStore, name: str) -> bool:
    async with store.database.claim(name) as is_claimed:
        return is_claimed


async def remember(store: SqlStore, identity: SessionIdentity, summary: str, bank: str = "bank") -> None:
    await store.write_batch({identity: PendingWrites()})
    await store.add_summary(identity.key, SUMMARY, memories.memory_statements(store, identity, bank, "thread", summary))


async def assert_holds_the_samples(store: SqlStore) -> None:
    ref = CheckpointRef("c0ffee", 9, PREFIX_HASH, 1 << 40)
    assert replace(
        await store.load_state(SESSION.key), supplied_state_for=(), pending_compaction_for=()
    ) == SessionRecord([ref], [SUMMARY], BACKOFF, AWKWARD, "the parser")
    assert msgspec.to_builtins(await store.load_checkpoint(SESSION.key, "c0ffee")) == msgspec.to_builtins(CHECKPOINT)
    row = await store.load_session_row(SESSION, "subject")
    assert (row.calls, row.limits, store.read_record(row.baselines, list[UsageSample])) == (3, LIMITS, [USAGE_SAMPLE])
    assert await store.was_answered(SESSION.key, "mark")
    events = await store.fetch("SELECT data FROM onward_events ORDER BY number")
    assert [store.read_record(data, Event) for (data,) in events] == EVENTS
    assert await memories.find_memories(store, OTHER_SESSION, "bank", "packrat") == (
        "1. The parser uses a packrat cache.",
    )
    assert await memories.find_memories(store, OTHER_SESSION, "bank", "quotes") == (f"3. {AWKWARD}",)


async def test_every_record_is_read_back_by_another_process(store, location, open_store):
    await store_samples(store)
    await assert_holds_the_samples(await open_store(location))


async def test_a_version_1_store_opens_whole_and_can_be_added_to(location, open_store):
    engine = "postgres" if is_postgres(location) else "sqlite"
    run_sql(location, Path(__file__).with_name(f"version_1.{engine}.sql").read_text("utf-8"))
    store = await open_store(location)
    assert store.salt == bytes(range(16))
    await assert_holds_the_samples(store)
    assert await store.commit_checkpoint(
        SESSION, (await store.load_session_row(SESSION, "")).revision, replace(CHECKPOINT, id="next")
    )
    assert [ref.id for ref in (await store.load_state(SESSION.key)).checkpoint_refs] == ["c0ffee", "next"]
    await store.set_session_field(SESSION, "carried", SUMMARY)
    assert (await store.load_state(SESSION.key)).restored_user_text == SUMMARY


async def test_the_calls_of_a_version_1_store_are_listed_and_priced_as_estimates(location, open_store):
    engine = "postgres" if is_postgres(location) else "sqlite"
    run_sql(location, Path(__file__).with_name(f"version_1.{engine}.sql").read_text("utf-8"))
    old = '{"kind":"call","at":2.0,"model":"claude-opus-4-6","outcome":"ok","status":200,"history_tokens":1000,'
    old += '"view_tokens":1000,"prompt_tokens":1000,"cached_tokens":600}'
    run_sql(location, f"INSERT INTO onward_events (session, kind, data) VALUES ('{SESSION.key}', 'call', '{old}')")
    store = await open_store(location)
    assert (await describe_session(store, SESSION))["history_tokens"] == 1000
    models = (await CostReporter(store, PriceList()).report())["models"]
    [figures] = [row for row in models if row["model"] == "claude-opus-4-6"]
    assert (figures["estimated_calls"], figures["tokens"]["paid"]) == (1, 60 + 400 * 1.25)
    await store.write_batch(
        {SESSION: PendingWrites(1, events=[Event(EventKind.CALL, 3.0, history_tokens=7, role="main")])}
    )
    assert (await describe_session(store, SESSION))["history_tokens"] == 7


def test_both_databases_have_the_same_number_of_migrations():
    assert len(load_migrations("sqlite")) == len(load_migrations("postgres")) > 0


async def test_stores_that_open_together_migrate_once_and_agree_on_the_salt(location, open_store):
    stores = await asyncio.gather(*(open_store(location) for _ in range(6)))
    assert [store.fault for store in stores] == [None] * 6
    assert len({store.salt for store in stores}) == 1


async def test_a_migration_that_fails_changes_nothing(store, location, open_store, monkeypatch):
    engine = "postgres" if is_postgres(location) else "sqlite"
    await store_samples(store)
    scripts = [*load_migrations(engine), "DELETE FROM onward_events;\nSELECT nothing_of_the_kind;\n"]
    with monkeypatch.context() as patch:
        patch.setattr(f"{BACKEND_MODULES[engine]}.load_migrations", lambda _: scripts)
        failed = await open_store(location)
        assert "nothing_of_the_kind" in failed.fault
        await failed.close()
    await assert_holds_the_samples(await open_store(location))


async def test_a_later_migration_is_applied_and_then_older_releases_refuse(store, location, open_store, monkeypatch):
    engine = "postgres" if is_postgres(location) else "sqlite"
    await store_samples(store)
    scripts = [*load_migrations(engine), "CREATE TABLE onward_later (name TEXT);\n"]
    with monkeypatch.context() as patch:
        patch.setattr(f"{BACKEND_MODULES[engine]}.load_migrations", lambda _: scripts)
        newer = await open_store(location)
    assert await newer.fetch("SELECT * FROM onward_later") == []
    await assert_holds_the_samples(newer)
    with pytest.raises(NewerSchemaError, match=f"schema version {len(scripts)}, but"):
        await open_store(location)


async def test_an_unknown_session_is_empty(store):
    assert await store.load_session_row(SESSION, "subject") == SessionRow()
    assert await store.load_state(SESSION.key) == SessionRecord()
    assert await store.load_checkpoint(SESSION.key, "c0ffee") is None
    assert not await store.forget(SESSION.key)


async def test_of_racing_commits_exactly_one_is_written(store, location, open_store):
    stores = [store, await open_store(location)]
    revision = ""
    for turn in range(1, 4):
        drafts = [replace(CHECKPOINT, id=f"{turn}-{n}") for n in range(6)]
        results = await asyncio.gather(
            *(stores[n % 2].commit_checkpoint(SESSION, revision, draft) for n, draft in enumerate(drafts))
        )
        [revision] = filter(None, results)
        assert len((await store.load_state(SESSION.key)).checkpoint_refs) == turn


async def test_a_failed_write_leaves_nothing_and_the_next_works(store):
    insert = ("INSERT INTO onward_meta VALUES (?, ?)", [("twice", "x")])
    with pytest.raises(StoreError):
        await store.write([insert, insert])
    await store.expire(0)  # which writes nothing, and so proves nothing
    assert store.fault
    assert await store.write([insert])
    assert (store.fault, store.faults) == (None, 1)


async def test_a_write_outlives_its_caller(store):
    learning = asyncio.create_task(store.save_limits("subject", LIMITS))
    await asyncio.sleep(0)
    learning.cancel()
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while not (limits := (await store.load_session_row(SESSION, "subject")).limits):
            await asyncio.sleep(0.01)
    assert limits == LIMITS


async def test_a_summary_ends_the_backoff_and_does_not_revive_a_forgotten_session(store):
    await store.set_session_field(SESSION, "suppression", BACKOFF)
    assert await store.add_summary(SESSION.key, SUMMARY)
    assert await store.load_state(SESSION.key) == SessionRecord(summaries=[SUMMARY])
    await store.forget(SESSION.key)
    assert not await store.add_summary(SESSION.key, SUMMARY)
    assert await rows_held(store) == 0


@pytest.mark.parametrize(
    "write",
    [
        lambda store: store.write_batch({SESSION: PendingWrites(1)}),
        lambda store: store.commit_checkpoint(SESSION, "", CHECKPOINT),
        lambda store: store.set_session_field(SESSION, "carried", SUMMARY),
    ],
    ids=["batch", "checkpoint", "field"],
)
async def test_a_call_does_not_revive_a_session_that_is_forgotten_just_before_its_write(store, monkeypatch, write):
    store.note_call_started(SESSION.key, time.time())
    await store.write_batch({SESSION: PendingWrites(1)})

    async def forget_and_write(*arguments, **options):
        monkeypatch.undo()
        assert await store.forget(SESSION.key)
        return await store.write(*arguments, **options)

    monkeypatch.setattr(store, "write", forget_and_write)
    await write(store)
    assert await rows_held(store) == 0

    store.note_call_started(SESSION.key, time.time())
    await write(store)
    assert await rows_held(store) > 0


async def test_forgetting_removes_every_row_of_that_session_alone(store):
    await store_samples(store)
    await store.write_batch({OTHER_SESSION: PendingWrites(1)})
    assert await store.forget(SESSION.key)
    assert await rows_held(store) == 1
    assert await memories.find_memories(store, OTHER_SESSION, "bank", "packrat") == ()


async def test_expiry_removes_idle_sessions_and_lapsed_limits(store):
    await store_samples(store)
    await store.write_batch(
        {SessionIdentity("scope", str(n)): PendingWrites(1) for n in range(2 * EXPIRY_BATCH_SESSIONS)}
    )
    await store.save_limits("lapsed", LearnedLimits(total=1000, expires=time.time() - 1))
    idle_since = time.time()
    await store.write_batch({OTHER_SESSION: PendingWrites(1)})
    await store.expire(idle_since)
    assert await store.fetch("SELECT name FROM onward_sessions") == [("second",)]
    assert await rows_held(store) == 1
    assert await store.fetch("SELECT subject, expires FROM onward_limits") == [("subject", LIMITS.expires)]


async def test_a_name_may_hold_what_a_database_cannot(store):
    identity = SessionIdentity("scope", AWKWARD)
    await store.write_batch({identity: PendingWrites(1)})
    assert await store.fetch("SELECT session, '?' FROM onward_sessions WHERE name = ?", AWKWARD) == [
        (identity.key, "?")
    ]


async def test_a_damaged_record_is_a_store_fault(store):
    await store_samples(store)
    for damage in ("{", '{"length":"nine"}'):
        await store.write([("UPDATE onward_checkpoints SET data = ?", [(damage,)])])
        with pytest.raises(StoreError, match="damaged"):
            await store.load_checkpoint(SESSION.key, "c0ffee")


@pytest.mark.parametrize("damage", ["", "{", '{"kind":"call","at":1},{"kind":"call","at":2}'])
async def test_a_damaged_event_is_a_store_fault_when_events_are_read_in_bulk(store, damage):
    await store.write_batch({SESSION: PendingWrites(1, events=[Event(EventKind.CALL, 1.0)])})
    await store.write([("UPDATE onward_events SET data = ?", [(damage,)])])
    with pytest.raises(StoreError, match="damaged"):
        await anext(iter_events_by_session(store, [SESSION.key], 0))


async def test_the_write_buffers_of_two_processes_add_up(store, location, open_store):
    write_buffers = [WriteBehindBuffer(store), WriteBehindBuffer(await open_store(location))]
    for write_buffer, order in zip(write_buffers, ([SESSION, OTHER_SESSION], [OTHER_SESSION, SESSION]), strict=True):
        for identity in order:
            write_buffer.pending_for(identity).calls += 2
            write_buffer.pending_for(identity).answered_fingerprints.append("mark")
    assert await write_buffers[0].was_answered(SESSION, "mark")
    await asyncio.gather(*(write_buffer.close() for write_buffer in write_buffers))
    assert await store.fetch("SELECT calls FROM onward_sessions") == [(4,), (4,)]
    assert await store.was_answered(OTHER_SESSION.key, "mark")


async def test_memories_come_best_first_from_other_sessions_of_the_same_scope_and_bank(store):
    await remember(store, SESSION, "1. Billing retries daily.\n2. Billing webhooks get retries with jitter.\n3. Cats.")
    question = "billing webhooks retries jitter"
    found = await memories.find_memories(store, OTHER_SESSION, "bank", question)
    assert found == ("2. Billing webhooks get retries with jitter.", "1. Billing retries daily.")
    assert await memories.find_memories(store, SESSION, "bank", question) == ()
    assert await memories.find_memories(store, OTHER_SESSION, "another", question) == ()
    assert await memories.find_memories(store, SessionIdentity("stranger", "second"), "bank", question) == ()


async def test_search_takes_any_script_and_no_operator(store):
    texts = ["1. 数据库迁移失败了", "2. Ошибка парсера", "3. parse_header takes 0x1f or 1e5", "4. Café crème"]
    await remember(store, SESSION, "\n".join([*texts, "", "..."]))
    for question, text in zip(["迁移失败", "ошибка", "parseHeader 1e5", "café"], texts, strict=True):
        assert await memories.find_memories(store, OTHER_SESSION, "bank", question) == (text,)
    assert await memories.find_memories(store, OTHER_SESSION, "bank", 'NEAR(x\' & !y:* | "zz" \\ \0 \ud83d') == ()


async def test_a_newer_summary_replaces_the_memories_of_the_older(store):
    await remember(store, SESSION, "1. The port is 8080.")
    await remember(store, SESSION, "1. The port is 9090.")
    assert await memories.find_memories(store, OTHER_SESSION, "bank", "port") == ("1. The port is 9090.",)


async def test_a_claim_excludes_this_process_and_others_until_it_ends(store, location, open_store):
    other = await open_store(location)
    async with store.database.claim("job") as is_claimed:
        assert is_claimed
        assert not await can_claim(store, "job")
        assert not await can_claim(other, "job")
        assert await can_claim(other, "another job")
    assert await can_claim(other, "job")


async def test_a_cancelled_claim_is_freed_and_disturbs_no_other(store, location, open_store):
    other = await open_store(location)
    async with store.database.claim("kept"):
        for turns in range(8):
            attempt = asyncio.create_task(can_claim(store, "job"))
            for _ in range(turns):
                await asyncio.sleep(0)
            attempt.cancel()
            await asyncio.wait([attempt])
        assert not await can_claim(other, "kept")
        assert await can_claim(store, "job")


async def test_a_claim_ends_with_its_process(store, location):
    holder = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOLDER, location, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await holder.stdout.readline() == b"True\n"
        assert not await can_claim(store, "job")
    finally:
        holder.kill()
        await holder.communicate()
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while not await can_claim(store, "job"):
            await asyncio.sleep(0.01)
