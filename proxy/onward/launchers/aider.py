"""The launcher for aider, which calls providers through LiteLLM.

aider's `.env` files override the real environment, and its `--set-env` flag overrides those files.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher, LaunchPlan, no_proxy_variables
from onward.launchers.config_files import Config, read_configs
from onward.launchers.hosted import providers_with_keys

MAX_CHAT_HISTORY_TOKENS = 1_000_000  # aider summarises its own history past this, so it is set out of reach.
# LiteLLM reads NAME_API_BASE for any provider. For these it reads NAME_BASE_URL first.
_PROVIDERS_WITH_BASE_URL = ("openai", "anthropic")
# Each of these options sets the variable of the same name.
_VARIABLE_OPTIONS = ("openai-api-key", "anthropic-api-key", "openai-api-base")


class AiderLauncher(Launcher):
    """Starts aider. Its upstreams are named by provider."""

    command = "aider"
    advice = "Set an API key for aider, or set OPENAI_API_BASE."
    resume_arguments = "--restore-chat-history"

    def read_variables(self, env: LaunchEnv) -> dict[str, str]:
        """Return the variables as LiteLLM will see them, after aider's `.env` files and options."""
        directories = (env.home, env.project_root, env.cwd)
        config_files = [directory / ".aider.conf.yml" for directory in directories]
        config = read_configs([*config_files, env.cwd / env.last_flag_value("-c", "--config")])
        env_files = [env.home / ".aider/oauth-keys.env", *(directory / ".env" for directory in directories)]
        variables = {**env.environment, **read_configs([*env_files, env.cwd / env.last_flag_value("--env-file")])}

        for assignment in _option_values("set-env", env, variables, config):
            name, _, value = assignment.partition("=")
            variables[name] = value
        for assignment in _option_values("api-key", env, variables, config):
            provider = assignment.partition("=")[0].strip()
            variables[f"{provider.upper()}_API_KEY"] = "set"  # Only the key's presence matters here.
        for option in _VARIABLE_OPTIONS:
            for value in _option_values(option, env, variables, config):
                variables[_variable_name(option)] = value
        return variables

    def find_upstreams(self, env: LaunchEnv) -> dict[str, AgentUpstream]:
        """Return each provider that has a key or a base URL."""
        variables = self.read_variables(env)
        urls = providers_with_keys(variables)
        for provider in ("openai", "anthropic", "lm_studio", *urls):
            for name in _base_url_variables(provider):
                if variables.get(name):
                    urls[provider] = variables[name]
                    break
        return {provider: AgentUpstream(url) for provider, url in urls.items()}

    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Set the base URLs as variables, and also as flags where one of aider's files would override them."""
        effective = self.read_variables(env)
        variables = {name: url for provider, url in urls.items() for name in _base_url_variables(provider)}
        variables |= no_proxy_variables(effective)
        # Any `--set-env` flag hides the `set-env` entries of aider's configuration file, so it is used only if needed.
        flags = [
            f"--set-env={name}={value}"
            for name, value in variables.items()
            if name != "OPENAI_API_BASE" and effective.get(name) != env.environment.get(name)
        ]
        if "openai" in urls:
            flags.append(f"--openai-api-base={urls['openai']}")
        arguments = list(env.arguments)
        end_of_flags = arguments.index("--") if "--" in arguments else len(arguments)
        arguments[end_of_flags:end_of_flags] = flags
        return LaunchPlan([f"--max-chat-history-tokens={MAX_CHAT_HISTORY_TOKENS}", *arguments], variables)


def _option_values(option: str, env: LaunchEnv, variables: Mapping[str, str], config: Config) -> list[str]:
    """Return the values of one of aider's options: from its flag, else its variable, else its configuration file."""
    given = env.flag_values(f"--{option}") or variables.get(f"AIDER_{_variable_name(option)}") or config.get(option)
    values = given if isinstance(given, list) else [given]
    return [str(value) for value in values if value]


def _variable_name(option: str) -> str:
    return option.upper().replace("-", "_")


def _base_url_variables(provider: str) -> list[str]:
    """Return the variables from which LiteLLM takes a provider's base URL, in the order that it tries them."""
    if provider in _PROVIDERS_WITH_BASE_URL:
        return [f"{provider.upper()}_BASE_URL", f"{provider.upper()}_API_BASE"]
    return [f"{provider.upper()}_API_BASE"]
