"""opencode. It can change provider within a session, so each one that it could use is given a proxy."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

from onward.launchers.base import (
    AgentUpstream,
    Config,
    LaunchEnv,
    Launcher,
    LaunchPlan,
    merged,
    parse_config,
    read_config,
    table,
)
from onward.launchers.hosted import with_credentials

INLINE = "OPENCODE_CONFIG_CONTENT"  # beats its files
OWN_SERVICE = "https://opencode.ai/zen/v1"  # which it uses when it has no other
FILES = ("opencode.json", "opencode.jsonc")


def _inline(around: LaunchEnv) -> Config:
    return parse_config(around.environment.get(INLINE, ""), ".json", INLINE)


def _config(around: LaunchEnv) -> Config:
    own, named = around.config_dir("XDG_CONFIG_HOME", ".config") / "opencode", around.environment.get("OPENCODE_CONFIG")
    folders = [*around.project, *(folder / ".opencode" for folder in around.project)]
    folders.append(around.config_dir("OPENCODE_CONFIG_DIR", ".opencode"))
    files = [*(own / name for name in ("config.json", *FILES)), *([around.cwd / named] if named else [])]
    files += [folder / name for folder in folders for name in FILES]
    return merged([*map(read_config, files), _inline(around)])


def _upstreams(around: LaunchEnv) -> dict[str, AgentUpstream]:
    variables, config = around.environment, _config(around)
    auth = read_config(around.config_dir("XDG_DATA_HOME", ".local/share") / "opencode" / "auth.json")
    catalogue = read_config(around.config_dir("XDG_CACHE_HOME", ".cache") / "opencode" / "models.json")
    providers = table(config, "provider")
    urls = with_credentials(variables, [*auth, *providers])
    for name, suffix in (("openai", ""), ("anthropic", "/v1")):  # whose SDKs read a variable
        if name in urls:
            urls[name] = variables.get(f"{name.upper()}_BASE_URL") or urls[name] + suffix
    for name in {**auth, **providers}:
        provider = table(providers, name)
        given = table(provider, "options").get("baseURL") or provider.get("api")
        url = given or urls.get(name) or table(catalogue, name).get("api") or ""
        urls[name] = re.sub(r"\{env:(\w+)\}", lambda found: variables.get(found[1], ""), str(url))
    if not urls or "opencode" in urls or str(config.get("model")).startswith("opencode/"):
        urls["opencode"] = urls.get("opencode") or OWN_SERVICE
    logins = {name for name in auth if table(auth, name).get("type") == "oauth"}
    enabled = set(config.get("enabled_providers") or urls) - set(config.get("disabled_providers") or ())
    # The plug-ins for its other log-ins choose their own addresses.
    usable = (name for name in urls if name in enabled and name not in logins - {"anthropic"})
    return {name: AgentUpstream(urls[name], name in logins) for name in usable if urls[name] and "{" not in urls[name]}


def _point(around: LaunchEnv, urls: Mapping[str, str], _: Path) -> LaunchPlan:
    ours = {"provider": {name: {"options": {"baseURL": url}} for name, url in urls.items()}}
    return LaunchPlan(around.arguments, {INLINE: json.dumps(merged([_inline(around), ours]))})


LAUNCHER = Launcher("opencode", _upstreams, _point, "Give it an API key, or a provider with a baseURL.")
