"""AWS Bedrock's runtime: what all of its routes share, and the route `invoke` for Claude.

The path chooses the model and the streaming, and a stream comes in AWS's binary frames. Reading those takes botocore,
from the `aws` extra. Without it, streams are relayed unread.
"""

from __future__ import annotations

import base64
import re
import struct
from importlib.util import find_spec
from typing import Any, ClassVar

from onward.adapters.apis.messages import MessagesAdapter
from onward.adapters.base import Adapter
from onward.adapters.framing import MAX_EVENT_BYTES, Framer
from onward.adapters.unmanaged import UnmanagedApi
from onward.json_codec import JsonObject, encode_json, get_str, try_decode_json

HAS_BOTOCORE = find_spec("botocore") is not None
# The exception that AWS's SDKs raise for each status. Any other status is a ValidationException.
EXCEPTION_NAMES = {
    401: "UnrecognizedClient",
    403: "AccessDenied",
    502: "ServiceUnavailable",
    503: "ServiceUnavailable",
    504: "ModelTimeout",
}
# This stands for frames that cannot be read. It counts as content, so the stream is not held back.
UNREADABLE_EVENT = b"{}"


class BedrockRuntimeAdapter(Adapter):
    """The keys, limits, streams and errors of Bedrock's runtime, whatever format the messages have."""

    # What the path of a streamed call has at its end.
    stream_suffix: ClassVar[str]
    api_key_header = b"authorization"
    has_model_listing = False
    max_request_bytes = 19_000_000

    def summary_path(self, path: str, model: str) -> str:
        """Return the path for a summary call, which streams only if Onward can read the frames."""
        path = super().summary_path(path, model)
        return path if HAS_BOTOCORE else path.removesuffix(self.stream_suffix)

    def create_framer(self, content_type: str, is_streamed: bool) -> Framer | None:
        """Also recognise AWS's binary event stream."""
        if "eventstream" in content_type:
            return BedrockFramer()
        return super().create_framer(content_type, is_streamed)

    def error_body(self, status: int, message: str) -> JsonObject:
        """Build an error in AWS's shape, which leaves its type to a header."""
        return {"message": message}

    def error_headers(self, status: int) -> list[tuple[bytes, bytes]]:
        """Name the exception that the client's SDK should raise."""
        name = EXCEPTION_NAMES.get(status, "Validation")
        return [(b"x-amzn-errortype", f"{name}Exception".encode())]


class BedrockAdapter(BedrockRuntimeAdapter, MessagesAdapter):
    """The adapter for `/model/MODEL/invoke` and its streaming twin, which take the Messages API's bodies."""

    stream_suffix = "-with-response-stream"
    route_pattern = re.compile(rf"/model/(?P<model>.+)/invoke(?P<stream>{stream_suffix})?$")

    def foreign_api_name(self, body: bytes) -> str:
        """Name a request to one of Bedrock's other models, which share the route but not the format."""
        if b'"anthropic_version"' in body:
            return ""
        return UnmanagedApi.OTHER_BEDROCK_MODEL


class BedrockFramer(Framer):
    """Unwraps the events from AWS's binary frames."""

    def __init__(self) -> None:
        self._buffer = None  # This is None without botocore, and after a damaged frame.
        self._bytes_since_frame = 0
        if HAS_BOTOCORE:
            from botocore.eventstream import EventStreamBuffer

            self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the event in each frame that this chunk completes."""
        self._bytes_since_frame += len(chunk)
        if self._buffer is None or self._bytes_since_frame > MAX_EVENT_BYTES:
            self.has_lost_event = True
            return [UNREADABLE_EVENT]
        from botocore.eventstream import ParserError

        try:
            self._buffer.add_data(chunk)
            events = [_unwrap_frame(frame.headers, frame.payload) for frame in self._buffer]
        except (ParserError, ValueError, KeyError, struct.error):  # The client gets the bytes all the same.
            self._buffer = None
            self.has_lost_event = True
            return [UNREADABLE_EVENT]
        if events:
            self._bytes_since_frame = 0
        return events


def _unwrap_frame(headers: Any, payload: bytes) -> bytes:
    """Return the event in a frame. An AWS exception becomes an error event of the Messages API.

    A `chunk` of `invoke` holds the model's own event. An event of Converse is put under its type, as AWS's SDKs do.
    """
    content = try_decode_json(payload)
    if headers.get(":message-type") == "event":
        event_type = str(headers.get(":event-type", "chunk"))
        if event_type == "chunk":
            return base64.b64decode(get_str(content, "bytes")) or UNREADABLE_EVENT
        return UNREADABLE_EVENT if content is None else b"{%s:%s}" % (encode_json(event_type), payload)
    error_type = headers.get(":exception-type") or headers.get(":error-code")
    message = get_str(content, "message") or headers.get(":error-message")
    return encode_json({"type": "error", "error": {"type": str(error_type), "message": str(message)}})
