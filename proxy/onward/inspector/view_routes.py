"""The routes that tell what the model saw: the view of any call, and on which calls a text was in view.

Rebuilding and searching views takes time in proportion to the history, so that work runs in a worker thread.
"""

from __future__ import annotations

import asyncio
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from onward.analysis.text.matching import unquote_phrase
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.compaction.layout import drop_outgrown_edits
from onward.core.parse_cache import SentView
from onward.core.records import SessionIdentity
from onward.engine.engine import Engine
from onward.inspector import params
from onward.inspector.access import find_session_to_read, get_caller
from onward.inspector.passages import ADDED_TREATMENT, iter_stored_passages, iter_view_passages
from onward.inspector.past_views import PastRequest, PastRequestReader, was_sent_unchanged
from onward.inspector.responses import FullViewResponse, PartialViewResponse, SearchResponse, json_response
from onward.inspector.search import ThreadSearch
from onward.store.message_archive import MessageArchive
from onward.store.models import Event, EventKind
from onward.store.queries.events import iter_events
from onward.store.queries.threads import list_threads


class _RequestedThread(NamedTuple):
    """The thread that a request asks about."""

    identity: SessionIdentity
    id: str
    is_main: bool


class ViewRoutes:
    """Serves `GET sessions/ID/view` and `GET sessions/ID/search`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._store = engine.store
        self._is_recording = engine.settings.record

    def routes(self) -> list[Route]:
        """Return the routes."""
        return [
            Route("/onward/sessions/{id}/view", self._get_view),
            Route("/onward/sessions/{id}/search", self._search),
        ]

    async def _get_view(self, request: Request) -> Response:
        """Answer with the view of the call that `?call=N` names, or else with the thread's latest view."""
        thread = await self._find_thread(request)
        call_param = request.query_params.get("call")
        latest = self._latest_sent_view(thread)
        if call_param is None and latest:
            return await asyncio.to_thread(self._render_latest_view, latest)

        calls = await self._list_calls(thread)
        if call_param is None and not calls:
            no_view: PartialViewResponse = {"held": False, "records": self._is_recording}
            return json_response(no_view)
        number = len(calls) if call_param is None else params.parse_number(call_param, len(calls))
        if number is None:
            raise HTTPException(404, f"`call` must be from 1 to {len(calls)}, the calls of that conversation.")
        call = calls[number - 1]
        reader = await self._open_reader(thread, [call])
        checkpoint = await self._load_checkpoint(thread, call)
        return await asyncio.to_thread(self._render_past_view, call, reader, checkpoint)

    async def _search(self, request: Request) -> Response:
        """Answer with the runs of calls on which the text `?q=` was in view, or was not."""
        thread = await self._find_thread(request)
        query = params.read_search_query(request)
        calls = await self._list_calls(thread)
        reader = await self._open_reader(thread, calls)
        checkpoints = await self._store.load_checkpoint_layouts(thread.identity.key)

        def search() -> Response:
            thread_search = ThreadSearch(unquote_phrase(query), reader, checkpoints)
            result: SearchResponse = {
                "spans": thread_search.find_spans(calls),
                "unsearched": thread_search.list_unsearched(),
                "unknown_prompts": reader.count_unknown_prompts(calls),
                "unknown_volatile": reader.count_unknown_volatile(calls),
                "records": self._is_recording,
            }
            return json_response(result)

        return await asyncio.to_thread(search)

    # Loading

    async def _find_thread(self, request: Request) -> _RequestedThread:
        """Return the thread that `?conversation=ID` names, or else the session's main thread."""
        await self._engine.archive.flush()
        identity = await find_session_to_read(self._store, get_caller(request), params.read_path_param(request, "id"))
        threads = await list_threads(self._store, identity)
        main_id = threads[0]["id"] if threads else ""
        thread_id = request.query_params.get("conversation", main_id)
        return _RequestedThread(identity, thread_id, is_main=thread_id == main_id)

    def _latest_sent_view(self, thread: _RequestedThread) -> SentView | None:
        """Return the thread's latest view, if this process still has it in memory."""
        return self._engine.sessions.find_sent_view(thread.identity.key, thread.id)

    async def _list_calls(self, thread: _RequestedThread) -> list[Event]:
        """Return the events of a thread's calls, oldest first."""
        calls = []
        async for event in iter_events(self._store, thread.identity.key):
            # An event without a role was stored before threads were told apart, and counts as the main thread's.
            is_in_thread = event.conversation == thread.id if event.role else thread.is_main
            if event.kind is EventKind.CALL and is_in_thread:
                calls.append(event)
        return calls

    async def _open_reader(self, thread: _RequestedThread, calls: list[Event]) -> PastRequestReader:
        reader = PastRequestReader(self._latest_sent_view(thread), MessageArchive(self._store, thread.identity.key))
        await reader.load(calls)
        return reader

    async def _load_checkpoint(self, thread: _RequestedThread, call: Event) -> Checkpoint | None:
        """Return the checkpoint that gave a call's view, or None if the call was not sent or its view was temporary."""
        if was_sent_unchanged(call):
            return EMPTY_CHECKPOINT
        if not call.attempts or not call.checkpoint:
            return None
        return await self._store.load_checkpoint(thread.identity.key, call.checkpoint)

    # Rendering, which runs in a worker thread

    def _render_latest_view(self, latest: SentView) -> Response:
        return self._full_view(
            latest.at, PastRequest(latest.history, latest.system_prompt, latest.volatile), latest.checkpoint
        )

    def _render_past_view(self, call: Event, reader: PastRequestReader, checkpoint: Checkpoint | None) -> Response:
        past_request = reader.read(call)
        if past_request is None or checkpoint is None or call.position is None:
            return self._partial_view(checkpoint)
        history = past_request.history.prefix(call.position.length)
        checkpoint = drop_outgrown_edits(history, checkpoint)
        return self._full_view(call.at, past_request._replace(history=history), checkpoint)

    def _full_view(self, sent_at: float, past_request: PastRequest, checkpoint: Checkpoint) -> Response:
        passages = list(iter_view_passages(past_request, checkpoint))
        has_added_text = any(passage["treatment"] == ADDED_TREATMENT for passage in passages)
        view: FullViewResponse = {
            "held": True,
            "at": sent_at,
            "unchanged": not (checkpoint.changes_messages or has_added_text),
            "passages": passages,
            "records": self._is_recording,
        }
        return json_response(view)

    def _partial_view(self, checkpoint: Checkpoint | None) -> Response:
        view: PartialViewResponse = {
            "held": False,
            "is_temporary": checkpoint is None,
            "stored": list(iter_stored_passages(checkpoint)) if checkpoint else [],
            "records": self._is_recording,
        }
        return json_response(view)
