"""Reading a settings file exactly, and replacing it so that no reader and no crash can find it half written."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from onward.errors import SettingError

PRIVATE_FOLDER_MODE = 0o700


def read_exact_text(path: Path) -> str:
    """Return a file's text with its byte order mark and line endings. A missing file is empty. Raises SettingError."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeError:
        raise SettingError(f"Cannot edit {path}: it is not UTF-8; save the file as UTF-8.") from None
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}.") from None


def write_atomically(path: Path, text: str) -> None:
    """Replace a file's text, keeping its permissions and any symbolic link to it. Raises SettingError.

    A new file can be read only by its owner.
    """
    target = path.resolve()
    if target.exists() and not os.access(target, os.W_OK):
        raise SettingError(f"Cannot write {path}: the file is read-only.")
    try:
        target.parent.mkdir(PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise SettingError(f"Cannot write {path}: {error.strerror}.") from None
