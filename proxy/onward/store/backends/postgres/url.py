"""Parses a PostgreSQL URL, and keeps its password out of every message.

A password with an unescaped `@`, `/`, `?` or `&` spills into the host, the database's name or a parameter, and errors
then quote it. So a URL that could be read in two ways is refused, with a message that quotes no part of the URL.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote

from onward.errors import SettingError

KNOWN_PARAMETERS = (
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "passfile",
    "service",
    "target_session_attrs",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "sslpassword",
    "sslcrl",
    "sslnegotiation",
    "application_name",
    "search_path",
    "options",
)
_HOST = r"(?:\[[0-9A-Fa-f:.]+\]|[\w.%-]+)(?::\d{1,5})?"
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?#\[\]]*)(?::(?P<password>[^@/?#\[\]]*))?@)?"
    rf"(?P<hosts>(?:{_HOST}(?:,{_HOST})*)?)(?P<path>/[^:@/?#=]*)?(?:\?(?P<query>[^@#]*))?"
)
_MALFORMED_MESSAGE = (
    "The store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
    "Percent-encode any @ : / ? # & [ ] or % in the user or password, or set PGPASSWORD."
)


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    """A URL that has been checked, with the secrets that it holds.

    Attributes:
        description: The hosts and the database, which are safe to show.
        dsn: The whole URL, for the driver.
        secrets: Every spelling of every password. The longest comes first, since a password may contain another.
    """

    description: str
    dsn: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def redact(self, message: str) -> str:
        """Return the message with every password replaced by asterisks."""
        for secret in self.secrets:
            message = message.replace(secret, "***")
        return message


def parse_postgres_url(location: str) -> PostgresUrl:
    """Check a URL and find its secrets. Raises `SettingError` if the URL is malformed or ambiguous."""
    match = _URL.fullmatch(location)
    if not match or ":" in unquote(match["user"] or "") or "@" in unquote(match["hosts"]):
        raise SettingError(_MALFORMED_MESSAGE)
    parameters = _parse_parameters(match["query"] or "")
    description = f"postgresql://{match['hosts']}{match['path'] or ''}"
    return PostgresUrl(description, location, _collect_secrets(match["password"] or "", parameters))


def _parse_parameters(query: str) -> list[tuple[str, str]]:
    try:
        parameters = parse_qsl(query, strict_parsing=True)
    except ValueError:
        raise SettingError(_MALFORMED_MESSAGE) from None
    if any(name not in KNOWN_PARAMETERS for name, _ in parameters):
        known = ", ".join(KNOWN_PARAMETERS)
        raise SettingError(f"The store's URL has an unknown parameter. These are known: {known}.")
    for name, value in parameters:
        if "password=" in value.lower() and not name.endswith("password"):
            raise SettingError(_MALFORMED_MESSAGE)
    return parameters


def _collect_secrets(url_password: str, parameters: list[tuple[str, str]]) -> tuple[str, ...]:
    """Return each password, both plain and percent-encoded, longest first."""
    passwords = [url_password, unquote(url_password), os.environ.get("PGPASSWORD", "")]
    passwords += [value for name, value in parameters if name.endswith("password")]
    spellings = set()
    for password in filter(None, passwords):
        spellings.add(password)
        spellings.add(quote(password, safe="", errors="replace"))
    return tuple(sorted(spellings, key=len, reverse=True))
