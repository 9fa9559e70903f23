"""Declining an offer to change protocol without losing the request's body.

Java's HTTP client offers `Upgrade: h2c` on every plain request. A server may ignore that offer, but the httptools
parser stops at the end of such a request's headers, and uvicorn then loses the body. So the request's head is fed to
the parser a second time, without the offer.

uvicorn's other parser, h11, is written in Python. It takes over twice the processor time for each request and for each
chunk of a stream, which is why Onward does not simply use that.
"""

from __future__ import annotations

from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class UpgradeDecliningProtocol(HttpToolsProtocol):
    """uvicorn's httptools protocol, which treats a request that offers an upgrade as an ordinary request."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._replaying_parser = _ReplayingParser(self.parser)
        self.parser = self._replaying_parser  # type: ignore[assignment]

    def on_headers_complete(self) -> None:
        """Start the request, unless it offers an upgrade, in which case its head is set aside to be parsed again."""
        if self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT":
            self._replaying_parser.head_to_replay = self._head_without_offer()
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        """End the request. The parser also reports an end after an offer's headers, and that report is ignored."""
        if not self._replaying_parser.head_to_replay:
            super().on_message_complete()

    def _head_without_offer(self) -> bytes:
        """Write the request line and the headers again, without the `upgrade` token that makes the offer binding."""
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())]
        for name, value in self.headers:
            if name in (b"connection", b"proxy-connection"):
                value = b",".join(token for token in value.split(b",") if token.strip().lower() != b"upgrade")
            lines.append(b"%s: %s" % (name, value))
        return b"\r\n".join(lines) + b"\r\n\r\n"


class _ReplayingParser:
    """Wraps the parser. Where that stops at an offer, this feeds it `head_to_replay` and then the remaining bytes."""

    def __init__(self, parser: httptools.HttpRequestParser) -> None:
        self._parser = parser
        self.head_to_replay = b""

    def __getattr__(self, name: str) -> Any:
        """Delegate to the parser, and keep the method so that its next use costs nothing extra."""
        method = getattr(self._parser, name)
        setattr(self, name, method)
        return method

    def feed_data(self, data: bytes) -> None:
        """Parse some bytes from the client, going on past any offer of an upgrade."""
        while True:
            try:
                self._parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if not self.head_to_replay:
                    raise
                body_offset = upgrade.args[0]
                data = self.head_to_replay + data[body_offset:]
                self.head_to_replay = b""
