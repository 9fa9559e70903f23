"""The HTTP server: what happens to a request before the engine sees it, and to the reply afterwards.

- `runner`: listening, and running the application under uvicorn. `upgrades` is a fix for uvicorn's parser.
- `app`: the ASGI application, which sends each request to `relay`, to a health probe, or to the `inspector` package.
- `relay`: one client request on its way to the provider, and the reply on its way back.
- `body`, `body_budget`: receiving a request body, within a memory budget for all bodies in flight.
- `auth`, `path_token`, `admin_token`: who may use the relay, and the tokens that they prove it with.
- `metrics`: the figures for Prometheus.
"""
