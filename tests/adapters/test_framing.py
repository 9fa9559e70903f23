from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from onward.adapters import framing

EVENTS = [b'data: {"a":1}', b": keepalive", b"event: ping\ndata: {}", b"data: one\ndata: two"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(EVENTS)), st.sampled_from([b"\n", b"\r\n"]), st.lists(st.integers(0, 200)))
def test_events_are_the_same_however_the_stream_is_chunked(events, newline, cuts):
    whole = [(event + b"\n\n").replace(b"\n", newline) for event in events]
    stream, framer = b"".join(whole) + b"data: unfinis", framing.EventFramer()
    chunks = [stream[a:b] for a, b in pairwise([0, *sorted(cuts), None])]
    assert [event for chunk in filter(None, chunks) for event in framing.events(framer.whole(chunk))] == whole
    assert framer.whole(b"") == b"data: unfinis"


def test_the_data_of_an_event():
    assert [framing.data(event) for event in EVENTS] == [b'{"a":1}', b"", b"{}", b"one\n two"]
    assert framing.parse(framing.data(b'error: {"code":400}')) == {"error": {"code": 400}}
