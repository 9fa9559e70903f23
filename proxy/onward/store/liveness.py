"""Tells whether the process that began a call is still there to finish it, and whether any proxy serves a store.

Each unfinished call is stored with its process's name and the time of that process's latest heartbeat. A call whose
process is gone is shown as interrupted.

Every proxy on a SQLite store holds a shared lock on one file beside it. The system releases that lock however the
process ends, so the lock is free exactly when no proxy is running.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

HEARTBEAT_SECONDS = 10.0  # How often a process records that its unfinished calls are still going on.
MAX_MISSED_HEARTBEATS = 3
_START_NONCE = secrets.token_hex(4)  # In a container, the process has the same id at every start.


def current_process_name() -> str:
    """Return a name for this process that no other process, on any machine, has or will have."""
    return f"{os.getpid()} {_START_NONCE} {socket.gethostname()}"


def is_process_gone(process_name: str, last_heartbeat: float) -> bool:
    """Return whether a process has ended.

    The end of a process on this machine shows at once. For another machine, only missed heartbeats tell.
    """
    if process_name == current_process_name():
        return False
    if time.time() > last_heartbeat + MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS:
        return True
    pid, _, host = process_name.split(" ", 2)
    if host != socket.gethostname() or os.name != "posix":
        return False
    try:
        os.kill(int(pid), 0)  # Signal 0 only checks that the process exists.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@contextlib.contextmanager
def mark_as_served(store_path: str) -> Iterator[None]:
    """Show other processes that a proxy serves a SQLite store while the block runs. A failure is no reason to stop."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                path = _serving_lock_path(store_path)
                path.touch(0o600)
                fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_SH)
        yield


def is_unserved(store_path: str) -> bool:
    """Return whether it is certain that no proxy serves a SQLite store. On Windows it never is."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        with _serving_lock_path(store_path).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def _serving_lock_path(store_path: str) -> Path:
    return Path(f"{Path(store_path).expanduser()}.serving")
