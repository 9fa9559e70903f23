"""With a key, no user's text is in the store in the clear."""

import base64
import contextlib
import os
import sqlite3
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from onward.errors import SettingError, StoreError
from onward.settings import load_settings
from onward.store.backends.factory import is_postgres
from onward.store.encryption import Cipher, generate_key
from onward.store.errors import WrongKeyError
from onward.store.rekeying import rekey
from tests.store.samples import CHECKPOINT, SESSION, store_samples
from tests.store.test_sql_store import assert_holds_the_samples, run_sql
from tests.support.postgres import running_server
from tests.support.proxy import COMPACT_NOW, answer_summaries_with, error_response, new_conversation, when
from tests.support.reply import Reply
from tests.support.samples import summary

FIRST = generate_key()
SECOND = generate_key()
MARK = "zanzibar"


def raw(key):
    return base64.urlsafe_b64decode(key)


def on_disk(location):
    """Every byte of a file's folder, or of the files of a database's tables."""
    if not is_postgres(location):
        return b"".join(path.read_bytes() for path in Path(location).parent.glob("onward.db*") if path.is_file())
    query = "CHECKPOINT; SELECT encode(pg_read_binary_file(pg_relation_filepath(oid)), 'hex') FROM pg_class "
    query += "WHERE relname LIKE 'onward%' AND relkind IN ('r', 'i')"
    return bytes.fromhex("".join(running_server().sql(location, query).replace("CHECKPOINT", "").split()))


async def use_every_feature(proxy, provider):
    headers = {"x-claude-code-session-id": "s", "x-onward-memory": "bank"}
    conversation = new_conversation(3, task=f"Go to {MARK}.")
    provider.intercept = answer_summaries_with(lambda _: Reply(f"{summary(1, 300)} About {MARK}."))
    await proxy.send(conversation.work(12), headers | COMPACT_NOW)
    [identity] = [session.identity for session in proxy.engine.sessions._in_use.values()]
    await proxy.send(
        new_conversation(task="This session is being continued from a previous conversation. On."), headers
    )
    provider.intercept = when(lambda seen: True, lambda _: error_response(f"No {MARK} here."))
    await proxy.send(conversation, headers)
    for column in ("supplied", "compact"):
        await proxy.engine.store.set_session_field(identity, column, MARK)
    await proxy.engine.archive.flush()


async def test_nothing_is_ever_written_in_the_clear(proxies, provider, location):
    await use_every_feature(await proxies(store=location, store_key=FIRST, record=True), provider)
    assert b"compact" in on_disk(location)
    assert MARK.encode() not in on_disk(location)


async def test_a_store_is_encrypted_then_given_another_key_and_reads_the_same(proxies, provider, location, cli):
    async with proxies.running(store=location, record=True) as proxy:
        await use_every_feature(proxy, provider)

    async def read(key):
        shown = [
            await cli(name, "s", "--json", "--store", location, env={"ONWARD_STORE_KEY": key})
            for name in ("show", "export")
        ]
        return [(done.code, done.out) for done in shown]

    async def encrypt(key, *flags):
        return await cli("encrypt", "--store", location, *flags, env={"ONWARD_STORE_KEY": key})

    before = await read("")
    assert MARK.encode() in on_disk(location)
    assert MARK in before[0][1]
    assert "Encrypted" in (await encrypt(FIRST)).out
    assert MARK.encode() not in on_disk(location)
    assert "--old-key must be set" in (await encrypt(SECOND)).err
    assert "Encrypted" in (await encrypt(SECOND, "--old-key", FIRST)).out
    assert "already" in (await encrypt(SECOND, "--old-key", FIRST)).out
    assert await read(SECOND) == before


@pytest.mark.parametrize(
    ("has", "given", "words"),
    [(FIRST, SECOND, "a key other than"), (FIRST, None, "is encrypted"), (None, FIRST, "onward encrypt")],
    ids=["wrong", "missing", "needless"],
)
async def test_the_wrong_key_stops_the_start_and_changes_nothing(location, open_store, cli, has, given, words):
    await store_samples(store := await open_store(location, has and raw(has)))
    await store.close()
    flags = ("--upstream", "http://127.0.0.1:9", "--port", 0, "--store", location)
    done = await cli("serve", *flags, env={"ONWARD_STORE_KEY": given or ""})
    assert done.code == 2
    assert words in done.err
    await assert_holds_the_samples(await open_store(location, has and raw(has)))


async def test_an_old_store_is_not_migrated_only_to_be_refused(tmp_path, open_store):
    run_sql(path := str(tmp_path / "old.db"), Path(__file__).with_name("version_1.sqlite.sql").read_text("utf-8"))
    with pytest.raises(WrongKeyError):
        await open_store(path, raw(FIRST))
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)


async def test_a_text_cannot_be_read_in_another_row(location, open_store):
    store = await open_store(location, raw(FIRST))
    await store.commit_checkpoint(
        SESSION, await store.commit_checkpoint(SESSION, "", CHECKPOINT), replace(CHECKPOINT, id="next")
    )
    await store.write(
        [("UPDATE onward_checkpoints SET data = (SELECT data FROM onward_checkpoints WHERE id = ?)", [("next",)])]
    )
    assert await store.load_checkpoint(SESSION.key, "next")
    with pytest.raises(StoreError, match="damaged"):
        await store.load_checkpoint(SESSION.key, CHECKPOINT.id)


async def test_a_process_that_still_has_the_old_key_can_write_nothing(location, open_store):
    await store_samples(running := await open_store(location))
    await rekey(await open_store(location), Cipher(raw(FIRST)))
    with pytest.raises(StoreError, match="key has been changed"):
        await running.set_session_field(SESSION, "supplied", MARK)
    await assert_holds_the_samples(await open_store(location, raw(FIRST)))


KILLED = """
import os, sys
from onward.cli.main import main
from onward.store import rekeying
from onward.store.sql_store import SqlStore

async def die(*_):
    os.kill(os.getpid(), 9)

async def die_at_the_events(transaction, column, *ciphers):
    if column.table == "onward_events":
        await die()
    return await rekey_column(transaction, column, *ciphers)

rekey_column = rekeying._rekey_column
if sys.argv.pop(1) == "midway":
    rekeying._rekey_column = die_at_the_events
else:
    SqlStore.erase_rekey_remnants = die
main()
"""


@pytest.mark.parametrize(("moment", "key"), [("midway", None), ("before erasing", raw(FIRST))], ids=["midway", "late"])
async def test_a_kill_leaves_the_store_whole_under_one_key_and_a_second_run_finishes(
    location, open_store, cli, moment, key
):
    await store_samples(store := await open_store(location))
    await store.close()
    env = {"ONWARD_STORE_KEY": FIRST}
    words = ["encrypt", "--store", location]
    assert subprocess.run([sys.executable, "-c", KILLED, moment, *words], env=os.environ | env).returncode == -9
    await assert_holds_the_samples(store := await open_store(location, key))
    await store.close()
    assert (await cli(*words, env=env)).code == 0
    assert b"packrat" not in on_disk(location)


@pytest.mark.parametrize(
    "content",
    [f"\ufeff{FIRST}\r\n".encode(), FIRST.rstrip("=").encode("utf-16"), raw(FIRST)],
    ids=["BOM", "UTF-16", "raw"],
)
def test_a_key_may_be_in_a_file_as_people_save_one(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    assert load_settings({}, {"ONWARD_STORE_KEY": str(tmp_path / "key")}).store_key == raw(FIRST)


def test_a_key_with_a_slip_is_refused_and_not_quoted():
    with pytest.raises(SettingError, match="32 bytes") as raised:
        load_settings({}, {"ONWARD_STORE_KEY": FIRST[2:]})
    assert FIRST[2:20] not in str(raised.value)
