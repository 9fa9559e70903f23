"""The real proxy on a SQLite file that is full, locked, read-only, corrupt or too new."""

import asyncio
import contextlib
import os
import shlex
import shutil
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.store.damage import zero_table
from tests.support.client import Answer, send
from tests.support.conversation import Conversation
from tests.support.onward import EXECUTABLE, WAIT_TIMEOUT_SECONDS, Onward, wait_until
from tests.support.provider import Provider
from tests.support.samples import summary_numbers

RULE = "Port the parser. Never touch vendor/."


def too_long() -> Conversation:
    return Conversation().user(RULE).work(40, result=20)


async def call(onward: Onward, session: str = "faulty") -> Answer:
    answer = await send(onward.root, too_long(), {"x-session-id": session})
    assert answer.ok, answer.raw
    return answer


def query(onward: Onward, sql: str) -> list[tuple]:
    with contextlib.closing(sqlite3.connect(onward.store)) as connection, connection:
        return connection.execute(sql).fetchall()


def files(onward: Onward) -> list[Path]:
    return [path for end in ("", "-wal", "-shm") if (path := Path(f"{onward.store}{end}")).exists()]


async def assert_serves_temporary_views(onward: Onward, provider: Provider, cause: str) -> None:
    answer = await call(onward)
    assert answer.headers["x-onward-warning"] == "store"
    assert "compact" in answer.action and "x-onward-checkpoint" not in answer.headers
    assert RULE in provider.views[-1].text and summary_numbers(provider.views[-1].text)
    assert not provider.overflows and not provider.faults
    assert any("ERROR" in line and "only temporary" in line and cause in line for line in onward.log.splitlines())


async def assert_recovers(onward: Onward) -> None:
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while "x-onward-checkpoint" not in (answer := await call(onward)).headers:
            await asyncio.sleep(0.2)
    assert "compact" in answer.action  # so nothing was adopted during the fault
    again = await call(onward)
    assert (again.action, again.headers["x-onward-checkpoint"]) == ("reuse", answer.headers["x-onward-checkpoint"])
    assert "x-onward-warning" not in again.headers and " again" in onward.log


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of another process's files")
async def test_a_full_store(onward, provider):
    import resource

    kept = (await call(onward, "earlier")).headers["x-onward-checkpoint"]
    budget = Path(f"{onward.store}-wal").stat().st_size
    before = resource.prlimit(onward.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(onward.process.pid, resource.RLIMIT_FSIZE, (budget, before[1]))
    await assert_serves_temporary_views(onward, provider, "disk")
    summaries = len(provider.summaries)
    await call(onward)
    assert len(provider.summaries) == summaries
    assert (await call(onward, "earlier")).headers["x-onward-checkpoint"] == kept
    resource.prlimit(onward.process.pid, resource.RLIMIT_FSIZE, before)
    await assert_recovers(onward)
    assert query(onward, "PRAGMA integrity_check") == [("ok",)]


async def test_a_locked_store(onward, provider):
    with contextlib.closing(sqlite3.connect(onward.store, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        await assert_serves_temporary_views(onward, provider, "locked")
    await assert_recovers(onward)


@pytest.fixture
def bound_by_file_modes(tmp_path, monkeypatch):
    """Root is not, unless it gives up the capability."""
    if os.geteuid() != 0:
        return
    setpriv = ["setpriv", "--inh-caps=-dac_override", "--bounding-set=-dac_override"]
    if not shutil.which("setpriv") or subprocess.run([*setpriv, "true"], capture_output=True).returncode:
        pytest.skip("as root, this needs a working setpriv")
    wrapper = tmp_path / "onward"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([*setpriv, str(EXECUTABLE)])} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setattr("tests.support.onward.EXECUTABLE", wrapper)


async def test_a_read_only_store(bound_by_file_modes, onward, provider):
    kept = (await call(onward, "earlier")).headers["x-onward-checkpoint"]
    await onward.stop()
    onward.store.chmod(0o400)
    before = onward.store.read_bytes()
    await onward.start()
    await assert_serves_temporary_views(onward, provider, "readonly")
    assert (await call(onward, "earlier")).headers["x-onward-checkpoint"] == kept
    assert onward.store.read_bytes() == before
    for path in files(onward):
        path.chmod(0o600)
    await assert_recovers(onward)


@pytest.mark.parametrize("damage", ["header", "page", "truncation"])
async def test_a_corrupt_store_is_never_written_to(onward, provider, damage):
    await call(onward, "earlier")
    await onward.stop()
    data = onward.store.read_bytes()
    if damage == "page":
        data = zero_table(onward.store, "onward_memories")  # which no call here reads
    else:
        data = b"not a database" + data[14:] if damage == "header" else data[: len(data) // 2]
        onward.store.write_bytes(data)
    await onward.start()
    await assert_serves_temporary_views(onward, provider, "move it away")
    if damage != "page":
        assert await onward.stop() == 0
    assert onward.store.read_bytes() == data
    if damage == "page":
        for path in reversed(files(onward)):
            path.unlink()
        await assert_recovers(onward)


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_newer_schema_is_refused(onward, workers):
    await onward.stop()
    query(onward, "PRAGMA user_version = 99")
    before = onward.store.read_bytes()
    onward.flags += ["--workers", workers]
    with pytest.raises(RuntimeError, match=r"(?s)exited with 2.*schema version 99.*Upgrade Onward"):
        await onward.start()
    assert "Traceback" not in onward.log
    assert onward.store.read_bytes() == before


async def test_sessions_expire_after_thirty_idle_days(onward):
    for days in (29, 31):
        await call(onward, str(days))
    await onward.stop()
    query(onward, "UPDATE onward_sessions SET updated = updated - name * 86400")
    await onward.start()
    await wait_until(lambda: query(onward, "SELECT name FROM onward_sessions") == [("29",)])
    assert query(onward, "SELECT count(*) FROM onward_checkpoints") == [(1,)]


async def test_only_the_owner_can_read_the_store(start_onward, provider, tmp_path):
    umask = os.umask(0)
    try:
        onward = await start_onward("--context-window", provider.window, store=tmp_path / "state" / "onward.db")
    finally:
        os.umask(umask)
    await call(onward)
    assert len(files(onward)) == 3
    for path in [onward.store.parent, *onward.store.parent.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
