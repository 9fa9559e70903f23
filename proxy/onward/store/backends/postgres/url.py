"""A PostgreSQL URL, and keeping its password out of every message.

A password with an unescaped `@`, `/`, `?` or `&` spills into the host, the database's name or a parameter, which
errors then quote. So a URL that could be read in two ways is refused, in words that quote none of it.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote

from onward.errors import SettingError

PARAMETERS = (
    *("host", "port", "dbname", "user", "password", "passfile", "service", "target_session_attrs"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "sslnegotiation"),
    *("application_name", "search_path", "options"),
)
_HOST = r"(?:\[[0-9A-Fa-f:.]+\]|[\w.%-]+)(?::\d{1,5})?"
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?#\[\]]*)(?::(?P<password>[^@/?#\[\]]*))?@)?"
    rf"(?P<hosts>(?:{_HOST}(?:,{_HOST})*)?)(?P<path>/[^:@/?#=]*)?(?:\?(?P<query>[^@#]*))?"
)
_MALFORMED = (
    "The store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
    "Percent-encode any @ : / ? # & [ ] or % in the user or password, or set PGPASSWORD."
)


@dataclass(frozen=True, slots=True)
class Url:
    description: str
    whole: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)  # longest first, since one may hold another

    def scrubbed(self, message: str) -> str:
        for secret in self.secrets:
            message = message.replace(secret, "***")
        return message


def parse(location: str) -> Url:
    match = _URL.fullmatch(location)
    if not match or ":" in unquote(match["user"] or "") or "@" in unquote(match["hosts"]):
        raise SettingError(_MALFORMED)
    try:
        query = parse_qsl(match["query"] or "", strict_parsing=True)
    except ValueError:
        raise SettingError(_MALFORMED) from None
    if any(name not in PARAMETERS for name, _ in query):
        raise SettingError(f"The store's URL has an unknown parameter. These are known: {', '.join(PARAMETERS)}.")
    if any("password=" in value.lower() for name, value in query if not name.endswith("password")):
        raise SettingError(_MALFORMED)
    written = match["password"] or ""
    passwords = [written, unquote(written), os.environ.get("PGPASSWORD", "")]
    passwords += [value for name, value in query if name.endswith("password")]
    secrets = {form for each in passwords if each for form in (each, quote(each, safe="", errors="replace"))}
    description = f"postgresql://{match['hosts']}{match['path'] or ''}"
    return Url(description, location, tuple(sorted(secrets, key=len, reverse=True)))
