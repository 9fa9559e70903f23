"""Reads pi's logs.

A log is a tree of entries, each of which names its parent, or in pi's first format a plain list. Besides messages, an
entry may compact the history or edit an earlier entry. The messages are converted to Anthropic's Messages format.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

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
from onward.agent_logs.parsing import get_tokens, parse_timestamp, read_entries
from onward.agents.detection import Purpose
from onward.json_codec import JsonObject, dig, get_objects, get_str
from onward.launchers.base import LaunchEnv

# These are the words with which pi presents its summaries to the model.
COMPACTION_FRAME = "The conversation history before this point was compacted into the following summary:\n\n{}"
BRANCH_FRAME = "The following is a summary of a branch that this conversation came back from:\n\n{}"

_USER_TEXT_ROLES = ("user", "custom", "hookMessage", "custom_message")


def is_log(path: Path, first_entries: list[JsonObject]) -> bool:
    """Return whether a file is a log of pi, by its header, or by its messages if that line is damaged."""
    if first_entries and first_entries[0].get("type") == "session" and "cwd" in first_entries[0]:
        return True
    return any(entry.get("type") == "message" and dig(entry, "message", "role") for entry in first_entries)


def find_sources(env: LaunchEnv) -> list[LogSource]:
    """Find the logs of pi's sessions."""
    default_directory = env.config_dir("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"
    directory = env.config_dir("PI_CODING_AGENT_SESSION_DIR", str(default_directory))
    return sources_from_files(directory.rglob("*.jsonl"), read_session)


def read_session(path: Path) -> SessionLog:
    """Read a session's log."""
    reader = _EntryReader()
    for line_number, entry in enumerate(read_entries(path)):
        reader.add_entry(get_str(entry, "id") or str(line_number), entry)
    threads = [reader.main_thread]
    if reader.side_thread.calls:
        threads.append(reader.side_thread)
    header = reader.header
    return SessionLog("pi", path, MESSAGES, threads, id=get_str(header, "id"), project=get_str(header, "cwd"))


class _EntryReader:
    """Builds a session's threads from its entries, in order."""

    def __init__(self) -> None:
        self.header: JsonObject = {}
        self.main_thread = LoggedThread(MAIN_THREAD_NAME)
        # These are the calls that pi makes for a summary, or to keep the cache warm.
        self.side_thread = LoggedThread("side", Purpose.SIDE)
        self._tip: MessageNode | None = None
        # By an entry's id, these hold the history's last message before and after it, and the blocks that it added.
        self._tips_before: dict[str, MessageNode | None] = {}
        self._tips_after: dict[str, MessageNode | None] = {"": None}
        self._blocks: dict[str, list[JsonObject]] = {}

    def add_entry(self, entry_id: str, entry: JsonObject) -> None:
        if "parentId" in entry:
            self._tip = self._tips_after.get(get_str(entry, "parentId"), self._tip)
        self._tips_before[entry_id] = self._tip
        self._add_side_call(entry_id, entry)

        entry_type = entry.get("type")
        if entry_type == "session":
            self.header = entry
        elif entry_type == "context_edit":
            self._edit_entry(get_str(entry, "targetId"), entry.get("replacement"))
        elif entry_type == "compaction":
            self._compact(entry)
        elif get_str(entry, "message", "role") == "assistant":
            self._add_reply(entry_id, entry)
        elif message := _convert_user_entry(entry):
            self._add_user_message(entry_id, message)
        self._tips_after[entry_id] = self._tip

    def _add_side_call(self, entry_id: str, entry: JsonObject) -> None:
        usage = _read_usage(entry.get("usage"))
        if not usage.prompt:
            return
        model = get_str(entry, "model")
        if not model and self.main_thread.calls:
            model = self.main_thread.calls[-1].model
        timestamp = entry.get("timestamp")
        call = LoggedCall(f"{timestamp} {entry_id}", parse_timestamp(timestamp), model, None, usage)
        self.side_thread.calls.append(call)

    def _add_reply(self, entry_id: str, entry: JsonObject) -> None:
        """Add a call and its reply. A call that failed leaves no reply, and counts only if it was billed."""
        message = entry["message"]
        usage = _read_usage(message.get("usage"))
        has_failed = message.get("stopReason") in ("error", "aborted")
        if usage.prompt or not has_failed:
            timestamp = entry.get("timestamp")
            model = get_str(message, "model")
            call = LoggedCall(f"{timestamp} {usage}", parse_timestamp(timestamp), model, self._tip, usage)
            self.main_thread.calls.append(call)
        self._blocks[entry_id] = _convert_content(message)
        if not has_failed:
            self._tip = MessageNode(self._tip, make_message("assistant", self._blocks[entry_id]))

    def _add_user_message(self, entry_id: str, message: JsonObject) -> None:
        self._blocks[entry_id] = message["content"]
        tip = self._tip
        if tip and _opens_with_result(tip.item) and _opens_with_result(message):
            # The results of one reply share a message.
            self._tip = MessageNode(tip.parent, make_message("user", tip.item["content"] + message["content"]))
        else:
            self._tip = MessageNode(tip, message)

    def _compact(self, entry: JsonObject) -> None:
        """Replace the history before the first kept entry with pi's summary."""
        first_kept_id = get_str(entry, "firstKeptEntryId") or str(entry.get("firstKeptEntryIndex"))
        last_dropped = self._tips_before.get(first_kept_id, self._tip)
        kept_items = []
        node = self._tip
        while node and not (last_dropped and node.item is last_dropped.item):
            kept_items.append(node.item)
            node = node.parent
        summary = user_text_message(COMPACTION_FRAME.format(get_str(entry, "summary")))
        self._tip = _append_items(MessageNode(None, summary), reversed(kept_items))
        self.main_thread.compactions += 1

    def _edit_entry(self, target_id: str, replacement: object) -> None:
        """Replace the content of an earlier entry, or remove it if `replacement` is None. Earlier calls keep theirs."""
        old_blocks = self._blocks.get(target_id)
        if not old_blocks:
            return
        later_items = []
        node = self._tip
        while node and not any(block is old_blocks[0] for block in node.item["content"]):
            later_items.append(node.item)
            node = node.parent
        if node is None:
            return

        new_blocks = _convert_content(replacement if isinstance(replacement, dict) else {"content": replacement})
        if replacement is not None and old_blocks[0].get("type") == "tool_result":
            new_blocks = [old_blocks[0] | {"content": new_blocks}]
        self._blocks[target_id] = new_blocks

        content = list(node.item["content"])
        start = next(offset for offset, block in enumerate(content) if block is old_blocks[0])
        content[start : start + len(old_blocks)] = new_blocks
        edited = MessageNode(node.parent, node.item | {"content": content}) if content else node.parent
        self._tip = _append_items(edited, reversed(later_items))


def _append_items(tip: MessageNode | None, items: Iterable[JsonObject]) -> MessageNode | None:
    for item in items:
        tip = MessageNode(tip, item)
    return tip


def _opens_with_result(message: JsonObject) -> bool:
    return get_str(message, "content", 0, "type") == "tool_result"


def _convert_user_entry(entry: JsonObject) -> JsonObject | None:
    """Return the user message that pi sends for an entry, or None if it sends nothing."""
    message = entry.get("message")
    role = get_str(message, "role") or get_str(entry, "type")
    if role == "toolResult":
        result = {
            "type": "tool_result",
            "content": _convert_content(message),
            "tool_use_id": get_str(message, "toolCallId"),
            "is_error": bool(dig(message, "isError")),
        }
        return make_message("user", [result])
    if role == "bashExecution" and not dig(message, "excludeFromContext"):
        return user_text_message(f"Ran `{get_str(message, 'command')}`\n```\n{get_str(message, 'output')}\n```")
    if role == "branch_summary":
        return user_text_message(BRANCH_FRAME.format(get_str(entry, "summary")))
    if role in _USER_TEXT_ROLES:
        return make_message("user", _convert_content(message or entry))
    return None


def _convert_content(message: object) -> list[JsonObject]:
    if text := get_str(message, "content"):
        return [text_block(text)]
    return [_convert_block(block) for block in get_objects(message, "content")]


def _convert_block(block: JsonObject) -> JsonObject:
    match block.get("type"):
        case "toolCall":
            return {
                "type": "tool_use",
                "id": block.get("id"),
                "name": block.get("name"),
                "input": block.get("arguments"),
            }
        case "image":
            source = {"type": "base64", "media_type": block.get("mimeType"), "data": block.get("data")}
            return {"type": "image", "source": source}
        case "thinking":
            return {"type": "thinking", "thinking": block.get("thinking"), "signature": block.get("thinkingSignature")}
    return block


def _read_usage(usage: object) -> Usage:
    cache_reads = get_tokens(usage, "cacheRead")
    cache_writes = get_tokens(usage, "cacheWrite")
    return Usage(
        prompt=get_tokens(usage, "input") + cache_reads + cache_writes,
        cached=cache_reads,
        output=get_tokens(usage, "output"),
        written=cache_writes,
        written_long=get_tokens(usage, "cacheWrite1h"),
    )
