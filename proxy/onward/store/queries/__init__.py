"""Read-only views of the store, in the form that the HTTP API and the command line show.

The results hold session names and users' text, so they are for the admin alone. Every query may raise `StoreError`.

    responses     the types of the results, whose keys are a public format
    sessions      the list of sessions, with titles and search, and one session in detail
    threads       the threads within a session
    events        the events of calls and summaries
    checkpoints   checkpoints and their handoffs
    paging        cursors
"""
