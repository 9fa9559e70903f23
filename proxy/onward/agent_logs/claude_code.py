"""Reads Claude Code's logs.

A log is a tree of entries, each of which names its parent. There is one entry for each block of a reply and one for
each tool result, so several entries make up one message. A sub-agent's entries, which Claude Code calls a sidechain,
are in a file of their own, in the parent's file, or echoed there as progress reports, depending on the release.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from onward.adapters import MESSAGES
from onward.adapters.usage import Usage, read_service_tier
from onward.agent_logs.log import (
    MAIN_THREAD_NAME,
    LoggedCall,
    LoggedThread,
    LogSource,
    MessageNode,
    SessionLog,
    make_message,
    sources_from_files,
    text_block,
)
from onward.agent_logs.parsing import get_tokens, parse_timestamp, read_entries, read_first_entries
from onward.agents.detection import Purpose
from onward.json_codec import JsonObject, dig, get_list, get_str, iter_strings
from onward.launchers.base import LaunchEnv

# This is three times the average of ordinary text. A reply with more has only a placeholder for its output count.
MAX_CHARACTERS_PER_TOKEN = 12
# A log may open with any number of entries of these types.
BOOKKEEPING_TYPES = ("summary", "file-history-snapshot", "queue-operation")


def is_log(path: Path, first_entries: list[JsonObject]) -> bool:
    """Return whether a file is a log of Claude Code."""
    return any("parentUuid" in entry or entry.get("type") in BOOKKEEPING_TYPES for entry in first_entries)


def find_sources(env: LaunchEnv) -> list[LogSource]:
    """Find the logs of Claude Code's sessions. A sub-agent's log is read with its parent's."""
    directories = {
        env.config_dir("CLAUDE_CONFIG_DIR", ".claude"),
        env.config_dir("XDG_CONFIG_HOME", ".config") / "claude",
    }
    paths = (path for directory in directories for path in directory.glob("projects/*/*.jsonl"))
    return sources_from_files((path for path in paths if not path.name.startswith("agent-")), read_session)


def read_session(path: Path) -> SessionLog:
    """Read a session's log, with those of its sub-agents."""
    tree = _EntryTree()
    threads = tree.read(path)
    for sub_agent_path in _find_sub_agent_logs(path):
        threads += _EntryTree().read(sub_agent_path)

    known_call_ids = {call.id for thread in threads for call in thread.calls}
    for echoed_tree in tree.echoed_sub_agents.values():
        for thread in echoed_tree.threads:
            if any(call.id not in known_call_ids for call in thread.calls):
                threads.append(thread)
    return SessionLog("claude-code", path, MESSAGES, threads, id=path.stem, project=tree.project)


def _find_sub_agent_logs(path: Path) -> list[Path]:
    session_id = path.stem
    paths = list((path.parent / session_id / "subagents").rglob("*.jsonl"))
    for sibling in path.parent.glob("agent-*.jsonl"):  # Older releases put them beside the session's log.
        if sibling != path and get_str(read_first_entries(sibling), 0, "sessionId") == session_id:
            paths.append(sibling)
    return sorted(paths)


@dataclass(slots=True)
class _Position:
    """Where an entry leaves its thread. All the entries of a reply and of its tool results share one position.

    Attributes:
        thread: The thread that the entry belongs to.
        tip: The last message of the history after the entry.
        reply: The reply that the entry is a part of or answers, if any.
        call: The call that produced that reply.
    """

    thread: LoggedThread
    tip: MessageNode | None = None
    reply: MessageNode | None = None
    call: LoggedCall | None = None


class _EntryTree:
    """Builds threads from the entries of one file."""

    def __init__(self) -> None:
        self.project = ""
        # By the agent's id, the tree of each sub-agent whose steps this file echoes.
        self.echoed_sub_agents: defaultdict[str, _EntryTree] = defaultdict(_EntryTree)
        self._main_thread = LoggedThread(MAIN_THREAD_NAME)
        self._threads = {"": self._main_thread}
        # Positions are listed by the id of an entry, of a reply and of a tool call.
        self._positions: dict[str, _Position] = {}
        # The latest position inside a sidechain (True) and outside one (False).
        self._latest_by_sidechain: dict[bool, _Position] = {}

    @property
    def threads(self) -> list[LoggedThread]:
        return list(self._threads.values())

    def read(self, path: Path) -> list[LoggedThread]:
        for entry in read_entries(path):
            self.project = self.project or get_str(entry, "cwd")
            if dig(entry, "data", "type") == "agent_progress":
                self._read_progress(entry)
            entry_id = get_str(entry, "uuid")
            if entry_id and entry_id not in self._positions:
                is_sidechain = bool(entry.get("isSidechain"))
                position = self._add_entry(entry, self._find_parent(entry, is_sidechain))
                self._positions[entry_id] = position
                self._latest_by_sidechain[is_sidechain] = position
        return self.threads

    def _read_progress(self, entry: JsonObject) -> None:
        echoed_entry = dig(entry, "data", "message")
        if isinstance(echoed_entry, dict):
            agent_id = get_str(entry, "data", "agentId") or get_str(entry, "parentToolUseID") or "sub-agent"
            echoed_entry = {"timestamp": entry.get("timestamp")} | echoed_entry
            self.echoed_sub_agents[agent_id].add_echoed_entry(agent_id, echoed_entry)

    def add_echoed_entry(self, agent_id: str, entry: JsonObject) -> None:
        """Add a sub-agent's entry from a progress report. Those come in order, but do not name their parents."""
        parent = self._latest_by_sidechain.get(True) or self._start_of_thread(agent_id)
        self._latest_by_sidechain[True] = self._add_entry(entry, parent)

    def _start_of_thread(self, name: str) -> _Position:
        return _Position(self._threads.setdefault(name, LoggedThread(name, Purpose.SUB_AGENT)))

    def _find_parent(self, entry: JsonObject, is_sidechain: bool) -> _Position:
        if parent_id := get_str(entry, "parentUuid"):
            parent = self._positions.get(parent_id)
            if parent is None or (parent.thread is not self._main_thread) != is_sidechain:
                # The parent's line was damaged or left out.
                parent = self._latest_by_sidechain.get(is_sidechain)
            if parent:
                return parent
        # After a compaction the history starts afresh, in the same thread.
        if before_compaction := self._positions.get(get_str(entry, "logicalParentUuid")):
            return _Position(before_compaction.thread)
        if is_sidechain:
            return self._start_of_thread(get_str(entry, "agentId") or get_str(entry, "uuid"))
        return _Position(self._main_thread)

    def _add_entry(self, entry: JsonObject, parent: _Position) -> _Position:
        content = dig(entry, "message", "content")
        blocks = [text_block(content)] if isinstance(content, str) else list(get_list(content))
        if entry.get("type") == "assistant":
            is_made_up = get_str(entry, "message", "model") == "<synthetic>" or entry.get("isApiErrorMessage")
            return parent if is_made_up else self._add_reply_blocks(entry, blocks, parent)

        caller = self._positions.get(get_str(blocks, 0, "tool_use_id"))
        if caller and caller.tip:
            if caller.tip is caller.reply:  # This is the first result, and the others will join its message.
                caller.tip = MessageNode(caller.reply, make_message("user", []))
            caller.tip.item["content"] += blocks
            return caller

        if entry.get("isCompactSummary"):
            parent.thread.compactions += 1
        if entry.get("type") != "user":
            blocks = _harness_blocks(entry)
        if not blocks:
            return parent
        role = "system" if entry.get("renderedRole") == "system" else "user"
        return _Position(parent.thread, MessageNode(parent.tip, make_message(role, blocks)))

    def _add_reply_blocks(self, entry: JsonObject, blocks: list[JsonObject], parent: _Position) -> _Position:
        reply_id = get_str(entry, "message", "id") or get_str(entry, "uuid")
        position = self._positions.get(reply_id)
        if position is None or position.reply is None:
            position = self._start_reply(reply_id, entry, parent)
        reply = position.reply
        call = position.call
        assert reply and call

        reply.item["content"] += blocks
        for block in blocks:
            if tool_call_id := get_str(block, "id"):
                self._positions[tool_call_id] = position
        usage = _read_usage(dig(entry, "message", "usage"))
        if usage.output >= call.usage.output:  # The output count grows as the reply streams.
            call.usage = usage
        plausible_characters = MAX_CHARACTERS_PER_TOKEN * (call.usage.output + 1)
        call.has_placeholder_usage = bool(usage.prompt) and _count_characters(reply) > plausible_characters
        return position

    def _start_reply(self, reply_id: str, entry: JsonObject, parent: _Position) -> _Position:
        at = parse_timestamp(entry.get("timestamp"))
        call = LoggedCall(reply_id, at, get_str(entry, "message", "model"), parent.tip)
        parent.thread.calls.append(call)
        reply = MessageNode(parent.tip, make_message("assistant", []))
        position = _Position(parent.thread, tip=reply, reply=reply, call=call)
        self._positions[reply_id] = position
        return position


def _harness_blocks(entry: JsonObject) -> list[JsonObject]:
    """Return what a harness's entry sent to the model: its rendered text, or what the user typed during a turn."""
    texts = [get_str(block, "content") for block in get_list(entry, "rendered")]
    if not texts:
        texts = [get_str(entry, "attachment", "prompt")]
    return [text_block(text) for text in texts if text]


def _count_characters(reply: MessageNode) -> int:
    written = [[dig(block, "text"), dig(block, "input")] for block in reply.item["content"]]
    return sum(map(len, iter_strings(written)))


def _read_usage(usage: object) -> Usage:
    cache_reads = get_tokens(usage, "cache_read_input_tokens")
    cache_writes = get_tokens(usage, "cache_creation_input_tokens")
    return Usage(
        prompt=get_tokens(usage, "input_tokens") + cache_reads + cache_writes,
        cached=cache_reads,
        output=get_tokens(usage, "output_tokens"),
        written=cache_writes,
        written_long=get_tokens(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        tier=read_service_tier(usage),
    )
