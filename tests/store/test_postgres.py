"""What only PostgreSQL has: a network, a password and a driver that may be missing."""

import asyncio
import contextlib
import sys
import traceback

import pytest

from onward.errors import SettingError, StoreError
from onward.store.backends.factory import create_database
from onward.store.backends.postgres.pool import MAX_CONNECTIONS
from onward.store.sql_store import SqlStore
from tests.store.samples import LIMITS, SESSION
from tests.support.onward import WAIT_TIMEOUT_SECONDS, free_port, wait_until
from tests.support.postgres import ESCAPED, PASSWORD, Link, running_server

LOCKS = "SELECT count(*) FROM pg_locks, pg_database d WHERE database = d.oid AND datname = current_database() AND "
ADVISORY_LOCKS = LOCKS + "locktype = 'advisory'"
OURS = "FROM pg_stat_activity WHERE application_name = 'onward' AND datname = current_database()"


@pytest.fixture
def url() -> str:
    return running_server().new_database()


async def eventually(store: SqlStore, sql: str, expected: object) -> None:
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while True:
            with contextlib.suppress(StoreError):
                if await store.fetch(sql) == [(expected,)]:
                    return
            await asyncio.sleep(0.02)


def fails_without_waiting(store: SqlStore) -> bool:
    with contextlib.closing(store.fetch("SELECT 1")) as reading:
        try:
            reading.send(None)
        except StoreError:
            return True
    return False


async def test_a_restart_of_the_database_keeps_commits_and_claims(url, open_store):
    server = running_server()
    store = await open_store(url)
    other = await open_store(url)
    await store.save_limits("subject", LIMITS)
    async with store.database.claim("job"):
        await asyncio.to_thread(server.stop)
        with pytest.raises(StoreError):
            await store.load_session_row(SESSION, "subject")
        assert fails_without_waiting(store)
        await asyncio.to_thread(server.start)
        await eventually(store, ADVISORY_LOCKS, 1)
        async with other.database.claim("job") as is_claimed:
            assert not is_claimed
    assert await store.fetch(ADVISORY_LOCKS) == [(0,)]
    assert (await store.load_session_row(SESSION, "subject")).limits == LIMITS
    assert store.fault is None


async def test_a_silent_database_costs_one_time_out_and_is_found_again(url, open_store):
    async with Link(running_server(), url) as link:
        store = await open_store(link.url)
        with link.silent():
            uses = [store.load_session_row(SESSION, "") for _ in range(3 * MAX_CONNECTIONS)] + [
                store.save_limits("subject", LIMITS)
            ]
            errors = await asyncio.gather(*uses, return_exceptions=True)
            assert {type(error) for error in errors} == {StoreError}
            assert "no answer" in str(errors[0])
            assert fails_without_waiting(store)
        await eventually(store, "SELECT 1", 1)


async def test_a_database_that_is_down_at_the_start_is_opened_unasked(url, open_store):
    server = running_server()
    salt = (await open_store(url)).salt
    await asyncio.to_thread(server.stop)
    store = await open_store(url)
    assert store.fault
    assert fails_without_waiting(store)
    await asyncio.to_thread(server.start)
    await wait_until(lambda: store.fault is None)
    assert store.salt == salt


async def test_a_locked_table_fails_writes_and_not_reads(url, open_store):
    store = await open_store(url)
    other = await open_store(url)
    locking = asyncio.create_task(
        other.write([("LOCK onward_limits IN SHARE MODE", [()]), ("SELECT pg_sleep(2)", [()])])
    )
    await eventually(store, LOCKS + "relation = 'onward_limits'::regclass AND granted", 1)
    with pytest.raises(StoreError, match="lock timeout"):
        await store.save_limits("subject", LIMITS)
    assert (await store.load_session_row(SESSION, "subject")).limits is None
    await asyncio.gather(locking, return_exceptions=True)


async def test_connections_are_bounded_however_many_reads_and_claims_there_are(url, open_store):
    store = await open_store(url)
    async with contextlib.AsyncExitStack() as stack:
        assert all([await stack.enter_async_context(store.database.claim(str(n))) for n in range(100)])
        await asyncio.gather(*(store.load_session_row(SESSION, "") for _ in range(100)))
        assert await store.fetch(f"SELECT count(*) {OURS}") == [(MAX_CONNECTIONS + 1,)]


async def test_the_claim_of_an_owner_that_is_cut_off_lapses(url, open_store, monkeypatch):
    monkeypatch.setattr("onward.store.backends.postgres.claims.LEASE_DURATION", "1500ms")
    other = await open_store(url)
    if not await other.fetch("SELECT 1 FROM pg_settings WHERE name = 'idle_session_timeout'"):
        pytest.skip("leases need PostgreSQL 14")
    async with Link(running_server(), url) as link, (await open_store(link.url)).database.claim("job") as is_claimed:
        assert is_claimed
        with link.silent():
            await eventually(other, ADVISORY_LOCKS, 0)


async def test_the_password_may_come_in_the_query_or_the_environment(url, open_store, monkeypatch):
    bare = url.replace(f":{ESCAPED}@", "@")
    assert "password" in (await open_store(bare)).fault
    assert (await open_store(f"{bare}?password={ESCAPED}&sslmode=disable")).fault is None
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert (await open_store(bare)).fault is None


async def test_the_tables_go_into_the_schema_that_the_url_names(url, open_store):
    running_server().sql(url, "CREATE SCHEMA team")
    store = await open_store(f"{url}?search_path=team")
    assert await store.fetch("SELECT count(*) FROM team.onward_meta") == [(1,)]


async def test_no_fault_shows_the_password(url, open_store, caplog):
    port = running_server().port
    broken = [
        url.replace(ESCAPED, ESCAPED + "wrong"),
        url.replace(f":{port}/", f":{free_port()}/"),
        url.replace(f":{port}/", ":99999/"),
        url + "_missing",
        f"{url}?sslmode={ESCAPED}",
        url.replace(f":{ESCAPED}@", "@") + f"?password={ESCAPED}wrong",
    ]
    shown = ""
    for location in broken:
        store = await open_store(location)
        with pytest.raises(StoreError) as raised:
            await store.database.open()
        shown += store.fault + store.database.description + "".join(traceback.format_exception(raised.value))
    with pytest.raises(StoreError, match=r"\*\*\*"):
        await (await open_store(url)).fetch("SELECT CAST(CAST(? AS text) AS integer)", PASSWORD)
    assert "authentication failed" in caplog.text
    assert "k3y" not in shown + caplog.text


@pytest.mark.parametrize(
    "location",
    [
        *(f"postgresql://me:s3cr3t{mark}s3cr3t@127.0.0.1/db" for mark in "@/?#["),
        "postgresql://localhost:1/s3cr3t@127.0.0.1/db",
        "postgresql://me:s3cr3t/db",
        "postgresql://me:s3cr3t%40127.0.0.1/db",
        "postgresql://me%3As3cr3t@127.0.0.1/db",
        "postgresql://me:s3cr3t@[::1/db",
        "postgresql://127.0.0.1/db&password=s3cr3t",
        "postgresql://127.0.0.1/db?password=x&s3cr3t",
        "postgresql://127.0.0.1/db?password=x&s3cr3t=y",
        "postgresql://127.0.0.1/db?user=me?password=s3cr3t",
        "postgresql:/me:s3cr3t@127.0.0.1/db",
        "postgresql+asyncpg://me:s3cr3t@127.0.0.1/db",
        "me:s3cr3t@127.0.0.1/db",
        "host=127.0.0.1 password=s3cr3t",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(location):
    with pytest.raises(SettingError) as raised:
        create_database(location)
    assert "s3cr3t" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("location", "description"),
    [
        ("postgres://me:s3cr3t@127.0.0.1:5433/db?sslmode=require", "postgresql://127.0.0.1:5433/db"),
        ("postgresql://me:a:b!$&=+@[::1]:5432,localhost/db", "postgresql://[::1]:5432,localhost/db"),
        ("postgresql:///db?host=/run/postgresql&password=s3cr3t", "postgresql:///db"),
    ],
)
def test_the_description_is_the_hosts_and_the_database(location, description):
    assert create_database(location).description == description


def test_a_missing_driver_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("onward.store.backends.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(SettingError, match=r"install --reinstall '\.\[postgres\]'"):
        create_database("postgresql://127.0.0.1/db")
