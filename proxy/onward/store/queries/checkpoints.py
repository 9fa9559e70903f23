"""A handoff as a document, to carry on from without Onward."""

from __future__ import annotations

import time
from dataclasses import asdict

from onward.analysis.recall_channel import format_reference
from onward.compaction.checkpoint import Action, Checkpoint
from onward.core.records import SessionIdentity
from onward.store.queries import threads as conversations
from onward.store.queries.events import (
    iter_events,
)
from onward.store.queries.responses import EventInfo
from onward.store.queries.threads import list_threads
from onward.store.sql_store import SqlStore


def handoff_to_markdown(session: str, checkpoint: EventInfo) -> str:
    """`checkpoint` is as `catalogue.latest_handoff` gives it."""
    made = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(checkpoint["created"]))
    note = f"Made on {made}, in place of the first {checkpoint['folded_messages']:,} messages."
    texts = [part["text"] for part in checkpoint["handoff"]["parts"]]
    return "\n\n".join([f"# Handoff of session {session}", f"{note}\nLater messages are not in it.", *texts])


async def describe_checkpoint(store: SqlStore, identity: SessionIdentity, id: str) -> EventInfo | None:
    """Why it was made, and its `handoff`, which is None until the first compaction."""
    query = "SELECT created, data FROM onward_checkpoints WHERE session = ? AND id = ?"
    rows = await store.fetch(query, identity.key, id) if id.isprintable() else ()
    return (
        _whole(rows[0][0], store.read_record(rows[0][1], Checkpoint, "checkpoint", identity.key, id)) if rows else None
    )


async def find_latest_handoff(store: SqlStore, identity: SessionIdentity) -> EventInfo | None:
    """The main conversation's newest checkpoint that has a handoff, as from `checkpoint`."""
    listed = await list_threads(store, identity)
    aside = {each["id"] for each in listed[1:]}
    others = {
        call["checkpoint"] for call in await conversations.unfinished(store, identity) if call["conversation"] in aside
    }
    if aside:
        events = iter_events(store, identity.key)
        others |= {event.checkpoint async for event in events if event.trigger and event.conversation in aside}
    query = "SELECT id FROM onward_checkpoints WHERE session = ? AND has_handoff = 1 ORDER BY number DESC"
    newest = next((id for (id,) in await store.fetch(query, identity.key) if id not in others), None)
    return await describe_checkpoint(store, identity, newest) if newest else None


def _reason(actions: tuple[Action, ...], trigger: str, before: int, after: int) -> EventInfo:
    names = [action.value for action in Action if action in actions]
    return {"actions": names, "trigger": str(trigger), "tokens_before": before, "tokens_after": after}


def _whole(created: float, stored: Checkpoint) -> EventInfo:
    return {
        "id": stored.id,
        "created": created,
        "messages": stored.length,
        **_reason(stored.actions, stored.trigger, stored.tokens_before, stored.tokens_after),
        "budget": stored.budget or None,
        "folded_messages": stored.fold,
        "edited_messages": len(stored.edits),
        "handoff": _handoff(stored),
        "contents": [{"reference": format_reference(item.index), **asdict(item)} for item in stored.contents],
        "recalled": _recalled(stored),
    }


def _handoff(stored: Checkpoint) -> EventInfo | None:
    """Its text is that of the parts, with an empty line between each and the next."""
    if (handoff := stored.handoff) is None:
        return None
    return {
        "tokens": handoff.weight.tokens,
        "images": len(handoff.images),
        "summarised_messages": handoff.summarised,
        "parts": [{"name": part.name, "tokens": part.tokens, "text": part.text} for part in handoff.sections],
    }


def _recalled(stored: Checkpoint) -> list[EventInfo]:
    """The text that a recall put into the newest step. Earlier ones belong to earlier checkpoints."""
    texts = (
        (index, edit.appended or "\n".join(filter(None, edit.parts.values())))
        for index, edit in sorted(stored.edits.items())
        if Action.RECALL in stored.actions and (edit.appended or edit.saved.tokens < 0)
    )
    return [{"reference": format_reference(index), "text": text} for index, text in texts][-1:]
