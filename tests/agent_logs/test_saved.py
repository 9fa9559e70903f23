import gzip
import json

import pytest

from onward.agent_logs import saved
from tests.support.conversation import Conversation

APIS = ("chat", "responses", "messages", "gemini")
HELLO = {"role": "user", "content": "Hello."}


def conversation(api, steps=3):
    return Conversation(api).user("Répare 构建.\u2028Now.").work(steps, result=5, say=5)


def items(body):
    return body.get("messages") or body.get("contents") or body["input"]


def sent(node):
    return [*sent(node.parent), node.item] if node else []


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


FORMS = {
    "body": lambda api: json.dumps(conversation(api).body(), indent=2).encode(),
    "array": lambda api: json.dumps(items(conversation(api).body())).encode(),
    "lines": lambda api: lines(items(conversation(api).body())).encode(),
    "log of calls": lambda api: lines(conversation(api, steps).body() for steps in range(4)).encode(),
    "gzip": lambda api: gzip.compress(FORMS["lines"](api)),
    "windows": lambda api: FORMS["lines"](api).decode().replace("\n", "\r\n\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("api", APIS)
def test_every_form_gives_the_calls_that_the_agent_made(tmp_path, api, form):
    (tmp_path / "saved").write_bytes(FORMS[form](api))
    log = saved.read_saved_conversation(tmp_path / "saved")
    assert log.adapter.name == api
    calls = [sent(call.history) for call in log.threads[0].calls]
    assert calls == [items(conversation(api, steps).body()) for steps in range(4)]


def test_a_last_reply_is_not_a_call_and_other_fields_are_dropped(tmp_path):
    body = Conversation().user("Hello.").assistant("Hi.").body(stream=True, notes="mine")
    (tmp_path / "saved").write_text(json.dumps(body))
    log = saved.read_saved_conversation(tmp_path / "saved")
    assert len(log.threads[0].calls) == 1
    assert json.loads(log.first_body).keys() == {"model", "tools", "max_tokens", "messages"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "empty"),
        (lines([HELLO]) + '{"role": "us', "line 2, column 10"),
        ("[" * 100_000, "nested too deeply"),
        (lines([HELLO, 3]), "entry 2 is not a message"),
        (lines([{"conversations": []}]), "entry 1 is not a message"),
        (lines([HELLO, {"role": "robot", "content": ""}]), "message 2 has the unknown role 'robot'"),
        (lines([{"role": "user", "text": "Hello."}]), "message 1 has no `content`"),
        (lines([{"messages": {}}]), "not an array"),
        (lines([{"role": "system", "content": "Be brief."}]), "no user or assistant message"),
        (lines([{"input": "Go on.", "previous_response_id": "r"}]), "the provider holds the history"),
        (lines([{"messages": [HELLO]}, {"messages": [HELLO | {"content": "Other."}]}]), "request 1 belongs to another"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "saved").write_text(text)
    with pytest.raises(ValueError, match=cause):
        saved.read_saved_conversation(tmp_path / "saved")
