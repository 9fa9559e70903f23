"""What only SQLite has: a file."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from onward.errors import StoreError
from onward.store.models import PendingWrites
from tests.store.damage import zero_table
from tests.store.samples import CHECKPOINT, OTHER_SESSION, SESSION, store_samples
from tests.support.onward import wait_until


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "odd ?#% 名" / "onward.db"


async def test_damage_found_late_stops_all_writing_until_the_file_is_replaced(path, open_store, monkeypatch):
    monkeypatch.setattr("onward.store.backends.sqlite.MAX_CHECKED_BYTES", 0)
    first = await open_store(path)
    await store_samples(first)
    await first.close()
    sound = path.read_bytes()
    damaged = zero_table(path, "onward_checkpoints")
    store = await open_store(path)
    await store.write_batch({OTHER_SESSION: PendingWrites(1)})
    with pytest.raises(StoreError, match="malformed"):
        await store.load_checkpoint(SESSION.key, CHECKPOINT.id)
    with pytest.raises(StoreError, match="malformed"):
        await store.write_batch({OTHER_SESSION: PendingWrites(1)})
    faults = store.faults
    await wait_until(lambda: store.faults > faults)  # it has closed the file, and looked at it again
    assert path.read_bytes() == damaged

    Path(f"{path}-wal").unlink()
    path.write_bytes(sound)
    await wait_until(lambda: store.fault is None)
    assert await store.load_checkpoint(SESSION.key, CHECKPOINT.id)


async def test_another_programs_database_is_left_alone(tmp_path, open_store):
    path = tmp_path / "theirs.db"
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE theirs (x); PRAGMA user_version = 7")
    before = path.read_bytes()
    assert "another program" in (await open_store(path)).fault
    assert path.read_bytes() == before


async def test_a_compactioner_in_place_of_the_file_is_a_fault_and_not_a_crash(tmp_path, open_store):
    assert str(tmp_path) in (await open_store(tmp_path)).fault


async def test_a_forgotten_sessions_words_leave_the_disk(path, open_store):
    store = await open_store(path)
    await store_samples(store)
    assert b"packrat" in Path(f"{path}-wal").read_bytes()
    await store.forget(SESSION.key)
    assert b"packrat" not in path.read_bytes() + Path(f"{path}-wal").read_bytes()


async def test_a_clean_stop_leaves_one_file(path, open_store):
    store = await open_store(path)
    await store_samples(store)
    await store.close()
    assert list(path.parent.iterdir()) == [path]
