"""What reaches the disk under the default settings, and what leaves it."""

import contextlib
import sqlite3
import time
from pathlib import Path

import pytest

from tests.inspector.own_site import running
from tests.support.conversation import Conversation
from tests.support.proxy import COMPACT_NOW, error_response, new_conversation, query_rows, when

NAMED = {"x-session-id": "work"}
PRIVATE = "My diary says that the walrus is purple."


def on_disk(store):
    store = Path(store)
    return b"".join(file.read_bytes() for file in store.parent.glob(f"{store.name}*") if file.is_file())


@pytest.mark.parametrize("is_refused", [False, True], ids=["answered", "quoted in an error"])
async def test_a_chat_that_is_never_compacted_leaves_no_text_and_can_still_be_found(provider, tmp_path, is_refused):
    provider.intercept = when(lambda _: is_refused, lambda _: error_response(f"Flagged: {PRIVATE}"))
    async with running(provider, tmp_path) as site:
        await site.call("work", Conversation().user(PRIVATE))
        [session] = (await site.get("sessions?q=walrus"))["sessions"]
        assert session["title"] == session["task"] == PRIVATE
        [event] = (await site.get("sessions/work/events"))["events"]
        assert (PRIVATE in event["message"]) is is_refused
        assert b"walrus" not in on_disk(tmp_path / "onward.db")
    assert b"walrus" not in on_disk(tmp_path / "onward.db")


async def test_after_a_restart_a_session_is_found_by_what_its_handoff_holds(provider, tmp_path):
    async with running(provider, tmp_path) as site:
        conversation = new_conversation(12, PRIVATE)
        await site.call("work", conversation, x_onward_compact="now")
        await site.call("work", conversation.assistant("Done.").user("The heron is teal."))
    assert b"heron" not in on_disk(tmp_path / "onward.db")
    async with running(provider, tmp_path) as site:
        [session] = (await site.get("sessions?q=walrus"))["sessions"]
        assert session["title"] == session["task"] == PRIVATE


async def test_expiry_erases_the_text_from_the_file_and_its_log(proxy):
    await proxy.send(new_conversation(12, PRIVATE), NAMED | COMPACT_NOW)
    await proxy.engine.archive.flush()
    assert b"walrus" in on_disk(proxy.engine.settings.store)
    await proxy.engine.store.expire(time.time() + 1)
    assert b"walrus" not in on_disk(proxy.engine.settings.store)


async def test_supplied_state_is_acknowledged_only_after_a_flush_to_the_disk(provider, tmp_path):
    async with running(provider, tmp_path) as site:
        await site.call("work")
        await site.server.engine.archive.flush()
        database = site.server.engine.store.database
        statements = []
        await database._connections.writer.set_trace_callback(statements.append)
        answer = await site.ask("PUT", "sessions/work/state", {"x-onward-token": "the-admin-token"}, data=PRIVATE)
        assert answer.status == 204
        order = [sql.strip("; ") for sql in statements if "PRAGMA" in sql or sql == "COMMIT"]
        assert order[:2] == ["COMMIT", "PRAGMA synchronous = FULL"]
        assert order[-1] == "PRAGMA synchronous = NORMAL"
        with contextlib.closing(sqlite3.connect(tmp_path / "onward.db")) as other:
            assert "walrus" in other.execute("SELECT supplied FROM onward_sessions").fetchone()[0]


@pytest.mark.parametrize("how", ["forgotten by the command", "expired"])
async def test_under_record_the_first_call_after_a_deletion_is_stored_whole(proxies, cli, monkeypatch, how):
    proxy = await proxies(record=True)
    conversation = new_conversation(3)
    store = proxy.engine.settings.store
    await proxy.send(conversation, NAMED)
    await proxy.engine.archive.flush()
    if how == "expired":
        later = time.time() + 31 * 86400
        await proxy.engine.store.expire(later)
        monkeypatch.setattr(time, "time", lambda: later)
    else:
        assert (await cli("forget", "work", "--store", store)).code == 0
    await proxy.send(conversation.work(1), NAMED)
    await proxy.engine.archive.flush()
    assert query_rows(store, "SELECT count(*) FROM onward_links") == [(len(conversation.turns),)]
    assert query_rows(store, "SELECT count(*) FROM onward_messages") == [(len(conversation.turns) + 1,)]
