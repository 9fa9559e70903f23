"""The interface of a launcher: what it is given, and what it returns."""

from __future__ import annotations

import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

COMMAND_TIMEOUT_SECONDS = 20  # An agent's own command may be slow to start, but must not hang the launch.


@dataclass(frozen=True, slots=True)
class LaunchEnv:
    """All that an agent would have started with, had the user run it directly.

    Attributes:
        arguments: The agent's command-line arguments.
        environment: Its environment variables.
        home: The user's home directory.
        cwd: The working directory.
        root: The directory under which machine-wide settings such as /etc lie. Only tests change it.
    """

    arguments: Sequence[str]
    environment: Mapping[str, str]
    home: Path
    cwd: Path
    root: Path = Path("/")

    def config_dir(self, variable: str, default: str) -> Path:
        """Return the directory that a variable names, or else `default` under the home directory."""
        return Path(self.environment.get(variable) or self.home / default).expanduser()

    @property
    def cwd_and_parents(self) -> list[Path]:
        """The working directory and every directory above it, nearest first."""
        return [self.cwd, *self.cwd.parents]

    @property
    def project_root(self) -> Path:
        """The root of the enclosing Git repository, or the working directory if there is none."""
        for directory in self.cwd_and_parents:
            if (directory / ".git").exists():
                return directory
        return self.cwd

    @property
    def project_dirs(self) -> list[Path]:
        """The directories from the project's root down to the working directory."""
        upwards = self.cwd_and_parents
        return upwards[upwards.index(self.project_root) :: -1]

    def flag_values(self, *flags: str) -> list[str]:
        """Return the values that the arguments give to any of these flags, in order."""
        values, _ = self._partition_arguments(flags)
        return values

    def last_flag_value(self, *flags: str) -> str:
        """Return the last value that the arguments give to any of these flags, or an empty string."""
        values = self.flag_values(*flags)
        return values[-1] if values else ""

    def arguments_without(self, *flags: str) -> list[str]:
        """Return the arguments without these flags and their values."""
        _, others = self._partition_arguments(flags)
        return others

    def run_command(self, program: str, *arguments: str) -> str:
        """Run one of the agent's own commands and return all that it prints, which is nothing if it cannot be run."""
        executable = shutil.which(program, path=self.environment.get("PATH", ""))
        if not executable:
            return ""
        try:
            process = subprocess.run(
                [executable, *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=COMMAND_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return (process.stdout + process.stderr).decode(errors="replace")

    def _partition_arguments(self, flags: tuple[str, ...]) -> tuple[list[str], list[str]]:
        """Separate the values of `flags`, given as `--flag value` or `--flag=value`, from all other arguments."""
        values: list[str] = []
        others: list[str] = []
        remaining = iter(self.arguments)
        for argument in remaining:
            flag, equals_sign, value = argument.partition("=")
            if argument == "--":
                others += [argument, *remaining]
            elif flag not in flags:
                others.append(argument)
            elif equals_sign:
                values.append(value)
            else:
                values.append(next(remaining, ""))
        return values, others


@dataclass(frozen=True, slots=True)
class AgentUpstream:
    """An upstream that an agent would call.

    Attributes:
        url: The base URL that the agent would have used. It is empty if that is not known.
        is_login: Whether the agent calls it with a subscription's token, and not with an API key.
        api_key_upstream: Where the same vendor takes API keys, if that is not at `url`.
        login_upstream: Where the same vendor takes log-in tokens, if the agent's kind of credential chooses the URL.
        window: The model's window in tokens, if the agent's own settings give it.
        is_aws_signed: Whether the agent signs its calls for AWS.
        unknown_reason: Why `url` is not known or cannot be trusted, in which case the user has to name it.
    """

    url: str
    is_login: bool = False
    api_key_upstream: str = ""
    login_upstream: str = ""
    window: int | None = None
    is_aws_signed: bool = False
    unknown_reason: str = ""


@dataclass(frozen=True, slots=True)
class BaseUrlSetting:
    """The place of a base URL in an agent's user settings: a JSON or TOML file, and the path of keys within it."""

    file: Path
    keys: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(self.keys)


@dataclass(frozen=True, slots=True)
class LaunchPlan:
    """How to start an agent so that it calls Onward.

    Attributes:
        arguments: The agent's whole list of arguments.
        environment: The variables to add to its environment.
        files: The content of Onward's own temporary files, to write before the agent starts.
        files_after_exit: What to leave in those files if the agent's background work outlives the proxy.
    """

    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)
    files_after_exit: Mapping[Path, str] = field(default_factory=dict)


class Launcher(ABC):
    """Knows how one agent chooses its upstreams, and how to override that choice for a single run."""

    # The name of the agent's executable.
    command: ClassVar[str]
    # What to tell the user when no upstream is found.
    advice: ClassVar[str] = ""
    # The arguments that continue a session. The session's name takes the place of any `{}`.
    resume_arguments: ClassVar[str] = "--continue"
    # Whether the launcher implements `locate_base_url`.
    can_write_settings: ClassVar[bool] = False
    # The arguments with which the agent reads the user's settings, and no project's.
    user_settings_arguments: ClassVar[tuple[str, ...]] = ()
    # What the agent offers only when it calls its vendor's own URL, as sentences for the user.
    limitations: ClassVar[tuple[str, ...]] = ()
    # What else the user should know once the agent's own settings point at Onward.
    settings_limitations: ClassVar[tuple[str, ...]] = ()
    # The setting of `onward serve` that decides where calls in the agent's API go.
    upstream_setting: ClassVar[str] = "upstream"

    @abstractmethod
    def find_upstreams(self, env: LaunchEnv) -> Mapping[str, AgentUpstream]:
        """Return the upstreams that the agent could call, under names of the launcher's choice. Raises SettingError."""

    @abstractmethod
    def plan_launch(self, env: LaunchEnv, urls: Mapping[str, str], scratch_dir: Path) -> LaunchPlan:
        """Point the agent at Onward. `urls` holds Onward's base URL for each name from `find_upstreams`."""

    def locate_base_url(self, env: LaunchEnv, name: str) -> BaseUrlSetting:
        """Return where the user's settings hold the URL of an upstream from `find_upstreams`. Raises SettingError."""
        raise NotImplementedError

    def read_variables(self, env: LaunchEnv) -> Mapping[str, str]:
        """Return the environment as the agent will see it, once it has applied its own settings files."""
        return env.environment

    def has_background_work(self, env: LaunchEnv, since: float, session_names: Collection[str]) -> bool:
        """Return whether a session still runs in the background that began after `since` or has one of these names."""
        return False


def no_proxy_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return NO_PROXY with loopback added. A proxy elsewhere could not reach Onward, and must not see its calls."""
    hosts = variables.get("no_proxy") or variables.get("NO_PROXY") or ""
    if hosts != "*":
        hosts = f"{hosts},127.0.0.1".lstrip(",")
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def with_default_proxy(variables: Mapping[str, str], proxy_url: object) -> dict[str, str]:
    """Return the variables with the proxy that an agent's settings name, unless they name one themselves."""
    if not proxy_url:
        return dict(variables)
    return {"HTTPS_PROXY": str(proxy_url), "HTTP_PROXY": str(proxy_url), **variables}
