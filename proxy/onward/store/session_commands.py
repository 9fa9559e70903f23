"""Requests from a client or an operator about a whole session: to supply state, to compact it, or to forget it.

A session that no client named is *guessed* from its opening messages. It holds every history that opens alike, and
those histories may belong to different people. So a guessed session accepts no text, which could reach another person,
and it accepts a compaction only while it holds a single history.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from onward.core.records import HistoryRef, SessionIdentity
from onward.store.models import AUTO_NAME_PREFIX, Event, EventKind, EventOutcome, HistoryPosition
from onward.store.queries.events import iter_events
from onward.store.sql_store import SqlStore

NAMING_ADVICE = "Have the client name its session with the header X-Session-Id."


class AmbiguousSessionError(Exception):
    """A request concerns a guessed session, and could affect a history that belongs to another person."""


async def set_client_state(store: SqlStore, identity: SessionIdentity, text: str) -> None:
    """Store the client's own state for the session's later handoffs. Empty text clears the state.

    Raises `AmbiguousSessionError` if text is given for a guessed session.
    """
    if text and await _find_guessed_histories(store, identity) is not None:
        raise AmbiguousSessionError(
            f"No client named this session, so its state could reach another person. {NAMING_ADVICE}"
        )
    await store.set_session_field(identity, "supplied", text or None)


async def request_compaction(store: SqlStore, identity: SessionIdentity, focus: str) -> None:
    """Have the session compacted at its next call, with a summary that dwells on `focus`.

    Raises `AmbiguousSessionError` if a guessed session holds several histories, or is given a focus.
    """
    histories = await require_single_history(store, identity, NAMING_ADVICE)
    if focus and histories is not None:
        raise AmbiguousSessionError(
            f"No client named this session, so the focus text could reach another person. {NAMING_ADVICE}"
        )
    pins = [HistoryRef(position.length, position.link) for position in histories or ()]
    await store.set_session_field(identity, "compact", focus, pins)


async def require_single_history(
    store: SqlStore, identity: SessionIdentity, advice: str
) -> list[HistoryPosition] | None:
    """Raise `AmbiguousSessionError`, ending with `advice`, if a guessed session is known to hold several histories.

    The result is None for a session that its client named. For a guessed session it lists the history, if any is known.
    """
    histories = await _find_guessed_histories(store, identity)
    if histories and len(histories) > 1:
        raise AmbiguousSessionError(
            f"No client named this session. It holds {len(histories)} conversations that begin the same way, "
            f"which may belong to different people. {advice}"
        )
    return histories


async def _find_guessed_histories(store: SqlStore, identity: SessionIdentity) -> list[HistoryPosition] | None:
    """Return the latest position of each history in a guessed session, or None for a session that its client named."""
    if not identity.name.startswith(AUTO_NAME_PREFIX):
        return None
    calls = await store.load_unfinished_calls(identity.key)
    calls += [event async for event in iter_events(store, identity.key) if event.kind is EventKind.CALL]
    if not calls:
        return None
    # Calls that were stored before format 3 have no position.
    positions = {call.position.link: call.position for call in calls if call.position}
    if positions and not any(position.is_guessed for position in positions.values()):
        return None  # The client gave a long name, which is hashed to the same form as a guessed name.
    return [positions[prefix_hash] for prefix_hash in _find_branch_tips(calls, list(positions.values()))]


def _find_branch_tips(calls: Sequence[Event], positions: Sequence[HistoryPosition]) -> list[bytes]:
    """Return the prefix hash of each history that no later call has continued.

    Each answer to a history opens a branch, and each call that follows the history uses up a branch. So a history that
    was answered twice counts as two.
    """
    answer_counts = Counter(
        call.position.link
        for call in calls
        if call.position and call.outcome in (EventOutcome.OK, EventOutcome.PENDING)
    )
    open_branches = Counter[bytes]()
    for position in positions:
        branches = max(answer_counts[position.link], 1)
        open_branches[position.link] += branches
        open_branches[position.follows] -= branches
    return list(open_branches.elements())
