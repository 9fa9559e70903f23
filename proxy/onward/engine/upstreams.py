"""Chooses which configured upstream a request goes to, and which credentials go with it."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterable

from onward.adapters import CONVERSE, GEMINI, MESSAGES
from onward.adapters.base import Adapter
from onward.engine.call import HttpRequest, SummaryAccess
from onward.engine.routes import ROUTE_PATH_START, RouteTable
from onward.errors import BadRequest, SettingError
from onward.settings import Route, Settings
from onward.store.models import hash_names
from onward.upstream.address import Address
from onward.upstream.client import Target, Upstream
from onward.upstream.headers import (
    Headers,
    find_credentials,
    forwardable_headers,
    get_header,
    is_aws_signed,
    with_api_key,
    with_decodable_encodings,
    without_query_key,
)
from onward.upstream.reply import Reply
from onward.upstream.subscriptions import has_login_token

ANTHROPIC_HOST = "api.anthropic.com"
NO_UPSTREAM_MESSAGE = "No upstream is set. Pass your provider's base URL or name with --upstream."
NO_ROUTE_MESSAGE = "Onward has no upstream for this base URL. To point an agent at it, run: onward setup AGENT --write"


class Upstreams:
    """The connections to the main upstream, to any for Anthropic's API and for summaries, and to those of routes."""

    def __init__(self, settings: Settings) -> None:
        self.routes = RouteTable(settings)
        self._settings = settings
        self._connections: dict[tuple[Address, bool], Upstream] = {}  # By address, and by whether calls are signed.
        self._main_address = settings.upstream or settings.anthropic_upstream
        if self._main_address is None and settings.routes is None:
            raise SettingError(NO_UPSTREAM_MESSAGE)
        for address in filter(None, (settings.upstream, settings.anthropic_upstream, settings.summary_upstream)):
            self._connect(address, signs=self._is_signed(address))  # A fault in the settings shows at the start.

    @property
    def base_url_suffix(self) -> str:
        """The path, such as `/v1`, that a client adds to Onward's address to make its base URL."""
        return self._main_address.base_url_suffix if self._main_address else ""

    async def close(self) -> None:
        """Close all connections."""
        for upstream in self._connections.values():
            await upstream.close()

    def split_route(self, path: str) -> tuple[Route | None, str]:
        """Return the route that a request's path begins with, if any, and the rest of the path. Raises BadRequest."""
        if not (self.routes.is_configured and path.startswith(ROUTE_PATH_START)):
            if self._main_address is None:
                raise BadRequest(NO_ROUTE_MESSAGE, 404)
            return None, path
        name, _, rest = path.removeprefix(ROUTE_PATH_START).partition("/")
        route = self.routes.read().get(name)
        if route is None:
            raise BadRequest(NO_ROUTE_MESSAGE, 404)
        return route, "/" + rest

    def would_break_signature(self, http: HttpRequest) -> bool:
        """Return whether the request is signed for AWS, and Onward could not authenticate a changed request."""
        if not is_aws_signed(http.headers):
            return False
        upstream = self._choose(http.headers, http.adapter, http.route)
        return not (upstream.signer or self._find_api_key(upstream, http.route))

    def signs(self, headers: Headers, route: Route | None) -> bool:
        """Return whether a request that no adapter takes would be signed for AWS, which needs its whole body."""
        return self._choose(headers, None, route).signer is not None

    def build_target(self, http: HttpRequest, scope: str, model: str) -> Target:
        """Return where a parsed call goes."""
        upstream = self._choose(http.headers, http.adapter, http.route)
        api_key = self._find_api_key(upstream, http.route)
        query, headers = self._apply_credentials(http.query, http.headers, api_key, http.adapter)
        model_key = build_model_key(scope, upstream, model)
        headers = with_decodable_encodings(headers)
        return Target(upstream, http.path, query, headers, model, model_key, http.adapter.has_model_listing)

    def find_summary_access(self, target: Target, route: Route | None) -> SummaryAccess:
        """Return where a call's summaries go. A key goes only to the upstream that it is configured for."""
        settings = self._settings
        own_address = target.upstream.address
        if route and route.summary_api_key:
            separate = None if own_address == route.upstream else self._connect(route.upstream)
            return SummaryAccess(separate, route.summary_api_key)
        if address := settings.summary_upstream:
            return SummaryAccess(self._connect(address, signs=self._is_signed(address)), settings.summary_api_key)
        if own_address == self._main_address:
            return SummaryAccess(api_key=settings.summary_api_key)
        return SummaryAccess()

    async def relay(
        self,
        method: str,
        path: str,
        query: str,
        headers: Headers,
        body: bytes | AsyncIterable[bytes],
        route: Route | None,
        adapter: Adapter | None = None,
    ) -> Reply:
        """Send a request on as it came, and return its reply unread. Raises UpstreamError."""
        upstream = self._choose(headers, adapter, route)
        query, outgoing_headers = self._apply_credentials(query, headers, self._find_api_key(upstream, route), adapter)
        if not isinstance(body, bytes):  # The length of a streamed body is known only from the client's header.
            outgoing_headers += [(name, value) for name, value in headers if name == b"content-length"]
        response = await upstream.send(method, upstream.address.url(path, query), outgoing_headers, body)
        return Reply(response, upstream.address)

    def _choose(self, headers: Headers, adapter: Adapter | None, route: Route | None) -> Upstream:
        if route:
            if route.login_upstream and has_login_token(headers):
                return self._connect(route.login_upstream)
            return self._connect(route.upstream)
        assert self._main_address  # Otherwise `split_route` has refused the request.
        address = self._main_address
        is_for_anthropic = adapter.name == MESSAGES.name if adapter else get_header(headers, b"anthropic-version")
        if adapter is CONVERSE:
            address = self._bedrock_address or address
        elif is_for_anthropic:
            address = self._settings.anthropic_upstream or address
        return self._connect(address, signs=self._is_signed(address))

    @functools.cached_property
    def _bedrock_address(self) -> Address | None:
        """The first upstream that is plainly Bedrock, which alone serves Converse."""
        configured = (self._settings.upstream, self._settings.anthropic_upstream)
        return next((address for address in configured if address and address.is_bedrock_runtime), None)

    def _is_signed(self, address: Address) -> bool:
        """Return whether calls to an upstream are signed. A signature has a session token, which only AWS may see."""
        if not self._settings.aws_sign:
            return False
        is_for_anthropic = address == (self._settings.anthropic_upstream or self._main_address)
        return address == self._bedrock_address or (is_for_anthropic and address.host != ANTHROPIC_HOST)

    def _connect(self, address: Address, *, signs: bool = False) -> Upstream:
        if (address, signs) not in self._connections:
            self._connections[address, signs] = Upstream(address, self._settings.timeout, signs=signs)
        return self._connections[address, signs]

    def _find_api_key(self, upstream: Upstream, route: Route | None) -> str | None:
        """Return the key that replaces the client's. Only the main upstream has one, and a route never does."""
        if route is None and upstream.address == self._main_address:
            return self._settings.api_key
        return None

    def _apply_credentials(
        self, query: str, headers: Headers, api_key: str | None, adapter: Adapter | None
    ) -> tuple[str, Headers]:
        """Return the query and headers to send, with any key of Onward's and without its access token."""
        headers = forwardable_headers(headers)
        if api_key:
            headers = with_api_key(headers, api_key, _choose_key_header(query, adapter))
            query = without_query_key(query)
        if access_token := self._settings.access_token:
            headers = [header for header in headers if access_token not in find_credentials([header])]
        return query, headers


def build_model_key(scope: str, upstream: Upstream, model: str) -> str:
    """Return the key under which a model's state is kept.

    One user's errors teach nothing about another user's limits.
    """
    return hash_names(scope, str(upstream.address), model)


def _choose_key_header(query: str, adapter: Adapter | None) -> bytes:
    """Return the header in which the request's API usually takes its key, or nothing if the API is not known."""
    if adapter:
        return adapter.api_key_header
    if find_credentials([], query):  # Only Gemini takes a key in the query.
        return GEMINI.api_key_header
    return b""
