"""Where a request goes. Only the configured upstream decides the host."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

PROVIDER_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com/v1",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "together": "https://api.together.xyz/v1",
    "xai": "https://api.x.ai/v1",
    "ollama": "http://127.0.0.1:11434/v1",
    "lmstudio": "http://127.0.0.1:1234/v1",
    "llamacpp": "http://127.0.0.1:8080/v1",
    "vllm": "http://127.0.0.1:8000/v1",
}
_STANDS_FOR_V1 = re.compile(r"/(?:v\d+[a-z\d]*|openai)$")
_BESIDE_V1 = re.compile(r"/(?:api|(?:upload/)?v1(?:alpha|beta)\d*)/")  # Ollama's and Gemini's own APIs
_VERSION = re.compile(r"(?:/v\d+[a-z\d]*)?(?:/openai)?$")
_CLOUDS = (".api.aws", ".googleapis.com", ".services.ai.azure.com")
_GEMINIS_V1 = re.compile(r"/v1/models/[^/]+:")
_PORT = re.compile(r":([^:\]]+)$")
_V1 = re.compile(r"/v1(?=/|$)")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True, slots=True)
class Address:
    origin: str
    host: str
    path: str
    query: str = ""

    @classmethod
    def parse(cls, text: str) -> Address:
        """Errors never quote `text`, which may hold a secret."""
        url = urlsplit(PROVIDER_URLS.get(text.strip().lower(), text.strip()))
        if url.scheme not in ("http", "https") or not url.hostname or re.search(r"\s", text.strip()):
            raise ValueError(f"must be an http(s) URL or one of {', '.join(PROVIDER_URLS)}")
        if url.username or url.password:
            raise ValueError("must not hold a user name or password; use `api_key`")
        port = _PORT.search(url.netloc)
        if port and not (port[1].isdecimal() and 0 < int(port[1]) < 65536):
            raise ValueError("must have a port from 1 to 65535")
        return cls(f"{url.scheme}://{url.netloc}", url.hostname, url.path.rstrip("/"), url.query)

    def __str__(self) -> str:
        return self.origin + self.path

    @property
    def is_hosted(self) -> bool:
        is_known = self.host.endswith(_CLOUDS) or any(url.startswith(self.origin + "/") for url in _WITH_SLASH)
        return self.origin.startswith("https:") and is_known

    @property
    def base_url_suffix(self) -> str:
        """What follows Onward's origin in a base URL, so that calls reach the paths that they did before."""
        return "/v1" if self.path_for("/v1") == self.path else ""

    def path_for(self, path: str) -> str:
        if self.path.endswith("/openai") and _GEMINIS_V1.match(path):
            return _VERSION.sub("", self.path) + path
        if _STANDS_FOR_V1.search(self.path) and _V1.match(path):
            return self.path + path.removeprefix("/v1")
        if _STANDS_FOR_V1.search(self.path) and _BESIDE_V1.match(path):
            return path if path.startswith(self.path + "/") else _VERSION.sub("", self.path) + path
        return self.path + path

    def url(self, path: str, query: str = "") -> str:
        """The URL of a path that a client asked Onward for."""
        given = {pair.partition("=")[0] for pair in query.split("&")}
        own = [pair for pair in self.query.split("&") if pair.partition("=")[0] not in given]
        query = "&".join(filter(None, [*own, query]))
        origin = self.origin
        if path.startswith("/inference-profiles") and self.host.endswith(".amazonaws.com"):  # Bedrock's other half
            origin = origin.replace("//bedrock-runtime.", "//bedrock.")
        return origin + self.path_for(path) + (f"?{query}" if query else "")


_WITH_SLASH = [url + "/" for url in PROVIDER_URLS.values()]
