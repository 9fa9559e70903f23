"""The launcher for Codex.

Onward changes the base URL of the chosen provider, and does not add a provider of its own, because Codex lists and
resumes sessions by the provider's name.
"""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

from onward.errors import SettingError
from onward.json_codec import encode_ascii, get_object
from onward.launchers.base import AgentUpstream, BaseUrlSetting, LaunchEnv, Launcher, LaunchPlan
from onward.launchers.config_files import Config, merge_configs, read_config
from onward.launchers.hosted import CHATGPT_URL
from onward.upstream.address import PROVIDER_URLS

CONFIG_FLAGS = ("-c", "--config")
LOCAL_PROVIDERS = ("ollama", "lmstudio")  # These are built in, and only a variable moves them.
LOCAL_URL_VARIABLE = "CODEX_OSS_BASE_URL"
# Different releases of `codex login status` report an API key in these words.
API_KEY_STATUSES = ("API key configured", "Logged in using an API key")


class CodexLauncher(Launcher):
    """Starts Codex. It has one upstream, which is named by its provider."""

    command = "codex"
    advice = "Set base_url for Codex's model_provider in config.toml."
    resume_arguments = "resume {}"
    can_write_settings = True
    limitations = ("Codex uses HTTP in place of its WebSocket connection, which Onward does not relay.",)

    def read_variables(self, env: LaunchEnv) -> dict[str, str]:
        """Return the variables with Codex's own `.env` file applied."""
        return {**env.environment, **read_config(_codex_home(env) / ".env")}

    def find_upstreams(self, env: LaunchEnv) -> dict[str, AgentUpstream]:
        """Return the upstream of the provider that Codex's settings choose."""
        config = _read_settings(env)
        name = str(config.get("model_provider", "openai"))
        provider = get_object(config, "model_providers", name)
        if name in LOCAL_PROVIDERS:
            url = env.environment.get(LOCAL_URL_VARIABLE) or PROVIDER_URLS[name]
        elif name == "openai":
            url = config.get("openai_base_url", "")
        else:
            url = provider.get("base_url", "")
        if name == "openai" or provider.get("requires_openai_auth"):
            return {name: self._openai_upstream(env, config, url)}
        if not url:
            return {}
        window = config.get("model_context_window")
        return {name: AgentUpstream(url, window=window if isinstance(window, int) else None)}

    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Override the base URL with a `-c` flag. The last flag for a key wins, so all are gathered in one place."""
        [(name, url)] = urls.items()
        overrides = env.flag_values(*CONFIG_FLAGS)
        variables = {}
        if name in LOCAL_PROVIDERS:
            variables[LOCAL_URL_VARIABLE] = url
        elif name == "openai":
            overrides.append(f"openai_base_url={encode_ascii(url)}")
        else:
            overrides.append(f"model_providers.{name}.base_url={encode_ascii(url)}")
        return LaunchPlan([*_as_config_flags(overrides), *env.arguments_without(*CONFIG_FLAGS)], variables)

    def locate_base_url(self, env: LaunchEnv, name: str) -> BaseUrlSetting:
        """Return the provider's key in `config.toml`."""
        if name in LOCAL_PROVIDERS:
            raise SettingError(
                f"No setting of Codex moves its provider {name}. Use `onward run codex`, or give Codex a provider "
                "of your own with a base_url."
            )
        keys = ("openai_base_url",) if name == "openai" else ("model_providers", name, "base_url")
        return BaseUrlSetting(_codex_home(env) / "config.toml", keys)

    def _openai_upstream(self, env: LaunchEnv, config: Config, configured_url: str) -> AgentUpstream:
        """Return the upstream for OpenAI's credentials, which depends on whether they are a log-in or a key."""
        is_login = self._uses_login(env, config)
        if configured_url:
            api_key_upstream = "openai" if configured_url == CHATGPT_URL else ""
            return AgentUpstream(configured_url, is_login=is_login is not False, api_key_upstream=api_key_upstream)
        if is_login is None:
            reason = "Codex reports neither a ChatGPT log-in nor an API key"
            return AgentUpstream(
                "", is_login=True, api_key_upstream="openai", login_upstream=CHATGPT_URL, unknown_reason=reason
            )
        if is_login:
            return AgentUpstream(CHATGPT_URL, is_login=True, api_key_upstream="openai", login_upstream=CHATGPT_URL)
        api_url = env.environment.get("OPENAI_BASE_URL") or PROVIDER_URLS["openai"]  # Earlier releases read this.
        return AgentUpstream(api_url, login_upstream=CHATGPT_URL)

    def _uses_login(self, env: LaunchEnv, config: Config) -> bool | None:
        """Return whether Codex uses a ChatGPT log-in and not an API key, or None if that cannot be told."""
        variables = self.read_variables(env)
        if variables.get("CODEX_API_KEY"):
            return False
        uses_auth_file = config.get("cli_auth_credentials_store", "file") == "file"
        if uses_auth_file and (auth := read_config(_codex_home(env) / "auth.json")):
            return auth.get("auth_mode") != "apikey" and bool(auth.get("tokens") or not auth.get("OPENAI_API_KEY"))
        # The credential may be in the system's keyring, which only Codex itself should read.
        status = env.run_command("codex", *_as_config_flags(env.flag_values(*CONFIG_FLAGS)), "login", "status")
        if "Logged in using ChatGPT" in status:
            return True
        if any(words in status for words in API_KEY_STATUSES):
            return False
        if uses_auth_file and variables.get("OPENAI_API_KEY") and "Logged in" not in status:
            return False
        return None


def _codex_home(env: LaunchEnv) -> Path:
    return env.config_dir("CODEX_HOME", ".codex")


def _read_settings(env: LaunchEnv) -> Config:
    """Merge Codex's `config.toml`, the chosen profile and the `-c` flags."""
    base = read_config(_codex_home(env) / "config.toml")
    overrides = merge_configs(*map(_parse_override, env.flag_values(*CONFIG_FLAGS)))
    profile = str(env.last_flag_value("-p", "--profile") or merge_configs(base, overrides).get("profile", ""))
    profile_file = read_config(_codex_home(env) / f"{profile}.config.toml")
    config = merge_configs(base, get_object(base, "profiles", profile), profile_file, overrides)
    if "--oss" in env.arguments:
        config["model_provider"] = env.last_flag_value("--local-provider") or config.get("oss_provider", "ollama")
    return config


def _parse_override(assignment: str) -> Config:
    """Turn `a.b=value` into nested tables. As in Codex, a value that is not valid TOML is a string."""
    dotted_key, _, text = assignment.partition("=")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text.strip()
    for key in reversed(dotted_key.strip().split(".")):
        value = {key: value}
    return dict(value)


def _as_config_flags(assignments: Iterable[str]) -> list[str]:
    return [word for assignment in assignments for word in ("-c", assignment)]
