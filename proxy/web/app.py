"""The ASGI application."""

from __future__ import annotations

from starlette.types import Receive, Scope, Send

from proxy.engine.engine import Engine
from proxy.web.relay import Exchange
from proxy.web.routes import own_routes


class App:
    """`engine` must be entered for as long as the application serves."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._own = own_routes(engine)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/onward" or scope["path"].startswith("/onward/"):
            await self._own(scope, receive, send)
        else:
            await Exchange(self._engine, scope, receive, send).run()
