"""Pairs each call with its answer, and says whether it worked.

Call ids may repeat, so a result answers only the step that it follows. An agent without native tools writes its
call in its text, as XML or a fenced command, and the next user message is the answer. Few clients flag a failure:
it is read from the two ends of the answer, where harnesses put their verdict.
"""

from __future__ import annotations

import functools
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from onward.agents import ANY_AGENT
from onward.agents.tools import Does, Shape, Shapes
from onward.transcript.message import Kind, Message, Part, Role
from onward.transcript.shell import Effects, effects, unreadable
from onward.transcript.tool_calls import Arguments, arguments_of, command, program_around, shape_of, subject_of
from onward.transcript.transcript import Transcript

T = TypeVar("T")
EDGE_CHARS = 200  # at each end of an answer: holds the verdict, and little of the output

_STATUS = re.compile(
    r"(?:<returncode>|<exit_code>|\"exit_code\": ?|^exit code:? |^exit: "
    r"|^\[?(?:the )?(?:command|process) [a-z ]{0,24}(?:code|status):? |\. exit code: )(-?\d{1,10})",
    re.M,
)
_REFUSED = re.compile(
    r"\s*(?:\[[^\n]{0,400}\] Result:\s*)?(?:<tool_use_error>|<error|\[?error\b[]: ]|\{\s?\"error\": ?[\"{]|failed to"
    r"|could not|cannot |unable to|no replacement|no match|found \d+ occurrences|file (?:not found|has"
    r" not been read|does not exist)|string to replace not|no changes|ENOENT|EISDIR|EACCES|permission denied"
    r"|(?:apply_patch|patch|edit|validation|tool execution|the tool execution) (?:verification )?(?:failed|rejected)"
    r"|(?:\w{1,20} ){0,3}(?:spawn|start|launch) failed"
    r"|the user (?:doesn't want|denied|rejected)|your proposed edit has introduced|invalid |错误|失败)",
    re.I,
)
_CUT_SHORT = re.compile(
    r"(?i)\W{0,4}(?:(?:(?:tool|execution|operation|request|command|task|agent|call|was) ){0,3}"
    r"(?:aborted|cancell?ed|interrupted|timed out)\b|API error)"
)
# Words of a harness's verdict. Whichever kind comes first decides, as in "not applied" and "applied, with errors".
_VERDICT = re.compile(
    r"(?i)(?P<no>\b(?:not(?! need)|cannot|fail(?:ed|ure)?|error|unable|invalid|denied|rejected|refused|must|but|exceeds"
    r"|too (?:large|big|long)|no such|modified since)\b|n't\b|\b(?:success|ok)\W{1,4}false|失败|错误|未|无法|不存在)"
    r"|\b(?:success\w*|updated|created|edited|applied|wrote|written|replaced|saved|approved|accepted)\b|成功"
)
# Further signs that an edit was made: a bare receipt, or the change itself.
_RECEIPT = re.compile(
    r"(?i)\A\W*(?:ok|done|true)?\W*\Z|\b(?:modified|patched|inserted|overwrote|bytes)\b|\bok\W{1,4}true"
    r"|^(?:@@|\+\+\+) |\[File: |已",
    re.M,
)
_NAMES = re.compile(r"\[\w+ for [^\n]*\] Result:|[\w.~-]*[/\\][\w./\\-]*|\w[\w-]*\.\w+", re.A)
_TERMINAL = re.compile(r"<returncode>|OBSERVATION:|Observation:|[Tt]erminal (?:Output|state):|bash-\$|[Ee]xit code")
_FENCE = re.compile(r"^```(\w*)[ \t\r]*\n", re.M)
_SHELLS = frozenset({"bash", "sh", "shell", "zsh", "mswea_bash_command"})
_ELEMENT = re.compile(r"<([a-z][a-z_]{1,40})>")
_OPEN_FILE = re.compile(r"\[File: ([^\n]{1,300}?) \(\d+ lines total\)\]")
_FILE_COMMANDS = frozenset({"open", "create", "edit", "insert"})  # SWE-agent's, typed like shell commands
_DIRECTORY_KEYS = ("workdir", "cwd", "working_directory", "dir_path")
_BACKGROUND_KEYS = ("run_in_background", "is_background", "background")
_DETACHED = re.compile(
    r"running with session ID|(?:running in|working in|moved to) (?:the )?background|[Aa]sync agent launched"
)
_COMPLAINT = re.compile(
    r"(?:^|[>:] ?)(?:[\w/]{0,20}/)?(?:(?:ba|z|da)?sh|\(eval\)|cd|mkdir|cat|sed|head|tail|nl|tee|Get-Content) ?:[ \d]",
    re.M,
)
_MCP_TOOLS = frozenset({"use_mcp_tool", "access_mcp_resource"})


class ToolCall(NamedTuple):
    name: str
    arguments: Arguments
    id: str | None = None


class ToolResult(NamedTuple):
    text: str
    flagged: bool = False

    @property
    def refused(self) -> bool:
        """The tool itself turned the call down."""
        return self.flagged or bool(_REFUSED.match(self.text, 0, 3 * EDGE_CHARS))

    @property
    def was_cut_short(self) -> bool:
        """The call was stopped on its way, so some of it may have happened."""
        return bool(_CUT_SHORT.match(self.text, 0, EDGE_CHARS))

    @property
    def says_no(self) -> bool:
        """Only for a result whose first line is the harness's own, such as an edit's: output may hold any word."""
        if self.refused or self.was_cut_short:
            return True
        verdict = _VERDICT.search(_NAMES.sub("", self.text[: 2 * EDGE_CHARS]).lstrip().partition("\n")[0])
        return bool(verdict and verdict["no"])

    @property
    def says_yes(self) -> bool:
        """Of an edit. The ways to turn one down have no end, so it takes a sign that it was made."""
        start = self.text[: 4 * EDGE_CHARS]
        is_affirmed = any(not each["no"] for each in _VERDICT.finditer(_NAMES.sub("", start)))
        return not self.says_no and (is_affirmed or self.status == 0 or bool(_RECEIPT.search(start)))

    @property
    def complains(self) -> bool:
        """Of a script: the shell, or one of the plainest commands, reports a fault, whatever the exit status."""
        return any(_COMPLAINT.search(edge) for edge in (self.text[: 10 * EDGE_CHARS], self.text[-10 * EDGE_CHARS :]))

    @property
    def says_detached(self) -> bool:
        return self.status is None and bool(_DETACHED.search(self.text, 0, EDGE_CHARS))

    @property
    def failed(self) -> bool:
        """Of a command: by its exit status, where that is stated."""
        return self.refused if (status := self.status) is None else status > 0

    @property
    def status(self) -> int | None:
        """The exit status of a command, where the harness states one."""
        text = self.text
        edges = (text if len(text) <= 2 * EDGE_CHARS else f"{text[:EDGE_CHARS]}\n…{text[-EDGE_CHARS:]}").lower()
        if "code" not in edges and "exit" not in edges:
            return None
        found = _STATUS.search(edges)
        return int(found[1]) if found else None


@dataclass(frozen=True, eq=False)
class Exchange:
    """A call and its result."""

    call: ToolCall
    result: ToolResult
    shape: Shape
    step: int  # how many steps came before its own
    index: int  # of the message that holds the result
    parts: tuple[int, ...]  # the result's texts in that message
    memo: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def command(self) -> str:
        return command(self.shape, self.call.arguments) if self.shape.does is Does.RUN else ""

    @property
    def directory(self) -> str:
        """In which it asked for its command to be run."""
        return next((value for key in _DIRECTORY_KEYS if isinstance(value := self.call.arguments.get(key), str)), "")

    @property
    def effects(self) -> Effects:
        """Of its command, if it ran one."""
        return _effects(self)

    @property
    def is_detached(self) -> bool:
        """The call returned while its work went on."""
        is_asked = any(self.call.arguments.get(key) in (True, "true") for key in _BACKGROUND_KEYS)
        return self.shape.background or is_asked or self.result.says_detached

    @property
    def subject(self) -> str:
        return subject_of(self.call.name, self.call.arguments, self.shape)


def per_exchange(derive: Callable[[Exchange], T]) -> Callable[[Exchange], T]:
    """Computes `derive` once for each exchange. The value lives as long as the message that holds the result."""

    @functools.wraps(derive)
    def cached(exchange: Exchange) -> T:
        value: T = (
            exchange.memo[derive] if derive in exchange.memo else exchange.memo.setdefault(derive, derive(exchange))
        )
        return value

    return cached


@per_exchange
def _effects(exchange: Exchange) -> Effects:
    arguments = exchange.call.arguments
    if arguments.get("is_input") in (True, "true"):  # typed into another program
        return replace(unreadable(exchange.command), runs=[])
    found = effects(exchange.command, exchange.directory)
    if exchange.command and (program := program_around(exchange.shape, arguments)):
        changes = [change._replace(document=None) for change in found.changes]
        return replace(found, shown=None, patch="", changes=changes, suspect=program)
    return found


def exchanges(transcript: Transcript, start: int = 0) -> list[Exchange]:
    """Every answered call, in order, from the step that holds messages[start]. Each step is read only once."""
    history, found = transcript.history, list[Exchange]()
    in_text = not transcript.once(_has_native_calls)
    for step in range(max(bisect_right(history.cuts, start) - 1, 0), len(history.cuts)):
        end = history.cuts[step + 1] if step + 1 < len(history.cuts) else len(history)
        key, memo = (exchanges, history.links[end], transcript.profile, in_text), history.messages[end - 1].memo
        if key not in memo:
            memo[key] = list(_of_step(transcript, step, end, in_text))
        found += memo[key]
    return found


def _has_native_calls(transcript: Transcript) -> bool:
    return any(part.kind is Kind.CALL for message in transcript.history.messages for part in message.parts)


def _of_step(transcript: Transcript, step: int, end: int, in_text: bool) -> Iterator[Exchange]:
    shapes, start = transcript.profile.tools, transcript.history.cuts[step]
    waiting: list[ToolCall] = []
    said = ""

    def answered(call: ToolCall, result: ToolResult, index: int, parts: tuple[int, ...]) -> Exchange:
        return Exchange(call, result, shape_of(call.name, call.arguments, shapes), step, index, parts)

    for index, message in enumerate(transcript.history.messages[start:end], start):
        if message.role is Role.ASSISTANT:
            waiting += [ToolCall(part.name, arguments_of(part), part.call_id) for part in message.of(Kind.CALL)]
            said = message.text if in_text else ""
            continue
        for call_id, result, parts in _results(message):
            if call := next((each for each in waiting if each.id == call_id), None):
                waiting.remove(call)
                yield answered(call, result, index, parts)
        if said and message.role is Role.USER and (text := message.text):
            if call := _element(said, shapes) or _typed(said, text):
                parts = tuple(number for number, part in enumerate(message.parts) if part.kind is Kind.TEXT)
                yield answered(call, ToolResult(text.partition("<environment_details>")[0]), index, parts)
            said = ""


def _results(message: Message) -> Iterator[tuple[str | None, ToolResult, tuple[int, ...]]]:
    results: list[tuple[Part, list[int]]] = []
    for number, part in enumerate(message.parts):
        if part.kind is Kind.RESULT:
            results.append((part, []))
        elif part.kind is Kind.TEXT and results and part.call_id == results[-1][0].call_id:
            results[-1][1].append(number)
    for result, numbers in results:
        text = "\n".join(message.parts[number].text for number in numbers)
        yield result.call_id, ToolResult(text, result.failed), tuple(numbers)


def _element(said: str, shapes: Shapes) -> ToolCall | None:
    """A call written as XML. Tags nest, as in `<args><file><path>`, so every `path` at any depth counts."""
    tags = list(_ELEMENT.finditer(said))
    tool = next((tag for tag in tags if _names_tool(tag[1], shapes)), None)
    if tool is None or (end := said.find(f"</{tool[1]}>", tool.end())) < 0:
        return None
    arguments: dict[str, object] = {}
    files: list[str] = []
    at = tool.end()
    for tag in tags:
        if not at <= tag.start() < end or tag[1] in ("args", "file"):
            continue
        if (at := said.find(f"</{tag[1]}>", tag.end(), end)) < 0:
            break
        arguments[tag[1]] = value = said[tag.end() : at].strip()
        if tag[1] == "path":
            files.append(value)
    return ToolCall(tool[1], {**arguments, "path": files} if files else arguments)


def _names_tool(tag: str, shapes: Shapes) -> bool:
    """Known names of one word, such as `task` and `open`, are too common as tags to mean a call."""
    return tag in _MCP_TOOLS or (tag in shapes and ("_" in tag or tag not in ANY_AGENT.tools))


def _typed(said: str, answer: str) -> ToolCall | None:
    """A command that was run, as opposed to one shown to a person: it ends the message, or a terminal answers."""
    terminal = bool(_TERMINAL.search(answer[:EDGE_CHARS] + answer[-EDGE_CHARS:]))
    if terminal and '"keystrokes"' in said:
        reply = arguments_of(Part(Kind.CALL, said[said.find("{") : said.rfind("}") + 1]))
        if isinstance(entries := reply.get("commands"), list):
            keys = (str(entry.get("keystrokes", "")) for entry in entries if isinstance(entry, dict))
            return ToolCall("bash", {"command": "".join(keys)})
    fences = list(_FENCE.finditer(said))
    opening = next((fence for fence in reversed(fences) if fence[1] in _SHELLS), None)
    if opening is None and terminal and fences:
        opening = fences[-1] if said.find("\n```", fences[-1].end()) >= 0 else fences[max(0, len(fences) - 2)]
    if opening is None or (end := said.rfind("\n```", opening.end())) < 0:
        return None
    if not terminal and said[end + 4 :].strip():
        return None
    script = said[opening.end() : end]
    word = script.partition(" ")[0]
    if word in _FILE_COMMANDS:
        shown = _OPEN_FILE.search(answer, 0, 3 * EDGE_CHARS)
        return ToolCall(word, {"path": shown[1]}) if shown else None
    return ToolCall("bash", {"command": script})
