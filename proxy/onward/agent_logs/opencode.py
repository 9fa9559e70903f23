"""opencode's sessions: in its database, in the files of its earlier releases, or as `opencode export` prints one."""

from __future__ import annotations

import contextlib
import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from onward.adapters import MESSAGES
from onward.adapters.usage import Usage
from onward.agent_logs.log import (
    LoggedCall,
    LoggedThread,
    LogSource,
    MessageNode,
    SessionLog,
    file_sources,
    said,
    seconds,
    tokens,
)
from onward.agents.detection import Purpose
from onward.files import read_text_lenient
from onward.json_codec import JsonObject, dig, get_list, get_str
from onward.launchers.base import LaunchEnv

Stored = tuple[Any, list[Any]]  # a message, and its parts
_EXPORT = re.compile(r'[^{]{0,200}\{\s*"info":\s*\{')  # it may begin with a line for the terminal
ASKED = "What did we do so far?"  # stands before its summary


def _is_database(path: Path) -> bool:
    return read_text_lenient(path, 16).startswith("SQLite format 3")


def _is_stored_session(path: Path) -> bool:
    return path.name.startswith("ses_") and "session" in (folder.name for folder in path.absolute().parents[:2])


def is_log(path: Path, first: list[JsonObject]) -> bool:
    return _is_database(path) or _is_stored_session(path) or bool(_EXPORT.match(read_text_lenient(path, 400)))


def sources(around: LaunchEnv) -> list[LogSource]:
    folder, found = around.config_dir("XDG_DATA_HOME", ".local/share") / "opencode", []
    for path in folder.glob("opencode*.db"):
        with contextlib.suppress(ValueError):
            found += _database_sources(path)
    files = (path for path in folder.glob("storage/session/*/ses_*.json") if not get_str(_json(path), "parentID"))
    return found or file_sources(files, read)  # the database has taken in the files


def read(path: Path) -> SessionLog:
    """Of a database, the newest session."""
    if _is_database(path):
        newest = _database_sources(path)[:1]
        return newest[0].read() if newest else SessionLog("opencode", path, MESSAGES, [])
    if exported := get_list(_json(path), "messages"):
        return _log(path, {"": [(dig(each, "info"), get_list(each, "parts")) for each in exported]})
    if not _is_stored_session(path):
        raise ValueError("it opens as an export of opencode does, but is cut off or holds no messages")
    storage = path.absolute().parents[2]
    children = [each.stem for each in path.parent.glob("ses_*.json") if get_str(_json(each), "parentID") == path.stem]
    return _log(path, {name: _from_files(storage, name) for name in (path.stem, *children)})


def _parsed(text: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return json.loads(text)


def _json(path: Path) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads("{" + read_text_lenient(path).partition("{")[2])


def _from_files(storage: Path, session: str) -> Iterator[Stored]:
    for file in sorted((storage / "message" / session).glob("*.json")):
        yield _json(file), [_json(part) for part in sorted((storage / "part" / file.stem).glob("*.json"))]


def _rows(path: Path, query: str, *values: str) -> list[Any]:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise ValueError(f"it is a database, but not one of opencode's that can be read ({error})") from None


def _database_sources(path: Path) -> list[LogSource]:
    rows = _rows(path, "SELECT id, time_updated FROM session WHERE parent_id IS NULL ORDER BY time_updated DESC")
    return [LogSource(path, seconds(at), partial(_from_database, path, session), session) for session, at in rows]


def _from_database(path: Path, session: str) -> SessionLog:
    sessions: dict[str, Iterable[Stored]] = {}
    for name in (session, *(row[0] for row in _rows(path, "SELECT id FROM session WHERE parent_id = ?", session))):
        parts = defaultdict(list)
        for message, data in _rows(path, "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id", name):
            parts[message].append(_parsed(data))
        rows = _rows(path, "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id", name)
        sessions[name] = [(_parsed(data), parts[message]) for message, data in rows]
    return _log(path, sessions)


def _log(path: Path, sessions: dict[str, Iterable[Stored]]) -> SessionLog:
    threads = [
        LoggedThread(name, Purpose.SUB_AGENT) if number else LoggedThread("main")
        for number, name in enumerate(sessions)
    ]
    session, project = next(iter(sessions)), ""
    for thread, stored in zip(threads, sessions.values(), strict=True):
        tip = None
        for info, parts in stored:
            session, project = session or get_str(info, "sessionID"), project or get_str(info, "path", "cwd")
            tip = _reply(thread, tip, info, parts) if dig(info, "role") == "assistant" else _request(tip, parts)
    return SessionLog("opencode", path, MESSAGES, threads, id=session, project=project)


def _texts(parts: list[Any]) -> list[JsonObject]:
    sent = (part for part in parts if dig(part, "type") == "text" and not dig(part, "ignored"))
    return [{"type": "text", "text": text} for part in sent if (text := get_str(part, "text"))]


def _request(tip: MessageNode | None, parts: list[Any]) -> MessageNode | None:
    return MessageNode(tip, {"role": "user", "content": texts}) if (texts := _texts(parts)) else tip


def _reply(thread: LoggedThread, tip: MessageNode | None, info: Any, parts: list[Any]) -> MessageNode | None:
    """One message holds each of its steps in turn: a call to the model, with the results of its tools."""
    steps: list[list[Any]] = [[]]
    for part in parts:
        steps += [[]] if dig(part, "type") == "step-start" and steps[-1] else []
        steps[-1].append(part)
    for step in filter(None, steps):
        counted = next((dig(part, "tokens") for part in step if dig(part, "tokens")), dig(info, "tokens"))
        read, written = tokens(counted, "cache", "read"), tokens(counted, "cache", "write")
        output = tokens(counted, "output") + tokens(counted, "reasoning")
        usage = Usage(tokens(counted, "input") + read + written, read, output, written)
        at = seconds(dig(info, "time", "created"))
        thread.calls.append(LoggedCall(f"{at} {usage}", at, get_str(info, "modelID"), tip, usage))
        tools = [part for part in step if dig(part, "type") == "tool"]
        if content := [*_texts(step), *map(_tool_use, tools)]:
            tip = MessageNode(tip, {"role": "assistant", "content": content})
        tip = MessageNode(tip, {"role": "user", "content": [*map(_tool_result, tools)]}) if tools else tip
    if dig(info, "summary") is True and _texts(parts):
        thread.compactions += 1
        return MessageNode(MessageNode(None, said(ASKED)), {"role": "assistant", "content": _texts(parts)})
    return tip


def _tool_use(part: JsonObject) -> JsonObject:
    return {
        "type": "tool_use",
        "id": part.get("callID"),
        "name": part.get("tool"),
        "input": dig(part, "state", "input"),
    }


def _tool_result(part: JsonObject) -> JsonObject:
    error = get_str(part, "state", "error")
    content = error or get_str(part, "state", "output")
    return {"type": "tool_result", "tool_use_id": part.get("callID"), "content": content, "is_error": bool(error)}
