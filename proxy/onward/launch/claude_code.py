"""Claude Code. The `env` of its settings files beats the real environment, and `--settings` beats those files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from onward.errors import SettingError
from onward.launch.hosted import SUBSCRIPTION_PREFIX
from onward.launch.launcher import (
    Config,
    Launch,
    Launcher,
    Surroundings,
    Upstream,
    merged,
    parse_config,
    read_config,
    table,
)
from onward.upstream.address import SHORT_NAMES

BASE_URL = "ANTHROPIC_BASE_URL"
CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
KEY_ENDING = 20  # characters by which it remembers a key that the user told it not to use


def _state(around: Surroundings) -> Config:
    return read_config(around.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json")


def _given(around: Surroundings) -> Config:
    given = around.option("--settings")
    is_inline = not given or given.lstrip().startswith("{")
    return parse_config(given, ".json", "--settings") if is_inline else read_config(around.cwd / given)


def _settings(around: Surroundings) -> Config:
    """A project that the user has not yet trusted must not choose where their key goes."""
    state, files = _state(around), [around.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"]
    projects = (table(state, "projects", folder.as_posix()) for folder in (around.cwd, *around.cwd.parents))
    if {"-p", "--print"} & {*around.arguments} or any(each.get("hasTrustDialogAccepted") for each in projects):
        files += [around.cwd / ".claude" / name for name in ("settings.json", "settings.local.json")]
    return merged([{"env": table(state, "env")}, *map(read_config, files), _given(around)])


def _upstreams(around: Surroundings) -> dict[str, Upstream]:
    settings, state = _settings(around), _state(around)
    variables = {name: str(value) for name, value in {**around.environment, **table(settings, "env")}.items()}
    if cloud := next((name for name in CLOUDS if variables.get(name, "").lower() in ("1", "true")), None):
        raise SettingError(f"With {cloud}, Claude Code speaks an API that Onward does not. Unset it.")
    key = variables.get("ANTHROPIC_API_KEY", "")
    if key[-KEY_ENDING:] in table(state, "customApiKeyResponses").get("rejected", ()):
        key = ""
    key = variables.get("ANTHROPIC_AUTH_TOKEN") or key or variables.get("CLAUDE_CODE_OAUTH_TOKEN", "")
    has_stored_key = settings.get("apiKeyHelper") or state.get("primaryApiKey")
    is_login = key.startswith(SUBSCRIPTION_PREFIX) or key == variables.get("CLAUDE_CODE_OAUTH_TOKEN", "")
    url = variables.get(BASE_URL) or SHORT_NAMES["anthropic"]
    return {"anthropic": Upstream(url, is_login and bool(key or not has_stored_key))}


def _point(around: Surroundings, urls: Mapping[str, str], folder: Path) -> Launch:
    variables = {BASE_URL: urls["anthropic"], "DISABLE_AUTO_COMPACT": "1"}
    if BASE_URL not in table(_settings(around), "env"):
        return Launch(around.arguments, variables)
    file, settings = folder / "claude-settings.json", merged([_given(around), {"env": variables}])
    return Launch(["--settings", str(file), *around.split("--settings")[1]], variables, {file: json.dumps(settings)})


LAUNCHER = Launcher("claude", _upstreams, _point)
