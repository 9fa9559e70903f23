"""Rebuilds a session's requests as its own agent sent them, on Anthropic's Messages API or OpenAI's Responses API."""

from __future__ import annotations

import base64
import random

import orjson

from onward.json_codec import JsonObject
from scoring.chat_provider import AGENT_MARK
from scoring.messages import content_text, tool_calls
from scoring.prices import SHORT_CACHE_SECONDS
from scoring.recording import NativeApi, Recording, Timeline
from scoring.stand_ins import write_filler

OUTPUT_LIMIT_TOKENS = 32_000  # This is what Claude Code asks for.
# The Responses API has no stop sequences, so this output format marks the agent's requests there.
RESPONSES_AGENT_MARK = {"format": {"type": "json_schema", "name": "agent-call", "schema": {}}}
# Reasoning that is visible is counted by its text, so its signature can be short.
VISIBLE_REASONING_SIGNATURE_LENGTH = 40


class NativeRequests:
    """The requests of one session.

    Attributes:
        headers: The headers of each request.
        replies: By a message's position in the recording, its content blocks or items.
    """

    def __init__(self, recording: Recording, timeline: Timeline) -> None:
        self.headers = {"x-session-id": recording.session_id, "content-type": "application/json"}
        if timeline.api is NativeApi.MESSAGES:
            self.headers |= {"x-api-key": "replay", "anthropic-version": "2023-06-01"}
        else:
            self.headers |= {"authorization": "Bearer replay"}
        self.replies: list[list[JsonObject]] = []
        self._timeline = timeline
        self._tools = [tool["function"] for tool in recording.tools]
        self._system_prompt = write_filler(round(timeline.unlogged_tokens / timeline.skew), random.Random(0))
        self._history: list[JsonObject] = []
        self._history_lengths: list[int] = []  # These are the lengths before each of the recording's messages.
        for index, message in enumerate(recording.messages):
            self._history_lengths.append(len(self._history))
            if timeline.api is NativeApi.MESSAGES:
                self.replies.append(self._add_blocks(message, seed=index))
            else:
                self.replies.append(self._add_items(message))

    def build_body(self, reply_index: int) -> JsonObject:
        """Return the request that the message at this position answered."""
        history = self._history[: self._history_lengths[reply_index]]
        if self._timeline.api is NativeApi.RESPONSES:
            return {
                "model": self._timeline.model,
                "instructions": self._system_prompt,
                "tools": [{"type": "function", **tool} for tool in self._tools],
                "input": history,
                "text": RESPONSES_AGENT_MARK,
            }

        cache_control = {"type": "ephemeral"}
        if self._timeline.cache_seconds > SHORT_CACHE_SECONDS:
            cache_control["ttl"] = "1h"
        *earlier_blocks, last_block = history[-1]["content"]
        last_message = {"role": "user", "content": [*earlier_blocks, last_block | {"cache_control": cache_control}]}
        return {
            "model": self._timeline.model,
            "max_tokens": OUTPUT_LIMIT_TOKENS,
            "stop_sequences": [AGENT_MARK],
            "tools": [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in self._tools],
            "system": [{"type": "text", "text": self._system_prompt, "cache_control": cache_control}],
            "messages": [*history[:-1], last_message],
        }

    def _add_blocks(self, message: JsonObject, seed: int) -> list[JsonObject]:
        """Add a message to a history in the Messages format, and return its blocks."""
        blocks = _thinking_blocks(message, seed)
        text = content_text(message)
        if message["role"] == "tool":
            blocks.append({"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text})
        elif text:
            blocks.append({"type": "text", "text": text})
        for call in tool_calls(message):
            arguments = orjson.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments})

        role = "assistant" if message["role"] == "assistant" else "user"
        if role == "user" and self._history and self._history[-1]["role"] == "user":
            self._history[-1]["content"] += blocks
        elif blocks:
            self._history.append({"role": role, "content": list(blocks)})
        return blocks

    def _add_items(self, message: JsonObject) -> list[JsonObject]:
        """Add a message to a history in the Responses format, and return its items."""
        items: list[JsonObject] = []
        text = content_text(message)
        role = message["role"]
        if role == "system":
            self._system_prompt = f"{text}\n{self._system_prompt}"
        elif role == "tool":
            items.append({"type": "function_call_output", "call_id": message["tool_call_id"], "output": text})
        elif text:
            text_type = "output_text" if role == "assistant" else "input_text"
            items.append({"type": "message", "role": role, "content": [{"type": text_type, "text": text}]})
        items += [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in tool_calls(message)]
        self._history += items
        return items


def _thinking_blocks(message: JsonObject, seed: int) -> list[JsonObject]:
    """Return a message's reasoning, if it has any, under a random signature of the recorded length."""
    reasoning = message.get("reasoning_content") or ""
    length = message.get("signature_length")
    if not reasoning and not length:
        return []
    byte_count = (length or VISIBLE_REASONING_SIGNATURE_LENGTH) * 3 // 4
    signature = base64.b64encode(random.Random(seed).randbytes(byte_count)).decode()
    return [{"type": "thinking", "thinking": reasoning, "signature": signature}]
