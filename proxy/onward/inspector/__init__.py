"""The routes under /onward/: the JSON API, and the web page that shows it.

docs/reference/api.md describes them for users.

- `router`: the table of routes, their common headers and their errors.
- `access`: who may see and change what.
- `session_routes`: sessions, their events and checkpoints, savings, and the three writes.
- `view_routes`: what the model saw on a call, and the search for a text across calls. `past_views` rebuilds a call's
  view, `passages` turns a view into readable text, and `search` finds a text in it.
- `event_stream`: new events, as server-sent events.
- `params`, `responses`: reading a request's parameters, and the types of the responses.
- `page`: the web page, assembled from `static/`.
"""
