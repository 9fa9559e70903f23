"""What a tool does. Agents give the same few acts many names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Does(StrEnum):
    READ = "read"
    EDIT = "edit"
    RUN = "run"
    TODO = "todo"  # sends a list of to-dos, or one change to it
    AGENT = "agent"
    SKILL = "skill"
    POLL = "poll"  # asks after a background task or a sub-agent
    STOP = "stop"  # ends one
    SEARCH = "search"  # looks through files, and changes none
    FETCH = "fetch"  # brings a page or a document from elsewhere
    ASK = "ask"  # puts a question to the user, whose answer is its result
    PLAN = "plan"  # puts a plan to the user
    NOTHING = "nothing"


@dataclass(frozen=True, slots=True)
class Shape:
    does: Does
    key: str = ""  # the argument that holds the subject, where it is none of the usual ones
    background: bool = False  # returns before the work is done, without being asked to
    ends_turn: bool = False  # hands the turn back, so that what the user answers is a new request
    is_guess: bool = False  # from its name and arguments


Shapes = Mapping[str, Shape]  # by the tool's name

# For each value of `does` in configuration, the key that names its argument.
_SETTINGS = {
    "read": "path",
    "edit": "path",
    "run": "command",
    "todo": "items",
    "agent": "name",
    "skill": "name",
    "search": "query",
    "fetch": "url",
    "ask": "question",
    "plan": "plan",
    "nothing": None,
}


def shapes(**names: str) -> dict[str, Shape]:
    """`shapes(read="Read View", run="Bash")`: for each act, the names of the tools that do it."""
    return {name: Shape(Does(does)) for does, listed in names.items() for name in listed.split()}


def configured_shapes(tables: Mapping[str, object]) -> Shapes:
    """From the `[tools.NAME]` tables of the settings. Raises ValueError."""
    return {name: _configured(f"tools.{name}", table) for name, table in tables.items()}


def _configured(where: str, table: object) -> Shape:
    if not isinstance(table, Mapping):
        raise ValueError(f'{where} must be a table such as {{does = "edit"}}, not {table!r}')
    if unknown := [key for key in table if key not in ("does", *_SETTINGS.values())]:
        known = ", ".join(dict.fromkeys(filter(None, _SETTINGS.values())))
        raise ValueError(f"{where}.{unknown[0]} is not a setting; use does, {known}")
    does = table.get("does")
    if not isinstance(does, str) or does not in _SETTINGS:
        found = "is missing" if does is None else f"cannot be {does!r}"
        raise ValueError(f"{where}.does {found}; use one of {', '.join(_SETTINGS)}")
    for key, value in table.items():
        if key not in ("does", _SETTINGS[does]):
            raise ValueError(f'{where}.{key} does not apply when does = "{does}"')
        if not isinstance(value, str) or not value:
            raise ValueError(f"{where}.{key} must be the name of an argument, not {value!r}")
    return Shape(Does(does), table.get(_SETTINGS[does], ""))
