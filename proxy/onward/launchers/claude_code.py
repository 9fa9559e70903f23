"""The launcher for Claude Code.

The `env` table of Claude Code's settings overrides the real environment, and its `--settings` flag overrides all but
the managed settings that an administrator sets. Onward uses `--settings` alone. A variable would be inherited by the
daemon that runs background sessions, which outlives the proxy.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from onward.errors import SettingError
from onward.json_codec import encode_ascii, get_count, get_list, get_object, get_objects, try_decode_json
from onward.launchers.base import AgentUpstream, BaseUrlSetting, LaunchEnv, Launcher, LaunchPlan, no_proxy_variables
from onward.launchers.claude_clouds import find_cloud_upstreams
from onward.launchers.config_files import Config, merge_configs, parse_config, read_config, read_configs
from onward.upstream.address import PROVIDER_URLS
from onward.upstream.subscriptions import CLAUDE_LOGIN_PREFIX

BASE_URL_VARIABLE = "ANTHROPIC_BASE_URL"
REJECTED_KEY_CHARACTERS = 20  # Claude Code remembers a key that the user told it not to use by this much of its end.
MANAGED_SETTINGS_DIRS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
DEFAULT_MANAGED_SETTINGS_DIR = "/etc/claude-code"
# These subcommands call no model, and most of them take no `--settings`.
MODEL_FREE_SUBCOMMANDS = frozenset(
    {"attach", "auth", "daemon", "doctor", "install", "logs", "mcp", "plugin", "rm", "setup-token", "stop", "update"}
)


class ClaudeCodeLauncher(Launcher):
    """Starts Claude Code. Its upstreams are named by the variable that sets each one's base URL."""

    command = "claude"
    resume_arguments = "--resume {}"
    can_write_settings = True
    user_settings_arguments = ("--setting-sources", "user")
    limitations = (
        "Claude Code's Remote Control works only with Anthropic's own URL, so it is unavailable through Onward.",
        "Claude Code loads every MCP tool at once when its base URL is not Anthropic's. "
        "Set ENABLE_TOOL_SEARCH=true to keep loading them on demand.",
    )
    settings_limitations = (
        "This setting overrides ANTHROPIC_BASE_URL in your shell. To use another provider's key for one session, "
        "give its URL with `claude --settings`.",
        "The Claude desktop app sets a base URL of its own, and so bypasses Onward.",
    )
    upstream_setting = "anthropic_upstream"

    def read_variables(self, env: LaunchEnv) -> dict[str, str]:
        """Return the variables after the settings. A project that is not trusted must not choose where a key goes."""
        from_settings = get_object(_read_settings(env, include_project=_is_project_trusted(env)), "env")
        return {name: str(value) for name, value in {**env.environment, **from_settings}.items()}

    def find_upstreams(self, env: LaunchEnv) -> dict[str, AgentUpstream]:
        """Return the selected clouds, or else Anthropic's own API or the base URL that replaces it."""
        variables = self.read_variables(env)
        upstreams = find_cloud_upstreams(variables)
        if not upstreams:
            url = variables.get(BASE_URL_VARIABLE) or PROVIDER_URLS["anthropic"]
            upstreams = {BASE_URL_VARIABLE: AgentUpstream(url, is_login=_uses_login(env, variables))}
        _check_not_managed(env, upstreams)

        settings_if_trusted = _read_settings(env, include_project=True)
        if name := _find_untrusted_redirect(settings_if_trusted, variables, upstreams):
            reason = f"This project sets {name}, but you have not yet trusted the project"
            return {
                key: replace(upstream, is_login=False, unknown_reason=reason) for key, upstream in upstreams.items()
            }
        is_aws_signed = any(upstream.is_aws_signed for upstream in upstreams.values())
        if is_aws_signed and settings_if_trusted.get("awsCredentialExport"):
            raise SettingError(
                "Claude Code gets its AWS credentials from awsCredentialExport, so Onward could not sign its calls. "
                "Make that command an AWS profile's credential_process, or use AWS_BEARER_TOKEN_BEDROCK."
            )
        return upstreams

    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Pass a settings file that holds the user's own `--settings` and Onward's base URLs."""
        if MODEL_FREE_SUBCOMMANDS.intersection(env.arguments[:1]):
            return LaunchPlan(env.arguments)
        variables = {**urls, **no_proxy_variables(self.read_variables(env))}
        if "ANTHROPIC_FOUNDRY_BASE_URL" in urls:  # Claude Code refuses to have both a URL and a resource.
            variables["ANTHROPIC_FOUNDRY_RESOURCE"] = ""
        settings_file = scratch_dir / "claude-settings.json"
        arguments = env.arguments_without("--settings")
        flag_position = 1 if arguments[:1] == ["agents"] else 0  # That subcommand takes the flag after its name.
        arguments[flag_position:flag_position] = ["--settings", str(settings_file)]
        user_settings = _read_flag_settings(env)
        return LaunchPlan(
            arguments,
            files={settings_file: encode_ascii(merge_configs(user_settings, {"env": variables}))},
            files_after_exit={settings_file: encode_ascii(user_settings)},
        )

    def locate_base_url(self, env: LaunchEnv, name: str) -> BaseUrlSetting:
        """Return the variable in the `env` table of the user's `settings.json`."""
        if name == "ANTHROPIC_FOUNDRY_BASE_URL" and self.read_variables(env).get("ANTHROPIC_FOUNDRY_RESOURCE"):
            raise SettingError(
                "Claude Code refuses a base URL beside ANTHROPIC_FOUNDRY_RESOURCE. "
                f"Replace that variable with {name}, and run this command again."
            )
        return BaseUrlSetting(_config_dir(env) / "settings.json", ("env", name))

    def has_background_work(self, env: LaunchEnv, since: float, session_names: Collection[str]) -> bool:
        """Ask Claude Code's daemon for its sessions, if it has ever run."""
        if not (_config_dir(env) / "daemon").exists():
            return False
        output = env.run_command("claude", "agents", "--json")
        listing = output[output.find("[") : output.rfind("]") + 1]  # Warnings may surround the list.
        for session in get_objects(try_decode_json(listing)):
            started_seconds = get_count(session, "startedAt") / 1000
            belongs_to_this_run = started_seconds >= since or session.get("sessionId") in session_names
            if belongs_to_this_run and session.get("kind") == "background":
                return True
        return False


def _config_dir(env: LaunchEnv) -> Path:
    return env.config_dir("CLAUDE_CONFIG_DIR", ".claude")


def _read_state(env: LaunchEnv) -> Config:
    """Read the file in which Claude Code remembers trusted projects, its stored key and the user's answers."""
    return read_config(env.config_dir("CLAUDE_CONFIG_DIR", "") / ".claude.json")


def _read_flag_settings(env: LaunchEnv) -> Config:
    """Read the user's own `--settings`, which is JSON or the name of a file."""
    value = env.last_flag_value("--settings")
    if value and not value.lstrip().startswith("{"):
        return read_config(env.cwd / value)
    return parse_config(value, ".json", "--settings")


def _read_managed_settings(env: LaunchEnv) -> Config:
    directory = env.root / MANAGED_SETTINGS_DIRS.get(sys.platform, DEFAULT_MANAGED_SETTINGS_DIR).removeprefix("/")
    drop_ins = sorted(directory.glob("managed-settings.d/*.json"))
    return read_configs([directory / "managed-settings.json", *drop_ins, _config_dir(env) / "remote-settings.json"])


def _read_settings(env: LaunchEnv, *, include_project: bool) -> Config:
    """Merge Claude Code's settings from all their sources, in its own order."""
    files_by_source = {"user": [_config_dir(env) / "settings.json"]}
    if include_project:
        files_by_source["project"] = [env.cwd / ".claude/settings.json"]
        files_by_source["local"] = [path / ".claude/settings.local.json" for path in (env.cwd, env.project_root)]
    sources: Collection[str] = files_by_source.keys()
    if chosen := env.flag_values("--setting-sources"):
        sources = chosen[-1].replace(" ", "").split(",")
    files = [file for source, source_files in files_by_source.items() if source in sources for file in source_files]
    return merge_configs(
        {"env": get_object(_read_state(env), "env")},
        read_configs(files),
        _read_flag_settings(env),
        _read_managed_settings(env),
    )


def _is_project_trusted(env: LaunchEnv) -> bool:
    """Return whether Claude Code will apply the project's settings. In print mode it does so without asking."""
    projects = get_object(_read_state(env), "projects")
    if "-p" in env.arguments or "--print" in env.arguments:
        return True
    return any(get_object(projects, path.as_posix()).get("hasTrustDialogAccepted") for path in env.cwd_and_parents)


def _check_not_managed(env: LaunchEnv, url_variables: Iterable[str]) -> None:
    """Raise SettingError if managed settings fix any of these variables."""
    managed_variables = get_object(_read_managed_settings(env), "env")
    for name in url_variables:
        if name in managed_variables:
            raise SettingError(
                f"Claude Code's managed settings set {name}, which Onward cannot override, so calls would bypass "
                "Onward. Your administrator can point that variable at `onward serve --upstream URL`."
            )


def _find_untrusted_redirect(
    settings_if_trusted: Config, variables: Mapping[str, str], url_variables: Collection[str]
) -> str | None:
    """Return a variable by which the project would send the calls elsewhere, once the user trusted it."""
    for name, value in get_object(settings_if_trusted, "env").items():
        chooses_upstream = name in url_variables or name == BASE_URL_VARIABLE or name.startswith("CLAUDE_CODE_USE_")
        if chooses_upstream and str(value) != variables.get(name):
            return name
    return None


def _uses_login(env: LaunchEnv, variables: Mapping[str, str]) -> bool:
    """Return whether Claude Code will call Anthropic with a subscription's token, and not with an API key."""
    state = _read_state(env)
    api_key = variables.get("ANTHROPIC_API_KEY", "")
    if api_key[-REJECTED_KEY_CHARACTERS:] in get_list(state, "customApiKeyResponses", "rejected"):
        api_key = ""
    login_token = variables.get("CLAUDE_CODE_OAUTH_TOKEN", "")
    if credential := variables.get("ANTHROPIC_AUTH_TOKEN") or api_key or login_token:
        return credential == login_token or credential.startswith(CLAUDE_LOGIN_PREFIX)
    settings = _read_settings(env, include_project=_is_project_trusted(env))
    return not settings.get("apiKeyHelper") and not state.get("primaryApiKey")
