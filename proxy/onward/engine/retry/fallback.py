"""Chooses a safer view after the provider has rejected a view for something other than its size.

There is only one further attempt. If it succeeds, its checkpoint is committed with a `SafeMode`, so that the thread's
later views avoid the same rejection.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.context import UNLIMITED, PlanContext, SafeMode
from onward.compaction.invalidation import drop_stale_reasoning
from onward.compaction.planner import compact_everything
from onward.core.planning import build_context, fit_output_cap, measure_draft
from onward.core.view import FallbackKind, View
from onward.engine.call import Attempt, ProxyCall
from onward.errors import StoreError
from onward.history.history import History
from onward.history.message import PartKind
from onward.logs import log
from onward.upstream.errors import ErrorKind, ProviderError

# Another process may commit first.
MAX_COMMIT_ATTEMPTS = 3

_MENTIONS_REASONING = re.compile(r"think|reasoning|thought", re.IGNORECASE)
_MENTIONS_STALE_SIGNATURE = re.compile(r"signature|bound to|cannot be modified", re.IGNORECASE)
# Local servers answer with a 500 when a chat template objects, often in the template's words alone.
_MENTIONS_TEMPLATE = re.compile(
    r"template|jinja|must alternate|\broles?\b|(?:system|user|assistant|tool) (?:message|query|turn)", re.IGNORECASE
)
_MESSAGE_POSITION = re.compile(r"\b(?:messages|input)[.\[](\d{1,6})")


async def choose_fallback(call: ProxyCall, rejected: View, error: ProviderError) -> View | None:
    """Return an uncommitted view to try in place of `rejected`, or None if the error is not of Onward's making."""
    if not _is_about_form(error):
        return None
    checkpoint = rejected.checkpoint
    signed_parts = []
    if _MENTIONS_REASONING.search(error.message):
        signed_parts = _find_signed_parts(call.history, checkpoint.fold)
    is_about_signature = bool(_MENTIONS_STALE_SIGNATURE.search(error.message))
    # This applies to an unchanged history too, which may have been signed after the views of an earlier credential.
    if is_about_signature and any(part not in checkpoint.replaced_parts(index) for index, part in signed_parts):
        return await build_fallback_view(call, rejected, FallbackKind.UNSIGNED, _drop_signed_reasoning)
    if not checkpoint.changes_messages:
        return None

    wants_reasoning_back = bool(signed_parts) and not checkpoint.caution and not is_about_signature
    safe_mode = SafeMode.KEEP_REASONING if wants_reasoning_back else SafeMode.NO_EDITS
    if wants_reasoning_back or not _was_signed_after_a_view(call):
        original = _build_original_view(call, rejected, safe_mode)
        if original:
            return original

    has_tail = checkpoint.fold < len(call.history)
    has_sticky_parts = bool(checkpoint.handoff and checkpoint.handoff.kept)
    if not (has_tail or has_sticky_parts):
        return None
    if has_sticky_parts and (
        not has_tail or call.session.has_rejected_handoff(call) or _blames_sticky_part(call.history, checkpoint, error)
    ):
        safe_mode = SafeMode.STATELESS
    return await build_fallback_view(call, rejected, FallbackKind.HANDOFF, partial(_compact_in_safe_mode, safe_mode))


async def remember_fallback(call: ProxyCall, attempt: Attempt) -> View:
    """Commit a fallback that the provider accepted, so that later calls build on it, and return its view.

    A fallback that failed too says nothing about the first view, and is not committed.
    """
    session = call.session
    view = attempt.view
    error = attempt.reply.error
    if attempt.reply.status != HTTPStatus.OK or error or view.is_after_bug:
        if view.fallback is FallbackKind.HANDOFF and error and _is_about_form(error):
            session.set_handoff_rejected(call, True)
        return view

    session.set_handoff_rejected(call, False)
    log.warning(
        "the provider rejected a shortened request, and accepted a fallback (X-Onward-Fallback: %s)", view.fallback
    )
    return await commit_fallback(call, view)


async def commit_fallback(call: ProxyCall, view: View) -> View:
    """Commit a fallback's checkpoint, and return its view. If the store fails, the view stays uncommitted."""
    session = call.session
    async with session.lock:
        with contextlib.suppress(StoreError):
            for _ in range(MAX_COMMIT_ATTEMPTS):
                await session.refresh(call)
                if checkpoint := await session.commit(view.checkpoint):
                    return replace(view, checkpoint=checkpoint, is_stored=True)
    return view


async def build_fallback_view(
    call: ProxyCall, rejected: View, kind: FallbackKind, build_checkpoint: Callable[[PlanContext], Checkpoint]
) -> View:
    """Return the uncommitted view of the checkpoint that `build_checkpoint` makes from the rejected one."""
    draft = await asyncio.to_thread(build_checkpoint, build_context(call.session, call, rejected))
    view = measure_draft(call.session, call, rejected, draft)
    return fit_output_cap(call, replace(view, fallback=kind))


def _build_original_view(call: ProxyCall, rejected: View, safe_mode: SafeMode) -> View | None:
    """Return the client's own request as a view that supersedes the rejected checkpoint, or None if it does not fit."""
    draft = Checkpoint(
        length=rejected.checkpoint.length,
        link=rejected.checkpoint.link,
        trigger=Trigger.REFUSAL,
        caution=safe_mode,
    )
    view = measure_draft(call.session, call, rejected, draft)
    if view.tokens > (view.budget.tokens or UNLIMITED):
        return None
    if not build_context(call.session, call, view).budget.allows_payload(view.size):
        return None
    return fit_output_cap(call, replace(view, fallback=FallbackKind.ORIGINAL))


def _compact_in_safe_mode(safe_mode: SafeMode, context: PlanContext) -> Checkpoint:
    checkpoint = replace(context.checkpoint, caution=safe_mode)
    return compact_everything(replace(context, checkpoint=checkpoint, forced_trigger=Trigger.REFUSAL))


def _drop_signed_reasoning(context: PlanContext) -> Checkpoint:
    draft = drop_stale_reasoning(
        replace(context, drops_signed_reasoning=True, keeps_reasoning=False), context.checkpoint
    )
    return replace(
        draft,
        length=len(context.history),
        link=context.history.prefix_hash,
        actions=(Action.UNSIGN,),
        trigger=Trigger.REFUSAL,
    )


def _is_about_form(error: ProviderError) -> bool:
    """Return whether the error may be about the view. An overloaded server or a bad key says nothing about it."""
    if error.kind is ErrorKind.TRANSIENT:
        return bool(_MENTIONS_TEMPLATE.search(error.message))
    return error.kind is ErrorKind.OTHER


def _blames_sticky_part(history: History, checkpoint: Checkpoint, error: ProviderError) -> bool:
    """Return whether the error names the type or the position of a part that was kept in front of the handoff."""
    sticky_parts = checkpoint.handoff.kept if checkpoint.handoff else ()
    for index, part_index in sticky_parts:
        part = history.messages[index].parts[part_index]
        if part.kind is PartKind.CONFIG and part.name in error.message:
            return True
    position = _MESSAGE_POSITION.search(error.message)
    messages_before_handoff = len(history.system_messages) + len({index for index, _ in sticky_parts})
    return position is not None and int(position[1]) <= messages_before_handoff


def _find_signed_parts(history: History, start: int) -> list[tuple[int, int]]:
    """Return the message index and part index of all signed reasoning from `start` onward."""
    return [
        (index, part_index)
        for index, message in enumerate(history.messages[start:], start)
        for part_index, part in enumerate(message.parts)
        if part.kind is PartKind.SIGNED_REASONING
    ]


def _was_signed_after_a_view(call: ProxyCall) -> bool:
    """Return whether any reasoning followed a changed view, which makes the client's own request invalid."""
    history = call.history
    lengths = (ref.length for ref in call.session.record.checkpoint_refs if history.begins_with(ref.length, ref.link))
    return bool(_find_signed_parts(history, min(lengths, default=len(history))))
