"""The scripted provider behind Gemini's API and the clouds' envelopes, with their rules of order and signatures.

`Seen.body` is the request as the base provider reads one, and `Seen.raw` as it arrived.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from dataclasses import dataclass
from urllib.parse import quote

from aiohttp import web

from tests.support import bodies, wire
from tests.support.provider import SUMMARY_REQUEST, Provider, ReceivedRequest, stream
from tests.support.reply import Reply
from tests.support.rules import gemini_faults
from tests.support.wire import Json

AWS = {"AWS_ACCESS_KEY_ID": "AKIDMADEUP", "AWS_SECRET_ACCESS_KEY": "made-up", "AWS_SESSION_TOKEN": "made-up-token"}
SIGNATURE = base64.b64encode(b"signed").decode()
ROUTES = {
    "gemini": r".*/models/(?P<model>[^/]+):(?P<verb>generateContent|streamGenerateContent|countTokens)",
    "vertex": r"/v1/projects/\w+/locations/[\w-]+/publishers/anthropic/models/(?P<model>.+):(?P<verb>\w+Predict)",
    "bedrock": r"/model/(?P<model>.+)/(?P<verb>invoke|invoke-with-response-stream)",
    "messages": r"/anthropic/v1/(?P<verb>messages)",  # Foundry and Mantle
}


def route_of(request: web.Request) -> tuple[str, re.Match[str]] | None:
    return next(((name, found) for name, path in ROUTES.items() if (found := re.fullmatch(path, request.path))), None)


@dataclass
class Cloud(Provider):
    stated_limit: int | None = None  # in the place of the window, in Gemini's errors

    async def _other(self, request: web.Request) -> web.StreamResponse:
        if not (route := route_of(request)):
            return await super()._other(request)
        if route[1]["verb"] != "countTokens":
            return await self._model_call("gemini" if route[0] == "gemini" else "messages", request)
        self.others.append(seen := ReceivedRequest(request, await request.read(), "gemini", outcome="ok"))
        refusal = self._read(seen)
        return web.json_response({"totalTokens": seen.tokens}) if refusal is None else refusal

    def _read(self, seen: ReceivedRequest, **assumed: int) -> web.Response | None:
        if not (route := route_of(seen.request)):
            return super()._read(seen, **assumed)
        (api, found) = route
        body = json.loads(seen.raw)
        if api == "gemini":
            body = body.get("generateContentRequest", body)
            seen.body = as_chat(body) | {"model": found["model"]}
            fault = next(gemini_faults(body["contents"], self.rules.unique_ids), None)
        else:
            seen.body = {"model": found.groupdict().get("model"), "stream": "stream" in found["verb"]} | body
            fault = _envelope_fault(api, body) or self.rules.violation("messages", seen.body)
        seen.tokens, seen.is_summary = self.count(seen.body), SUMMARY_REQUEST in wire.text_of(seen.messages[-1:])
        if is_forged := seen.headers.get("authorization", "").startswith("AWS4") and not is_signed(seen):
            fault = "the signature does not match"
        if fault:
            seen.outcome = "invalid"
            seen.fault = fault
        return _error(api, fault, 403 if is_forged else 400) if fault else None

    async def _overflow(self, seen: ReceivedRequest) -> web.StreamResponse:
        api = (route_of(seen.request) or ["messages"])[0]
        limit = self.stated_limit or self.window
        words = {
            "gemini": f"The input token count ({seen.tokens}) exceeds the maximum number of tokens allowed ({limit}).",
            "bedrock": "Input is too long for requested model.",
        }
        return _error(api, words[api], 400) if api in words else await super()._overflow(seen)

    async def respond(self, seen: ReceivedRequest, reply: Reply) -> web.StreamResponse:
        api, found = route_of(seen.request) or ("messages", None)
        if api == "gemini":
            seen.reply = reply
            return await _gemini_reply(seen, reply, found["verb"] == "streamGenerateContent")
        if api != "bedrock" or not seen.body["stream"]:
            return await super().respond(seen, reply)
        self._replies += 1
        seen.reply = reply = Reply(reply.text, reply.calls, cut_off=reply.cut_off).named(f"p{self._replies}")
        events = (each.partition(b"data: ")[2] for each in bodies.events("messages", seen.body, reply, seen.tokens))
        return await frames(seen, [frame({"bytes": base64.b64encode(event).decode()}) for event in events])


def _error(api: str, message: str, status: int) -> web.Response:
    if api == "bedrock":
        return web.json_response(
            {"message": message}, status=status, headers={"x-amzn-errortype": "ValidationException"}
        )
    googles = {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}
    return web.json_response(googles if api == "gemini" else bodies.error("messages", message), status=status)


def _envelope_fault(api: str, body: Json) -> str | None:
    if api != "messages" and ("model" in body or "anthropic_version" not in body):
        return "it names a model, or lacks its version"
    return "it has `stream`" if api == "bedrock" and "stream" in body else None


def is_signed(seen: ReceivedRequest) -> bool:
    """Signature Version 4, worked out without botocore."""
    given = dict(re.findall(r"(\w+)=([^, ]+)", seen.headers["authorization"]))
    key_id, _, scope = given["Credential"].partition("/")
    path, _, query = seen.request.raw_path.partition("?")
    headers = "".join(f"{name}:{' '.join(seen.headers[name].split())}\n" for name in given["SignedHeaders"].split(";"))
    request = ["POST", quote(path), query, headers, given["SignedHeaders"], hashlib.sha256(seen.raw).hexdigest()]
    digest = hashlib.sha256("\n".join(request).encode()).hexdigest()
    key = f"AWS4{AWS['AWS_SECRET_ACCESS_KEY']}".encode()
    for word in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{seen.headers['x-amz-date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, word.encode(), "sha256")
    is_ours = (key_id, seen.headers.get("x-amz-security-token")) == (AWS["AWS_ACCESS_KEY_ID"], AWS["AWS_SESSION_TOKEN"])
    return is_ours and "host" in given["SignedHeaders"] and key.hex() == given["Signature"]


def frame(payload: Json, exception: str = "", event: str = "chunk") -> bytes:
    kinds = {":message-type": "exception", ":exception-type": exception}
    named = kinds if exception else {":message-type": "event", ":event-type": event}
    pairs = [(name.encode(), value.encode()) for name, value in {**named, ":content-type": "application/json"}.items()]
    headers = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in pairs)
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


async def frames(seen: ReceivedRequest, chunks: list[bytes]) -> web.StreamResponse:
    return await stream(seen, chunks, "application/vnd.amazon.eventstream")


def as_chat(body: Json) -> Json:
    def text(part: Json) -> str:
        result = part.get("functionResponse", {}).get("response", {})
        return part.get("text") or str(result.get("output") or json.dumps(result or part.get("functionCall", "")))

    contents = [*filter(None, [body.get("systemInstruction")]), *body["contents"]]
    messages = [
        {"role": content.get("role"), "content": "\n".join(map(text, content["parts"]))} for content in contents
    ]
    return {"messages": messages, "tools": body.get("tools")}


async def _gemini_reply(seen: ReceivedRequest, reply: Reply, is_streamed: bool) -> web.StreamResponse:
    calls = [{"functionCall": {"name": call.name, "args": call.arguments}} for call in reply.calls]
    calls[:1] = [call | {"thoughtSignature": SIGNATURE} for call in calls[:1]]
    usage = {
        "promptTokenCount": seen.tokens,
        "candidatesTokenCount": wire.text_tokens(reply.text),
        "thoughtsTokenCount": 7,
    }

    def chunk(text: str, is_last: bool) -> Json:
        candidate = {"content": {"role": "model", "parts": [{"text": text}, *(calls if is_last else ())]}}
        ending = {"finishReason": "MAX_TOKENS" if reply.cut_off else "STOP"} if is_last else {}
        return {"candidates": [candidate | ending], "usageMetadata": usage, "modelVersion": seen.body["model"]}

    if not is_streamed:
        return web.json_response(chunk(reply.text, True))
    chunks = [chunk(reply.text[:3], False), chunk(reply.text[3:], True)]
    if seen.request.query.get("alt") == "sse":
        return await stream(seen, [f"data: {json.dumps(chunk)}\r\n\r\n".encode() for chunk in chunks])
    whole = json.dumps(chunks, indent=2).encode()
    return await stream(seen, [whole[at : at + 97] for at in range(0, len(whole), 97)], "application/json")
