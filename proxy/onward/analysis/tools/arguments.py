"""What a call did, and to what.

A profile or the settings give the shape of a known tool. Any other is read from the words in its name and the keys
of its arguments, and left alone when they do not agree.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from onward.agents.tools import ToolKind, ToolSpec, ToolSpecs
from onward.analysis.text.secrets import redact, redact_value
from onward.history.message import Part

Arguments = Mapping[str, object]
LABEL_CHARS = 80  # enough to recognise a command
PATH_CHARS = 300  # a longer value is content under a misleading key
LONGEST_SECRET = 2000  # characters; so many are read past a label's end, lest it end in half of one

_PATH_KEYS = ("file_path", "filePath", "path", "target_file", "filename", "notebook_path", "absolute_path", "file")
_TASK_KEYS = ("task_id", "task_ids", "session_id", "shell_id", "bash_id", "target", "targets", "pid", "id", "ids")
_USUAL_KEYS: Mapping[ToolKind, tuple[str, ...]] = {
    ToolKind.READ: (*_PATH_KEYS, "paths", "files", "include"),
    ToolKind.EDIT: (*_PATH_KEYS, "paths", "files"),
    ToolKind.RUN: ("command", "cmd", "commands", "script"),
    ToolKind.TODO: ("todos", "plan", "task_list", "items", "tasks", "task_progress"),
    ToolKind.AGENT: ("description", "message", "prompt", "task", "tasks"),
    ToolKind.SKILL: ("skill", "skill_name", "name", "command"),
    ToolKind.POLL: _TASK_KEYS,
    ToolKind.STOP: _TASK_KEYS,
    ToolKind.SEARCH: ("pattern", "query", "regex", "glob", "include", *_PATH_KEYS),
    ToolKind.FETCH: ("url", "urls", "uri", "query", "prompt"),
    ToolKind.ASK: ("questions", "question"),
    ToolKind.PLAN: ("plan", "response"),
    ToolKind.NOTHING: (),
}
# The words that suggest each act in an unknown name. The first act whose argument is present wins.
_HINTS = {
    ToolKind.TODO: "todo todos",
    ToolKind.SKILL: "skill",
    ToolKind.AGENT: "subagent delegate spawn dispatch",
    ToolKind.FETCH: "fetch web browse scrape crawl download",
    ToolKind.SEARCH: "grep glob search find ls list",
    ToolKind.EDIT: "edit editor write create replace patch insert append save modify update overwrite",
    ToolKind.READ: "read view open cat load show get",
    ToolKind.RUN: "run exec execute shell bash sh terminal command cmd powershell",
}
# `search_flights` and `execute_trade` are no search of files and no shell. A guess at either needs one of the first
# words, or a name that is made of the second alone; and no argument but those of the pattern.
_SURE = {
    ToolKind.SEARCH: (
        "",
        "grep glob search find ls list file files dir directory code codebase text content in by name",
        r"(?i)path|file|dir|pattern|query|regex|glob|clude|case|context|limit|max|recurs|depth|offset|ignore|explan",
    ),
    ToolKind.RUN: (
        "shell bash sh terminal powershell",
        "run exec execute command commands cmd in sandbox local container",
        r"(?i)command|cmd|script|dir|cwd|time|background|description|explan|reason|risk|approv|env|shell|restart",
    ),
}
_NOT_FILES = frozenset({"dir", "directory", "folder", "url", "page"})
_CMD = re.compile(r"""[{,]\s*["']?cmd["']?\s*:\s*(["'`])((?:(?!\1)[^\\]|\\.)*+)\1""", re.S)
_ESCAPE, _ESCAPED = re.compile(r"\\(.)", re.S), {"n": "\n", "t": "\t"}
_PATCHED = re.compile(r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ b/)([^\t\r\n]+)", re.M)


def arguments_of(call: Part) -> Arguments:
    """Free text, as some patch and shell tools take, is filed under `input`."""
    try:
        parsed = json.loads(call.text, strict=False) if "\n" in call.text else json.loads(call.text)
    except (ValueError, RecursionError):
        return {} if call.text.lstrip().startswith("{") else {"input": call.text}
    return parsed if isinstance(parsed, dict) else {"input": parsed}


def argument_text(call: Part) -> str:
    return values_text(arguments_of(call) or call.text)


def values_text(arguments: object) -> str:
    """The values, without the keys and escapes of their JSON."""
    values = [arguments]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
    return "\n".join(str(value) for value in values if isinstance(value, str | int))


def named_values(value: object) -> Iterator[tuple[str, object]]:
    """Yield each plain value in a call's arguments, in order, with the path of keys that leads to it."""
    waiting = [("", value)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += reversed([(f"{path}.{key}" if path else str(key), inner) for key, inner in items])
        elif value is not None:
            yield path, value


def labelled_text(arguments: Arguments) -> str:
    """Return a call's arguments without secrets or JSON's escapes. If there are several, each has its name."""
    values = [(key, redact_value(key, str(value))) for key, value in named_values(arguments)]
    if len(values) == 1:
        return values[0][1]
    return "\n".join(f"[{key}]\n{value}" if "\n" in value else f"[{key}] {value}" for key, value in values)


def shape_of(name: str, arguments: Arguments, shapes: ToolSpecs) -> ToolSpec:
    shape = shapes.get(name) or _guess(name, arguments)
    if shape.kind is ToolKind.EDIT and arguments.get("command") == "view":  # editors that also read
        return replace(shape, kind=ToolKind.READ)
    return shape


def _guess(name: str, arguments: Arguments) -> ToolSpec:
    for does in _suggested(name):
        if does in _SURE and not _is_sure(does, name, arguments):
            continue
        if any(key in arguments for key in _USUAL_KEYS[does]) or (
            does is ToolKind.EDIT and paths(ToolSpec(does), arguments)
        ):
            return ToolSpec(does, is_guess=True)
    return ToolSpec(ToolKind.NOTHING, is_guess=True)


def _is_sure(does: ToolKind, name: str, arguments: Arguments) -> bool:
    telling, plain, usual = _SURE[does]
    words = name_words(name)
    is_plain = words <= set(plain.split()) and all(re.search(usual, key) for key in arguments)
    return bool(words & set(telling.split())) or (is_plain and list(arguments) != ["query"])


@functools.lru_cache(maxsize=1024)
def _suggested(name: str) -> tuple[ToolKind, ...]:
    words = name_words(name)
    hinted = [does for does, hints in _HINTS.items() if words & set(hints.split())]
    if ToolKind.EDIT in hinted and ToolKind.SEARCH in hinted:  # search and replace
        hinted.remove(ToolKind.SEARCH)
    return tuple(does for does in hinted if does in (ToolKind.FETCH, ToolKind.SEARCH) or not words & _NOT_FILES)


def name_words(name: str) -> set[str]:
    """Of a tool's name without that of its server."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.rpartition("__")[2])}


def argument(shape: ToolSpec, arguments: Arguments) -> object:
    """The value that holds the subject of a call, or None."""
    for key in (shape.subject_argument,) if shape.subject_argument else _USUAL_KEYS[shape.kind]:
        if (value := arguments.get(key)) is not None:
            return value
    return None


def strings(value: object) -> list[str]:
    """A value that may be one word or number, or a list of them."""
    return [str(item) for item in (value if isinstance(value, list) else [value]) if type(item) in (str, int) and item]


def first_string(arguments: Arguments, keys: Iterable[str]) -> str:
    return next((text for key in keys for text in strings(arguments.get(key))), "")


def paths(shape: ToolSpec, arguments: Arguments) -> list[str]:
    """The files that a reading or editing call names, in its arguments or inside a patch."""
    value = argument(shape, arguments)
    if isinstance(value, list):
        value = [argument(ToolSpec(shape.kind), item) if isinstance(item, dict) else item for item in value]
    found = strings(value) or patched(text for text in arguments.values() if isinstance(text, str))
    return [path for path in found if len(path) <= PATH_CHARS and "\n" not in path]


def patched(texts: Iterable[str]) -> list[str]:
    return [path.strip() for text in texts for path in _PATCHED.findall(text)]


def command(shape: ToolSpec, arguments: Arguments) -> str:
    value = argument(shape, arguments) or arguments.get("input")
    if isinstance(value, str):
        return _commands_in(value) if value is arguments.get("input") and "cmd" in value else value
    words = strings(value)
    if len(words) == 3 and words[1] in ("-c", "-lc", "-Command"):
        return words[2]
    return ("\n" if "commands" in arguments else " ").join(words)


def takes_command(shape: ToolSpec, parameters: Iterable[str]) -> bool:
    """Return whether one of these parameters is where `command` would look."""
    keys = {shape.subject_argument} if shape.subject_argument else {*_USUAL_KEYS[ToolKind.RUN], "input"}
    return not keys.isdisjoint(parameters)


def has_more_than_commands(shape: ToolSpec, arguments: Arguments) -> bool:
    """Return whether `command` took its commands from a program that also calls other tools."""
    program = arguments.get("input")
    if not isinstance(program, str) or command(shape, arguments) == program or argument(shape, arguments):
        return False
    return program.count("tools.") != len(_CMD.findall(program)) or "${" in program


def _commands_in(program: str) -> str:
    """Codex's `exec` takes JavaScript, which passes each shell command to a tool as `cmd`."""
    commands = [
        _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), found[2]) for found in _CMD.finditer(program)
    ]
    return "\n".join(commands) or program


def one_line(text: str, chars: int = LABEL_CHARS) -> str:
    """One line of at most `chars` characters, without secrets."""
    line = " ".join(redact(text.lstrip()[: chars * 4 + LONGEST_SECRET])[: chars * 4].split())
    return line if len(line) <= chars else line[: chars - 1].rstrip() + "…"


def command_label(text: str) -> str:
    """The start of a command, without the change of directory that many agents put before each one."""
    first, more, _ = re.sub(r"\Acd [^\n&;]{1,300}(?:&&|;|\n)\s*", "", text.strip()).partition("\n")
    return one_line(f"{first} …" if more else first)


def subject(call: Part, shapes: ToolSpecs) -> str:
    arguments = arguments_of(call)
    return subject_of(call.name, arguments, shape_of(call.name, arguments, shapes))


def subject_of(name: str, arguments: Arguments, shape: ToolSpec) -> str:
    """What a call was about, in one short line: its path, else its command, else the tool's name."""
    if shape.kind is ToolKind.RUN:
        return command_label(command(shape, arguments)) or name
    files = paths(shape if shape.kind in (ToolKind.READ, ToolKind.EDIT) else ToolSpec(ToolKind.READ), arguments)
    if files:
        return files[0] + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    if shape.kind in (ToolKind.AGENT, ToolKind.FETCH, ToolKind.SKILL) and (
        about := strings(argument(shape, arguments))
    ):
        return one_line(f"{name}: {about[0]}")
    return command_label(" ".join(strings(argument(ToolSpec(ToolKind.RUN), arguments)))) or name
