"""What `onward run` asks of the process that holds its proxies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onward.launchers.base import LaunchEnv
from onward.settings import Settings


@dataclass(slots=True)
class Order:
    proxies: Sequence[Settings]
    folder: Path  # for the launch's files
    agent: str = ""  # a launcher's command
    around: LaunchEnv | None = None
