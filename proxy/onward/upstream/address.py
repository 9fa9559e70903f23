"""An upstream's base URL, and the mapping of a client's path onto it.

Clients call Onward under `/v1`, while a provider's base URL may end in `/v1`, in another version, in `/openai`, or in
nothing. `Address.path_for` reconciles the two. Only the configured upstream ever decides the host.
"""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

# The short names that a setting may give in place of a URL.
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
MAX_PORT = 65535

_PROVIDER_ORIGINS = frozenset(f"{url.scheme}://{url.netloc}" for url in map(urlsplit, PROVIDER_URLS.values()))
_CLOUD_DOMAINS = (".api.aws", ".googleapis.com", ".services.ai.azure.com")
_PORT = re.compile(r":([^:\]]+)$")

# These match the end of a base URL's path.
_STANDS_FOR_V1 = re.compile(r"/(?:v\d+[a-z\d]*|openai)$")
_VERSION_SUFFIX = re.compile(r"(?:/v\d+[a-z\d]*)?(?:/openai)?$")
# These match the start of a client's path.
_V1_PATH = re.compile(r"/v1(?=/|$)")
# Ollama's and Gemini's own APIs, and the root, at which Ollama's command line checks that the server is up.
_NATIVE_API_PATH = re.compile(r"/(?:api|(?:upload/)?v1(?:alpha|beta)\d*)/|/$")
_BEDROCK_RUNTIME_HOST = re.compile(r"(?:^|\.)bedrock-runtime(?:-fips)?\..+\.(?:amazonaws\.com(?:\.cn)?|api\.aws)$")
_GEMINI_V1_PATH = re.compile(r"/v1/models/[^/]+:")


@dataclass(frozen=True, slots=True)
class Address:
    """The base URL of an upstream. Its string form leaves out the query, which may hold a key.

    Attributes:
        origin: The scheme, host and port.
        host: The host alone.
        path: The base path, without a trailing slash.
        query: Parameters to add to every request, such as Azure's `api-version`.
    """

    origin: str
    host: str
    path: str
    query: str = ""

    @classmethod
    def parse(cls, text: str) -> Address:
        """Parse a URL or a provider's short name. Raises ValueError, which never quotes a text that may be secret."""
        text = text.strip()
        url = urlsplit(PROVIDER_URLS.get(text.lower(), text))
        if url.scheme not in ("http", "https") or not url.hostname or re.search(r"\s", text):
            raise ValueError(f"must be an http(s) URL or one of {', '.join(PROVIDER_URLS)}")
        if url.username or url.password:
            raise ValueError("must not hold a user name or password; use `api_key`")
        port = _PORT.search(url.netloc)
        if port and not (port[1].isdecimal() and 1 <= int(port[1]) <= MAX_PORT):
            raise ValueError(f"must have a port from 1 to {MAX_PORT}")
        return cls(f"{url.scheme}://{url.netloc}", url.hostname, url.path.rstrip("/"), url.query)

    def __str__(self) -> str:
        return self.origin + self.path

    @property
    def url_with_query(self) -> str:
        """The base URL as it was configured. It is not for display."""
        return f"{self}?{self.query}" if self.query else str(self)

    @property
    def uses_tls(self) -> bool:
        """Whether the upstream is called over HTTPS."""
        return self.origin.startswith("https:")

    @property
    def port(self) -> int:
        """The port that the URL names, or else that of its scheme."""
        return urlsplit(self.origin).port or (443 if self.uses_tls else 80)

    @property
    def is_hosted(self) -> bool:
        """Whether this is a known provider's or cloud's API, and so cannot be a self-hosted server."""
        return self.uses_tls and (self.origin in _PROVIDER_ORIGINS or self.host.endswith(_CLOUD_DOMAINS))

    @property
    def is_bedrock_runtime(self) -> bool:
        """Whether this is Bedrock's runtime, on its public host or on that of a FIPS or VPC endpoint."""
        return bool(_BEDROCK_RUNTIME_HOST.search(self.host))

    @property
    def base_url_suffix(self) -> str:
        """What to put after Onward's origin in a client's base URL, so that it reaches the paths that it did before."""
        return "/v1" if _STANDS_FOR_V1.search(self.path) else ""

    def path_for(self, client_path: str) -> str:
        """Return the upstream's path for a path that a client asked Onward for."""
        if not _STANDS_FOR_V1.search(self.path):
            return self.path + client_path
        if self.path.endswith("/openai") and _GEMINI_V1_PATH.match(client_path):
            return self._unversioned_path + client_path
        if _V1_PATH.match(client_path):
            return self.path + client_path.removeprefix("/v1")
        if not _NATIVE_API_PATH.match(client_path):
            return self.path + client_path
        # A provider's native API lies beside its OpenAI-compatible one, not under it.
        if client_path.startswith(self.path + "/"):
            return client_path
        return self._unversioned_path + client_path

    def url(self, client_path: str, client_query: str = "") -> str:
        """Return the upstream's URL for a client's request. The client's parameters override the configured ones."""
        origin = self.origin
        if client_path.startswith("/inference-profiles") and self.host.endswith(".amazonaws.com"):
            origin = origin.replace("//bedrock-runtime.", "//bedrock.")  # Bedrock's control plane has its own host.
        url = origin + self.path_for(client_path)
        client_names = {pair.partition("=")[0] for pair in client_query.split("&")}
        configured = [pair for pair in self.query.split("&") if pair.partition("=")[0] not in client_names]
        query = "&".join(filter(None, [*configured, client_query]))
        return f"{url}?{query}" if query else url

    @property
    def _unversioned_path(self) -> str:
        return _VERSION_SUFFIX.sub("", self.path)


def is_loopback(host: str) -> bool:
    """Return whether a host name or an IP address means this machine."""
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_loopback_authority(authority: str) -> bool:
    """Return whether a host with an optional port, as in a Host header, means this machine."""
    try:
        return is_loopback(urlsplit(f"//{authority}").hostname or "")
    except ValueError:
        return False
