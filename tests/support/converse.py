"""The scripted provider behind Bedrock's Converse, with AWS's signatures and binary frames."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from aiohttp import web

from tests.support import signatures, wire
from tests.support.clouds import frame, frames, is_signed
from tests.support.provider import SUMMARY_REQUEST, Provider, ReceivedRequest
from tests.support.reply import Reply
from tests.support.rules import converse_as_messages
from tests.support.wire import Json

ROUTE = re.compile(r"/model/(?P<model>.+)/(?P<verb>converse|converse-stream|count-tokens)")


@dataclass
class Bedrock(Provider):
    """`Seen.body` has the path's model as `modelId`, and the tools as `tools` too, as the base provider reads them."""

    overflow_message: str = "Input is too long for requested model."
    overflows_in_stream: bool = False

    async def _other(self, request: web.Request) -> web.StreamResponse:
        if not (route := ROUTE.fullmatch(request.path)):
            return await super()._other(request)
        if route["verb"] != "count-tokens":
            return await self._model_call("converse", request)
        self.others.append(seen := ReceivedRequest(request, await request.read(), "converse", outcome="ok"))
        refusal = None if b'"invokeModel"' in seen.raw else self._read(seen)
        return web.json_response({"inputTokens": seen.tokens}) if refusal is None else refusal

    def _read(self, seen: ReceivedRequest, **assumed: int) -> web.Response | None:
        route = ROUTE.fullmatch(seen.request.path)
        body = json.loads(seen.raw)
        if route["verb"] == "count-tokens":
            body = body["input"]["converse"]
        fault = "the body names a model" if "modelId" in body else self.rules.violation("converse", body)
        seen.body = body | {"modelId": route["model"], "tools": body.get("toolConfig", {}).get("tools")}
        seen.tokens = self.count(seen.body)
        seen.is_summary = SUMMARY_REQUEST in wire.text_of(seen.messages[-1:])
        if seen.headers.get("authorization", "").startswith("AWS4") and not is_signed(seen):
            fault = "the signature does not match"
        if fault is None:
            return None
        seen.outcome = "invalid"
        seen.fault = fault
        return refusal(fault)

    async def _overflow(self, seen: ReceivedRequest) -> web.StreamResponse:
        if not (self.overflows_in_stream and is_streamed(seen)):
            return refusal(self.overflow_message)
        opening = frame({"role": "assistant"}, event="messageStart")
        return await frames(seen, [opening, frame({"message": self.overflow_message}, "validationException")])

    async def respond(self, seen: ReceivedRequest, reply: Reply) -> web.StreamResponse:
        self._replies += 1
        sent = {name: value for name, value in seen.body.items() if name != "tools"}
        seen.reply = reply = reply.named(f"p{self._replies}").signed(signatures.whole(converse_as_messages(sent)))
        stop = {"stopReason": "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"}
        cached = seen.tokens // 2 if b"cachePoint" in seen.raw else 0
        output = wire.text_tokens(reply.text)
        usage = {"inputTokens": seen.tokens - cached, "outputTokens": output, "totalTokens": seen.tokens + output}
        if cached:
            usage |= {"cacheReadInputTokens": cached - 1, "cacheWriteInputTokens": 1}
        metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
        blocks = reply.converse_blocks()
        if not is_streamed(seen):
            return web.json_response(
                {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | metadata
            )
        events = [("messageStart", {"role": "assistant"})]
        for index, block in enumerate(blocks):
            pieces = [*_pieces(block), ("contentBlockStop", {})]
            events += [(name, payload | {"contentBlockIndex": index}) for name, payload in pieces]
        events += [("messageStop", stop), ("metadata", metadata)]
        return await frames(seen, [frame(payload, event=name) for name, payload in events])


def is_streamed(seen: ReceivedRequest) -> bool:
    return seen.request.path.endswith("-stream")


def refusal(message: str) -> web.Response:
    return web.json_response({"message": message}, status=400, headers={"x-amzn-errortype": "ValidationException"})


def _pieces(block: Json) -> list[tuple[str, Json]]:
    if use := block.get("toolUse"):
        start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
        delta = {"toolUse": {"input": json.dumps(use["input"])}}
        return [("contentBlockStart", {"start": start}), ("contentBlockDelta", {"delta": delta})]
    if reasoning := block.get("reasoningContent"):
        deltas = [{"reasoningContent": {name: value}} for name, value in reasoning["reasoningText"].items()]
    else:
        deltas = [{"text": block["text"][:3]}, {"text": block["text"][3:]}]
    return [("contentBlockDelta", {"delta": delta}) for delta in deltas]
