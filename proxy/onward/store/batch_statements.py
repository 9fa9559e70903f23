"""The statements that record a batch of activity, apart from the sessions' own rows."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from onward.core.records import SessionIdentity
from onward.store.backends.base import Row, Statement
from onward.store.encryption import Cipher
from onward.store.liveness import this_process
from onward.store.models import Event, EventKind, PendingWrites, encode_record

EncodeEvent = Callable[[Event, str], str]  # from an event and its session's key
_CONVERSATION = (
    "INSERT INTO onward_conversations AS c VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (session, id) DO UPDATE SET role = excluded.role, agent = excluded.agent, "
    "task = coalesce(c.task, excluded.task), "
    "updated = excluded.updated, calls = c.calls + excluded.calls, failures = c.failures + excluded.failures, "
    "tokens = CASE excluded.tokens WHEN 0 THEN c.tokens ELSE excluded.tokens END, "
    "last_call = coalesce(excluded.last_call, c.last_call)"
)


def statements(
    batch: Sequence[tuple[SessionIdentity, PendingWrites]], seal: Cipher, encoded: EncodeEvent
) -> list[Statement]:
    answered = [(who.key, mark) for who, activity in batch for mark in activity.answered_fingerprints]
    events = [(who.key, event) for who, activity in batch for event in activity.events]
    begun = [
        (who.key, at, encoded(event, who.key), this_process(), time.time())
        for who, activity in batch
        for at, event in activity.begun.items()
    ]
    ended = [(who.key, at) for who, activity in batch for at in activity.ended]
    every: list[Statement] = [
        ("INSERT INTO onward_answered VALUES (?, ?) ON CONFLICT DO NOTHING", answered),
        (
            "INSERT INTO onward_events (session, kind, data) VALUES (?, ?, ?)",
            [(key, event.kind.value, encoded(event, key)) for key, event in events],
        ),
        ("INSERT INTO onward_unfinished VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", begun),
        ("DELETE FROM onward_unfinished WHERE session = ? AND began = ?", ended),
        (_CONVERSATION, [row for who, activity in batch for row in _conversations(who.key, activity, seal, encoded)]),
    ]
    texts = defaultdict[str, list[Row]](list)
    for sql, rows in (each for _, activity in batch for each in activity.text_statements):
        texts[sql] += rows
    every += texts.items()
    return [statement for statement in every if statement[1]]


def _conversations(key: str, activity: PendingWrites, seal: Cipher, encoded: EncodeEvent) -> Iterator[Row]:
    calls: dict[str, list[Event]] = {}
    for event in [*activity.events, *activity.begun.values()]:
        if event.kind is EventKind.CALL:
            calls.setdefault(event.conversation, []).append(event)
    for id, events in sorted(calls.items()):
        ended = [event for event in events if event.at not in activity.begun]
        task, first, last = activity.tasks.get(id), events[0], events[-1]
        yield (
            *(key, id, last.role, last.agent, seal.encrypt(encode_record(task), "task", key, id) if task else None),
            *(first.at, last.at),
            *(len(ended), sum(event.has_failed for event in ended), last.history_tokens),
            encoded(ended[-1], key) if ended else None,
        )
