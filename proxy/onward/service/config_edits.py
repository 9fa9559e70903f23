"""Changes one string in the text of a JSON or TOML settings file, and changes it back.

Each result is parsed and compared with what it should hold, so an edit either changes that one value or is refused.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from onward.errors import SettingError
from onward.launchers.config_files import Config, parse_config
from onward.service import json_edits

BYTE_ORDER_MARK = "\ufeff"
_BARE_NEWLINE = re.compile(r"(?<!\r)\n")


@dataclass(frozen=True, slots=True)
class Edit:
    """All that it takes to undo the change of one value. It holds no other part of the file, which may have keys.

    Attributes:
        keys: The path of keys to the value.
        value: The value that was written.
        previous: The value before, or None if there was none.
        existing_depth: How many of the tables on the path were there before.
        removed: The text that the edit took out.
        inserted: The text that it put in that place.
    """

    keys: tuple[str, ...]
    value: str
    previous: str | None
    existing_depth: int
    removed: str
    inserted: str


class ConfigText:
    """The text of a settings file, whose suffix gives the format. Creating one raises SettingError if it is invalid."""

    def __init__(self, path: Path, text: str) -> None:
        self.text = text
        self._path = path
        self._config = self._parse(text)

    def get(self, keys: Sequence[str]) -> object:
        """Return the value at a path of keys, or None."""
        value: Any = self._config
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def set(self, keys: Sequence[str], value: str) -> tuple[str, Edit]:
        """Return the text with a string at a path of keys, and the means to undo that. Raises SettingError."""
        previous = self.get(keys)
        existing_depth = sum(isinstance(self.get(keys[:depth]), dict) for depth in range(1, len(keys)))
        is_blocked = existing_depth < len(keys) - 1 and self._has(keys[: existing_depth + 1])
        if is_blocked or (self._has(keys) and not isinstance(previous, str)):
            raise SettingError(f"Cannot edit {self._path}: {'.'.join(keys)} must be a string inside tables.")
        assert previous is None or isinstance(previous, str)
        edited = self._rewrite(keys, value)
        removed, inserted = _find_difference(self.text, edited, value)
        return edited, Edit(tuple(keys), value, previous, existing_depth, removed, inserted)

    def revert(self, edit: Edit) -> str:
        """Return the text with the edit's value as it was, and with all later edits kept. Raises SettingError."""
        keys = edit.keys
        if edit.previous is None:  # A table that the edit added goes too, unless something else has been put into it.
            while len(keys) - 1 > edit.existing_depth and self._is_only_entry(keys):
                keys = keys[:-1]
        if self.text.count(edit.inserted) == 1:
            # This gives back the original to the byte, if the text around the value has not been rewritten since.
            spliced = self.text.replace(edit.inserted, edit.removed)
            if self._holds(spliced, keys, edit.previous):
                return spliced
        return self._rewrite(keys, edit.previous)

    def _has(self, keys: Sequence[str]) -> bool:
        table = self.get(keys[:-1])
        return isinstance(table, dict) and keys[-1] in table

    def _is_only_entry(self, keys: Sequence[str]) -> bool:
        table = self.get(keys[:-1])
        return isinstance(table, dict) and len(table) == 1

    def _rewrite(self, keys: Sequence[str], value: str | None) -> str:
        """Return the text with a value set, or deleted if it is None."""
        body = self.text.removeprefix(BYTE_ORDER_MARK)
        try:
            if self._path.suffix == ".toml":
                document = tomlkit.parse(body)
                _assign(document, keys, value)
                edited = document.as_string()
            elif value is None:
                edited = json_edits.delete_member(body, keys)
            else:
                edited = json_edits.set_member(body, keys, value)
        except TOMLKitError:
            edited = body
        if "\r\n" in body and not _BARE_NEWLINE.search(body):
            edited = _BARE_NEWLINE.sub("\r\n", edited)
        edited = self.text.removesuffix(body) + edited
        if not self._holds(edited, keys, value):
            raise SettingError(
                f"Cannot change {'.'.join(keys)} in {self._path} without changing more. Edit it by hand."
            )
        return edited

    def _holds(self, text: str, keys: Sequence[str], value: str | None) -> bool:
        """Return whether a text has these settings, but for this one value."""
        expected = copy.deepcopy(self._config)
        _assign(expected, keys, value)
        try:
            return self._parse(text) == expected
        except SettingError:
            return False

    def _parse(self, text: str) -> Config:
        return parse_config(text.removeprefix(BYTE_ORDER_MARK), self._path.suffix, str(self._path))


def _assign(table: Any, keys: Sequence[str], value: str | None) -> None:
    """Set a value in nested tables, or delete it if it is None."""
    for key in keys[:-1]:
        if key not in table:
            table[key] = {}
        table = table[key]
    if value is None:
        del table[keys[-1]]
    else:
        table[keys[-1]] = value


def _find_difference(before: str, after: str, value: str) -> tuple[str, str]:
    """Return the text that an edit removed and the text that it inserted, which takes in the whole of the new value."""
    start = _count_common_start(before, after)
    value_start = after.find(value, max(start - len(value), 0))
    if value_start < 0:  # The value was written with escapes.
        value_start = start
    start = min(start, value_start)
    common_end = _count_common_start(before[start:][::-1], after[value_start + len(value) :][::-1])
    return before[start : len(before) - common_end], after[start : len(after) - common_end]


def _count_common_start(first: str, second: str) -> int:
    differences = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(differences, min(len(first), len(second)))
