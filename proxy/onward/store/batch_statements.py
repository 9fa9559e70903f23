"""Turns a batch of `PendingWrites` into SQL statements, with one statement for each table and many rows in each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from onward.core.records import SessionIdentity
from onward.store.backends.base import Row, Statement
from onward.store.encryption import Cipher
from onward.store.liveness import current_process_name
from onward.store.models import Event, EventKind, PendingWrites, encode_record

EventEncoder = Callable[[Event, str], str]  # It takes an event and its session's key.

_UPSERT_SESSION = (
    "INSERT INTO onward_sessions (session, scope, name, created, updated, calls, baselines) "
    "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session) DO UPDATE SET updated = excluded.updated, "
    "calls = onward_sessions.calls + excluded.calls, "
    "baselines = coalesce(excluded.baselines, onward_sessions.baselines)"
)
_INSERT_ANSWERED = "INSERT INTO onward_answered VALUES (?, ?) ON CONFLICT DO NOTHING"
_INSERT_EVENT = "INSERT INTO onward_events (session, kind, data) VALUES (?, ?, ?)"
_INSERT_UNFINISHED = "INSERT INTO onward_unfinished VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_DELETE_UNFINISHED = "DELETE FROM onward_unfinished WHERE session = ? AND began = ?"
_UPSERT_THREAD = (
    "INSERT INTO onward_conversations AS c "
    "(session, id, role, agent, task, created, updated, calls, failures, tokens, last_call) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (session, id) DO UPDATE SET role = excluded.role, agent = excluded.agent, "
    "task = coalesce(c.task, excluded.task), "
    "updated = excluded.updated, calls = c.calls + excluded.calls, failures = c.failures + excluded.failures, "
    "tokens = CASE excluded.tokens WHEN 0 THEN c.tokens ELSE excluded.tokens END, "
    "last_call = coalesce(excluded.last_call, c.last_call)"
)


def touch_session_statement(identity: SessionIdentity, now: float) -> Statement:
    """Return a statement that creates a session's row if it is missing, and marks the session as active now."""
    return _UPSERT_SESSION, [_build_session_row(identity, PendingWrites(), now)]


def build_batch_statements(
    batch: Sequence[tuple[SessionIdentity, PendingWrites]], cipher: Cipher, encode_event: EventEncoder, now: float
) -> list[Statement]:
    """Return the statements that store a batch. The sessions' rows come first, since all other rows refer to them."""
    rows_by_sql = defaultdict[str, list[Row]](list)
    for identity, writes in batch:
        key = identity.key
        rows_by_sql[_UPSERT_SESSION].append(_build_session_row(identity, writes, now))
        rows_by_sql[_INSERT_ANSWERED] += [(key, fingerprint) for fingerprint in writes.answered_fingerprints]
        rows_by_sql[_INSERT_EVENT] += [(key, event.kind.value, encode_event(event, key)) for event in writes.events]
        rows_by_sql[_INSERT_UNFINISHED] += [
            (key, began, encode_event(event, key), current_process_name(), now)
            for began, event in writes.begun_calls.items()
        ]
        rows_by_sql[_DELETE_UNFINISHED] += [(key, began) for began in writes.ended_call_times]
        rows_by_sql[_UPSERT_THREAD] += _build_thread_rows(key, writes, cipher, encode_event)
        for sql, rows in writes.text_statements:
            rows_by_sql[sql] += rows
    return [(sql, rows) for sql, rows in rows_by_sql.items() if rows]


def _build_session_row(identity: SessionIdentity, writes: PendingWrites, now: float) -> Row:
    baselines = encode_record(writes.baselines) if writes.baselines else None
    return identity.key, identity.scope, identity.name, now, now, writes.calls, baselines


def _build_thread_rows(key: str, writes: PendingWrites, cipher: Cipher, encode_event: EventEncoder) -> Iterator[Row]:
    """Yield a row for each thread that has a call in the batch. Only calls that have ended are counted."""
    calls_by_thread = defaultdict[str, list[Event]](list)
    for event in [*writes.events, *writes.begun_calls.values()]:
        if event.kind is EventKind.CALL:
            calls_by_thread[event.conversation].append(event)

    for thread_id, calls in sorted(calls_by_thread.items()):
        ended_calls = [call for call in calls if call.at not in writes.begun_calls]
        latest = calls[-1]
        encrypted_task = None
        if task := writes.tasks.get(thread_id):
            encrypted_task = cipher.encrypt(encode_record(task), "task", key, thread_id)
        last_ended_call = encode_event(ended_calls[-1], key) if ended_calls else None
        yield (
            key,
            thread_id,
            latest.role,
            latest.agent,
            encrypted_task,
            calls[0].at,
            latest.at,
            len(ended_calls),
            sum(call.has_failed for call in ended_calls),
            latest.history_tokens,
            last_ended_call,
        )
