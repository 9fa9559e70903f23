import os
import socket

import httpx
import pytest

from tests.support.provider import MODEL
from tests.support.proxy import new_conversation


def statuses(done):
    return {check["check"]: check["status"] for check in done.json["checks"]}


async def test_doctor_says_which_window_each_model_gets_and_from_where(cli, provider):
    provider.models = [{"id": "stated", "context_length": 4096}, {"id": "mine"}, {"id": "gpt-4o"}, {"id": "odd"}]
    (cli.home / "onward.toml").write_text("[windows]\nmine = 9000\n")
    done = await cli("doctor", "--upstream", provider.url, "--config", "onward.toml", "--json")
    checks = ("settings", "store", "log", "search", "tokenizer", "upstream")
    assert done.code == 0
    assert statuses(done) == dict.fromkeys(checks, "ok")
    assert {model["model"]: (model["total"], model["source"]) for model in done.json["models"]} == {
        "stated": (4096, "model listing"),
        "mine": (9000, "settings"),
        "gpt-4o": (128_000, "bundled table"),
        "odd": (None, "unknown"),
    }
    assert not provider.seen
    assert [path.name for path in cli.home.iterdir()] == ["onward.toml"]


async def test_people_get_tables_in_which_a_models_name_is_only_text(cli, provider, onward):
    provider.models = [{"id": "[bold]\x1b[2J", "context_length": 4096}]
    done = await cli("doctor", "--upstream", provider.url, "--store", onward.store)
    assert "with 0 sessions" in done.out
    assert "[bold]\\x1b[2J" in done.out
    assert "4,096" in done.out


async def test_a_providers_key_goes_only_where_its_sdk_would_send_it(cli, provider):
    await cli("doctor", "--upstream", provider.url, "--model", MODEL, env={"OPENAI_API_KEY": "sk-mine"})
    assert provider.others
    assert not any("authorization" in seen.headers for seen in provider.others)
    done = await cli("doctor", env={"OPENAI_API_KEY": "sk-mine", "OPENAI_BASE_URL": provider.url})
    assert provider.others[-1].headers["authorization"] == "Bearer sk-mine"
    assert "sk-mine" not in done.out


async def test_an_upstream_that_does_not_listen_fails(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = await cli("doctor", "--upstream", f"http://127.0.0.1:{deaf.getsockname()[1]}", "--json")
    assert done.code == 1
    assert statuses(done)["upstream"] == "failed"


async def test_a_wrong_path_is_a_warning(cli, provider):
    done = await cli("doctor", "--upstream", provider.root + "/api", "--json")
    assert done.code == 0
    assert statuses(done)["upstream"] == "warning"


@pytest.mark.parametrize("store", ["junk", "junk/onward.db"])
async def test_a_store_that_cannot_be_used_fails_and_is_left_alone(cli, provider, store):
    (cli.home / "junk").write_text("not a database " * 100)
    done = await cli("doctor", "--upstream", provider.url, "--store", store, "--json")
    assert done.code == 1
    assert statuses(done)["store"] == "failed"
    assert os.listdir(cli.home) == ["junk"]
    assert (cli.home / "junk").read_text() == "not a database " * 100


async def test_a_bad_setting_fails_by_name(cli):
    done = await cli("doctor", env={"ONWARD_PROT": "1"})
    assert done.code == 1
    assert "ONWARD_PROT" in done.out


async def test_calls_that_were_only_relayed_get_a_header_a_metric_and_a_remedy(cli, provider, proxy):
    async def protection():
        await proxy.idle()
        await proxy.engine.write_buffer.flush()
        done = await cli("doctor", "--upstream", provider.url, "--store", proxy.engine.settings.store, "--json")
        assert done.code == 0
        return [(check["status"], check["detail"]) for check in done.json["checks"] if check["check"] == "protection"]

    async with httpx.AsyncClient(base_url=proxy.root) as http:
        protected = await proxy.send(new_conversation())
        other = await http.post("/v1/embeddings", json={"input": "Text."})
        assert "x-onward-warning" not in {*protected.headers, *other.headers}
        assert await protection() == [("ok", "1 of 1 recent call could be compacted if needed")]

        relayed = [
            await http.post("/v1/responses", json={"model": MODEL, "input": "Hello.", "conversation": "conv_1"}),
            await http.post("/v1/responses", json={"model": MODEL, "input": "Hello.", "conversation": "conv_2"}),
            await http.post("/v1/completions", json={"prompt": "Once"}),
        ]
        assert [answer.headers["x-onward-warning"] for answer in relayed] == ["unprotected"] * 3
        [conversations, completions] = await protection()
        assert 'onward_warnings_total{warning="unprotected"} 3.0' in (await http.get("/onward/metrics")).text
    assert conversations[0] == completions[0] == "warning"
    assert conversations[1].startswith("2 of 4 recent calls went to Responses with conversation")
    assert completions[1].endswith("Have the client use chat completions.")
