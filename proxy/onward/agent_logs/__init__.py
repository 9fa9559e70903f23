"""Agents' own logs of their sessions, as they lie on disk."""

from __future__ import annotations

from pathlib import Path

from onward.agent_logs import claude_code, codex, opencode, pi
from onward.agent_logs.log import LogSource, SessionLog, first_entries
from onward.launchers.base import LaunchEnv

READERS = (claude_code, codex, opencode, pi)
SUPPORTED_AGENTS = "Claude Code, Codex, opencode or pi"


def read_log(path: Path) -> SessionLog | None:
    """None if the file is no such log. Raises ValueError with the cause."""
    entries = first_entries(path)
    return next((reader.read(path) for reader in READERS if reader.is_log(path, entries)), None)


def find_logs(around: LaunchEnv) -> list[LogSource]:
    """The newest first."""
    return sorted((each for reader in READERS for each in reader.sources(around)), key=lambda each: -each.changed_at)
