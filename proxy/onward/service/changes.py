"""Points an agent's settings file at Onward, and keeps a record from which that change is undone.

The record is written before the agent's file and is removed after it. So wherever a command is interrupted, an agent
that points at Onward can be restored. Undoing needs neither the proxy nor the service's settings.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

import msgspec
import platformdirs

from onward.engine.routes import ROUTE_PATH_START
from onward.errors import SettingError
from onward.launchers.base import BaseUrlSetting
from onward.service.atomic_files import PRIVATE_FOLDER_MODE, read_exact_text, write_atomically
from onward.service.config_edits import ConfigText, Edit
from onward.service.paths import changes_path
from onward.service.probe import parse_local_url
from onward.settings import Route
from onward.upstream.address import Address


@dataclass(frozen=True, slots=True)
class Change:
    """One base URL that Onward has written into an agent's settings. This is a stored format.

    Attributes:
        agent: The agent's command.
        file: The agent's settings file.
        edit: What was changed in that file.
        upstream: The base URL that the agent's calls reach in the end.
        route: The service's route that the new base URL names, or None if it names a proxy that was started by hand.
        has_created_file: The file did not exist before.
        login_upstream: The base URL for calls with a subscription's log-in token, if it is not `upstream`.
    """

    agent: str
    file: str
    edit: Edit
    upstream: str
    route: str | None
    has_created_file: bool
    login_upstream: str | None = None

    @property
    def setting(self) -> BaseUrlSetting:
        """The place of the base URL in the agent's settings."""
        return BaseUrlSetting(Path(self.file), self.edit.keys)

    @property
    def destination(self) -> Route:
        """Where the agent's calls went in the end when the change was made."""
        return Route(Address.parse(self.upstream), Address.parse(self.login_upstream) if self.login_upstream else None)

    def gave_out(self, url: object) -> bool:
        """Return whether a base URL is the one that Onward wrote, or the same route at another port or token."""
        if url == self.edit.value:
            return True
        address = parse_local_url(url)
        return bool(address and self.route and address.path.endswith(ROUTE_PATH_START + self.route))

    def is_in_force(self) -> bool:
        """Return whether the agent's file still points where Onward pointed it. Raises SettingError."""
        return self.gave_out(read_base_url(self.setting))


class UndoOutcome(Enum):
    """What undoing a change did to the agent's file."""

    RESTORED = auto()
    LEFT_ALONE = auto()  # The user has since set another value.


def load_changes() -> list[Change]:
    """Return the recorded changes. Raises SettingError."""
    text = read_exact_text(changes_path())
    try:
        return msgspec.json.decode(text or "[]", type=list[Change])
    except msgspec.DecodeError:
        raise SettingError(
            f"{changes_path()} is damaged. Delete it, and restore each agent's base URL in its settings by hand."
        ) from None


def find_change(setting: BaseUrlSetting) -> Change | None:
    """Return the recorded change of a setting, if there is one. Raises SettingError."""
    return next((change for change in load_changes() if change.setting == setting), None)


def read_base_url(setting: BaseUrlSetting) -> str | None:
    """Return the base URL that an agent's settings file now holds, if any. Raises SettingError."""
    value = _read_config(setting.file).get(setting.keys)
    return value if isinstance(value, str) else None


def point_at(agent: str, setting: BaseUrlSetting, url: str, destination: Route, route: str | None) -> Change:
    """Write a base URL into an agent's settings. An earlier change of that setting is undone. Raises SettingError."""
    upstream = destination.upstream.url_with_query
    login_upstream = destination.login_upstream.url_with_query if destination.login_upstream else None
    if earlier := find_change(setting):
        is_same = earlier == replace(earlier, upstream=upstream, login_upstream=login_upstream, route=route)
        if is_same and url == earlier.edit.value == read_base_url(setting):
            return earlier
        undo(earlier)
    text, edit = _read_config(setting.file).set(setting.keys, url)
    change = Change(agent, str(setting.file), edit, upstream, route, not setting.file.exists(), login_upstream)
    others = load_changes()
    _save_changes([*others, change])
    try:
        write_atomically(setting.file, text)
    except SettingError:
        _save_changes(others)
        raise
    return change


def undo(change: Change) -> UndoOutcome:
    """Restore the value that a change replaced, and keep every edit that was made since. Raises SettingError."""
    outcome = UndoOutcome.LEFT_ALONE
    if change.is_in_force():
        file = change.setting.file
        text = _read_config(file).revert(change.edit)
        if change.has_created_file and not text:
            file.resolve().unlink()
        else:
            write_atomically(file, text)
        outcome = UndoOutcome.RESTORED
    _save_changes([other for other in load_changes() if other != change])
    return outcome


@contextlib.contextmanager
def exclusive_access() -> Iterator[None]:
    """Keep other commands from changing the service's files while the block runs. Raises SettingError."""
    import filelock  # It is slow to import, and `onward run` only reads.

    folder = platformdirs.user_state_path("onward")
    lock = filelock.FileLock(folder / "setup.lock")
    try:
        folder.mkdir(PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise SettingError(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def _read_config(file: Path) -> ConfigText:
    return ConfigText(file, read_exact_text(file))


def _save_changes(changes: Sequence[Change]) -> None:
    if changes:
        write_atomically(changes_path(), msgspec.json.format(msgspec.json.encode(changes)).decode() + "\n")
    else:
        changes_path().unlink(missing_ok=True)
