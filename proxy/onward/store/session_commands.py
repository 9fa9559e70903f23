"""What a client or an operator asks of a session as a whole: supplied state, a compaction, or to forget it.

A session that no client named holds every history that opens alike, and those may be different people's. Such a
session accepts no text, and accepts a compaction only while it holds a single history.
"""

from __future__ import annotations

from collections import Counter

from onward.core.records import HistoryRef, SessionIdentity
from onward.store.models import AUTO_NAME_PREFIX, EventKind, HistoryPosition
from onward.store.queries.events import iter_events
from onward.store.sql_store import SqlStore

NAME_IT = "Have the client name its session with the header X-Session-Id."


class AmbiguousSessionError(Exception):
    """It cannot be told which history an order is meant for."""


async def set_client_state(store: SqlStore, identity: SessionIdentity, text: str) -> None:
    """Store the client's state for the session's later handoffs. Raises Ambiguous."""
    if text and await _latest_positions(store, identity) is not None:
        raise AmbiguousSessionError(f"No client named this session, so its state could reach another person. {NAME_IT}")
    await store.set_session_field(identity, "supplied", text or None)


async def request_compaction(store: SqlStore, identity: SessionIdentity, focus: str) -> None:
    """Have the session compacted at its next call. Raises Ambiguous."""
    positions = await require_single_history(store, identity, NAME_IT)
    if focus and positions is not None:
        raise AmbiguousSessionError(f"No client named this session, so a focus could reach another person. {NAME_IT}")
    await store.set_session_field(
        identity, "compact", focus, [HistoryRef(each.length, each.link) for each in positions or ()]
    )


async def require_single_history(
    store: SqlStore, identity: SessionIdentity, remedy: str
) -> list[HistoryPosition] | None:
    """Raise Ambiguous if the session is known to hold several histories. Return as `_latest_positions` does."""
    positions = await _latest_positions(store, identity)
    if positions and len(positions) > 1:
        raise AmbiguousSessionError(
            f"No client named this session. It holds {len(positions)} histories that open alike, "
            f"which may be different people's. {remedy}"
        )
    return positions


async def _latest_positions(store: SqlStore, identity: SessionIdentity) -> list[HistoryPosition] | None:
    """Return where each history of a guessed session stands, or None for a session that its client named.

    A history that was answered twice counts as two. Calls stored before format 3 have no position.
    """
    if not identity.name.startswith(AUTO_NAME_PREFIX):
        return None
    events = await store.load_unfinished_calls(identity.key)
    events += [event async for event in iter_events(store, identity.key) if event.kind is EventKind.CALL]
    positions = {event.position.link: event.position for event in events if event.position}
    if not events or (positions and not any(each.is_guessed for each in positions.values())):
        return None  # a long name is hashed to the same form
    answers = Counter(event.position.link for event in events if event.position and event.outcome in ("ok", ""))
    ends = Counter[bytes]()
    for link, position in positions.items():
        ends[link] += answers[link] or 1
        ends[position.follows] -= answers[link] or 1
    return [positions[link] for link in ends.elements()]
