"""pi's logs: a tree of entries, or in its first format a list. They are read as Anthropic's messages."""

from __future__ import annotations

from pathlib import Path

from onward.adapters import MESSAGES
from onward.adapters.usage import Usage
from onward.agent_logs.log import (
    LoggedCall,
    LoggedThread,
    LogSource,
    MessageNode,
    SessionLog,
    entries,
    file_sources,
    said,
    seconds,
    tokens,
)
from onward.agents.detection import Purpose
from onward.json_codec import JsonObject, dig, get_list, get_str
from onward.launchers.base import LaunchEnv

SUMMARY = "The conversation history before this point was compacted into the following summary:\n\n{}"
BRANCH = "The following is a summary of a branch that this conversation came back from:\n\n{}"


def is_log(path: Path, first: list[JsonObject]) -> bool:
    """By its header, or by its messages if that line is damaged."""
    has_header = bool(first) and first[0].get("type") == "session" and "cwd" in first[0]
    return has_header or any(each.get("type") == "message" and dig(each, "message", "role") for each in first)


def sources(around: LaunchEnv) -> list[LogSource]:
    usual = around.config_dir("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"
    return file_sources(around.config_dir("PI_CODING_AGENT_SESSION_DIR", str(usual)).rglob("*.jsonl"), read)


def read(path: Path) -> SessionLog:
    thread, side, header, tip = LoggedThread("main"), LoggedThread("side", Purpose.SIDE), None, None
    blocks: dict[str, list[JsonObject]] = {}  # of each entry
    before: dict[str, MessageNode | None] = {}
    after: dict[str, MessageNode | None] = {"": None}
    for number, entry in enumerate(entries(path)):
        name = get_str(entry, "id") or str(number)
        before[name] = tip = after.get(get_str(entry, "parentId"), tip) if "parentId" in entry else tip
        message, at = entry.get("message"), seconds(entry.get("timestamp"))
        if (usage := _usage(entry.get("usage"))).prompt:  # of a summary, or of keeping the cache warm
            model = get_str(entry, "model") or (thread.calls[-1].model if thread.calls else "")
            side.calls.append(LoggedCall(f"{entry.get('timestamp')} {name}", at, model, None, usage))
        if entry.get("type") == "session":
            header = entry
        elif entry.get("type") == "context_edit":
            tip = _edited(tip, blocks, get_str(entry, "targetId"), entry.get("replacement"))
        elif entry.get("type") == "compaction":
            first_kept = get_str(entry, "firstKeptEntryId") or str(entry.get("firstKeptEntryIndex"))
            tip = _compacted(tip, before.get(first_kept, tip), get_str(entry, "summary"))
            thread.compactions += 1
        elif get_str(message, "role") == "assistant":
            usage, has_failed = _usage(dig(message, "usage")), dig(message, "stopReason") in ("error", "aborted")
            if usage.prompt or not has_failed:
                id = f"{entry.get('timestamp')} {usage}"
                thread.calls.append(LoggedCall(id, at, get_str(message, "model"), tip, usage))
            blocks[name] = _blocks(message)
            tip = tip if has_failed else MessageNode(tip, {"role": "assistant", "content": blocks[name]})
        elif item := _item(entry, message):
            tip, blocks[name] = _added(tip, item), item["content"]
        after[name] = tip
    threads = [thread, side] if side.calls else [thread]
    return SessionLog("pi", path, MESSAGES, threads, id=get_str(header, "id"), project=get_str(header, "cwd"))


def _edited(
    tip: MessageNode | None, blocks: dict[str, list[JsonObject]], target: str, replacement: object
) -> MessageNode | None:
    """The history with one earlier entry's content replaced, or with None left out."""
    old, later, node = blocks.get(target), [], tip
    while old and node and not any(each is old[0] for each in node.item["content"]):
        later.append(node.item)
        node = node.parent
    if not (old and node):
        return tip
    new = _blocks(replacement if isinstance(replacement, dict) else {"content": replacement})
    if replacement is not None and old[0].get("type") == "tool_result":
        new = [old[0] | {"content": new}]
    start = next(number for number, each in enumerate(node.item["content"]) if each is old[0])
    content, blocks[target] = [*node.item["content"][:start], *new, *node.item["content"][start + len(old) :]], new
    node = MessageNode(node.parent, node.item | {"content": content}) if content else node.parent
    for item in reversed(later):
        node = MessageNode(node, item)
    return node


def _added(tip: MessageNode | None, item: JsonObject) -> MessageNode:
    """The results of one reply share a message."""
    if tip and all(get_str(each, "content", 0, "type") == "tool_result" for each in (tip.item, item)):
        return MessageNode(tip.parent, {"role": "user", "content": tip.item["content"] + item["content"]})
    return MessageNode(tip, item)


def _compacted(tip: MessageNode | None, last_dropped: MessageNode | None, summary: str) -> MessageNode:
    kept = []
    while tip and not (last_dropped and tip.item is last_dropped.item):
        kept.append(tip.item)
        tip = tip.parent
    node = MessageNode(None, said(SUMMARY.format(summary)))
    for item in reversed(kept):
        node = MessageNode(node, item)
    return node


def _item(entry: JsonObject, message: object) -> JsonObject | None:
    role = get_str(message, "role") or get_str(entry, "type")
    if role == "toolResult":
        result = {"tool_use_id": get_str(message, "toolCallId"), "is_error": bool(dig(message, "isError"))}
        return {"role": "user", "content": [{"type": "tool_result", "content": _blocks(message), **result}]}
    if role == "bashExecution" and not dig(message, "excludeFromContext"):
        return said(f"Ran `{get_str(message, 'command')}`\n```\n{get_str(message, 'output')}\n```")
    if role == "branch_summary":
        return said(BRANCH.format(get_str(entry, "summary")))
    is_text = role in ("user", "custom", "hookMessage", "custom_message")
    return {"role": "user", "content": _blocks(message or entry)} if is_text else None


def _blocks(message: object) -> list[JsonObject]:
    if text := get_str(message, "content"):
        return [{"type": "text", "text": text}]
    return [_block(block) for block in get_list(message, "content") if isinstance(block, dict)]


def _block(block: JsonObject) -> JsonObject:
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


def _usage(usage: object) -> Usage:
    read, written = tokens(usage, "cacheRead"), tokens(usage, "cacheWrite")
    prompt = tokens(usage, "input") + read + written
    return Usage(prompt, read, tokens(usage, "output"), written, tokens(usage, "cacheWrite1h"))
