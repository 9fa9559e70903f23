"""Declining an offer to change protocol without losing the request's body.

Java's HTTP client offers `Upgrade: h2c` on every plain request. A server may ignore that, but httptools stops
parsing at the end of such a request's headers. So the request is put to the parser again, without the offer.
"""

from __future__ import annotations

from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class DecliningUpgrades(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._resuming = _ResumingParser(self.parser)
        self.parser = self._resuming  # type: ignore[assignment]

    def on_headers_complete(self) -> None:
        parser = self.parser
        if not parser.should_upgrade() or parser.get_method() == b"CONNECT":
            super().on_headers_complete()
            return
        lines = [b"%s %s HTTP/%s" % (parser.get_method(), self.url, parser.get_http_version().encode())]
        for name, value in self.headers:
            if name in (b"connection", b"proxy-connection"):
                value = b",".join(token for token in value.split(b",") if token.strip().lower() != b"upgrade")
            lines.append(b"%s: %s" % (name, value))
        self._resuming.head = b"\r\n".join([*lines, b"", b""])

    def on_message_complete(self) -> None:
        if not self._resuming.head:
            super().on_message_complete()


class _ResumingParser:
    def __init__(self, parser: httptools.HttpRequestParser) -> None:
        self._parser = parser
        self.head = b""  # of the request whose offer is being declined

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(self._parser, name))
        return found

    def feed_data(self, data: bytes) -> None:
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as stop:
                if not self.head:
                    raise
                data, self.head = self.head + data[stop.args[0] :], b""
