"""Qwen Code. A base URL in `modelProviders` beats flags and variables, and only its system settings beat that."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from string import Template

from onward.json_codec import get_list, get_str
from onward.launchers.base import (
    AgentUpstream,
    Config,
    LaunchEnv,
    Launcher,
    LaunchPlan,
    merged,
    read_config,
    table,
    with_proxy,
)

SYSTEM = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
VARIABLES = {"openai": "OPENAI_BASE_URL", "openai-responses": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
FLAGS = ("--openai-base-url", "--openaiBaseUrl")


def _system(around: LaunchEnv) -> Config:
    return read_config(Path(around.environment.get(SYSTEM) or "/etc/qwen-code/settings.json"))


def _settings(around: LaunchEnv) -> Config:
    folders = (around.config_dir("QWEN_HOME", ".qwen"), around.cwd / ".qwen")
    return merged([*(read_config(folder / "settings.json") for folder in folders), _system(around)])


def _variables(around: LaunchEnv) -> Config:
    """Of its `.env` files the project's nearest counts, and then each of those in the home folder."""
    folders = takewhile(lambda folder: folder != around.home, [around.cwd, *around.cwd.parents])
    nearest = [file for folder in folders for name in (".qwen/.env", ".env") if (file := folder / name).is_file()][:1]
    own = [around.config_dir("QWEN_HOME", ".qwen") / ".env", around.home / ".qwen/.env", around.home / ".env"]
    settings = _settings(around)
    variables = merged(
        [table(settings, "env"), *map(read_config, reversed([*nearest, *own])), dict(around.environment)]
    )
    return with_proxy(variables, around.option("--proxy") or settings.get("proxy"))


def _listed_url(model: object, variables: Config) -> str:
    return Template(get_str(model, "baseUrl")).safe_substitute(variables)


def _upstreams(around: LaunchEnv) -> dict[str, AgentUpstream]:
    """Named by the variable that moves them, or else by their URL."""
    settings, variables = _settings(around), _variables(around)
    auth, providers = table(settings, "security", "auth"), table(settings, "modelProviders")
    urls = {
        url: url for kind in VARIABLES for each in get_list(providers, kind) if (url := _listed_url(each, variables))
    }
    variable = VARIABLES.get(around.option("--auth-type") or auth.get("selectedType") or "openai")
    if variable and (url := around.option(*FLAGS) or variables.get(variable) or _listed_url(auth, variables)):
        urls[variable] = url
    return {name: AgentUpstream(url) for name, url in urls.items()}


def _point(around: LaunchEnv, urls: Mapping[str, str], folder: Path) -> LaunchPlan:
    variables, providers = _variables(around), dict(table(_settings(around), "modelProviders"))
    for kind in VARIABLES.keys() & providers.keys():
        moved = ((each, urls.get(_listed_url(each, variables))) for each in get_list(providers, kind))
        providers[kind] = [each | {"baseUrl": url} if url else each for each, url in moved]
    ours = {"modelProviders": providers} if providers else {}
    file, moved_by = folder / "qwen-settings.json", {name: urls[name] for name in VARIABLES.values() if name in urls}
    files = {file: json.dumps(merged([_system(around), ours]))}
    return LaunchPlan(around.split(*FLAGS)[1], moved_by | {SYSTEM: str(file)}, files)


LAUNCHER = Launcher(
    "qwen", _upstreams, _point, "Set OPENAI_BASE_URL. Its own log-in cannot be sent through a proxy.", _variables
)
