"""A store that an earlier release wrote opens, and gives the views that the release gave, byte for byte.

Each folder of releases/ is named for a commit and was made by record_release.py. Only histories that the release
answered are sent, so a later one is free to plan new checkpoints in its own way.
"""

import contextlib
import json
import lzma
import re
import sqlite3
from pathlib import Path

import pytest

from tests.support.client import post
from tests.support.rig import refusal, summaries_get
from tests.support.wire import DIALECTS

RELEASES = Path(__file__).with_name("releases")
CENTURY_DAYS = 36_500  # so that the recorded sessions never expire


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("release", ["55eb580", "89cb3f5"])  # formats 1 and 2
async def test_an_answered_history_gets_the_same_view(provider, proxies, tmp_path, release, dialect):
    recording = json.loads(lzma.decompress((RELEASES / release / "calls.json.xz").read_bytes()))
    calls = [call for call in recording["calls"] if call["dialect"] == dialect]
    actions = {action for call in calls for action in re.findall(r"\w+", call["action"])}
    assert actions >= {"pass", "reuse", "prune", "compact", "clip", "evict", "recall"}
    if dialect == "messages":
        pruned = next(call for call in calls if call["action"] == "prune")
        assert pruned["forwarded"].count('"signature"') < pruned["sent"].count('"signature"')
        assert "cache_control" in pruned["forwarded"]
    assert any("<onward_summary>" in call["forwarded"] for call in calls)

    store = tmp_path / "released.db"
    with contextlib.closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.executescript(lzma.decompress((RELEASES / release / "store.sql.xz").read_bytes()).decode())
    provider.window = recording["settings"]["context_window"]
    provider.intercept = summaries_get(lambda _: refusal("A summary can only come from the store."))
    proxy = await proxies(store=str(store), retention_days=CENTURY_DAYS, **recording["settings"])

    for number, call in enumerate(calls):
        answer = await post(proxy.root, dialect, call["sent"].encode(), call["headers"], call["key"])
        assert answer.ok, answer.raw
        assert "x-onward-warning" not in answer.headers
        assert provider.calls[-1].raw == call["forwarded"].encode(), f"call {number}, once {call['action']}"
