"""A model that writes a replay's summaries. The agent's own calls are never sent."""

from __future__ import annotations

import asyncio
import contextlib

from onward.dialects.base import Dialect
from onward.dialects.wire import dumps
from onward.summary import prompt
from onward.summary.calls import JSON, SAFE_CAP
from onward.upstream import headers as header
from onward.upstream.address import Address
from onward.upstream.client import Upstream, UpstreamError
from onward.upstream.reply import ReadReply


class Summariser:
    def __init__(self, address: Address, key: str | None, dialect: Dialect, model: str, timeout: float) -> None:
        self._address, self._dialect, self._model, self._timeout = address, dialect, model, timeout
        headers = [JSON, *dialect.own_headers]
        self._headers = header.with_key(headers, key, dialect.key_header) if key else headers
        self.failures: set[str] = set()

    def __call__(self, text: str) -> str:
        """Empty after a failure."""
        try:
            return asyncio.run(self._ask(text.removeprefix(prompt.SYSTEM).lstrip()))
        except UpstreamError as error:
            self.failures.add(str(error))
            return ""

    async def _ask(self, text: str) -> str:
        dialect, upstream = self._dialect, Upstream(self._address, self._timeout)
        fields, messages = dialect.plain_prompt(prompt.SYSTEM, text)
        fields |= dialect.naming(self._model) | {dialect.key: b""}
        fields |= {dialect.cap_fields[0]: b"%d" % SAFE_CAP} if dialect.requires_cap else {}
        body = dialect.assembled(fields, map(dumps, messages))
        try:
            response = await upstream.send("POST", self._address.url(dialect.path_to(self._model)), self._headers, body)
            async with contextlib.aclosing(ReadReply(response, self._address, dialect)) as reply:
                await reply.open(streamed=False, hold=self._timeout)
                if reply.refusal:
                    self.failures.add(reply.refusal.kind.value)
                    return ""
                completion = await reply.completion()
                return "" if completion.cut_off else completion.text
        finally:
            await upstream.close()
