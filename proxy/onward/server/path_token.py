"""Giving the access token as part of the base URL, which is the one thing that every client can be told.

`onward run` uses this so that only its own command can spend a key that Onward holds. Some agents take their base URL
as an argument, where other users can see it in the list of processes. So the path counts only from our own user,
and holds a hash of the token, because a header with the token itself is accepted from anyone.
"""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import os
import re
from pathlib import Path

from starlette.types import Scope

PREFIX = "/with-token/"
SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
LOCAL_COLUMN = 1
REMOTE_COLUMN = 2
USER_COLUMN = 7
ROOT_USER = 0


def token_path_prefix(token: str) -> str:
    """Return what goes between Onward's origin and the rest of a base URL."""
    return PREFIX + hashlib.sha256(token.encode()).hexdigest()


def redact_path_token(text: str) -> str:
    """Return `text` with a placeholder for the token of any base URL in it."""
    return re.sub(rf"{PREFIX}[0-9a-f]+", f"{PREFIX}...", text)


async def moved_to_header(scope: Scope, token: str | None) -> Scope:
    """Return the request with a valid token taken out of its path and put into X-Onward-Token."""
    if not token or not scope["path"].startswith(PREFIX):
        return scope
    expected = token_path_prefix(token).encode()
    given, rest = scope["raw_path"][: len(expected)], scope["raw_path"][len(expected) :]
    if not hmac.compare_digest(given, expected):
        return scope
    # The kernel takes tens of milliseconds to list the sockets of a busy machine.
    if await asyncio.to_thread(_is_another_user, scope["client"][1], scope["server"][1]):
        return scope
    return {
        **scope,
        "raw_path": rest or b"/",
        "path": scope["path"][len(expected) :] or "/",
        "headers": [(b"x-onward-token", token.encode()), *scope["headers"]],
    }


def _is_another_user(client_port: int, server_port: int) -> bool:
    """Return whether the client's socket belongs to a user other than ours and root. Only Linux can tell."""
    for table in filter(Path.exists, SOCKET_TABLES):
        for line in table.read_text().splitlines()[1:]:
            row = line.split()
            ports = [int(row[column].rpartition(":")[2], 16) for column in (LOCAL_COLUMN, REMOTE_COLUMN)]
            if ports == [client_port, server_port] and int(row[USER_COLUMN]) not in (os.geteuid(), ROOT_USER):
                return True
    return False
