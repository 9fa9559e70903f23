"""Tells whether the process that began a call is still there to finish it.

Each unfinished call is stored with its process's name and the time of that process's latest heartbeat. A call whose
process is gone is shown as interrupted.
"""

from __future__ import annotations

import os
import secrets
import socket
import time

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
