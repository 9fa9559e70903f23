"""Splitting a stream of server-sent events."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from onward.adapters import framing
from onward.json_codec import decode_json

EVENTS = [b'data: {"a":1}', b": keepalive", b"event: ping\ndata: {}", b"data: one\ndata: two"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(EVENTS)), st.sampled_from([b"\n", b"\r\n"]), st.lists(st.integers(0, 200)))
def test_events_are_the_same_however_the_stream_is_chunked(events, newline, cuts):
    whole = [(event + b"\n\n").replace(b"\n", newline) for event in events]
    stream = b"".join(whole) + b"data: unfinis"
    framer = framing.EventFramer()
    chunks = [stream[a:b] for a, b in pairwise([0, *sorted(cuts), None])]
    assert [event for chunk in filter(None, chunks) for event in framing.split_events(framer.feed_raw(chunk))] == whole
    assert framer.feed_raw(b"") == b"data: unfinis"


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([b'{"a":1}', b'{"b":"\\n"}', b""])), st.lists(st.integers(0, 60)))
def test_lines_are_the_same_however_the_stream_is_chunked(lines, cuts):
    stream = b"\n".join(lines)
    framer = framing.LineFramer()
    chunks = filter(None, [stream[a:b] for a, b in pairwise([0, *sorted(cuts), None])])
    assert [line for chunk in [*chunks, b""] for line in framer.feed(chunk)] == list(filter(None, lines))


def test_an_events_data_lines_are_joined_and_comments_have_none():
    assert [framing.event_data(event) for event in EVENTS] == [b'{"a":1}', b"", b"{}", b"one\n two"]
    assert decode_json(framing.event_data(b'error: {"code":400}')) == {"error": {"code": 400}}


def test_geminis_error_without_a_field_name_is_an_event():
    error = b'{\n  "error": {\n    "code": 429\n  }\n}\n'
    framer = framing.EventFramer()
    payloads = framer.feed(b'data: {"a":1}\r\n\r\n' + error) + framer.feed(b"")
    assert list(map(decode_json, payloads)) == [{"a": 1}, {"error": {"code": 429}}]
