"""The launcher for pi.

pi has no flag or variable for a base URL. So it is given an extension, for this run alone, which redirects its calls.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onward.json_codec import dig, get_list, get_object, get_str
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher, LaunchPlan, with_default_proxy
from onward.launchers.config_files import read_config
from onward.launchers.hosted import CHATGPT_URL, providers_with_keys
from onward.launchers.node_redirect import build_redirect_script
from onward.upstream.subscriptions import CLAUDE_LOGIN_PREFIX


class PiLauncher(Launcher):
    """Starts pi. Its upstreams are named by their URLs, which is how the extension finds them."""

    command = "pi"
    advice = "Set an API key for pi, or add a provider to models.json."

    def read_variables(self, env: LaunchEnv) -> dict[str, str]:
        """Return the variables with the proxy that pi's settings may name."""
        settings = read_config(_agent_dir(env) / "settings.json")
        return with_default_proxy(env.environment, settings.get("httpProxy"))

    def find_upstreams(self, env: LaunchEnv) -> dict[str, AgentUpstream]:
        """Return the built-in providers that have a credential, and every base URL in `models.json`."""
        auth = read_config(_agent_dir(env) / "auth.json")
        logins = {name for name in auth if dig(auth, name, "type") == "oauth"}
        anthropic_key = env.environment.get("ANTHROPIC_OAUTH_TOKEN") or env.environment.get("ANTHROPIC_API_KEY", "")
        if anthropic_key.startswith(CLAUDE_LOGIN_PREFIX):
            logins.add("anthropic")

        urls = providers_with_keys(env.environment, [*auth, *logins, env.last_flag_value("--provider")])
        if "deepseek" in urls:  # pi calls DeepSeek without the version.
            urls["deepseek"] = urls["deepseek"].removesuffix("/v1")
        upstreams = {url: AgentUpstream(url, is_login=name in logins) for name, url in urls.items()}
        if "openai-codex" in auth:
            upstreams[CHATGPT_URL] = AgentUpstream(CHATGPT_URL, is_login=True, api_key_upstream="openai")

        custom_providers = get_object(read_config(_agent_dir(env) / "models.json"), "providers")
        for name, provider in custom_providers.items():
            for entry in (provider, *get_list(provider, "models")):
                if url := get_str(entry, "baseUrl").rstrip("/"):
                    upstreams[url] = AgentUpstream(url, is_login=name in logins)
        return upstreams

    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Write the extension, and pass it with `--extension`."""
        extension_file = scratch_dir / "pi-extension.js"
        source = build_redirect_script(urls) + "export default redirect;\n"
        return LaunchPlan(["--extension", str(extension_file), *env.arguments], files={extension_file: source})


def _agent_dir(env: LaunchEnv) -> Path:
    return env.config_dir("PI_CODING_AGENT_DIR", ".pi/agent")
