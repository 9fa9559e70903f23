"""The digest of a message, which is a stored format."""

import hashlib

from onward.adapters.digest import message_digest
from tests.support.planner import history_of, user

MARK = {"cache_control": {"type": "ephemeral"}}


def test_the_digest_and_the_chain_are_a_stored_format():
    """If this fails, every stored checkpoint has stopped matching."""
    block = {"type": "text", "text": "é\ud83d", **MARK}
    message = {"role": "user", "name": None, "content": [block], "n": [2**70, 1.5]}
    canonical = rb'{"content":"\u00e9\ud83d","n":[1180591620717411303424,1.5],"role":"user"}'
    assert message_digest(message) == hashlib.sha256(canonical).digest()
    assert history_of([message]).prefix_hash == hashlib.sha256(bytes(32) + message_digest(message)).digest()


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
