"""Turns what Onward's log readers return into a recording.

A log is a tree that may have rewinds, compactions by the agent, tool calls that were never answered and messages in any
API's format. A recording is one valid Chat Completions conversation. Sub-agents and images are left out.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from onward.adapters.request import parse_body
from onward.agent_logs.log import LoggedCall, LoggedThread, MessageNode, SessionLog
from onward.agents import ProfileRegistry
from onward.analysis.provenance.history import classify_history
from onward.analysis.provenance.model import Authorship
from onward.core.clients.identification import fingerprint_request
from onward.errors import BadRequest, UnknownRequestShape
from onward.history.history import History
from onward.history.message import Message, PartKind, Role
from onward.json_codec import JsonObject, get_objects, get_str, iter_strings, try_decode_strict
from scoring.fitting import fit_timeline
from scoring.messages import tool_calls
from scoring.needs import remove_harness_notes
from scoring.recording import Recording

# The readers keep what each call sent, so the reply to the last call is not known.
LAST_REPLY = "Done."

# Claude Code, Codex and pi open their own summaries with these words.
_SUMMARY_OPENINGS = (
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    "The conversation history before this point was compacted",
)
# An agent's harness wrote a text that opens with these words, or with a tag such as `<environment_context>`. The rule
# is separate from Onward's own, or a message that Onward took for the harness's would never count as lost.
_HARNESS_OPENINGS = (
    *_SUMMARY_OPENINGS,
    "[Request interrupted",
    "Base directory for this skill:",
    "Caveat: The messages below",
    "Continue from where you left off.",
    "# AGENTS.md",
    "Ran `",
)
_HARNESS_TAG = re.compile(r"<[a-z]+[-_ ][a-z_ -]+>")
_REASONING_KINDS = (PartKind.REASONING, PartKind.SIGNED_REASONING)


@dataclass(slots=True)
class _Item:
    """One message of a log, in its own API's format.

    Attributes:
        body: The message.
        call: The call whose reply begins with this message, if there is one before the agent's first compaction.
    """

    body: JsonObject
    call: LoggedCall | None = None


@dataclass(slots=True)
class _Step:
    """One reply, and what was sent after it until the next reply. The first step has no reply.

    Attributes:
        call: The call that produced the reply, if the timed replay is to make it.
        reply: The messages of the reply. The Responses API has one for each text and each tool call.
        signature_length: The size of the signatures on the reply's reasoning.
        results: The text of each tool result, by the id of its tool call.
        inputs: The other messages, each with whether a person wrote it.
    """

    call: LoggedCall | None = None
    reply: list[Message] = field(default_factory=list)
    signature_length: int = 0
    results: dict[str | None, str] = field(default_factory=dict)
    inputs: list[tuple[JsonObject, bool]] = field(default_factory=list)


def convert_log(name: str, log: SessionLog, session_window: int | None) -> Recording:
    """Return the recording of a log's main thread. Raises ValueError if the log has nothing to replay."""
    if not log.threads or not any(call.history for call in log.threads[0].calls):
        raise ValueError("it has no call to a model outside of sub-agents")
    first_body = try_decode_strict(log.first_body) or {}
    messages = _read_system_prompt(first_body)
    user_indices = []
    calls_by_index = {}
    for step in _group_steps(log, _join_branches(log.threads[0])):
        if reply := _render_reply(step):
            if step.call and messages and messages[-1]["role"] != "assistant":
                calls_by_index[len(messages)] = step.call
            messages += reply
        for message, is_from_person in step.inputs:
            if is_from_person:
                user_indices.append(len(messages))
            messages.append(message)

    recording = Recording(name, messages, _read_tools(first_body) or _infer_tools(messages), user_indices)
    return replace(recording, timeline=fit_timeline(recording, log, calls_by_index, session_window))


def _join_branches(thread: LoggedThread) -> list[_Item]:
    """Return a thread's history as it would have been without rewinds, and if the agent had never compacted it."""
    calls = [call for call in thread.calls if call.history]
    stretches = [calls]
    if thread.compactions:
        stretches = [list(group) for _, group in groupby(calls, key=lambda call: _path_to(call.history)[0])]

    first_branch = _longest_branch(stretches[0])
    calls_by_last_node = {call.history: call for call in stretches[0]}
    items = [_Item(node.item, calls_by_last_node.get(node.parent)) for node in first_branch]
    last_call: LoggedCall | None = calls_by_last_node[first_branch[-1]]
    for stretch in stretches[1:]:
        known_bodies = [item.body for item in items]
        opening_length = len(_path_to(stretch[0].history))
        for node in _longest_branch(stretch):
            is_carried_over = node.depth < opening_length and (node.item in known_bodies or _is_summary(node.item))
            if not is_carried_over:
                items.append(_Item(node.item))
        last_call = None
    return [*items, _Item({"role": "assistant", "content": LAST_REPLY}, last_call)]


def _longest_branch(calls: Sequence[LoggedCall]) -> list[MessageNode]:
    """Return the longest history that any of the calls sent, or of several the latest."""
    return _path_to(max((call.history for call in reversed(calls) if call.history), key=lambda node: node.depth))


def _path_to(node: MessageNode | None) -> list[MessageNode]:
    path = []
    while node:
        path.append(node)
        node = node.parent
    return path[::-1]


def _is_summary(body: JsonObject) -> bool:
    return any(text.startswith(_SUMMARY_OPENINGS) for text in iter_strings(body))


def _group_steps(log: SessionLog, items: Sequence[_Item]) -> list[_Step]:
    parsed = list(_parse_items(log, items))
    messages = [message for _, message in parsed]
    saved_authors = _classify_saved_messages(log, messages) if log.first_body else None
    steps = [_Step()]
    for position, (item, message) in enumerate(parsed):
        step = steps[-1]
        if message.role is Role.ASSISTANT:
            if not step.reply or step.results or step.inputs:
                step = _Step(item.call)
                steps.append(step)
            step.reply.append(message)
            step.signature_length += sum(
                len(get_str(block, "signature")) for block in get_objects(item.body, "content")
            )
            continue

        for result in message.parts_of(PartKind.TOOL_RESULT):
            step.results[result.call_id] = message.result_text(result.call_id)
        texts = [part.text for part in message.parts_of(PartKind.TEXT) if part.call_id is None and part.text]
        if not texts:
            continue
        if message.role is Role.SYSTEM:
            step.inputs.append(({"role": get_str(item.body, "role") or "system", "content": message.text}, False))
        elif saved_authors is not None:
            blocks = [{"type": "text", "text": text} for text in texts]
            content = blocks if len(blocks) > 1 else texts[0]
            step.inputs.append(({"role": "user", "content": content}, saved_authors[position]))
        else:  # An agent puts its own notes and the user's text into separate blocks of one message.
            step.inputs += [({"role": "user", "content": text}, _is_from_person(text)) for text in texts]
    return steps


def _parse_items(log: SessionLog, items: Sequence[_Item]) -> Iterator[tuple[_Item, Message]]:
    """Yield each item that the log's adapter understands. Halves of surrogate pairs become question marks."""
    for item in items:
        try:
            encoded = json.dumps(item.body, ensure_ascii=False).encode(errors="replace")
            yield item, log.adapter.read_message(encoded, len)
        except (BadRequest, UnknownRequestShape, RecursionError):
            continue


def _is_from_person(text: str) -> bool:
    text = remove_harness_notes(text).strip()
    return bool(text) and not text.startswith(_HARNESS_OPENINGS) and not _HARNESS_TAG.match(text)


def _classify_saved_messages(log: SessionLog, messages: Sequence[Message]) -> list[bool]:
    """Return whether a person wrote each message of a saved conversation.

    Any agent may have written such a file, and some send a command's output as a user message. So this one case relies
    on Onward's own classification.
    """
    request = parse_body(log.adapter, log.first_body, len)
    profile = ProfileRegistry({}).detect(fingerprint_request(request))
    history = History().extended(0, messages)
    provenances = classify_history(history, profile, offers_tools=bool(request.tool_names))
    authors = [provenance.authorship >= Authorship.ASIDE for provenance in provenances]
    return [False] * len(history.system_messages) + authors


def _render_reply(step: _Step) -> list[JsonObject]:
    """Return a step's reply and its tool results, without any tool call or result that lacks its counterpart."""
    parts = [part for message in step.reply for part in message.parts]
    calls = {part.call_id: part for part in parts if part.is_client_tool_call and part.call_id in step.results}
    text = "\n".join(message.text for message in step.reply if message.text)
    if not text and not calls:
        return []

    reply: JsonObject = {"role": "assistant", "content": text or None}
    if reasoning := "\n".join(part.text for part in parts if part.kind in _REASONING_KINDS and part.text):
        reply["reasoning_content"] = reasoning
    elif step.signature_length:
        reply["signature_length"] = step.signature_length
    if calls:
        reply["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": _as_object(call.text)}}
            for call_id, call in calls.items()
        ]
    results = [
        {"role": "tool", "tool_call_id": call_id, "content": result}
        for call_id, result in step.results.items()
        if call_id in calls
    ]
    return [reply, *results]


def _as_object(arguments: str) -> str:
    """Return a tool call's arguments as a JSON object. Some tools, such as Codex's `apply_patch`, take free text."""
    if isinstance(try_decode_strict(arguments), dict):
        return arguments
    return json.dumps({"input": arguments})


def _read_system_prompt(body: JsonObject) -> list[JsonObject]:
    """Return a saved request's system prompt as a message, if its API has a separate field for the prompt."""
    prompt = body.get("system") or body.get("instructions")
    if not isinstance(prompt, str):
        prompt = "\n".join(get_str(block, "text") for block in get_objects(prompt))
    return [{"role": "system", "content": prompt}] if prompt else []


def _read_tools(body: JsonObject) -> list[JsonObject]:
    """Return a saved request's tool definitions, if they are in OpenAI's or Anthropic's format."""
    tools = []
    for tool in get_objects(body, "tools"):
        definition = tool.get("function", tool)
        if name := get_str(definition, "name"):
            parameters = definition.get("parameters") or definition.get("input_schema") or {}
            function = {"name": name, "description": get_str(definition, "description"), "parameters": parameters}
            tools.append({"type": "function", "function": function})
    return tools


def _infer_tools(messages: Sequence[JsonObject]) -> list[JsonObject]:
    """Return a minimal definition of each tool that was called, since no agent's log has the real ones."""
    properties_by_tool: dict[str, JsonObject] = {}
    for message in messages:
        for call in tool_calls(message):
            properties = properties_by_tool.setdefault(call["function"]["name"], {})
            for name, value in json.loads(call["function"]["arguments"]).items():
                properties.setdefault(name, _infer_schema(value))
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}
        for name, properties in properties_by_tool.items()
    ]


def _infer_schema(value: object) -> JsonObject:
    match value:
        case bool():
            return {"type": "boolean"}
        case int() | float():
            return {"type": "number"}
        case list():
            return {"type": "array", "items": {}}
        case dict():
            return {"type": "object"}
    return {"type": "string"}
