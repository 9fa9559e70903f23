"""The service among other proxies, hand-made set-ups and edited files."""

import json
import tomllib

import pytest

from onward.launchers.hosted import CHATGPT_URL
from tests.service.test_setup import get, install_claude
from tests.support.onward import free_port
from tests.support.provider import Provider


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


async def test_another_proxy_on_the_services_port_gets_no_key_and_is_not_taken_for_the_service(served, proxies):
    await served("setup", "claude", "--write")
    await served.stop_service()
    async with Provider() as other:
        await proxies(upstream=other.url, port=served.port)
        assert await get(served.claude.root + "/v1/models", authorization="Bearer claude-key") == 401
        for command in (["service", "status"], ["service", "install"], ["doctor"], ["status"]):
            done = await served(*command)
            assert "other settings has its port" in done.out + done.err
            assert done.code == (command != ["status"])
        assert "nothing was changed" in (await served("setup", "claude", "--write", "--policy", "save")).err
    assert not other.others and "save" not in served.service_file.read_text()


async def test_the_service_does_not_move_to_another_proxys_port(served, proxy):
    before = served.service_file.read_text()
    assert "Choose another" in (await served("service", "install", "--port", proxy.root.rpartition(":")[2])).err
    assert served.service_file.read_text() == before


async def test_an_open_session_keeps_its_provider_when_the_agent_is_set_up_for_another(served, provider):
    await served("setup", "claude", "--write")
    open_session = served.claude.root
    assert "already points" in (await served("setup", "claude", "--write")).out
    async with Provider() as gateway:
        await served("setup", "claude", "--write", "--upstream", gateway.root)
        await get(open_session + "/v1/models", authorization="Bearer first-key")
        await get(served.claude.root + "/v1/models", authorization="Bearer second-key")
    assert [seen.headers["authorization"] for seen in gateway.others] == ["Bearer second-key"]
    assert (await served("doctor")).code == 1
    await served("setup", "claude", "--write", "--upstream", provider.root)
    assert served.claude.root == open_session
    assert (await served("doctor")).code == 0


@pytest.mark.parametrize("path", ["", "/with-token/0a/routes/claude"])
async def test_a_hand_made_base_url_that_the_service_would_refuse_is_pointed_out(served, provider, path):
    served.write(served.claude_file, {"env": {"ANTHROPIC_BASE_URL": f"http://localhost:{served.port}{path}"}})
    doctor = await served("doctor")
    assert doctor.code == 1 and "--write --upstream URL" in doctor.out
    assert "its calls fail" in (await served.install()).err
    assert "--upstream" in (await served("run", "claude")).err
    assert (await served("setup", "claude", "--write", "--upstream", provider.root)).code == 0
    assert "still has a base URL" in (await served("service", "uninstall")).err


async def test_a_former_services_url_is_never_recorded_as_the_provider(served, monkeypatch):
    served.claude_file.unlink()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{free_port()}/with-token/0a/routes/claude")
    assert "--upstream URL" in (await served("setup", "claude", "--write")).err


async def test_an_undo_inside_the_agents_session_is_reported_as_done(served, monkeypatch, provider):
    served.claude_file.unlink()
    await served("setup", "claude", "--write", "--upstream", provider.root)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", served.claude.root)
    assert not (await served("setup", "claude", "--undo")).err
    assert (await served("service", "status", "--json")).json["agents"][0]["connection"] == "direct"


async def test_a_port_that_was_changed_by_hand_in_both_files_is_still_undone(served):
    original = json.loads(served.claude_file.read_text())
    await served("setup", "claude", "--write")
    port = str(free_port())
    edit(served.service_file, f"port = {served.port}", f"port = {port}")
    edit(served.claude_file, f":{served.port}/", f":{port}/")
    await served("service", "uninstall")
    assert json.loads(served.claude_file.read_text()) == original


async def test_a_route_keeps_its_login_upstream_after_an_edited_port_or_deleted_settings(served):
    served.write(served.home / ".codex/auth.json", {"tokens": {"access_token": "a"}})
    await served("setup", "codex", "--write", "--policy", "save")
    route = {"upstream": "https://api.openai.com/v1", "login_upstream": CHATGPT_URL}

    await served.stop_service()
    edit(served.service_file, f"port = {served.port}", f"port = {free_port()}")
    await served.start_service()
    assert (await served("setup", "codex", "--write")).code == 0
    assert tomllib.loads(served.service_file.read_text())["routes"] == {"codex": route | {"policy": "save"}}

    await served.stop_service()
    served.service_file.unlink()
    assert "onward setup codex --write" in (await served.install()).err
    await served.start_service()
    assert (await served("setup", "codex", "--write")).code == 0
    assert tomllib.loads(served.service_file.read_text())["routes"] == {"codex": route}


async def test_agents_follow_a_new_port_without_a_working_manager_and_past_a_damaged_file(served):
    served.write(served.codex_file, 'openai_base_url = "https://gateway.test"\n')
    await served("setup", "codex", "--write")
    await served("setup", "claude", "--write")
    served.write(served.codex_file, "[damaged")
    (served.home.parent / "bin/systemctl").unlink()
    (served.home.parent / "bin/systemctl").symlink_to("/bin/false")
    port = free_port()
    done = await served("service", "install", "--port", port)
    assert "config.toml" in done.err and "To start it yourself" in done.err
    assert f":{port}/" in served.claude.root


async def test_a_service_with_its_store_in_memory_can_be_set_up(user, provider):
    await user.install("--store", ":memory:")
    await user.start_service()
    assert (await user("setup", "claude", "--write", "--upstream", provider.root)).code == 0


async def test_damaged_settings_of_the_service_do_not_stop_a_run_that_has_no_use_for_them(user, cli, provider):
    install_claude(user)
    user.write(user.service_file, "not [valid")
    user.write(user.claude_file, {"env": {"ANTHROPIC_BASE_URL": provider.root}})
    assert (await cli("run", "--tokenizer", "estimate", "claude")).code == 0


@pytest.mark.parametrize("section", ['[routes.claude]\nupstream = "openai"', "[environment]"])
async def test_a_setting_at_the_end_of_the_file_is_refused_with_advice(user, section):
    user.write(user.service_file, f'{section}\nsummary_model = "small"\n')
    assert "above the first [section]" in (await user("service", "install")).err


@pytest.mark.parametrize(
    "addition",
    ['[summary]\nmodel = "small"', '[routes.app]\nupstream = "groq"', '[environment]\nAWS_PROFILE = "a"', "# A note."],
)
async def test_uninstall_keeps_whatever_was_added_to_the_settings(user, addition):
    await user.install()
    user.write(user.service_file, user.service_file.read_text().partition("[environment]")[0] + addition)
    await user("service", "uninstall")
    assert addition in user.service_file.with_name("service.old-1.toml").read_text()


async def test_a_new_http_proxy_replaces_the_former_one_in_either_case(user, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    assert "https_proxy" in (await user.install()).out
    monkeypatch.delenv("https_proxy")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:10")
    await user.install()
    variables = tomllib.loads(user.service_file.read_text())["environment"]
    assert "https_proxy" not in variables and variables["HTTPS_PROXY"] == "http://127.0.0.1:10"
