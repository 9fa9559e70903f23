"""Who may see and change what under /onward/.

The names of sessions and the text of messages need the admin token. An API key does not open them, because it may be a
placeholder such as `ollama`, or be shared by many users. A key can write to the sessions that it could also send calls
to. Totals and metrics, which are called *figures*, are open on loopback unless the setting `open_figures` is off.
"""

from __future__ import annotations

from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Scope

from onward.core.records import SessionIdentity
from onward.engine.identity import ScopeResolver, read_session_name
from onward.settings import Settings
from onward.store.queries.sessions import find_sessions
from onward.store.sql_store import SqlStore
from onward.upstream.address import is_loopback, is_loopback_authority
from onward.upstream.headers import TOKEN_HEADER, Headers, bears_token, find_credentials, get_header, is_aws_signed

# With one of these, a request comes from a proxy on this machine that speaks for someone elsewhere.
FORWARDING_HEADERS = (b"forwarded", b"x-forwarded-for", b"x-real-ip")
MAX_LISTED_IDS = 10  # An error about an ambiguous name lists this many of the sessions that have it.


@dataclass(frozen=True, slots=True)
class Caller:
    """What the sender of a request under /onward/ has proved about itself.

    Attributes:
        is_admin: Whether it bears the admin token.
        sees_figures: Whether it may see the totals and metrics of all sessions.
        has_credential: Whether it offered any key or token, which decides between 401 and 403.
        scope: The scope whose sessions it has shown to be its own, if any.
        may_use_relay: Whether the relay would accept its calls.
    """

    is_admin: bool
    sees_figures: bool
    has_credential: bool
    scope: str | None
    may_use_relay: bool

    def require_admin(self) -> None:
        """Raise HTTPException unless the request bears the admin token."""
        if not self.is_admin:
            raise self.access_error()

    def require_figures(self) -> None:
        """Raise HTTPException unless the caller may see totals and metrics."""
        if not self.sees_figures:
            raise self.access_error()

    def access_error(self, needed: str = "the admin token") -> HTTPException:
        """Build the error that tells the caller what it lacks."""
        if self.has_credential:
            return HTTPException(403, f"This needs {needed}, but the request has a different credential.")
        message = f"This needs {needed}, as `Authorization: Bearer ...`."
        return HTTPException(401, message, {"www-authenticate": 'Bearer realm="onward"'})


def identify_caller(settings: Settings, scopes: ScopeResolver, admin_token: str, request: Scope) -> Caller:
    """Work out a request's rights. Raises HTTPException for a request that another site's page may have made."""
    headers = request["headers"]
    is_admin = bears_token(headers, admin_token)
    if request["method"] not in ("GET", "HEAD") and _is_cross_site(headers):
        raise HTTPException(403, "Onward refuses writes from another site's pages.")
    # What counts is where Onward listens. A loopback peer proves nothing, as a service mesh delivers everything so.
    listens_on_loopback = is_loopback(settings.host)
    if listens_on_loopback and not is_admin and not is_loopback_authority(get_header(headers, b"host")):
        raise HTTPException(403, "Onward listens on loopback, and refuses a request with a foreign Host.")
    is_local = listens_on_loopback and not any(get_header(headers, name) for name in FORWARDING_HEADERS)

    credentials = find_credentials(headers)
    if settings.scope == "shared":
        owns_scope = is_admin
    else:  # Onward cannot verify an AWS signature, and the key id in it is no secret.
        owns_scope = bool(credentials) and admin_token not in credentials and not is_aws_signed(headers)
    scope = None
    if owns_scope:
        _, scope = scopes.resolve(headers)
    return Caller(
        is_admin=is_admin,
        sees_figures=is_admin or (is_local and settings.open_figures),
        has_credential=bool(credentials or get_header(headers, TOKEN_HEADER)),
        scope=scope,
        may_use_relay=is_admin or not settings.access_token or bears_token(headers, settings.access_token),
    )


def get_caller(request: Request) -> Caller:
    """Return the caller that the router has identified for a request."""
    caller: Caller = request.state.caller
    return caller


async def find_session_to_read(store: SqlStore, caller: Caller, id_or_name: str) -> SessionIdentity:
    """Return the session with this id or name. Only the admin may read one. Raises HTTPException."""
    caller.require_admin()
    return await find_session_to_write(store, caller, id_or_name)


async def find_session_to_write(
    store: SqlStore, caller: Caller, id_or_name: str, *, create: bool = False
) -> SessionIdentity:
    """Return the session that an id or a name means to this caller, preferring its own. Raises HTTPException.

    With `create`, the result may be a session of the caller's that has made no call yet.
    """
    name = read_session_name([(b"x-session-id", id_or_name.encode())]) or ""
    matches = await find_sessions(store, name)
    for identity in matches:
        if identity.scope == caller.scope:
            return identity
    is_foreign_id = any(identity.key == name for identity in matches)
    if create and name and caller.scope and caller.may_use_relay and not is_foreign_id:
        return SessionIdentity(caller.scope, name)
    if not caller.is_admin:
        raise caller.access_error("the session's credential or the admin token")
    if not matches:
        raise no_such_session()
    if len(matches) > 1:
        ids = ", ".join(identity.key for identity in matches[:MAX_LISTED_IDS])
        raise HTTPException(409, f"{len(matches)} sessions have that name. Use an id: {ids}.")
    return matches[0]


def no_such_session() -> HTTPException:
    """Build the error for a session that does not exist."""
    return HTTPException(404, "There is no such session.")


def _is_cross_site(headers: Headers) -> bool:
    """Return whether a browser sent the request for a page of any origin but Onward's own."""
    fetch_site = get_header(headers, b"sec-fetch-site")
    if fetch_site not in ("", "none"):
        return fetch_site != "same-origin"
    origin = get_header(headers, b"origin")
    return bool(origin) and origin.partition("://")[2].lower() != get_header(headers, b"host").lower()
