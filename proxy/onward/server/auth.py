"""Who may use the relay when Onward holds a key that its callers do not."""

from __future__ import annotations

import hmac
from urllib.parse import unquote, urlsplit

from onward.errors import BadRequest, SettingError
from onward.settings import Settings
from onward.upstream.address import is_loopback
from onward.upstream.headers import Headers, find_credentials, get_header


def holds_upstream_key(settings: Settings) -> bool:
    return bool(settings.api_key or settings.summary_api_key or settings.aws_sign)


def check_exposure(settings: Settings) -> None:
    if holds_upstream_key(settings) and not settings.access_token and not is_loopback(settings.host):
        raise SettingError(
            f"With an upstream key or `aws_sign` in its settings, Onward will not listen on {settings.host} "
            "without `access_token`: anyone who could reach it could spend that key."
        )


def is_local(authority: str) -> bool:
    """Whether a Host, or an Origin less its scheme, names this machine."""
    try:
        return is_loopback(urlsplit(f"//{authority}").hostname or "")
    except ValueError:
        return False


def bears(headers: Headers, token: str) -> bool:
    offered = [get_header(headers, b"x-onward-token"), *find_credentials(headers)]
    return any(hmac.compare_digest(each.encode(), token.encode()) for each in offered)


def admit(settings: Settings, path: str, headers: Headers) -> None:
    """`path` is still percent-encoded, as it will be appended to the upstream's URL. Raises BadRequest."""
    segments = unquote(path).replace("\\", "/").split("/")
    if not path.startswith("/") or "." in segments or ".." in segments:
        raise BadRequest("The request's path must be absolute, without `.` or `..` segments.")
    if settings.access_token and not bears(headers, settings.access_token):
        raise BadRequest("Onward needs its access token, as the API key or in X-Onward-Token.", 401)
    if not holds_upstream_key(settings):
        return
    host, origin = get_header(headers, b"host"), get_header(headers, b"origin")
    is_foreign_page = get_header(headers, b"sec-fetch-site") == "cross-site" and not origin
    if origin and origin.partition("://")[2] != host and not is_local(origin.partition("://")[2]):
        is_foreign_page = True
    if is_foreign_page or (is_loopback(settings.host) and not is_local(host)):
        raise BadRequest("Onward holds an upstream key, and refuses requests with a foreign Origin or Host.", 403)
