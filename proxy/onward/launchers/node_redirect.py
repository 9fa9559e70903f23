"""A script that redirects a Node.js agent's calls to Onward, for an agent that cannot be given a base URL."""

from __future__ import annotations

from collections.abc import Mapping

from onward.json_codec import encode_ascii

_SCRIPT = """\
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


def build_redirect_script(onward_urls: Mapping[str, str]) -> str:
    """Return JavaScript that defines `redirect()`, which sends each key of `onward_urls` to its value from then on."""
    # The first matching route wins, and this order puts a URL before any prefix of it.
    routes = sorted(onward_urls.items(), reverse=True)
    return _SCRIPT % encode_ascii(routes)
