"""What a client or an operator asks of a session as a whole: supplied state, a compaction, or to forget it.

A session that no client named holds every history that opens alike, and those may be different people's. An order is
then taken only if the session holds one history, and is pinned to that history as it stands.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from onward.core.state import Pin
from onward.store import catalogue
from onward.store.records import DERIVED, EventKind, Identity, Position
from onward.store.store import Store

NAME_IT = "Have the client name its session with the header X-Session-Id."


class Ambiguous(Exception):
    """It cannot be told which history an order is meant for."""


class Histories(NamedTuple):
    """Of a guessed session."""

    ends: list[Position]  # where each history stands
    is_complete: bool  # False if an earlier release recorded some of the calls, without their positions


async def supply(store: Store, identity: Identity, text: str) -> None:
    """Raises Ambiguous."""
    pins = await _pins(store, identity, has_text=bool(text))
    await store.put(identity, "supplied", text or None, pins)


async def ask_to_compact(store: Store, identity: Identity, focus: str) -> None:
    """Raises Ambiguous."""
    await store.put(identity, "compact", focus, await _pins(store, identity, has_text=bool(focus)))


async def check_single(store: Store, identity: Identity, remedy: str) -> Histories | None:
    """Raises Ambiguous if the session is known to hold several histories."""
    if (found := await histories(store, identity)) and len(found.ends) > 1:
        raise Ambiguous(
            f"No client named this session. It holds {len(found.ends)} histories that open alike, "
            f"which may be different people's. {remedy}"
        )
    return found


async def _pins(store: Store, identity: Identity, has_text: bool) -> list[Pin]:
    if (found := await check_single(store, identity, NAME_IT)) is None:
        return []
    is_known = found.is_complete and found.ends and found.ends[0].is_distinct
    if not is_known and (has_text or (found.is_complete and found.ends)):
        raise Ambiguous(f"No client named this session, and another person's could not yet be told from it. {NAME_IT}")
    return [Pin(each.length, each.link) for each in found.ends]


async def histories(store: Store, identity: Identity) -> Histories | None:
    """None for a session that its client named. A history that was answered twice counts as two."""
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
    return Histories([positions[link] for link in ends.elements()], all(event.position for event in events))
