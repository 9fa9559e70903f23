"""Who may use the relay.

While each client brings its own API key, the relay gives nothing away and is open to all. When Onward holds a key
itself, anyone who can call the relay can spend that key. That includes any web page open in the user's browser, so
requests from other sites are then refused, and listening beyond loopback needs the access token.

Access to the routes under /onward/ is decided in `inspector.access`.
"""

from __future__ import annotations

from urllib.parse import unquote

from onward.errors import BadRequest, SettingError
from onward.server.path_token import TOKEN_PATH_START
from onward.settings import Settings
from onward.upstream.address import is_loopback, is_loopback_authority
from onward.upstream.headers import Headers, bears_token, get_header


def holds_upstream_key(settings: Settings) -> bool:
    """Return whether Onward calls a provider with a credential that its clients do not have."""
    return bool(settings.api_key or settings.summary_api_key or settings.aws_sign)


def check_exposure(settings: Settings) -> None:
    """Raise SettingError if listening with these settings would let strangers spend Onward's key."""
    if holds_upstream_key(settings) and not settings.access_token and not is_loopback(settings.host):
        raise SettingError(
            f"With an upstream key or `aws_sign` in its settings, Onward will not listen on {settings.host} "
            "without `access_token`: anyone who could reach it could spend that key."
        )


def authorise_relay(settings: Settings, raw_path: str, headers: Headers) -> None:
    """Raise BadRequest unless a request may go upstream. `raw_path` is still percent-encoded, as it will be sent."""
    if _may_escape_base_path(raw_path):
        raise BadRequest("The request's path must be absolute, without `.` or `..` segments.")
    if raw_path.startswith(TOKEN_PATH_START):
        # A valid token has been taken out by now. This request, with its key, is for another proxy's upstream.
        raise BadRequest("This base URL has the access token of another Onward. To check it, run: onward doctor", 401)
    if settings.access_token and not bears_token(headers, settings.access_token):
        raise BadRequest("Onward needs its access token, as the API key or in X-Onward-Token.", 401)
    if not holds_upstream_key(settings):
        return
    # A foreign Host on a loopback socket is the sign of DNS rebinding.
    has_foreign_host = is_loopback(settings.host) and not is_loopback_authority(get_header(headers, b"host"))
    if has_foreign_host or _is_from_foreign_page(headers):
        raise BadRequest("Onward holds an upstream key, and refuses requests with a foreign Origin or Host.", 403)


def _may_escape_base_path(raw_path: str) -> bool:
    """Return whether a path could lead outside the upstream's base URL once it is appended to it."""
    segments = unquote(raw_path).replace("\\", "/").split("/")
    return not raw_path.startswith("/") or "." in segments or ".." in segments


def _is_from_foreign_page(headers: Headers) -> bool:
    """Return whether a browser sent the request for a page that is neither Onward's nor served on this machine."""
    origin = get_header(headers, b"origin")
    if not origin:
        return get_header(headers, b"sec-fetch-site") == "cross-site"
    authority = origin.partition("://")[2]
    return authority != get_header(headers, b"host") and not is_loopback_authority(authority)
