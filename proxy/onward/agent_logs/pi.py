"""pi's logs: a tree of entries, or in its first format a list. They are read as Anthropic's messages."""

from __future__ import annotations

from pathlib import Path

from onward.agent_logs.log import (
    Log,
    LoggedCall,
    LoggedThread,
    Node,
    Source,
    entries,
    file_sources,
    said,
    seconds,
    tokens,
)
from onward.agents.recognition import Purpose
from onward.dialects import MESSAGES
from onward.dialects.usage import Usage
from onward.dialects.values import dig, listed, string
from onward.dialects.wire import Json
from onward.launch.launcher import Surroundings

SUMMARY = "The conversation history before this point was compacted into the following summary:\n\n{}"
BRANCH = "The following is a summary of a branch that this conversation came back from:\n\n{}"


def is_log(path: Path, first: list[Json]) -> bool:
    """By its header, or by its messages if that line is damaged."""
    has_header = bool(first) and first[0].get("type") == "session" and "cwd" in first[0]
    return has_header or any(each.get("type") == "message" and dig(each, "message", "role") for each in first)


def sources(around: Surroundings) -> list[Source]:
    usual = around.folder("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"
    return file_sources(around.folder("PI_CODING_AGENT_SESSION_DIR", str(usual)).rglob("*.jsonl"), read)


def read(path: Path) -> Log:
    thread, side, header, tip = LoggedThread("main"), LoggedThread("side", Purpose.SIDE), None, None
    blocks: dict[str, list[Json]] = {}  # of each entry
    before: dict[str, Node | None] = {}
    after: dict[str, Node | None] = {"": None}
    for number, entry in enumerate(entries(path)):
        name = string(entry, "id") or str(number)
        before[name] = tip = after.get(string(entry, "parentId"), tip) if "parentId" in entry else tip
        message, at = entry.get("message"), seconds(entry.get("timestamp"))
        if (usage := _usage(entry.get("usage"))).prompt:  # of a summary, or of keeping the cache warm
            model = string(entry, "model") or (thread.calls[-1].model if thread.calls else "")
            side.calls.append(LoggedCall(f"{entry.get('timestamp')} {name}", at, model, None, usage))
        if entry.get("type") == "session":
            header = entry
        elif entry.get("type") == "context_edit":
            tip = _edited(tip, blocks, string(entry, "targetId"), entry.get("replacement"))
        elif entry.get("type") == "compaction":
            first_kept = string(entry, "firstKeptEntryId") or str(entry.get("firstKeptEntryIndex"))
            tip = _compacted(tip, before.get(first_kept, tip), string(entry, "summary"))
            thread.compactions += 1
        elif string(message, "role") == "assistant":
            usage, has_failed = _usage(dig(message, "usage")), dig(message, "stopReason") in ("error", "aborted")
            if usage.prompt or not has_failed:
                id = f"{entry.get('timestamp')} {usage}"
                thread.calls.append(LoggedCall(id, at, string(message, "model"), tip, usage))
            blocks[name] = _blocks(message)
            tip = tip if has_failed else Node(tip, {"role": "assistant", "content": blocks[name]})
        elif item := _item(entry, message):
            tip, blocks[name] = _added(tip, item), item["content"]
        after[name] = tip
    threads = [thread, side] if side.calls else [thread]
    return Log("pi", path, MESSAGES, threads, id=string(header, "id"), project=string(header, "cwd"))


def _edited(tip: Node | None, blocks: dict[str, list[Json]], target: str, replacement: object) -> Node | None:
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
    node = Node(node.parent, node.item | {"content": content}) if content else node.parent
    for item in reversed(later):
        node = Node(node, item)
    return node


def _added(tip: Node | None, item: Json) -> Node:
    """The results of one reply share a message."""
    if tip and all(string(each, "content", 0, "type") == "tool_result" for each in (tip.item, item)):
        return Node(tip.parent, {"role": "user", "content": tip.item["content"] + item["content"]})
    return Node(tip, item)


def _compacted(tip: Node | None, last_dropped: Node | None, summary: str) -> Node:
    kept = []
    while tip and not (last_dropped and tip.item is last_dropped.item):
        kept.append(tip.item)
        tip = tip.parent
    node = Node(None, said(SUMMARY.format(summary)))
    for item in reversed(kept):
        node = Node(node, item)
    return node


def _item(entry: Json, message: object) -> Json | None:
    role = string(message, "role") or string(entry, "type")
    if role == "toolResult":
        result = {"tool_use_id": string(message, "toolCallId"), "is_error": bool(dig(message, "isError"))}
        return {"role": "user", "content": [{"type": "tool_result", "content": _blocks(message), **result}]}
    if role == "bashExecution" and not dig(message, "excludeFromContext"):
        return said(f"Ran `{string(message, 'command')}`\n```\n{string(message, 'output')}\n```")
    if role == "branch_summary":
        return said(BRANCH.format(string(entry, "summary")))
    is_text = role in ("user", "custom", "hookMessage", "custom_message")
    return {"role": "user", "content": _blocks(message or entry)} if is_text else None


def _blocks(message: object) -> list[Json]:
    if text := string(message, "content"):
        return [{"type": "text", "text": text}]
    return [_block(block) for block in listed(message, "content") if isinstance(block, dict)]


def _block(block: Json) -> Json:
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
