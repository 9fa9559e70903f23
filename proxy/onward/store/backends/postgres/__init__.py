"""PostgreSQL as the store's database, for replicas that share one store. It needs the `postgres` extra.

`database` implements the `Database` protocol. It builds on `pool` for connections that fail fast during an outage, on
`claims` for locks between replicas, and on `url` for keeping the password out of messages.
"""
