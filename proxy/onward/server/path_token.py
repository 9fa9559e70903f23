"""Giving the access token as part of the base URL, which is the one thing that every client can be told.

`onward run` and the service use this so that only their own agents can reach the user's sessions, or spend a key that
Onward holds. Some agents take their base URL as an argument, where other users can see it in the list of processes. So
the path counts only from Onward's own user, and it holds a hash of the token, because a header with the token itself is
accepted from anyone.
"""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import os
import re
from pathlib import Path

from starlette.types import Scope

from onward.upstream.headers import TOKEN_HEADER

TOKEN_PATH_START = "/with-token/"

# Linux lists every TCP socket in these tables, one to a line, with its two addresses and its owner.
_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LOCAL_ADDRESS_COLUMN = 1
_REMOTE_ADDRESS_COLUMN = 2
_USER_ID_COLUMN = 7
_ROOT_USER_ID = 0

_checked_clients: dict[int, object] = {}  # The key is the client's port, which bounds the size.


def token_path_prefix(token: str) -> str:
    """Return what goes between Onward's origin and the rest of a base URL."""
    return TOKEN_PATH_START + hashlib.sha256(token.encode()).hexdigest()


def redact_path_token(text: str) -> str:
    """Return `text` with a placeholder for the token of any base URL in it."""
    return re.sub(rf"{TOKEN_PATH_START}[0-9a-f]+", f"{TOKEN_PATH_START}...", text)


async def move_token_to_header(scope: Scope, token: str | None) -> Scope:
    """Return the request with a valid token taken out of its path and put into X-Onward-Token."""
    if not token or not scope["path"].startswith(TOKEN_PATH_START):
        return scope
    prefix = token_path_prefix(token).encode()
    if not hmac.compare_digest(scope["raw_path"][: len(prefix)], prefix):
        return scope
    if not await _is_own_user(scope):
        return scope
    return {
        **scope,
        "raw_path": scope["raw_path"][len(prefix) :] or b"/",
        "path": scope["path"][len(prefix) :] or "/",
        "headers": [(TOKEN_HEADER, token.encode()), *scope["headers"]],
    }


async def _is_own_user(scope: Scope) -> bool:
    """Return whether a request may be from Onward's own user. This is looked up once for each connection.

    The kernel takes tens of milliseconds to list the sockets of a busy machine. The server gives every request of a
    connection the same `client` object, and a later connection from the same port gets another.
    """
    client = scope["client"]
    _, client_port = client
    _, server_port = scope["server"]
    if _checked_clients.get(client_port) is client:
        return True
    if await asyncio.to_thread(_is_another_user, client_port, server_port):
        return False
    _checked_clients[client_port] = client
    return True


def _is_another_user(client_port: int, server_port: int) -> bool:
    """Return whether the client's socket belongs to a user other than Onward's and root. Only Linux can tell."""
    for table in filter(Path.exists, _SOCKET_TABLES):
        for line in table.read_text().splitlines()[1:]:
            row = line.split()
            ports = (_parse_port(row[_LOCAL_ADDRESS_COLUMN]), _parse_port(row[_REMOTE_ADDRESS_COLUMN]))
            if ports == (client_port, server_port) and int(row[_USER_ID_COLUMN]) not in (os.geteuid(), _ROOT_USER_ID):
                return True
    return False


def _parse_port(address: str) -> int:
    """Return the port of an address such as `0100007F:1F90`, which is in hexadecimal."""
    return int(address.rpartition(":")[2], 16)
