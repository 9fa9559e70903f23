"""Copies bytes, unchanged, between a client and a loopback server, and tells afterwards what they exchanged."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import Self

import httptools

from tests.support.client import Answer

_NO_ANSWER = Answer(0, {}, b"")


@dataclass(frozen=True)
class Exchange:
    path: str
    body: bytes = field(repr=False)
    answer: Answer = field(repr=False)


class Tap:
    def __init__(self, port: int) -> None:
        self._port = port
        self._connections: list[tuple[bytearray, bytearray]] = []
        self._relays: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.root = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def posts(self) -> list[Exchange]:
        """Every POST, by connection. One that got no answer has status 0."""
        found = []
        for sent, received in self._connections:
            answers = iter(_Reader(httptools.HttpResponseParser, received).messages)
            for request in _Reader(httptools.HttpRequestParser, sent).messages:
                response = next(answers, None)
                answer = Answer(response.status, response.headers, response.body) if response else _NO_ANSWER
                if request.method == b"POST":
                    found.append(Exchange(request.url.decode(), request.body, answer))
        return found

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relays.append(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        sent = bytearray()
        received = bytearray()
        self._connections.append((sent, received))
        with contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(_copy(from_client, to_server, sent), _copy(from_server, to_client, received))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, kept: bytearray) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            kept += data
            writer.write(data)
            await writer.drain()


@dataclass
class _Message:
    method: bytes = b""
    url: bytes = b""
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""


class _Reader:
    """Splits one direction of a connection into HTTP messages."""

    def __init__(self, parser: type, data: bytearray) -> None:
        self.messages: list[_Message] = []
        self._parser = parser(self)
        with contextlib.suppress(httptools.HttpParserError):  # a request sent after the server's last word
            self._parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.messages.append(_Message())

    def on_url(self, url: bytes) -> None:
        self.messages[-1].method = self._parser.get_method()
        self.messages[-1].url = url

    def on_status(self, _: bytes) -> None:
        self.messages[-1].status = self._parser.get_status_code()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.messages[-1].headers[name.decode().lower()] = value.decode("latin-1")

    def on_body(self, data: bytes) -> None:
        self.messages[-1].body += data
