"""Keeping users apart in a session that no client named.

Such a session holds every history that opens alike, and those may be different people's. Checkpoints and summaries are
looked up by a hash of the messages, so users stay apart as long as nothing else goes into them. In a shared session
the summariser therefore sees no system prompt, tools or focus, the hash covers every tool result, and a client cannot
supply state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onward.agents.profile import Profile
from onward.core.call import Call
from onward.core.records import HistoryRef, SessionRecord
from onward.history.history import MIN_MASKING_CALLS, History

MIN_PINNED_MESSAGES = 3  # an opening, a reply and what followed


def keyed(history: History, profile: Profile, is_shared: bool) -> History:
    """Return the history with the hash chain that suits its client.

    The chain for clients that mask old results leaves out the text of results, which may be all that tells two users
    apart. A shared session never uses that chain.
    """
    maskings = history.masking_calls
    if is_shared:
        maskings = 0
    elif profile.masks_results:
        maskings = max(maskings, MIN_MASKING_CALLS)
    if maskings == history.masking_calls:
        return history
    return replace(history, masking_calls=maskings)


def supplied_to(call: Call, state: SessionRecord) -> str:
    """Return the state that the client supplied for this call's history.

    A guessed session has such state only if an earlier release stored it, pinned to one history.
    """
    if call.is_guessed and not _may_carry_text(call.history, state.supplied_state_for):
        return ""
    return state.supplied_state


def compaction_for(call: Call, state: SessionRecord) -> str | None:
    """Return the focus of the manual compaction that is pending for this history, or None if there is none."""
    if not call.is_guessed:
        return state.pending_compaction
    applies = _may_carry_text if state.pending_compaction else _matches
    return state.pending_compaction if applies(call.history, state.pending_compaction_for) else None


def _may_carry_text(history: History, pins: Sequence[HistoryRef]) -> bool:
    return any(pin.length >= MIN_PINNED_MESSAGES for pin in pins) and _matches(history, pins)


def _matches(history: History, pins: Sequence[HistoryRef]) -> bool:
    return all(history.begins_with(pin.length, pin.link) for pin in pins)
