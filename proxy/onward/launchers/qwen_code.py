"""The launcher for Qwen Code.

A base URL in its `modelProviders` setting overrides flags and variables, and only its system settings override that. So
Onward gives it a temporary file of system settings.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from string import Template
from typing import Any

from onward.json_codec import encode_ascii, get_list, get_object, get_str
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher, LaunchPlan, with_default_proxy
from onward.launchers.config_files import Config, find_nearest_file, merge_configs, read_config, read_configs

SYSTEM_SETTINGS_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
DEFAULT_SYSTEM_SETTINGS_FILE = "/etc/qwen-code/settings.json"
BASE_URL_FLAGS = ("--openai-base-url", "--openaiBaseUrl")
# For each kind of authentication that Onward can manage, the variable that sets the base URL.
URL_VARIABLES = {"openai": "OPENAI_BASE_URL", "openai-responses": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}


class QwenCodeLauncher(Launcher):
    """Starts Qwen Code. An upstream is named by the variable that sets it, or else by its URL."""

    command = "qwen"
    advice = "Set OPENAI_BASE_URL. Qwen's own log-in works only with Qwen's own URL."

    def read_variables(self, env: LaunchEnv) -> Config:
        """Return the real variables, filled in from the project's nearest `.env`, the user's, and the settings."""
        env_files = [env.home / ".env", env.home / ".qwen/.env", _qwen_home(env) / ".env"]
        project_dirs = takewhile(lambda directory: directory != env.home, env.cwd_and_parents)
        if project_file := find_nearest_file(project_dirs, ".qwen/.env", ".env"):
            env_files.append(project_file)
        settings = _read_settings(env)
        variables = {**get_object(settings, "env"), **read_configs(env_files), **env.environment}
        return with_default_proxy(variables, env.last_flag_value("--proxy") or settings.get("proxy"))

    def find_upstreams(self, env: LaunchEnv) -> dict[str, AgentUpstream]:
        """Return the base URL of each model in `modelProviders`, and that of the selected kind of authentication."""
        settings = _read_settings(env)
        variables = self.read_variables(env)
        upstreams = {}
        for auth_type in URL_VARIABLES:
            for model in get_list(settings, "modelProviders", auth_type):
                if url := _base_url(model, variables):
                    upstreams[url] = AgentUpstream(url)

        auth = get_object(settings, "security", "auth")
        selected_type = env.last_flag_value("--auth-type") or auth.get("selectedType") or "openai"
        if name := URL_VARIABLES.get(selected_type):
            url = env.last_flag_value(*BASE_URL_FLAGS) or variables.get(name) or _base_url(auth, variables)
            if url:
                upstreams[name] = AgentUpstream(url)
        return upstreams

    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Set the base URLs' variables, and copy `modelProviders` into system settings with Onward's URLs."""
        variables = self.read_variables(env)
        providers = dict(get_object(_read_settings(env), "modelProviders"))
        for auth_type in URL_VARIABLES.keys() & providers.keys():
            providers[auth_type] = [_redirect_model(model, urls, variables) for model in get_list(providers, auth_type)]
        system_settings = _read_system_settings(env)
        if providers:
            system_settings = merge_configs(system_settings, {"modelProviders": providers})

        settings_file = scratch_dir / "qwen-settings.json"
        added_variables = {name: urls[name] for name in URL_VARIABLES.values() if name in urls}
        added_variables[SYSTEM_SETTINGS_VARIABLE] = str(settings_file)
        files = {settings_file: encode_ascii(system_settings)}
        return LaunchPlan(env.arguments_without(*BASE_URL_FLAGS), added_variables, files)


def _qwen_home(env: LaunchEnv) -> Path:
    return env.config_dir("QWEN_HOME", ".qwen")


def _read_system_settings(env: LaunchEnv) -> Config:
    return read_config(Path(env.environment.get(SYSTEM_SETTINGS_VARIABLE) or DEFAULT_SYSTEM_SETTINGS_FILE))


def _read_settings(env: LaunchEnv) -> Config:
    user_settings = read_configs([_qwen_home(env) / "settings.json", env.cwd / ".qwen/settings.json"])
    return merge_configs(user_settings, _read_system_settings(env))


def _base_url(entry: Any, variables: Config) -> str:
    """Return the `baseUrl` of an entry in the settings, with any `$VARIABLE` in it expanded."""
    return Template(get_str(entry, "baseUrl")).safe_substitute(variables)


def _redirect_model(model: Any, onward_urls: Mapping[str, str], variables: Config) -> Any:
    """Return an entry of `modelProviders` with Onward's URL in the place of its own."""
    onward_url = onward_urls.get(_base_url(model, variables))
    return model | {"baseUrl": onward_url} if onward_url else model
