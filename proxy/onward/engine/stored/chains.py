"""Rebuilds the whole history of a request that continues a stored response, and chooses how to send its view.

The client sends only what is new, with `previous_response_id`. Onward puts the earlier inputs and outputs in front of
that, and plans for the result as for any other request. While the provider's own chain is the view, the client's
request goes upstream as it came. At a new checkpoint the view is sent as `input`, with no previous id. The provider
then stores that short chain under the reply's id, which is the id that the client continues from.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onward.adapters import RESPONSES
from onward.adapters.envelope import BytesLike, Envelope, join_body, split_body
from onward.adapters.request import Request
from onward.compaction.layout import VerbatimRange, lay_out_view
from onward.core.view import View
from onward.engine.stored.memory import StoredResponse
from onward.errors import UnknownRequestShape
from onward.json_codec import decode_lossless, encode_json, get_str

PREVIOUS_ID_FIELD = "previous_response_id"

_MAY_HAVE_PREVIOUS_ID = re.compile(rb'"%s"\s*:\s*"' % PREVIOUS_ID_FIELD.encode())


@dataclass(frozen=True, slots=True)
class Continuation:
    """A request that continues a chain.

    Attributes:
        previous_id: The response that it continues.
        envelope: The client's own body, with its `input` as a list.
        chain_items: How many items of the rebuilt body come before the client's own.
        checkpoint_id: The checkpoint whose view the provider holds of those items, or empty if it holds them unchanged.
    """

    previous_id: str
    envelope: Envelope
    chain_items: int
    checkpoint_id: str

    def holds_start_of(self, request: Request, view: View) -> bool:
        """Return whether the provider's chain and the client's own input together make up this view."""
        checkpoint = view.checkpoint
        if not checkpoint.changes_messages:
            return not self.checkpoint_id
        if checkpoint.id != self.checkpoint_id or not view.is_stored:
            return False
        # A result whose tool call has been compacted needs that tool call in front of it again.
        *_, last_piece = lay_out_view(request.history, checkpoint)
        chain_length = self.chain_items - len(request.history.system_messages)
        return isinstance(last_piece, VerbatimRange) and last_piece.start <= chain_length

    def build_own_body(self, changed_fields: Mapping[str, bytes]) -> bytes:
        """Return the client's own request with some fields changed."""
        return RESPONSES.assemble_body({**self.envelope.fields, **changed_fields}, list_input(self.envelope))


def split_continuing_request(body: bytes, max_messages: int) -> tuple[str, Envelope] | None:
    """Return the id that a Responses request continues and the request's envelope, or None if it continues none.

    Raises BadRequest and UnknownRequestShape.
    """
    if not _MAY_HAVE_PREVIOUS_ID.search(body):
        return None
    try:
        envelope = split_body(body, RESPONSES.messages_field, max_messages)
    except UnknownRequestShape:
        envelope = split_body(_with_input_list(body), RESPONSES.messages_field, max_messages)
    previous_id = get_str(envelope.field_value(PREVIOUS_ID_FIELD))
    if not previous_id or envelope.field_value("conversation"):
        return None
    return previous_id, envelope


def rebuild_request(
    previous_id: str, envelope: Envelope, chain: Sequence[StoredResponse]
) -> tuple[bytes, Continuation]:
    """Return the body that holds a request's whole history. `chain` is the responses before it, oldest first."""
    pieces: list[BytesLike] = []
    item_count = 0
    checkpoint_id = ""
    fetched_ids: set[str] = set()
    for response in chain:
        response.is_continued = True
        if response.checkpoint_id is not None:
            checkpoint_id = response.checkpoint_id
        if not response.fetched_ids:
            pieces += response.pieces
            item_count += response.item_count
            continue
        # A provider may list the items of earlier responses again.
        for item_id, piece in zip(response.fetched_ids, response.pieces, strict=True):
            if not item_id or item_id not in fetched_ids:
                fetched_ids.add(item_id)
                pieces.append(piece)
                item_count += 1

    # The history comes first, so that the body begins with the same bytes whatever the other fields are.
    fields = {RESPONSES.messages_field: b"", **envelope.fields}
    del fields[PREVIOUS_ID_FIELD]
    body = join_body(fields, RESPONSES.messages_field, [*pieces, *list_input(envelope)])
    return body, Continuation(previous_id, envelope, item_count, checkpoint_id)


def list_input(envelope: Envelope) -> list[BytesLike]:
    """Return all the items of a body as one piece, or no piece if it has none."""
    if not envelope.message_count:
        return []
    return [envelope.message_span(0, envelope.message_count)]


def _with_input_list(body: bytes) -> bytes:
    """Return the body with a list in place of an `input` that is a string or is left out."""
    if expanded := RESPONSES.expand_shorthand(body):
        return expanded
    try:
        request = decode_lossless(body)
    except ValueError as error:
        raise UnknownRequestShape(str(error)) from error
    if not isinstance(request, dict) or request.get(RESPONSES.messages_field):
        return body
    return encode_json(request | {RESPONSES.messages_field: []})
