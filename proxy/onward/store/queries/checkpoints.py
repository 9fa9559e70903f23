"""Reads checkpoints and their handoffs, and exports a handoff as a document with which to carry on without Onward."""

from __future__ import annotations

import time
from collections.abc import Container, Mapping

from onward.analysis.recall_channel import format_reference
from onward.compaction.checkpoint import Action, Checkpoint, Handoff, MessageTreatment
from onward.core.records import SessionIdentity
from onward.store.models import Event
from onward.store.queries.events import iter_events
from onward.store.queries.responses import (
    CheckpointDetail,
    CheckpointInfo,
    HandoffInfo,
    HandoffPartInfo,
    MessageTreatmentInfo,
    RecalledTextInfo,
)
from onward.store.queries.threads import list_threads
from onward.store.sql_store import SqlStore

MAX_LISTED_CHECKPOINTS = 1000  # A session's newest checkpoints are the ones listed.


async def list_checkpoints(
    store: SqlStore, identity: SessionIdentity, creating_calls: Mapping[str, Event]
) -> list[CheckpointInfo]:
    """Return a session's checkpoints without their text, oldest first.

    `creating_calls` has the event of the call that made each checkpoint, by the checkpoint's id. A checkpoint is large,
    so it is read only if no such event describes it.
    """
    query = "SELECT id, created, length FROM onward_checkpoints WHERE session = ? ORDER BY number DESC LIMIT ?"
    checkpoints = []
    for checkpoint_id, created, length in reversed(await store.fetch(query, identity.key, MAX_LISTED_CHECKPOINTS)):
        call = creating_calls.get(checkpoint_id)
        if call and call.attempts == 1:  # The event of a retried call may cover several checkpoints.
            checkpoints.append(_summarise_from_call(call, created, length))
        elif checkpoint := await store.load_checkpoint(identity.key, checkpoint_id):
            checkpoints.append(_summarise_checkpoint(checkpoint, created))
    return checkpoints


async def describe_checkpoint(
    store: SqlStore, identity: SessionIdentity, checkpoint_id: str
) -> CheckpointDetail | None:
    """Return a checkpoint with its text, or None if the session has no checkpoint with this id."""
    if not checkpoint_id.isprintable():
        return None
    query = "SELECT created, data FROM onward_checkpoints WHERE session = ? AND id = ?"
    rows = await store.fetch(query, identity.key, checkpoint_id)
    if not rows:
        return None
    [(created, data)] = rows
    checkpoint = store.read_record(data, Checkpoint, "checkpoint", identity.key, checkpoint_id)
    return {
        **_summarise_checkpoint(checkpoint, created),
        "budget": checkpoint.budget or None,
        "folded_messages": checkpoint.fold,
        "edited_messages": len(checkpoint.edits),
        "handoff": _describe_handoff(checkpoint.handoff),
        "contents": [_describe_treatment(treatment) for treatment in checkpoint.contents],
        "recalled": _find_recalled_text(checkpoint),
    }


async def find_latest_handoff(store: SqlStore, identity: SessionIdentity) -> CheckpointDetail | None:
    """Return the main thread's newest checkpoint that has a handoff, or None if there is no such checkpoint."""
    excluded_ids = await _find_other_threads_checkpoints(store, identity)
    query = "SELECT id FROM onward_checkpoints WHERE session = ? AND has_handoff = 1 ORDER BY number DESC"
    for (checkpoint_id,) in await store.fetch(query, identity.key):
        if checkpoint_id not in excluded_ids:
            return await describe_checkpoint(store, identity, checkpoint_id)
    return None


def handoff_to_markdown(session_key: str, checkpoint: CheckpointDetail) -> str:
    """Return the handoff of a checkpoint from `find_latest_handoff` as a Markdown document."""
    created = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(checkpoint["created"]))
    paragraphs = [
        f"# Compacted history of session {session_key}",
        f"On {created}, this text replaced the first {checkpoint['folded_messages']:,} messages.\n"
        "Later messages are not included.",
    ]
    if handoff := checkpoint["handoff"]:
        paragraphs += [part["text"] for part in handoff["parts"]]
    return "\n\n".join(paragraphs)


async def _find_other_threads_checkpoints(store: SqlStore, identity: SessionIdentity) -> set[str]:
    """Return the ids of the checkpoints that belong to threads other than the main thread."""
    threads = await list_threads(store, identity)
    other_thread_ids = {thread["id"] for thread in threads[1:]}
    if not other_thread_ids:
        return set()
    calls = await store.load_unfinished_calls(identity.key)
    calls += [event async for event in iter_events(store, identity.key) if event.trigger]
    return {call.checkpoint for call in calls if call.conversation in other_thread_ids}


def _summarise_from_call(call: Event, created: float, length: int) -> CheckpointInfo:
    return CheckpointInfo(
        id=call.checkpoint,
        created=created,
        messages=length,
        actions=_sort_actions(call.actions),
        trigger=call.trigger,
        tokens_before=call.tokens_before,
        tokens_after=call.view_tokens,
    )


def _summarise_checkpoint(checkpoint: Checkpoint, created: float) -> CheckpointInfo:
    return CheckpointInfo(
        id=checkpoint.id,
        created=created,
        messages=checkpoint.length,
        actions=_sort_actions(checkpoint.actions),
        trigger=str(checkpoint.trigger),
        tokens_before=checkpoint.tokens_before,
        tokens_after=checkpoint.tokens_after,
    )


def _sort_actions(actions: Container[str]) -> list[str]:
    """Return a checkpoint's actions in the enum's order, leaving out a call's other actions, such as `cap`."""
    return [action.value for action in Action if action in actions]


def _describe_handoff(handoff: Handoff | None) -> HandoffInfo | None:
    if handoff is None:
        return None
    return HandoffInfo(
        tokens=handoff.weight.tokens,
        images=len(handoff.images),
        summarised_messages=handoff.summarised,
        parts=[HandoffPartInfo(name=part.name, tokens=part.tokens, text=part.text) for part in handoff.sections],
    )


def _describe_treatment(treatment: MessageTreatment) -> MessageTreatmentInfo:
    return MessageTreatmentInfo(
        reference=format_reference(treatment.index),
        index=treatment.index,
        treatment=treatment.treatment,
        role=treatment.role,
        tool=treatment.tool,
        subject=treatment.subject,
        tokens=treatment.tokens,
        shown=treatment.shown,
    )


def _find_recalled_text(checkpoint: Checkpoint) -> list[RecalledTextInfo]:
    """Return the text that this checkpoint's recall added, as a list of at most one item.

    That is the last edit which made a message larger. Any earlier such edits belong to earlier checkpoints.
    """
    if Action.RECALL not in checkpoint.actions:
        return []
    for index, edit in sorted(checkpoint.edits.items(), reverse=True):
        if edit.appended or edit.saved.tokens < 0:
            text = edit.appended or "\n".join(filter(None, edit.parts.values()))
            return [RecalledTextInfo(reference=format_reference(index), text=text)]
    return []
