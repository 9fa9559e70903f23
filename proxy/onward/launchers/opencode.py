"""The launcher for opencode.

opencode can change provider within a session, so every provider that it could use is given a proxy.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from onward.json_codec import dig, encode_ascii, get_object
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher, LaunchPlan
from onward.launchers.config_files import Config, merge_configs, parse_config, read_config, read_configs
from onward.launchers.hosted import providers_with_keys

INLINE_CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"  # The settings in this variable override opencode's files.
CONFIG_FILE_NAMES = ("opencode.json", "opencode.jsonc")
OWN_SERVICE_URL = "https://opencode.ai/zen/v1"  # opencode uses its own service when it has no other provider.
# The SDKs of these providers read NAME_BASE_URL. Without it, they add this to the provider's usual base URL.
_SDK_URL_SUFFIXES = {"openai": "", "anthropic": "/v1"}
_VARIABLE_REFERENCE = re.compile(r"\{env:(\w+)\}")


class OpencodeLauncher(Launcher):
    """Starts opencode. Its upstreams are named by provider."""

    command = "opencode"
    advice = "Set an API key for opencode, or add a provider with a baseURL."

    def find_upstreams(self, env: LaunchEnv) -> dict[str, AgentUpstream]:
        """Return each enabled provider whose base URL is known and can be overridden."""
        config = _read_settings(env)
        auth = read_config(env.config_dir("XDG_DATA_HOME", ".local/share") / "opencode" / "auth.json")
        urls = _provider_urls(env, config, auth)
        enabled = set(config.get("enabled_providers") or urls) - set(config.get("disabled_providers") or ())
        upstreams = {}
        for name, url in urls.items():
            is_login = dig(auth, name, "type") == "oauth"
            if is_login and name != "anthropic":  # The plug-ins for other log-ins choose their own addresses.
                continue
            has_placeholder = "{" in url
            if name in enabled and url and not has_placeholder:
                upstreams[name] = AgentUpstream(url, is_login=is_login)
        return upstreams

    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Add the base URLs to the settings that opencode takes from a variable."""
        overrides = {"provider": {name: {"options": {"baseURL": url}} for name, url in urls.items()}}
        inline_config = merge_configs(_read_inline_config(env), overrides)
        return LaunchPlan(env.arguments, {INLINE_CONFIG_VARIABLE: encode_ascii(inline_config)})


def _read_inline_config(env: LaunchEnv) -> Config:
    return parse_config(env.environment.get(INLINE_CONFIG_VARIABLE, ""), ".json", INLINE_CONFIG_VARIABLE)


def _read_settings(env: LaunchEnv) -> Config:
    """Merge opencode's settings from all their sources, in its own order."""
    user_dir = env.config_dir("XDG_CONFIG_HOME", ".config") / "opencode"
    files = [user_dir / name for name in ("config.json", *CONFIG_FILE_NAMES)]
    if named_file := env.environment.get("OPENCODE_CONFIG"):
        files.append(env.cwd / named_file)
    directories = [
        *env.project_dirs,
        *(directory / ".opencode" for directory in env.project_dirs),
        env.config_dir("OPENCODE_CONFIG_DIR", ".opencode"),
    ]
    files += [directory / name for directory in directories for name in CONFIG_FILE_NAMES]
    return merge_configs(read_configs(files), _read_inline_config(env))


def _provider_urls(env: LaunchEnv, config: Config, auth: Config) -> dict[str, str]:
    """Return the base URL of each provider that has a credential or settings. A URL is empty if it is not known."""
    variables = env.environment
    providers = get_object(config, "provider")
    catalogue = read_config(env.config_dir("XDG_CACHE_HOME", ".cache") / "opencode" / "models.json")
    urls = providers_with_keys(variables, [*auth, *providers])
    for name, suffix in _SDK_URL_SUFFIXES.items():
        if name in urls:
            urls[name] = variables.get(f"{name.upper()}_BASE_URL") or urls[name] + suffix
    for name in {**auth, **providers}:
        configured_url = dig(providers, name, "options", "baseURL") or dig(providers, name, "api")
        url = configured_url or urls.get(name) or dig(catalogue, name, "api") or ""
        urls[name] = _VARIABLE_REFERENCE.sub(lambda reference: variables.get(reference[1], ""), str(url))
    if not urls or "opencode" in urls or str(config.get("model")).startswith("opencode/"):
        urls["opencode"] = urls.get("opencode") or OWN_SERVICE_URL
    return urls
