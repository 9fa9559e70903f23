"""Each short cut in reading a body must give what the plain way gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onward.adapters import CHAT
from onward.adapters.envelope import MAX_NESTING_DEPTH, decode_request_json, join_body, split_body
from onward.adapters.request import parse_request
from onward.errors import BadRequest, UnknownRequestShape
from tests.support.planner import assistant, count, result, user

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
texts = st.lists(st.sampled_from(["a", '"', "\\", "}],", "\ud83d", "\\ud83d", "é", "😀", '"messages":[']), max_size=4)
texts = texts.map("".join)
ids = st.sampled_from("ab")
messages = st.lists(
    st.one_of(
        texts.map(user),
        texts.map(lambda text: {"role": "system", "content": text}),
        texts.map(lambda text: user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])),
        st.builds(assistant, texts, ids),
        st.builds(result, ids, texts),
    ),
    max_size=8,
)
layouts = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}])


def body_of(model, items, layout, tools=None):
    return json.dumps({"model": model, "messages": items, "tools": tools, "seed": 2**70}, **layout).encode()


def describe(request):
    history = request.history
    envelope = request.envelope
    parts = [(message.role, message.parts, message.digest) for message in history.system_messages + history.messages]
    indices = (
        history.prefix_hashes,
        history.cumulative_sizes,
        history.step_starts,
        history.unpaired_steps,
        history.cache_breakpoints,
        len(history.system_messages),
    )
    return envelope.fields, envelope.starts, envelope.ends, request.fixed_tokens, parts, indices


@seeded
@given(messages, messages, messages, layouts, st.sampled_from(["m", "other"]), texts)
def test_reading_after_an_earlier_body_equals_reading_afresh(common, old, new, layout, model, tools):
    earlier = parse_request(CHAT, split_body(body_of("m", common + old, layout), "messages", 99), count)
    body = body_of(model, common + new, layout, [tools])
    envelope = split_body(body, "messages", 99, earlier.envelope)
    assert envelope.shared_count >= (len(common) if model == "m" else 0)
    assert describe(parse_request(CHAT, envelope, count, earlier)) == describe(
        parse_request(CHAT, split_body(body, "messages", 99), count)
    )


@seeded
@given(messages, layouts, texts)
def test_a_body_spliced_from_its_bytes_equals_the_parsed_one(items, layout, model):
    body = body_of(model, items, layout)
    envelope = split_body(body, "messages", 99)
    assert [json.loads(envelope.raw_message(n)) for n in range(len(items))] == json.loads(body)["messages"]
    pieces = [envelope.message_span(0, len(items))] if items else []
    assert json.loads(join_body(envelope.fields, "messages", pieces)) == json.loads(body)


@seeded
@given(messages, st.data())
def test_a_damaged_body_is_judged_the_same_after_an_earlier_one(items, data):
    body = body_of("m", items, {})
    at = data.draw(st.integers(0, len(body) - 1))
    damaged = body[:at] + data.draw(st.sampled_from([b"", b"1", b",", b"]", b'"', b"{}"])) + body[at + 1 :]

    def verdict(earlier):
        try:
            envelope = split_body(damaged, "messages", 99, earlier)
        except (BadRequest, UnknownRequestShape) as error:
            return type(error), str(error)
        return envelope.fields, envelope.starts, envelope.ends

    assert verdict(split_body(body, "messages", 99)) == verdict(None)


def test_a_message_is_counted_once_even_when_what_precedes_it_changes():
    counted = []

    def counting(text):
        counted.append(text)
        return 1

    earlier = None
    for day in ("Monday", "Tuesday"):
        body = body_of("m", [{"role": "system", "content": day}, user("Go."), assistant("Yes.")], {})
        earlier = parse_request(CHAT, split_body(body, "messages", 99, earlier and earlier.envelope), counting, earlier)
    assert counted == ["Monday", "Go.", "Yes.", "Tuesday"]


@pytest.mark.parametrize("body", [b"", b"{", b'{"messages":[NaN]}', b'{"messages":[]}x', b"[1,", b'{"\xff":1}'])
def test_invalid_json_is_a_bad_request(body):
    with pytest.raises(BadRequest, match="not valid JSON"):
        split_body(body, "messages", 99)


@pytest.mark.parametrize(
    "body",
    [b"[]", b"7", b"{}", b'{"messages":"hi"}', b'{"messages":[{}],"messages":[{},{}]}', b'{"a":1,"messages":[],"a":2}'],
)
def test_valid_json_of_another_shape_is_an_unknown_shape(body):
    with pytest.raises(UnknownRequestShape):
        split_body(body, "messages", 99)


def test_the_limit_on_messages_counts_the_shared_ones():
    earlier = split_body(body_of("m", [user("a")] * 3, {}), "messages", 3)
    with pytest.raises(BadRequest, match="max_messages"):
        split_body(body_of("m", [user("a")] * 4, {}), "messages", 3, earlier)


@pytest.mark.parametrize("depth", [MAX_NESTING_DEPTH + 1, 100_000])
def test_nesting_is_limited(depth):
    assert decode_request_json(b"[" * MAX_NESTING_DEPTH + b"]" * MAX_NESTING_DEPTH)
    with pytest.raises(BadRequest, match="nested more than 200"):
        decode_request_json(b"[" * depth + b"]" * depth)
