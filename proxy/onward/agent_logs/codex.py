"""Codex's rollouts: the items of the Responses API in order, among events. Each sub-agent has a file of its own."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from onward.adapters import RESPONSES
from onward.adapters.usage import Usage
from onward.agent_logs.log import (
    LoggedCall,
    LoggedThread,
    LogSource,
    MessageNode,
    SessionLog,
    entries,
    file_sources,
    first_entries,
    seconds,
    tokens,
)
from onward.agents.detection import Purpose
from onward.json_codec import JsonObject, dig, get_list, get_str
from onward.launchers.base import LaunchEnv

FILES = "rollout-*.jsonl*"
FOLDERS = ("sessions", "archived_sessions")
MOST_FORKS = 200  # of a fork of a fork; a longer chain is a loop
NOT_SENT = ("ghost_snapshot", "other")
SUMMARY = "Another language model started to solve this problem"


def is_log(path: Path, first: list[JsonObject]) -> bool:
    is_early = bool(first) and first[0].keys() >= {"id", "timestamp"} and not first[0].keys() & {"role", "type"}
    return is_early or any(
        "payload" in each and each.get("type") in ("session_meta", "response_item") for each in first
    )


def sources(around: LaunchEnv) -> list[LogSource]:
    home = around.config_dir("CODEX_HOME", ".codex")
    paths = (path for folder in FOLDERS for path in (home / folder).rglob(FILES))
    return file_sources((path for path in paths if not _ids(path)[1]), read)


@functools.cache
def _ids(path: Path) -> tuple[str, str]:
    """Its own and its parent's."""
    try:
        meta = next(entries(path, 1 << 17), None) or dig(first_entries(path), 0)
    except ValueError:
        return "", ""
    spawned_by = get_str(meta, "payload", "source", "subagent", "thread_spawn", "parent_thread_id")
    return get_str(meta, "payload", "id"), spawned_by or get_str(meta, "payload", "parent_thread_id")


def _descendants(path: Path) -> Iterator[Path]:
    """The names sort by time, so a parent comes before its children, or within the same second."""
    root = next((folder for folder in path.parents[:4] if folder.name == "sessions"), None)
    others = root.rglob(FILES) if root else path.parent.glob(FILES)
    since = path.name[: len("rollout-2025-01-01")] if root else ""
    family = {_ids(path)[0]} - {""}
    for other in sorted((each for each in others if each.name >= since and each != path), key=lambda each: each.name):
        if _ids(other)[1] in family:
            family.add(_ids(other)[0])
            yield other


def read(path: Path) -> SessionLog:
    main = _Rollout(LoggedThread("main"))
    threads = [main.read(path)]
    threads += [_Rollout(LoggedThread(_ids(each)[0], Purpose.SUB_AGENT)).read(each) for each in _descendants(path)]
    return SessionLog(
        "codex", path, RESPONSES, threads, id=_ids(path)[0], project=main.project, lacks_history=main.lacks_history
    )


def _rollout_of(thread: str, near: Path) -> Path | None:
    home = next((folder.parent for folder in near.parents[:4] if folder.name in FOLDERS), None)
    others = (each for name in FOLDERS for each in (home / name).rglob(FILES)) if home else near.parent.glob(FILES)
    return next((each for each in others if thread and each.name.partition(".jsonl")[0].endswith(thread)), None)


def _named(item: JsonObject, before: MessageNode | None) -> bytes:
    try:
        return json.dumps([item, before and before.item]).encode()
    except RecursionError:
        return b"%d" % id(item)


class _Rollout:
    def __init__(self, thread: LoggedThread) -> None:
        self._thread, self._model, self._at = thread, "", 0.0
        self._tip: MessageNode | None = None
        self._before_turns: list[MessageNode | None] = []
        self._is_replying = False
        self._total: object = None
        self._early: Usage | None = None  # some releases log a call's usage before its items
        self._forks, self.project, self.lacks_history = 0, "", False

    def read(self, path: Path, most_bytes: int = -1) -> LoggedThread:
        for entry in entries(path, most_bytes):
            self._at = seconds(entry.get("timestamp")) or self._at
            kind, payload = entry.get("type"), entry.get("payload")
            if not isinstance(payload, dict):
                self._item(entry)  # as the first releases wrote them
            elif kind == "session_meta":
                self._inherit(path, payload.get("history_base"))
                self.project = get_str(payload, "cwd") or self.project
            elif kind == "response_item":
                self._item(payload)
            elif kind == "turn_context":
                self._model = get_str(payload, "model") or self._model
            elif kind == "compacted":
                self._compacted(payload)
            elif payload.get("type") == "token_count":
                self._count(payload.get("info"))
            elif payload.get("type") == "thread_rolled_back":
                for _ in range(min(tokens(payload, "num_turns"), len(self._before_turns))):
                    self._tip = self._before_turns.pop()
        return self._thread

    def _inherit(self, path: Path, base: object) -> None:
        """A fork's file holds only what is new. The calls before that were another session's."""
        if not base:
            return
        source, self._forks = _rollout_of(get_str(base, "thread_id"), path.absolute()), self._forks + 1
        if source and source != path.absolute() and self._forks < MOST_FORKS:
            self.read(source, tokens(base, "end_byte_offset") or -1)
        else:
            self.lacks_history = True
        self._thread.calls, self._thread.compactions, self._is_replying, self._early = [], 0, False, None

    def _item(self, item: JsonObject) -> None:
        kind = get_str(item, "type")
        if not kind or kind in NOT_SENT:
            return
        is_reply = kind == "reasoning" or kind.endswith("_call") or item.get("role") == "assistant"
        if is_reply and not self._is_replying:
            name = hashlib.sha256(_named(item, self._tip)).hexdigest()
            self._thread.calls.append(LoggedCall(name, self._at, self._model, self._tip, self._early or Usage()))
        if item.get("role") == "user" and not get_str(item, "content", 0, "text").startswith(("<", "# AGENTS.md")):
            self._before_turns.append(self._tip)
        self._tip, self._is_replying = MessageNode(self._tip, item), is_reply
        self._early = self._early if kind.endswith("_output") else None

    def _count(self, info: object) -> None:
        last, total = dig(info, "last_token_usage"), dig(info, "total_token_usage")
        if total == self._total or not tokens(last, "input_tokens"):  # repeated with news of rate limits
            return
        names = ("input_tokens", "cached_input_tokens", "output_tokens", "cache_write_input_tokens")
        prompt, cached, output, written = (tokens(last, name) for name in names)
        usage, calls = Usage(prompt, cached, output, written), self._thread.calls
        if calls and not calls[-1].usage.prompt:
            calls[-1].usage = usage
        else:
            self._early = usage
        self._total, self._is_replying = total, False

    def _compacted(self, payload: JsonObject) -> None:
        text = get_str(payload, "message")
        summary = [{"type": "input_text", "text": text if text.startswith(SUMMARY) else f"{SUMMARY}:\n{text}"}]
        self._tip, self._early, self._is_replying, self._before_turns = None, None, False, []
        for item in get_list(payload, "replacement_history") or [
            {"type": "message", "role": "user", "content": summary}
        ]:
            self._tip = MessageNode(self._tip, item) if isinstance(item, dict) else self._tip
        self._thread.compactions += 1
