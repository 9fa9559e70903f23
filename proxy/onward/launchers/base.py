"""What a launcher is given, and what it gives back."""

from __future__ import annotations

import contextlib
import io
import json
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dotenv
import json5
import yaml

from onward.errors import SettingError
from onward.files import read_text

Config = dict[str, Any]
ASKING_SECONDS = 20


@dataclass(frozen=True, slots=True)
class LaunchEnv:
    """All that the agent would have started with."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    home: Path
    cwd: Path
    root: Path = Path("/")  # of the machine's own settings

    def ask(self, program: str, *arguments: str) -> str:
        """What an agent's command prints; empty if it cannot be run."""
        if found := shutil.which(program, path=self.environment.get("PATH", "")):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                done = subprocess.run(
                    [found, *arguments],
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=ASKING_SECONDS,
                )
                return (done.stdout + done.stderr).decode(errors="replace")
        return ""

    def config_dir(self, variable: str, default: str) -> Path:
        """The one that a variable names, or `default` under the home."""
        return Path(self.environment.get(variable) or self.home / default).expanduser()

    @property
    def project(self) -> list[Path]:
        """The folders from the repository's root down to the current one."""
        upwards = [self.cwd, *self.cwd.parents]
        root = next((number for number, folder in enumerate(upwards) if (folder / ".git").exists()), 0)
        return upwards[root::-1]

    def split(self, *flags: str) -> tuple[list[str], list[str]]:
        """The values given to any of `flags`, and the other arguments."""
        values, others, words = list[str](), list[str](), iter(self.arguments)
        for word in words:
            flag, equals, value = word.partition("=")
            if word == "--":
                others += [word, *words]
            elif flag in flags:
                values.append(value if equals else next(words, ""))
            else:
                others.append(word)
        return values, others

    def option(self, *flags: str) -> str:
        return "".join(self.split(*flags)[0][-1:])


@dataclass(frozen=True, slots=True)
class AgentUpstream:
    url: str  # the base URL that the agent would have used
    is_login: bool = False  # it is called with a subscription's token
    for_keys: str = ""  # where the same vendor takes API keys, if elsewhere
    window: int | None = None  # as the agent's own settings give it
    is_signed: bool = False  # for AWS
    doubt: str = ""  # why the URL is not known


@dataclass(frozen=True, slots=True)
class LaunchPlan:
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)  # what is added
    files: Mapping[Path, str] = field(default_factory=dict)  # Onward's own, to write first
    files_after_exit: Mapping[Path, str] = field(default_factory=dict)  # for those files, if work outlives the proxy


@dataclass(frozen=True, slots=True)
class Launcher:
    command: str
    find_upstreams: Callable[[LaunchEnv], Mapping[str, AgentUpstream]]  # by names of its own; raises SettingError
    plan_launch: Callable[[LaunchEnv, Mapping[str, str], Path], LaunchPlan]  # from Onward's URL for each, and a folder
    advice: str = ""  # for when no upstream is found
    read_variables: Callable[[LaunchEnv], Mapping[str, str]] = lambda around: around.environment  # with its settings'
    resume_arguments: str = "--continue"  # the arguments that go on with a session, whose name takes the place of {}
    # Whether sessions that began after a time, or that have one of some names, still run in the background.
    has_background_work: Callable[[LaunchEnv, float, Collection[str]], bool] = lambda around, since, names: False


def no_proxy_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """A proxy elsewhere could not reach Onward, and must not be handed its calls in clear."""
    exempt = variables.get("no_proxy") or variables.get("NO_PROXY") or ""
    exempt = exempt if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
    return {"no_proxy": exempt, "NO_PROXY": exempt}


def with_proxy(variables: Mapping[str, str], url: object) -> dict[str, str]:
    """For an agent whose settings may name one."""
    return {**dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY") if url else (), str(url)), **variables}


def read_config(path: Path) -> Config:
    """A file of settings, by its suffix; empty if there is none. One that cannot be read might name the upstream."""
    if not path.is_file():
        return {}
    try:
        text = read_text(path)
    except ValueError as error:
        raise SettingError(f"Cannot read {path}: {error}.") from None
    return parse_config(text, path.suffix or path.name, str(path))


def parse_config(text: str, suffix: str, where: str) -> Config:
    parsers: dict[str, Callable[[str], Any]] = {".toml": tomllib.loads, ".yml": yaml.safe_load, ".env": _variables}
    try:
        parsed = (parsers.get(suffix, _commented_json)(text) if text.strip() else None) or {}
    except (ValueError, RecursionError, yaml.YAMLError):  # the parser's words may quote a key
        parsed = None
    if not isinstance(parsed, dict):
        raise SettingError(f"Cannot read {where}: it does not hold valid settings.")
    return parsed


def _commented_json(text: str) -> Any:
    try:
        return json.loads(text)  # hundreds of times quicker, and some of these files run to megabytes
    except ValueError:
        return json5.loads(text)


def _variables(text: str) -> Config:
    return {name: value for name, value in dotenv.dotenv_values(stream=io.StringIO(text)).items() if value}


def merged(configs: Iterable[Config]) -> Config:
    """Later ones win, table by table."""
    whole: Config = {}
    for config in configs:
        for key, value in config.items():
            are_tables = isinstance(value, dict) and isinstance(whole.get(key), dict)
            whole[key] = merged([whole[key], value]) if are_tables else value
    return whole


def table(config: object, *path: str) -> Config:
    """The table at `path`; empty if there is none."""
    for key in path:
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else {}
