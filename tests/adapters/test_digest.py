import hashlib

import pytest

from onward.adapters.digest import MAX_DEPTH, loads, message_digest
from onward.errors import BadRequest
from onward.json_codec import decode_lossless, encode_json
from tests.support.desk import history_of, user

MARK = {"cache_control": {"type": "ephemeral"}}


def test_the_digest_and_the_chain_are_a_stored_format():
    """If this fails, every stored checkpoint has stopped matching."""
    block = {"type": "text", "text": "é\ud83d", **MARK}
    message = {"role": "user", "name": None, "content": [block], "n": [2**70, 1.5]}
    canonical = rb'{"content":"\u00e9\ud83d","n":[1180591620717411303424,1.5],"role":"user"}'
    assert message_digest(message) == hashlib.sha256(canonical).digest()
    assert history_of([message]).link == hashlib.sha256(bytes(32) + message_digest(message)).digest()


def test_the_digest_sees_past_what_clients_change():
    forms = [
        user("Hi"),
        user([{"type": "text", "text": "Hi", **MARK}]),
        {"content": "Hi", "role": "user", "name": None},
    ]
    assert len({message_digest(form) for form in forms}) == 1


def test_the_digest_sees_every_real_difference():
    def call(arguments):
        return {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "input": arguments}]}

    forms = [user("Hi"), user("Hi "), call({}), call({"x": None}), call({"x": 2**70}), call({"x": 2**70 + 1})]
    assert len({message_digest(form) for form in forms}) == len(forms)


def test_an_edited_message_keeps_every_value():
    raw = '{"a":[123456789012345678901234567890,0.10000000000000000001,1e999],"b":"\\ud83d","c":"é"}'.encode()
    assert encode_json(decode_lossless(raw)) == raw


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 100_000])
def test_nesting_is_limited(depth):
    assert loads(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH)
    with pytest.raises(BadRequest, match="nested more than 200"):
        loads(b"[" * depth + b"]" * depth)
