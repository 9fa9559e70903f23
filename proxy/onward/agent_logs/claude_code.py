"""Claude Code's logs: a tree of entries, one for each block of a reply and for each result."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from onward.adapters import MESSAGES
from onward.adapters.usage import Usage, read_service_tier
from onward.agent_logs.log import (
    LoggedCall,
    LoggedThread,
    LogSource,
    MessageNode,
    SessionLog,
    entries,
    file_sources,
    first_entries,
    said,
    seconds,
    tokens,
)
from onward.agents.detection import Purpose
from onward.json_codec import JsonObject, dig, get_list, get_str, iter_strings
from onward.launchers.base import LaunchEnv

LONGEST_TOKEN = 12  # characters, on average over a reply: three times those of ordinary text
BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation")  # of which a log may open with any number


@dataclass(slots=True)
class _Place:
    """Where an entry leaves its conversation. All the entries of a reply and of its results share one."""

    thread: LoggedThread
    tip: MessageNode | None = None
    reply: MessageNode | None = None
    call: LoggedCall | None = None


def is_log(path: Path, first: list[JsonObject]) -> bool:
    return any("parentUuid" in entry or entry.get("type") in BOOKKEEPING for entry in first)


def sources(around: LaunchEnv) -> list[LogSource]:
    folders = {
        around.config_dir("CLAUDE_CONFIG_DIR", ".claude"),
        around.config_dir("XDG_CONFIG_HOME", ".config") / "claude",
    }
    paths = (path for folder in folders for path in folder.glob("projects/*/*.jsonl"))
    return file_sources((path for path in paths if not path.name.startswith("agent-")), read)


def read(path: Path) -> SessionLog:
    beside = (each for each in path.parent.glob("agent-*.jsonl") if each != path)  # where older releases put them
    children = [each for each in beside if get_str(first_entries(each), 0, "sessionId") == path.stem]
    children += (path.parent / path.stem / "subagents").rglob("*.jsonl")
    tree = _Tree()
    threads = [*tree.read(path), *(thread for file in sorted(children) for thread in _Tree().read(file))]
    filed = {call.id for thread in threads for call in thread.calls}
    echoed = (each for agent in tree.progress.values() for each in agent.threads)
    threads += [each for each in echoed if any(call.id not in filed for call in each.calls)]
    return SessionLog("claude-code", path, MESSAGES, threads, id=path.stem, project=tree.project)


class _Tree:
    def __init__(self) -> None:
        self._main = LoggedThread("main")
        self._threads = {"": self._main}
        self._places: dict[str, _Place] = {}  # by the id of an entry, a reply or a tool call
        self._latest: dict[bool, _Place] = {}  # in the main conversation, and outside it
        self.progress: defaultdict[str, _Tree] = defaultdict(_Tree)  # of each sub-agent that this file echoes
        self.project = ""

    @property
    def threads(self) -> list[LoggedThread]:
        return list(self._threads.values())

    def read(self, path: Path) -> list[LoggedThread]:
        for entry in entries(path):
            self.project = self.project or get_str(entry, "cwd")
            if dig(entry, "data", "type") == "agent_progress" and isinstance(
                step := dig(entry, "data", "message"), dict
            ):
                agent = get_str(entry, "data", "agentId") or get_str(entry, "parentToolUseID") or "sub-agent"
                self.progress[agent].echo(agent, {"timestamp": entry.get("timestamp")} | step)
            if (uuid := get_str(entry, "uuid")) and uuid not in self._places:
                is_side = bool(entry.get("isSidechain"))
                self._places[uuid] = self._latest[is_side] = self._add(entry, self._parent(entry, is_side))
        return self.threads

    def echo(self, agent: str, step: JsonObject) -> None:
        """Some releases copy a sub-agent's steps into its parent's log, in order and without their parents."""
        start = _Place(self._threads.setdefault(agent, LoggedThread(agent, Purpose.SUB_AGENT)))
        self._latest[True] = self._add(step, self._latest.get(True, start))

    def _parent(self, entry: JsonObject, is_side: bool) -> _Place:
        if parent := get_str(entry, "parentUuid"):
            known = self._places.get(parent)
            if known is None or (known.thread is not self._main) != is_side:  # its line was damaged or left out
                known = self._latest.get(is_side)
            if known:
                return known
        if continued := self._places.get(get_str(entry, "logicalParentUuid")):
            return _Place(continued.thread)
        name = get_str(entry, "agentId") or get_str(entry, "uuid") if is_side else ""
        return _Place(self._threads.setdefault(name, LoggedThread(name, Purpose.SUB_AGENT)))

    def _add(self, entry: JsonObject, parent: _Place) -> _Place:
        content = dig(entry, "message", "content")
        blocks = said(content)["content"] if isinstance(content, str) else list(get_list(entry, "message", "content"))
        if entry.get("type") == "assistant":
            is_real = get_str(entry, "message", "model") != "<synthetic>" and not entry.get("isApiErrorMessage")
            return self._reply(entry, blocks, parent) if is_real else parent
        if (asked := self._places.get(get_str(blocks, 0, "tool_use_id"))) and asked.tip:
            if asked.tip is asked.reply:
                asked.tip = MessageNode(asked.reply, {"role": "user", "content": []})
            asked.tip.item["content"] += blocks
            return asked
        parent.thread.compactions += bool(entry.get("isCompactSummary"))
        if entry.get("type") != "user":
            texts = [get_str(each, "content") for each in get_list(entry, "rendered")]
            texts = texts or [get_str(entry, "attachment", "prompt")]  # typed while it worked
            blocks = [{"type": "text", "text": text} for text in texts if text]
        role = "system" if entry.get("renderedRole") == "system" else "user"
        return _Place(parent.thread, MessageNode(parent.tip, {"role": role, "content": blocks})) if blocks else parent

    def _reply(self, entry: JsonObject, blocks: list[JsonObject], parent: _Place) -> _Place:
        name = get_str(entry, "message", "id") or get_str(entry, "uuid")
        if (place := self._places.get(name)) is None or not (place.reply and place.call):
            call = LoggedCall(name, seconds(entry.get("timestamp")), get_str(entry, "message", "model"), parent.tip)
            reply = MessageNode(parent.tip, {"role": "assistant", "content": []})
            place = self._places[name] = _Place(parent.thread, reply, reply, call)
            parent.thread.calls.append(call)
        assert place.reply and place.call
        place.reply.item["content"] += blocks
        self._places.update((get_str(block, "id"), place) for block in blocks if get_str(block, "id"))
        usage = _usage(dig(entry, "message", "usage"))
        if usage.output >= place.call.usage.output:  # it grows as it streams
            place.call.usage = usage
        written = ([dig(each, "text"), dig(each, "input")] for each in place.reply.item["content"])
        characters = sum(len(text) for each in written for text in iter_strings(each))
        place.call.has_placeholder_usage = bool(usage.prompt) and characters > LONGEST_TOKEN * (
            place.call.usage.output + 1
        )
        return place


def _usage(usage: object) -> Usage:
    read, written = tokens(usage, "cache_read_input_tokens"), tokens(usage, "cache_creation_input_tokens")
    for_an_hour = tokens(usage, "cache_creation", "ephemeral_1h_input_tokens")
    prompt = tokens(usage, "input_tokens") + read + written
    return Usage(prompt, read, tokens(usage, "output_tokens"), written, for_an_hour, tier=read_service_tier(usage))
