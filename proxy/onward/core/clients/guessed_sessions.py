"""Keeps users apart in a session that no client named.

Such a session holds every history that opens with the same messages, and those histories may be different people's.
Checkpoints and summaries are looked up by a hash of the messages, so users stay apart as long as nothing else goes into
a checkpoint or summary. In a shared session the summariser therefore sees no system prompt, tools or focus, the hash
covers every tool result, and a client cannot supply state.
"""

from __future__ import annotations

from collections.abc import Sequence

from onward.core.call import Call
from onward.core.records import HistoryRef, SessionRecord
from onward.history.history import History

# It takes an opening, a reply and what followed to tell one user's history from another's.
MIN_IDENTIFYING_MESSAGES = 3


def find_supplied_state(call: Call, record: SessionRecord) -> str:
    """Return the state that the client supplied for this call's history.

    A guessed session has such state only if an earlier release stored it, together with the history that it was for.
    """
    if call.is_guessed and not _identifies(record.supplied_state_for, call.history):
        return ""
    return record.supplied_state


def find_pending_compaction(call: Call, record: SessionRecord) -> str | None:
    """Return the focus of the manual compaction that is pending for this history, or None if there is none."""
    focus = record.pending_compaction
    if focus is None or not call.is_guessed:
        return focus
    if not _matches(record.pending_compaction_for, call.history):
        return None
    if focus and not _identifies(record.pending_compaction_for, call.history):
        return None
    return focus


def _identifies(refs: Sequence[HistoryRef], history: History) -> bool:
    """Return whether the references match so much of the history that text meant for them may be shown in it."""
    return any(ref.length >= MIN_IDENTIFYING_MESSAGES for ref in refs) and _matches(refs, history)


def _matches(refs: Sequence[HistoryRef], history: History) -> bool:
    return all(history.begins_with(ref.length, ref.link) for ref in refs)
