"""The token that opens every session: the setting, or else one that is generated once and kept in a file."""

from __future__ import annotations

import functools
import logging
import os
import secrets
import tempfile
from pathlib import Path

import platformdirs

from onward.settings import Settings
from onward.store.backends.factory import is_postgres
from onward.store.models import IN_MEMORY

log = logging.getLogger("onward")
TOKEN_BYTES = 24


def token_path(settings: Settings) -> Path:
    if is_postgres(settings.store):
        return platformdirs.user_data_path("onward") / "admin.token"
    return Path(f"{Path(settings.store).expanduser()}.token")


def load_admin_token(settings: Settings) -> str:
    """Never fails: where the file cannot be had, the token is good for this process only."""
    if settings.admin_token:
        return settings.admin_token
    if settings.store == IN_MEMORY:
        return _unfiled()
    path = token_path(settings)
    try:
        return _read(path) or _generate(path)
    except (OSError, UnicodeError):
        return _temporary(path)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        return ""


def _generate(path: Path) -> str:
    """The file appears whole, and of processes that start together the first one wins."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)  # readable by its owner alone
    try:
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(secrets.token_hex(TOKEN_BYTES) + "\n")
        try:
            os.link(draft, path)
        except OSError:
            if not _read(path):  # an empty file, or a file system without hard links
                os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return _read(path)


@functools.cache
def _unfiled() -> str:
    return secrets.token_hex(TOKEN_BYTES)


@functools.cache
def _temporary(path: Path) -> str:
    log.warning("cannot keep an admin token in %s, so this process has its own; set `admin_token` to choose one", path)
    return _unfiled()
