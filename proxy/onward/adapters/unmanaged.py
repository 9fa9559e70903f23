"""Names the model calls that Onward can only relay, and says what a user can do about each kind.

The names appear in the log, the inspector and `onward doctor`, so that no user believes such calls to be compacted.
"""

from __future__ import annotations

import re
from enum import StrEnum

from onward.json_codec import try_decode_json

MAX_SEARCHED_BYTES = 1 << 20  # A body's list of messages is looked for only this far.


class UnmanagedApi(StrEnum):
    """A kind of call that is only relayed. The values complete the phrase "calls to", and are stored in events."""

    OLLAMA_GENERATE = "Ollama's /api/generate"
    CODE_ASSIST = "Gemini's Code Assist"
    INTERACTIONS = "Gemini's Interactions"
    COMPLETIONS = "OpenAI's older completions"
    ASSISTANTS = "OpenAI's Assistants"
    COHERE = "Cohere's chat"
    OTHER_BEDROCK_MODEL = "Bedrock's invoke for a model other than Claude"
    CONVERSATION = "Responses with conversation"
    UNKNOWN_CHAIN = "Responses with previous_response_id"
    THREAD = "Messages that continue a thread"
    CACHED_CONTENT = "Gemini with cachedContent"
    AWS_SIGNATURE = "an API signed for AWS, while `aws_sign` is off"
    UNKNOWN_ENCODING = "an API whose body is compressed in a way that Onward does not know"
    UNKNOWN_SHAPE = "a known API, in a shape that Onward does not know"
    UNKNOWN = "an API that Onward does not know"


_DEFAULT_REMEDY = "Have the client use chat completions, Responses, Messages or generateContent."
_REMEDIES: dict[str, str] = {
    UnmanagedApi.OLLAMA_GENERATE: "Have the client use /api/chat, as `ollama run` does when it is given no prompt.",
    UnmanagedApi.CODE_ASSIST: "Use an API key in place of the Google log-in.",
    UnmanagedApi.INTERACTIONS: "Have the client use generateContent.",
    UnmanagedApi.COMPLETIONS: "Have the client use chat completions.",
    UnmanagedApi.ASSISTANTS: "Have the client use Responses.",
    UnmanagedApi.COHERE: "Have the client use Cohere's OpenAI-compatible route.",
    UnmanagedApi.OTHER_BEDROCK_MODEL: "Have the client use Converse.",
    UnmanagedApi.CONVERSATION: "Have the client send previous_response_id or its whole history instead.",
    UnmanagedApi.UNKNOWN_CHAIN: (
        "The earlier responses could not be fetched, and the log says why. "
        "Allow the API key to read stored responses, start a new conversation, "
        "or have the client send its whole history."
    ),
    UnmanagedApi.THREAD: "Have the client send its whole history.",
    UnmanagedApi.CACHED_CONTENT: "Have the client send that content with each request.",
    UnmanagedApi.AWS_SIGNATURE: "Set `aws_sign = true`, or use a Bedrock API key.",
    UnmanagedApi.UNKNOWN_ENCODING: "Have the client send gzip, zstd or an uncompressed body.",
    UnmanagedApi.UNKNOWN_SHAPE: "Check that the request holds a list of messages, each with a role that the API has.",
}

_APIS_BY_PATH = {
    r"/v1internal:(?:streamG|g)enerateContent$": UnmanagedApi.CODE_ASSIST,
    r"/interactions$": UnmanagedApi.INTERACTIONS,
    r"/api/generate$": UnmanagedApi.OLLAMA_GENERATE,
    r"(?<!/chat)/completions$": UnmanagedApi.COMPLETIONS,
    r"/threads/(?:[^/]+/)?runs$": UnmanagedApi.ASSISTANTS,
    r"/v[12]/chat$": UnmanagedApi.COHERE,
}
# These routes take a list of messages without answering it.
_NON_MODEL_PATH = re.compile(r"(?i)batch|count|tokenize|template|cachedContents|/threads|/evals|/logs?\b|event")
_JSON_OBJECT_START = re.compile(rb"\s{0,99}\{")
_MESSAGE_LIST = re.compile(rb'"(?:messages|contents)"\s*:\s*\[')


def name_unmanaged_api(path: str, body: bytes) -> str:
    """Name the API of a POST that no adapter takes. Return an empty string if it does not look like a model call."""
    for pattern, name in _APIS_BY_PATH.items():
        if re.search(pattern, path):
            return "" if name is UnmanagedApi.OLLAMA_GENERATE and _only_loads_model(body) else name
    if _NON_MODEL_PATH.search(path) or not _JSON_OBJECT_START.match(body):
        return ""
    return UnmanagedApi.UNKNOWN if _MESSAGE_LIST.search(body, 0, MAX_SEARCHED_BYTES) else ""


def suggest_remedy(unmanaged_api: str) -> str:
    """Return what a user can do so that calls of this kind are protected. Earlier releases stored other names too."""
    return _REMEDIES.get(unmanaged_api, _DEFAULT_REMEDY)


def _only_loads_model(body: bytes) -> bool:
    """Return whether a request to Ollama has no prompt, and so only loads or unloads a model."""
    request = try_decode_json(body)
    return isinstance(request, dict) and not request.get("prompt")
