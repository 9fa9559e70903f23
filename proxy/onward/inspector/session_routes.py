"""The routes for sessions, their events and checkpoints, savings, and the three writes to a session.

Events and messages are written to the store in batches. So each route flushes them first, and a caller always sees the
calls that it has just made.
"""

from __future__ import annotations

import asyncio
from datetime import date, timedelta

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from onward.core.records import SessionIdentity
from onward.costs.report import MAX_REPORT_DAYS, CostReporter
from onward.engine.engine import Engine
from onward.engine.intake import MAX_FOCUS_CHARACTERS
from onward.inspector import params
from onward.inspector.access import Caller, find_session_to_read, find_session_to_write, get_caller, no_such_session
from onward.inspector.responses import StatusResponse, json_response
from onward.json_codec import to_readable_json
from onward.store.queries.checkpoints import describe_checkpoint, find_latest_handoff, handoff_to_markdown
from onward.store.queries.events import list_events
from onward.store.queries.sessions import SessionFilter, browse_sessions, describe_session, list_sessions
from onward.store.session_commands import request_compaction, require_single_history, set_client_state
from onward.store.user_messages import SessionTitles

SESSION_PATH = "/onward/sessions/{id}"


class SessionRoutes:
    """Serves the JSON API, apart from views, searches and the event stream."""

    def __init__(self, engine: Engine, costs: CostReporter) -> None:
        self._engine = engine
        self._store = engine.store
        self._costs = costs
        self._titles = SessionTitles(engine.store)
        self._summary_timeout = engine.settings.summary_timeout
        self._store_probe: asyncio.Task[None] | None = None

    def routes(self) -> list[Route]:
        """Return the routes."""
        return [
            Route("/onward/status", self._get_status),
            Route("/onward/savings", self._get_savings),
            Route("/onward/sessions", self._list_sessions),
            Route(SESSION_PATH, self._get_or_delete_session, methods=["GET", "DELETE"]),
            Route(SESSION_PATH + "/events", self._list_events),
            Route(SESSION_PATH + "/checkpoints/{checkpoint}", self._get_checkpoint),
            Route(SESSION_PATH + "/export", self._export_handoff),
            Route(SESSION_PATH + "/compact", self._request_compaction, methods=["POST"]),
            Route(SESSION_PATH + "/state", self._put_state, methods=["PUT"]),
        ]

    # Across sessions

    async def _get_status(self, request: Request) -> Response:
        """Report on the store. A faulty one is probed in the background, so that its recovery shows without a call."""
        caller = get_caller(request)
        caller.require_figures()
        fault = self._store.fault
        if fault and (self._store_probe is None or self._store_probe.done()):
            self._store_probe = asyncio.create_task(self._store.probe_write())
        status: StatusResponse = {
            "signed_in": caller.is_admin,
            "store": "faulty" if fault else "ok",
            "fault": fault if caller.is_admin else None,
        }
        return json_response(status)

    async def _get_savings(self, request: Request) -> Response:
        scope = await self._visible_scope(get_caller(request))
        since = date.min
        if days := params.read_number(request, "days", MAX_REPORT_DAYS):
            since = date.today() - timedelta(days=days - 1)
        limit, cursor = params.read_page(request)
        return json_response(await self._costs.report(scope, since, limit, cursor))

    async def _list_sessions(self, request: Request) -> Response:
        get_caller(request).require_admin()
        await self._flush()
        limit, cursor = params.read_page(request)
        query = params.read_search_query(request) if "q" in request.query_params else ""
        session_filter = SessionFilter(limit, cursor, query, self._summary_timeout)
        return json_response(await browse_sessions(self._store, self._titles, session_filter))

    # Reading one session

    async def _get_or_delete_session(self, request: Request) -> Response:
        if request.method == "DELETE":
            return await self._delete_session(request)
        return await self._get_session(request)

    async def _get_session(self, request: Request) -> Response:
        identity = await self._session_to_read(request)
        session = await describe_session(self._store, identity, summary_timeout=self._summary_timeout)
        if session is None:
            raise no_such_session()
        titles = await self._titles.for_sessions([identity.key])
        session["title"] = titles.get(identity.key) or session["task"]
        totals = await self._costs.session_totals(identity.key)
        return json_response(session | {"savings": totals.savings()})

    async def _list_events(self, request: Request) -> Response:
        identity = await self._session_to_read(request)
        limit, cursor = params.read_page(request)
        return json_response(await list_events(self._store, identity, limit, cursor))

    async def _get_checkpoint(self, request: Request) -> Response:
        identity = await self._session_to_read(request)
        checkpoint = await describe_checkpoint(self._store, identity, params.read_path_param(request, "checkpoint"))
        if checkpoint is None:
            raise HTTPException(404, "The session has no such checkpoint.")
        return json_response(checkpoint)

    async def _export_handoff(self, request: Request) -> Response:
        identity = await self._session_to_read(request)
        checkpoint = await find_latest_handoff(self._store, identity)
        if checkpoint is None:
            raise HTTPException(409, "The session has no handoff yet. A compaction makes one.")
        markdown = handoff_to_markdown(identity.key, checkpoint)
        return Response(markdown.encode(errors="replace"), media_type="text/markdown")

    # Writing to one session

    async def _delete_session(self, request: Request) -> Response:
        identity = await self._session_to_write(request)
        if request.query_params.get("all") != "true":
            await require_single_history(self._store, identity, "Add ?all=true to forget them all.")
        await self._engine.forget(identity.key)
        return Response(status_code=204)

    async def _request_compaction(self, request: Request) -> Response:
        identity = await self._session_to_write(request)
        focus = _parse_focus(await params.read_text_body(request))
        await request_compaction(self._store, identity, focus[:MAX_FOCUS_CHARACTERS])
        return Response(status_code=202)

    async def _put_state(self, request: Request) -> Response:
        identity = await self._session_to_write(request, create=True)
        state = await params.read_text_body(request)
        if state and params.has_json_body(request):
            state = _json_state_to_text(state)
        await set_client_state(self._store, identity, state)
        return Response(status_code=204)

    # Finding what a caller may reach

    async def _flush(self) -> None:
        await self._engine.archive.flush()

    async def _session_to_read(self, request: Request) -> SessionIdentity:
        await self._flush()
        return await find_session_to_read(self._store, get_caller(request), params.read_path_param(request, "id"))

    async def _session_to_write(self, request: Request, *, create: bool = False) -> SessionIdentity:
        await self._flush()
        id_or_name = params.read_path_param(request, "id")
        return await find_session_to_write(self._store, get_caller(request), id_or_name, create=create)

    async def _visible_scope(self, caller: Caller) -> str | None:
        """Return the one scope whose figures the caller may see, or None if it may see all. Raises HTTPException."""
        await self._flush()
        if caller.sees_figures:
            return None
        # Any string passes for a credential, so it counts only if it has a session.
        if caller.scope:
            first_page = await list_sessions(self._store, 1, None, caller.scope)
            if first_page["sessions"]:
                return caller.scope
        raise caller.access_error("a session's credential or the admin token")


def _parse_focus(body: str) -> str:
    """Return the focus in the body of a request to compact, which may have none."""
    options = params.parse_json_body(body) if body else {}
    if isinstance(options, dict) and options.keys() <= {"focus"}:
        focus = options.get("focus", "")
        if isinstance(focus, str):
            return focus
    raise HTTPException(400, 'The body must be empty, or `{"focus": TEXT}`.')


def _json_state_to_text(body: str) -> str:
    """Return the text that a handoff shows for a state in JSON. An empty value gives none, which clears the state."""
    state = params.parse_json_body(body)
    if isinstance(state, str):
        return state
    if state in (None, {}, []):
        return ""
    return to_readable_json(state)
