"""Matches upstreams to the environment variables of providers' SDKs, for `onward run -- COMMAND` and `onward doctor`.

A program may use both OpenAI's SDK and Anthropic's. Each gets its own route to its own upstream, so that an API key can
reach only the provider that it is meant for.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from onward.errors import SettingError
from onward.settings import Settings
from onward.upstream.address import Address, is_loopback

BEDROCK_URL_VARIABLE = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
BEDROCK_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
OLLAMA_HOST_VARIABLE = "OLLAMA_HOST"
OLLAMA_PORT = 11434
DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class ProviderSdk:
    """The environment variables that one provider's SDK reads.

    Attributes:
        name: The provider's short name, which also stands for the address of its own API.
        flag: Onward's flag for this provider's upstream.
        url_variables: The variables from which the SDK takes its base URL.
        key_variable: The variable from which the SDK takes its API key.
    """

    name: str
    flag: str
    url_variables: tuple[str, ...]
    key_variable: str

    @property
    def default_address(self) -> Address:
        """The provider's own API, which the SDK uses if no variable names another."""
        return Address.parse(self.name)

    def read_address(self, environment: Mapping[str, str]) -> Address | None:
        """Return the upstream that the SDK's variables name, if any. Raises `SettingError` for a bad or unclear URL."""
        urls = {name: environment[name] for name in self.url_variables if environment.get(name, "").strip()}
        try:
            addresses = {Address.parse(url) for url in urls.values()}
        except ValueError as error:
            raise SettingError(f"{' or '.join(urls)} {error}.") from None
        if len(addresses) > 1:
            raise SettingError(f"{' and '.join(urls)} name different upstreams. Choose one with {self.flag}.")
        return next(iter(addresses), None)


OPENAI = ProviderSdk("openai", "--upstream", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "OPENAI_API_KEY")
ANTHROPIC = ProviderSdk("anthropic", "--anthropic-upstream", ("ANTHROPIC_BASE_URL",), "ANTHROPIC_API_KEY")


@dataclass(frozen=True, slots=True)
class ProviderRoute:
    """The upstream for one provider's SDK.

    Attributes:
        is_from_environment: Whether the address came from the SDK's own variable, and not from Onward's settings.
        settings: The settings for a proxy with this upstream alone, and with only the keys that are meant for it.
    """

    provider: ProviderSdk
    address: Address
    is_from_environment: bool
    settings: Settings

    @property
    def base_url_suffix(self) -> str:
        """What follows Onward's origin in the SDK's base URL, so that calls reach the paths that they did before."""
        if self.provider is ANTHROPIC:
            return ""
        if self.is_from_environment:
            return self.address.base_url_suffix
        return "/v1"


def find_routes(settings: Settings, environment: Mapping[str, str]) -> list[ProviderRoute]:
    """Return a route for each provider whose upstream is known, from the settings or else from the environment."""
    # The configured API keys belong to the configured upstream or, if there is none, to the first upstream found.
    key_owner = settings.upstream or settings.anthropic_upstream
    routes = []
    for provider, configured in _configured_addresses(settings).items():
        address = configured or provider.read_address(environment)
        if address is None:
            continue
        if key_owner is None:
            key_owner = address
        route_settings = replace(settings, upstream=address, anthropic_upstream=None)
        if address != key_owner:
            route_settings = _without_upstream_keys(route_settings)
        routes.append(ProviderRoute(provider, address, configured is None, route_settings))
    return routes


def is_ollama_host(address: Address, environment: Mapping[str, str]) -> bool:
    """Return whether Ollama's SDKs and command line would call this upstream. Their variable may omit any part."""
    text = environment.get(OLLAMA_HOST_VARIABLE, "").strip()
    try:
        own = urlsplit(text if "://" in text else f"//{text}")
        own_port = own.port or DEFAULT_PORTS.get(own.scheme, OLLAMA_PORT)
    except ValueError:
        return False
    upstream = urlsplit(address.origin)
    own_host = own.hostname or "localhost"
    is_same_machine = is_loopback(address.host) and (is_loopback(own_host) or own_host in ("0.0.0.0", "::"))
    is_same_port = own_port == (upstream.port or DEFAULT_PORTS[upstream.scheme])
    is_same_path = own.path.rstrip("/") == address.path_for("/").rstrip("/")
    return (own_host == address.host or is_same_machine) and is_same_port and is_same_path


def serves_aws_sdks(route: ProviderRoute, environment: Mapping[str, str]) -> bool:
    """Return whether a route leads to the Bedrock that AWS's SDKs would call, and can authenticate their calls."""
    own_url = environment.get(BEDROCK_URL_VARIABLE, "").strip().rstrip("/")
    is_bedrock = route.address.is_bedrock_runtime or own_url == route.address.origin + route.address.path
    return is_bedrock and bool(
        route.settings.aws_sign or route.settings.api_key or environment.get(BEDROCK_KEY_VARIABLE)
    )


def _configured_addresses(settings: Settings) -> dict[ProviderSdk, Address | None]:
    if settings.upstream and settings.upstream.host == ANTHROPIC.default_address.host:
        return {OPENAI: None, ANTHROPIC: settings.anthropic_upstream or settings.upstream}
    return {OPENAI: settings.upstream, ANTHROPIC: settings.anthropic_upstream}


def _without_upstream_keys(settings: Settings) -> Settings:
    """Remove the keys that would go to the proxy's upstream. A key for a separate summary upstream is kept."""
    summary_api_key = settings.summary_api_key if settings.summary_upstream else None
    return replace(settings, api_key=None, summary_api_key=summary_api_key)
