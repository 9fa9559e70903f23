"""The configured upstreams: which one a request goes to, and with what headers."""

from __future__ import annotations

from collections.abc import AsyncIterable

from onward.dialects import MESSAGES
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
        self._all = {address: Upstream(address, settings.timeout) for address in addresses}
        self._main, self._anthropic = self._all[main], self._all[anthropic or main]
        self._api_key, self._access_token = settings.api_key, settings.access_token
        self.for_summaries = self._all[settings.summary_upstream] if settings.summary_upstream else None

    @property
    def suffix(self) -> str:
        return self._main.address.suffix

    async def close(self) -> None:
        for upstream in self._all.values():
            await upstream.close()

    def target(self, incoming: Incoming, scope: str, model: str) -> Target:
        upstream = self._choose(incoming.headers, incoming.dialect)
        headers = header.readable(self._outgoing(incoming.headers, upstream))
        subject = subject_of(scope, str(upstream.address), model)
        return Target(upstream, incoming.path, incoming.query, headers, model, subject)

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
        outgoing = self._outgoing(headers, upstream) + length
        return Reply(await upstream.send(method, upstream.address.url(path, query), outgoing, body), upstream.address)

    def _choose(self, headers: Headers, dialect: Dialect | None) -> Upstream:
        is_anthropic = dialect is MESSAGES if dialect else bool(header.get(headers, b"anthropic-version"))
        return self._anthropic if is_anthropic else self._main

    def _outgoing(self, headers: Headers, upstream: Upstream) -> Headers:
        """The configured key goes to the main upstream alone, and the access token to none."""
        headers = header.for_upstream(headers)
        if self._api_key and upstream is self._main:
            headers = header.with_key(headers, self._api_key)
        if self._access_token:
            headers = [each for each in headers if self._access_token not in header.credentials([each])]
        return headers
