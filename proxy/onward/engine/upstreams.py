"""The configured upstreams: which one a request goes to, and with what headers."""

from __future__ import annotations

from collections.abc import AsyncIterable

from onward.dialects import GEMINI, MESSAGES
from onward.dialects.base import Dialect
from onward.errors import SettingError
from onward.live import Incoming
from onward.settings import Settings
from onward.store.store import subject_of
from onward.upstream import headers as header
from onward.upstream.client import Target, Upstream
from onward.upstream.headers import Headers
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
        return self._main.address.suffix

    async def close(self) -> None:
        for upstream in self._all.values():
            await upstream.close()

    def would_break_signature(self, incoming: Incoming) -> bool:
        if not header.is_signed(incoming.headers):
            return False
        upstream = self._choose(incoming.headers, incoming.dialect)
        return not (upstream.signer or (self._api_key and upstream is self._main))

    def signs(self, headers: Headers) -> bool:
        """Return whether a request that no dialect takes would be signed for AWS, which needs its whole body."""
        return self._choose(headers, None).signer is not None

    def target(self, incoming: Incoming, scope: str, model: str) -> Target:
        upstream = self._choose(incoming.headers, incoming.dialect)
        query, headers = self._outgoing(incoming.query, incoming.headers, upstream, incoming.dialect)
        subject = subject_of(scope, str(upstream.address), model)
        return Target(
            upstream, incoming.path, query, header.readable(headers), model, subject, incoming.dialect.lists_models
        )

    async def relay(
        self,
        method: str,
        path: str,
        query: str,
        headers: Headers,
        body: bytes | AsyncIterable[bytes],
        dialect: Dialect | None = None,
    ) -> Reply:
        """Sends a request on as it came."""
        upstream = self._choose(headers, dialect)
        length = [] if isinstance(body, bytes) else [each for each in headers if each[0] == b"content-length"]
        query, outgoing = self._outgoing(query, headers, upstream, dialect)
        return Reply(
            await upstream.send(method, upstream.address.url(path, query), outgoing + length, body), upstream.address
        )

    def _choose(self, headers: Headers, dialect: Dialect | None) -> Upstream:
        is_anthropic = dialect.name == MESSAGES.name if dialect else bool(header.get(headers, b"anthropic-version"))
        return self._anthropic if is_anthropic else self._main

    def _outgoing(
        self, query: str, headers: Headers, upstream: Upstream, dialect: Dialect | None
    ) -> tuple[str, Headers]:
        """The configured key goes to the main upstream alone, and the access token to none."""
        headers = header.for_upstream(headers)
        if self._api_key and upstream is self._main:
            usual = dialect.key_header if dialect else GEMINI.key_header if header.credentials([], query) else b""
            query, headers = header.without_key(query), header.with_key(headers, self._api_key, usual)
        if self._access_token:
            headers = [each for each in headers if self._access_token not in header.credentials([each])]
        return query, headers
