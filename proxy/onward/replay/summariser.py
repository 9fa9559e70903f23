"""Has a real model write the summaries of a replay, for `--upstream`. The agent's own calls are never sent."""

from __future__ import annotations

import asyncio

from onward.adapters.base import Adapter, Completion
from onward.json_codec import encode_json
from onward.summary.client import JSON_CONTENT_TYPE, SAFE_OUTPUT_TOKENS, request_completion
from onward.summary.prompt import SYSTEM_PROMPT
from onward.upstream.address import Address
from onward.upstream.client import Target, Upstream, UpstreamError
from onward.upstream.errors import ErrorKind, ProviderError
from onward.upstream.headers import with_api_key


class UpstreamSummariser:
    """A `SummaryFunction` that sends its prompt to a model, in the API of the conversation that is being replayed.

    Attributes:
        failures: The cause of each kind of failure so far: a provider's error, or a message about the connection.
    """

    def __init__(self, address: Address, api_key: str | None, adapter: Adapter, model: str, timeout: float) -> None:
        self.failures: set[ErrorKind | str] = set()
        self._address = address
        self._adapter = adapter
        self._model = model
        self._timeout = timeout
        self._headers = [JSON_CONTENT_TYPE, *adapter.required_headers]
        if api_key:
            self._headers = with_api_key(self._headers, api_key, adapter.api_key_header)

    def __call__(self, prompt: str) -> str:
        """Return the model's reply to a prompt, or an empty string if there is no complete reply."""
        try:
            result = asyncio.run(self._send(self._build_body(prompt)))
        except UpstreamError as error:
            self.failures.add(str(error))
            return ""
        except TimeoutError:
            self.failures.add(f"{self._address} gave no answer in time")
            return ""
        if isinstance(result, ProviderError):
            self.failures.add(result.kind)
            return ""
        return "" if result.is_cut_off else result.text

    def _build_body(self, prompt: str) -> bytes:
        adapter = self._adapter
        # A summary function gets the system prompt at the start of its text, but a request has a place for it.
        user_text = prompt.removeprefix(SYSTEM_PROMPT).lstrip()
        fields, messages = adapter.standalone_prompt(SYSTEM_PROMPT, user_text)
        fields |= adapter.model_fields(self._model)
        fields[adapter.messages_field] = b""  # This marks the place for the messages.
        if adapter.requires_output_cap:
            fields[adapter.output_cap_fields[0]] = encode_json(SAFE_OUTPUT_TOKENS)
        return adapter.assemble_body(fields, map(encode_json, messages))

    async def _send(self, body: bytes) -> Completion | ProviderError:
        upstream = Upstream(self._address, self._timeout)
        path = self._adapter.path_for_model(self._model)
        target = Target(upstream, path, query="", headers=self._headers, model=self._model, model_key="")
        try:
            _, result = await request_completion(target, self._adapter, body, is_streamed=False, timeout=self._timeout)
            return result
        finally:
            await upstream.close()
