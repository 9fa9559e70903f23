"""The configured upstreams: which one a request goes to, and with what headers."""

from __future__ import annotations

from collections.abc import AsyncIterable

from onward.adapters import GEMINI, MESSAGES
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


class Upstreams:
    def __init__(self, settings: Settings) -> None:
        main, anthropic = settings.upstream or settings.anthropic_upstream, settings.anthropic_upstream
        if main is None:
            raise SettingError("No upstream is set. Give --upstream the base URL that your agent used until now.")
        addresses = filter(None, {main, anthropic, settings.summary_upstream})
        self._all = {
            address: Upstream(address, settings.timeout, signs=settings.aws_sign and address == (anthropic or main))
            for address in addresses
        }
        self._main, self._anthropic = self._all[main], self._all[anthropic or main]
        self._api_key, self._access_token = settings.api_key, settings.access_token
        self.for_summaries = self._all[settings.summary_upstream] if settings.summary_upstream else None

    @property
    def suffix(self) -> str:
        return self._main.address.base_url_suffix

    async def close(self) -> None:
        for upstream in self._all.values():
            await upstream.close()

    def would_break_signature(self, incoming: HttpRequest) -> bool:
        if not is_aws_signed(incoming.headers):
            return False
        upstream = self._choose(incoming.headers, incoming.adapter)
        return not (upstream.signer or (self._api_key and upstream is self._main))

    def signs(self, headers: Headers) -> bool:
        """Return whether a request that no dialect takes would be signed for AWS, which needs its whole body."""
        return self._choose(headers, None).signer is not None

    def target(self, incoming: HttpRequest, scope: str, model: str) -> Target:
        upstream = self._choose(incoming.headers, incoming.adapter)
        query, headers = self._outgoing(incoming.query, incoming.headers, upstream, incoming.adapter)
        subject = hash_names(scope, str(upstream.address), model)
        return Target(
            upstream,
            incoming.path,
            query,
            with_decodable_encodings(headers),
            model,
            subject,
            incoming.adapter.has_model_listing,
        )

    async def relay(
        self,
        method: str,
        path: str,
        query: str,
        headers: Headers,
        body: bytes | AsyncIterable[bytes],
        dialect: Adapter | None = None,
    ) -> Reply:
        """Sends a request on as it came."""
        upstream = self._choose(headers, dialect)
        length = [] if isinstance(body, bytes) else [each for each in headers if each[0] == b"content-length"]
        query, outgoing = self._outgoing(query, headers, upstream, dialect)
        return Reply(
            await upstream.send(method, upstream.address.url(path, query), outgoing + length, body), upstream.address
        )

    def _choose(self, headers: Headers, dialect: Adapter | None) -> Upstream:
        is_anthropic = dialect.name == MESSAGES.name if dialect else bool(get_header(headers, b"anthropic-version"))
        return self._anthropic if is_anthropic else self._main

    def _outgoing(
        self, query: str, headers: Headers, upstream: Upstream, dialect: Adapter | None
    ) -> tuple[str, Headers]:
        """The configured key goes to the main upstream alone, and the access token to none."""
        headers = forwardable_headers(headers)
        if self._api_key and upstream is self._main:
            usual = dialect.api_key_header if dialect else GEMINI.api_key_header if find_credentials([], query) else b""
            query, headers = without_query_key(query), with_api_key(headers, self._api_key, usual)
        if self._access_token:
            headers = [each for each in headers if self._access_token not in find_credentials([each])]
        return query, headers
