"""The routes that tell what the model saw: the latest view, and a search of it and of the checkpoints."""

from __future__ import annotations

import asyncio
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from onward.compaction.checkpoint import Checkpoint
from onward.core.readings import Shown
from onward.engine.sessions import Sessions
from onward.store import conversations
from onward.store.journal import Journal
from onward.store.records import Identity
from onward.store.store import Store
from onward.web import reading
from onward.web.access import session_for
from onward.web.api import json_response

QUERY_CHARACTERS = 200
SEARCHED_CHECKPOINTS = 100  # the newest; each is read whole


class Views:
    def __init__(self, store: Store, journal: Journal, sessions: Sessions) -> None:
        self._store, self._journal, self._sessions = store, journal, sessions

    def routes(self) -> list[Route]:
        return [Route("/onward/sessions/{id}/view", self._view), Route("/onward/sessions/{id}/search", self._search)]

    async def _held(self, request: Request) -> tuple[Identity, Shown | None]:
        await self._journal.flush()
        identity = await session_for(
            self._store, request.state.caller, unquote(request.path_params["id"]), private=True
        )
        conversation = request.query_params.get("conversation")
        if conversation is None:
            conversation = next((each["id"] for each in await conversations.listed(self._store, identity)), "")
        session = self._sessions.find(identity.key)
        return identity, session.conversation.readings.shown(conversation) if session else None

    async def _view(self, request: Request) -> Response:
        _, held = await self._held(request)
        return await asyncio.to_thread(lambda: json_response(_whole(held) if held else {"held": False}))

    async def _search(self, request: Request) -> Response:
        identity, held = await self._held(request)
        query = request.query_params.get("q", "").strip()
        if not 0 < len(query) <= QUERY_CHARACTERS:
            raise HTTPException(400, f"`q` must be the text to find, of at most {QUERY_CHARACTERS} characters.")
        heads = (await self._store.state(identity.key)).heads
        if held:
            heads = [head for head in heads if held.history.begins_with(head.length, head.link)]
        searched = []
        for head in heads[-SEARCHED_CHECKPOINTS:]:
            if checkpoint := await self._store.checkpoint(identity.key, head.id):
                searched.append(await asyncio.to_thread(_in_checkpoint, query, checkpoint, held))
        found = await asyncio.to_thread(_in_held, query, held) if held else {"history": [], "view": []}
        return json_response(
            {"held": bool(held), **found, "checkpoints": searched, "skipped": len(heads) - len(searched)}
        )


def _whole(held: Shown) -> dict[str, Any]:
    return {
        "held": True,
        "at": held.at,
        "unchanged": not held.checkpoint.changes_messages,
        "passages": list(map(asdict, reading.passages(held.history, held.checkpoint))),
    }


def _in_held(query: str, held: Shown) -> dict[str, Any]:
    history, view = reading.passages(held.history), reading.passages(held.history, held.checkpoint)
    return {name: list(map(asdict, reading.find(query, each))) for name, each in (("history", history), ("view", view))}


def _in_checkpoint(query: str, checkpoint: Checkpoint, held: Shown | None) -> dict[str, Any]:
    """`in_view` is null where that cannot be told, or the text had not been written yet."""
    if held is None:
        found, is_missing = reading.find(query, reading.stored_passages(checkpoint)), False
    else:
        found = reading.find_at(query, held.history, checkpoint)
        is_missing = not found and bool(reading.find_at(query, held.history, Checkpoint(length=checkpoint.length)))
    in_view = True if found else False if is_missing else None
    return {"id": checkpoint.id, "in_view": in_view, "places": list(map(asdict, found))}
