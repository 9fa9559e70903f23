"""Who may see and change what under /onward/.

Session names and conversation text need the admin token. An API key does not open them, because it may be a placeholder
such as `ollama`, or be shared by many users. A key can write to the sessions that it could also send calls to.
Totals and metrics are open on loopback, unless `open_figures` is off.
"""

from __future__ import annotations

from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.types import Scope

from onward.core.records import SessionIdentity
from onward.engine.identity import ScopeResolver, read_session_name
from onward.server.auth import bears, is_local
from onward.settings import Settings
from onward.store.queries.sessions import find_sessions
from onward.store.sql_store import SqlStore
from onward.upstream.address import is_loopback
from onward.upstream.headers import Headers, find_credentials, get_header, is_aws_signed

FORWARDED = (b"forwarded", b"x-forwarded-for", b"x-real-ip")  # a proxy on this machine speaks for someone elsewhere


@dataclass(frozen=True, slots=True)
class Caller:
    is_admin: bool
    is_near: bool  # on loopback, under a local Host, and `open_figures` is on
    has_credential: bool
    scope: str | None  # whose sessions it has shown to be its own
    may_call: bool  # whether the relay would admit it

    @property
    def sees_figures(self) -> bool:
        return self.is_admin or self.is_near

    def require_admin(self) -> None:
        """Raise HTTPException unless the request bears the admin token."""
        if not self.is_admin:
            raise self.refusal()

    def refusal(self, needed: str = "the admin token") -> HTTPException:
        if self.has_credential:
            return HTTPException(403, f"This needs {needed}, and the request bears another.")
        message = f"This needs {needed}, as `Authorization: Bearer ...`."
        return HTTPException(401, message, {"www-authenticate": 'Bearer realm="onward"'})


def identify(settings: Settings, scopes: ScopeResolver, token: str, request: Scope) -> Caller:
    """Raises HTTPException for a request that another site's page may have made."""
    headers = request["headers"]
    is_admin, host = bears(headers, token), get_header(headers, b"host")
    if request["method"] not in ("GET", "HEAD") and _is_cross_site(headers):
        raise HTTPException(403, "Onward refuses writes from another site's pages.")
    # Bound more widely, even a loopback peer proves nothing: a service mesh delivers all traffic from there.
    is_private = is_loopback(settings.host)
    if is_private and not is_local(host) and not is_admin:
        raise HTTPException(403, "Onward listens on loopback, and refuses a request with a foreign Host.")
    offered = find_credentials(headers)
    has_scope = (
        is_admin
        if settings.scope == "shared"
        else bool(offered) and token not in offered and not is_aws_signed(headers)
    )
    return Caller(
        is_admin,
        is_near=settings.open_figures and is_private and not any(get_header(headers, name) for name in FORWARDED),
        has_credential=bool(offered or get_header(headers, b"x-onward-token")),
        scope=scopes.resolve(headers)[1] if has_scope else None,
        may_call=is_admin or not settings.access_token or bears(headers, settings.access_token),
    )


def _is_cross_site(headers: Headers) -> bool:
    site, origin = get_header(headers, b"sec-fetch-site"), get_header(headers, b"origin")
    if site not in ("", "none"):
        return site != "same-origin"
    return bool(origin) and origin.partition("://")[2].lower() != get_header(headers, b"host").lower()


async def session_to_read(store: SqlStore, caller: Caller, id: str) -> SessionIdentity:
    """Return the session with this id or name, for the admin."""
    caller.require_admin()
    return await session_to_write(store, caller, id)


async def session_to_write(store: SqlStore, caller: Caller, id: str, *, create: bool = False) -> SessionIdentity:
    """Return the session that `id` means to this caller. With `create` it may be one that has made no call yet."""
    name = read_session_name([(b"x-session-id", id.encode())]) or ""
    found = await find_sessions(store, name)
    if own := [identity for identity in found if identity.scope == caller.scope]:
        return own[0]
    if create and name and caller.scope and caller.may_call and all(identity.key != name for identity in found):
        return SessionIdentity(caller.scope, name)
    if not caller.is_admin:
        raise caller.refusal("the session's credential or the admin token")
    if not found:
        raise no_session()
    if len(found) > 1:
        ids = ", ".join(identity.key for identity in found[:10])
        raise HTTPException(409, f"{len(found)} sessions have that name. Use an id: {ids}.")
    return found[0]


def no_session() -> HTTPException:
    return HTTPException(404, "There is no such session.")
