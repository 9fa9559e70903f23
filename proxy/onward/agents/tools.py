"""What a tool does. Agents give the same few acts many names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class ToolKind(StrEnum):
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
class ToolSpec:
    kind: ToolKind
    subject_argument: str = ""  # the argument that holds the subject, where it is none of the usual ones
    background: bool = False  # returns before the work is done, without being asked to
    ends_turn: bool = False  # hands the turn back, so that what the user answers is a new request
    is_guess: bool = False  # from its name and arguments


ToolSpecs = Mapping[str, ToolSpec]  # by the tool's name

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


def tool_specs(**names: str) -> dict[str, ToolSpec]:
    """`shapes(read="Read View", run="Bash")`: for each act, the names of the tools that do it."""
    return {name: ToolSpec(ToolKind(does)) for does, listed in names.items() for name in listed.split()}


def parse_tool_settings(tables: Mapping[str, object]) -> ToolSpecs:
    """From the `[tools.NAME]` tables of the settings. Raises ValueError."""
    return {name: _configured(f"tools.{name}", table) for name, table in tables.items()}


def _configured(where: str, table: object) -> ToolSpec:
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
    return ToolSpec(ToolKind(does), table.get(_SETTINGS[does], ""))
