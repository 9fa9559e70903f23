"""What a client or an operator asks of a session as a whole: supplied state, a compaction, or to forget it.

A session that no client named holds every history that opens alike, and those may be different people's. Such a
session accepts no text, and accepts a compaction only while it holds a single history.
"""

from __future__ import annotations

from collections import Counter

from onward.core.state import Pin
from onward.store import catalogue
from onward.store.records import DERIVED, EventKind, Identity, Position
from onward.store.store import Store

NAME_IT = "Have the client name its session with the header X-Session-Id."


class Ambiguous(Exception):
    """It cannot be told which history an order is meant for."""


async def supply(store: Store, identity: Identity, text: str) -> None:
    """Store the client's state for the session's later handoffs. Raises Ambiguous."""
    if text and await _latest_positions(store, identity) is not None:
        raise Ambiguous(f"No client named this session, so its state could reach another person. {NAME_IT}")
    await store.put(identity, "supplied", text or None)


async def ask_to_compact(store: Store, identity: Identity, focus: str) -> None:
    """Have the session compacted at its next call. Raises Ambiguous."""
    positions = await check_single(store, identity, NAME_IT)
    if focus and positions is not None:
        raise Ambiguous(f"No client named this session, so a focus could reach another person. {NAME_IT}")
    await store.put(identity, "compact", focus, [Pin(each.length, each.link) for each in positions or ()])


async def check_single(store: Store, identity: Identity, remedy: str) -> list[Position] | None:
    """Raise Ambiguous if the session is known to hold several histories. Return as `_latest_positions` does."""
    positions = await _latest_positions(store, identity)
    if positions and len(positions) > 1:
        raise Ambiguous(
            f"No client named this session. It holds {len(positions)} histories that open alike, "
            f"which may be different people's. {remedy}"
        )
    return positions


async def _latest_positions(store: Store, identity: Identity) -> list[Position] | None:
    """Return where each history of a guessed session stands, or None for a session that its client named.

    A history that was answered twice counts as two. Calls stored before format 3 have no position.
    """
    if not identity.name.startswith(DERIVED):
        return None
    events = await store.unfinished(identity.key)
    events += [event async for event in catalogue.all_events(store, identity.key) if event.kind is EventKind.CALL]
    positions = {event.position.link: event.position for event in events if event.position}
    if not events or (positions and not any(each.is_guessed for each in positions.values())):
        return None  # a long name is hashed to the same form
    answers = Counter(event.position.link for event in events if event.position and event.outcome in ("ok", ""))
    ends = Counter[bytes]()
    for link, position in positions.items():
        ends[link] += answers[link] or 1
        ends[position.follows] -= answers[link] or 1
    return [positions[link] for link in ends.elements()]
