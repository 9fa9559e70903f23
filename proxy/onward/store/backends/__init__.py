"""The databases that a store can run on.

`base` defines the `Database` protocol, and `factory` picks the implementation that the setting `store` names: `sqlite`
for a file, `memory` for `:memory:`, or `postgres` for a URL.
"""
