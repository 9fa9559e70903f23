"""From a request to a call, or to the reason why it is only relayed."""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from urllib.parse import unquote

from onward.agents import Agents
from onward.agents.profile import Profile
from onward.agents.recognition import Clues, Purpose, is_own_compaction, own_limit, purpose_of
from onward.call import Call, Conversation, Incoming
from onward.conversation.history import History
from onward.conversation.message import Kind, Message, Role
from onward.conversation.text import ends
from onward.dialects.request import Request
from onward.dialects.wire import BadRequest, Unreadable
from onward.engine.client_compaction import CLIENT_COMPACTED, Carrier
from onward.engine.identity import TOKEN_CHANGED, Sender, TokenWatch
from onward.engine.reader import Reader
from onward.engine.upstreams import Upstreams
from onward.logs import log_bug
from onward.settings import Settings
from onward.store.records import Identity
from onward.store.session import Sessions
from onward.upstream import headers as header
from onward.upstream.headers import Headers

MODEL_CHARACTERS, FOCUS_CHARACTERS = 200, 2000
CLUE_CHARACTERS = 16_000  # of a message's two ends; an agent's request for a summary takes up to half of that
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")  # Azure names the model in the path


class Bypass(Enum):
    OFF = auto()  # as the client asked
    UNMANAGED = auto()  # an unfamiliar shape, or a history that the provider holds
    BUG = auto()


class Intake:
    def __init__(
        self,
        settings: Settings,
        reader: Reader,
        sessions: Sessions,
        upstreams: Upstreams,
        carrier: Carrier,
    ) -> None:
        self._reader, self._sessions, self._upstreams = reader, sessions, upstreams
        self._is_shadow = settings.shadow
        self._policy, self._agents = settings.policy, Agents(settings.tools)
        self._carrier, self._tokens = carrier, TokenWatch(settings)

    async def read(self, incoming: Incoming, sender: Sender) -> Call | Bypass:
        """Raises BadRequest."""
        compact = header.get(incoming.headers, b"x-onward-compact").lower()
        if compact not in ("", "now", "off"):
            raise BadRequest("X-Onward-Compact must be `now` or `off`.")
        if compact == "off":
            return Bypass.OFF
        focus = header.get(incoming.headers, b"x-onward-focus")[:FOCUS_CHARACTERS] if compact == "now" else None
        try:
            call = await self._followed(await self._call(incoming, sender, focus), sender)
        except Unreadable:
            return Bypass.UNMANAGED
        except BadRequest:
            raise
        except Exception as error:
            log_bug("reading a request", error)
            return Bypass.BUG
        call.session.calls += not call.counting
        return call

    async def _followed(self, call: Call, sender: Sender) -> Call:
        """With what its session's earlier calls show: a token that changed, or a compaction by the client."""
        if (name := sender.session) is None:
            return call
        if self._tokens.has_changed(f"{name} {call.conversation.id}", call.credential, bool(call.history.cuts)):
            call = replace(call, warning=TOKEN_CHANGED)
        if call.profile.compaction is None or call.conversation.purpose is Purpose.SUB_AGENT or call.is_shadow:
            return call
        sent, (body, has_compacted) = call.history, await self._carrier.follow(call)
        if body:
            headers = header.without(call.incoming.headers, *header.ABOUT_BODY)
            incoming = replace(call.incoming, headers=headers, body=body, plain=body)
            again = await self._call(incoming, sender, call.focus)
            call = replace(again, conversation=call.conversation, warning=call.warning)
        self._carrier.remember(sent, call)
        return replace(call, warning=CLIENT_COMPACTED) if has_compacted else call

    async def _call(self, incoming: Incoming, sender: Sender, focus: str | None) -> Call:
        dialect, headers = incoming.dialect, incoming.headers
        credential, scope, name = sender
        reading = await self._reader.read(dialect, incoming.plain, scope, name)
        envelope = reading.request.envelope
        if not dialect.is_whole(envelope) or not reading.request.history.messages:
            raise Unreadable("the request does not hold a history")
        deployment, named = _DEPLOYMENT.search(incoming.path), envelope.get("model")
        model = (unquote(deployment[1]) if deployment else named if isinstance(named, str) else "")[:MODEL_CHARACTERS]
        clues = clues_of(headers, reading.request)
        profile, stated = self._agents.profile(clues), _stated_limit(headers)
        return Call(
            incoming=incoming,
            request=reading.request,
            profile=profile,
            count=reading.count,
            session=self._sessions.get(Identity(scope, reading.session)),
            target=self._upstreams.target(incoming, scope, model),
            credential=credential,
            cap=dialect.cap(envelope),
            focus=focus,
            bank=header.get(headers, b"x-onward-memory"),
            is_shadow=self._is_shadow,
            policy=self._policy,
            conversation=_conversation(headers, reading.request.history, profile, clues),
            client_limit=partial(own_limit, profile, clues, model) if stated is None else lambda _: stated or None,
        )


def clues_of(headers: Headers, request: Request) -> Clues:
    messages = request.history.messages
    lines = b"\n".join(b"%s: %s" % each for each in headers).decode("latin-1")
    last = next((message for message in reversed(messages) if message.role is not Role.SYSTEM), messages[0])
    return Clues(
        lines, request.system_text, request.tools, _typed(messages[0], slice(2)), _typed(last, slice(-1, None))
    )


def _typed(message: Message, which: slice) -> str:
    texts = [part.text for part in message.of(Kind.TEXT) if part.call_id is None and message.role is Role.USER]
    return "\n".join(ends(text, CLUE_CHARACTERS) for text in texts[which])


def _conversation(headers: Headers, history: History, profile: Profile, clues: Clues) -> Conversation:
    """Named by its messages before the first reply, which every later call repeats."""
    purpose = purpose_of(profile, clues)
    thread = header.get(headers, profile.thread_header.encode()) if purpose is not Purpose.MAIN else ""
    opening = history.links[history.cuts[0] if history.cuts else len(history)]
    name = hashlib.sha256(f"{purpose} {thread} ".encode() + opening).hexdigest()[:12]
    return Conversation(name, purpose, is_own_compaction(profile, clues))


def _stated_limit(headers: Headers) -> int | None:
    """0 for a client that never compacts. Raises BadRequest."""
    stated = header.get(headers, b"x-onward-client-limit").lower()
    if stated and not re.fullmatch("off|[1-9][0-9]{3,8}", stated):
        raise BadRequest("X-Onward-Client-Limit must be `off`, or a number of tokens from 1000 up.")
    return None if not stated else 0 if stated == "off" else int(stated)
