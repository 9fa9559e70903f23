"""Every setting, and where it comes from: flags beat ONWARD_* variables, which beat the TOML file.

A setting has one name here and a spelling for each source. For example, `summary_model` is ONWARD_SUMMARY_MODEL in the
environment, and `model` under `[summary]` in the file.

Each field of `Settings` names its own *parser*, which checks a value from any of those sources. A parser raises
`ValueError` with the rest of a sentence, such as "must be on or off", and `parse_settings` puts the setting's spelling
in front. A parser for a secret never quotes the value.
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
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from onward.agents.tools import ToolSpecs, parse_tool_settings
from onward.core.budget import Window
from onward.core.call import CompactionSettings
from onward.costs.price_table import PriceQuote
from onward.costs.prices import COUNT_FIELDS, PRICE_FIELDS
from onward.errors import SettingError
from onward.files import read_text
from onward.store.encryption import KEY_BYTES
from onward.store.models import IN_MEMORY
from onward.upstream.address import Address

T = TypeVar("T")
Parser = Callable[[object], T]
GivenValue = tuple[str, str, object]  # A setting's name, its spelling where it was given, and its unchecked value.

KIB = 1 << 10
MIB = 1 << 20
DAY_SECONDS = 86_400
MAX_INTEGER = 1 << 50  # This bounds a setting that has no limit of its own, so that arithmetic on it stays exact.
MIN_WINDOW_TOKENS = 256
MAX_PRICE_DOLLARS = 1e6
MAX_PROMPT_CHARACTERS = 20_000  # The summary's prompt is sent beside a view that nearly fills the window.
MAX_KEY_FILE_BYTES = 1000  # A key's file is far smaller, so no more of a wrong file is read.

FILE_SECTIONS = ("summary", "images")
WORDS_FOR_ON = ("on", "true", "yes", "1")
WORDS_FOR_OFF = ("off", "false", "no", "0")
WORDS_FOR_NO_STORE = ("none", "off", "memory", "no", "false", "null")

_GROUPED_DIGITS = re.compile(r"\s*\d+(?:[,_]\d{3})*\s*")
_HEADER_NAME = re.compile(r"\s*[\w-]+\s*", re.ASCII)
_ROUTE_NAME = re.compile(r"[\w-]+", re.ASCII)
_VARIABLE_NAME = re.compile(r"\w+", re.ASCII)
_BASE64_KEY = re.compile(r"([\w+/-]{43})=?", re.ASCII)
# Kubernetes sets these variables in every pod that runs beside a Service named onward.
_KUBERNETES_SERVICE_LINK = re.compile(r"ONWARD_(?:\w+_)?(?:SERVICE_(?:HOST|PORT)\w*=|PORT_\d+_[A-Z]+\w*=|PORT=tcp://)")
_MOVE_ABOVE_SECTIONS = "put it above the first [section] of the file"


def _integer_parser(minimum: int, maximum: int = MAX_INTEGER) -> Parser[int]:
    """Return a parser for a whole number in a range. As text, the number may be grouped, as in 32,000 or 32_000."""
    bounds = f"of at least {minimum}" if maximum == MAX_INTEGER else f"from {minimum} to {maximum}"

    def parse(value: object) -> int:
        number = value
        if isinstance(value, str) and _GROUPED_DIGITS.fullmatch(value):
            number = int(re.sub("[,_]", "", value))
        if type(number) is not int or not minimum <= number <= maximum:  # `isinstance` would let a boolean through.
            raise ValueError(f"must be a whole number {bounds}, not {value!r}")
        return number

    return parse


def _number_parser(minimum: float, maximum: float) -> Parser[float]:
    def parse(value: object) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not minimum <= number <= maximum:
            raise ValueError(f"must be a number from {minimum:g} to {maximum:g}, not {value!r}")
        return number

    return parse


def _choice_parser(*choices: str) -> Parser[str]:
    def parse(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise ValueError(f"must be {' or '.join(choices)}, not {value!r}")
        return word

    return parse


_parse_token_count = _integer_parser(MIN_WINDOW_TOKENS)
_parse_policy = _choice_parser("fit", "save")


def _parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word in WORDS_FOR_ON:
        return True
    if word in WORDS_FOR_OFF:
        return False
    raise ValueError(f"must be on or off, not {value!r}")


def _parse_line(value: object) -> str:
    line = value.strip() if isinstance(value, str) else ""
    if not line or not line.isprintable():
        raise ValueError("must be one line of text")
    return line


def _parse_header_names(value: object) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(_HEADER_NAME.fullmatch(str(name)) for name in names):
        raise ValueError("must be the names of headers, in a list or separated by commas")
    return tuple(str(name).strip().lower() for name in names)


def _parse_address(value: object) -> Address:
    return Address.parse(_parse_line(value))


def _parse_store_location(value: object) -> str:
    location = _parse_line(value)
    if "://" in location and not location.startswith(("postgresql://", "postgres://")):
        raise ValueError("must be a file's path or a postgresql:// URL")
    if os.path.expanduser(location).startswith("~"):
        raise ValueError("starts with a home directory that does not exist")
    if location.lower() == IN_MEMORY:
        return IN_MEMORY
    return location


def _default_store_location() -> str:
    return str(platformdirs.user_data_path("onward") / "onward.db")


def _parse_store_key(value: object) -> bytes:
    """Parse a key, or the name of a file that holds a key. No error quotes the value, which may be a mistyped key."""
    text = _parse_line(value)
    return _decode_base64_key(text) or _read_key_file(text)


def _decode_base64_key(text: str) -> bytes | None:
    match = _BASE64_KEY.fullmatch(text)
    if match is None:
        return None
    return base64.urlsafe_b64decode(match[1] + "=")


def _read_key_file(path: str) -> bytes:
    """Read a file that holds a key's own bytes, or the key in base64 as a shell saved the output of `onward key`."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_KEY_FILE_BYTES)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
            raise ValueError(f"names a file that cannot be read: {error.strerror}") from None
        raise ValueError(
            "must be 32 bytes in URL-safe base64, as `onward key` prints, or a file that holds them"
        ) from None
    if len(data) == KEY_BYTES and not data.isascii():
        return data
    key = _decode_base64_key(data.decode(json.detect_encoding(data), "replace").strip())
    if key is None:
        raise ValueError("names a file that does not hold 32 bytes in URL-safe base64, as `onward key` prints")
    return key


def _read_prompt_file(value: object) -> str:
    path = Path(os.path.expanduser(_parse_line(value)))
    try:
        text = read_text(path, MAX_PROMPT_CHARACTERS + 1)
    except ValueError as error:
        raise ValueError(f"names {path}, which cannot be read: {error}") from None
    if not text.strip() or len(text) > MAX_PROMPT_CHARACTERS:
        raise ValueError(
            f"names {path}, which must hold from 1 to {MAX_PROMPT_CHARACTERS:,} characters of instructions"
        )
    return text.strip()


def _parse_table(value: object) -> Mapping[str, object]:
    if not isinstance(value, dict):
        raise ValueError("must be a table in the TOML file")
    return value


def _parse_tools(value: object) -> ToolSpecs:
    return parse_tool_settings(_parse_table(value))


def _model_table_parser(parse_entry: Parser[T]) -> Parser[dict[str, T]]:
    """Return a parser for a table whose keys are glob patterns of models' names."""

    def parse(value: object) -> dict[str, T]:
        entries = {}
        for pattern, entry in _parse_table(value).items():
            if pattern in SETTING_NAMES:
                raise ValueError(f"entry {pattern!r} is a setting, not a model; {_MOVE_ABOVE_SECTIONS}")
            try:
                entries[pattern.lower()] = parse_entry(entry)
            except ValueError as error:
                raise ValueError(f"entry {pattern!r} {error}") from None
        return entries

    return parse


def _parse_window(entry: object) -> Window:
    limits = entry if isinstance(entry, dict) else {"total": entry}
    if not limits or limits.keys() - {"total", "input"}:
        raise ValueError("takes a number, or `total` and `input`; put a name with a dot in quotes")
    return Window(**{name: _parse_token_count(tokens) for name, tokens in limits.items()}, source="settings")


def _parse_price_quote(entry: object) -> PriceQuote:
    known_keys = (*PRICE_FIELDS, *COUNT_FIELDS)
    if not isinstance(entry, dict) or not entry or entry.keys() - known_keys:
        raise ValueError(f"takes {', '.join(known_keys)}; put a name with a dot in quotes")
    if "input" not in entry and entry.keys() & PRICE_FIELDS:
        raise ValueError("needs `input` beside its other prices")
    quote: dict[str, float] = {}
    for key, number in entry.items():
        parse = _integer_parser(0) if key in COUNT_FIELDS else _number_parser(0, MAX_PRICE_DOLLARS)
        quote[key] = parse(number)
    return quote


def _parse_environment(value: object) -> dict[str, str]:
    variables = {}
    for name, text in _parse_table(value).items():
        if name.startswith("ONWARD_"):
            raise ValueError(f"cannot hold {name}; give the setting itself in the file")
        if name.replace("-", "_") in SETTING_NAMES:
            raise ValueError(f"entry {name!r} is a setting, not a variable; {_MOVE_ABOVE_SECTIONS}")
        if not (_VARIABLE_NAME.fullmatch(name) and isinstance(text, str) and text.isprintable()):
            raise ValueError(f"entry {name!r} must be a variable's name with one line of text")
        variables[name] = text
    return variables


def _setting(parse: Parser[Any], default: Any = None, *, secret: bool = False) -> Any:
    """Declare a field of `Settings`. A default that is callable is called. A secret is left out of the `repr`."""
    if callable(default):
        return field(default_factory=default, repr=not secret, metadata={"parse": parse})
    return field(default=default, repr=not secret, metadata={"parse": parse})


@dataclass(frozen=True)
class Route:
    """A base URL, `/routes/NAME`, at which every request goes to one provider, whatever its path or its API.

    Attributes:
        upstream: Where the requests go.
        login_upstream: Where those with a subscription's log-in token go, if the vendor takes them at another URL.
        policy: Replaces the setting `policy` for the route's calls.
        summary_api_key: A key for `upstream` with which the route's summaries are written.
    """

    upstream: Address = _setting(_parse_address)
    login_upstream: Address | None = _setting(_parse_address)
    policy: str | None = _setting(_parse_policy)
    summary_api_key: str | None = _setting(_parse_line, secret=True)

    @property
    def addresses(self) -> list[Address]:
        """Every upstream that the route leads to."""
        return [address for address in (self.upstream, self.login_upstream) if address]


def _parse_routes(value: object) -> dict[str, Route]:
    parsers = {entry.name: entry.metadata["parse"] for entry in fields(Route)}
    routes = {}
    for name, table in _parse_table(value).items():
        if name in SETTING_NAMES:
            raise ValueError(f"entry {name!r} is a setting, not a route; {_MOVE_ABOVE_SECTIONS}")
        if not _ROUTE_NAME.fullmatch(name):
            raise ValueError(f"entry {name!r} must be named with letters, digits, - and _")
        for key in table if isinstance(table, dict) else ():
            if key not in parsers and _normalise_key(key) in SETTING_NAMES:
                raise ValueError(f"entry {name!r} cannot have its own `{key}`; {_MOVE_ABOVE_SECTIONS}")
        if not isinstance(table, dict) or "upstream" not in table or table.keys() - parsers.keys():
            raise ValueError(f"entry {name!r} needs `upstream`, and takes only {', '.join(parsers)}")
        values = {}
        for key, given in table.items():
            try:
                values[key] = parsers[key](given)
            except ValueError as error:
                raise ValueError(f"entry {name!r}: `{key}` {error}") from None
        routes[name] = Route(**values)
    return routes


@dataclass(frozen=True)
class Settings:
    """The value of every setting. docs/reference/configuration.md says what each setting means."""

    # Serving and storage.
    upstream: Address | None = _setting(_parse_address)
    anthropic_upstream: Address | None = _setting(_parse_address)
    routes: Mapping[str, Route] | None = _setting(_parse_routes)  # An empty table means that routes are yet to come.
    environment: Mapping[str, str] = _setting(_parse_environment, dict, secret=True)
    host: str = _setting(_parse_line, "127.0.0.1")
    port: int = _setting(_integer_parser(0, 65535), 8787)
    workers: int = _setting(_integer_parser(1, 256), 1)
    store: str = _setting(_parse_store_location, _default_store_location, secret=True)  # A URL may hold a password.
    store_key: bytes | None = _setting(_parse_store_key, secret=True)
    record: bool = _setting(_parse_switch, False)
    retention_days: float = _setting(_number_parser(0.0001, 36500), 30)
    scope: str = _setting(_choice_parser("credential", "shared"), "credential")
    single_user: bool = _setting(_parse_switch, False)
    credential_headers: tuple[str, ...] = _setting(_parse_header_names, ())
    shadow: bool = _setting(_parse_switch, False)
    log_format: str = _setting(_choice_parser("text", "json"), "text")

    # When and how to compact.
    context_window: int | None = _setting(_parse_token_count)
    windows: Mapping[str, Window] = _setting(_model_table_parser(_parse_window), dict)
    policy: str = _setting(_parse_policy, "fit")
    prices: Mapping[str, PriceQuote] = _setting(_model_table_parser(_parse_price_quote), dict)
    max_context: int | None = _setting(_parse_token_count)
    keep_recent: float = _setting(_number_parser(0, 0.5), 0.1)
    unasked_recall: bool = _setting(_parse_switch, True)
    tokenizer: str = _setting(_choice_parser("tiktoken", "estimate"), "tiktoken")
    tools: ToolSpecs = _setting(_parse_tools, dict)

    # Summaries and images, which have their own sections in the file. Times are in seconds.
    summary: bool = _setting(_parse_switch, True)
    summary_model: str | None = _setting(_parse_line)
    summary_upstream: Address | None = _setting(_parse_address)
    summary_api_key: str | None = _setting(_parse_line, secret=True)
    summary_prompt: str | None = _setting(_read_prompt_file)  # The user gives a file's path, and this holds its text.
    summary_wait: float = _setting(_number_parser(0, 3600), 20)
    summary_timeout: float = _setting(_number_parser(0.1, DAY_SECONDS), 300)
    images_max_bytes: int | None = _setting(_integer_parser(KIB))
    images_max_count: int | None = _setting(_integer_parser(1))

    # Credentials, and limits on resources.
    api_key: str | None = _setting(_parse_line, secret=True)
    aws_sign: bool = _setting(_parse_switch, False)
    access_token: str | None = _setting(_parse_line, secret=True)
    admin_token: str | None = _setting(_parse_line, secret=True)
    open_figures: bool = _setting(_parse_switch, True)
    timeout: float = _setting(_number_parser(0.1, DAY_SECONDS), 900)
    max_body_bytes: int = _setting(_integer_parser(KIB), 128 * MIB)
    in_flight_bytes: int = _setting(_integer_parser(MIB), 256 * MIB)
    max_messages: int = _setting(_integer_parser(1), 200_000)
    memory_bytes: int = _setting(_integer_parser(MIB), 192 * MIB)

    # This is no setting, but the file that the settings were read from.
    file: Path | None = field(default=None, compare=False)

    @property
    def addresses(self) -> list[Address]:
        """Every upstream that a proxy with these settings may call."""
        addresses = [self.upstream, self.anthropic_upstream, self.summary_upstream]
        for route in (self.routes or {}).values():
            addresses += route.addresses
        return [address for address in addresses if address]

    @property
    def compaction_settings(self) -> CompactionSettings:
        """The settings that decide when and how a history is compacted."""
        names = [setting.name for setting in fields(CompactionSettings)]
        return CompactionSettings(**{name: getattr(self, name) for name in names})

    def window_for(self, model: str) -> Window | None:
        """Return a model's window from `windows`, or else from `context_window`, or None if neither is set."""
        if window := _find_most_specific(self.windows, model):
            return window
        if self.context_window:
            return Window(self.context_window, source="settings")
        return None

    def prices_for(self, model: str) -> PriceQuote:
        """Return a model's entry in `prices`, which is empty if no entry matches."""
        return _find_most_specific(self.prices, model) or {}


_PARSERS: dict[str, Parser[Any]] = {
    setting.name: setting.metadata["parse"] for setting in fields(Settings) if setting.metadata
}
SETTING_NAMES = tuple(_PARSERS)


def load_settings(flags: Mapping[str, object], environment: Mapping[str, str]) -> Settings:
    """Read the settings from the file, the environment and the command line. Raises `SettingError`.

    `flags` has the command line's values by setting name, and the file's path as `config`. None means not given.
    """
    given: list[GivenValue] = []
    file = None
    if config_path := flags.get("config") or environment.get("ONWARD_CONFIG"):
        given += _read_file(Path(str(config_path)))
        file = Path(os.path.expanduser(str(config_path))).absolute()
    given += _read_environment(environment)
    given += _read_flags(flags)
    return replace(parse_settings(given), file=file)


def parse_settings(given: Iterable[GivenValue]) -> Settings:
    """Check the given values, of which a later value beats an earlier value. Raises `SettingError`."""
    values = {}
    for name, spelling, value in given:
        if name not in _PARSERS:
            raise SettingError(f"{spelling} is not a setting{_suggest_correction(name)}")
        try:
            values[name] = _PARSERS[name](value)
        except ValueError as error:
            # An error about a tool is a whole sentence, which names the tool.
            separator = ": " if name == "tools" else " "
            raise SettingError(f"{spelling}{separator}{error}.") from None
    settings = Settings(**values)
    if settings.store == IN_MEMORY and settings.workers > 1:
        raise SettingError("Workers cannot share a store in memory. Use one worker, or a file for the store.")
    check_route_keys(settings)
    return settings


def check_route_keys(settings: Settings) -> None:
    """Raise `SettingError` if a route has an API key that any caller could spend."""
    for name, route in (settings.routes or {}).items():
        if route.summary_api_key and not settings.access_token:
            raise SettingError(f"The route {name} has a `summary_api_key`, so the proxy needs an `access_token`.")


def store_warning(settings: Settings) -> str:
    """Return a warning if a word such as "none" is about to become the store's file name, or else an empty string."""
    location = settings.store
    if location == IN_MEMORY or location.strip(":").lower() not in WORDS_FOR_NO_STORE or os.path.exists(location):
        return ""
    return f"the store will be a new file named {location}. To write nothing to disk, use --store {IN_MEMORY}"


def _find_most_specific(entries: Mapping[str, T], model: str) -> T | None:
    """Return the entry whose glob pattern matches a model with the most literal characters."""
    matching = [pattern for pattern in entries if fnmatch.fnmatchcase(model.lower(), pattern)]
    if not matching:
        return None
    return entries[max(matching, key=lambda pattern: len(pattern.replace("*", "")))]


def _suggest_correction(unknown_name: str) -> str:
    """Return the end of the error message about an unknown setting."""
    section, _, key = unknown_name.partition("_")
    if section in FILE_SECTIONS and key in SETTING_NAMES:
        return f"; for `{key}`, {_MOVE_ABOVE_SECTIONS}."
    close_names = difflib.get_close_matches(unknown_name, SETTING_NAMES, n=1)
    if not close_names:
        return "."
    [suggestion] = close_names
    if suggestion.partition("_")[0] in FILE_SECTIONS:
        suggestion = suggestion.replace("_", ".", 1)
    return f". Did you mean {suggestion}?"


def _read_flags(flags: Mapping[str, object]) -> Iterator[GivenValue]:
    for name in SETTING_NAMES:
        if flags.get(name) is not None:
            yield name, "--" + name.replace("_", "-"), flags[name]


def _read_environment(environment: Mapping[str, str]) -> Iterator[GivenValue]:
    for variable, value in environment.items():
        if not variable.startswith("ONWARD_") or variable == "ONWARD_CONFIG" or not value:
            continue
        if not _KUBERNETES_SERVICE_LINK.match(f"{variable}={value}"):
            yield variable.removeprefix("ONWARD_").lower(), variable, value


def _read_file(path: Path) -> Iterator[GivenValue]:
    try:
        document = tomllib.loads(read_text(path))
    except ValueError as error:
        raise SettingError(f"Cannot read the settings in {path}: {error}.") from None
    return read_document(path, document)


def read_document(path: Path, document: Mapping[str, object]) -> Iterator[GivenValue]:
    """Yield the values in the parsed content of a settings file."""
    for key, value in document.items():
        if _normalise_key(key) in FILE_SECTIONS and isinstance(value, dict):
            yield from _read_section(path, key, value)
        else:
            yield _normalise_key(key), f"`{key}` in {path}", value


def _read_section(path: Path, section: str, table: Mapping[str, object]) -> Iterator[GivenValue]:
    for key, value in table.items():
        name = _normalise_key(f"{section}_{key}")
        if name == "summary_enabled":  # In TOML, `summary` cannot be both a switch and a section.
            name = "summary"
        yield name, f"`{section}.{key}` in {path}", value


def _normalise_key(key: str) -> str:
    return key.lower().replace("-", "_")
