"""Finding each agent's upstreams, and pointing the agent at Onward."""

import json
import sys
from pathlib import Path

import httpx
import pytest

from onward.cli.main import AGENTS
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import LaunchEnv
from onward.launchers.hosted import CHATGPT_URL
from onward.launchers.relays import plan_relays
from onward.settings import load_settings
from tests.support.onward import wait_until

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
MINE = "http://127.0.0.1:9/v1"
ONWARD = "http://127.0.0.1:1/v1"
CLAUDE_SETTINGS = {"env": {"ANTHROPIC_BASE_URL": MINE, "ANTHROPIC_AUTH_TOKEN": "k"}}
KEYRING = 'cli_auth_credentials_store = "keyring"'
LOGIN = {".codex/auth.json": {"tokens": {"a": 1}}}
CODEX_PROFILE = f'[profiles.p]\nmodel_provider = "m"\n[model_providers.m]\nbase_url = "{MINE}"'


@pytest.fixture
def make_env(tmp_path):
    def make(files=(), environment=(), arguments=""):
        (tmp_path / "work").mkdir(exist_ok=True)
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text("\ufeff" + text, newline="\r\n")
        return LaunchEnv(arguments.split(), dict(environment), tmp_path, tmp_path / "work", tmp_path)

    return make


def test_the_command_line_names_every_launcher():
    assert tuple(LAUNCHERS) == AGENTS


@pytest.mark.parametrize(
    ("agent", "files", "environment", "arguments", "expected"),
    [
        ("claude", {}, {}, "", {ANTHROPIC: True}),
        ("claude", {}, {"ANTHROPIC_API_KEY": "k", "OPENAI_BASE_URL": MINE}, "", {ANTHROPIC: False}),
        ("claude", {}, {"CLAUDE_CODE_OAUTH_TOKEN": "t"}, "", {ANTHROPIC: True}),
        ("claude", {".claude.json": {"primaryApiKey": "k"}}, {}, "", {ANTHROPIC: False}),
        ("claude", {".claude/settings.json": CLAUDE_SETTINGS}, {"ANTHROPIC_BASE_URL": ONWARD}, "", {MINE: False}),
        ("claude", {"work/.claude/settings.json": CLAUDE_SETTINGS}, {}, "-p --setting-sources user", {ANTHROPIC: True}),
        ("claude", {".git/HEAD": "", ".claude/settings.local.json": CLAUDE_SETTINGS}, {}, "-p Go", {MINE: False}),
        ("qwen", {".qwen/.env": f"OPENAI_BASE_URL={MINE}", "work/.env": "DEBUG=1"}, {}, "", {MINE: False}),
        ("claude", {"work/.claude/settings.json": CLAUDE_SETTINGS}, {}, "-p Go", {MINE: False}),
        ("codex", {".codex/auth.json": {"tokens": {"a": 1}}}, {"OPENAI_API_KEY": "k"}, "", {CHATGPT_URL: True}),
        ("codex", {".codex/auth.json": {"OPENAI_API_KEY": "k"}}, {}, "", {OPENAI: False}),
        ("codex", {}, {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": MINE}, "", {MINE: False}),
        ("codex", {".codex/auth.json": {"tokens": {"a": 1}}}, {"OPENAI_BASE_URL": MINE}, "", {CHATGPT_URL: True}),
        ("codex", {".codex/config.toml": CODEX_PROFILE}, {}, "exec -p p", {MINE: False}),
        ("codex", {".codex/config.toml": CODEX_PROFILE}, {}, "-c model_provider=m", {MINE: False}),
        (
            "opencode",
            {},
            {"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k"},
            "",
            {OPENAI: False, f"{ANTHROPIC}/v1": False},
        ),
        (
            "opencode",
            {"work/opencode.jsonc": '{"provider": {"m": {"options": {"baseURL": "{env:URL}"},}} // mine\n}'},
            {"URL": MINE},
            "",
            {MINE: False},
        ),
        ("aider", {"work/.env": f"OPENAI_API_BASE={MINE}"}, {"OPENAI_API_BASE": ONWARD}, "", {MINE: False}),
        ("aider", {".aider.conf.yml": "api-key:\n- anthropic=k"}, {}, "", {ANTHROPIC: False}),
        ("aider", {}, {"OPENAI_API_KEY": "k"}, f"--openai-api-base {MINE}", {MINE: False}),
        ("qwen", {".qwen/.env": f"OPENAI_BASE_URL={MINE}"}, {}, "", {MINE: False}),
        ("qwen", {".qwen/settings.json": {"modelProviders": {"openai": [{"baseUrl": MINE}]}}}, {}, "", {MINE: False}),
        *(
            ("claude", {}, {f"CLAUDE_CODE_USE_{cloud}": "1", **variables}, "", {url: False})
            for cloud, variables, url in (
                ("BEDROCK", {"AWS_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
                ("MANTLE", {"AWS_DEFAULT_REGION": "us-east-1"}, "https://bedrock-mantle.us-east-1.api.aws/anthropic"),
                ("VERTEX", {"CLOUD_ML_REGION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
                ("VERTEX", {"CLOUD_ML_REGION": "global"}, "https://aiplatform.googleapis.com/v1"),
                ("FOUNDRY", {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}, "https://r.services.ai.azure.com/anthropic"),
            )
        ),
        ("gemini", {}, {"GEMINI_API_KEY": "k"}, "", {"https://generativelanguage.googleapis.com": False}),
        (
            "gemini",
            {".gemini/.env": "GOOGLE_GENAI_USE_VERTEXAI=true\nGOOGLE_CLOUD_LOCATION=eu"},
            {},
            "",
            {"https://aiplatform.eu.rep.googleapis.com": False},
        ),
        ("pi", {".pi/agent/auth.json": {"anthropic": {"type": "oauth"}}}, {}, "", {ANTHROPIC: True}),
        ("pi", {".pi/agent/models.json": {"providers": {"m": {"baseUrl": MINE}}}}, {}, "", {MINE: False}),
    ],
)
def test_the_upstream_is_the_one_that_the_agent_would_use(make_env, agent, files, environment, arguments, expected):
    launcher = LAUNCHERS[agent]
    launch_env = make_env(files, environment, arguments)
    before = sorted(launch_env.home.rglob("*"))
    relays = plan_relays(launcher, launch_env, load_settings({}, {}))
    assert {str(relay.address): relay.is_login for relay in relays} == expected
    assert all(relay.settings.summary is not relay.is_login for relay in relays)
    launch = launcher.plan_launch(launch_env, {relay.name: ONWARD for relay in relays}, launch_env.home / "scratch")
    assert ONWARD in str(launch)
    assert sorted(launch_env.home.rglob("*")) == before


def test_onwards_own_upstream_and_keys_are_not_for_an_agent_of_another_provider(make_env):
    settings = load_settings({"upstream": "openai", "api_key": "a", "summary_api_key": "b"}, {})
    [relay] = plan_relays(LAUNCHERS["claude"], make_env(), settings)
    assert (str(relay.address), relay.settings.api_key, relay.settings.summary_api_key) == (ANTHROPIC, None, None)


def test_a_key_of_their_own_brings_summaries_back_on_a_login(make_env):
    [relay] = plan_relays(LAUNCHERS["codex"], make_env(LOGIN), load_settings({"summary_api_key": "k"}, {}))
    assert (relay.settings.summary, str(relay.settings.summary_upstream), relay.address.base_url_suffix) == (
        True,
        OPENAI,
        "",
    )


@pytest.mark.parametrize(
    ("agent", "files", "environment", "cause"),
    [
        ("claude", {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "CLAUDE_CODE_USE_BEDROCK"),
        (
            "claude",
            {},
            {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "eu", "VERTEX_REGION_X": "us"},
            "do not name a single base URL",
        ),
        ("gemini", {".gemini/settings.json": {"security": {"auth": {"selectedType": "oauth-personal"}}}}, {}, "log-in"),
        ("claude", {"work/.claude/settings.json": CLAUDE_SETTINGS}, {}, "not yet trusted the project.*--upstream"),
        ("claude", {"etc/claude-code/managed-settings.d/a.json": CLAUDE_SETTINGS}, {}, "managed settings"),
        ("codex", {".codex/config.toml": KEYRING}, {"OPENAI_API_KEY": "k"}, "reports neither.*--upstream"),
        ("codex", {".codex/config.toml": "model = "}, {}, "config.toml"),
        ("qwen", {}, {"OPENAI_API_KEY": "k"}, "OPENAI_BASE_URL"),
        ("aider", {}, {"OPENAI_API_BASE": "nowhere"}, "must be an http"),
    ],
)
def test_an_upstream_that_is_not_known_is_never_guessed(make_env, agent, files, environment, cause):
    with pytest.raises(SettingError, match=cause):
        plan_relays(LAUNCHERS[agent], make_env(files, environment), load_settings({}, {}))


def write_program(folder, name, source):
    (folder / name).write_text(f"#!{sys.executable}\nimport json, os, sys\n{source}")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("status", "url"),
    [
        ("Logged in using ChatGPT", CHATGPT_URL),
        ("Logged in using an API key - sk-***", OPENAI),
        ("API key configured - ***", OPENAI),
    ],
)
def test_codex_is_asked_about_a_log_in_in_the_keyring(make_env, tmp_path, status, url):
    write_program(tmp_path, "codex", f"print('{status}', file=sys.stderr)")
    launch_env = make_env({".codex/config.toml": KEYRING}, {"PATH": str(tmp_path), "OPENAI_API_KEY": "k"})
    assert [str(relay.address) for relay in plan_relays(LAUNCHERS["codex"], launch_env, load_settings({}, {}))] == [url]


# Prints its settings, and makes one call with them. As a daemon's, it lists the session for as long as a file exists.
CLAUDE = """
import time, urllib.request
if sys.argv[1] == "agents":
    sys.exit(print(json.dumps([{"kind": "background", "startedAt": int(time.time() * 1000)}] * os.path.exists("busy"))))
env = json.load(open(sys.argv[2]))["env"]
body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "word " * 9000}]}
headers = {"x-claude-code-session-id": "abc", "content-type": "application/json"}
url = env["ANTHROPIC_BASE_URL"] + "/v1/messages"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
print(json.dumps([sys.argv[1:], env, dict(os.environ)]))
"""


@pytest.fixture
def claude(cli, provider):
    write_program(cli.home, "claude", CLAUDE)
    return {
        "PATH": str(cli.home),
        "ANTHROPIC_BASE_URL": provider.root,
        "CLAUDE_CONFIG_DIR": "",
        "TMPDIR": str(cli.home),
    }


async def test_run_points_an_agent_at_onward_and_says_what_was_paid_and_how_to_go_on(cli, provider, claude):
    done = await cli("run", "--policy", "save", "claude", "a b", env=claude)
    arguments, settings, variables = done.json
    assert arguments[2:] == ["a b"] and not Path(arguments[1]).exists()
    assert settings["ANTHROPIC_BASE_URL"] != provider.root == variables["ANTHROPIC_BASE_URL"]
    assert "/with-token/" in settings["ANTHROPIC_BASE_URL"]
    assert "DISABLE_AUTO_COMPACT" not in settings | variables and "127.0.0.1" in settings["NO_PROXY"]
    assert done.err.count("no summary calls") == 1 and "Policy save: " in done.err
    assert "your plan's usage limits" in done.err and "no per-token bill" in done.err
    assert "$0.0" in done.err and "To resume with Onward: onward run --policy save claude --resume abc" in done.err
    assert (await cli("status")).out.startswith("onward save: ")
    assert (await cli("status", "another")).out == "onward: the proxy is not running; no calls yet\n"


async def test_the_proxy_stays_for_background_sessions_and_then_leaves_their_settings_harmless(cli, claude):
    (cli.home / ".claude/daemon").mkdir(parents=True)
    (cli.home / "busy").touch()
    done = await cli("run", "claude", "--bg", env=claude)
    (_, file, _), settings, _ = done.json
    async with httpx.AsyncClient() as http:
        assert "stays up" in done.err and (await http.get(settings["ANTHROPIC_BASE_URL"] + "/onward/health")).is_success
        (cli.home / "busy").unlink()
        await wait_until(lambda: Path(file).read_text() == "{}")
        with pytest.raises(httpx.ConnectError):
            await http.get(settings["ANTHROPIC_BASE_URL"])


async def test_setup_prints_the_lines_for_a_login_in_either_shell(cli):
    (cli.home / "auth.json").write_text('{"tokens": {"a": 1}}')
    env = {"CODEX_HOME": str(cli.home), "CODEX_API_KEY": ""}
    lines = (await cli("setup", "codex", "--port", 8787, env=env)).out.splitlines()
    assert f"ONWARD_SCOPE=shared onward serve --upstream {CHATGPT_URL} --port 8787" in lines
    assert lines[-1].endswith("""-c 'openai_base_url="http://127.0.0.1:8787"'""")
    assert "$env:ONWARD_SCOPE = 'shared'" in (await cli("setup", "codex", "--shell", "powershell", env=env)).out
