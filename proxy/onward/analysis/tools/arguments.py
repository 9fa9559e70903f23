"""Reads a tool call's arguments: what kind of tool it is, and which file, command or task it is about.

The agent's profile or the settings give the `ToolSpec` of a known tool. For any other tool, the spec is guessed from
the words in its name and the keys of its arguments. If those disagree, the tool is treated as unknown.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from onward.agents.tools import ToolKind, ToolSpec, ToolSpecs
from onward.analysis.text.secrets import redact, redact_value
from onward.history.message import Part

Arguments = Mapping[str, object]

# A label of this length is enough to recognise a command by.
MAX_LABEL_CHARACTERS = 80
# A label is made from this many times its length of text, since runs of white space collapse.
LABEL_SOURCE_FACTOR = 4
# So much more is read past a label's end, so that a secret which the label cuts through is still recognised.
MAX_SECRET_CHARACTERS = 2000
# A longer value is content under a misleading key, and not a path.
MAX_PATH_CHARACTERS = 300

# The change of directory that many agents put before every command.
LEADING_CD = re.compile(r"cd [^\n&;]{1,300}(?:&&|;|\n)")

_PATH_KEYS = ("file_path", "filePath", "path", "target_file", "filename", "notebook_path", "absolute_path", "file")
_JOB_KEYS = ("task_id", "task_ids", "session_id", "shell_id", "bash_id", "target", "targets", "pid", "id", "ids")
# For each kind of tool, the arguments that usually hold the subject of a tool call, in order of preference.
_SUBJECT_KEYS: Mapping[ToolKind, tuple[str, ...]] = {
    ToolKind.READ: (*_PATH_KEYS, "paths", "files", "include"),
    ToolKind.EDIT: (*_PATH_KEYS, "paths", "files"),
    ToolKind.RUN: ("command", "cmd", "commands", "script"),
    ToolKind.TODO: ("todos", "plan", "task_list", "items", "tasks", "task_progress"),
    ToolKind.AGENT: ("description", "message", "prompt", "task", "tasks"),
    ToolKind.SKILL: ("skill", "skill_name", "name", "command"),
    ToolKind.POLL: _JOB_KEYS,
    ToolKind.STOP: _JOB_KEYS,
    ToolKind.SEARCH: ("pattern", "query", "regex", "glob", "include", *_PATH_KEYS),
    ToolKind.FETCH: ("url", "urls", "uri", "query", "prompt"),
    ToolKind.ASK: ("questions", "question"),
    ToolKind.PLAN: ("plan", "response"),
    ToolKind.NOTHING: (),
}
# The words that suggest each kind in an unknown tool's name. The first kind whose subject argument is present wins.
_NAME_HINTS = {
    ToolKind.TODO: "todo todos",
    ToolKind.SKILL: "skill",
    ToolKind.AGENT: "subagent delegate spawn dispatch",
    ToolKind.FETCH: "fetch web browse scrape crawl download",
    ToolKind.SEARCH: "grep glob search find ls list",
    ToolKind.EDIT: "edit editor write create replace patch insert append save modify update overwrite",
    ToolKind.READ: "read view open cat load show get",
    ToolKind.RUN: "run exec execute shell bash sh terminal command cmd powershell",
}
# A tool with one of these words in its name can only be guessed to fetch or to search.
_NON_FILE_WORDS = frozenset({"dir", "directory", "folder", "url", "page"})


@dataclass(frozen=True, slots=True)
class _StrictGuess:
    """Further conditions on a guess, since `search_flights` searches no files and `execute_trade` is no shell.

    Attributes:
        decisive_words: Any of these words in the tool's name confirms the guess.
        allowed_words: Otherwise, the name must consist of only these words.
        allowed_keys: The key of every argument must then match this pattern too.
    """

    decisive_words: str
    allowed_words: str
    allowed_keys: str

    def is_confirmed_by(self, name: str, arguments: Arguments) -> bool:
        words = tool_name_words(name)
        if words.intersection(self.decisive_words.split()):
            return True
        if not words.issubset(self.allowed_words.split()) or list(arguments) == ["query"]:
            return False
        return all(re.search(self.allowed_keys, key) for key in arguments)


_STRICT_GUESSES = {
    ToolKind.SEARCH: _StrictGuess(
        decisive_words="",
        allowed_words="grep glob search find ls list file files dir directory code codebase text content in by name",
        allowed_keys=r"(?i)path|file|dir|pattern|query|regex|glob|clude|case|context|limit|max|recurs|depth|offset"
        r"|ignore|explan",
    ),
    ToolKind.RUN: _StrictGuess(
        decisive_words="shell bash sh terminal powershell",
        allowed_words="run exec execute command commands cmd in sandbox local container",
        allowed_keys=r"(?i)command|cmd|script|dir|cwd|time|background|description|explan|reason|risk|approv|env|shell"
        r"|restart",
    ),
}

# A `cmd: "..."` property in JavaScript. The second group is the body of the string literal.
_CMD_PROPERTY = re.compile(r"""[{,]\s*["']?cmd["']?\s*:\s*(["'`])((?:(?!\1)[^\\]|\\.)*+)\1""", re.S)
_BACKSLASH_ESCAPE = re.compile(r"\\(.)", re.S)
_ESCAPED_CHARACTERS = {"n": "\n", "t": "\t"}
_PATH_IN_PATCH = re.compile(r"^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to): |\+\+\+ b/)([^\t\r\n]+)", re.M)


def parse_arguments(text: str) -> Arguments:
    """Parse a tool call's arguments. Free text, which some patch and shell tools take, goes under the key `input`."""
    try:
        # Models sometimes write a raw line break inside a JSON string.
        parsed = json.loads(text, strict=False) if "\n" in text else json.loads(text)
    except (ValueError, RecursionError):
        is_broken_json = text.lstrip().startswith("{")
        return {} if is_broken_json else {"input": text}
    if isinstance(parsed, dict):
        return parsed
    return {"input": parsed}


def argument_text(tool_call: Part) -> str:
    """Return the values of a tool call's arguments as plain text."""
    return join_values(parse_arguments(tool_call.text) or tool_call.text)


def join_values(arguments: object) -> str:
    """Return the strings and integers in a JSON value, one to a line and shallowest first, without keys or escapes."""
    queue = [arguments]
    for value in queue:
        if isinstance(value, dict):
            queue += value.values()
        elif isinstance(value, list):
            queue += value
    return "\n".join(str(value) for value in queue if isinstance(value, str | int))


def child_values(path: str, container: dict[str, object] | list[object]) -> list[tuple[str, object]]:
    """Return the items of the JSON object or array at `path`, each with its own dotted path."""
    items = container.items() if isinstance(container, dict) else enumerate(container)
    prefix = f"{path}." if path else ""
    return [(f"{prefix}{key}", value) for key, value in items]


def iter_leaf_values(arguments: object) -> Iterator[tuple[str, object]]:
    """Yield each scalar in a tool call's arguments, in order, with the dotted path of keys that leads to it."""
    stack = [("", arguments)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, dict | list):
            stack += reversed(child_values(path, value))
        elif value is not None:
            yield path, value


def format_arguments(arguments: Arguments) -> str:
    """Return a tool call's arguments without secrets or JSON escapes. If there are several, each has its name."""
    values = [(key, redact_value(key, str(value))) for key, value in iter_leaf_values(arguments)]
    if len(values) == 1:
        return values[0][1]
    lines = []
    for key, value in values:
        separator = "\n" if "\n" in value else " "
        lines.append(f"[{key}]{separator}{value}")
    return "\n".join(lines)


def as_strings(value: object) -> list[str]:
    """Return the non-empty strings and non-zero integers in a value that may be one of them or a list of them."""
    items = value if isinstance(value, list) else [value]
    return [str(item) for item in items if type(item) in (str, int) and item]


def first_string(arguments: Arguments, keys: Iterable[str]) -> str:
    """Return the first string under any of these keys, or "" if there is none."""
    return next((text for key in keys for text in as_strings(arguments.get(key))), "")


def resolve_tool_spec(name: str, arguments: Arguments, known_specs: ToolSpecs) -> ToolSpec:
    """Return what a tool call does, from the known specs or else by guessing."""
    spec = known_specs.get(name) or _guess_spec(name, arguments)
    if spec.kind is ToolKind.EDIT and arguments.get("command") == "view":  # Some editor tools also read.
        return replace(spec, kind=ToolKind.READ)
    return spec


def _guess_spec(name: str, arguments: Arguments) -> ToolSpec:
    for kind in _kinds_suggested_by(name):
        if kind in _STRICT_GUESSES and not _STRICT_GUESSES[kind].is_confirmed_by(name, arguments):
            continue
        has_subject = any(key in arguments for key in _SUBJECT_KEYS[kind])
        if has_subject or (kind is ToolKind.EDIT and find_paths(ToolSpec(kind), arguments)):
            return ToolSpec(kind, is_guess=True)
    return ToolSpec(ToolKind.NOTHING, is_guess=True)


@functools.lru_cache(maxsize=1024)
def _kinds_suggested_by(name: str) -> tuple[ToolKind, ...]:
    words = tool_name_words(name)
    kinds = [kind for kind, hints in _NAME_HINTS.items() if words.intersection(hints.split())]
    if ToolKind.EDIT in kinds and ToolKind.SEARCH in kinds:  # A tool that searches and replaces is an editor.
        kinds.remove(ToolKind.SEARCH)
    if words & _NON_FILE_WORDS:
        return tuple(kind for kind in kinds if kind in (ToolKind.FETCH, ToolKind.SEARCH))
    return tuple(kinds)


def tool_name_words(name: str) -> set[str]:
    """Return the words of a tool's name in lower case, without the name of its MCP server."""
    own_name = name.rpartition("__")[2]
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", own_name)}


def subject_value(spec: ToolSpec, arguments: Arguments) -> object:
    """Return the argument that holds a tool call's subject, such as its path or its command, or None."""
    if spec.subject_argument:
        return arguments.get(spec.subject_argument)
    for key in _SUBJECT_KEYS[spec.kind]:
        value = arguments.get(key)
        if value is not None:
            return value
    return None


def find_paths(spec: ToolSpec, arguments: Arguments) -> list[str]:
    """Return the files that a reading or editing tool call names, in its arguments or inside a patch."""
    subject = subject_value(spec, arguments)
    if isinstance(subject, list):
        item_spec = ToolSpec(spec.kind)
        subject = [subject_value(item_spec, item) if isinstance(item, dict) else item for item in subject]
    paths = as_strings(subject)
    if not paths:
        texts = (value for value in arguments.values() if isinstance(value, str))
        paths = [path.strip() for text in texts for path in _PATH_IN_PATCH.findall(text)]
    return [path for path in paths if len(path) <= MAX_PATH_CHARACTERS and "\n" not in path]


def find_command(spec: ToolSpec, arguments: Arguments) -> str:
    """Return the command line that a shell tool was given, whether as a string, an argv list or a program."""
    free_text = arguments.get("input")
    subject = subject_value(spec, arguments) or free_text
    if isinstance(subject, str):
        if subject is free_text and "cmd" in subject:
            return _commands_in_program(subject)
        return subject
    words = as_strings(subject)
    if len(words) == 3 and words[1] in ("-c", "-lc", "-Command"):  # As in ["bash", "-lc", "ls"].
        return words[2]
    separator = "\n" if "commands" in arguments else " "
    return separator.join(words)


def accepts_command(spec: ToolSpec, parameters: Iterable[str]) -> bool:
    """Return whether a tool with these parameters has one that `find_command` would read."""
    if spec.subject_argument:
        return spec.subject_argument in parameters
    return not {*_SUBJECT_KEYS[ToolKind.RUN], "input"}.isdisjoint(parameters)


def does_more_than_commands(spec: ToolSpec, arguments: Arguments) -> bool:
    """Return whether `find_command` took its commands from a program that also does other things."""
    program = arguments.get("input")
    if not isinstance(program, str) or find_command(spec, arguments) == program or subject_value(spec, arguments):
        return False
    calls_other_tools = program.count("tools.") != len(_CMD_PROPERTY.findall(program))
    return calls_other_tools or "${" in program


def _commands_in_program(program: str) -> str:
    """Extract the commands from the JavaScript that Codex's `exec` takes, which passes each to a tool as `cmd`."""
    literals = (match[2] for match in _CMD_PROPERTY.finditer(program))
    return "\n".join(_BACKSLASH_ESCAPE.sub(_unescape, literal) for literal in literals) or program


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPED_CHARACTERS.get(escape[1], escape[1])


def format_label(text: str, max_characters: int = MAX_LABEL_CHARACTERS) -> str:
    """Return the start of a text as one line of at most `max_characters`, without secrets."""
    source_length = max_characters * LABEL_SOURCE_FACTOR
    redacted = redact(text.lstrip()[: source_length + MAX_SECRET_CHARACTERS])
    line = " ".join(redacted[:source_length].split())
    if len(line) <= max_characters:
        return line
    return line[: max_characters - 1].rstrip() + "…"


def format_command_label(command: str) -> str:
    """Return a label for a command: its first line, without a leading change of directory."""
    command = command.strip()
    if leading_cd := LEADING_CD.match(command):
        command = command[leading_cd.end() :].lstrip()
    first_line, line_break, _ = command.partition("\n")
    if line_break:
        first_line += " …"
    return format_label(first_line)


def describe_subject(name: str, arguments: Arguments, spec: ToolSpec) -> str:
    """Say in one short line what a tool call is about: its path, or else its command, or else the tool's name."""
    if spec.kind is ToolKind.RUN:
        return format_command_label(find_command(spec, arguments)) or name

    path_spec = spec if spec.kind in (ToolKind.READ, ToolKind.EDIT) else ToolSpec(ToolKind.READ)
    paths = find_paths(path_spec, arguments)
    if len(paths) > 1:
        return f"{paths[0]} and {len(paths) - 1} more"
    if paths:
        return paths[0]

    if spec.kind in (ToolKind.AGENT, ToolKind.FETCH, ToolKind.SKILL):
        subjects = as_strings(subject_value(spec, arguments))
        if subjects:
            return format_label(f"{name}: {subjects[0]}")
    command_words = as_strings(subject_value(ToolSpec(ToolKind.RUN), arguments))
    return format_command_label(" ".join(command_words)) or name
