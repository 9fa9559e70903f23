"""Claude on Bedrock: the Messages API, with the model and the choice of a stream in the path, and binary frames."""

from __future__ import annotations

import base64
import re
import struct
from importlib.util import find_spec
from typing import Any

import orjson

from onward.adapters.apis.messages import Messages
from onward.adapters.framing import MAX_EVENT_BYTES, Framer, parse
from onward.json_codec import JsonObject, get_str

READS_FRAMES = find_spec("botocore") is not None  # it comes with the `aws` extra
STREAM_SUFFIX = "-with-response-stream"
EXCEPTIONS = {
    401: "UnrecognizedClient",
    403: "AccessDenied",
    502: "ServiceUnavailable",
    503: "ServiceUnavailable",
    504: "ModelTimeout",
}
UNREAD = b"{}"  # stands for frames that cannot be read, so that they count as content and are not held


class Bedrock(Messages):
    route = re.compile(rf"/model/(?P<model>.+)/invoke(?P<stream>{STREAM_SUFFIX})?$")
    api_key_header = b"authorization"
    has_model_listing = False
    max_request_bytes = 19_000_000

    def foreign_api_name(self, body: bytes) -> str:
        return "" if b'"anthropic_version"' in body else "Bedrock's invoke for a model other than Claude"

    def summary_path(self, path: str, model: str) -> str:
        path = super().summary_path(path, model)
        return path if READS_FRAMES else path.removesuffix(STREAM_SUFFIX)

    def framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        return _Frames() if "eventstream" in content_type else super().framer(content_type, is_streamed)

    def error_body(self, status: int, message: str) -> JsonObject:
        return {"message": message}

    def error_headers(self, status: int) -> list[tuple[bytes, bytes]]:
        return [(b"x-amzn-errortype", f"{EXCEPTIONS.get(status, 'Validation')}Exception".encode())]


class _Frames(Framer):
    def __init__(self) -> None:
        self._buffer = None
        self._unframed_bytes = 0  # since the last whole frame
        if READS_FRAMES:
            from botocore.eventstream import EventStreamBuffer

            self._buffer = EventStreamBuffer()

    def payloads(self, chunk: bytes) -> list[bytes]:
        self._unframed_bytes += len(chunk)
        if self._buffer is None or self._unframed_bytes > MAX_EVENT_BYTES:
            return [UNREAD]
        from botocore.eventstream import ParserError

        try:
            self._buffer.add_data(chunk)
            payloads = [_payload(frame.headers, frame.payload) for frame in self._buffer]
        except (ParserError, ValueError, KeyError, struct.error):  # the client gets the bytes all the same
            self._buffer = None
            return [UNREAD]
        if payloads:
            self._unframed_bytes = 0
        return payloads


def _payload(headers: Any, payload: bytes) -> bytes:
    if headers.get(":message-type") == "event":
        return base64.b64decode(get_str(parse(payload), "bytes")) or UNREAD
    kind = headers.get(":exception-type") or headers.get(":error-code")
    message = get_str(parse(payload), "message") or headers.get(":error-message")
    return orjson.dumps({"type": "error", "error": {"type": str(kind), "message": str(message)}})
