"""The proxy's handling of one model call, from the client's bytes to the provider's reply.

`pipeline` is the place to start, and calls the other stages in order:

1. `intake` turns the HTTP request into a `ProxyCall`, with the help of `identity` and `parser`. Where the provider
   holds part of the history, `stored` supplies that part.
2. `core.driver` chooses the view.
3. `forwarding` sends the view to one of the `upstreams`.
4. `retry` chooses another view if the provider rejects the first.
5. `usage_observer` learns from the reply, `report` records the call, and `archive` stores any text that must be kept.

`engine` wires these together. `summaries` runs summary calls in the background, `session_cache` bounds the memory that
sessions take, and `scheduling` moves heavy work off the event loop.
"""
