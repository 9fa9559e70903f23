"""The messages of a request, in a form that is the same for every API.

Adapters produce these types, and everything above them reads only these types.

- `message`: `Message` and its `Part`s.
- `history`: `History`, the indexed list of messages, with the hash chain that checkpoints are keyed on.
- `pairing`: which tool results answer which tool calls, and how to repair a step in which they do not match.
- `tokens`: token estimates, and the provider's counts that correct them.
- `memo`: `memoize`, which caches a derived value on the object that it was derived from.
"""
