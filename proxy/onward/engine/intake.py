"""From a request to a call, or to the reason why it is only relayed."""

from __future__ import annotations

import re
from dataclasses import replace
from enum import Enum, auto
from urllib.parse import unquote

from onward.agents import ANY_AGENT
from onward.call import Call, Incoming
from onward.dialects.wire import BadRequest, Unreadable
from onward.engine.identity import Scopes, named_session
from onward.engine.reader import Reader
from onward.engine.upstreams import Upstreams
from onward.logs import log_bug
from onward.settings import Settings
from onward.store.records import Identity
from onward.store.session import Sessions
from onward.upstream import headers as header

MODEL_CHARACTERS, FOCUS_CHARACTERS = 200, 2000
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")  # Azure names the model in the path


class Bypass(Enum):
    OFF = auto()  # as the client asked
    UNMANAGED = auto()  # an unfamiliar shape, or a history that the provider holds
    BUG = auto()


class Intake:
    def __init__(
        self, settings: Settings, reader: Reader, scopes: Scopes, sessions: Sessions, upstreams: Upstreams
    ) -> None:
        self._reader, self._scopes, self._sessions, self._upstreams = reader, scopes, sessions, upstreams
        self._is_shadow = settings.shadow
        self._profile = replace(ANY_AGENT, tools={**ANY_AGENT.tools, **settings.tools})

    async def read(self, incoming: Incoming) -> Call | Bypass:
        """Raises BadRequest."""
        compact = header.get(incoming.headers, b"x-onward-compact").lower()
        if compact not in ("", "now", "off"):
            raise BadRequest("X-Onward-Compact must be `now` or `off`.")
        if compact == "off":
            return Bypass.OFF
        focus = header.get(incoming.headers, b"x-onward-focus")[:FOCUS_CHARACTERS] if compact == "now" else None
        try:
            call = await self._call(incoming, focus)
        except Unreadable:
            return Bypass.UNMANAGED
        except BadRequest:
            raise
        except Exception as error:
            log_bug("reading a request", error)
            return Bypass.BUG
        call.session.calls += not call.counting
        return call

    async def _call(self, incoming: Incoming, focus: str | None) -> Call:
        dialect, headers = incoming.dialect, incoming.headers
        credential, scope = self._scopes.of(headers, incoming.query)
        reading = await self._reader.read(dialect, incoming.plain, scope, named_session(headers))
        envelope = reading.request.envelope
        if not dialect.is_whole(envelope) or not reading.request.history.messages:
            raise Unreadable("the request does not hold a history")
        deployment, named = _DEPLOYMENT.search(incoming.path), envelope.get("model")
        model = (unquote(deployment[1]) if deployment else named if isinstance(named, str) else "")[:MODEL_CHARACTERS]
        return Call(
            incoming=incoming,
            request=reading.request,
            profile=self._profile,
            count=reading.count,
            session=self._sessions.get(Identity(scope, reading.session)),
            target=self._upstreams.target(incoming, scope, model),
            credential=credential,
            cap=dialect.cap(envelope),
            focus=focus,
            bank=header.get(headers, b"x-onward-memory"),
            is_shadow=self._is_shadow,
        )
