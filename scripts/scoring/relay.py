"""A relay on Starlette, uvicorn and httpx that never reads a body. It shows what a proxy that does nothing costs.

Usage: python relay.py PORT UPSTREAM
"""

import sys

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

TIMEOUT_SECONDS = 120
CONNECTION_BACKLOG = 4096  # The overhead benchmark opens hundreds of connections at once.


def main(port: int, upstream: str) -> None:
    """Relay each POST under /v1 to the same path under the upstream."""
    client = httpx.AsyncClient(base_url=upstream, timeout=TIMEOUT_SECONDS, limits=httpx.Limits(), trust_env=False)

    async def relay(request: Request) -> StreamingResponse:
        outgoing = client.build_request("POST", request.path_params["path"], content=await request.body())
        reply = await client.send(outgoing, stream=True)
        return StreamingResponse(reply.aiter_raw(), reply.status_code, background=BackgroundTask(reply.aclose))

    app = Starlette(routes=[Route("/v1/{path:path}", relay, methods=["POST"])])
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error", backlog=CONNECTION_BACKLOG)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
