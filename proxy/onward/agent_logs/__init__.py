"""Reads the logs that agents keep of their own sessions, so that `onward replay` can play those sessions again.

- `log`: `SessionLog`, the common form that every log is read into.
- `parsing`: helpers for JSON Lines files that may be damaged.
- `claude_code`, `codex`, `opencode` and `pi`: one reader for each agent.
- `saved`: the reader for a conversation that a user saved as a request body or a list of messages.

To support another agent, add a module with `is_log`, `find_sources` and `read_session`, and list it in `READERS`.
"""

from __future__ import annotations

from pathlib import Path

from onward.agent_logs import claude_code, codex, opencode, pi
from onward.agent_logs.log import LogSource, SessionLog
from onward.agent_logs.parsing import read_first_entries
from onward.launchers.base import LaunchEnv

READERS = (claude_code, codex, opencode, pi)
SUPPORTED_AGENTS = "Claude Code, Codex, opencode or pi"


def read_log(path: Path) -> SessionLog | None:
    """Read a log of any supported agent, or return None if the file is none. Raises ValueError if it is unreadable."""
    first_entries = read_first_entries(path)
    for reader in READERS:
        if reader.is_log(path, first_entries):
            log: SessionLog = reader.read_session(path)
            return log
    return None


def find_logs(env: LaunchEnv) -> list[LogSource]:
    """Find the logs of all supported agents in their usual directories, newest first."""
    sources = [source for reader in READERS for source in reader.find_sources(env)]
    return sorted(sources, key=lambda source: source.changed_at, reverse=True)
