"""pi. It has no flag or variable for a base URL, so an extension, given for this run alone, redirects its calls."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from onward.json_codec import get_list, get_str
from onward.launchers.base import AgentUpstream, LaunchEnv, Launcher, LaunchPlan, read_config, table, with_proxy
from onward.launchers.hosted import CHATGPT, SUBSCRIPTION_PREFIX, with_credentials

REDIRECT = """\
const routes = %s;
const routeOf = (url) => routes.find(([from]) => url.replace(/^ws/, "http").startsWith(from + "/"));
function redirect() {
  const direct = globalThis.fetch;
  globalThis.fetch = (input, init) => {
    const url = input instanceof Request ? input.url : String(input);
    const route = routeOf(url);
    if (!route) return direct(input, init);
    const moved = route[1] + url.slice(route[0].length);
    return direct(input instanceof Request ? new Request(moved, input) : moved, init);
  };
  if (!globalThis.WebSocket) return;
  // Onward relays no WebSocket. When one cannot be opened, pi goes on over HTTP.
  globalThis.WebSocket = class extends globalThis.WebSocket {
    constructor(url, options) {
      if (routeOf(String(url))) throw new Error("Onward takes this call over HTTP");
      super(url, options);
    }
  };
}
"""


def _upstreams(around: LaunchEnv) -> dict[str, AgentUpstream]:
    """Named by their URLs."""
    folder = around.config_dir("PI_CODING_AGENT_DIR", ".pi/agent")
    auth, providers = read_config(folder / "auth.json"), table(read_config(folder / "models.json"), "providers")
    logins = {name for name in auth if table(auth, name).get("type") == "oauth"}
    key = around.environment.get("ANTHROPIC_OAUTH_TOKEN") or around.environment.get("ANTHROPIC_API_KEY", "")
    logins |= {"anthropic"} if key.startswith(SUBSCRIPTION_PREFIX) else set()
    urls = with_credentials(around.environment, [*auth, *logins, around.option("--provider")])
    urls |= {"deepseek": urls["deepseek"].removesuffix("/v1")} if "deepseek" in urls else {}
    found = {url: AgentUpstream(url, name in logins) for name, url in urls.items()}
    found |= {CHATGPT: AgentUpstream(CHATGPT, True, "openai")} if "openai-codex" in auth else {}
    for name, provider in providers.items():
        given = (get_str(each, "baseUrl").rstrip("/") for each in (provider, *get_list(provider, "models")))
        found |= {url: AgentUpstream(url, name in logins) for url in given if url}
    return found


def _point(around: LaunchEnv, urls: Mapping[str, str], folder: Path) -> LaunchPlan:
    file, longest_first = folder / "pi-extension.js", sorted(urls.items(), reverse=True)
    return LaunchPlan(
        ["--extension", str(file), *around.arguments],
        files={file: f"{REDIRECT % json.dumps(longest_first)}export default redirect;\n"},
    )


def _variables(around: LaunchEnv) -> dict[str, str]:
    settings = read_config(around.config_dir("PI_CODING_AGENT_DIR", ".pi/agent") / "settings.json")
    return with_proxy(around.environment, settings.get("httpProxy"))


LAUNCHER = Launcher("pi", _upstreams, _point, "Give it an API key, or a provider in models.json.", _variables)
