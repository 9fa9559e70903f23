"""The safety net: one more request after the provider has refused a view for something other than its size."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from enum import StrEnum

from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Action, Checkpoint, Trigger
from onward.compaction.context import PlanContext, SafeMode
from onward.compaction.invalidation import drop_stale_reasoning
from onward.compaction.planner import compact_everything
from onward.core.view import View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.planner import Planner
from onward.errors import StoreError
from onward.history.message import PartKind
from onward.logs import log
from onward.upstream.errors import ErrorKind, ProviderError

COMMIT_TRIES = 3  # against other processes
_REASONING = re.compile(r"think|reasoning|thought", re.IGNORECASE)
_STALE = re.compile(r"signature|bound to|cannot be modified", re.IGNORECASE)
# Local servers answer with a 500 when a chat template objects, often in the template's words alone.
_TEMPLATE = re.compile(
    r"template|jinja|must alternate|\broles?\b|(?:system|user|assistant|tool) (?:message|query|turn)", re.IGNORECASE
)
_POSITION = re.compile(r"\b(?:messages|input)[.\[](\d{1,6})")


class Instead(StrEnum):
    """What is sent in the refused view's place. The values are those of X-Onward-Fallback."""

    ORIGINAL = "original"  # the client's own request
    HANDOFF = "handoff"  # with no tail
    UNSIGNED = "unsigned"  # the same view without its signed reasoning


class Fallback:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    async def view(self, call: ProxyCall, refused: View, refusal: ProviderError) -> View | None:
        """A temporary view to try, or None if the refusal is not of Onward's making."""
        if not _is_about_form(refusal):
            return None
        checkpoint, is_about_reasoning = refused.checkpoint, bool(_REASONING.search(refusal.message))
        signed = _signed(call, checkpoint.fold) if is_about_reasoning else []
        shows_signed = any(number not in checkpoint.replaced_parts(index) for index, number in signed)
        # Also for an unchanged history: it may have been signed behind the views of an earlier token.
        if shows_signed and _STALE.search(refusal.message):
            return await self._planner.temporary_view(call, refused, Instead.UNSIGNED, _unsigned)
        if not checkpoint.changes_messages:
            return None
        misses_reasoning = bool(signed) and not checkpoint.caution and not _STALE.search(refusal.message)
        caution = SafeMode.KEEP_REASONING if misses_reasoning else SafeMode.NO_EDITS
        if misses_reasoning or not _was_signed_behind_a_view(call):
            original = replace(
                EMPTY_CHECKPOINT,
                length=checkpoint.length,
                link=checkpoint.link,
                trigger=Trigger.REFUSAL,
                caution=caution,
            )
            if view := self._planner.if_it_fits(call, refused, original):
                return replace(view, fallback=Instead.ORIGINAL)
        has_tail, has_state = checkpoint.fold < len(call.history), bool(checkpoint.handoff and checkpoint.handoff.kept)
        if not (has_tail or has_state):
            return None
        has_failed = call.thread.id in call.conversation.refused_handoffs
        if has_state and (not has_tail or has_failed or _blames_state(call, refused, refusal)):
            caution = SafeMode.STATELESS

        def folded(situation: PlanContext) -> Checkpoint:
            before = replace(situation.checkpoint, caution=caution)
            return compact_everything(replace(situation, checkpoint=before, forced_trigger=Trigger.REFUSAL))

        return await self._planner.temporary_view(call, refused, Instead.HANDOFF, folded)

    async def remember(self, call: ProxyCall, attempt: Attempt) -> Attempt:
        """Stores a view that worked, so that later calls build on it. One that failed too says nothing of the first."""
        view, session = attempt.view, call.session
        if attempt.reply.status != 200 or attempt.reply.error or not view.is_planned:
            if view.fallback == Instead.HANDOFF and attempt.reply.error and _is_about_form(attempt.reply.error):
                call.conversation.refused_handoffs.add(call.thread.id)
            return attempt
        call.conversation.refused_handoffs.discard(call.thread.id)
        log.warning("the provider refused a view, and accepted this instead: %s", view.fallback)
        async with session.lock:
            with contextlib.suppress(StoreError):
                for _ in range(COMMIT_TRIES):
                    await session.refresh(call.target.model_key)
                    if stored := await session.commit(view.checkpoint):
                        return replace(attempt, view=replace(view, checkpoint=stored, is_stored=True))
        return attempt


def _is_about_form(refusal: ProviderError) -> bool:
    """An overloaded server says nothing about the view."""
    is_template = refusal.kind is ErrorKind.TRANSIENT and bool(_TEMPLATE.search(refusal.message))
    return refusal.kind is ErrorKind.OTHER or is_template


def _blames_state(call: ProxyCall, refused: View, refusal: ProviderError) -> bool:
    """Whether the error names the type or the position of something that was carried across the fold."""
    handoff, history = refused.checkpoint.handoff, call.history
    kept = handoff.kept if handoff else ()
    parts = (history.messages[index].parts[number] for index, number in kept)
    if any(part.kind is PartKind.CONFIG and part.name in refusal.message for part in parts):
        return True
    position = _POSITION.search(refusal.message)
    return position is not None and int(position[1]) <= len(history.system_messages) + len({index for index, _ in kept})


def _signed(call: ProxyCall, start: int) -> list[tuple[int, int]]:
    messages = enumerate(call.history.messages[start:], start)
    return [
        (i, n)
        for i, message in messages
        for n, part in enumerate(message.parts)
        if part.kind is PartKind.SIGNED_REASONING
    ]


def _was_signed_behind_a_view(call: ProxyCall) -> bool:
    """If so, the client's own request would be refused for its signatures, and there is only one try."""
    ours = (
        head.length
        for head in call.conversation.state.checkpoint_refs
        if call.history.begins_with(head.length, head.link)
    )
    return bool(_signed(call, min(ours, default=len(call.history))))


def _unsigned(situation: PlanContext) -> Checkpoint:
    history = situation.history
    draft = drop_stale_reasoning(
        replace(situation, drops_signed_reasoning=True, keeps_reasoning=False), situation.checkpoint
    )
    return replace(
        draft, length=len(history), link=history.prefix_hash, actions=(Action.UNSIGN,), trigger=Trigger.REFUSAL
    )
