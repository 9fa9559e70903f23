import json
import sys

import pytest

from onward.cli.main import AGENTS
from onward.errors import SettingError
from onward.launch import LAUNCHERS
from onward.launch.hosted import CHATGPT
from onward.launch.launcher import Surroundings
from onward.launch.relays import relays
from onward.settings import load

OPENAI, ANTHROPIC, MINE, ONWARD = (
    "https://api.openai.com/v1",
    "https://api.anthropic.com",
    "http://127.0.0.1:9/v1",
    "http://127.0.0.1:1/v1",
)
CLAUDE_SETTINGS = {"env": {"ANTHROPIC_BASE_URL": MINE, "ANTHROPIC_AUTH_TOKEN": "k"}}
CODEX_PROFILE = f'[profiles.p]\nmodel_provider = "m"\n[model_providers.m]\nbase_url = "{MINE}"'


@pytest.fixture
def around(tmp_path):
    def made(files=(), environment=(), arguments=""):
        (tmp_path / "work").mkdir(exist_ok=True)
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_text("\ufeff" + text, newline="\r\n")
        return Surroundings(arguments.split(), dict(environment), tmp_path, tmp_path / "work")

    return made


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
        ("claude", {"work/.claude/settings.json": CLAUDE_SETTINGS}, {}, "", {ANTHROPIC: True}),  # not yet trusted
        ("claude", {"work/.claude/settings.json": CLAUDE_SETTINGS}, {}, "-p Go", {MINE: False}),
        ("codex", {".codex/auth.json": {"tokens": {"a": 1}}}, {"OPENAI_API_KEY": "k"}, "", {CHATGPT: True}),
        ("codex", {".codex/auth.json": {"OPENAI_API_KEY": "k"}}, {}, "", {OPENAI: False}),
        ("codex", {}, {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": MINE}, "", {MINE: False}),
        ("codex", {".codex/auth.json": {"tokens": {"a": 1}}}, {"OPENAI_BASE_URL": MINE}, "", {CHATGPT: True}),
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
        ("pi", {".pi/agent/auth.json": {"anthropic": {"type": "oauth"}}}, {}, "", {ANTHROPIC: True}),
        ("pi", {".pi/agent/models.json": {"providers": {"m": {"baseUrl": MINE}}}}, {}, "", {MINE: False}),
    ],
)
def test_the_upstream_is_the_one_that_the_agent_would_use(around, agent, files, environment, arguments, expected):
    launcher, given = LAUNCHERS[agent], around(files, environment, arguments)
    before = sorted(given.home.rglob("*"))
    found = relays(launcher, given, load({}, {}))
    assert {str(relay.address): relay.is_login for relay in found} == expected
    assert all(relay.settings.summary is not relay.is_login for relay in found)
    launch = launcher.point(given, {relay.name: ONWARD for relay in found}, given.home / "scratch")
    assert ONWARD in str(launch)
    assert sorted(given.home.rglob("*")) == before


def test_onwards_own_upstream_and_keys_are_not_for_an_agent_of_another_provider(around):
    settings = load({"upstream": "openai", "api_key": "a", "summary_api_key": "b"}, {})
    [relay] = relays(LAUNCHERS["claude"], around(), settings)
    assert (str(relay.address), relay.settings.api_key, relay.settings.summary_api_key) == (ANTHROPIC, None, None)


def test_a_key_of_their_own_brings_summaries_back_on_a_login(around):
    [relay] = relays(LAUNCHERS["codex"], around(), load({"summary_api_key": "k"}, {}))
    assert (relay.settings.summary, str(relay.settings.summary_upstream), relay.address.suffix) == (True, OPENAI, "")


@pytest.mark.parametrize(
    ("agent", "files", "environment", "cause"),
    [
        ("claude", {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "CLAUDE_CODE_USE_BEDROCK"),
        ("codex", {".codex/config.toml": "model = "}, {}, "config.toml"),
        ("qwen", {}, {"OPENAI_API_KEY": "k"}, "OPENAI_BASE_URL"),
        ("aider", {}, {"OPENAI_API_BASE": "nowhere"}, "must be an http"),
    ],
)
def test_an_upstream_that_is_not_known_is_never_guessed(around, agent, files, environment, cause):
    with pytest.raises(SettingError, match=cause):
        relays(LAUNCHERS[agent], around(files, environment), load({}, {}))


async def test_run_starts_an_agent_by_name_and_leaves_a_command_after_dashes_as_it_is(cli, provider):
    program = cli.home / "claude"
    program.write_text(f"#!{sys.executable}\nimport json, os, sys\nprint(json.dumps([sys.argv[1:], dict(os.environ)]))")
    program.chmod(0o755)
    env = {"PATH": str(cli.home), "ANTHROPIC_BASE_URL": provider.root, "CLAUDE_CONFIG_DIR": ""}
    done = await cli("run", "claude", "--help", "a b", env=env)
    arguments, variables = done.json
    assert (arguments, variables["DISABLE_AUTO_COMPACT"]) == (["--help", "a b"], "1")
    assert variables["ANTHROPIC_BASE_URL"] != provider.root
    assert done.err.count("no summary calls") == 1
    assert "DISABLE_AUTO_COMPACT" not in (await cli("run", "--", "claude", env=env)).json[1]


async def test_setup_prints_the_lines_for_a_login(cli):
    lines = (await cli("setup", "codex", env={"CODEX_HOME": "", "CODEX_API_KEY": ""})).out.splitlines()
    assert f"ONWARD_SCOPE=shared onward serve --upstream {CHATGPT} --port 8787 --summary off" in lines
    assert lines[-1].endswith("""-c 'openai_base_url="http://127.0.0.1:8787"'""")
