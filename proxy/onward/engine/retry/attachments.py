"""Replaces an attachment that the provider has refused with a note, so that it cannot fail every later call too.

There is one retry, and an error seldom says outright which attachment it means. The *suspects* are therefore narrowed
by each piece of evidence in turn: the kind that the error names, a name or position that it quotes, whether the model
has accepted the attachment before, and its size. An attachment in the user's current message is never replaced, since
the user can fix that one and has to hear of it.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from onward.analysis.provenance.model import Authorship
from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.contents import list_contents
from onward.compaction.context import PlanContext
from onward.compaction.invalidation import drop_dangling_citations, drop_stale_reasoning
from onward.compaction.pruning.images import evict_attachments, find_shown_attachments
from onward.core.planning import build_context
from onward.core.view import FallbackKind, View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.retry.fallback import build_fallback_view, commit_fallback
from onward.engine.retry.overflow import MAX_TEXT_RATIO
from onward.history.history import History
from onward.history.message import AttachmentKind
from onward.history.pairing import PartPosition
from onward.json_codec import decode_json, dig, iter_strings
from onward.upstream.attachment_errors import AttachmentComplaint
from onward.upstream.errors import SIZE_ERRORS, ErrorKind, ProviderError

# An error about the whole request's size is put down to attachments if they take more than this share.
DOMINANT_SHARE = 0.6
# A longer string in an attachment's block is its data, and not its name or address.
MAX_NAME_CHARACTERS = 4000
# So many wrong guesses are remembered, for all sessions together.
MAX_WRONG_GUESSES = 1000

# Onward cannot tell the tokens of these from their bytes, and counts far too few.
_UNMEASURED_KINDS = frozenset(AttachmentKind) - {AttachmentKind.IMAGE, AttachmentKind.SEARCH_RESULT}

# The prefix hash of the history up to the last attachment that was replaced, and the positions of all that were.
_Guess = tuple[bytes, tuple[PartPosition, ...]]


@dataclass(frozen=True, slots=True)
class AttachmentRefusal:
    """An error that is put down to attachments.

    Attributes:
        error: The provider's error.
        view: The view to retry with, or None if the attachment is the user's to fix.
        guess: Identifies the attachments that the view replaces.
    """

    error: ProviderError
    view: View | None = None
    guess: _Guess = (b"", ())


class AttachmentHandler:
    """Recovers from errors about an attachment."""

    def __init__(self) -> None:
        self._wrong_guesses: deque[_Guess] = deque(maxlen=MAX_WRONG_GUESSES)

    async def diagnose(
        self, call: ProxyCall, attempt: Attempt, error: ProviderError, previous_history: History | None
    ) -> AttachmentRefusal | None:
        """Return how to answer an error, or None if it is not about any attachment in the view.

        `previous_history` is what the client sent in the call before this one, if that is known.
        """
        if not (error.attachment or error.kind in SIZE_ERRORS):
            return None
        context = build_context(call.session, call, attempt.view)
        shown = await asyncio.to_thread(find_shown_attachments, context, context.checkpoint)
        if not shown:
            return None
        accepted_length = _find_accepted_length(call)
        suspects = await asyncio.to_thread(_find_suspects, call, attempt, error, shown, accepted_length)
        if not suspects:
            return None

        current = await asyncio.to_thread(_find_current_attachments, context, previous_history)
        positions = [position for position in suspects if position not in current]
        if not positions and error.attachment and error.attachment.is_about_pages and not error.attachment.position:
            # The limit may be on all documents together, so that the user's own would fit without the older ones.
            older = (position for position in shown if position not in current)
            positions = [found for found in older if call.history.part_at(found).attachment_kind is AttachmentKind.PDF]
        if not positions:
            # A compaction may yet make space for an attachment that only overflowed the window.
            return AttachmentRefusal(error) if error.attachment or error.kind is ErrorKind.PAYLOAD else None
        guess = _identify_guess(call.history, positions)
        if guess in self._wrong_guesses and error.attachment:
            positions = [position for position in shown if position not in current]
        replace_attachments = partial(_replace_attachments, positions, error.message)
        view = await build_fallback_view(call, attempt.view, FallbackKind.ATTACHMENT, replace_attachments)
        return AttachmentRefusal(error, view, guess)

    async def remember(self, call: ProxyCall, refusal: AttachmentRefusal, retry: Attempt) -> View:
        """Commit the retry's view if it got past the refusal, even only to meet another error. Return that view."""
        error = retry.reply.error
        if retry.view.is_after_bug:
            return retry.view
        if error and (error.kind, error.attachment) == (refusal.error.kind, refusal.error.attachment):
            self._wrong_guesses.append(refusal.guess)
            return retry.view
        if error and not (error.attachment or error.kind in SIZE_ERRORS):  # The provider may not have read the view.
            return retry.view
        return await commit_fallback(call, retry.view)


def _find_suspects(
    call: ProxyCall, attempt: Attempt, error: ProviderError, shown: list[PartPosition], accepted_length: int
) -> list[PartPosition]:
    """Return the attachments that an error may be about, or nothing if it is about none."""
    history = call.history
    complaint = error.attachment
    if complaint is None and error.kind is ErrorKind.PAYLOAD and not error.media_limit:
        max_bytes = error.byte_limit or DOMINANT_SHARE * attempt.body_bytes
        return [position for position in shown if history.part_at(position).wire_bytes > max_bytes]
    if complaint is None and error.kind is ErrorKind.CONTEXT and _is_overflow_unexplained(attempt.view, error):
        complaint = AttachmentComplaint(kinds=_UNMEASURED_KINDS)
        if not error.prompt_tokens:  # Without a count, only a new attachment is a likelier cause than the text.
            shown = [position for position in shown if position[0] >= accepted_length]
    if complaint is None:
        return []

    suspects = [position for position in shown if history.part_at(position).attachment_kind in complaint.kinds]
    if identified := _find_identified(call, attempt.view, complaint, suspects):
        suspects = identified
    if not complaint.may_blame_accepted:
        suspects = _narrow(suspects, lambda position: position[0] >= accepted_length)
    if complaint.is_about_bytes and suspects:
        sizes = {position: history.part_at(position).wire_bytes for position in suspects}
        too_large = [position for position, size in sizes.items() if size > (complaint.max_bytes or size)]
        return too_large or [max(sizes, key=sizes.__getitem__)]
    return suspects


def _narrow(suspects: list[PartPosition], fits: Callable[[PartPosition], bool]) -> list[PartPosition]:
    """Return the suspects that fit a piece of evidence, or all of them if none does."""
    return list(filter(fits, suspects)) or suspects


def _is_overflow_unexplained(rejected: View, error: ProviderError) -> bool:
    """Return whether the view's text is too short to account for a context error."""
    limit = error.limit or rejected.budget.window.prompt_limit
    text_tokens = rejected.size.tokens * MAX_TEXT_RATIO
    if error.prompt_tokens and not error.lower_bound:
        return error.prompt_tokens - text_tokens > DOMINANT_SHARE * (limit or error.prompt_tokens)
    return not limit or limit - text_tokens > (1 - DOMINANT_SHARE) * limit


def _find_accepted_length(call: ProxyCall) -> int:
    """Return how many of the history's first messages this model is known to have accepted."""
    samples = (sample for sample in call.session.usage_samples if sample.model == call.model)
    return max((sample.length for sample in samples if call.history.begins_with(sample.length, sample.link)), default=0)


def _find_identified(
    call: ProxyCall, rejected: View, complaint: AttachmentComplaint, suspects: list[PartPosition]
) -> list[PartPosition]:
    """Return the suspects that an error points to, by its position in the view or by a name."""
    if not (complaint.position or complaint.names):
        return []
    request = call.request
    items = {index: request.editable_item(index) for index in {index for index, _ in suspects}}
    strings = {
        (index, part_index): set(iter_strings(dig(items[index], *call.history.part_at((index, part_index)).path)))
        for index, part_index in suspects
    }
    if complaint.position:
        body = decode_json(rejected.build_body(request, {}) or request.body)
        place = body.get(request.adapter.messages_field)
        # Providers count the blocks of a tool result in different ways, so the path is followed while it makes sense.
        found: list[PartPosition] = []
        for number in complaint.position:
            place = _member_at(place, number)
            present = set(iter_strings(place))
            inside = [position for position in suspects if strings[position] <= present]
            if not inside:
                break
            found = inside
        if found:
            return found
    return [position for position in suspects if _has_any_name(strings[position], complaint.names)]


def _member_at(place: Any, number: int) -> Any:
    """Return a member of a list, or of the list of blocks that a message or a tool result holds."""
    if isinstance(place, dict):
        place = place.get("toolResult") or place
        place = dig(place, "content") or dig(place, "output") or dig(place, "parts")
    return dig(place, number)


def _has_any_name(strings: set[str], names: frozenset[str]) -> bool:
    return any(name in text[:MAX_NAME_CHARACTERS] for text in strings for name in names)


def _find_current_attachments(context: PlanContext, previous_history: History | None) -> set[PartPosition]:
    """Return the attachments of the user's latest message."""
    history = context.history
    provenance = context.analysis.provenance
    spoken = (index for index in reversed(range(len(history))) if provenance[index].authorship >= Authorship.ASIDE)
    index = next(spoken, None)
    if index is None:
        return set()
    parts = history.messages[index].parts
    first_new_part = 0
    # Some clients add the user's next message to the one that got no reply.
    if previous_history and index == len(previous_history) - 1:
        earlier_parts = previous_history.messages[index].parts
        if len(earlier_parts) < len(parts) and parts[: len(earlier_parts)] == earlier_parts:
            first_new_part = len(earlier_parts)
    return {(index, number) for number in range(first_new_part, len(parts)) if parts[number].is_attachment}


def _identify_guess(history: History, positions: list[PartPosition]) -> _Guess:
    return history.prefix_hashes[max(positions)[0] + 1], tuple(positions)


def _replace_attachments(positions: list[PartPosition], reason: str, context: PlanContext) -> Checkpoint:
    draft = evict_attachments(context, replace(context.checkpoint, recalled={}), positions, reason)
    return replace(
        drop_stale_reasoning(context, drop_dangling_citations(context, draft)),
        length=len(context.history),
        link=context.history.prefix_hash,
        actions=(Action.EVICT,),
        trigger=Trigger.REFUSAL,
        contents=list_contents(context, draft),
    )
