"""Telling whether the process that began a call is still there to end it."""

from __future__ import annotations

import os
import secrets
import socket
import time

HEARTBEAT_SECONDS = 10.0  # between a process's notes that its calls go on
MISSED_BEATS = 3
_RUN = secrets.token_hex(4)  # a container's process has the same id at each start


def this_process() -> str:
    return f"{os.getpid()} {_RUN} {socket.gethostname()}"


def is_process_gone(process: str, heard: float) -> bool:
    """On this machine that shows at once. Of another, only its silence tells."""
    if process == this_process():
        return False
    if time.time() > heard + MISSED_BEATS * HEARTBEAT_SECONDS:
        return True
    id, _, host = process.split(" ", 2)
    if host != socket.gethostname() or os.name != "posix":
        return False
    try:
        os.kill(int(id), 0)  # sends no signal
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
