"""Rendering a view as passages of plain text, for a person to read.

This follows the same layout as the rendering of a view for the provider, but in no API's format.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from onward.analysis.recall_channel import format_reference
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit, Treatment
from onward.compaction.layout import RepairedStep, StickyParts, VerbatimRange, lay_out_view
from onward.history.history import History
from onward.history.message import Message, Part, PartKind
from onward.history.pairing import KeptMessage
from onward.inspector.responses import ViewPassage

ADDED_TREATMENT = "added"  # This marks text that Onward wrote, and that is not in the history.
UNKNOWN_PROMPT_TEXT = "[The system prompt of this call is not known. It has changed since.]"
STAND_IN_TEXT = "[A stand-in for a missing message or result]"

_NO_EDIT = MessageEdit()
_REASONING_KINDS = (PartKind.SIGNED_REASONING, PartKind.REASONING)


def iter_view_passages(history: History, checkpoint: Checkpoint, system_prompt: str | None) -> Iterator[ViewPassage]:
    """Yield the whole view in order, without the definitions of tools. `system_prompt` is None if it is not known."""
    if system_prompt is None:
        yield system_prompt_passage(UNKNOWN_PROMPT_TEXT)
    elif system_prompt:
        yield system_prompt_passage(system_prompt)

    tool_calls = (part for message in history.messages for part in message.parts_of(PartKind.TOOL_CALL))
    tool_names = {tool_call.call_id: tool_call.name for tool_call in tool_calls}

    def iter_kept(kept: KeptMessage) -> Iterator[ViewPassage]:
        return iter_message_passages(history.messages[kept.index], kept, checkpoint.edits.get(kept.index), tool_names)

    for piece in lay_out_view(history, checkpoint):
        match piece:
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


def iter_handoff_passages(handoff: Handoff) -> Iterator[ViewPassage]:
    """Yield one passage for each section of a handoff."""
    for section in handoff.sections:
        yield _passage(section.name, ADDED_TREATMENT, section.text, role="user")


def iter_message_passages(
    message: Message, kept: KeptMessage, edit: MessageEdit | None, tool_names: Mapping[str | None, str]
) -> Iterator[ViewPassage]:
    """Yield a message as the view shows it, and then any text that a recall has appended to it.

    `tool_names` gives the tool for each call id, since most APIs do not name the tool in its result.
    """
    edit = edit or _NO_EDIT
    texts = []
    tools = []
    for position, part in enumerate(message.parts):
        if position in kept.omitted_parts:
            continue
        if part.kind in (PartKind.TOOL_CALL, PartKind.TOOL_RESULT):
            tools.append(part.name or tool_names.get(part.call_id, ""))
        texts.append(edit.parts.get(position, _readable_text(part)))
    place = format_reference(kept.index)
    text = "\n".join(filter(None, texts))
    tool = ", ".join(filter(None, dict.fromkeys(tools)))
    yield _passage(place, _edit_treatment(edit), text, role=message.role, tool=tool)
    if edit.appended:
        yield _passage(place, Treatment.RECALLED, edit.appended, role=message.role)


def _readable_text(part: Part) -> str:
    """Return a part's text with any label, or its kind in brackets for encrypted reasoning."""
    if part.kind in _REASONING_KINDS and not part.text:
        return f"[{part.kind}]"
    return part.readable_text


def _edit_treatment(edit: MessageEdit) -> Treatment:
    """Tell what an edit did. A tool result that has grown is the answer to the model's own search of the past."""
    if not edit.parts:
        return Treatment.KEPT
    if edit.saved.tokens < 0 and not edit.appended:
        return Treatment.RECALLED
    return Treatment.SHORTENED


def _passage(place: str, treatment: str, text: str, *, role: str = "", tool: str = "") -> ViewPassage:
    return {"place": place, "role": role, "tool": tool, "treatment": treatment, "text": text}
