"""Codex. Its provider keeps its name, since Codex lists and resumes sessions by provider."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path

from onward.launchers.base import AgentUpstream, Config, LaunchEnv, Launcher, LaunchPlan, merged, read_config, table
from onward.launchers.hosted import CHATGPT
from onward.upstream.address import PROVIDER_URLS

LOCAL = ("ollama", "lmstudio")  # built in, and moved by a variable
WITH_A_KEY = ("API key configured", "Logged in using an API key")  # as `codex login status` puts it, by release


def _override(assignment: str) -> Config:
    key, _, value = assignment.partition("=")
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except ValueError:
        parsed = value.strip()  # as Codex takes it
    for name in reversed(key.strip().split(".")):
        parsed = {name: parsed}
    return dict(parsed)


def _config(around: LaunchEnv) -> Config:
    home = around.config_dir("CODEX_HOME", ".codex")
    base, overrides = read_config(home / "config.toml"), merged(map(_override, around.split("-c", "--config")[0]))
    profile = str(around.option("-p", "--profile") or merged([base, overrides]).get("profile", ""))
    config = merged([base, table(base, "profiles", profile), read_config(home / f"{profile}.config.toml"), overrides])
    if "--oss" in around.arguments:
        config["model_provider"] = around.option("--local-provider") or config.get("oss_provider", "ollama")
    return config


def _variables(around: LaunchEnv) -> dict[str, str]:
    return {**around.environment, **read_config(around.config_dir("CODEX_HOME", ".codex") / ".env")}


def _is_login(around: LaunchEnv, config: Config) -> bool | None:
    """None if that cannot be told. Codex itself is asked where its credential may be in the system's keyring."""
    variables = _variables(around)
    if variables.get("CODEX_API_KEY"):
        return False
    is_in_file = config.get("cli_auth_credentials_store", "file") == "file"
    if is_in_file and (auth := read_config(around.config_dir("CODEX_HOME", ".codex") / "auth.json")):
        return auth.get("auth_mode") != "apikey" and bool(auth.get("tokens") or not auth.get("OPENAI_API_KEY"))
    flags = [word for each in around.split("-c", "--config")[0] for word in ("-c", each)]
    status = around.ask("codex", *flags, "login", "status")
    if "Logged in using ChatGPT" in status:
        return True
    is_by_variable = variables.get("OPENAI_API_KEY") and is_in_file and "Logged in" not in status
    return False if is_by_variable or any(words in status for words in WITH_A_KEY) else None


def _upstreams(around: LaunchEnv) -> dict[str, AgentUpstream]:
    config = _config(around)
    name = str(config.get("model_provider", "openai"))
    provider, window = table(config, "model_providers", name), config.get("model_context_window")
    if name in LOCAL:
        url = around.environment.get("CODEX_OSS_BASE_URL") or PROVIDER_URLS[name]
    else:
        url = config.get("openai_base_url", "") if name == "openai" else provider.get("base_url", "")
    if name == "openai" or provider.get("requires_openai_auth"):
        if (is_login := _is_login(around, config)) is None:
            doubt = "" if url else "Codex does not say that it is logged in with ChatGPT or with an API key"
            return {name: AgentUpstream(url, is_login=True, doubt=doubt)}
        for_keys = (
            around.environment.get("OPENAI_BASE_URL") or PROVIDER_URLS["openai"]
        )  # as its earlier releases read it
        default = CHATGPT if is_login else for_keys
        return {name: AgentUpstream(url or default, is_login, "openai" if (url or default) == CHATGPT else "")}
    return {name: AgentUpstream(url, window=window if isinstance(window, int) else None)} if url else {}


def _point(around: LaunchEnv, urls: Mapping[str, str], _: Path) -> LaunchPlan:
    [(name, url)] = urls.items()
    ours = []
    if name not in LOCAL:
        key = "openai_base_url" if name == "openai" else f"model_providers.{name}.base_url"
        ours.append(f"{key}={json.dumps(url)}")
    theirs, others = around.split("-c", "--config")  # the last of a key wins, so all go in one place
    flags = [word for assignment in (*theirs, *ours) for word in ("-c", assignment)]
    return LaunchPlan([*flags, *others], {"CODEX_OSS_BASE_URL": url} if name in LOCAL else {})


LAUNCHER = Launcher(
    "codex", _upstreams, _point, "Give its model_provider a base_url in config.toml.", _variables, "resume {}"
)
