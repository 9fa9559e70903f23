"""Where the service's files are. Every command imports this module, so it imports next to nothing."""

from __future__ import annotations

from pathlib import Path

import platformdirs


def service_settings_path() -> Path:
    """Return the service's settings file. The service is installed if and only if this file exists."""
    return platformdirs.user_config_path("onward") / "service.toml"


def changes_path() -> Path:
    """Return the file that records each change to an agent's settings, for undoing it."""
    return platformdirs.user_config_path("onward") / "agent-changes.json"
