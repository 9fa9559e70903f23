"""Onward's own routes, under /onward/."""

from __future__ import annotations

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from proxy.engine.engine import Engine


def own_routes(engine: Engine) -> ASGIApp:
    async def health(_: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    return Starlette(routes=[Route("/onward/health", health)])
