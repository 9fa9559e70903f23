"""Keeps what a Responses call adds to the provider's store, before the client can refer to it."""

from __future__ import annotations

from typing import Any

from onward.engine.call import ProxyCall
from onward.engine.stored.chains import list_input
from onward.engine.stored.fetching import UNFINISHED_STATUSES
from onward.engine.stored.items import encode_as_input, list_item_ids, without_unfinished_reasoning
from onward.engine.stored.memory import LatestRoot, StoredItem, StoredResponse
from onward.json_codec import dig, get_list, get_str
from onward.logs import log_bug

ITEM_DONE_EVENT = "response.output_item.done"

_FINISHED_STATUSES = ("completed", "incomplete")


class ResponseRecorder:
    """Reads the reply to one attempt.

    `checkpoint_id` says what the provider was sent, as in `StoredResponse`.
    """

    def __init__(self, call: ProxyCall, checkpoint_id: str | None) -> None:
        self._memory = call.responses
        self._call = call
        self._scope = call.session.identity.scope
        self._session_key = call.session.identity.key
        self._generation = call.session.generation
        self._checkpoint_id = checkpoint_id
        self._streamed_items: list[Any] = []

    def observe(self, event: Any) -> None:
        """Note an event of a stream, or a whole reply. A bug here must not break the reply."""
        if self._call.session.generation != self._generation:  # The session has been forgotten.
            return
        try:
            self._read_event(event)
        except Exception as error:
            log_bug("keeping a response", error)

    def _read_event(self, event: Any) -> None:
        if dig(event, "type") == ITEM_DONE_EVENT:
            self._streamed_items.append(event.get("item"))
            self._keep_item(event.get("item"))
            return
        response = dig(event, "response") or event
        if dig(response, "store") is False:  # Such a server, Ollama for one, may ignore a previous id in silence.
            return
        status = get_str(response, "status") or get_str(event, "type").removeprefix("response.")
        if status in _FINISHED_STATUSES and get_str(response, "id"):
            # Some providers leave the output out of a stream's last event.
            self._keep_response(response["id"], get_list(response, "output") or self._streamed_items)
        elif status in UNFINISHED_STATUSES and dig(response, "background") and get_str(response, "id"):
            self._keep_response(response["id"], [], is_pending=True)

    def _keep_item(self, item: Any) -> bytes:
        raw = encode_as_input(item)
        if item_id := get_str(item, "id"):
            self._memory.put(self._scope, item_id, StoredItem(raw=raw, size=len(raw), session_key=self._session_key))
        return raw

    def _keep_response(self, response_id: str, output: list[Any], *, is_pending: bool = False) -> None:
        continuation = self._call.continuation
        envelope = continuation.envelope if continuation else self._call.cached.request.envelope
        encoded_output = [self._keep_item(item) for item in output]
        del encoded_output[len(without_unfinished_reasoning(output)) :]
        response = StoredResponse(
            previous_id=continuation.previous_id if continuation else "",
            pieces=[*list_input(envelope), *encoded_output],
            item_count=envelope.message_count + len(encoded_output),
            output_ids=list_item_ids(output),
            checkpoint_id=self._checkpoint_id,
            is_pending=is_pending,
            size=len(envelope.body) + sum(map(len, encoded_output)),
            session_key=self._session_key,
        )
        if continuation is None:
            self._supersede_root(response_id)
        self._memory.put(self._scope, response_id, response)

    def _supersede_root(self, response_id: str) -> None:
        """Drop the thread's previous response if the client has gone on by sending its whole history again.

        Otherwise every one of such a client's requests would be kept. The provider still has the response.
        """
        thread_key = f"{self._session_key} {self._call.thread.id}"
        steps = len(self._call.history.step_starts)
        latest = self._memory.get(self._scope, LatestRoot, thread_key)
        if latest and latest.steps < steps:
            superseded = self._memory.get(self._scope, StoredResponse, latest.response_id)
            if superseded and not superseded.is_continued:
                self._memory.remove(self._scope, StoredResponse, latest.response_id)
        root = LatestRoot(response_id=response_id, steps=steps, session_key=self._session_key)
        self._memory.put(self._scope, thread_key, root)
