"""The service's settings file. Onward writes it and the user may edit it, so each change keeps the rest of the text."""

from __future__ import annotations

import itertools
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

import tomlkit
from tomlkit import TOMLDocument

from onward.engine.routes import ROUTE_PATH_START
from onward.errors import SettingError
from onward.files import read_text
from onward.launchers import LAUNCHERS
from onward.server.admin_token import TOKEN_BYTES
from onward.server.path_token import token_path_prefix
from onward.service.atomic_files import write_atomically
from onward.service.paths import service_settings_path
from onward.service.probe import PortState, local_address, parse_local_url, probe_service
from onward.settings import Route, Settings, load_settings
from onward.store.backends.factory import is_postgres
from onward.store.models import IN_MEMORY
from onward.upstream.address import Address
from onward.upstream.network import CERTIFICATE_VARIABLES, PROXY_VARIABLES, leads_to_listener

# A service manager gives the service none of the shell's variables, so these are copied into its settings.
COPIED_VARIABLES = (*CERTIFICATE_VARIABLES, *PROXY_VARIABLES, "TIKTOKEN_CACHE_DIR")
_PATH_VARIABLES = (*CERTIFICATE_VARIABLES, "TIKTOKEN_CACHE_DIR")

_TEMPLATE = """\
# The settings of the Onward service, as described in docs/reference/configuration.md.
# After a change, run `onward service install` again to restart the service.
port = {port}
store = {store}

# Sessions belong to you, and not to a credential, so they outlast the renewal of a log-in token.
scope = "shared"
single_user = true
# Only a base URL from `onward setup AGENT --write` carries this token, which keeps other users out.
access_token = "{token}"

# Other settings go here, above the first [section].

[routes]
# `onward setup AGENT --write` adds a route for each agent.
"""
_GENERATED_KEYS = frozenset({"port", "store", "scope", "single_user", "access_token"})
_GENERATED_ROUTE_NAME = re.compile(rf"(?:{'|'.join(LAUNCHERS)})(?:-\d+)?")


class Service:
    """The installed service, as its settings file describes it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.address = local_address(settings.port)
        self.routes: Mapping[str, Route] = settings.routes or {}

    @classmethod
    def load(cls) -> Service | None:
        """Return the service, or None if it is not installed. Raises SettingError."""
        path = service_settings_path()
        if not path.exists():
            return None
        return cls(load_settings({"config": path}, {}))

    @property
    def base_url(self) -> str:
        """The service's origin with its access token."""
        token = self.settings.access_token
        return self.address.origin + (token_path_prefix(token) if token else "")

    def route_url(self, name: str) -> str:
        """Return the base URL of a route."""
        return self.base_url + ROUTE_PATH_START + name

    def has_port_of(self, address: Address) -> bool:
        """Return whether an address leads to the service's port, under any name for this machine."""
        return leads_to_listener(address, self.address.host, self.address.port)

    def find_route_name(self, url: str) -> str | None:
        """Return the name of the route that has this base URL, if any."""
        address = parse_local_url(url)
        if not (address and self.has_port_of(address)):
            return None
        return next((name for name in self.routes if self.route_url(name) == self.address.origin + address.path), None)

    def probe(self) -> PortState:
        """Return what answers on the service's port."""
        return probe_service(self.settings)


def draft_settings(flags: Mapping[str, object], checked: Settings) -> TOMLDocument:
    """Return the service's settings, new or as installed, with these flags and the shell's network variables applied.

    `checked` holds the flags' values in their parsed form.
    """
    if service_settings_path().exists():
        document = _read_document()
        document.setdefault("access_token", secrets.token_hex(TOKEN_BYTES))
        document.setdefault("routes", tomlkit.table())
    else:
        defaults = Settings()
        store = tomlkit.string(defaults.store).as_string()
        document = tomlkit.parse(
            _TEMPLATE.format(port=defaults.port, store=store, token=secrets.token_hex(TOKEN_BYTES))
        )
    for name in flags:
        value = getattr(checked, name)
        if isinstance(value, Address):
            value = value.url_with_query
        if name == "store" and value != IN_MEMORY and not is_postgres(value):
            value = str(Path(value).expanduser().absolute())  # The service runs in another directory.
        if name == "summary" and isinstance(document.get(name), dict):
            document[name]["enabled"] = value
        else:
            dashed_name = name.replace("_", "-")
            document[dashed_name if dashed_name in document else name] = value
    _copy_variables(document, os.environ)
    return document


def save_settings(document: TOMLDocument) -> Service:
    """Write the service's settings, and return the service that they describe. Raises SettingError."""
    write_atomically(service_settings_path(), document.as_string())
    service = Service.load()
    assert service
    return service


def save_route(name: str, route: Route, variables: Mapping[str, str]) -> Service:
    """Add or update a route, with the network variables of the agent that will use it. Raises SettingError."""
    document = _read_document()
    table = document.setdefault("routes", tomlkit.table()).setdefault(name, tomlkit.table())
    values = {
        "upstream": route.upstream.url_with_query,
        "login_upstream": route.login_upstream and route.login_upstream.url_with_query,
        "policy": route.policy,
        "summary_api_key": route.summary_api_key,
    }
    for key, value in values.items():
        if value is None:
            table.pop(key, None)
        elif table.get(key) != value:
            table[key] = value
    _copy_variables(document, variables)
    return save_settings(document)


def remove_settings(flag_names: frozenset[str]) -> Path | None:
    """Delete the settings. If the user has added to them, perhaps a key, rename the file and return its new path."""
    path = service_settings_path()
    try:
        has_additions = _has_additions(_read_document(), flag_names)
    except SettingError:
        has_additions = True
    if not has_additions:
        path.unlink()
        return None
    numbered = (path.with_name(f"service.old-{number}.toml") for number in itertools.count(1))
    return path.rename(next(kept for kept in numbered if not kept.exists()))


def _has_additions(document: TOMLDocument, flag_names: frozenset[str]) -> bool:
    """Return whether the settings hold anything that Onward's commands did not write, or that may be secret."""
    text = document.as_string()
    values = document.unwrap()
    routes = values.pop("routes", {})
    variables = values.pop("environment", {})
    return (
        any(key not in _GENERATED_KEYS | flag_names or isinstance(value, dict) for key, value in values.items())
        or not all(_GENERATED_ROUTE_NAME.fullmatch(name) for name in routes)
        or any(name.upper() not in COPIED_VARIABLES for name in variables)
        or any("#" in line and line not in _TEMPLATE for line in text.splitlines())
        or "api_key" in text
        or is_postgres(str(values.get("store")))
    )


def _read_document() -> TOMLDocument:
    path = service_settings_path()
    try:
        return tomlkit.parse(read_text(path))
    except ValueError as error:
        raise SettingError(f"Cannot read the settings in {path}: {error}.") from None


def _copy_variables(document: TOMLDocument, variables: Mapping[str, str]) -> None:
    copied = {name: value for name, value in variables.items() if value and name.upper() in COPIED_VARIABLES}
    if not copied:
        return
    table = document.setdefault("environment", tomlkit.table())
    for name in copied:
        if name.swapcase() not in copied:  # An earlier https_proxy would override a new HTTPS_PROXY.
            table.pop(name.swapcase(), None)
    for name, value in copied.items():
        table[name] = str(Path(value).expanduser().absolute()) if name in _PATH_VARIABLES else value
