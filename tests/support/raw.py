"""An upstream that writes whatever bytes a test gives it, valid HTTP or not."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 2\r\n\r\n{}"
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"
CONTENT = b'data: {"choices":[{"index":0,"delta":{"content":"Hi."}}]}\n\n'

Respond = Callable[[asyncio.StreamWriter], Awaitable[None]]


def head(content_type: str = "text/event-stream", status: int = 200, encoding: str = "") -> bytes:
    """Return the status line and headers of a chunked reply."""
    lines = [f"HTTP/1.1 {status} Status", f"content-type: {content_type}", "transfer-encoding: chunked"]
    if encoding:
        lines.append(f"content-encoding: {encoding}")
    return "\r\n".join([*lines, "", ""]).encode()


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def writing(reply: bytes) -> Respond:
    async def respond(writer: asyncio.StreamWriter) -> None:
        writer.write(reply)
        await writer.drain()

    return respond


@dataclass
class RawUpstream:
    url: str = ""
    posts: list[int] = field(default_factory=list)  # the client's port for each POST that was read


@contextlib.asynccontextmanager
async def raw_upstream(respond: Respond, to_get: Respond | None = None) -> AsyncIterator[RawUpstream]:
    """Call `respond` for each POST. A connection is kept alive unless `respond` closes it."""
    upstream = RawUpstream()
    tasks = []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.append(asyncio.current_task())
        with contextlib.suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while not writer.is_closing():
                request = await reader.readuntil(b"\r\n\r\n")
                if not request.startswith(b"POST"):
                    await (to_get or writing(NOT_FOUND))(writer)
                    continue
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", request)[1]))
                upstream.posts.append(writer.get_extra_info("peername")[1])
                await respond(writer)
        writer.transport.abort()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024) as server:
        upstream.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        try:
            yield upstream
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
