import json

import pytest
from aiohttp import web

from onward.cli.main import build_parser
from onward.settings import load_settings
from tests.support.conversation import Conversation
from tests.support.samples import prose

TASK = "Fix the \x1b[31mbuild."
STEPS = 30
REPLAY = ("replay", "saved.json", "--context-window", 8000)


def save(cli, api="chat", **extra):
    (cli.home / "saved.json").write_text(json.dumps(Conversation(api).user(TASK).work(STEPS).body(**extra)))


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_only_summary_calls_reach_a_given_upstream(cli, provider, api):
    save(cli, api, stream=True)
    done = await cli(*REPLAY, "--upstream", provider.url, "--json", env={"ONWARD_SUMMARY_API_KEY": "sk-mine"})
    report = done.json
    assert (done.code, report["dialect"], len(report["calls"])) == (0, api, STEPS + 1)
    assert max(call["view_tokens"] for call in report["calls"]) < 8000 < report["calls"][-1]["history_tokens"]
    assert not provider.calls
    assert not provider.faults
    assert report["totals"]["summaries"]
    assert all("sk-mine" in str(seen.headers) for seen in provider.summaries)
    assert TASK in report["handoffs"][-1]["text"]
    assert "<onward_summary>" in report["handoffs"][-1]["text"]
    without_summaries = (await cli(*REPLAY, "--json")).json
    assert report["costs"]["tokens"]["fit"] > without_summaries["costs"]["tokens"]["fit"]


async def test_without_the_flag_no_configured_upstream_or_store_is_touched(cli, provider):
    save(cli)
    upstreams = ("ONWARD_UPSTREAM", "ONWARD_ANTHROPIC_UPSTREAM", "ONWARD_SUMMARY_UPSTREAM", "OPENAI_BASE_URL")
    done = await cli(*REPLAY, env=dict.fromkeys(upstreams, provider.url) | {"TMPDIR": str(cli.home)})
    assert (done.code, done.err) == (0, "")
    assert "compact" in done.out
    assert "With --policy fit" in done.out
    assert "Fix the \\x1b[31mbuild." in done.out
    assert not provider.seen
    assert not provider.others
    assert [path.name for path in cli.home.iterdir()] == ["saved.json"]


async def test_a_saved_history_past_the_window_is_not_priced_as_if_it_had_been_sent(cli):
    save(cli)
    report = (await cli(*REPLAY, "--json")).json
    assert report["costs"]["tokens"]["paid"] is None
    assert "savings" not in report
    assert "no saving is claimed" in (await cli(*REPLAY)).out


async def test_a_key_for_another_upstream_stays_behind_and_the_failure_is_told(cli, provider):
    async def refuse(_):
        return web.json_response({"error": {"message": "Incorrect API key provided."}}, status=401)

    save(cli)
    provider.intercept = refuse
    env = {"ONWARD_UPSTREAM": provider.root + "/other", "ONWARD_API_KEY": "sk-a", "ONWARD_SUMMARY_API_KEY": "sk-b"}
    done = await cli(*REPLAY, "--upstream", provider.url, env=env)
    assert done.code == 1
    assert "A summary failed: auth" in done.err
    assert provider.seen
    assert not any("authorization" in seen.headers for seen in provider.seen + provider.others)


async def test_the_window_comes_from_the_model_or_is_asked_for(cli):
    save(cli)
    unknown = await cli("replay", "saved.json")
    assert unknown.code == 2
    assert "--context-window" in unknown.err
    assert (await cli("replay", "saved.json", "--model", "gpt-4o", "--json")).json["window"] == 128_000


async def test_a_view_that_cannot_fit_is_a_failure(cli):
    (cli.home / "saved.json").write_text(json.dumps([{"role": "user", "content": prose(20_000, "long")}]))
    done = await cli(*REPLAY)
    assert done.code == 1
    assert "1 call would not fit" in done.err


async def test_an_unknown_id_is_named(cli):
    done = await cli("replay", "zzzzzzzz")
    assert done.code == 1
    assert "no session ID contains" in done.err


@pytest.mark.parametrize(
    ("api", "key", "command"),
    [("messages", "messages", "run --upstream anthropic"), ("gemini", "contents", "serve --upstream gemini")],
)
async def test_a_bare_array_leads_to_the_command_for_its_api(cli, api, key, command):
    (cli.home / "saved.json").write_text(json.dumps(Conversation(api).user(TASK).work(3).body()[key]))
    assert f"Next: onward {command}" in (await cli(*REPLAY)).out


async def test_a_missing_file_is_named(cli):
    done = await cli(*REPLAY)
    assert (done.code, done.err) == (2, "onward: Cannot replay saved.json: No such file or directory.\n")


async def test_the_command_that_is_suggested_for_converse_is_one_that_onward_accepts(cli):
    save(cli, "converse")
    variable, _, *arguments = (await cli(*REPLAY)).out.rpartition("Next: ")[2].split()
    name, value = variable.split("=")
    assert build_parser().parse_args(arguments).command[-1] == "YOUR_COMMAND"
    assert load_settings({}, {name: value}).aws_sign
