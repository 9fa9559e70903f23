"""Rendering a view as passages of plain text, for a person to read.

This follows the same layout as the rendering of a view for the provider, but in no API's format.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from onward.analysis.recall_channel import format_reference
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit, Treatment
from onward.compaction.layout import RepairedStep, StickyParts, VerbatimRange, insert_volatile
from onward.core.clients.self_compaction import is_restored_text
from onward.core.clients.stable_history import PLACEHOLDER_TEXT
from onward.history.message import Message, Part, PartKind, Role
from onward.history.pairing import KeptMessage
from onward.history.volatile import VolatileMessage
from onward.inspector.past_views import PastRequest
from onward.inspector.responses import ViewPassage

ADDED_TREATMENT = "added"  # This marks text that Onward wrote, and that is not in the history.
VOLATILE_TREATMENT = "volatile"  # This marks a message that the client renews on each call.
RESTORED_PLACE = "restored"  # The user's words from before the client's own compaction.
HOSTED_CALL_ROLE = "hosted call"
HOSTED_RESULT_ROLE = "hosted result"
UNKNOWN_PROMPT_TEXT = "[The system prompt of this call is not known. It has changed since.]"
UNKNOWN_VOLATILE_TEXT = "[The text of this message is not known. The client has changed it since.]"
STAND_IN_TEXT = "[A stand-in for a missing message or result]"

_NO_EDIT = MessageEdit()
_KIND_NAMES = {
    PartKind.REASONING: "hidden reasoning",
    PartKind.SIGNED_REASONING: "hidden reasoning",
    PartKind.RESET: "the provider's own compaction",
    PartKind.PINNED: "state for the provider",
    PartKind.CLOSING: "an instruction to the provider",
}


def iter_view_passages(request: PastRequest, checkpoint: Checkpoint) -> Iterator[ViewPassage]:
    """Yield the whole view in order, without the definitions of tools. Its history must end where the call's did."""
    history, system_prompt, volatile = request
    if system_prompt is None:
        yield system_prompt_passage(UNKNOWN_PROMPT_TEXT)
    elif system_prompt:
        yield system_prompt_passage(system_prompt)

    tool_calls = (part for message in history.messages for part in message.parts_of(PartKind.TOOL_CALL))
    tool_names = {tool_call.call_id: tool_call.name for tool_call in tool_calls}

    def iter_kept(kept: KeptMessage) -> Iterator[ViewPassage]:
        return iter_message_passages(history.messages[kept.index], kept, checkpoint.edits.get(kept.index), tool_names)

    for piece in insert_volatile(history, checkpoint, volatile):
        match piece:
            case VolatileMessage():
                yield volatile_passage(piece.message)
            case Handoff():
                yield from iter_handoff_passages(piece)
            case KeptMessage():
                yield from iter_kept(piece)
            case VerbatimRange():
                for index in range(piece.start, piece.end):
                    yield from iter_kept(KeptMessage(index))
            case RepairedStep() | StickyParts():
                for inner_piece in piece.pieces:
                    if isinstance(inner_piece, KeptMessage):
                        yield from iter_kept(inner_piece)
                    elif isinstance(inner_piece, VolatileMessage):
                        yield volatile_passage(inner_piece.message)
                    else:
                        yield _passage("", ADDED_TREATMENT, STAND_IN_TEXT)


def iter_stored_passages(checkpoint: Checkpoint) -> Iterator[ViewPassage]:
    """Yield the texts that a checkpoint holds itself, for when the history is not at hand."""
    if checkpoint.handoff:
        yield from (passage for passage in iter_handoff_passages(checkpoint.handoff) if passage["text"])
    for index, edit in sorted(checkpoint.edits.items()):
        if replacement := "\n".join(filter(None, edit.parts.values())):
            yield _passage(format_reference(index), _edit_treatment(edit), replacement)
        if edit.appended:
            yield _passage(format_reference(index), Treatment.RECALLED, edit.appended)


def system_prompt_passage(text: str) -> ViewPassage:
    """Return the passage for a system prompt."""
    return _passage("system", Treatment.KEPT, text, role="system")


def volatile_passage(message: Message) -> ViewPassage:
    """Return the passage for a volatile message, which has no parts if its text is no longer known."""
    text = message.text if message.parts else UNKNOWN_VOLATILE_TEXT
    return _passage("", VOLATILE_TREATMENT, text, role=message.role)


def iter_handoff_passages(handoff: Handoff) -> Iterator[ViewPassage]:
    """Yield one passage for each section of a handoff."""
    for section in handoff.sections:
        yield _passage(section.name, ADDED_TREATMENT, section.text, role="user")


def iter_message_passages(
    message: Message, kept: KeptMessage, edit: MessageEdit | None, tool_names: Mapping[str | None, str]
) -> Iterator[ViewPassage]:
    """Yield a message as the view shows it, and then any text that a recall has appended to it.

    What its author did not write has a passage of its own: restored text, and the call or the result of a hosted tool.
    `tool_names` gives the tool for each call id, since most APIs do not name the tool in its result.
    """
    if message.role is Role.USER and message.text == PLACEHOLDER_TEXT:  # A volatile message takes its place.
        return
    edit = edit or _NO_EDIT
    place = format_reference(kept.index)
    shown = [(position, part) for position, part in enumerate(message.parts) if position not in kept.omitted_parts]
    for _, group in groupby(shown, lambda numbered: _passage_key(*numbered)):
        parts = dict(group)
        first = next(iter(parts.values()))
        texts = (edit.parts.get(position, _readable_text(part)) for position, part in parts.items())
        text = "\n".join(filter(None, texts))
        if is_restored_text(first):
            yield _passage(RESTORED_PLACE, ADDED_TREATMENT, text, role=message.role)
        elif first.is_hosted:
            role = HOSTED_CALL_ROLE if first.kind is PartKind.TOOL_CALL else HOSTED_RESULT_ROLE
            yield _passage(place, Treatment.KEPT, text, role=role, tool=tool_names.get(first.call_id, first.name))
        else:
            tool = _name_tools(parts.values(), tool_names)
            yield _passage(place, _edit_treatment(edit), text, role=message.role, tool=tool)
    if not shown:
        yield _passage(place, _edit_treatment(edit), "", role=message.role)
    if edit.appended:
        yield _passage(place, Treatment.RECALLED, edit.appended, role=message.role)


def name_unreadable(part: Part) -> str:
    """Return what a part is, in brackets, if the model gets content from it that Onward has no text for."""
    if part.text or part.kind in (PartKind.TEXT, PartKind.TOOL_CALL, PartKind.TOOL_RESULT):
        return ""
    return part.label or f"[{_KIND_NAMES.get(part.kind) or part.name or 'unknown content'}]"


def _passage_key(position: int, part: Part) -> int | None:
    """Return a value that neighbouring parts share if they belong in one passage."""
    return position if part.is_hosted or is_restored_text(part) else None


def _name_tools(parts: Iterable[Part], tool_names: Mapping[str | None, str]) -> str:
    kinds = (PartKind.TOOL_CALL, PartKind.TOOL_RESULT)
    names = (part.name or tool_names.get(part.call_id, "") for part in parts if part.kind in kinds)
    return ", ".join(filter(None, dict.fromkeys(names)))


def _readable_text(part: Part) -> str:
    return name_unreadable(part) or part.readable_text


def _edit_treatment(edit: MessageEdit) -> Treatment:
    """Tell what an edit did. A tool result that has grown is the answer to the model's own search of the past."""
    if not edit.parts:
        return Treatment.KEPT
    if edit.saved.tokens < 0 and not edit.appended:
        return Treatment.RECALLED
    return Treatment.SHORTENED


def _passage(place: str, treatment: str, text: str, *, role: str = "", tool: str = "") -> ViewPassage:
    return {"place": place, "role": role, "tool": tool, "treatment": treatment, "text": text}
