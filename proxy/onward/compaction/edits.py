"""Adds edits to a draft checkpoint, and keeps count of what each edit saves.

Checkpoints are immutable, so every function here returns a new one.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint, MessageEdit
from onward.history.history import History, Size
from onward.history.message import Part, PartKind, TokenCounter
from onward.history.pairing import PartPosition

_NO_EDIT = MessageEdit()


def replace_parts(
    history: History,
    draft: Checkpoint,
    replacements: Mapping[PartPosition, str | None],
    count_tokens: TokenCounter,
    trimmed: Container[PartPosition] = (),
) -> Checkpoint:
    """Return a checkpoint that shows other text in place of some parts, or nothing where the replacement is None.

    `trimmed` are the positions whose replacements still hold content, which a later prune may clear. A reference to a
    stored item is left as it is.
    """
    edits = dict(draft.edits)
    for position, text in replacements.items():
        index, part_index = position
        if history.messages[index].reference_id:
            continue
        edit = edits.get(index, _NO_EDIT)
        if part_index in edit.parts:
            size_before = _text_size(edit.parts[part_index], count_tokens)
        else:
            size_before = _part_size(history.part_at(position))
        trimmed_parts = [other for other in edit.trimmed if other != part_index]
        if position in trimmed:
            trimmed_parts.append(part_index)
        edits[index] = replace(
            edit,
            parts={**edit.parts, part_index: text},
            saved=edit.saved.plus(size_before).minus(_text_size(text, count_tokens)),
            trimmed=tuple(trimmed_parts),
        )
    return replace(draft, edits=edits)


def append_text(draft: Checkpoint, index: int, text: str, count_tokens: TokenCounter) -> Checkpoint:
    """Return a checkpoint that shows a text at the end of `messages[index]`."""
    edit = draft.edits.get(index, _NO_EDIT)
    edit = replace(edit, appended=edit.appended + text, saved=edit.saved.minus(_text_size(text, count_tokens)))
    return replace(draft, edits={**draft.edits, index: edit})


def remove_appended_text(draft: Checkpoint, indices: Sequence[int], count_tokens: TokenCounter) -> Checkpoint:
    """Return a checkpoint that appends nothing to some messages, or `draft` itself if there are none."""
    if not indices:
        return draft
    edits = dict(draft.edits)
    for index in indices:
        edit = edits[index]
        edits[index] = replace(edit, appended="", saved=edit.saved.plus(_text_size(edit.appended, count_tokens)))
    return replace(draft, edits=edits)


def detach_messages(draft: Checkpoint, indices: Sequence[int]) -> Checkpoint:
    """Return a checkpoint that shows messages without their citations and ids, or `draft` itself if there are none."""
    if not indices:
        return draft
    edits = dict(draft.edits)
    for index in indices:
        edits[index] = replace(edits.get(index, _NO_EDIT), is_detached=True)
    return replace(draft, edits=edits)


def _part_size(part: Part) -> Size:
    return Size(
        tokens=part.tokens,
        text_tokens=part.tokens if part.kind is PartKind.TEXT else 0,
        images=int(part.kind is PartKind.IMAGE),
        wire_bytes=part.wire_bytes or len(part.text),
    )


def _text_size(text: str | None, count_tokens: TokenCounter) -> Size:
    if not text:
        return Size()
    tokens = count_tokens(text)
    return Size(tokens=tokens, text_tokens=tokens, wire_bytes=len(text))
