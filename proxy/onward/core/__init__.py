"""Sessions, and the one driver that takes a call from its history to its view. Nothing here opens a socket or a file.

The proxy, the library's `Compactor` and `onward replay` all run this code. Start with these modules:

- `driver`: the steps of one call, from matching a checkpoint to committing the next.
- `session`: all the mutable state of one session.
- `store`: the interface through which a session is persisted, and its in-memory implementation.
- `offline`: the driver without an event loop, for the library and for simulations.

`call`, `budget`, `view` and `records` define the values that those modules pass around. `planning` prepares the input
of `compaction.planner`. `tokens` predicts the provider's token counts, and `clients` handles clients that do more to
their history than append to it.
"""
