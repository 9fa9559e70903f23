"""A store that an earlier release wrote opens, and gives the views that the release gave, byte for byte.

Each folder of releases/ is named for a version or a commit, and was made by record_release.py.
Only histories that the release answered are sent, so a later one is free to plan new checkpoints in its own way.
"""

import contextlib
import json
import lzma
import re
import sqlite3
from pathlib import Path

import pytest

from onward.store.backends.base import load_migrations
from onward.store.encryption import generate_key
from tests.support.client import post
from tests.support.postgres import running_server
from tests.support.proxy import answer_summaries_with, error_response
from tests.support.rules import OrderingRules

RELEASES = Path(__file__).with_name("releases")
CENTURY_DAYS = 36_500  # so that the recorded sessions never expire


def in_postgres(file):
    """The same rows, in the tables that the release made there."""
    url = running_server().new_database()
    with contextlib.closing(sqlite3.connect(file)) as database:
        [(version,)] = database.execute("PRAGMA user_version")
        script = [*load_migrations("postgres")[:version], f"UPDATE onward_schema SET version = {version};"]
        for (table,) in database.execute(
            "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE onward%' ORDER BY rowid"
        ):
            columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})") if column[1] != "number"]
            values = " || ', ' || ".join(f"quote({name})" for name in columns)
            rows = database.execute(f"SELECT {values} FROM {table}")
            script += [f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({row});" for (row,) in rows]
    running_server().sql(url, "\n".join(script))
    return url


@pytest.mark.parametrize(
    ("api", "database", "is_encrypted"),
    [
        ("chat", "sqlite", False),
        ("responses", "sqlite", True),
        ("messages", "sqlite", False),
        ("chat", "postgres", True),
    ],
)
@pytest.mark.parametrize("release", ["55eb580", "89cb3f5", "19d477e", "aa09e28", "0.2.0"])  # formats 1, 2, 2, 3, 3
async def test_an_answered_history_gets_the_same_view(provider, proxies, cli, release, api, database, is_encrypted):
    recording = json.loads(lzma.decompress((RELEASES / release / "calls.json.xz").read_bytes()))
    calls = [call for call in recording["calls"] if call["dialect"] == api]
    actions = {action for call in calls for action in re.findall(r"\w+", call["action"])}
    assert actions >= {"pass", "reuse", "prune", "compact", "clip", "evict", "recall"}
    if api == "messages":
        pruned = next(call for call in calls if call["action"] == "prune")
        assert pruned["forwarded"].count('"signature"') < pruned["sent"].count('"signature"')
        assert "cache_control" in pruned["forwarded"]
    assert any("<onward_summary>" in call["forwarded"] for call in calls)

    store = cli.home / "released.db"
    key = generate_key() if is_encrypted else None
    with contextlib.closing(sqlite3.connect(store)) as file:
        file.execute("PRAGMA synchronous = OFF")
        file.executescript(lzma.decompress((RELEASES / release / "store.sql.xz").read_bytes()).decode())
    store = in_postgres(store) if database == "postgres" else store
    if key:
        assert (await cli("encrypt", "--store", store, env={"ONWARD_STORE_KEY": key})).code == 0
    provider.rules = OrderingRules(alternation=False)  # one conversation opens with a greeting
    provider.window = recording["settings"]["context_window"]
    provider.intercept = answer_summaries_with(lambda _: error_response("A summary can only come from the store."))
    proxy = await proxies(store=str(store), store_key=key, retention_days=CENTURY_DAYS, **recording["settings"])

    for number, call in enumerate(calls):
        answer = await post(proxy.root, api, call["sent"].encode(), call["headers"], call["key"])
        assert answer.ok, answer.raw
        assert "x-onward-warning" not in answer.headers
        assert provider.calls[-1].raw == call["forwarded"].encode(), f"call {number}, once {call['action']}"
