import json
import time

import pytest

from onward.core.records import SessionIdentity
from onward.store.backends.factory import create_database
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.sql_store import SqlStore
from tests.cli.command import finish
from tests.support.postgres import running_server


async def record_two_sessions(location):
    store = SqlStore(create_database(location))
    await store.open()
    for name, view_tokens in (("older", 41_000), ("newer", 212_000)):
        sizes = {"view_tokens": view_tokens, "history_tokens": 212_000, "budget": 967_000}
        call = Event(EventKind.CALL, time.time(), outcome="ok", policy="save", role="main", **sizes)
        await store.write_batch({SessionIdentity("scope", name): PendingWrites(1, events=[call])})
    await store.close()


@pytest.fixture(params=["sqlite", "postgres"])
async def location(request, cli, proxies):
    """A store that a running proxy serves."""
    store = running_server().new_database() if request.param == "postgres" else str(cli.home / "onward.db")
    await proxies(store=store)
    return store


async def test_the_line_says_that_the_proxy_is_down_as_soon_as_it_is_killed(cli, onward):
    await record_two_sessions(str(onward.store))
    assert not (await cli("status", "--json", "--store", onward.store)).json["proxy_down"]
    await onward.kill()
    line = (await cli("status", "--store", onward.store)).out
    assert line == "onward save: the proxy is not running; the last call sent 212k tokens (limit 967k)\n"


async def test_the_line_is_about_the_named_session_or_else_the_latest(cli, location):
    await record_two_sessions(location)
    assert (await cli("status", "--store", location)).out == "onward save: sent 212k tokens (limit 967k)\n"
    assert (
        await cli("status", "older", "--store", location)
    ).out == "onward save: sent 41k of 212k tokens (limit 967k)\n"
    assert (await cli("status", "older", "--json", "--store", location)).json["view_tokens"] == 41_000


async def test_json_on_standard_input_names_the_session(cli):
    await record_two_sessions(str(cli.home / "onward.db"))
    (cli.home / "input").write_text(json.dumps({"session_id": "older"}))
    with open(cli.home / "input") as stdin:
        done = await finish(cli.start("status", "--store", "onward.db", stdin=stdin))
    assert "41k of 212k" in done.out


@pytest.mark.parametrize("store", ["absent.db", "junk.db", "."])
async def test_a_store_that_cannot_be_read_gives_a_quiet_line_and_is_left_alone(cli, store):
    (cli.home / "junk.db").write_text("not a database " * 100)
    done = await cli("status", "--store", store)
    assert (done.code, done.out, done.err) == (0, "onward: the proxy is not running; no calls yet\n", "")
    assert [path.name for path in cli.home.iterdir()] == ["junk.db"]


async def test_the_line_counts_the_prunes_and_compactions_of_its_own_session(cli, location):
    store = SqlStore(create_database(location))
    await store.open()
    for name, actions in (("other", ["compact"]), ("mine", ["prune", "reuse", "prune,compact", "reuse"])):
        fields = {"outcome": "ok", "role": "main", "policy": "fit", "model": "compact-prune", "view_tokens": 900}
        calls = [Event(EventKind.CALL, time.time(), action=action, history_tokens=4200, **fields) for action in actions]
        await store.write_batch({SessionIdentity("scope", name): PendingWrites(len(calls), events=calls)})
    await store.close()
    line = (await cli("status", "mine", "--store", location)).out
    assert line == "onward fit: sent 900 of 4,200 tokens, 2 prunes, 1 compaction\n"
    status = (await cli("status", "mine", "--json", "--store", location)).json
    assert (status["prunes"], status["compactions"]) == (2, 1)
