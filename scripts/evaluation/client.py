"""Calls to a chat completions API, and the errors that end them."""

from __future__ import annotations

import functools
import ssl
import time
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self
from urllib.parse import parse_qsl

import httpx

from onward.adapters import CHAT
from onward.adapters.base import Completion
from onward.adapters.usage import Usage
from onward.json_codec import JsonObject, encode_json, get_object, get_objects, try_decode_json
from onward.logs import redact_credentials
from onward.upstream.address import Address
from onward.upstream.errors import ErrorKind, classify_error
from onward.upstream.network import create_ssl_context, find_proxy

KEY_VARIABLE = "UPSTREAM_API_KEY"  # Not a provider's own variable, whose key could then reach another provider.
TIMEOUT = httpx.Timeout(900, connect=10)  # In seconds. A local model may take minutes to read a long prompt.
RETRY_DELAYS_SECONDS = (1.0, 5.0, 20.0, 60.0)  # Together they outlast a limit on tokens for each minute.
MAX_RETRY_DELAY_SECONDS = 120.0
MAX_ERROR_CHARACTERS = 300  # An error may quote the whole request.

_ADVICE = {
    ErrorKind.AUTH: f"Check the API key in {KEY_VARIABLE}.",
    ErrorKind.QUOTA: "Check the account's credit.",
}


class RunError(Exception):
    """A failure that no further call would get past, such as a bad key. The message is safe to print."""


class Refusal(Exception):
    """The upstream would not take one request, though it may take others. The message is safe to print."""

    def __init__(self, message: str, *, is_too_long: bool = False) -> None:
        super().__init__(message)
        self.is_too_long = is_too_long


@dataclass(frozen=True, slots=True)
class Model:
    """The model to evaluate, and how to call it.

    Attributes:
        output_cap_field: The name under which this API takes `max_output_tokens`.
    """

    upstream: Address
    name: str
    max_output_tokens: int
    output_cap_field: str = "max_tokens"


@dataclass(frozen=True, slots=True)
class ModelReply:
    """A model's reply.

    Attributes:
        message: The reply as it goes into the history.
        usage: The provider's count, or None if it gave none.
    """

    message: JsonObject
    is_cut_off: bool
    usage: Usage | None
    headers: httpx.Headers

    @property
    def text(self) -> str:
        """What the model wrote."""
        return str(self.message["content"])

    @property
    def tool_calls(self) -> list[JsonObject]:
        """The tool calls that the model made."""
        return get_objects(self.message, "tool_calls")


class ChatClient:
    """A context manager that calls a model, either directly or through the proxy at `via`."""

    def __init__(self, model: Model, api_key: str, via: Address | None = None) -> None:
        self._model = model
        self._secrets = [api_key, *(value for _, value in parse_qsl(model.upstream.query))]
        address = via or model.upstream
        self._url = address.url("/v1/chat/completions")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=TIMEOUT,
            verify=shared_ssl_context(),
            proxy=find_proxy(address),
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def complete(self, messages: list[JsonObject], tools: list[JsonObject], *, retries: bool = True) -> ModelReply:
        """Return the model's reply. A passing failure is retried. Raises `Refusal` and `RunError`."""
        model = self._model
        body = {"model": model.name, "messages": messages, model.output_cap_field: model.max_output_tokens}
        if tools:
            body["tools"] = tools
        for delay in RETRY_DELAYS_SECONDS if retries else ():
            try:
                return self._post(body)
            except _PassingError as error:
                time.sleep(min(max(delay, error.retry_after), MAX_RETRY_DELAY_SECONDS))
        return self._post(body)

    def _post(self, body: JsonObject) -> ModelReply:
        upstream = self._model.upstream
        content = encode_json(body)  # httpx's encoder fails on a reply that was cut inside a surrogate pair.
        try:
            response = self._http.post(self._url, content=content, headers={"Content-Type": "application/json"})
        except httpx.HTTPError as error:
            cause = self._make_printable(str(error) or type(error).__name__)
            raise _PassingError(f"The call to {upstream} failed: {cause}. Check --upstream.") from None
        document = try_decode_json(response.content)
        if not response.is_success or CHAT.is_error(document):
            raise self._explain_error(response)
        if not get_object(document, "choices", 0, "message"):
            raise RunError(f"{upstream} did not answer with a chat completion. Check --upstream.")
        return _read_reply(document, response.headers)

    def _explain_error(self, response: httpx.Response) -> Refusal | RunError:
        status = response.status_code
        error = classify_error(status, response.content)
        quoted = self._make_printable(error.message) or response.reason_phrase
        message = f"{self._model.upstream} answered {status}: {quoted}."
        if error.kind in (ErrorKind.RATE_LIMIT, ErrorKind.TRANSIENT):
            header = response.headers.get("retry-after", "")
            return _PassingError(message, float(header) if header.isdecimal() else error.retry_after)
        if error.kind in _ADVICE:
            return RunError(f"{message} {_ADVICE[error.kind]}")
        if response.is_redirect or status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            return RunError(f"{message} Check --model and --upstream.")
        return Refusal(message, is_too_long=error.kind in (ErrorKind.CONTEXT, ErrorKind.PAYLOAD))

    def _make_printable(self, text: str) -> str:
        return " ".join(redact_credentials(text, self._secrets).split())[:MAX_ERROR_CHARACTERS].rstrip(".")


class _PassingError(RunError):
    """A failure that may not recur, which ends the run only if every retry fails too."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@functools.cache
def shared_ssl_context() -> ssl.SSLContext:
    """Return the certificates that Onward trusts. They are slow to load, so every client shares them."""
    return create_ssl_context()


def _read_reply(document: JsonObject, headers: httpx.Headers) -> ModelReply:
    completion = Completion()
    CHAT.accumulate(completion, document)
    message: JsonObject = {"role": "assistant", "content": completion.text}
    original = get_object(document, "choices", 0, "message")
    if original.get("tool_calls"):  # Providers want the reasoning behind a tool call back with its result.
        message = {name: value for name, value in original.items() if value} | message
    return ModelReply(message, completion.is_cut_off, CHAT.read_usage(document), headers)
