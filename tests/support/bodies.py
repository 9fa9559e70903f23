"""The bodies that each API answers with: whole, as stream events, and as errors."""

from __future__ import annotations

import json
from collections.abc import Iterator

from tests.support.reply import Reply
from tests.support.wire import Json, text_of, text_tokens


def whole(api: str, request: Json, reply: Reply, prompt: int) -> Json:
    """The answer to a request that does not stream. `prompt` is its size in tokens."""
    build = {"chat": _completion, "responses": _response, "messages": _message}[api]
    return build(request["model"], reply, prompt, text_tokens(text_of(reply.chat_message())))


def events(api: str, request: Json, reply: Reply, prompt: int) -> list[bytes]:
    """The same answer as server-sent events."""
    return streamed(api, request, whole(api, request, reply, prompt))


def streamed(api: str, request: Json, answer: Json) -> list[bytes]:
    """Split a whole answer into server-sent events."""
    if api == "chat":
        chunks = _chunks(answer, bool((request.get("stream_options") or {}).get("include_usage")))
        return [*(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks), b"data: [DONE]\n\n"]
    if api == "responses":
        return _numbered(_response_events(answer))
    return [_named(event) for event in _message_events(answer)]


def error(api: str, message: str, code: str | None = None, kind: str = "invalid_request_error") -> Json:
    if api == "messages":
        return {"type": "error", "error": {"type": kind, "message": message}}
    param = "messages" if api == "chat" else "input"
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def overflow(api: str, window: int, prompt: int, cap: int) -> Json:
    if api == "responses":
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
    elif api == "messages" and prompt > window:
        message = f"prompt is too long: {prompt} tokens > {window} maximum"
    elif api == "messages":
        message = (
            f"input length and `max_tokens` exceed context limit: {prompt} + {cap} > {window}, "
            "decrease input length or `max_tokens` and try again"
        )
    else:
        asked = f"you requested {prompt + cap} tokens ({prompt} in the messages, {cap} in the completion)"
        cause = asked if cap else f"your messages resulted in {prompt} tokens"
        message = f"This model's maximum context length is {window} tokens. However, {cause}."
    return error(api, message, "context_length_exceeded")


def failed_response_events(model: str, fault: Json) -> list[bytes]:
    """A Responses stream that opens normally and then fails with `fault`, an `error` body."""
    response = _response(model, Reply(id="failed"), 0, 0) | {"output": [], "usage": None}
    failed = response | {"status": "failed", "error": {key: fault["error"][key] for key in ("code", "message")}}
    ending = [{"type": "error", **fault}, {"type": "response.failed", "response": failed}]
    return _numbered(iter([*_response_opening(response), *ending]))


def _named(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _numbered(stream: Iterator[Json]) -> list[bytes]:
    return [_named(event | {"sequence_number": number}) for number, event in enumerate(stream)]


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _completion(model: str, reply: Reply, prompt: int, written: int) -> Json:
    finish = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{reply.id}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": reply.chat_message(), "finish_reason": finish}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": prompt // 2},
        },
    }


def _chunks(completion: Json, include_usage: bool) -> Iterator[Json]:
    head = {key: completion[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    choice = completion["choices"][0]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    for key in ("reasoning_content", "content"):
        deltas += [{key: half} for half in _halves(choice["message"].get(key) or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for half in _halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if include_usage:
        yield head | {"choices": [], "usage": completion["usage"]}


def _response(model: str, reply: Reply, prompt: int, written: int) -> Json:
    return {
        "id": f"resp_{reply.id}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "incomplete" if reply.cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
        "error": None,
        "output": reply.response_items(),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": prompt // 2, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt + written,
        },
    }


def _response_opening(response: Json) -> list[Json]:
    begun = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    return [{"type": f"response.{stage}", "response": begun} for stage in ("created", "in_progress")]


def _response_events(response: Json) -> Iterator[Json]:
    yield from _response_opening(response)
    for index, item in enumerate(response["output"]):
        blank = {key: type(item[key])() for key in ("content", "summary", "arguments", "input") if key in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | blank}
        for event in _item_events(item):
            yield event | {"item_id": item["id"], "output_index": index}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _item_events(item: Json) -> Iterator[Json]:
    def written(name: str, key: str, text: str, where: Json) -> Iterator[Json]:
        for half in _halves(text):
            yield {"type": f"response.{name}.delta", "delta": half, **where}
        yield {"type": f"response.{name}.done", key: text, **where}

    def part(name: str, text_name: str, value: Json, where: Json) -> Iterator[Json]:
        yield {"type": f"response.{name}.added", "part": value | {"text": ""}, **where}
        yield from written(text_name, "text", value["text"], where)
        yield {"type": f"response.{name}.done", "part": value, **where}

    match item["type"]:
        case "message":
            yield from part("content_part", "output_text", item["content"][0], {"content_index": 0, "logprobs": []})
        case "reasoning":
            yield from part(
                "reasoning_summary_part", "reasoning_summary_text", item["summary"][0], {"summary_index": 0}
            )
        case "function_call":
            yield from written("function_call_arguments", "arguments", item["arguments"], {"name": item["name"]})
        case "custom_tool_call":
            yield from written("custom_tool_call_input", "input", item["input"], {})


def _message(model: str, reply: Reply, prompt: int, written: int) -> Json:
    read = prompt // 2
    stored = prompt // 4
    return {
        "id": f"msg_{reply.id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": reply.content_blocks(),
        "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": prompt - read - stored,
            "cache_creation_input_tokens": stored,
            "cache_read_input_tokens": read,
            "output_tokens": written,
        },
    }


def _message_events(message: Json) -> Iterator[Json]:
    begun = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        kind = block["type"]
        if kind == "tool_use":
            deltas = [
                {"type": "input_json_delta", "partial_json": half} for half in _halves(json.dumps(block["input"]))
            ]
        else:
            deltas = [{"type": f"{kind}_delta", kind: half} for half in _halves(block[kind])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        blank = {key: type(block[key])() for key in ("text", "thinking", "signature", "input") if key in block}
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": message["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}
