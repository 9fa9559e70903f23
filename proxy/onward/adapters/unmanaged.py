"""Calls to a model that Onward can only relay. They are named, so that nobody takes them to be looked after."""

from __future__ import annotations

import re

UNKNOWN = "an API that Onward does not know"
GLANCE_BYTES = 1 << 20
_BY_PATH = {
    r"/model/.+/converse(?:-stream)?$": "Bedrock's Converse",
    r"/v1internal:(?:streamG|g)enerateContent$": "Gemini's Code Assist",
    r"/interactions$": "Gemini's Interactions",
    r"/api/(?:chat|generate)$": "Ollama's own API",
    r"(?<!/chat)/completions$": "OpenAI's older completions",
    r"/threads/(?:[^/]+/)?runs$": "OpenAI's Assistants",
    r"/v[12]/chat$": "Cohere's chat",
}
_NO_MODEL = re.compile(r"(?i)batch|count|tokenize|template|cachedContents|/threads|/evals|/logs?\b|event")
_HISTORY = re.compile(rb'"(?:messages|contents)"\s*:\s*\[')


def name_of(path: str, body: bytes) -> str:
    """For a POST that no dialect takes. Empty if it does not look like a call to a model."""
    if known := next((name for pattern, name in _BY_PATH.items() if re.search(pattern, path)), ""):
        return known
    is_json = body[:100].lstrip().startswith(b"{")
    return UNKNOWN if is_json and not _NO_MODEL.search(path) and _HISTORY.search(body, 0, GLANCE_BYTES) else ""
