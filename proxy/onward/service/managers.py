"""Has the system start the service at log-in and after a crash: systemd on Linux, and launchd on macOS.

A unit holds only the command, whose one argument is the settings file. No key or other setting goes into it.
"""

from __future__ import annotations

import os
import plistlib
import re
import shlex
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from onward.service.atomic_files import PRIVATE_FOLDER_MODE, write_atomically
from onward.service.paths import service_settings_path

RESTART_DELAY_SECONDS = 1
# Open calls get this long to finish at a restart or a log-out. No new call is accepted meanwhile.
STOP_TIMEOUT_SECONDS = 10
COMMAND_TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.1

_SYSTEMD_UNIT = """\
[Unit]
Description=Onward, which keeps agents inside their context windows
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=always
RestartSec={restart_delay}
TimeoutStopSec={stop_timeout}

[Install]
WantedBy=default.target
"""
_PLAIN_SYSTEMD_WORD = re.compile(r"[\w./+@=-]+")


class ManagerError(Exception):
    """A command of the service manager failed. The message has the command and what it printed."""


def service_command() -> list[str]:
    """Return the command that runs the service. With -P, no file in its directory can take the place of a module."""
    return [sys.executable, "-P", "-m", "onward.cli", "serve", "--config", str(service_settings_path())]


class ServiceManager(ABC):
    """The system's way to keep a user's program running. Its methods raise ManagerError.

    Attributes:
        unit_path: The file that describes the service to the manager.
        log_hint: Tells the user where the service's log is.
    """

    unit_path: Path
    log_hint: str

    @abstractmethod
    def render_unit(self, command: Sequence[str]) -> str:
        """Return the text of the unit that runs a command."""

    @abstractmethod
    def start(self) -> None:
        """Have the service start at each log-in, and start or restart it now."""

    @abstractmethod
    def stop(self) -> None:
        """Stop the service, and keep it from starting at log-in."""

    @abstractmethod
    def is_active(self) -> bool:
        """Return whether the manager says that the service's process is running."""

    def write_unit(self) -> None:
        """Write the unit. Raises SettingError."""
        write_atomically(self.unit_path, self.render_unit(service_command()))

    def remove_unit(self) -> None:
        """Delete the unit."""
        self.unit_path.unlink(missing_ok=True)


class Systemd(ServiceManager):
    """Runs the service as a systemd user unit."""

    NAME = "onward.service"

    def __init__(self) -> None:
        self.unit_path = platformdirs.user_config_path("systemd") / "user" / self.NAME
        self.log_hint = f"journalctl --user --unit {self.NAME}"

    def render_unit(self, command: Sequence[str]) -> str:
        program, *arguments = command
        # systemd expands variables in the arguments, but not in the program's path.
        words = [program, *(argument.replace("$", "$$") for argument in arguments)]
        return _SYSTEMD_UNIT.format(
            command=" ".join(map(_quote_for_systemd, words)),
            restart_delay=RESTART_DELAY_SECONDS,
            stop_timeout=STOP_TIMEOUT_SECONDS,
        )

    def start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.NAME)
        _run("systemctl", "--user", "restart", self.NAME)

    def stop(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self.NAME)

    def is_active(self) -> bool:
        return _try_run("systemctl", "--user", "is-active", self.NAME) is not None

    def remove_unit(self) -> None:
        super().remove_unit()
        _try_run("systemctl", "--user", "daemon-reload")


class Launchd(ServiceManager):
    """Runs the service as a launchd agent."""

    LABEL = "local.onward"

    def __init__(self) -> None:
        self.unit_path = Path.home() / "Library" / "LaunchAgents" / f"{self.LABEL}.plist"
        self._log_path = platformdirs.user_log_path("onward") / "service.log"
        self.log_hint = str(self._log_path)
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.LABEL}"

    def render_unit(self, command: Sequence[str]) -> str:
        job = {
            "Label": self.LABEL,
            "ProgramArguments": list(command),
            "RunAtLoad": True,
            "KeepAlive": True,
            "ThrottleInterval": RESTART_DELAY_SECONDS,
            "ExitTimeOut": STOP_TIMEOUT_SECONDS,
            "ProcessType": "Interactive",  # Otherwise launchd throttles the process, and each call would be slower.
            "StandardOutPath": str(self._log_path),
            "StandardErrorPath": str(self._log_path),
        }
        return plistlib.dumps(job).decode()

    def start(self) -> None:
        self._log_path.parent.mkdir(PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
        self.stop()  # A job that is loaded keeps its old definition.
        _run("launchctl", "bootstrap", self._domain, str(self.unit_path))

    def stop(self) -> None:
        if not self._is_loaded():
            return
        _try_run("launchctl", "bootout", self._target)  # This may return, even with an error, before the job has ended.
        deadline = time.monotonic() + 2 * STOP_TIMEOUT_SECONDS
        while self._is_loaded():
            if time.monotonic() > deadline:
                raise ManagerError(f"`launchctl bootout {self._target}` did not stop the service")
            time.sleep(POLL_SECONDS)

    def is_active(self) -> bool:
        return "state = running" in (_try_run("launchctl", "print", self._target) or "")

    def _is_loaded(self) -> bool:
        return _try_run("launchctl", "print", self._target) is not None


def find_manager() -> ServiceManager | None:
    """Return this system's service manager, or None if Onward knows of none."""
    managers: dict[str, Callable[[], ServiceManager]] = {"linux": Systemd, "darwin": Launchd}
    manager = managers.get(sys.platform)
    return manager() if manager else None


def _quote_for_systemd(word: str) -> str:
    if _PLAIN_SYSTEMD_WORD.fullmatch(word):
        return word
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def _run(*command: str) -> str:
    """Run a command of the manager, and return its output."""
    try:
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=COMMAND_TIMEOUT_SECONDS
        )
    except FileNotFoundError:
        raise ManagerError(f"this system has no {command[0]}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ManagerError(f"`{shlex.join(command)}` failed: {error}") from None
    if process.returncode:
        raise ManagerError(f"`{shlex.join(command)}` failed: {process.stderr.strip()}")
    return process.stdout


def _try_run(*command: str) -> str | None:
    """Run a command of the manager, and return its output, or None if it fails."""
    try:
        return _run(*command)
    except ManagerError:
        return None
