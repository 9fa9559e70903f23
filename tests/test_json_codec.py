"""JSON that keeps every value, and accessors that accept any shape."""

import pytest

from onward import json_codec

HALF_PAIR = "cut \ud83d"


def test_an_edited_message_keeps_every_value():
    raw = '{"a":[123456789012345678901234567890,0.10000000000000000001,1e999],"b":"\\ud83d","c":"é"}'.encode()
    assert json_codec.encode_json(json_codec.decode_lossless(raw)) == raw


@pytest.mark.parametrize("encode", [json_codec.encode_json, json_codec.encode_ascii, json_codec.encode_canonical])
def test_half_a_surrogate_pair_and_a_huge_integer_round_trip(encode):
    value = {HALF_PAIR: [HALF_PAIR, "é", 2**70]}
    assert json_codec.try_decode_json(encode(value)) == value


@pytest.mark.parametrize("decode", [json_codec.try_decode_json, json_codec.try_decode_strict])
@pytest.mark.parametrize("document", [b"", b"[DONE]", b'{"a":', b'"\xff"', b"[" * 100_000])
def test_an_invalid_document_decodes_to_none(decode, document):
    assert decode(document) is None


@pytest.mark.parametrize("value", [None, 7, "text", [], {"a": None}, {"a": True}, {"a": -1}])
def test_a_missing_or_mistyped_value_reads_as_empty(value):
    assert json_codec.get_count(value, "a") == 0
    assert json_codec.get_str(value, "a") == ""
    assert json_codec.get_list(value, "a") == []
    assert json_codec.get_object(value, "a") == {}
    assert json_codec.dig(value, "a", 0, "b") is None


def test_strings_are_found_in_document_order_at_any_depth():
    value = {"a": ["one", {"b": "two"}, 3], "c": "three"}
    assert list(json_codec.iter_strings(value)) == ["one", "two", "three"]
    assert json_codec.nesting_depth(value) == 3


def test_a_path_goes_through_objects_and_lists_and_ends_at_any_missing_step():
    value = {"a": [{"b": 0, "c": None}]}
    assert json_codec.dig(value, "a", 0, "b") == 0
    for path in [("x", "y"), (0,), ("a", 1, "b"), ("a", "b"), ("a", 0, "b", "x"), ("a", 0, "c", 0)]:
        assert json_codec.dig(value, *path) is None
