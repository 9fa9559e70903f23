"""The scripted provider behind Ollama's own API, which loads models and cuts prompts as Ollama 0.24 does."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from aiohttp import web

from tests.support import wire
from tests.support.provider import MODEL, Provider, ReceivedRequest, stream
from tests.support.reply import Reply
from tests.support.wire import Json

TOO_LONG = "the input length exceeds the context length"
LOAD_OPTIONS = ("num_gpu", "num_thread", "num_batch")
DETAILS = {"family": "llama", "parameter_size": "3.2B", "quantization_level": "Q4_K_M"}
NOW = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass
class Ollama(Provider):
    """`window` is the server's own, which a call gets unless it sets `num_ctx`."""

    trained_length: int = 131_072
    describes_models: bool = True  # a gateway in front of Ollama may pass on nothing but /api/chat
    loads: list[Json] = field(default_factory=list)  # the settings of each load, the current one last
    loaded_name: str = MODEL  # models with the same weights run under the name of the first
    expiry_seconds: float = 300  # from now; negative for a model that has long been busy
    keep_alives: list[object] = field(default_factory=list)  # of each request that had one

    @property
    def cuts(self) -> list[ReceivedRequest]:
        """The calls whose prompts were cut in silence."""
        return [seen for seen in self.seen if seen.outcome == "cut"]

    async def _other(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/api/chat":
            return await self._chat(request)
        if request.path == "/api/ps" and self.describes_models:
            expiry = (NOW + timedelta(seconds=self.expiry_seconds)).isoformat()
            entry = {"name": f"{self.loaded_name}:latest", "details": DETAILS, "expires_at": expiry}
            running = [entry | {"context_length": load["num_ctx"]} for load in self.loads[-1:]]
            return web.json_response({"models": running})
        if request.path == "/api/show" and self.describes_models:
            return web.json_response({"details": DETAILS, "model_info": {"llama.context_length": self.trained_length}})
        return await super()._other(request)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        seen = ReceivedRequest(request, await request.read(), "ollama")
        body = json.loads(seen.raw)
        window = self._load(body.get("options") or {})
        self.keep_alives += [body["keep_alive"]] if "keep_alive" in body else []
        if not body.get("messages"):
            return web.json_response(
                {"created_at": NOW.isoformat(), "message": {"role": "assistant"}, "done": True, "done_reason": "load"}
            )
        if body.get("_debug_render_only"):
            shown = body["messages"] if self.count(body) <= window else body["messages"][-1:]
            return web.json_response({"_debug_info": {"rendered_template": wire.text_of(shown)}})

        self.seen.append(seen)
        if self._read(seen) is not None:
            return web.json_response({"error": seen.fault}, status=400)
        scripted = await self.intercept(seen) if self.intercept else None
        if isinstance(scripted, web.StreamResponse):
            seen.outcome = "scripted"
            return scripted
        if seen.tokens > window and body.get("truncate") is False:
            seen.outcome = "overflow"
            return web.json_response({"error": TOO_LONG}, status=400)
        seen.outcome = "cut" if seen.tokens > window else "ok"
        seen.tokens = min(seen.tokens, window)
        return await self.respond(seen, scripted or self._script(seen))

    def _load(self, options: Json) -> int:
        wanted = {name: options.get(name) for name in LOAD_OPTIONS}
        wanted["num_ctx"] = min(options.get("num_ctx") or self.window, self.trained_length)
        if [wanted] != self.loads[-1:]:
            self.loads.append(wanted)
        return wanted["num_ctx"]

    async def respond(self, seen: ReceivedRequest, reply: Reply) -> web.StreamResponse:
        seen.reply = reply
        said = {"model": MODEL, "message": {"content": ""} | reply.ollama_message(), "done": False}
        ending = {
            "done": True,
            "done_reason": "length" if reply.cut_off else "stop",
            "prompt_eval_count": seen.tokens,
            "eval_count": wire.text_tokens(reply.text),
        }
        if seen.body.get("stream") is False:
            return web.json_response(said | ending)
        return await lines(seen, said, {"model": MODEL, "message": {"role": "assistant", "content": ""}} | ending)


async def lines(seen: ReceivedRequest, *events: Json) -> web.StreamResponse:
    """Answers `seen` with these lines, in chunks that ignore where a line ends."""
    whole = "".join(json.dumps(event) + "\n" for event in events).encode()
    return await stream(seen, [whole[at : at + 97] for at in range(0, len(whole), 97)], "application/x-ndjson")
