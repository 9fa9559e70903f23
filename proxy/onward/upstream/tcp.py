"""TCP socket options and counters, by which Onward notices dead, stale and stalled connections."""

from __future__ import annotations

import contextlib
import socket
import struct
import sys
from typing import NamedTuple

# NAT gateways forget a silent connection within minutes (AWS's after 350 s), and a long call that is not streamed is
# silent until its end. Probes keep the connection known, and reveal a dead peer after about two and a half minutes.
KEEP_ALIVE_OPTIONS = {
    "TCP_KEEPIDLE": 60,  # Seconds of silence before the first probe.
    "TCP_KEEPALIVE": 60,  # The same option on macOS.
    "TCP_KEEPINTVL": 15,  # Seconds between probes.
    "TCP_KEEPCNT": 6,  # Unanswered probes before the connection fails.
}
_LINGER_NOT_AT_ALL = struct.pack("ii", 1, 0)  # A `struct linger` that is on, with a time of zero.
_TCP_INFO = struct.Struct("=120xQQ")  # Linux's `struct tcp_info`, up to tcpi_bytes_acked and tcpi_bytes_received


class ByteCounts(NamedTuple):
    """The kernel's totals for one connection.

    Attributes:
        acknowledged: The bytes that the peer has confirmed receiving.
        received: The bytes that came from the peer. Its FIN counts as one.
    """

    acknowledged: int
    received: int


def enable_keep_alive(connection: socket.socket) -> None:
    """Turn on TCP keep-alive, with whichever of its options this platform has."""
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEP_ALIVE_OPTIONS.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def read_byte_counts(connection: socket.socket) -> ByteCounts | None:
    """Return the connection's totals, or None on a platform that does not report them."""
    if sys.platform != "linux":
        return None
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        return ByteCounts(*_TCP_INFO.unpack(info))
    except (OSError, struct.error):
        return None


def is_idle(connection: socket.socket) -> bool:
    """Return whether a non-blocking socket is open and has nothing to read."""
    try:
        connection.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def reset_on_close(connection: socket.socket) -> None:
    """Make closing the socket discard its unsent data, which the kernel would otherwise keep trying to deliver."""
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER_NOT_AT_ALL)
