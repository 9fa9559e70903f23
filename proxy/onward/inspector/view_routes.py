"""The routes that tell what the model saw: any call's view, and in which calls a text was in view."""

from __future__ import annotations

import asyncio
from typing import Any
from urllib.parse import unquote

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.core.parse_cache import SentView
from onward.core.records import SessionIdentity
from onward.engine.engine import Engine
from onward.inspector import passages as reading
from onward.inspector import past_views as past
from onward.inspector.access import session_to_read
from onward.inspector.passages import Finder
from onward.inspector.past_views import Sources, checkpoint_id, view_of
from onward.inspector.session_routes import json_response, query_of
from onward.store.message_archive import MessageArchive
from onward.store.models import Event, EventKind
from onward.store.queries.events import iter_events
from onward.store.queries.threads import list_threads


class Views:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._store = engine, engine.store

    def routes(self) -> list[Route]:
        return [Route("/onward/sessions/{id}/view", self._view), Route("/onward/sessions/{id}/search", self._search)]

    async def _session(self, request: Request) -> tuple[SessionIdentity, str, str]:
        """With the conversation that is asked for, and the main one."""
        await self._engine.archive.flush()
        id = unquote(request.path_params["id"])
        identity = await session_to_read(self._store, request.state.caller, id)
        main = next((each["id"] for each in await list_threads(self._store, identity)), "")
        return identity, request.query_params.get("conversation", main), main

    def _held(self, identity: SessionIdentity, conversation: str) -> SentView | None:
        session = self._engine.sessions.find(identity.key)
        return session.conversation.readings.shown(conversation) if session else None

    async def _calls(self, identity: SessionIdentity, conversation: str, main: str) -> list[Event]:
        """Those that were stored before conversations were told apart count as the main one's."""
        calls = (each async for each in iter_events(self._store, identity.key) if each.kind is EventKind.CALL)
        return [each async for each in calls if (each.conversation if each.role else main) == conversation]

    async def _sources(self, identity: SessionIdentity, conversation: str, calls: list[Event]) -> Sources:
        sources = Sources(self._held(identity, conversation), MessageArchive(self._store, identity.key))
        if positions := [each.position for each in calls if each.position and not sources.holds(each)]:
            await sources.recording.load((each.exact for each in positions), (each.prompt for each in positions))
        return sources

    def _answer(self, content: dict[str, Any]) -> Response:
        return json_response(msgspec.to_builtins(content | {"records": self._engine.settings.record}))

    async def _view(self, request: Request) -> Response:
        identity, conversation, main = await self._session(request)
        number = request.query_params.get("call")
        if number is None and (held := self._held(identity, conversation)):
            return await asyncio.to_thread(lambda: self._answer(_latest(held)))
        calls = await self._calls(identity, conversation, main)
        if number is None and not calls:
            return self._answer({"held": False})
        if number is not None and not (
            number.isascii() and number.isdecimal() and len(number) < 10 and 0 < int(number) <= len(calls)
        ):
            raise HTTPException(404, f"`call` must be from 1 to {len(calls)}, the calls of that conversation.")
        event = calls[int(number or 0) - 1]
        id, sources = checkpoint_id(event), await self._sources(identity, conversation, [event])
        checkpoint = (
            EMPTY_CHECKPOINT if id == "" else await self._store.load_checkpoint(identity.key, id) if id else None
        )
        return await asyncio.to_thread(lambda: self._answer(view_of(event, sources.of(event), checkpoint)))

    async def _search(self, request: Request) -> Response:
        identity, conversation, main = await self._session(request)
        finder, calls = Finder(query_of(request)), await self._calls(identity, conversation, main)
        sources = await self._sources(identity, conversation, calls)
        checkpoints = await self._store.load_checkpoint_layouts(identity.key)

        def search() -> Response:
            spans = past.spans(finder, calls, sources, checkpoints)
            prompts = {"unknown_prompts": sum(sources.prompt(each.position) is None for each in calls if each.position)}
            return self._answer(_in_held(finder, sources.held, checkpoints) | {"spans": spans, "skipped": 0} | prompts)

        return await asyncio.to_thread(search)


def _latest(held: SentView) -> dict[str, Any]:
    passages = list(reading.passages(held.history, held.checkpoint, held.system_prompt))
    return {"held": True, "at": held.at, "unchanged": not held.checkpoint.changes_messages, "passages": passages}


def _in_held(finder: Finder, held: SentView | None, checkpoints: dict[str, Checkpoint]) -> dict[str, Any]:
    """A checkpoint's `in_view` is null where that cannot be told, or the text had not been written yet."""
    if held is None:
        found = {id: finder.in_stored(each) for id, each in checkpoints.items()}
        stored = [{"id": id, "in_view": bool(places) or None, "places": places} for id, places in found.items()]
        return {"held": False, "history": [], "view": [], "checkpoints": stored}
    history, prompt, listed = held.history, finder.in_prompt(held.system_prompt), []
    for id, checkpoint in checkpoints.items():
        if history.begins_with(checkpoint.length, checkpoint.link):
            places = [*prompt, *finder.within(history, checkpoint, checkpoint.length)]
            is_known = places or finder.within(history, EMPTY_CHECKPOINT, checkpoint.length)
            listed.append({"id": id, "in_view": bool(places) if is_known else None, "places": places})
    whole, view = (
        [*prompt, *finder.within(history, each, len(history))] for each in (EMPTY_CHECKPOINT, held.checkpoint)
    )
    return {"held": True, "history": whole, "view": view, "checkpoints": listed}
