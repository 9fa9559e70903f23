"""What a tool does. Agents give many names to the same few actions, so each name is mapped to a `ToolKind`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class ToolKind(StrEnum):
    """The action that a tool performs. The values are those of `does` in the settings."""

    READ = "read"  # It reads a file.
    EDIT = "edit"  # It writes or changes a file.
    RUN = "run"  # It runs a shell command.
    TODO = "todo"  # It sends a list of to-dos, or one change to that list.
    AGENT = "agent"  # It starts a sub-agent.
    SKILL = "skill"  # It loads a skill's instructions.
    POLL = "poll"  # It asks about a background task or a sub-agent.
    STOP = "stop"  # It ends a background task or a sub-agent.
    SEARCH = "search"  # It looks through files, and changes none.
    FETCH = "fetch"  # It brings a page or a document from elsewhere.
    ASK = "ask"  # It puts a question to the user, whose answer is its result.
    PLAN = "plan"  # It puts a plan to the user.
    NOTHING = "nothing"  # It does nothing that Onward has to track.


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """What is known about one tool.

    Attributes:
        kind: What the tool does.
        subject_argument: The argument that holds its path, command or query, if that has none of the usual names.
        background: Whether it returns before the work is done, without being asked to.
        ends_turn: Whether it hands the turn back, so that the user's answer is a new request.
        is_guess: Whether `kind` was only inferred from the tool's name and arguments.
    """

    kind: ToolKind
    subject_argument: str = ""
    background: bool = False
    ends_turn: bool = False
    is_guess: bool = False


ToolSpecs = Mapping[str, ToolSpec]  # The key is the tool's name.

# For each value of `does` in a `[tools.NAME]` table, the setting that names the tool's subject argument.
_ARGUMENT_SETTINGS = {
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


def tool_specs(**names_by_kind: str) -> dict[str, ToolSpec]:
    """Build plain specs from the names of the tools of each kind, as in `tool_specs(read="Read View", run="Bash")`."""
    return {name: ToolSpec(ToolKind(kind)) for kind, names in names_by_kind.items() for name in names.split()}


def parse_tool_settings(tables: Mapping[str, object]) -> ToolSpecs:
    """Read the `[tools.NAME]` tables of the settings. Raises ValueError with a message for the user."""
    return {name: _parse_tool_table(f"tools.{name}", table) for name, table in tables.items()}


def _parse_tool_table(table_name: str, table: object) -> ToolSpec:
    if not isinstance(table, Mapping):
        raise ValueError(f'{table_name} must be a table such as {{does = "edit"}}, not {table!r}')
    known_settings = list(dict.fromkeys(filter(None, _ARGUMENT_SETTINGS.values())))
    for key in table:
        if key != "does" and key not in known_settings:
            raise ValueError(f"{table_name}.{key} is not a setting; use does, {', '.join(known_settings)}")
    kind = table.get("does")
    if not isinstance(kind, str) or kind not in _ARGUMENT_SETTINGS:
        problem = "is missing" if kind is None else f"cannot be {kind!r}"
        raise ValueError(f"{table_name}.does {problem}; use one of {', '.join(_ARGUMENT_SETTINGS)}")
    argument_setting = _ARGUMENT_SETTINGS[kind]
    for key, value in table.items():
        if key not in ("does", argument_setting):
            raise ValueError(f'{table_name}.{key} does not apply when does = "{kind}"')
        if not isinstance(value, str) or not value:
            raise ValueError(f"{table_name}.{key} must be the name of an argument, not {value!r}")
    return ToolSpec(ToolKind(kind), subject_argument=table.get(argument_setting, ""))
