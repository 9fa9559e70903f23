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
from onward.store.backends.base import migrations
from onward.store.backends.factory import is_postgres
from onward.store.errors import NewerSchemaError
from onward.store.models import Event, EventKind, PendingWrites, SessionRow
from onward.store.queries.sessions import describe_session
from onward.store.sql_store import EXPIRE_BATCH, SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from tests.store.samples import (
    AWKWARD,
    BASELINE,
    CHECKPOINT,
    EVENTS,
    LIMITS,
    LINK,
    OTHER,
    SUMMARY,
    SUPPRESSION,
    WHO,
    fill,
)
from tests.support.onward import PATIENCE_SECONDS
from tests.support.postgres import running_server

TABLES = ("sessions", "checkpoints", "summaries", "answered", "events", "memories")
HOLDER = """
import asyncio, sys
from onward.store.backends.factory import database_at

async def hold():
    async with database_at(sys.argv[1]).claim("job") as is_ours:
        print(is_ours, flush=True)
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
    async with store.database.claim(name) as is_ours:
        return is_ours


async def remember(store: SqlStore, who: SessionIdentity, summary: str, bank: str = "bank") -> None:
    await store.write_batch({who: PendingWrites()})
    await store.add_summary(who.key, SUMMARY, memories.memory_statements(store, who, bank, "conversation", summary))


async def assert_holds_the_samples(store: SqlStore) -> None:
    head = CheckpointRef("c0ffee", 9, LINK, 1 << 40)
    assert replace(await store.load_state(WHO.key), supplied_state_for=(), pending_compaction_for=()) == SessionRecord(
        [head], [SUMMARY], SUPPRESSION, AWKWARD, "the parser"
    )
    assert msgspec.to_builtins(await store.load_checkpoint(WHO.key, "c0ffee")) == msgspec.to_builtins(CHECKPOINT)
    row = await store.load_session_row(WHO, "subject")
    assert (row.calls, row.limits, store.read_record(row.baselines, list[UsageSample])) == (3, LIMITS, [BASELINE])
    assert await store.was_answered(WHO.key, "mark")
    events = await store.fetch("SELECT data FROM onward_events ORDER BY number")
    assert [store.read_record(data, Event) for (data,) in events] == EVENTS
    assert await memories.find_memories(store, OTHER, "bank", "packrat") == ("1. The parser uses a packrat cache.",)
    assert await memories.find_memories(store, OTHER, "bank", "quotes") == (f"3. {AWKWARD}",)


async def test_every_record_is_read_back_by_another_process(store, location, open_store):
    await fill(store)
    await assert_holds_the_samples(await open_store(location))


async def test_a_version_1_store_opens_whole_and_can_be_added_to(location, open_store):
    flavour = "postgres" if is_postgres(location) else "sqlite"
    run_sql(location, Path(__file__).with_name(f"version_1.{flavour}.sql").read_text("utf-8"))
    store = await open_store(location)
    assert store.salt == bytes(range(16))
    await assert_holds_the_samples(store)
    assert await store.commit_checkpoint(
        WHO, (await store.load_session_row(WHO, "")).revision, replace(CHECKPOINT, id="next")
    )
    assert [head.id for head in (await store.load_state(WHO.key)).checkpoint_refs] == ["c0ffee", "next"]
    await store.set_session_field(WHO, "carried", SUMMARY)
    assert (await store.load_state(WHO.key)).carried == SUMMARY


async def test_the_calls_of_a_version_1_store_are_listed_and_priced_as_estimates(location, open_store):
    flavour = "postgres" if is_postgres(location) else "sqlite"
    run_sql(location, Path(__file__).with_name(f"version_1.{flavour}.sql").read_text("utf-8"))
    old = '{"kind":"call","at":2.0,"model":"claude-opus-4-6","outcome":"ok","status":200,"history_tokens":1000,'
    old += '"view_tokens":1000,"prompt_tokens":1000,"cached_tokens":600}'
    run_sql(location, f"INSERT INTO onward_events (session, kind, data) VALUES ('{WHO.key}', 'call', '{old}')")
    store = await open_store(location)
    assert (await describe_session(store, WHO))["history_tokens"] == 1000
    models = (await CostReporter(store, PriceList()).report())["models"]
    [figures] = [each for each in models if each["model"] == "claude-opus-4-6"]
    assert (figures["estimated_calls"], figures["tokens"]["paid"]) == (1, 60 + 400 * 1.25)
    await store.write_batch({WHO: PendingWrites(1, events=[Event(EventKind.CALL, 3.0, history_tokens=7, role="main")])})
    assert (await describe_session(store, WHO))["history_tokens"] == 7


def test_both_databases_have_the_same_number_of_migrations():
    assert len(migrations("sqlite")) == len(migrations("postgres")) > 0


async def test_stores_that_open_together_migrate_once_and_agree_on_the_salt(location, open_store):
    stores = await asyncio.gather(*(open_store(location) for _ in range(6)))
    assert [store.fault for store in stores] == [None] * 6
    assert len({store.salt for store in stores}) == 1


async def test_a_migration_that_fails_changes_nothing(store, location, open_store, monkeypatch):
    flavour = "postgres" if is_postgres(location) else "sqlite"
    await fill(store)
    scripts = [*migrations(flavour), "DELETE FROM onward_events;\nSELECT nothing_of_the_kind;\n"]
    with monkeypatch.context() as patch:
        patch.setattr(f"onward.store.{flavour}.migrations", lambda _: scripts)
        failed = await open_store(location)
        assert "nothing_of_the_kind" in failed.fault
        await failed.close()
    await assert_holds_the_samples(await open_store(location))


async def test_a_later_migration_is_applied_and_then_older_releases_refuse(store, location, open_store, monkeypatch):
    flavour = "postgres" if is_postgres(location) else "sqlite"
    await fill(store)
    scripts = [*migrations(flavour), "CREATE TABLE onward_later (name TEXT);\n"]
    with monkeypatch.context() as patch:
        patch.setattr(f"onward.store.{flavour}.migrations", lambda _: scripts)
        newer = await open_store(location)
    assert await newer.fetch("SELECT * FROM onward_later") == []
    await assert_holds_the_samples(newer)
    with pytest.raises(NewerSchemaError, match=f"schema version {len(scripts)}, but"):
        await open_store(location)


async def test_an_unknown_session_is_empty(store):
    assert await store.load_session_row(WHO, "subject") == SessionRow()
    assert await store.load_state(WHO.key) == SessionRecord()
    assert await store.load_checkpoint(WHO.key, "c0ffee") is None
    assert not await store.forget(WHO.key)


async def test_of_racing_commits_exactly_one_is_written(store, location, open_store):
    stores, revision = [store, await open_store(location)], ""
    for turn in range(1, 4):
        drafts = [replace(CHECKPOINT, id=f"{turn}-{n}") for n in range(6)]
        results = await asyncio.gather(*(stores[n % 2].commit(WHO, revision, draft) for n, draft in enumerate(drafts)))
        [revision] = filter(None, results)
        assert len((await store.load_state(WHO.key)).checkpoint_refs) == turn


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
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (limits := (await store.load_session_row(WHO, "subject")).limits):
            await asyncio.sleep(0.01)
    assert limits == LIMITS


async def test_a_summary_ends_suppression_and_does_not_revive_a_forgotten_session(store):
    await store.set_session_field(WHO, "suppression", SUPPRESSION)
    assert await store.add_summary(WHO.key, SUMMARY)
    assert await store.load_state(WHO.key) == SessionRecord(summaries=[SUMMARY])
    await store.forget(WHO.key)
    assert not await store.add_summary(WHO.key, SUMMARY)
    assert await rows_held(store) == 0


async def test_forgetting_removes_every_row_of_that_session_alone(store):
    await fill(store)
    await store.write_batch({OTHER: PendingWrites(1)})
    assert await store.forget(WHO.key)
    assert await rows_held(store) == 1
    assert await memories.find_memories(store, OTHER, "bank", "packrat") == ()


async def test_expiry_removes_idle_sessions_and_lapsed_limits(store):
    await fill(store)
    await store.write_batch({SessionIdentity("scope", str(n)): PendingWrites(1) for n in range(2 * EXPIRE_BATCH)})
    await store.save_limits("lapsed", LearnedLimits(total=1000, expires=time.time() - 1))
    idle_since = time.time()
    await store.write_batch({OTHER: PendingWrites(1)})
    await store.expire(idle_since)
    assert await store.fetch("SELECT name FROM onward_sessions") == [("second",)]
    assert await rows_held(store) == 1
    assert await store.fetch("SELECT subject, expires FROM onward_limits") == [("subject", LIMITS.expires)]


async def test_a_name_may_hold_what_a_database_cannot(store):
    who = SessionIdentity("scope", AWKWARD)
    await store.write_batch({who: PendingWrites(1)})
    assert await store.fetch("SELECT session, '?' FROM onward_sessions WHERE name = ?", AWKWARD) == [(who.key, "?")]


async def test_a_damaged_record_is_a_store_fault(store):
    await fill(store)
    for damage in ("{", '{"length":"nine"}'):
        await store.write([("UPDATE onward_checkpoints SET data = ?", [(damage,)])])
        with pytest.raises(StoreError, match="damaged"):
            await store.load_checkpoint(WHO.key, "c0ffee")


async def test_journals_of_two_processes_add_up(store, location, open_store):
    journals = [WriteBehindBuffer(store), WriteBehindBuffer(await open_store(location))]
    for journal, order in zip(journals, ([WHO, OTHER], [OTHER, WHO]), strict=True):
        for who in order:
            journal.pending_for(who).calls += 2
            journal.pending_for(who).answered_fingerprints.append("mark")
    assert await journals[0].was_answered(WHO, "mark")
    await asyncio.gather(*(journal.close() for journal in journals))
    assert await store.fetch("SELECT calls FROM onward_sessions") == [(4,), (4,)]
    assert await store.was_answered(OTHER.key, "mark")


async def test_memories_come_best_first_from_other_sessions_of_the_same_scope_and_bank(store):
    await remember(store, WHO, "1. Billing retries daily.\n2. Billing webhooks get retries with jitter.\n3. Cats.")
    question = "billing webhooks retries jitter"
    found = await memories.find_memories(store, OTHER, "bank", question)
    assert found == ("2. Billing webhooks get retries with jitter.", "1. Billing retries daily.")
    assert await memories.find_memories(store, WHO, "bank", question) == ()
    assert await memories.find_memories(store, OTHER, "another", question) == ()
    assert await memories.find_memories(store, SessionIdentity("stranger", "second"), "bank", question) == ()


async def test_search_takes_any_script_and_no_operator(store):
    texts = ["1. 数据库迁移失败了", "2. Ошибка парсера", "3. parse_header takes 0x1f or 1e5", "4. Café crème"]
    await remember(store, WHO, "\n".join([*texts, "", "..."]))
    for question, text in zip(["迁移失败", "ошибка", "parseHeader 1e5", "café"], texts, strict=True):
        assert await memories.find_memories(store, OTHER, "bank", question) == (text,)
    assert await memories.find_memories(store, OTHER, "bank", 'NEAR(x\' & !y:* | "zz" \\ \0 \ud83d') == ()


async def test_a_newer_summary_replaces_the_memories_of_the_older(store):
    await remember(store, WHO, "1. The port is 8080.")
    await remember(store, WHO, "1. The port is 9090.")
    assert await memories.find_memories(store, OTHER, "bank", "port") == ("1. The port is 9090.",)


async def test_a_claim_excludes_this_process_and_others_until_it_ends(store, location, open_store):
    other = await open_store(location)
    async with store.database.claim("job") as is_ours:
        assert is_ours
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
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not await can_claim(store, "job"):
            await asyncio.sleep(0.01)
