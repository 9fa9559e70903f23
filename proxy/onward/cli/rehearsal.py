"""For `demo`: a stand-in provider on loopback, and a store that is thrown away."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from onward.engine.engine import Engine
from onward.settings import Settings
from onward.store.models import Event, EventKind
from onward.upstream.address import Address

Respond = Callable[[bytes], tuple[int, object]]  # a model call's body to the status and JSON of its answer


@contextlib.asynccontextmanager
async def rehearsing(settings: Settings, respond: Respond) -> AsyncIterator[Settings]:
    """`settings`, with the agent's calls going to `respond` and nowhere else."""

    async def handle(request: web.Request) -> web.Response:
        if request.method != "POST" or not request.path.startswith("/v1/"):
            return web.Response(status=404)
        status, answer = respond(await request.read())
        return web.json_response(answer, status=status)

    app = web.Application(client_max_size=1 << 40)
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        address = Address.parse(f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
        with tempfile.TemporaryDirectory(prefix="onward-") as folder:
            store = str(Path(folder, "onward.db"))
            yield replace(settings, upstream=address, anthropic_upstream=None, api_key=None, store=store, shadow=False)
    finally:
        await runner.cleanup()


class Record:
    """What an engine does with the one session that it serves."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._key = ""
        self.events: dict[EventKind, list[Event]] = {kind: [] for kind in EventKind}
        engine.write_buffer.listeners.append(lambda identity, event: self._add(identity.key, event))

    def _add(self, key: str, event: Event) -> None:
        self._key = key
        self.events.setdefault(event.kind, []).append(event)

    async def handoffs(self) -> dict[int, str]:
        """By the number of the call that each was made for, from 1."""
        found = {}
        for number, event in enumerate(self.events[EventKind.CALL], 1):
            if "compact" in event.actions:
                checkpoint = await self._engine.store.load_checkpoint(self._key, event.checkpoint)
                if checkpoint and checkpoint.handoff:
                    found[number] = checkpoint.handoff.text
        return found
