"""Every setting, and where it comes from: flags beat ONWARD_* variables, which beat the TOML file.

A setting `summary_model` is `model` under `[summary]` in the file and ONWARD_SUMMARY_MODEL in the environment.
"""

from __future__ import annotations

import base64
import difflib
import errno
import fnmatch
import json
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from onward.agents.tools import ToolSpecs, parse_tool_settings
from onward.core.budget import Window
from onward.core.call import CompactionSettings
from onward.costs.prices import COUNT_FIELDS, PRICE_FIELDS, PriceQuote
from onward.errors import SettingError
from onward.store.encryption import KEY_BYTES
from onward.store.models import IN_MEMORY
from onward.upstream.address import Address

T = TypeVar("T")
MIB = 1 << 20
LONGEST_PROMPT = 20_000  # characters; it is sent beside a view that nearly fills the window
NO_STORE = ("none", "off", "memory", "no", "false", "null")
SECTIONS = ("summary", "images")
_PASTED = (("\u00a0", "a no-break space"), ("```", "a Markdown fence"), ("\u201c", "a curly quote"))
NO_SUCH_FILE = (errno.ENOENT, errno.ENAMETOOLONG)
_KEY = re.compile(rb"([\w+/-]{43})=?")
_MOVE_UP = "put it above the first [section] of the file"
# Kubernetes sets these in every pod beside a Service named onward.
_SERVICE_LINK = re.compile(r"ONWARD_(?:\w+_)?(?:SERVICE_(?:HOST|PORT)\w*=|PORT_\d+_[A-Z]+\w*=|PORT=tcp://)")


def _whole(least: int, most: int = 1 << 50) -> Callable[[object], int]:
    def parse(value: object) -> int:
        digits = isinstance(value, str) and re.fullmatch(r"\s*\d+(?:[,_]\d{3})*\s*", value)
        number = int(re.sub("[,_]", "", digits[0])) if digits else value
        if type(number) is not int or not least <= number <= most:
            bounds = f"from {least} to {most}" if most < 1 << 50 else f"of at least {least}"
            raise ValueError(f"must be a whole number {bounds}, not {value!r}")
        return number

    return parse


def _number(least: float, most: float) -> Callable[[object], float]:
    def parse(value: object) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not least <= number <= most:
            raise ValueError(f"must be a number from {least:g} to {most:g}, not {value!r}")
        return number

    return parse


def _choice(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if str(value).strip().lower() not in choices:
            raise ValueError(f"must be {' or '.join(choices)}, not {value!r}")
        return str(value).strip().lower()

    return parse


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("on", "true", "yes", "1", "off", "false", "no", "0"):
        raise ValueError(f"must be on or off, not {value!r}")
    return word in ("on", "true", "yes", "1")


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip().isprintable() or not value.strip():
        raise ValueError("must be one line of text")
    return value.strip()


def _header_names(value: object) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(re.fullmatch(r"\s*[\w-]+\s*", str(name), re.ASCII) for name in names):
        raise ValueError("must be the names of headers, in a list or separated by commas")
    return tuple(str(name).strip().lower() for name in names)


def _address(value: object) -> Address:
    return Address.parse(_text(value))


def _store(value: object) -> str:
    if "://" in _text(value) and not _text(value).startswith(("postgresql://", "postgres://")):
        raise ValueError("must be a file's path or a postgresql:// URL")
    if os.path.expanduser(_text(value)).startswith("~"):
        raise ValueError("starts with a home directory that does not exist")
    return IN_MEMORY if _text(value).lower() == IN_MEMORY else _text(value)


def _key(value: object) -> bytes:
    """No error quotes the value, which may be a key with a slip in it."""
    if not (found := _KEY.fullmatch(_text(value).encode())):
        try:
            with open(os.path.expanduser(_text(value)), "rb") as file:
                held = file.read(1000)
        except OSError as error:
            cause = "must be 32 bytes in URL-safe base64, as `onward key` prints, or a file that holds them"
            raise ValueError(
                cause if error.errno in NO_SUCH_FILE else f"names a file that cannot be read: {error.strerror}"
            ) from None
        if len(held) == KEY_BYTES and not held.isascii():
            return held
        if not (found := _KEY.fullmatch(held.decode(json.detect_encoding(held), "replace").strip().encode())):
            raise ValueError("names a file that does not hold 32 bytes in URL-safe base64, as `onward key` prints")
    return base64.urlsafe_b64decode(found[1] + b"=")


def _prompt(value: object) -> str:
    path = Path(os.path.expanduser(_text(value)))
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LONGEST_PROMPT + 1)
    except OSError as error:
        raise ValueError(f"names {path}, which cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"names {path}, which is not UTF-8; save the file as UTF-8") from None
    if not text.strip() or len(text) > LONGEST_PROMPT:
        raise ValueError(f"names {path}, which must hold from 1 to {LONGEST_PROMPT:,} characters of instructions")
    return text.strip()


def _table(value: object) -> Mapping[str, object]:
    if not isinstance(value, dict):
        raise ValueError("must be a table in the TOML file")
    return value


_tokens = _whole(256)


def _windows(value: object) -> dict[str, Window]:
    windows = {}
    for pattern, limits in _table(value).items():
        table = limits if isinstance(limits, dict) else {"total": limits}
        try:
            if pattern in SETTING_NAMES:
                raise ValueError(f"is a setting, not a model; {_MOVE_UP}")
            if not table or table.keys() - {"total", "input"}:
                raise ValueError("takes a number, or `total` and `input`; put a name with a dot in quotes")
            windows[pattern.lower()] = Window(**{key: _tokens(size) for key, size in table.items()}, source="settings")
        except ValueError as error:
            raise ValueError(f"entry {pattern!r} {error}") from None
    return windows


def _prices(value: object) -> dict[str, PriceQuote]:
    prices: dict[str, PriceQuote] = {}
    for pattern, quote in _table(value).items():
        try:
            if pattern in SETTING_NAMES:
                raise ValueError(f"is a setting, not a model; {_MOVE_UP}")
            if not isinstance(quote, dict) or not quote or quote.keys() - {*PRICE_FIELDS, *COUNT_FIELDS}:
                raise ValueError(f"takes {', '.join((*PRICE_FIELDS, *COUNT_FIELDS))}; put a name with a dot in quotes")
            if "input" not in quote and quote.keys() & set(PRICE_FIELDS):
                raise ValueError("needs `input` beside its other prices")
            prices[pattern.lower()] = {
                key: (_whole(0) if key in COUNT_FIELDS else _number(0, 1e6))(number) for key, number in quote.items()
            }
        except ValueError as error:
            raise ValueError(f"entry {pattern!r} {error}") from None
    return prices


def _most_specific(patterns: Mapping[str, T], model: str) -> T | None:
    matching = [pattern for pattern in patterns if fnmatch.fnmatchcase(model.lower(), pattern)]
    return patterns[max(matching, key=lambda pattern: len(pattern.replace("*", "")))] if matching else None


def _setting(parse: Callable[[object], Any], default: Any = None, *, secret: bool = False) -> Any:
    factory = default if callable(default) else lambda: default
    return field(default_factory=factory, repr=not secret, metadata={"parse": parse})


@dataclass(frozen=True)
class Settings:
    upstream: Address | None = _setting(_address)
    anthropic_upstream: Address | None = _setting(_address)
    host: str = _setting(_text, "127.0.0.1")
    port: int = _setting(_whole(0, 65535), 8787)
    workers: int = _setting(_whole(1, 256), 1)
    store: str = _setting(_store, lambda: str(platformdirs.user_data_path("onward") / "onward.db"), secret=True)
    store_key: bytes | None = _setting(_key, secret=True)
    record: bool = _setting(_switch, False)
    retention_days: float = _setting(_number(0.0001, 36500), 30)
    scope: str = _setting(_choice("credential", "shared"), "credential")
    single_user: bool = _setting(_switch, False)
    credential_headers: tuple[str, ...] = _setting(_header_names, ())
    shadow: bool = _setting(_switch, False)
    log_format: str = _setting(_choice("text", "json"), "text")

    context_window: int | None = _setting(_tokens)
    windows: Mapping[str, Window] = _setting(_windows, dict)
    policy: str = _setting(_choice("fit", "save"), "fit")
    prices: Mapping[str, PriceQuote] = _setting(_prices, dict)
    max_context: int | None = _setting(_tokens)
    keep_recent: float = _setting(_number(0, 0.5), 0.1)
    unasked_recall: bool = _setting(_switch, True)
    tokenizer: str = _setting(_choice("tiktoken", "estimate"), "tiktoken")
    tools: ToolSpecs = _setting(lambda value: parse_tool_settings(_table(value)), dict)

    summary: bool = _setting(_switch, True)
    summary_model: str | None = _setting(_text)
    summary_upstream: Address | None = _setting(_address)
    summary_api_key: str | None = _setting(_text, secret=True)
    summary_prompt: str | None = _setting(_prompt)  # the text of the file that is named
    summary_wait: float = _setting(_number(0, 3600), 20)
    summary_timeout: float = _setting(_number(0.1, 86400), 300)
    images_max_bytes: int | None = _setting(_whole(1024))
    images_max_count: int | None = _setting(_whole(1))

    api_key: str | None = _setting(_text, secret=True)
    aws_sign: bool = _setting(_switch, False)
    access_token: str | None = _setting(_text, secret=True)
    admin_token: str | None = _setting(_text, secret=True)
    open_figures: bool = _setting(_switch, True)
    timeout: float = _setting(_number(0.1, 86400), 900)
    max_body_bytes: int = _setting(_whole(1024), 128 * MIB)
    in_flight_bytes: int = _setting(_whole(MIB), 256 * MIB)
    max_messages: int = _setting(_whole(1), 200_000)
    memory_bytes: int = _setting(_whole(MIB), 192 * MIB)

    @property
    def rules(self) -> CompactionSettings:
        return CompactionSettings(**{each.name: getattr(self, each.name) for each in fields(CompactionSettings)})

    def window_for(self, model: str) -> Window | None:
        general = Window(self.context_window, source="settings") if self.context_window else None
        return _most_specific(self.windows, model) or general

    def prices_for(self, model: str) -> PriceQuote:
        return _most_specific(self.prices, model) or {}


_PARSERS: dict[str, Callable[[object], Any]] = {each.name: each.metadata["parse"] for each in fields(Settings)}
SETTING_NAMES = tuple(_PARSERS)


def load_settings(flags: Mapping[str, object], environment: Mapping[str, str]) -> Settings:
    """`flags` holds the command line's values by setting name, and `config` for the file. None means not given."""
    config = flags.get("config") or environment.get("ONWARD_CONFIG")
    given = [
        *(_from_file(Path(str(config))) if config else ()),
        *_from_environment(environment),
        *((name, "--" + name.replace("_", "-"), flags[name]) for name in SETTING_NAMES if flags.get(name) is not None),
    ]
    return parse_settings(given)


def parse_settings(given: Iterable[tuple[str, str, object]]) -> Settings:
    """From each setting's name, where it was given, and its value. Later ones win."""
    values = {}
    for name, where, value in given:
        if name not in _PARSERS:
            raise SettingError(f"{where} is not a setting{_hint(name)}")
        try:
            values[name] = _PARSERS[name](value)
        except ValueError as error:
            raise SettingError(f"{where}{':' if name == 'tools' else ''} {error}.") from None
    if values.get("store") == IN_MEMORY and values.get("workers", 1) > 1:
        raise SettingError("Workers cannot share a store in memory. Give one worker, or a file for the store.")
    return Settings(**values)


def store_warning(settings: Settings) -> str:
    """For a word that is about to become a file's name, though it was surely meant to ask for no file."""
    is_misread = settings.store.strip(":").lower() in NO_STORE and settings.store != IN_MEMORY
    if is_misread and not os.path.exists(settings.store):
        return (
            f"the store will be a new file named {settings.store}. To write nothing to disk, give --store {IN_MEMORY}"
        )
    return ""


def _hint(name: str) -> str:
    section, _, inner = name.partition("_")
    if section in SECTIONS and inner in SETTING_NAMES:
        return f"; for `{inner}`, {_MOVE_UP}."
    close = difflib.get_close_matches(name, SETTING_NAMES, 1)
    return f". Did you mean {_dotted(close[0])}?" if close else "."


def _dotted(name: str) -> str:
    return name.replace("_", ".", 1) if name.partition("_")[0] in SECTIONS else name


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str, object]]:
    for variable, value in environment.items():
        is_ours = variable.startswith("ONWARD_") and variable != "ONWARD_CONFIG"
        if is_ours and value and not _SERVICE_LINK.match(f"{variable}={value}"):
            yield variable.removeprefix("ONWARD_").lower(), variable, value


def _from_file(path: Path) -> Iterator[tuple[str, str, object]]:
    text = ""
    try:
        text = Path(os.path.expanduser(path)).read_text("utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise SettingError(f"Cannot read the settings in {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingError(f"Cannot read the settings in {path}: it is not UTF-8; save the file as UTF-8.") from None
    except ValueError as error:
        pasted = "".join(f" It holds {what}, which TOML does not take." for mark, what in _PASTED if mark in text)
        raise SettingError(f"Cannot read the settings in {path}: {error}.{pasted}") from None
    for key, value in document.items():
        name = key.lower().replace("-", "_")
        if name not in SECTIONS or not isinstance(value, dict):
            yield name, f"`{key}` in {path}", value
            continue
        for inner, item in value.items():
            full = f"{name}_{inner.lower().replace('-', '_')}"
            yield "summary" if full == "summary_enabled" else full, f"`{key}.{inner}` in {path}", item
