"""Recognises clients, and handles those that do more to their history than append to it.

- `identification`: which agent sent a request, and which thread of the session the request belongs to.
- `guessed_sessions`: clients that name no session, and may therefore share one.
- `volatility`: which messages a client will change by its next call, as `alignment` shows of its past calls.
- `stable_history`: sets those messages aside before planning.
- `sliding_window`: clients that drop their oldest messages.
- `self_compaction`: clients that replace their history with a summary of their own.
"""
