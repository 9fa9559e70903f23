"""Reads opencode's sessions: from its database, from the files of its earlier releases, or from `opencode export`.

All three hold the same records: a message's `info`, and its list of parts. One assistant message holds a whole turn,
which may be several calls with their tool results. The messages are converted to Anthropic's Messages format.
"""

from __future__ import annotations

import contextlib
import re
import sqlite3
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from onward.adapters import MESSAGES
from onward.adapters.usage import Usage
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
    user_text_message,
)
from onward.agent_logs.parsing import get_tokens, parse_timestamp
from onward.agents.detection import Purpose
from onward.files import read_text_lenient
from onward.json_codec import JsonObject, dig, get_list, get_str, try_decode_json
from onward.launchers.base import LaunchEnv

SQLITE_HEADER = "SQLite format 3"
# So much at the start of a file is enough to recognise a database or an export.
OPENING_BYTES = 400
# opencode puts this user message in front of its own summary.
SUMMARY_QUESTION = "What did we do so far?"

# An export may begin with a line that was meant for the terminal.
_EXPORT_OPENING = re.compile(r'[^{]{0,200}\{\s*"info":\s*\{')


class _StoredMessage(NamedTuple):
    """One of opencode's messages. Any of its values may be damaged."""

    info: Any
    parts: list[Any]


def is_log(path: Path, first_entries: list[JsonObject]) -> bool:
    """Return whether a file is opencode's database, one of its session files, or an export."""
    opening = read_text_lenient(path, OPENING_BYTES)
    return opening.startswith(SQLITE_HEADER) or _is_session_file(path) or bool(_EXPORT_OPENING.match(opening))


def find_sources(env: LaunchEnv) -> list[LogSource]:
    """Find opencode's sessions. A sub-agent's session is read with its parent."""
    directory = env.config_dir("XDG_DATA_HOME", ".local/share") / "opencode"
    sources = []
    for path in directory.glob("opencode*.db"):
        with contextlib.suppress(ValueError):
            sources += _database_sources(path)
    if sources:  # A database has taken in the sessions of any older files.
        return sources
    paths = directory.glob("storage/session/*/ses_*.json")
    return sources_from_files((path for path in paths if not get_str(_read_object(path), "parentID")), read_session)


def read_session(path: Path) -> SessionLog:
    """Read a session file or an export, or the newest session of a database."""
    if read_text_lenient(path, OPENING_BYTES).startswith(SQLITE_HEADER):
        sources = _database_sources(path)
        return sources[0].read() if sources else SessionLog("opencode", path, MESSAGES, [])
    if exported := get_list(_read_object(path), "messages"):
        messages = [_StoredMessage(dig(message, "info"), get_list(message, "parts")) for message in exported]
        return _build_log(path, {"": messages})
    if not _is_session_file(path):
        raise ValueError("it begins like an opencode export, but is cut off or has no messages")
    return _read_from_files(path)


def _is_session_file(path: Path) -> bool:
    """Return whether a path has the form storage/session/PROJECT/ses_ID.json."""
    parent_names = [directory.name for directory in path.absolute().parents[:2]]
    return path.name.startswith("ses_") and "session" in parent_names


def _read_object(path: Path) -> Any:
    """Return the JSON object in a file, ignoring any text before it, or None."""
    try:
        text = read_text_lenient(path)
    except ValueError:
        return None
    return try_decode_json("{" + text.partition("{")[2])


def _read_from_files(path: Path) -> SessionLog:
    storage = path.absolute().parents[2]
    siblings = path.parent.glob("ses_*.json")
    child_ids = [sibling.stem for sibling in siblings if get_str(_read_object(sibling), "parentID") == path.stem]
    sessions: dict[str, list[_StoredMessage]] = {}
    for session_id in (path.stem, *child_ids):
        sessions[session_id] = []
        for message_path in sorted((storage / "message" / session_id).glob("*.json")):
            part_paths = sorted((storage / "part" / message_path.stem).glob("*.json"))
            parts = [_read_object(part_path) for part_path in part_paths]
            sessions[session_id].append(_StoredMessage(_read_object(message_path), parts))
    return _build_log(path, sessions)


def _query(path: Path, statement: str, *parameters: str) -> list[Any]:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(statement, parameters).fetchall()
    except sqlite3.Error as error:
        raise ValueError(f"it is a database, but not a readable opencode database ({error})") from None


def _database_sources(path: Path) -> list[LogSource]:
    rows = _query(path, "SELECT id, time_updated FROM session WHERE parent_id IS NULL ORDER BY time_updated DESC")
    return [
        LogSource(path, parse_timestamp(updated_at), partial(_read_from_database, path, session_id), session_id)
        for session_id, updated_at in rows
    ]


def _read_from_database(path: Path, session_id: str) -> SessionLog:
    child_ids = [child_id for (child_id,) in _query(path, "SELECT id FROM session WHERE parent_id = ?", session_id)]
    return _build_log(path, {name: _query_messages(path, name) for name in (session_id, *child_ids)})


def _query_messages(path: Path, session_id: str) -> list[_StoredMessage]:
    parts_by_message = defaultdict(list)
    part_rows = _query(path, "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id", session_id)
    for message_id, data in part_rows:
        parts_by_message[message_id].append(_decode_column(data))
    rows = _query(path, "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id", session_id)
    return [_StoredMessage(_decode_column(data), parts_by_message[message_id]) for message_id, data in rows]


def _decode_column(value: object) -> Any:
    return try_decode_json(value) if isinstance(value, str | bytes) else None


def _build_log(path: Path, sessions: dict[str, list[_StoredMessage]]) -> SessionLog:
    """Build a log from opencode's sessions by id. The first is the main thread, and the others are its sub-agents."""
    log = SessionLog("opencode", path, MESSAGES, [], id=next(iter(sessions)))
    for session_id, messages in sessions.items():
        thread = LoggedThread(session_id, Purpose.SUB_AGENT) if log.threads else LoggedThread(MAIN_THREAD_NAME)
        log.threads.append(thread)
        tip = None
        for message in messages:
            log.id = log.id or get_str(message.info, "sessionID")
            log.project = log.project or get_str(message.info, "path", "cwd")
            if dig(message.info, "role") == "assistant":
                tip = _add_assistant_turn(thread, tip, message)
            elif blocks := _text_blocks(message.parts):
                tip = MessageNode(tip, make_message("user", blocks))
    return log


def _add_assistant_turn(thread: LoggedThread, tip: MessageNode | None, message: _StoredMessage) -> MessageNode | None:
    """Add a call for each step of an assistant message, and return the history's last message after them."""
    at = parse_timestamp(dig(message.info, "time", "created"))
    for step in _split_into_steps(message.parts):
        usage = _read_usage(step, message.info)
        thread.calls.append(LoggedCall(f"{at} {usage}", at, get_str(message.info, "modelID"), tip, usage))
        tool_parts = [part for part in step if dig(part, "type") == "tool"]
        if blocks := [*_text_blocks(step), *map(_tool_use_block, tool_parts)]:
            tip = MessageNode(tip, make_message("assistant", blocks))
        if tool_parts:
            tip = MessageNode(tip, make_message("user", [_tool_result_block(part) for part in tool_parts]))

    summary_blocks = _text_blocks(message.parts) if dig(message.info, "summary") is True else []
    if not summary_blocks:
        return tip
    thread.compactions += 1
    question = MessageNode(None, user_text_message(SUMMARY_QUESTION))
    return MessageNode(question, make_message("assistant", summary_blocks))


def _split_into_steps(parts: list[Any]) -> list[list[Any]]:
    steps: list[list[Any]] = []
    for part in parts:
        if not steps or dig(part, "type") == "step-start":
            steps.append([])
        steps[-1].append(part)
    return steps


def _read_usage(step: list[Any], message_info: Any) -> Usage:
    """Return a step's own usage, or else that of its whole message."""
    step_counts = (dig(part, "tokens") for part in step)
    counts = next(filter(None, step_counts), dig(message_info, "tokens"))
    cache_reads = get_tokens(counts, "cache", "read")
    cache_writes = get_tokens(counts, "cache", "write")
    return Usage(
        prompt=get_tokens(counts, "input") + cache_reads + cache_writes,
        cached=cache_reads,
        output=get_tokens(counts, "output") + get_tokens(counts, "reasoning"),
        written=cache_writes,
    )


def _text_blocks(parts: list[Any]) -> list[JsonObject]:
    texts = (get_str(part, "text") for part in parts if dig(part, "type") == "text" and not dig(part, "ignored"))
    return [text_block(text) for text in texts if text]


def _tool_use_block(part: JsonObject) -> JsonObject:
    return {
        "type": "tool_use",
        "id": part.get("callID"),
        "name": part.get("tool"),
        "input": dig(part, "state", "input"),
    }


def _tool_result_block(part: JsonObject) -> JsonObject:
    error = get_str(part, "state", "error")
    content = error or get_str(part, "state", "output")
    return {"type": "tool_result", "tool_use_id": part.get("callID"), "content": content, "is_error": bool(error)}
