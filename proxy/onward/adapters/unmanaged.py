"""Naming the model calls that no adapter handles.

Onward relays such calls unchanged. It names them in its log and its inspector, so that no user believes them to be
compacted.
"""

from __future__ import annotations

import re

UNKNOWN_API = "an API that Onward does not know"
MAX_SEARCHED_BYTES = 1 << 20  # A body's list of messages is looked for only this far.

_API_NAMES_BY_PATH = {
    r"/model/.+/converse(?:-stream)?$": "Bedrock's Converse",
    r"/v1internal:(?:streamG|g)enerateContent$": "Gemini's Code Assist",
    r"/interactions$": "Gemini's Interactions",
    r"/api/(?:chat|generate)$": "Ollama's own API",
    r"(?<!/chat)/completions$": "OpenAI's older completions",
    r"/threads/(?:[^/]+/)?runs$": "OpenAI's Assistants",
    r"/v[12]/chat$": "Cohere's chat",
}
# These routes take a list of messages without answering it.
_NON_MODEL_PATH = re.compile(r"(?i)batch|count|tokenize|template|cachedContents|/threads|/evals|/logs?\b|event")
_JSON_OBJECT_START = re.compile(rb"\s{0,99}\{")
_MESSAGE_LIST = re.compile(rb'"(?:messages|contents)"\s*:\s*\[')


def name_unmanaged_api(path: str, body: bytes) -> str:
    """Name the API of a POST that no adapter takes. Return an empty string if it does not look like a model call."""
    for pattern, name in _API_NAMES_BY_PATH.items():
        if re.search(pattern, path):
            return name
    if _NON_MODEL_PATH.search(path) or not _JSON_OBJECT_START.match(body):
        return ""
    return UNKNOWN_API if _MESSAGE_LIST.search(body, 0, MAX_SEARCHED_BYTES) else ""
