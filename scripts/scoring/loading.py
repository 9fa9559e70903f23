"""Finds and reads the files that a user asks to have scored."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from onward import agent_logs
from onward.agent_logs.saved import read_saved_conversation
from onward.files import read_text_lenient
from onward.json_codec import JsonObject, try_decode_strict
from scoring.conversion import convert_log
from scoring.errors import ScoringError
from scoring.messages import full_text
from scoring.recording import Recording, Timeline

LOG_PATTERNS = ("*.json", "*.jsonl", "*.json.gz", "*.jsonl.gz", "*.jsonl.zst")


class _ConvertedFile(msgspec.Struct):
    """A recording that was converted earlier. One that has `calls` also has the other fields of a `Timeline`."""

    messages: list[dict[str, Any]]
    real_user_indices: list[int]
    tools: list[dict[str, Any]] | None = None


def expand_directories(paths: Iterable[Path]) -> list[Path]:
    """Replace each directory with the logs that lie directly in it. Raises ScoringError if a directory has none."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        logs = sorted(log for pattern in LOG_PATTERNS for log in path.glob(pattern) if log.is_file())
        if not logs:
            raise ScoringError(f"{path} has no .json or .jsonl file directly in it.")
        files += logs
    return files


def load_recording(path: Path, session_window: int | None = None) -> Recording:
    """Read an agent's log, a saved conversation or a converted recording. Raises ScoringError.

    `session_window` replaces the window that the timed replay would take from the file or work out from its model.
    """
    name = path.name.partition(".json")[0]
    try:
        document = try_decode_strict(read_text_lenient(path))
        if isinstance(document, dict) and "real_user_indices" in document:
            recording = _read_converted(name, document, session_window)
        else:
            log = agent_logs.read_log(path) or read_saved_conversation(path)
            recording = convert_log(name, log, session_window)
        if not recording.user_indices or not recording.reply_indices:
            raise ValueError("it has no reply to a message from a user")
    except (ValueError, msgspec.ValidationError) as error:
        raise ScoringError(f"Cannot score {path}: {error}.") from error
    return recording


def _read_converted(name: str, document: JsonObject, session_window: int | None) -> Recording:
    converted = msgspec.convert(document, _ConvertedFile)
    messages = converted.messages
    for number, message in enumerate(messages, 1):
        if not _is_chat_message(message):
            raise ValueError(f"message {number} is not in the Chat Completions format")
    # A session that was cut at its first compaction may still list the user's later messages.
    user_indices = [index for index in converted.real_user_indices if 0 <= index < len(messages)]
    timeline = None
    if "calls" in document:
        timeline = msgspec.convert(document | {"window": session_window or document.get("window")}, Timeline)
        reply_indices = {index for index, message in enumerate(messages) if index and message["role"] == "assistant"}
        if not reply_indices.issuperset(call.index for call in timeline.calls):
            raise ValueError("one of its calls has no reply among its messages")
    return Recording(name, messages, converted.tools or [], user_indices, timeline)


def _is_chat_message(message: JsonObject) -> bool:
    try:
        full_text(message)
    except (LookupError, TypeError, AttributeError):
        return False
    return "role" in message
