"""What is read from a request besides its messages' texts, and from a reply's usage."""

import json

import pytest

from onward.adapters import CHAT, MESSAGES, RESPONSES
from onward.adapters.request import parse_body
from onward.adapters.usage import Usage
from onward.history.message import PartKind, Role

HELLO = {"role": "user", "content": "Hello."}


def request(adapter, *messages, **fields):
    body = json.dumps({**fields, adapter.messages_field: messages or [HELLO]}).encode()
    return parse_body(adapter, body, len)


def with_breakpoint(name, **mark):
    return {"role": "user", "content": [{"type": "text", "text": "Hello.", name: mark}]}


def test_tools_are_named_as_their_calls_name_them():
    chat = [{"type": "function", "function": {"name": "a"}}, {"type": "custom", "custom": {"name": "b"}}]
    assert request(CHAT, tools=chat, functions=[{"name": "c"}]).tool_names == ("a", "b", "c")
    assert request(MESSAGES, tools=[{"type": "bash_20250124", "name": "bash"}]).tool_names == ("bash",)
    space = {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}
    declared = {"type": "additional_tools", "role": "developer", "tools": [space]}
    assert request(RESPONSES, declared, HELLO, tools=[{"type": "local_shell"}]).tool_names == ("shell", "exec")
    assert request(RESPONSES, HELLO, declared).tool_names == ("exec",)


def test_the_start_of_the_system_prompt_is_read_from_a_message_or_a_field():
    assert request(CHAT, {"role": "system", "content": "You are A."}, HELLO).system_prompt_start == "You are A."
    assert request(MESSAGES, system=[{"type": "text", "text": "You are B."}]).system_prompt_start == "You are B."
    assert request(RESPONSES, instructions="C" * 100_000).system_prompt_start == "C" * 6000


def test_a_user_message_names_its_speaker():
    assert request(CHAT, HELLO | {"name": "ana"}).history.messages[0].speaker == "ana"
    content = [{"type": "input_text", "text": "Task:"}, {"type": "encrypted_content", "encrypted_content": "gAAA"}]
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/kid", "content": content}
    message = request(RESPONSES, item).history.messages[0]
    assert (message.role, message.speaker, message.text) == (Role.USER, "/root", "Task:")


@pytest.mark.parametrize(
    ("adapter", "message", "fields", "seconds"),
    [
        (MESSAGES, HELLO, {}, 0),
        (MESSAGES, HELLO, {"cache_control": {"type": "ephemeral"}}, 300),
        (MESSAGES, HELLO, {"system": with_breakpoint("cache_control", ttl="1h")["content"]}, 3600),
        (
            MESSAGES,
            with_breakpoint("cache_control", ttl="5m"),
            {"system": with_breakpoint("cache_control", ttl="1h")["content"]},
            300,
        ),
        (CHAT, with_breakpoint("cache_control", ttl="1h"), {}, 3600),
        (CHAT, HELLO, {}, None),
        (CHAT, HELLO, {"prompt_cache_retention": "in_memory"}, 300),
        (RESPONSES, HELLO, {"prompt_cache_options": {"ttl": "12h"}}, 43_200),
        (RESPONSES, HELLO, {"prompt_cache_options": {"mode": "explicit"}}, 0),
        (RESPONSES, with_breakpoint("prompt_cache_breakpoint"), {"prompt_cache_options": {"mode": "explicit"}}, 1800),
    ],
)
def test_the_cache_lifetime_is_read_from_breakpoints_and_options(adapter, message, fields, seconds):
    assert request(adapter, message, **fields).cache_seconds == seconds


def test_hidden_reasoning_is_counted_by_its_signature():
    thinking = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "A" * 10_000}]}
    assert request(MESSAGES, HELLO, thinking).history.messages[1].parts_of(PartKind.SIGNED_REASONING)[0].tokens == 2900


def test_usage_has_the_caches_reads_and_writes():
    claude = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25, "output_tokens": 3}
    claude["cache_creation"] = {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 5}
    details = {"cached_tokens": 70, "cache_write_tokens": 25, "cache_write_tokens_details": {"ttl_12h_tokens": 20}}
    for adapter, usage in [
        (MESSAGES, claude),
        (RESPONSES, {"input_tokens": 100, "output_tokens": 3, "input_tokens_details": details}),
        (CHAT, {"prompt_tokens": 100, "completion_tokens": 3, "prompt_tokens_details": details}),
    ]:
        assert adapter.read_usage({"usage": usage}) == Usage(
            100, 70, 3, written=25, written_long=20, reports_cache=True
        )
    assert not CHAT.read_usage({"usage": {"prompt_tokens": 9}}).reports_cache
    assert CHAT.read_usage({"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 0}}}).reports_cache


def test_a_gateways_word_of_success_is_no_error():
    assert not CHAT.is_error({"code": 0, "message": "Success", "choices": [{"message": {"content": "Hi."}}]})
    assert CHAT.is_error({"code": 1, "message": "No such model", "choices": []})


@pytest.mark.parametrize("index", [0, 1])
def test_a_prefix_is_added_to_one_message_and_the_others_keep_their_bytes(index):
    messages = [{"role": "system", "content": "Be brief."}, HELLO, HELLO]
    body = json.loads(request(CHAT, *messages).build_body_with_prefix(index, "Earlier."))
    blocks = [{"type": "text", "text": "Earlier."}, {"type": "text", "text": "Hello."}]
    messages[index + 1] = {"role": "user", "content": blocks}
    assert body == {"messages": messages}
