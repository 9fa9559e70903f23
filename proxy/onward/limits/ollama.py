"""Asking Ollama which window a call will get, and whether a prompt would be cut.

Ollama chooses a window each time that it loads a model, and loads the model again for a call that wants another. The
window with which a model is loaded now may therefore be another client's. Where neither the call nor the Modelfile
names one, Onward has the model loaded exactly as the call is about to, and only then reads the window.

Only `/api/chat` can be told to refuse a prompt that is too long. For the other routes there is a *dry run*: Ollama fits
the messages to the window as usual, but returns the resulting prompt and does not run the model. The dry run's messages
begin with a marker, and since Ollama drops the oldest first, the marker survives only if everything fits.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from onward.adapters import OLLAMA
from onward.adapters.apis.ollama import BRIDGING_KEEP_ALIVE, unloads_at_once
from onward.adapters.base import Adapter
from onward.adapters.envelope import decode_field
from onward.adapters.request import Request, parse_body
from onward.core.budget import smallest_limit
from onward.history.message import Message, PartKind, Role
from onward.json_codec import JsonObject, dig, get_count, get_list, get_object, get_str, try_decode_json
from onward.limits.discovery import OllamaCard, find_running_model, is_ollama_listing
from onward.limits.probe import ProbeClient
from onward.upstream.client import Target

DEFAULT_WINDOW_SECONDS = 300.0  # The server's own window is read again after this long, in case it was restarted.
MIN_KEEP_ALIVE_SECONDS = 1.0  # A model that stays loaded for less than this would be gone before the client's call.

_MARKER = "onwardfits"
_MARKER_MESSAGES = ({"role": "user", "content": _MARKER}, {"role": "assistant", "content": "OK"})
# Ollama reckons every image at the same size when it fits messages to the window, so this one pixel stands for each.
_STAND_IN_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="


@dataclass(frozen=True, slots=True)
class LoadSettings:
    """What a request says about how its model is to be loaded. Only Ollama's own API can say anything.

    Attributes:
        num_ctx: The window that the request asks for.
        fields: The encoded fields that another request has to repeat, so that the model is not loaded again.
        unloads_at_once: The model is to be unloaded as soon as the call ends.
    """

    num_ctx: int | None = None
    fields: tuple[tuple[str, bytes], ...] = ()
    unloads_at_once: bool = False

    @classmethod
    def read(cls, request: Request) -> LoadSettings:
        """Return the settings of a request to any API."""
        if request.adapter is not OLLAMA:
            return cls()
        fields = request.encoded_fields
        repeated = tuple((name, fields[name]) for name in ("options", "shift", "keep_alive") if name in fields)
        return cls(OLLAMA.requested_window(fields), repeated, unloads_at_once(fields.get("keep_alive", b"")))


class OllamaModel:
    """What this process has found out about one model that Ollama runs itself."""

    def __init__(self) -> None:
        self._default_window: int | None = None
        self._refresh_at = 0.0  # On the monotonic clock.
        self._server_unloads_at_once = False
        self._has_dry_runs: bool | None = None

    async def find_window(self, target: Target, card: OllamaCard, load: LoadSettings) -> int | None:
        """Return the window that a call will get, or None if Ollama does not say. This may wait for a model to load."""
        chosen = load.num_ctx or card.num_ctx
        if not chosen and time.monotonic() >= self._refresh_at:
            await self._read_default_window(target, card, load)
        chosen = chosen or self._default_window
        return smallest_limit(chosen, card.trained_length) if chosen else None

    def expire(self) -> None:
        """Have the next call read the server's own window again."""
        self._refresh_at = 0.0

    async def would_cut(
        self, target: Target, load: LoadSettings, adapter: Adapter, build_body: Callable[[], bytes]
    ) -> bool:
        """Return whether a dry run shows that Ollama would cut the prompt in the body that `build_body` gives."""
        if self._has_dry_runs is None:  # An old release has none, and some templates show only the last message.
            prompt = await self._render(target, load, {"messages": [*_MARKER_MESSAGES, OLLAMA.user_text_message("?")]})
            self._has_dry_runs = None if prompt is None else _MARKER in prompt
        if not self._has_dry_runs:
            return False
        prompt = await self._render(
            target, load, await asyncio.to_thread(lambda: _build_dry_run(adapter, build_body()))
        )
        return prompt is not None and prompt != "" and _MARKER not in prompt

    async def _read_default_window(self, target: Target, card: OllamaCard, load: LoadSettings) -> None:
        """Load the model with a request that has no messages, and look it up among the running models.

        Ollama applies a `keep_alive` to later calls too, so a wrong belief that it unloads models at once would have
        it unload them early. That belief is therefore tested again whenever the model is found unloaded.
        """
        if self._server_unloads_at_once:
            self._server_unloads_at_once = await _find_running(target, card) != {}
        loaded = await self._post(target, load, {})
        if loaded is None:
            return
        running = await _find_running(target, card)
        is_settled = self._server_unloads_at_once or decode_field(dict(load.fields), "keep_alive") is not None
        if running is not None and not is_settled and not _stays_loaded(running, loaded):
            self._server_unloads_at_once = True
            await self._post(target, load, {})
            running = await _find_running(target, card)
        self._default_window = get_count(running, "context_length") or None
        self._refresh_at = time.monotonic() + DEFAULT_WINDOW_SECONDS

    async def _render(self, target: Target, load: LoadSettings, prompt: JsonObject) -> str | None:
        """Return the prompt that a dry run gives: an empty one if the server has no dry runs, and None if it failed."""
        capped = OLLAMA.output_cap_changes(dict(load.fields), 1)  # For a release that runs the model all the same.
        reply = await self._post(target, load, prompt | _decode_fields(capped) | {"_debug_render_only": True})
        return None if reply is None else get_str(reply, "_debug_info", "rendered_template")

    async def _post(self, target: Target, load: LoadSettings, fields: JsonObject) -> object | None:
        """Call `/api/chat` so that the model is left loaded as the client's call needs it, however long that takes."""
        body = {"model": target.model, "stream": False, **_decode_fields(dict(load.fields)), **fields}
        if load.unloads_at_once or (self._server_unloads_at_once and body.get("keep_alive") is None):
            body["keep_alive"] = BRIDGING_KEEP_ALIVE
        path = target.upstream.address.path_for(OLLAMA.path_for_model(target.model))
        return await ProbeClient(target).fetch("POST", path, body)


async def _find_running(target: Target, card: OllamaCard) -> JsonObject | None:
    """Return the model's entry among the running models, which is empty if it has none, or None without a listing."""
    listing = await ProbeClient(target).fetch("GET", target.upstream.address.path_for("/api/ps"), None)
    if not is_ollama_listing(listing):
        return None
    return find_running_model(listing, target.model, card.weights) or {}


def _decode_fields(fields: Mapping[str, bytes]) -> JsonObject:
    return {name: decode_field(fields, name) for name in fields}


def _stays_loaded(running: JsonObject, load_reply: object) -> bool:
    """Return whether a model that has just been loaded is going to stay so. Both times are by the server's clock.

    An expiry in the past is that of a model which has been busy since before then.
    """
    with contextlib.suppress(ValueError, TypeError):
        expires_at = datetime.fromisoformat(get_str(running, "expires_at"))
        loaded_at = datetime.fromisoformat(get_str(load_reply, "created_at"))
        return abs((expires_at - loaded_at).total_seconds()) >= MIN_KEEP_ALIVE_SECONDS
    return bool(running)


def _build_dry_run(adapter: Adapter, body: bytes) -> JsonObject:
    """Return the messages and tools of a request to any API, in the form to which Ollama itself converts them."""
    request = parse_body(adapter, body, len)
    system = [{"role": "system", "content": request.system_prompt}] if request.system_prompt else []
    messages = [item for message in _join_split_replies(request.history.messages) for item in _convert_message(message)]
    tools = [_convert_tool(tool) for tool in get_list(request.field_value("tools"))]
    return {"messages": [*system, *_MARKER_MESSAGES, *messages], "tools": tools}


def _join_split_replies(messages: Sequence[Message]) -> list[Message]:
    """Make one message of a reply in several items. Of assistant messages in a row, Ollama shows only one's calls."""
    joined: list[Message] = []
    for message in messages:
        if message.continues_reply and joined and joined[-1].role is message.role is Role.ASSISTANT:
            joined[-1] = Message(Role.ASSISTANT, joined[-1].parts + message.parts)
        else:
            joined.append(message)
    return joined


def _convert_message(message: Message) -> Iterator[JsonObject]:
    """Yield an item for each of a message's tool results, and then one for the rest of it."""
    results = message.parts_of(PartKind.TOOL_RESULT)
    for result in results:
        yield {"role": Role.TOOL.value, "content": message.result_text(result.call_id)}
    item = {
        "content": message.text,
        "thinking": "".join(part.text for part in message.parts if part.kind is PartKind.REASONING),
        "images": [_STAND_IN_IMAGE for _ in message.parts_of(PartKind.IMAGE)],
        "tool_calls": [
            {"function": {"name": part.name, "arguments": _convert_arguments(part.text)}}
            for part in message.parts_of(PartKind.TOOL_CALL)
        ],
    }
    if not results or any(item.values()):
        yield {"role": message.role.value, **item}


def _convert_arguments(text: str) -> JsonObject:
    return get_object(try_decode_json(text.encode(errors="replace"))) or {"input": text}


def _convert_tool(tool: Any) -> JsonObject:
    function = dig(tool, "function") or tool
    return {
        "type": "function",
        "function": {
            "name": get_str(function, "name"),
            "description": get_str(function, "description"),
            "parameters": get_object(function, "parameters") or get_object(function, "input_schema"),
        },
    }
