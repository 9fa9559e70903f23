"""Which upstream belongs to which provider's environment variables, so that a key reaches only its own provider."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from onward.errors import SettingError
from onward.settings import Settings
from onward.upstream.address import Address


@dataclass(frozen=True, slots=True)
class Provider:
    name: str  # also the short name of its own API
    flag: str
    url_variables: tuple[str, ...]
    key_variable: str

    @property
    def home(self) -> Address:
        return Address.parse(self.name)

    def named_in(self, environment: Mapping[str, str]) -> Address | None:
        given = {name: environment[name] for name in self.url_variables if environment.get(name, "").strip()}
        try:
            addresses = {Address.parse(url) for url in given.values()}
        except ValueError as error:
            raise SettingError(f"{' or '.join(given)} {error}.") from None
        if len(addresses) > 1:
            raise SettingError(f"{' and '.join(given)} name different upstreams. Choose one with {self.flag}.")
        return next(iter(addresses), None)


OPENAI = Provider("openai", "--upstream", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "OPENAI_API_KEY")
ANTHROPIC = Provider("anthropic", "--anthropic-upstream", ("ANTHROPIC_BASE_URL",), "ANTHROPIC_API_KEY")


@dataclass(frozen=True, slots=True)
class Route:
    provider: Provider
    address: Address
    is_inherited: bool  # from the provider's own variable, not from Onward's settings
    settings: Settings  # with this upstream alone, and only the keys that are meant for it

    @property
    def suffix(self) -> str:
        """What follows Onward's origin in the base URL, so that calls reach the paths that they did before."""
        had_no_version = self.is_inherited and self.address.path_for("/v1") != self.address.path
        return "" if self.provider is ANTHROPIC or had_no_version else "/v1"


def routes(settings: Settings, environment: Mapping[str, str]) -> list[Route]:
    """One for each provider whose upstream is known."""
    configured = {OPENAI: settings.upstream, ANTHROPIC: settings.anthropic_upstream}
    if settings.upstream and settings.upstream.host == ANTHROPIC.home.host:
        configured = {OPENAI: None, ANTHROPIC: settings.anthropic_upstream or settings.upstream}
    main = settings.upstream or settings.anthropic_upstream
    found = []
    for provider, given in configured.items():
        if address := given or provider.named_in(environment):
            main = main or address
            own = replace(settings, upstream=address, anthropic_upstream=None)
            if address != main:
                summary_key = settings.summary_api_key if settings.summary_upstream else None
                own = replace(own, api_key=None, summary_api_key=summary_key)
            found.append(Route(provider, address, given is None, own))
    return found
