import base64
import json
import sys
import tomllib

import aiohttp
import pytest

from onward.launchers.hosted import CHATGPT_URL
from tests.support.onward import free_port
from tests.support.provider import Provider
from tests.support.proxy import new_conversation

CODEX_SETTINGS = """\
# My settings\r
model_provider = "mine"\r
\r
[model_providers.mine]\r
base_url = '{url}'  # the gateway\r
"""


def login(token):
    return {"authorization": f"Bearer sk-ant-oat01-{token}", "x-api-key": "", "x-claude-code-session-id": "mine"}


async def get(url, **headers):
    async with aiohttp.ClientSession() as http, http.get(url, headers=headers) as response:
        return response.status


def codex_url(user, name="mine"):
    return tomllib.loads(user.codex_file.read_text())["model_providers"][name]["base_url"]


async def test_one_service_takes_each_agents_key_only_to_its_own_provider(served, provider):
    async with Provider() as openai:
        served.write(served.codex_file, CODEX_SETTINGS.format(url=openai.url))
        originals = [file.read_bytes() for file in (served.claude_file, served.codex_file)]
        written = await served("setup", "claude", "--write", "--policy", "save")
        assert f"before: {provider.root}" in written.out and "Remote Control" in written.out
        assert served.claude.root not in written.out
        assert (await served("setup", "codex", "--write")).code == 0

        await served.claude.work(new_conversation(api="messages"), 1)
        await get(served.claude.root + "/no/api/says/whose", authorization="Bearer claude-key")
        await get(codex_url(served) + "/models", authorization="Bearer codex-key", **{"anthropic-version": "1"})
    assert [event["policy"] for event in await served.claude.events()] == ["save"]
    assert [seen.request.path for seen in provider.others if "claude-key" in str(seen.headers)] == [
        "/no/api/says/whose"
    ]
    assert [seen.request.path for seen in openai.others if "codex-key" in str(seen.headers)] == ["/v1/models"]
    assert "codex-key" not in str([seen.headers for seen in provider.others])
    assert "claude-key" not in str([seen.headers for seen in openai.others])

    await served.stop_service()
    assert (await served("service", "uninstall")).code == 0
    assert [file.read_bytes() for file in (served.claude_file, served.codex_file)] == originals
    assert not served.unit_file.exists() and not list(served.service_file.parent.iterdir())


async def test_a_session_outlasts_the_renewal_of_a_login_and_no_summary_is_asked_for(served, provider):
    await served("setup", "claude", "--write")
    conversation = new_conversation(40, api="messages")
    await served.claude.work_until(conversation, "compact", login("first"))
    [answer] = await served.claude.work(conversation, 1, login("second"))
    assert answer.action == "reuse"
    assert not provider.summaries


async def test_the_service_answers_no_request_without_its_token_or_a_route(served, provider):
    await served("setup", "claude", "--write")
    before = len(provider.others)
    assert await get(f"http://127.0.0.1:{served.port}/routes/claude/v1/models") == 401
    assert await get(f"http://127.0.0.1:{served.port}/onward/upstreams") == 401
    assert await get(served.claude.root.replace("claude", "other") + "/v1/models") == 404
    assert await get(served.claude.root.replace("/routes/claude", "/v1/models")) == 404
    assert len(provider.others) == before


async def test_nothing_is_written_while_the_proxy_is_down_and_undo_needs_no_proxy(user, provider):
    await user.install()
    done = await user("setup", "claude", "--write", "--upstream", provider.root)
    assert done.code == 1 and "does not answer" in done.err and not user.claude_file.exists()
    await user.start_service()
    for policy in ("fit", "save"):
        assert (await user("setup", "claude", "--write", "--upstream", provider.root, "--policy", policy)).code == 0
    await user.stop_service()
    user.service_file.write_text("not [valid")
    assert (await user("setup", "claude", "--undo")).code == 0
    assert not user.claude_file.exists()
    assert "nothing to undo" in (await user("setup", "claude", "--undo")).out


async def test_a_second_write_keeps_the_upstream_and_undo_keeps_later_edits(served, provider):
    target = served.home / "dotfiles.json"
    served.claude_file.rename(target)
    served.claude_file.symlink_to(target)
    target.chmod(0o640)
    await served("setup", "claude", "--write")
    served.write(target, json.loads(target.read_text()) | {"theme": "dark"})
    assert f"calls {provider.root} through" in (await served("setup", "claude", "--write", "--policy", "save")).out
    await served("setup", "claude", "--undo")
    assert json.loads(target.read_text()) == {
        "model": "opus",
        "env": {"ANTHROPIC_BASE_URL": provider.root},
        "theme": "dark",
    }
    assert served.claude_file.is_symlink() and target.stat().st_mode & 0o777 == 0o640


async def test_undo_leaves_a_base_url_that_the_user_has_since_chosen(served):
    await served("setup", "claude", "--write")
    served.write(served.claude_file, {"env": {"ANTHROPIC_BASE_URL": "https://new.test"}})
    assert "left as it is" in (await served("setup", "claude", "--undo")).err
    assert "https://new.test" in served.claude_file.read_text()


async def test_a_projects_settings_do_not_choose_the_upstream(served, provider, monkeypatch):
    project = served.home / "project"
    served.write(project / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "https://project.test"}})
    served.write(served.home / ".claude.json", {"projects": {str(project): {"hasTrustDialogAccepted": True}}})
    monkeypatch.chdir(project)
    assert f"calls {provider.root} through" in (await served("setup", "claude", "--write")).out


async def test_each_provider_of_codex_keeps_its_own_route(served):
    providers = '[model_providers.a]\nbase_url = "https://a.test"\n[model_providers.b]\nbase_url = "https://b.test"\n'
    served.write(served.codex_file, 'model_provider = "a"\n' + providers)
    await served("setup", "codex", "--write")
    served.write(served.codex_file, served.codex_file.read_text().replace('= "a"', '= "b"'))
    await served("setup", "codex", "--write")
    routes = tomllib.loads(served.service_file.read_text())["routes"]
    assert [routes[codex_url(served, name).rpartition("/")[2]]["upstream"] for name in "ab"] == [
        "https://a.test",
        "https://b.test",
    ]
    await served("setup", "codex", "--undo")
    assert served.codex_file.read_text() == 'model_provider = "b"\n' + providers


async def test_codex_reaches_chatgpt_or_the_api_by_the_credential_that_it_has_at_the_time(served, provider):
    served.write(served.home / ".codex/auth.json", {"tokens": {"access_token": "a"}})
    assert "subscription" in (await served("setup", "codex", "--write")).out
    text = served.service_file.read_text()
    assert tomllib.loads(text)["routes"]["codex"] == {
        "upstream": "https://api.openai.com/v1",
        "login_upstream": CHATGPT_URL,
    }
    text = text.replace("https://api.openai.com", provider.root).replace("https://chatgpt.com", provider.root)
    served.write(served.service_file, text)
    url = tomllib.loads(served.codex_file.read_text())["openai_base_url"]
    claims = base64.urlsafe_b64encode(json.dumps({"https://api.openai.com/auth": {"plan": "plus"}}).encode())
    provider.others.clear()
    await get(url + "/models", authorization=f"Bearer e30.{claims.decode().rstrip('=')}.signature")
    await get(url + "/models", authorization="Bearer sk-key")
    assert [seen.request.path for seen in provider.others] == ["/backend-api/codex/models", "/v1/models"]


@pytest.mark.parametrize(
    ("agent", "content", "cause"),
    [
        ("claude", {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:PORT"}}, "--upstream"),
        ("claude", {"env": {"HTTPS_PROXY": "http://127.0.0.1:9"}}, "NO_PROXY"),
        ("claude", {"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}}, "onward run claude"),
        ("claude", '{"env": ', "settings.json"),
        ("codex", 'model_provider = "ollama"', "onward run codex"),
        ("codex", 'profile = "p"\nprofiles.p.openai_base_url = "https://gateway.test"\n', "profile"),
    ],
)
async def test_a_set_up_that_would_not_work_is_refused_and_changes_nothing(served, agent, content, cause):
    file = served.claude_file if agent == "claude" else served.codex_file
    text = (content if isinstance(content, str) else json.dumps(content)).replace("PORT", str(served.port))
    served.write(file, text)
    done = await served("setup", agent, "--write")
    assert done.code and cause in done.err
    assert file.read_text() == text


async def test_a_proxy_that_was_started_by_hand_is_used_only_if_it_leads_to_the_agents_provider(
    user, proxies, provider
):
    proxy = await proxies(upstream=provider.root)
    port = proxy.root.rpartition(":")[2]
    user.write(user.claude_file, {"env": {"ANTHROPIC_BASE_URL": "https://other.test"}})
    assert "--upstream https://other.test" in (await user("setup", "claude", "--write", "--port", port)).err
    user.write(user.claude_file, {"env": {"ANTHROPIC_BASE_URL": provider.root}})
    [change] = (await user("setup", "claude", "--write", "--port", port, "--json")).json["changes"]
    assert (change["before"], change["after"]) == (provider.root, proxy.root)
    assert (await user("doctor", "--tokenizer", "estimate")).code == 0


async def test_printed_commands_name_the_provider_and_a_port_that_is_free(served, provider):
    await served("setup", "claude", "--write")
    [line] = (await served("setup", "claude", "--json", "--policy", "save")).json["serve"]
    assert f"--upstream {provider.root} " in line and "--policy save" in line
    port = free_port()
    served.write(served.claude_file, {"env": {"ANTHROPIC_BASE_URL": f"http://localhost:{port}"}})
    assert "--upstream URL" in (await served("setup", "claude", "--port", port)).err


async def test_doctor_checks_the_service_and_each_agent(served, monkeypatch):
    await served("setup", "claude", "--write")
    monkeypatch.setenv("OPENAI_API_BASE", f"http://127.0.0.1:{free_port()}/v1")
    done = await served("doctor", "--json", "--model", "scripted")
    assert [model["model"] for model in done.json["models"]] == ["scripted"]
    checks = {check["check"]: check for check in done.json["checks"]}
    assert done.code == 0 and checks["upstream"]["status"] == "ok"
    assert "uses the service" in checks["claude"]["detail"] and "codex --write" in checks["codex"]["detail"]
    await served.stop_service()
    done = await served("doctor")
    assert done.code == 1 and "not running" in done.out


FAKE_CLAUDE = """\
import json, sys, urllib.request
url = json.load(open(sys.argv[2]))["env"]["ANTHROPIC_BASE_URL"]
body = {"model": "scripted", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
urllib.request.urlopen(urllib.request.Request(url + "/v1/messages", json.dumps(body).encode())).read()
"""


def install_claude(user):
    program = user.home.parent / "bin/claude"
    program.write_text(f"#!{sys.executable}\n{FAKE_CLAUDE}")
    program.chmod(0o755)


async def test_run_goes_around_the_service_with_its_settings_and_counts_each_call_once(served, cli, provider):
    install_claude(served)
    await served("setup", "claude", "--write", "--policy", "save")
    done = await cli("run", "claude")
    assert done.code == 0 and "Policy save" in done.err and "1 call" in done.err
    assert len(await served.claude.events()) == len(provider.calls) == 1


async def test_run_reuses_any_other_running_onward(user, cli, proxy, provider):
    install_claude(user)
    user.write(user.claude_file, {"env": {"ANTHROPIC_BASE_URL": proxy.root}})
    done = await cli("run", "--store", proxy.engine.settings.store, "claude")
    assert done.code == 0 and f"already running at {proxy.root}" in done.err
    assert len(await proxy.events()) == len(provider.calls) == 1
