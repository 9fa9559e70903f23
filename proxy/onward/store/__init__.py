"""Persistence: what Onward keeps beyond the life of a process, as portable SQL on SQLite or PostgreSQL.

Start at `sql_store`, which loads and saves sessions, checkpoints and summaries.

    backends/          the `Database` protocol and its implementations
    session_store      the driver's `Store` interface, on top of `sql_store` and `write_buffer`
    connection         opening a database, checking its key, and surviving its faults
    models             events and the other stored records, and their encoding
    write_buffer       batches the writes that a call need not wait for; `batch_statements` has their SQL
    encryption         the cipher for stored text; `rekeying` changes a store's key
    queries/           read-only views of the store, for the HTTP API and the command line
    session_commands   requests from a client or an operator about a whole session
    memories           summaries that sessions share through a memory bank
    message_archive    whole histories, kept under the setting `record`
    user_messages      titles and search, from the user's messages; `live_messages` adds the unstored messages
    stats              counts of what happened in a session; `explanations` puts outcomes into words
    liveness           tells whether the process that began a call is still running
    migrations/        the schema, as numbered scripts for each database
"""
