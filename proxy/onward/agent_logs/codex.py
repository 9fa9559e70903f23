"""Reads Codex's logs, which it calls rollouts.

A rollout lists the items of the Responses API in order, among events such as token counts. Each sub-agent has a rollout
of its own, which names its parent. A fork's rollout holds only what is new, and points into the rollout that it forked.
"""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from onward.adapters import RESPONSES
from onward.adapters.usage import Usage
from onward.agent_logs.log import (
    MAIN_THREAD_NAME,
    LoggedCall,
    LoggedThread,
    LogSource,
    MessageNode,
    SessionLog,
    sources_from_files,
)
from onward.agent_logs.parsing import WHOLE_FILE, get_tokens, parse_timestamp, read_entries, read_first_entries
from onward.agents.detection import Purpose
from onward.json_codec import JsonObject, dig, get_list, get_str
from onward.launchers.base import LaunchEnv

FILE_PATTERN = "rollout-*.jsonl*"
DIRECTORY_NAMES = ("sessions", "archived_sessions")
# A rollout lies in sessions/YEAR/MONTH/DAY, so its sessions directory is among this many parents.
MAX_DIRECTORY_DEPTH = 4
# A file's name begins with this many characters that give its date.
DATE_PREFIX_CHARACTERS = len("rollout-2025-01-01")
# A rollout's first line, which has its ids, nearly always fits in so many bytes.
FIRST_LINE_BYTES = 1 << 17
# A longer chain of forks must be a loop.
MAX_FORK_DEPTH = 200
# Codex logs items of these types, but does not send them to the model.
UNSENT_ITEM_TYPES = ("ghost_snapshot", "other")
SUMMARY_OPENING = "Another language model started to solve this problem"


class _RolloutIds(NamedTuple):
    """A rollout's thread id, and the id of the thread that spawned it if it is a sub-agent's."""

    own: str = ""
    parent: str = ""


def is_log(path: Path, first_entries: list[JsonObject]) -> bool:
    """Return whether a file is a rollout, in the present format or in that of the first releases."""
    if any("payload" in entry and entry.get("type") in ("session_meta", "response_item") for entry in first_entries):
        return True
    header_keys = set(first_entries[0]) if first_entries else set()
    return header_keys >= {"id", "timestamp"} and header_keys.isdisjoint({"role", "type"})


def find_sources(env: LaunchEnv) -> list[LogSource]:
    """Find the rollouts of Codex's sessions. A sub-agent's rollout is read with its parent's."""
    paths = _rollouts_in_home(env.config_dir("CODEX_HOME", ".codex"))
    return sources_from_files((path for path in paths if not _read_ids(path).parent), read_session)


def read_session(path: Path) -> SessionLog:
    """Read a session's rollout, with those of its sub-agents."""
    main_reader = _RolloutReader(LoggedThread(MAIN_THREAD_NAME))
    threads = [main_reader.read(path)]
    for sub_agent_path in _find_descendants(path):
        thread = LoggedThread(_read_ids(sub_agent_path).own, Purpose.SUB_AGENT)
        threads.append(_RolloutReader(thread).read(sub_agent_path))
    return SessionLog(
        "codex",
        path,
        RESPONSES,
        threads,
        id=_read_ids(path).own,
        project=main_reader.project,
        lacks_history=main_reader.lacks_history,
    )


def _rollouts_in_home(codex_home: Path) -> Iterator[Path]:
    for name in DIRECTORY_NAMES:
        yield from (codex_home / name).rglob(FILE_PATTERN)


def _find_ancestor(path: Path, names: tuple[str, ...]) -> Path | None:
    return next((directory for directory in path.parents[:MAX_DIRECTORY_DEPTH] if directory.name in names), None)


@functools.cache
def _read_ids(path: Path) -> _RolloutIds:
    try:
        header = next(read_entries(path, FIRST_LINE_BYTES), None) or dig(read_first_entries(path), 0)
    except ValueError:
        return _RolloutIds()
    payload = dig(header, "payload")
    spawned_by = get_str(payload, "source", "subagent", "thread_spawn", "parent_thread_id")
    return _RolloutIds(get_str(payload, "id"), spawned_by or get_str(payload, "parent_thread_id"))


def _find_descendants(path: Path) -> Iterator[Path]:
    """Yield the rollouts of a session's sub-agents, and of theirs in turn.

    The names sort by time, so a parent comes before its children, or within the same second.
    """
    if sessions_directory := _find_ancestor(path, ("sessions",)):
        start_date = path.name[:DATE_PREFIX_CHARACTERS]
        candidates = [other for other in sessions_directory.rglob(FILE_PATTERN) if other.name >= start_date]
    else:
        candidates = list(path.parent.glob(FILE_PATTERN))
    family_ids = {_read_ids(path).own} - {""}
    for candidate in sorted(candidates, key=lambda other: other.name):
        if candidate != path and _read_ids(candidate).parent in family_ids:
            family_ids.add(_read_ids(candidate).own)
            yield candidate


def _find_rollout(thread_id: str, near: Path) -> Path | None:
    """Return the rollout of a thread, from the Codex home or else the directory that holds the rollout `near`."""
    if not thread_id:
        return None
    directory = _find_ancestor(near, DIRECTORY_NAMES)
    candidates = _rollouts_in_home(directory.parent) if directory else near.parent.glob(FILE_PATTERN)
    return next((path for path in candidates if path.name.partition(".jsonl")[0].endswith(thread_id)), None)


def _make_call_id(first_item: JsonObject, previous: MessageNode | None) -> str:
    """Return an id for a call, which a rollout lacks, from its reply's first item and the item before that."""
    try:
        identity = json.dumps([first_item, previous.item if previous else None])
    except RecursionError:
        identity = str(id(first_item))
    return hashlib.sha256(identity.encode()).hexdigest()


class _RolloutReader:
    """Builds one thread from the entries of a rollout."""

    def __init__(self, thread: LoggedThread) -> None:
        self.project = ""
        self.lacks_history = False
        self._thread = thread
        self._model = ""
        self._time = 0.0
        self._tip: MessageNode | None = None
        # The history's last message before each of the user's turns, which is where a rollback returns to.
        self._tips_before_turns: list[MessageNode | None] = []
        self._is_inside_reply = False
        self._last_total_usage: object = None
        # Some releases log a call's usage before its items.
        self._pending_usage: Usage | None = None
        self._fork_depth = 0

    def read(self, path: Path, max_bytes: int = WHOLE_FILE) -> LoggedThread:
        for entry in read_entries(path, max_bytes):
            self._time = parse_timestamp(entry.get("timestamp")) or self._time
            payload = entry.get("payload")
            if isinstance(payload, dict):
                self._read_payload(path, get_str(entry, "type"), payload)
            else:
                self._add_item(entry)  # The first releases wrote bare items.
        return self._thread

    def _read_payload(self, path: Path, entry_type: str, payload: JsonObject) -> None:
        if entry_type == "session_meta":
            if fork_base := payload.get("history_base"):
                self._read_fork_base(path.absolute(), fork_base)
            self.project = get_str(payload, "cwd") or self.project
        elif entry_type == "response_item":
            self._add_item(payload)
        elif entry_type == "turn_context":
            self._model = get_str(payload, "model") or self._model
        elif entry_type == "compacted":
            self._replace_history(payload)
        elif payload.get("type") == "token_count":
            self._add_usage(payload.get("info"))
        elif payload.get("type") == "thread_rolled_back":
            for _ in range(min(get_tokens(payload, "num_turns"), len(self._tips_before_turns))):
                self._tip = self._tips_before_turns.pop()

    def _read_fork_base(self, path: Path, fork_base: object) -> None:
        """Read the history that a fork starts from. The calls in it were another session's, and are discarded."""
        self._fork_depth += 1
        base_path = _find_rollout(get_str(fork_base, "thread_id"), near=path)
        if base_path and base_path != path and self._fork_depth < MAX_FORK_DEPTH:
            self.read(base_path, get_tokens(fork_base, "end_byte_offset") or WHOLE_FILE)
        else:
            self.lacks_history = True
        self._thread.calls = []
        self._thread.compactions = 0
        self._is_inside_reply = False
        self._pending_usage = None

    def _add_item(self, item: JsonObject) -> None:
        item_type = get_str(item, "type")
        if not item_type or item_type in UNSENT_ITEM_TYPES:
            return
        is_from_model = item_type == "reasoning" or item_type.endswith("_call") or item.get("role") == "assistant"
        if is_from_model and not self._is_inside_reply:
            usage = self._pending_usage or Usage()
            call = LoggedCall(_make_call_id(item, self._tip), self._time, self._model, self._tip, usage)
            self._thread.calls.append(call)
        is_from_harness = get_str(item, "content", 0, "text").startswith(("<", "# AGENTS.md"))
        if item.get("role") == "user" and not is_from_harness:
            self._tips_before_turns.append(self._tip)
        self._tip = MessageNode(self._tip, item)
        self._is_inside_reply = is_from_model
        if not item_type.endswith("_output"):
            self._pending_usage = None

    def _add_usage(self, info: object) -> None:
        last_usage = dig(info, "last_token_usage")
        total_usage = dig(info, "total_token_usage")
        # Codex repeats the last count whenever it has news of rate limits.
        if total_usage == self._last_total_usage or not get_tokens(last_usage, "input_tokens"):
            return
        usage = Usage(
            prompt=get_tokens(last_usage, "input_tokens"),
            cached=get_tokens(last_usage, "cached_input_tokens"),
            output=get_tokens(last_usage, "output_tokens"),
            written=get_tokens(last_usage, "cache_write_input_tokens"),
        )
        calls = self._thread.calls
        if calls and not calls[-1].usage.prompt:
            calls[-1].usage = usage
        else:
            self._pending_usage = usage
        self._last_total_usage = total_usage
        self._is_inside_reply = False

    def _replace_history(self, compaction: JsonObject) -> None:
        """Apply Codex's own compaction, which logs either the whole new history or only its summary."""
        self._thread.compactions += 1
        self._tip = None
        self._tips_before_turns = []
        self._is_inside_reply = False
        self._pending_usage = None
        for item in get_list(compaction, "replacement_history") or [_summary_item(get_str(compaction, "message"))]:
            if isinstance(item, dict):
                self._tip = MessageNode(self._tip, item)


def _summary_item(summary: str) -> JsonObject:
    if not summary.startswith(SUMMARY_OPENING):
        summary = f"{SUMMARY_OPENING}:\n{summary}"
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": summary}]}
