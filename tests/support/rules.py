"""The strictest ordering rules of any provider, for each wire format."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tests.support import signatures
from tests.support.wire import Json, messages_of, output_cap, parts_of

MAX_CACHE_MARKS = 4
AFTER_REASONING = "_after_"  # joins an item's id to that of the reasoning item which it was issued with

_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_TEXTS = ("text", "input_text", "output_text")

Faults = Iterator[tuple[str, str]]  # the rule, and what broke it


@dataclass(frozen=True)
class OrderingRules:
    """Which rules hold. Switch one off for a client whose own history breaks it."""

    pairing: bool = True  # each call is answered (once and at once, except on Responses), and each result has its call
    unique_ids: bool = True
    alternation: bool = True  # starts with the user, no role twice in a row, does not end with the assistant
    system_first: bool = True
    arguments: bool = True  # are JSON
    no_empty_text: bool = True
    reasoning: bool = True  # Responses: a reasoning item is intact and stays with the item after it
    signatures: bool = True  # Messages: thinking is valid only behind the prefix that it was written after
    cache_marks: bool = True
    parameters: bool = True
    no_user_after_result: bool = False  # Mistral's templates. Off, as nearly every agent breaks it.

    def violation(self, api: str, body: Json) -> str | None:
        """The first fault of a request, if it has one."""
        return next((fault for rule, fault in _faults(api, body) if getattr(self, rule)), None)


@dataclass
class _Turn:
    """What one party says before another speaks."""

    index: int
    role: str
    calls: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)


def _faults(api: str, body: Json) -> Faults:
    if api == "gemini":
        yield from (("pairing", fault) for fault in gemini_faults(body["contents"]))
        return
    if api == "ollama":
        yield from _ollama(body["messages"])
        return
    if api == "converse":
        yield from _converse(body)
        return
    read, check = {
        "chat": (_chat_turns, _chat),
        "responses": (_responses_turns, _responses),
        "messages": (_messages_turns, _messages),
    }[api]
    messages = messages_of(body)
    yield from _parameters(api, body)
    if not (body.get("previous_response_id") or body.get("conversation")):  # else the rest is on the server
        turns = read(messages)
        yield from (_pairing_by_id if api == "responses" else _pairing)(turns)
        yield from _order(turns, api)
    yield from _empty_text(messages)
    yield from check(body)


def _ollama(messages: list[Json]) -> Faults:
    """Ollama checks only the types. A template needs the roles in order, and a model needs a result for each call."""
    unanswered = 0
    for index, message in enumerate(messages):
        calls = message.get("tool_calls", [])
        if not all(isinstance(text, str) for text in [message.get("content", ""), *message.get("images", [])]):
            yield "parameters", f"[{index}]: the content or an image is not a string"
        if not all(isinstance(call["function"]["arguments"], dict) for call in calls):
            yield "arguments", f"[{index}]: the arguments are not an object"
        if unanswered and message["role"] != "tool":
            yield "pairing", f"[{index}]: a call lacks its result"
        unanswered = max(unanswered - 1, 0) if message["role"] == "tool" else len(calls)
    if unanswered:
        yield "pairing", "a call lacks its result"
    yield from _order([_Turn(index, message["role"]) for index, message in enumerate(messages)], "ollama")


def converse_as_messages(body: Json) -> Json:
    """What Bedrock makes of a request for Claude, as far as the rules and the signatures look."""

    def convert(blocks: list[Json]) -> list[Json]:
        converted: list[Json] = []
        for block in blocks:
            [(kind, value)] = block.items()
            if kind == "toolUse" and "type" not in value:
                converted.append({"type": "tool_use", "id": value["toolUseId"], "input": value["input"]})
            elif kind == "toolResult" and "type" not in value:
                content = convert(value["content"])
                converted.append({"type": "tool_result", "tool_use_id": value["toolUseId"], "content": content})
            elif kind == "reasoningContent" and "signature" in (reasoning := value.get("reasoningText", {})):
                converted.append(
                    {"type": "thinking", "thinking": reasoning["text"], "signature": reasoning["signature"]}
                )
            elif kind != "cachePoint":
                converted.append({"type": kind, kind: value})
        return converted

    return {
        "system": convert(body.get("system") or []),
        "tools": convert((body.get("toolConfig") or {}).get("tools", [])),
        "messages": [message | {"content": convert(message["content"])} for message in body["messages"]],
        "max_tokens": output_cap(body) or 1 << 20,
        "thinking": body.get("additionalModelRequestFields", {}).get("thinking"),
    }


@functools.cache
def _converse_shape() -> Any:
    import botocore.session

    return botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def _converse(body: Json) -> Faults:
    """botocore's own check of the shape, the limits that its service model documents, and Claude's rules."""
    from botocore.validate import ParamValidator

    report = ParamValidator().validate({"modelId": "m"} | body, _converse_shape())
    if report.has_errors():
        yield "parameters", report.generate_report()
        return
    yield from _faults("messages", converse_as_messages(body))
    tools = body.get("toolConfig", {}).get("tools", [])
    contents = [message["content"] for message in body["messages"]]
    if (
        sum("cachePoint" in block for each in [tools, body.get("system", []), *contents] for block in each)
        > MAX_CACHE_MARKS
    ):
        yield "cache_marks", "too many cache points"
    for index, content in enumerate(contents):
        kinds = [kind for block in content for kind in block]
        if kinds.count("image") > 20 or kinds.count("document") > 5:
            yield "parameters", f"[{index}]: too many images or documents"
        if "document" in kinds and "text" not in kinds:
            yield "parameters", f"[{index}]: a document needs a text block"
        if {"toolUse", "toolResult"} & set(kinds) and not tools:
            yield "parameters", "toolConfig must be defined when using toolUse and toolResult content blocks"
        for before, kind in zip([None, *kinds], kinds, strict=False):
            if kind == "cachePoint" and before in (None, "cachePoint", "reasoningContent"):
                yield "cache_marks", f"[{index}]: there is nothing to cache"


def gemini_faults(contents: list[Json], unique_ids: bool = True) -> Iterator[str]:
    if [content["role"] for content in contents] != ["user", "model"] * (len(contents) // 2) + ["user"]:
        yield "the roles do not alternate"
    if not all(content["parts"] for content in contents):
        yield "a message has no parts"

    def of(content: Json, kind: str) -> list[Json]:
        return [part[kind] for part in content["parts"] if kind in part]

    turn = max(n for n, each in enumerate(contents) if n == 0 or (n % 2 == 0 and not of(each, "functionResponse")))
    for number, (asked, answered) in enumerate(zip([{"parts": []}, *contents[1::2]], contents[::2], strict=False)):
        calls = of(asked, "functionCall")
        results = of(answered, "functionResponse")
        if not unique_ids:
            results = [*{each.get("id", n): each for n, each in enumerate(results)}.values()]
        if sorted(call["name"] for call in calls) != sorted(result["name"] for result in results):
            yield "the calls and their responses differ"
        if not all(
            isinstance(result["response"], dict) and not of({"parts": []} | result, "text") for result in results
        ):
            yield "a response is not an object"
        if (
            calls
            and 2 * number > turn
            and "thoughtSignature" not in next(p for p in asked["parts"] if "functionCall" in p)
        ):
            yield "a call lacks its signature"


def _chat_turns(messages: list[Json]) -> list[_Turn]:
    return [
        _Turn(
            index,
            "system" if message["role"] == "developer" else message["role"],
            [call["id"] for call in message.get("tool_calls") or ()],
            [message["tool_call_id"]] if message["role"] == "tool" else [],
        )
        for index, message in enumerate(messages)
    ]


def _responses_turns(items: list[Json]) -> list[_Turn]:
    turns: list[_Turn] = []
    for index, item in enumerate(items):
        kind = item.get("type", "message")
        role = item.get("role")
        if kind in _OUTPUTS:
            turns.append(_Turn(index, "tool", results=[item["call_id"]]))
        elif kind in (*_CALLS, "reasoning") or (kind, role) == ("message", "assistant"):
            if not turns or turns[-1].role != "assistant":
                turns.append(_Turn(index, "assistant"))
            if kind in _CALLS:
                turns[-1].calls.append(item["call_id"])
        elif kind == "message":
            turns.append(_Turn(index, "system" if role == "developer" else item["role"]))
    return turns


def _messages_turns(messages: list[Json]) -> list[_Turn]:
    def ids(message: Json, kind: str, key: str) -> list[str]:
        return [block[key] for block in parts_of(message["content"]) if block["type"] == kind]

    return [
        _Turn(index, message["role"], ids(message, "tool_use", "id"), ids(message, "tool_result", "tool_use_id"))
        for index, message in enumerate(messages)
    ]


def _pairing(turns: list[_Turn]) -> Faults:
    waiting: list[str] = []
    used: set[str] = set()
    for turn in turns:
        for call_id in turn.results:
            if call_id in waiting:
                waiting.remove(call_id)
            else:
                yield "pairing", f"[{turn.index}]: the result {call_id} answers no preceding call"
        if turn.role == "tool":
            continue
        if waiting:
            yield "pairing", f"[{turn.index}]: the calls {waiting} have no result"
        waiting = list(turn.calls)
        for call_id in turn.calls:
            if call_id in used:
                yield "unique_ids", f"[{turn.index}]: the call id {call_id} is used twice"
            used.add(call_id)
    if waiting:
        yield "pairing", f"the last calls, {waiting}, have no result"


def _pairing_by_id(turns: list[_Turn]) -> Faults:
    """On Responses a call may have several outputs, and late ones."""
    called: set[str] = set()
    for turn in turns:
        for call_id in set(turn.results) - called:
            yield "pairing", f"[{turn.index}]: the result {call_id} answers no preceding call"
        for call_id in turn.calls:
            if call_id in called:
                yield "unique_ids", f"[{turn.index}]: the call id {call_id} is used twice"
            called.add(call_id)
    if waiting := called - {call_id for turn in turns for call_id in turn.results}:
        yield "pairing", f"the calls {sorted(waiting)} have no result"


def _order(turns: list[_Turn], api: str) -> Faults:
    previous = None
    for turn in turns:
        if turn.role == "system":
            if previous or api == "messages":
                yield "system_first", f"[{turn.index}]: a system message is allowed only at the start"
            continue
        if previous is None and turn.role != "user":
            yield "alternation", f"[{turn.index}]: the first message must be the user's"
        remark_then_call = api == "chat" and turn.calls
        if turn.role == previous != "tool" and not remark_then_call:
            yield "alternation", f"[{turn.index}]: two {turn.role} messages in a row"
        if (previous, turn.role) == ("tool", "user"):
            yield "no_user_after_result", f"[{turn.index}]: a user message follows a tool result"
        previous = turn.role
    if previous in (None, "assistant"):
        yield "alternation", "the last message must be the user's or a tool result"


def _empty_text(messages: list[Json]) -> Faults:
    for index, message in enumerate(messages):
        content = message.get("content")
        if message.get("role") in (None, "tool") or message.get("type", "message") != "message":
            continue
        if not content and message.get("tool_calls"):
            continue
        parts = parts_of(content)
        nested = [inner for part in parts if isinstance(part.get("content"), list) for inner in part["content"]]
        if not parts or any(part.get("type") in _TEXTS and not part["text"].strip() for part in parts + nested):
            yield "no_empty_text", f"[{index}]: text content must not be empty"


def _parameters(api: str, body: Json) -> Faults:
    if body.get("stream_options") and (api == "messages" or not body.get("stream")):
        yield "parameters", "stream_options is not allowed here"
    if api == "chat" and not body.get("tools") and body.keys() & {"tool_choice", "parallel_tool_calls"}:
        yield "parameters", "tool_choice and parallel_tool_calls are allowed only with tools"
    if api == "messages" and output_cap(body) <= (body.get("thinking") or {}).get("budget_tokens", 0):
        yield "parameters", "max_tokens is required, and must be greater than thinking.budget_tokens"


def _arguments(index: int, arguments: str) -> Faults:
    try:
        json.loads(arguments)
    except ValueError:
        yield "arguments", f"[{index}]: the arguments of a call are not valid JSON"


def _chat(body: Json) -> Faults:
    for index, message in enumerate(body["messages"]):
        for call in message.get("tool_calls") or ():
            if "function" in call:
                yield from _arguments(index, call["function"]["arguments"])


def _responses(body: Json) -> Faults:
    items = messages_of(body)
    for index, (before, item, after) in enumerate(zip([{}, *items], items, [*items[1:], {}], strict=False)):
        kind = item.get("type")
        if kind == "function_call":
            yield from _arguments(index, item["arguments"])
        needed = (item.get("id") or "").partition(AFTER_REASONING)[2]
        if needed and (before.get("type") != "reasoning" or before.get("id") not in (None, needed)):
            yield "reasoning", f"[{index}]: item {item['id']} was provided without its required reasoning item"
        if kind != "reasoning":
            continue
        if after.get("type") not in _CALLS and after.get("role") != "assistant":
            yield "reasoning", f"[{index}]: a reasoning item was provided without its required following item"
        if item.get("id") and item.get("encrypted_content") not in (None, signatures.encrypted(item["id"])):
            yield "reasoning", f"[{index}]: the encrypted content could not be verified"


def _messages(body: Json) -> Faults:
    if (marks := cache_marks(body)) > MAX_CACHE_MARKS:
        yield "cache_marks", f"A maximum of {MAX_CACHE_MARKS} blocks with cache_control may be provided. Found {marks}."
    prefix = signatures.opening(body)
    for index, message in enumerate(body["messages"]):
        blocks = parts_of(message["content"])
        is_result = [block["type"] == "tool_result" for block in blocks]
        if is_result != sorted(is_result, reverse=True):
            yield "pairing", f"[{index}]: tool_result blocks must come first in their message"
        for block in blocks:
            if block["type"] == "tool_use" and not isinstance(block["input"], dict):
                yield "arguments", f"[{index}]: the input of a tool_use must be an object"
            if block["type"] != "thinking":
                continue
            if "cache_control" in block:
                yield "cache_marks", f"[{index}]: a thinking block cannot carry cache_control"
            if block["signature"] != signatures.signature(prefix, block["thinking"]):
                yield "signatures", f"[{index}]: Invalid `signature` in `thinking` block. It is bound to its prefix."
        prefix = signatures.extend(prefix, message)


def cache_marks(node: Any) -> int:
    if isinstance(node, dict):
        return bool(node.get("cache_control")) + cache_marks(list(node.values()))
    return sum(map(cache_marks, node)) if isinstance(node, list) else 0
