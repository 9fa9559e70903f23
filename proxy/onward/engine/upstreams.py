"""Chooses which configured upstream a request goes to, and which credentials go with it."""

from __future__ import annotations

from collections.abc import AsyncIterable

from onward.adapters import CONVERSE, GEMINI, MESSAGES
from onward.adapters.base import Adapter
from onward.engine.call import HttpRequest
from onward.errors import SettingError
from onward.settings import Settings
from onward.store.models import hash_names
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

ANTHROPIC_HOST = "api.anthropic.com"


class Upstreams:
    """The connections to the main upstream, and to any separate upstreams for Anthropic's API and for summaries.

    Attributes:
        for_summaries: The upstream that writes all summaries, or None if each call's own upstream does.
    """

    def __init__(self, settings: Settings) -> None:
        main_address = settings.upstream or settings.anthropic_upstream
        if main_address is None:
            raise SettingError("No upstream is set. Give --upstream the base URL that your agent used until now.")
        anthropic_address = settings.anthropic_upstream or main_address
        # Only Bedrock serves Converse, so its calls go to whichever upstream is plainly Bedrock.
        is_anthropic_on_bedrock = anthropic_address.is_bedrock_runtime and not main_address.is_bedrock_runtime
        converse_address = anthropic_address if is_anthropic_on_bedrock else main_address
        signed_addresses = {converse_address} if converse_address.is_bedrock_runtime else set()
        if anthropic_address.host != ANTHROPIC_HOST:  # A signature carries a session token, which only AWS may see.
            signed_addresses.add(anthropic_address)
        addresses = filter(None, {main_address, anthropic_address, settings.summary_upstream})
        self._by_address = {
            address: Upstream(address, settings.timeout, signs=settings.aws_sign and address in signed_addresses)
            for address in addresses
        }
        self._converse = self._by_address[converse_address]
        self._main = self._by_address[main_address]
        self._anthropic = self._by_address[anthropic_address]
        self.for_summaries = self._by_address[settings.summary_upstream] if settings.summary_upstream else None
        self._api_key = settings.api_key
        self._access_token = settings.access_token

    @property
    def base_url_suffix(self) -> str:
        """The path, such as `/v1`, that a client adds to Onward's address to make its base URL."""
        return self._main.address.base_url_suffix

    async def close(self) -> None:
        """Close all connections."""
        for upstream in self._by_address.values():
            await upstream.close()

    def would_break_signature(self, http: HttpRequest) -> bool:
        """Return whether the request is signed for AWS, and Onward could not authenticate a changed request."""
        if not is_aws_signed(http.headers):
            return False
        upstream = self._choose(http.headers, http.adapter)
        return not (upstream.signer or (self._api_key and upstream is self._main))

    def signs(self, headers: Headers) -> bool:
        """Return whether a request that no adapter takes would be signed for AWS, which needs its whole body."""
        return self._choose(headers, None).signer is not None

    def build_target(self, http: HttpRequest, scope: str, model: str) -> Target:
        """Return where a parsed call goes."""
        upstream = self._choose(http.headers, http.adapter)
        query, headers = self._apply_credentials(http.query, http.headers, upstream, http.adapter)
        model_key = build_model_key(scope, upstream, model)
        headers = with_decodable_encodings(headers)
        return Target(upstream, http.path, query, headers, model, model_key, http.adapter.has_model_listing)

    async def relay(
        self,
        method: str,
        path: str,
        query: str,
        headers: Headers,
        body: bytes | AsyncIterable[bytes],
        adapter: Adapter | None = None,
    ) -> Reply:
        """Send a request on as it came, and return its reply unread. Raises UpstreamError."""
        upstream = self._choose(headers, adapter)
        query, outgoing_headers = self._apply_credentials(query, headers, upstream, adapter)
        if not isinstance(body, bytes):  # The length of a streamed body is known only from the client's header.
            outgoing_headers += [(name, value) for name, value in headers if name == b"content-length"]
        response = await upstream.send(method, upstream.address.url(path, query), outgoing_headers, body)
        return Reply(response, upstream.address)

    def _choose(self, headers: Headers, adapter: Adapter | None) -> Upstream:
        if adapter is CONVERSE:
            return self._converse
        if adapter:
            return self._anthropic if adapter.name == MESSAGES.name else self._main
        return self._anthropic if get_header(headers, b"anthropic-version") else self._main

    def _apply_credentials(
        self, query: str, headers: Headers, upstream: Upstream, adapter: Adapter | None
    ) -> tuple[str, Headers]:
        """Return the query and headers to send.

        The configured key goes only to the main upstream, the access token to none.
        """
        headers = forwardable_headers(headers)
        if self._api_key and upstream is self._main:
            headers = with_api_key(headers, self._api_key, _choose_key_header(query, adapter))
            query = without_query_key(query)
        if self._access_token:
            headers = [header for header in headers if self._access_token not in find_credentials([header])]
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
