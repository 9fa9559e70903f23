"""A provider that stores responses, as OpenAI's does, and so accepts `previous_response_id` and `item_reference`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from aiohttp import web

from tests.support import bodies, wire
from tests.support.provider import Provider, ReceivedRequest
from tests.support.reply import Reply
from tests.support.wire import Json


@dataclass
class StoringProvider(Provider):
    """`seen.raw` is a request as it arrived, and `seen.body` is the whole prompt that the model would read."""

    max_page_items: int = 100
    lists_ancestors: bool = False  # in a response's `input_items`
    responses: dict[str, Json] = field(default_factory=dict, repr=False)
    _items: dict[str, Json] = field(default_factory=dict, repr=False)
    _prompts: dict[str, list[Json]] = field(default_factory=dict, repr=False)
    _own_input_starts: dict[str, int] = field(default_factory=dict, repr=False)

    def _read(self, seen: ReceivedRequest, **assumed: int) -> web.Response | None:
        arrived = seen.raw
        body = json.loads(arrived)
        if seen.api == "responses":
            try:
                given = wire.messages_of({"input": []} | body)
                items = [self._items[item["id"]] if item.get("type") == "item_reference" else item for item in given]
                body["input"] = [*self._chain(body.pop("previous_response_id", None)), *items]
            except KeyError as error:
                seen.outcome = "invalid"
                seen.fault = f"{error} was not found"
                return web.json_response(bodies.error(seen.api, seen.fault), status=404)
        seen.raw = json.dumps(body).encode()
        refusal = super()._read(seen, **assumed)
        seen.raw = arrived
        return refusal

    def _chain(self, response_id: str | None) -> list[Json]:
        return [*self._prompts[response_id], *self.responses[response_id]["output"]] if response_id else []

    def _answer(self, seen: ReceivedRequest, reply: Reply) -> Json:
        answer = super()._answer(seen, reply)
        if seen.api != "responses" or seen.body.get("store") is False:
            return answer
        name = answer["id"]
        previous = json.loads(seen.raw).get("previous_response_id")
        self.responses[name] = answer | {"previous_response_id": previous}
        self._prompts[name] = [{"id": f"in_{name}_{n}", **item} for n, item in enumerate(seen.messages)]
        self._own_input_starts[name] = len(self._chain(previous))
        self._items |= {item["id"]: item for item in answer["output"]}
        return self.responses[name]

    async def _other(self, request: web.Request) -> web.Response:
        unknown = await super()._other(request)
        name, _, listing = request.path.removeprefix("/v1/responses/").partition("/")
        if request.method != "GET" or name not in self.responses:
            return unknown
        if not listing:
            return web.json_response(self.responses[name])
        items = self._prompts[name][0 if self.lists_ancestors else self._own_input_starts[name] :]
        if request.query.get("order") != "asc":
            items = items[::-1]
        if after := request.query.get("after"):
            items = items[[item["id"] for item in items].index(after) + 1 :]
        page = items[: min(int(request.query.get("limit", 20)), self.max_page_items)]
        last_id = page[-1]["id"] if page else None
        return web.json_response({"object": "list", "data": page, "has_more": page != items, "last_id": last_id})
