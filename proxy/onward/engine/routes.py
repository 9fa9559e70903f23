"""The routes of a running proxy, which follow its settings file.

`onward setup --write` adds a route while the service is running, and a restart would break off other agents' calls.
So `[routes]` and `[environment]` are read again whenever the file changes. Every other setting needs a restart.
"""

from __future__ import annotations

import os
from dataclasses import replace

from onward.errors import SettingError
from onward.logs import log
from onward.settings import Route, Settings, check_route_keys, load_settings
from onward.upstream.network import leads_to_listener

ROUTE_PATH_START = "/routes/"


def check_not_own_upstream(settings: Settings) -> None:
    """Raise SettingError if a proxy with these settings would send its calls to itself."""
    for address in settings.addresses:
        if leads_to_listener(address, settings.host, settings.port):
            raise SettingError(
                f"The upstream {address.origin} is this proxy's own address, so calls would go round in a loop. "
                "Name the provider's base URL, which your client used before Onward, or choose another --port."
            )


class RouteTable:
    """Holds the routes, and keeps the process's environment in step with `[environment]`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._file_version: tuple[int, ...] | None = None  # The file may have changed since the settings were read.
        os.environ.update(settings.environment)

    @property
    def is_configured(self) -> bool:
        """Whether the settings have a `[routes]` table. Without one, a path under /routes/ is the upstream's own."""
        return self._settings.routes is not None

    def read(self) -> dict[str, Route]:
        """Return the routes by name, as the settings file now gives them."""
        if self.is_configured and (version := self._read_file_version()) != self._file_version:
            self._file_version = version
            self._reload()
        return dict(self._settings.routes or {})

    def _read_file_version(self) -> tuple[int, ...] | None:
        """Return figures that change with the file's content, or None if there is no file."""
        file = self._settings.file
        if file is None or not file.is_file():  # A pipe cannot be read twice.
            return None
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _reload(self) -> None:
        try:
            edited = load_settings({"config": self._settings.file}, {"ONWARD_ACCESS_TOKEN": self._access_token})
            settings = replace(self._settings, routes=edited.routes or {}, environment=edited.environment)
            check_route_keys(settings)
            check_not_own_upstream(settings)
        except SettingError as error:
            log.error("the routes stay as they were: %s", error)
            return
        self._settings = settings
        os.environ.update(settings.environment)

    @property
    def _access_token(self) -> str:
        """The token that the proxy was started with, which may have come from outside the file."""
        return self._settings.access_token or ""
