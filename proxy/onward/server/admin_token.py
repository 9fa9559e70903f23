"""The admin token, which opens every session. It is a setting, or else is generated once and kept in a file."""

from __future__ import annotations

import functools
import os
import secrets
import tempfile
from pathlib import Path

import platformdirs

from onward.logs import log
from onward.settings import Settings
from onward.store.backends.factory import is_postgres
from onward.store.models import IN_MEMORY

TOKEN_BYTES = 24  # A generated token has this many random bytes, which is far beyond guessing.
_OWNER_ONLY = 0o700


def load_admin_token(settings: Settings) -> str:
    """Return the admin token. This never fails: where no file can be kept, the token is good for this process only."""
    if settings.admin_token:
        return settings.admin_token
    if settings.store == IN_MEMORY:
        return _process_token()
    path = _token_file(settings)
    try:
        return _read_token(path) or _create_token(path)
    except (OSError, UnicodeError):
        _warn_once(path)
        return _process_token()


def _token_file(settings: Settings) -> Path:
    """Return where the token is kept: beside a SQLite store, or else in the user's data directory."""
    if is_postgres(settings.store):
        return platformdirs.user_data_path("onward") / "admin.token"
    return Path(f"{Path(settings.store).expanduser()}.token")


def _read_token(path: Path) -> str:
    """Return the token in a file, or an empty string if there is no such file."""
    if not path.exists():
        return ""
    return path.read_text("utf-8-sig").strip()


def _create_token(path: Path) -> str:
    """Write a new token, and return the file's token. Of processes that start together, the first to write wins."""
    path.parent.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)  # Only its owner can read this.
    try:
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(secrets.token_hex(TOKEN_BYTES) + "\n")
        _publish(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return _read_token(path)


def _publish(draft: str, path: Path) -> None:
    """Make a finished file appear at `path` in one step, unless a token is already there."""
    try:
        os.link(draft, path)
    except OSError:
        if not _read_token(path):  # The file is empty, or the file system has no hard links.
            os.replace(draft, path)


@functools.cache
def _process_token() -> str:
    return secrets.token_hex(TOKEN_BYTES)


@functools.cache
def _warn_once(path: Path) -> None:
    log.warning("cannot save the admin token in %s, so only this process knows it; set `admin_token` instead", path)
