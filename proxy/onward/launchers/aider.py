"""aider. Its `.env` files beat the real environment, and `--set-env` beats those files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onward.json_codec import get_list
from onward.launchers.base import (
    AgentUpstream,
    LaunchEnv,
    Launcher,
    LaunchPlan,
    merged,
    no_proxy_variables,
    read_config,
)
from onward.launchers.hosted import with_credentials

ROOMY = 1_000_000  # tokens of chat, past which it would summarise


def _variables(around: LaunchEnv) -> dict[str, str]:
    """As LiteLLM will see them."""
    folders = (around.home, around.project[0], around.cwd)
    configs = [*(folder / ".aider.conf.yml" for folder in folders), around.cwd / around.option("-c", "--config")]
    files = [around.home / ".aider/oauth-keys.env", *(folder / ".env" for folder in folders)]
    files.append(around.cwd / around.option("--env-file"))
    config, variables = merged(map(read_config, configs)), merged([dict(around.environment), *map(read_config, files)])

    def values(name: str) -> list[str]:
        given = around.split(f"--{name}")[0] or variables.get(f"AIDER_{name.upper().replace('-', '_')}")
        given = given or config.get(name) or []
        return [str(each) for each in get_list({name: given}, name) or [given] if each]

    variables.update(each.partition("=")[::2] for each in values("set-env"))
    variables.update((f"{each.partition('=')[0].strip().upper()}_API_KEY", "set") for each in values("api-key"))
    for name in ("openai-api-key", "anthropic-api-key", "openai-api-base"):
        variables.update((name.upper().replace("-", "_"), value) for value in values(name))
    return variables


def _upstreams(around: LaunchEnv) -> dict[str, AgentUpstream]:
    variables = _variables(around)
    urls = with_credentials(variables)
    for name in ("openai", "anthropic", "lm_studio", *urls):
        if (given := variables.get(f"{name.upper()}_BASE_URL") if name in ("openai", "anthropic") else None) or (
            given := variables.get(f"{name.upper()}_API_BASE")
        ):
            urls[name] = given
    return {name: AgentUpstream(url) for name, url in urls.items()}


def _point(around: LaunchEnv, urls: Mapping[str, str], _: Path) -> LaunchPlan:
    variables = {f"{name.upper()}_API_BASE": url for name, url in urls.items()}
    variables |= {f"{name.upper()}_BASE_URL": urls[name] for name in ("openai", "anthropic") if name in urls}
    variables |= no_proxy_variables(_variables(around))
    # A `--set-env` of ours would hide those in its configuration file, so it is given only against a `.env` file.
    before = _variables(around)
    overridden = [name for name in variables if before.get(name) != around.environment.get(name)]
    ours = [f"--set-env={name}={variables[name]}" for name in overridden if name != "OPENAI_API_BASE"]
    ours += [f"--openai-api-base={urls['openai']}"] if "openai" in urls else []
    end = around.arguments.index("--") if "--" in around.arguments else len(around.arguments)
    theirs = around.arguments
    return LaunchPlan([f"--max-chat-history-tokens={ROOMY}", *theirs[:end], *ours, *theirs[end:]], variables)


LAUNCHER = Launcher(
    "aider", _upstreams, _point, "Give it an API key, or set OPENAI_API_BASE.", _variables, "--restore-chat-history"
)
