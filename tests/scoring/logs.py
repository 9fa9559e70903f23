"""Writes a chat conversation as the log that Claude Code or Codex would keep of it."""

import json
from datetime import UTC, datetime

from scoring.messages import content_text, count_message_tokens, tool_calls
from scoring.recording import RecordedCall
from tests.support.samples import prose

START = 1_800_000_000
OLD_LINE = "total_with_discount = apply_discount(order_total)"


def step(number, name, arguments, result):
    call = {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def tool_loop(reads=12):
    """A task, reads of about 1,000 tokens each, and an edit of a line from the first read."""
    messages = [{"role": "user", "content": "Fix the discount."}]
    for number in range(reads):
        text = f"{prose(900, number)}\n{'' if number else OLD_LINE}"
        messages += step(number, "Read", {"file_path": f"src/part_{number}.py"}, text)
    messages += step(reads, "Edit", {"file_path": "src/part_0.py", "old_string": OLD_LINE}, "Edited.")
    return [*messages, {"role": "assistant", "content": "Done."}]


def usage_of(messages, skew=1.0, unlogged_tokens=0):
    """The calls as a provider would report them, ten seconds apart and with a perfect cache."""
    calls = []
    size = 0
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            cached = calls[-1].input if calls else 0
            calls.append(RecordedCall(index, 10 * len(calls), unlogged_tokens + round(skew * size), cached, 20))
        size += count_message_tokens(message)
    return calls


def stamp(second):
    return datetime.fromtimestamp(START + second, UTC).isoformat()


def write(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def claude_entries(messages, calls, model="claude-sonnet-4-5", has_long_cache=False, prefix=""):
    """One entry for each block, each naming the one before it."""
    calls_by_index = {call.index: call for call in calls}
    entries = []
    second = 0
    for index, message in enumerate(messages):
        fields = {}
        blocks = [{"type": "text", "text": message["content"]}] if message["content"] else []
        if message["role"] == "tool":
            blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
        if call := calls_by_index.get(index):
            second = call.second
            written = call.input - call.cached
            usage = {
                "cache_read_input_tokens": call.cached,
                "cache_creation_input_tokens": written,
                "cache_creation": {"ephemeral_1h_input_tokens": written if has_long_cache else 0},
                "output_tokens": call.output,
            }
            fields = {"id": f"msg_{prefix}{index}", "model": model, "usage": usage}
        if "reasoning_content" in message or "signature_length" in message:
            signature = "s" * message.get("signature_length", 400)
            blocks.insert(
                0, {"type": "thinking", "thinking": message.get("reasoning_content", ""), "signature": signature}
            )
        for tool_call in tool_calls(message):
            name, arguments = tool_call["function"].values()
            blocks.append({"type": "tool_use", "id": tool_call["id"], "name": name, "input": json.loads(arguments)})
        for block in blocks:
            entries.append(
                {
                    "uuid": f"{prefix}{len(entries)}",
                    "parentUuid": entries[-1]["uuid"] if entries else None,
                    "type": "assistant" if message["role"] == "assistant" else "user",
                    "timestamp": stamp(second),
                    "message": fields | {"content": [block]},
                }
            )
    return entries


def codex_entries(messages, calls, model="gpt-5.4"):
    """One entry for each item, and a token count after each reply."""
    calls_by_index = {call.index: call for call in calls}
    entries = [{"type": "session_meta", "payload": {"id": "s"}}, {"type": "turn_context", "payload": {"model": model}}]
    second = 0
    for index, message in enumerate(messages):
        call = calls_by_index.get(index)
        second = call.second if call else second
        items = [{"type": "reasoning", "summary": [], "content": None}] if call else []
        if message["role"] == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
        elif text := content_text(message):
            block = {"type": "output_text" if call else "input_text", "text": text}
            items.append({"type": "message", "role": message["role"], "content": [block]})
        items += [{"type": "function_call", "call_id": each["id"], **each["function"]} for each in tool_calls(message)]
        entries += [{"timestamp": stamp(second), "type": "response_item", "payload": item} for item in items]
        if call:
            usage = {"input_tokens": call.input, "cached_input_tokens": call.cached, "output_tokens": call.output}
            info = {"last_token_usage": usage, "total_token_usage": {"calls": index}}
            entries.append({"type": "event_msg", "payload": {"type": "token_count", "info": info}})
    return entries
