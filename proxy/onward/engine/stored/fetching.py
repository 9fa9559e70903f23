"""Finds the responses of a chain: in memory, or else at the provider, as after a restart or on another replica.

The provider gives a response's output and its previous id at `/responses/ID`, and its input, a page at a time, at
`/responses/ID/input_items`. Whether that list also holds the items of earlier responses is not documented. It is
therefore read from its end, and only as far back as the previous response's last items.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from onward.engine.stored.chains import PREVIOUS_ID_FIELD
from onward.engine.stored.items import encode_as_input, list_item_ids, without_unfinished_reasoning
from onward.engine.stored.memory import FetchPause, ResponseMemory, StoredResponse
from onward.json_codec import dig, get_list, get_str
from onward.upstream.client import NETWORK_ERRORS, Target, UpstreamError
from onward.upstream.headers import BODY_HEADERS, without_headers
from onward.upstream.reply import read_json

# A call waits this long for its chain. What has been fetched by then is kept for later calls.
MAX_FETCH_SECONDS = 30.0
# After such a wait, the chains of that scope are not fetched for this long, so that not every call is held up.
FETCH_PAUSE_SECONDS = 300.0
# The most that the API allows.
PAGE_ITEMS = 100
# Without these, a listed input lacks its images.
INCLUDED_FIELDS = ("message.input_image.image_url", "computer_call_output.output.image_url")

UNFINISHED_STATUSES = ("queued", "in_progress")
_TOO_SLOW = "the provider took too long to list it"
_TOO_LARGE = "it exceeds `max_messages` or `max_body_bytes`"


class ChainError(Exception):
    """A chain could not be rebuilt. The message gives the reason, and holds no text of the user's."""


class _GoneError(ChainError):
    """The provider does not have a response, which may have been deleted or have expired."""


class ChainLoader:
    """Loads chains for one call, with that call's credential.

    `max_items` and `max_bytes` are the limits on a request, which also hold for a rebuilt request.
    """

    def __init__(self, memory: ResponseMemory, scope: str, target: Target, max_items: int, max_bytes: int) -> None:
        self._memory = memory
        self._scope = scope
        self._target = target
        self._max_items = max_items
        self._max_bytes = max_bytes
        self._documents: dict[str, Any] = {}  # The responses that have been fetched without their input, by id.

    async def load(self, response_id: str) -> list[StoredResponse]:
        """Return the chain that ends in a response, oldest first. Raises ChainError."""
        try:
            async with asyncio.timeout(MAX_FETCH_SECONDS):
                return await self._walk(response_id)
        except TimeoutError:
            self._memory.put(self._scope, "", FetchPause(until=time.monotonic() + FETCH_PAUSE_SECONDS))
            raise ChainError(_TOO_SLOW) from None
        except (UpstreamError, *NETWORK_ERRORS):
            raise ChainError("the provider could not be reached") from None

    async def _walk(self, response_id: str) -> list[StoredResponse]:
        chain: dict[str, StoredResponse] = {}
        item_count = 0
        size = 0
        while response_id:
            if response_id in chain:
                raise ChainError("its responses refer to each other in a loop")
            try:
                response = self._memory.get(self._scope, StoredResponse, response_id) or await self._fetch(response_id)
            except _GoneError as error:
                return await self._walk_short_chain(chain, error)
            if response.is_pending:
                response = await self._add_output(response_id, response)
            chain[response_id] = response
            item_count += response.item_count
            size += sum(map(len, response.pieces))
            if item_count > self._max_items or size > self._max_bytes:
                return await self._walk_short_chain(chain, ChainError(_TOO_LARGE))
            response_id = response.previous_id
        return list(reversed(chain.values()))

    async def _walk_short_chain(
        self, newest_first: Mapping[str, StoredResponse], error: ChainError
    ) -> list[StoredResponse]:
        """Replace a chain that cannot be had whole with the provider's, which begins at the latest compacted view.

        Raises `error` if no view has been compacted.
        """
        for response_id, response in newest_first.items():
            if response.checkpoint_id and response.previous_id:
                self._memory.remove(self._scope, StoredResponse, response_id)
                return await self._walk(next(iter(newest_first)))
        raise error

    async def _fetch(self, response_id: str) -> StoredResponse:
        document = await self._fetch_document(response_id)
        previous_id = get_str(document, PREVIOUS_ID_FIELD)
        output = get_list(document, "output")
        output_ids = list_item_ids(output)
        inputs = await self._fetch_input(response_id, await self._find_last_ids(previous_id))
        items = [item for item in inputs if get_str(item, "id") not in output_ids]
        items += without_unfinished_reasoning(output)
        pieces = [encode_as_input(item) for item in items]
        response = StoredResponse(
            previous_id=previous_id,
            pieces=pieces,
            item_count=len(pieces),
            output_ids=output_ids,
            fetched_ids=[get_str(item, "id") for item in items],
            size=sum(map(len, pieces)),
        )
        self._memory.put(self._scope, response_id, response)
        del self._documents[response_id]
        return response

    async def _add_output(self, response_id: str, pending: StoredResponse) -> StoredResponse:
        """Complete a background response. Its input stays as the client wrote it, so that checkpoints still match."""
        output = get_list(await self._fetch_document(response_id), "output")
        pieces = [encode_as_input(item) for item in without_unfinished_reasoning(output)]
        response = replace(
            pending,
            pieces=[*pending.pieces, *pieces],
            item_count=pending.item_count + len(pieces),
            output_ids=list_item_ids(output),
            size=pending.size + sum(map(len, pieces)),
            is_pending=False,
        )
        self._memory.put(self._scope, response_id, response)
        del self._documents[response_id]
        return response

    async def _find_last_ids(self, response_id: str) -> Collection[str]:
        """Return the ids of a response's output or, if it ended without any, the id of its last input."""
        if not response_id:
            return ()
        response = self._memory.get(self._scope, StoredResponse, response_id)
        if response and not response.is_pending:
            output_ids = response.output_ids
        else:
            output_ids = list_item_ids(get_list(await self._fetch_document(response_id), "output"))
        if output_ids:
            return output_ids
        page = await self._get(response_id, "/input_items", [("order", "desc"), ("limit", "1")])
        return list_item_ids(get_list(page, "data"))

    async def _fetch_document(self, response_id: str) -> Any:
        if response_id not in self._documents:
            document = await self._get(response_id, "", [])
            if not isinstance(dig(document, "output"), list) or get_str(document, "status") in UNFINISHED_STATUSES:
                raise ChainError("the provider did not give a finished response")
            self._documents[response_id] = document
        return self._documents[response_id]

    async def _fetch_input(self, response_id: str, earlier_ids: Collection[str]) -> list[Any]:
        """Return a response's own input in order, which is all that is listed after the items with `earlier_ids`."""
        newest_first: list[Any] = []
        parameters = [("order", "desc"), ("limit", str(PAGE_ITEMS)), *(("include[]", name) for name in INCLUDED_FIELDS)]
        cursor: list[tuple[str, str]] = []
        while True:
            page = await self._get(response_id, "/input_items", [*parameters, *cursor])
            items = dig(page, "data")
            if not isinstance(items, list):
                raise ChainError("the provider did not list a response's input")
            for item in items:
                if get_str(item, "id") in earlier_ids:
                    return newest_first[::-1]
                newest_first.append(item)
            if not dig(page, "has_more"):
                return newest_first[::-1]
            next_cursor = [("after", get_str(page, "last_id") or get_str(items, -1, "id"))]
            if next_cursor == cursor:
                raise ChainError("the provider gave the same page twice")
            cursor = next_cursor
            if len(newest_first) > self._max_items:
                raise ChainError(_TOO_LARGE)

    async def _get(self, response_id: str, suffix: str, parameters: list[tuple[str, str]]) -> Any:
        """Return the JSON at a path under a response, at the provider's route that the client called."""
        pause = self._memory.get(self._scope, FetchPause, "")
        if pause and time.monotonic() < pause.until:
            raise ChainError(_TOO_SLOW)
        if not response_id.strip("."):  # In a path, such an id would name another route.
            raise ChainError("its id is not valid")
        base_path, route, _ = self._target.path.rpartition("/responses")
        path = f"{base_path}{route}/{quote(response_id, safe='', errors='replace')}{suffix}"
        query = "&".join(filter(None, [self._target.query, urlencode(parameters)]))
        headers = without_headers(self._target.headers, b"content-type", b"accept", b"idempotency-key", *BODY_HEADERS)
        target = replace(self._target, path=path, query=query)
        response = await target.upstream.send("GET", target.url, headers, b"")
        if not response.is_success:
            await response.aclose()
            error_type = _GoneError if response.status_code == HTTPStatus.NOT_FOUND else ChainError
            raise error_type(f"the provider answered {response.status_code} when asked for it")
        return await read_json(response, self._max_bytes)
