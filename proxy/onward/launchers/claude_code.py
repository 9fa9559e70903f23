"""Claude Code. The `env` of its settings beats the real environment, and `--settings` beats all but managed settings.

It is pointed at Onward by `--settings` alone. A variable would be inherited by the daemon of its background sessions,
which outlives the proxy.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from onward.errors import SettingError
from onward.json_codec import dig, get_count, get_list
from onward.launchers import claude_clouds
from onward.launchers.base import (
    AgentUpstream,
    Config,
    LaunchEnv,
    Launcher,
    LaunchPlan,
    merged,
    no_proxy_variables,
    parse_config,
    read_config,
    table,
)
from onward.launchers.hosted import SUBSCRIPTION_PREFIX
from onward.upstream.address import PROVIDER_URLS

BASE_URL = "ANTHROPIC_BASE_URL"
KEY_ENDING = 20  # characters by which it remembers a key that the user told it not to use
MANAGED = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
# These call no model, and most of them take no `--settings`.
CHORES = frozenset(
    {"attach", "auth", "daemon", "doctor", "install", "logs", "mcp", "plugin", "rm", "setup-token", "stop", "update"}
)


def _state(around: LaunchEnv) -> Config:
    return read_config(around.config_dir("CLAUDE_CONFIG_DIR", "") / ".claude.json")


def _given(around: LaunchEnv) -> Config:
    given = around.option("--settings")
    is_inline = not given or given.lstrip().startswith("{")
    return parse_config(given, ".json", "--settings") if is_inline else read_config(around.cwd / given)


def _managed(around: LaunchEnv) -> Config:
    folder = around.root / Path(MANAGED.get(sys.platform, "/etc/claude-code").removeprefix("/"))
    files = [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/*.json"))]
    return merged(
        map(read_config, [*files, around.config_dir("CLAUDE_CONFIG_DIR", ".claude") / "remote-settings.json"])
    )


def _is_trusted(around: LaunchEnv) -> bool:
    projects = table(_state(around), "projects")
    accepted = (
        table(projects, each.as_posix()).get("hasTrustDialogAccepted") for each in (around.cwd, *around.cwd.parents)
    )
    return bool({"-p", "--print"} & {*around.arguments}) or any(accepted)


def _settings(around: LaunchEnv, is_trusted: bool) -> Config:
    files = {
        "user": [around.config_dir("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"],
        "project": [around.cwd / ".claude/settings.json"],
        "local": [each / ".claude/settings.local.json" for each in (around.cwd, around.project[0])],
    }
    chosen = around.split("--setting-sources")[0]
    sources = [name for name in files if not chosen or name in chosen[-1].replace(" ", "").split(",")]
    read = (read_config(file) for name in sources if is_trusted or name == "user" for file in files[name])
    return merged([{"env": table(_state(around), "env")}, *read, _given(around), _managed(around)])


def _variables(around: LaunchEnv) -> dict[str, str]:
    """A project that the user has not yet trusted must not choose where their key goes."""
    own = table(_settings(around, _is_trusted(around)), "env")
    return {name: str(value) for name, value in {**around.environment, **own}.items()}


def _upstreams(around: LaunchEnv) -> dict[str, AgentUpstream]:
    variables, state = _variables(around), _state(around)
    clouds, trusted = claude_clouds.upstreams(variables), _settings(around, is_trusted=True)
    if_trusted = table(trusted, "env")
    for name in clouds or [BASE_URL]:
        if name in table(_managed(around), "env"):
            raise SettingError(
                f"Claude Code's managed settings fix {name}, and nothing overrides them, so its calls would go past "
                "Onward. Their owner can point it at an `onward serve --upstream URL`."
            )
    for name in (each for each in if_trusted if each in (*clouds, BASE_URL) or each.startswith("CLAUDE_CODE_USE_")):
        if str(if_trusted[name]) != variables.get(name):
            doubt = f"This project sets {name}, and you have not yet trusted it"
            return {each: replace(clouds.get(each) or AgentUpstream(""), doubt=doubt) for each in clouds or [BASE_URL]}
    if any(each.is_signed for each in clouds.values()) and trusted.get("awsCredentialExport"):
        raise SettingError(
            "Claude Code gets its AWS credentials from awsCredentialExport, so Onward could not sign its calls. "
            "Give them to an AWS profile as its credential_process, or use AWS_BEARER_TOKEN_BEDROCK."
        )
    if clouds:
        return clouds
    key = variables.get("ANTHROPIC_API_KEY", "")
    if key[-KEY_ENDING:] in table(state, "customApiKeyResponses").get("rejected", ()):
        key = ""
    key = variables.get("ANTHROPIC_AUTH_TOKEN") or key or variables.get("CLAUDE_CODE_OAUTH_TOKEN", "")
    has_stored_key = _settings(around, _is_trusted(around)).get("apiKeyHelper") or state.get("primaryApiKey")
    is_login = key.startswith(SUBSCRIPTION_PREFIX) or key == variables.get("CLAUDE_CODE_OAUTH_TOKEN", "")
    url = variables.get(BASE_URL) or PROVIDER_URLS["anthropic"]
    return {BASE_URL: AgentUpstream(url, is_login and bool(key or not has_stored_key))}


def _point(around: LaunchEnv, urls: Mapping[str, str], folder: Path) -> LaunchPlan:
    if CHORES.intersection(around.arguments[:1]):
        return LaunchPlan(around.arguments)
    file, ours = folder / "claude-settings.json", {**urls, **no_proxy_variables(_variables(around))}
    if "ANTHROPIC_FOUNDRY_BASE_URL" in urls:  # it refuses to have both
        ours["ANTHROPIC_FOUNDRY_RESOURCE"] = ""
    theirs = around.split("--settings")[1]
    command = theirs[:1] if theirs[:1] == ["agents"] else []
    return LaunchPlan(
        [*command, "--settings", str(file), *theirs[len(command) :]],
        files={file: json.dumps(merged([_given(around), {"env": ours}]))},
        files_after_exit={file: json.dumps(_given(around))},
    )


def _has_work(around: LaunchEnv, since: float, seen: Collection[str]) -> bool:
    if not (around.config_dir("CLAUDE_CONFIG_DIR", ".claude") / "daemon").exists():
        return False
    with contextlib.suppress(ValueError):
        answer = around.ask("claude", "agents", "--json")
        sessions = get_list(json.loads(answer[answer.index("[") : answer.rindex("]") + 1]))
        ours = (
            each for each in sessions if get_count(each, "startedAt") >= 1000 * since or dig(each, "sessionId") in seen
        )
        return any(dig(each, "kind") == "background" for each in ours)
    return False


LAUNCHER = Launcher(
    "claude",
    _upstreams,
    _point,
    read_variables=_variables,
    resume_arguments="--resume {}",
    has_background_work=_has_work,
)
