"""Reads the text of a Chat Completions message, and counts its tokens as the scripted providers do.

None of this uses Onward's own parsing or counting, so that a mistake in Onward cannot hide in its score.
"""

from __future__ import annotations

import functools
import re

import orjson
import tiktoken

from onward.json_codec import JsonObject
from scoring.errors import ScoringError

SLICE_CHARACTERS = 20_000  # Text is counted in slices, since tiktoken panics on a very long run of white space.
CACHED_COUNTS = 1 << 16  # Every call repeats the history, so this must hold all the texts of a long session.
# These are the tokens that a provider adds around a message and a tool call, and OpenAI's count for a typical image.
MESSAGE_FRAME_TOKENS = 4
TOOL_CALL_FRAME_TOKENS = 8
IMAGE_TOKENS = 765

_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_./-]{4,118}[A-Za-z0-9_]")
_SIGN_OF_A_NAME = re.compile(r"[_/0-9]|[a-z][A-Z]|\.[a-z]")


def content_text(message: JsonObject) -> str:
    """Return a message's text, without its reasoning and tool calls."""
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(part.get("text") or "" for part in content)
    return content or ""


def tool_calls(message: JsonObject) -> list[JsonObject]:
    """Return a message's tool calls."""
    return message.get("tool_calls") or []


def arguments_text(tool_call: JsonObject) -> str:
    """Return the values of a tool call's arguments, one after another and without JSON's escapes."""
    encoded: str = tool_call["function"].get("arguments") or ""
    try:
        arguments = orjson.loads(encoded)
    except orjson.JSONDecodeError:
        return encoded
    if not isinstance(arguments, dict):
        return encoded
    return "\n".join(value if isinstance(value, str) else orjson.dumps(value).decode() for value in arguments.values())


def full_text(message: JsonObject) -> str:
    """Return all that a model would read in a message."""
    reasoning = message.get("reasoning_content") or ""
    return "\n".join([content_text(message), reasoning, *map(arguments_text, tool_calls(message))])


def find_names(text: str) -> list[str]:
    """Return the paths, symbols and ids in a text, which are the words that a model cannot guess."""
    return [word for word in _WORD.findall(text) if _SIGN_OF_A_NAME.search(word)]


def remove_spaces(text: str) -> str:
    """Return a text without any white space, so that a comparison ignores wrapping and indentation."""
    return "".join(text.split())


@functools.cache
def load_encoding() -> tiktoken.Encoding:
    """Return OpenAI's o200k vocabulary, which tiktoken downloads on first use. Raises ScoringError."""
    try:
        return tiktoken.get_encoding("o200k_base")
    except (OSError, ValueError) as error:
        raise ScoringError(
            f"tiktoken could not load the o200k_base vocabulary ({type(error).__name__}). "
            "Connect to the internet once, or set TIKTOKEN_CACHE_DIR to a directory that has the vocabulary."
        ) from error


@functools.lru_cache(maxsize=CACHED_COUNTS)
def count_tokens(text: str) -> int:
    """Return the number of o200k tokens in a text."""
    encode = load_encoding().encode_ordinary
    starts = range(0, len(text), SLICE_CHARACTERS)
    return sum(len(encode(text[start : start + SLICE_CHARACTERS])) for start in starts)


def count_message_tokens(message: JsonObject) -> int:
    """Return the size of a message, with its framing and its images."""
    tokens = MESSAGE_FRAME_TOKENS + count_tokens(full_text(message))
    tokens += TOOL_CALL_FRAME_TOKENS * len(tool_calls(message))
    if isinstance(message.get("content"), list):
        tokens += IMAGE_TOKENS * sum(part.get("type") == "image_url" for part in message["content"])
    return tokens
