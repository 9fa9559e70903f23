"""The JSON API of sessions and savings."""

from __future__ import annotations

import asyncio
import json
from datetime import date, timedelta
from typing import Any
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from onward.core.records import SessionIdentity
from onward.costs.report import MAX_REPORT_DAYS, CostReporter
from onward.engine.engine import Engine
from onward.engine.intake import MAX_FOCUS_CHARACTERS
from onward.inspector.access import Caller, no_session, session_to_read, session_to_write
from onward.server.body import chunks
from onward.store.queries.checkpoints import describe_checkpoint, find_latest_handoff, handoff_to_markdown
from onward.store.queries.events import list_events
from onward.store.queries.listing import SessionFilter, browse_sessions
from onward.store.queries.paging import DEFAULT_PAGE_SIZE
from onward.store.queries.sessions import describe_session, list_sessions
from onward.store.session_commands import request_compaction, require_single_history, set_client_state
from onward.store.user_messages import SessionTitles

MOST_PER_PAGE = 1000
QUERY_CHARACTERS = 200
BODY_BYTES = 64 * 1024  # more than a handoff has room for


def json_response(content: object, status: int = 200) -> Response:
    """ASCII, which can hold the half surrogate pairs that a conversation may."""
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


class Api:
    def __init__(self, engine: Engine, books: CostReporter) -> None:
        self._engine, self._books, self._titles = engine, books, SessionTitles(engine.store)
        self._trial: asyncio.Task[None] | None = None
        self._store, self._recorder, self._timeout = engine.store, engine.archive, engine.settings.summary_timeout

    def routes(self) -> list[Route]:
        one = "/onward/sessions/{id}"
        return [
            Route("/onward/sessions", self._sessions),
            Route("/onward/status", self._status),
            Route("/onward/savings", self._savings),
            Route(one, self._session, methods=["GET", "DELETE"]),
            Route(one + "/events", self._events),
            Route(one + "/checkpoints/{checkpoint}", self._checkpoint),
            Route(one + "/export", self._export),
            Route(one + "/compact", self._compact, methods=["POST"]),
            Route(one + "/state", self._state, methods=["PUT"]),
        ]

    async def _readable(self, request: Request) -> SessionIdentity:
        await self._recorder.flush()
        return await session_to_read(self._store, request.state.caller, unquote(request.path_params["id"]))

    async def _writable(self, request: Request, *, create: bool = False) -> SessionIdentity:
        await self._recorder.flush()
        id = unquote(request.path_params["id"])
        return await session_to_write(self._store, request.state.caller, id, create=create)

    async def _visible_scope(self, caller: Caller) -> str | None:
        """None for all of them."""
        scope = None if caller.sees_figures else caller.scope
        await self._recorder.flush()
        # Any string passes for a credential, until it turns out to have no session.
        if not caller.sees_figures and not (scope and (await list_sessions(self._store, 1, None, scope))["sessions"]):
            raise caller.refusal("a session's credential or the admin token")
        return scope

    async def _status(self, request: Request) -> Response:
        """The fault's own words name the store, so they need the token."""
        caller: Caller = request.state.caller
        if not caller.sees_figures:
            raise caller.refusal()
        is_admin, fault = caller.is_admin, self._store.fault
        if fault and (self._trial is None or self._trial.done()):
            self._trial = asyncio.create_task(self._store.probe_write())
        status = {"signed_in": is_admin, "store": "faulty" if fault else "ok", "fault": fault if is_admin else None}
        return json_response(status)

    async def _sessions(self, request: Request) -> Response:
        request.state.caller.require_admin()
        await self._recorder.flush()
        limit, cursor = _page(request)
        query = query_of(request) if "q" in request.query_params else ""
        listing = SessionFilter(limit, cursor, query, self._timeout)
        return json_response(await browse_sessions(self._store, self._titles, listing))

    async def _savings(self, request: Request) -> Response:
        scope = await self._visible_scope(request.state.caller)
        since = date.min
        if "days" in request.query_params:
            since = date.today() - timedelta(_whole(request, "days", MAX_REPORT_DAYS) - 1)
        return json_response(await self._books.report(scope, since))

    async def _session(self, request: Request) -> Response:
        if request.method == "DELETE":
            identity = await self._writable(request)
            if request.query_params.get("all") != "true":
                await require_single_history(self._store, identity, "Add ?all=true to forget them all.")
            await self._engine.forget(identity.key)
            return Response(status_code=204)
        identity = await self._readable(request)
        session = await describe_session(self._store, identity, summary_timeout=self._timeout)
        if session is None:
            raise no_session()
        titles = await self._titles.for_sessions([identity.key])
        session["title"] = titles.get(identity.key) or session["task"]
        return json_response(session | {"savings": (await self._books.session_totals(identity.key)).savings()})

    async def _events(self, request: Request) -> Response:
        identity = await self._readable(request)
        return json_response(await list_events(self._store, identity, *_page(request)))

    async def _checkpoint(self, request: Request) -> Response:
        identity = await self._readable(request)
        checkpoint = await describe_checkpoint(self._store, identity, unquote(request.path_params["checkpoint"]))
        if checkpoint is None:
            raise HTTPException(404, "The session has no such checkpoint.")
        return json_response(checkpoint)

    async def _export(self, request: Request) -> Response:
        identity = await self._readable(request)
        if (checkpoint := await find_latest_handoff(self._store, identity)) is None:
            raise HTTPException(409, "The session has no handoff yet. A compaction makes one.")
        return Response(
            handoff_to_markdown(identity.key, checkpoint).encode(errors="replace"), media_type="text/markdown"
        )

    async def _compact(self, request: Request) -> Response:
        identity = await self._writable(request)
        options = _parsed(await _text(request) or "{}")
        if not isinstance(options, dict) or options.keys() - {"focus"} or not isinstance(options.get("focus", ""), str):
            raise HTTPException(400, 'The body must be empty, or `{"focus": TEXT}`.')
        await request_compaction(self._store, identity, options.get("focus", "")[:MAX_FOCUS_CHARACTERS])
        return Response(status_code=202)

    async def _state(self, request: Request) -> Response:
        identity = await self._writable(request, create=True)
        text = await _text(request)
        if text and request.headers.get("content-type", "").partition(";")[0].strip().lower().endswith("json"):
            state = _parsed(text)
            is_empty = state in (None, {}, [])
            text = state if isinstance(state, str) else "" if is_empty else json.dumps(state, ensure_ascii=False)
        await set_client_state(self._store, identity, text)
        return Response(status_code=204)


def query_of(request: Request) -> str:
    query = request.query_params.get("q", "").strip()
    if not 0 < len(query) <= QUERY_CHARACTERS:
        raise HTTPException(400, f"`q` must be the text to find, of at most {QUERY_CHARACTERS} characters.")
    return query


def _page(request: Request) -> tuple[int, str | None]:
    limit = _whole(request, "limit", MOST_PER_PAGE) if "limit" in request.query_params else DEFAULT_PAGE_SIZE
    return limit, request.query_params.get("cursor")


def _whole(request: Request, name: str, most: int) -> int:
    value = request.query_params[name]
    if not (value.isdecimal() and len(value) < 10 and 1 <= int(value) <= most):
        raise HTTPException(400, f"`{name}` must be a whole number from 1 to {most}.")
    return int(value)


async def _text(request: Request) -> str:
    body = bytearray()
    async for chunk in chunks(request.receive):
        body += chunk
        if len(body) > BODY_BYTES:
            raise HTTPException(413, f"The body is over the limit of {BODY_BYTES} bytes.")
    try:
        return body.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise HTTPException(400, "The body must be UTF-8.") from None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not valid JSON.") from None
