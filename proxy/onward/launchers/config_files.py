"""Reading and merging agents' settings files, which may be JSON with comments, TOML, YAML or dotenv."""

from __future__ import annotations

import io
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dotenv
import json5
import yaml

from onward.errors import SettingError
from onward.files import read_text
from onward.json_codec import try_decode_json

Config = dict[str, Any]


def read_config(path: Path) -> Config:
    """Parse a settings file by its suffix. A missing file is empty.

    A file that cannot be read raises SettingError. It is never skipped, because it might name the upstream.
    """
    if not path.is_file():
        return {}
    try:
        text = read_text(path)
    except ValueError as error:
        raise SettingError(f"Cannot read {path}: {error}.") from None
    return parse_config(text, path.suffix or path.name, str(path))


def read_configs(paths: Iterable[Path]) -> Config:
    """Read several settings files, and merge them so that a later file wins."""
    return merge_configs(*map(read_config, paths))


def parse_config(text: str, suffix: str, source_name: str) -> Config:
    """Parse settings in the format of a file suffix. Raises SettingError, which names `source_name`."""
    if not text.strip():
        return {}
    parse = _PARSERS.get(suffix.lower(), _parse_commented_json)
    try:
        config = parse(text)
        if config is None:  # A YAML file may hold only comments.
            return {}
    except (ValueError, RecursionError, yaml.YAMLError):
        # The parser's message is dropped, since it may quote an API key.
        config = None
    if not isinstance(config, dict):
        raise SettingError(f"Cannot read {source_name}: the settings in it are not valid.")
    return config


def merge_configs(*configs: Config) -> Config:
    """Merge settings table by table, so that a later value wins."""
    merged: Config = {}
    for config in configs:
        for key, value in config.items():
            if isinstance(value, dict) and isinstance(merged.get(key), dict):
                value = merge_configs(merged[key], value)
            merged[key] = value
    return merged


def find_nearest_file(directories: Iterable[Path], *names: str) -> Path | None:
    """Return the first file with one of these names, looking through one directory after another."""
    for directory in directories:
        for name in names:
            if (directory / name).is_file():
                return directory / name
    return None


def _parse_commented_json(text: str) -> Any:
    """Parse JSON5. Its parser is hundreds of times slower, so plain JSON, which may be megabytes, skips it."""
    return try_decode_json(text) or json5.loads(text)


def _parse_dotenv(text: str) -> Config:
    return {name: value for name, value in dotenv.dotenv_values(stream=io.StringIO(text)).items() if value}


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
    ".env": _parse_dotenv,
}
