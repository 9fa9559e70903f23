"""`--store :memory:`."""

import sys

import httpx
import pytest

from tests.store.samples import store_samples
from tests.store.test_sql_store import assert_holds_the_samples
from tests.support.client import send
from tests.support.proxy import COMPACT_NOW, new_conversation


async def test_a_store_in_memory_holds_every_kind_of_record(open_store):
    await store_samples(store := await open_store(":memory:"))
    await assert_holds_the_samples(store)
    async with store.database.claim("job") as first, store.database.claim("job") as second:
        assert (first, second) == (True, False)


async def test_a_session_is_compacted_shown_and_forgotten_with_no_file(start_onward, cli, provider):
    onward = await start_onward(
        "--context-window", provider.window, store=":MEMORY:", env=cli.env | {"ONWARD_ADMIN_TOKEN": "admin"}
    )
    assert (await send(onward.root, new_conversation(12), COMPACT_NOW | {"x-session-id": "s"})).action == "compact"
    async with httpx.AsyncClient(
        base_url=f"{onward.root}/onward/sessions", headers={"x-onward-token": "admin"}
    ) as http:
        assert "SUMMARY-" in (await http.get("s/export")).text
        assert (await http.delete("s")).status_code == 204
    await onward.stop()
    assert [path.name for folder in (onward.directory, cli.home) for path in folder.rglob("*")] == ["onward.log"]


async def test_run_leaves_no_file_either(cli, provider):
    done = await cli("run", "--upstream", provider.url, "--store", ":memory:", "--", sys.executable, "-c", "")
    assert done.code == 0
    assert "Log:" not in done.err
    assert not list(cli.home.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"), [(("serve", "--workers", 2), "Workers cannot share"), (("sessions",), "is in memory")]
)
async def test_what_needs_another_process_is_refused(cli, words, cause):
    done = await cli(*words, "--store", ":memory:")
    assert done.code
    assert cause in done.err
    assert not list(cli.home.iterdir())


async def test_a_word_that_means_no_store_gets_a_warning_before_it_becomes_a_file(start_onward):
    onward = await start_onward(store="None")
    await onward.restart()
    assert onward.log.count("use --store :memory:") == 1
