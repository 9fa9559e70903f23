"""A model that writes a replay's summaries. The agent's own calls are never sent."""

from __future__ import annotations

import asyncio
import contextlib

from onward.adapters.base import Adapter
from onward.json_codec import encode_json
from onward.summary import prompt
from onward.summary.client import JSON_CONTENT_TYPE, SAFE_OUTPUT_TOKENS
from onward.upstream.address import Address
from onward.upstream.client import Upstream, UpstreamError
from onward.upstream.headers import with_api_key
from onward.upstream.reply import InspectedReply


class Summariser:
    def __init__(self, address: Address, key: str | None, dialect: Adapter, model: str, timeout: float) -> None:
        self._address, self._dialect, self._model, self._timeout = address, dialect, model, timeout
        headers = [JSON_CONTENT_TYPE, *dialect.required_headers]
        self._headers = with_api_key(headers, key, dialect.api_key_header) if key else headers
        self.failures: set[str] = set()

    def __call__(self, text: str) -> str:
        """Empty after a failure."""
        try:
            return asyncio.run(self._ask(text.removeprefix(prompt.SYSTEM_PROMPT).lstrip()))
        except UpstreamError as error:
            self.failures.add(str(error))
            return ""

    async def _ask(self, text: str) -> str:
        dialect, upstream = self._dialect, Upstream(self._address, self._timeout)
        fields, messages = dialect.standalone_prompt(prompt.SYSTEM_PROMPT, text)
        fields |= dialect.model_fields(self._model) | {dialect.messages_field: b""}
        fields |= {dialect.output_cap_fields[0]: b"%d" % SAFE_OUTPUT_TOKENS} if dialect.requires_output_cap else {}
        body = dialect.assemble_body(fields, map(encode_json, messages))
        try:
            response = await upstream.send(
                "POST", self._address.url(dialect.path_for_model(self._model)), self._headers, body
            )
            async with contextlib.aclosing(InspectedReply(response, self._address, dialect)) as reply:
                await reply.open(streamed=False, hold=self._timeout)
                if reply.error:
                    self.failures.add(reply.error.kind.value)
                    return ""
                completion = await reply.read_completion()
                return "" if completion.is_cut_off else completion.text
        finally:
            await upstream.close()
