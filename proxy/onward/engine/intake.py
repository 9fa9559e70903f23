"""From a request to a call, or to the reason why it is only relayed."""

from __future__ import annotations

import re
import time
from enum import Enum, auto
from urllib.parse import unquote

from onward.call import Ahead, Call, Incoming
from onward.dialects.base import Dialect
from onward.dialects.wire import BadRequest, Unreadable
from onward.engine import ahead, report
from onward.engine.engine import Engine
from onward.engine.identity import named_session
from onward.engine.reader import Sequel
from onward.logs import log_bug, log_relayed
from onward.store.records import Event, EventKind, Identity
from onward.upstream import headers as header
from onward.upstream.reply import Reply

MODEL_CHARACTERS, FOCUS_CHARACTERS = 200, 2000
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")  # Azure names the model in the path


class Bypass(Enum):
    OFF = auto()  # as the client asked
    UNMANAGED = auto()  # an unfamiliar shape, or a history that the provider holds
    BUG = auto()


async def read(engine: Engine, dialect: Dialect, incoming: Incoming, counting: bool) -> Call | Bypass:
    """Raises BadRequest."""
    compact = header.get(incoming.headers, b"x-onward-compact").lower()
    if compact not in ("", "now", "off"):
        raise BadRequest("X-Onward-Compact must be `now` or `off`.")
    if compact == "off":
        return Bypass.OFF
    try:
        call, sequel = await _call(engine, dialect, incoming)
        call.counting, call.bank = counting, header.get(incoming.headers, b"x-onward-memory")
        call.focus = header.get(incoming.headers, b"x-onward-focus")[:FOCUS_CHARACTERS] if compact == "now" else None
        if sequel and (most := await ahead.bound(engine, call, sequel.size)):
            call.ahead = Ahead(most, sequel.read)
        elif sequel:
            call.request = sequel.read()
    except Unreadable:
        return Bypass.UNMANAGED
    except BadRequest:
        raise
    except Exception as error:
        log_bug("reading a request", error)
        return Bypass.BUG
    call.session.calls += not counting
    return call


async def _call(engine: Engine, dialect: Dialect, incoming: Incoming) -> tuple[Call, Sequel | None]:
    credential, scope = engine.scope_of(incoming.headers, incoming.query)
    reading, sequel = await engine.reader.read(dialect, incoming.plain, scope, named_session(incoming.headers))
    envelope = reading.request.envelope
    if not dialect.is_whole(envelope) or not reading.request.history.messages:
        raise Unreadable("the request does not hold a history")
    deployment, named = _DEPLOYMENT.search(incoming.path), envelope.get("model")
    model = (unquote(deployment[1]) if deployment else named if isinstance(named, str) else "")[:MODEL_CHARACTERS]
    target = engine.target(dialect, incoming, scope, model)
    event = Event(EventKind.CALL, time.time(), model, dialect.name, shadow=engine.settings.shadow)
    session = engine.sessions.get(Identity(scope, reading.session))
    call = Call(incoming, reading.request, reading.count, session, target, credential, event, dialect.cap(envelope))
    return call, sequel


async def relay(engine: Engine, dialect: Dialect, incoming: Incoming, why: Bypass) -> Reply:
    reply = await engine.relay("POST", incoming.path, incoming.query, incoming.headers, incoming.body, dialect)
    action = "off" if why is Bypass.OFF else report.RELAY
    reply.headers.append((b"x-onward-action", action.encode()))
    reply.headers += [(b"x-onward-warning", b"internal")] if why is Bypass.BUG else []
    log_relayed(reply.status, action)
    return reply
