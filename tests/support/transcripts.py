"""Turns a recorded chat-completions transcript into a conversation that is valid in every API."""

import gzip
import json
from pathlib import Path

from tests.support.conversation import Conversation, Result, TextTurn, Tool, Turn
from tests.support.reply import Call, Reply
from tests.support.wire import Json, text_of


def load(path: Path, api: str) -> Conversation:
    """Adjacent messages of one role become one, and a greeting ahead of the user's first message is left out."""
    transcript = json.loads(gzip.decompress(path.read_bytes()))
    messages = transcript["messages"]
    functions = [tool["function"] for tool in transcript.get("tools") or ()]
    tools = [Tool(f["name"], f.get("description", ""), f.get("parameters", {})) for f in functions]
    conversation = Conversation(api, text_of([m for m in messages if m["role"] == "system"]), tools)
    start = next(index for index, message in enumerate(messages) if message["role"] == "user")
    for turn in map(_turn, messages[start:]):
        last = conversation.turns[-1] if conversation.turns else None
        if isinstance(turn, TextTurn) and isinstance(last, TextTurn):
            turn = TextTurn("user", f"{conversation.turns.pop().text}\n\n{turn.text}")
        elif isinstance(turn, Reply) and isinstance(last, Reply):
            turn = Reply(f"{conversation.turns.pop().text}\n\n{turn.text}", turn.calls, turn.thinking)
        conversation.add(turn)
    return conversation


def _turn(message: Json) -> Turn:
    text = text_of(message.get("content"))
    if message["role"] == "tool":
        return Result(message["tool_call_id"], text)
    if message["role"] == "user":
        return TextTurn("user", text)
    calls = [
        Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])
        for call in message.get("tool_calls") or ()
    ]
    return Reply(text if text.strip() else "", tuple(calls), message.get("reasoning_content") or "")
