import asyncio
import contextlib
import copy
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest

import onward
from tests.cli.command import EXAMPLES
from tests.support import samples
from tests.support.planner import BY_NAME
from tests.support.provider import MODEL
from tests.support.proxy import TASK, new_conversation
from tests.support.reply import Call, Reply
from tests.support.rules import OrderingRules
from tests.support.wire import view_text

NOTES = samples.summary(1, 200)


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True, **options).stdout


def test_only_three_names_are_public():
    assert onward.__all__ == ["Compactor", "InputError", "serving"]
    assert not hasattr(onward, "Conversation")


@pytest.mark.parametrize("api", BY_NAME)
def test_views_fit_extend_each_other_and_leave_the_request_alone(api):
    compactor = onward.Compactor(context_window=12_000)
    conversation = new_conversation(api=api)
    key = BY_NAME[api].messages_field
    before = []
    rewrites = 0
    for step in range(60):
        request = conversation.work(1).body()
        kept = copy.deepcopy(request)
        view = compactor.view(request)
        assert request == kept and view[key] is not request[key] and (step > 5 or view == request)
        assert (
            OrderingRules().violation(api, view) is None and TASK in view_text(view) and len(view_text(view)) < 48_000
        )
        rewrites = rewrites + (view[key][: len(before)] != before)
        before = view[key]
    assert 1 < rewrites < 10


def test_one_compactor_keeps_two_conversations_apart():
    compactor = onward.Compactor(context_window=8000)
    both = [new_conversation(30, f"Task {name}.") for name in "AB"]
    for _ in range(3):
        one, other = (view_text(compactor.view(each.work(1).body())) for each in both)
        assert "Task A." in one and "Task B." not in one and "Task A." not in other


async def noted(prompt):
    assert TASK in prompt
    return NOTES


@pytest.mark.parametrize("summarise", [lambda _: NOTES, noted], ids=["function", "coroutine"])
async def test_either_kind_of_function_writes_the_summary_for_either_kind_of_caller(summarise):
    one, other = (onward.Compactor(context_window=12_000, summarise=summarise) for _ in range(2))
    assert "SUMMARY-1" in view_text(one.view(new_conversation(40).body()))
    assert "SUMMARY-1" in view_text(await other.aview(new_conversation(40).body()))


async def test_the_function_may_use_the_compactor_and_other_views_go_on_meanwhile():
    async def summarise(prompt):
        assert compactor.view(new_conversation().body()) == await compactor.aview(new_conversation().body())
        return NOTES

    compactor = onward.Compactor(context_window=12_000, summarise=lambda prompt: summarise(prompt))
    assert "SUMMARY-1" in view_text(await compactor.aview(new_conversation(40).body()))
    assert "SUMMARY-1" in view_text(compactor.view(new_conversation(40, "Another task.").body()))


def test_what_only_an_sdk_can_read_is_passed_through():
    own = {"tools": openai.omit, "timeout": openai.Timeout(5), "response_format": openai.BaseModel}
    view = onward.Compactor(context_window=12_000).view(new_conversation(40).body() | own)
    assert len(view["messages"]) < 40 and all(view[name] is value for name, value in own.items())
    image = {"inline_data": {"mime_type": "image/png", "data": b"PNG"}}
    view = onward.Compactor(context_window=12_000).view({"contents": [{"parts": [image]}]})
    assert view["contents"][0]["parts"][0]["inline_data"]["data"] == "UE5H"
    assert onward.Compactor(context_window=12_000).view({"contents": "Hi"}) == {"contents": "Hi"}


def test_an_exit_while_the_proxy_starts_reaches_the_caller(monkeypatch):
    def leave(settings):
        raise SystemExit(3)

    monkeypatch.setattr("onward.library.in_process.bind_listener", leave)
    with pytest.raises(SystemExit), onward.serving(upstream="http://127.0.0.1:1"):
        pass


def test_the_proxy_takes_the_stores_key_from_the_environment(monkeypatch, tmp_path):
    proxy = partial(onward.serving, upstream="http://127.0.0.1:1", tokenizer="estimate", store=tmp_path / "a.db")
    monkeypatch.setenv("ONWARD_STORE_KEY", "A" * 43)
    with proxy():
        monkeypatch.delenv("ONWARD_STORE_KEY")
    with pytest.raises(onward.InputError, match="encrypted"), proxy():
        pass


@pytest.mark.parametrize("summarise", [lambda _: 1 / 0, lambda _: None, lambda _: "No."])
def test_a_summary_that_fails_costs_no_view(summarise):
    view = view_text(onward.Compactor(context_window=12_000, summarise=summarise).view(new_conversation(40).body()))
    assert TASK in view and "<onward_summary>" not in view


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda: onward.Compactor(context_windo=1000), "Did you mean context_window"),
        (lambda: onward.Compactor(context_window=-1), "`context_window` must be"),
        (lambda: onward.Compactor(summarise="yes"), "must be a function"),
        (lambda: onward.Compactor().view(new_conversation().body()), "Pass `context_window`"),
        (lambda: onward.Compactor().view([]), "must be a dict"),
        (lambda: onward.Compactor().view({"messages": 3}), "not a request of an API"),
        (lambda: onward.Compactor().view({"messages": [{"role": "user", "content": {1}}]}), "holds a set"),
        (lambda: onward.serving(upstream="nowhere"), "must be an http"),
        (lambda: onward.serving().__enter__(), "No upstream is set"),
    ],
    ids=range(9),
)
def test_bad_input_raises_one_type_that_names_the_cause(act, words):
    with pytest.raises(onward.InputError, match=words):
        act()


def test_a_compactor_opens_no_socket_and_importing_loads_no_server():
    program = """
import sys
sys.addaudithook(lambda event, _: print(event) if event.startswith("socket.") else None)
import onward
assert not {"asyncio", "aiohttp", "tiktoken"} & sys.modules.keys()
turn = [{"role": "user", "content": "ghp_" + "a1B2" * 9}, {"role": "assistant", "content": "word " * 900}]
print(len(onward.Compactor(context_window=4000).view({"messages": turn * 20 + turn[:1]})["messages"]) < 41)
"""
    assert python("-c", program) == "True\n"


async def test_the_proxy_serves_from_sync_and_async_code(provider, tmp_path):
    settings = {"upstream": provider.url, "context_window": provider.window, "tokenizer": "estimate"}

    def plainly():
        with onward.serving(**settings, store=tmp_path / "a.db") as url, openai.OpenAI(base_url=url, api_key="k") as ai:
            return ai.chat.completions.create(**new_conversation(40).body())

    assert (await asyncio.to_thread(plainly)).choices and provider.summaries
    provider.seen.clear()
    async with (
        onward.serving(**settings, store=tmp_path / "b.db", summarise=noted) as url,
        openai.AsyncOpenAI(base_url=url, api_key="k") as ai,
    ):
        await ai.chat.completions.create(**new_conversation(40).body())
    assert "SUMMARY-1" in provider.views[-1].text and not provider.summaries
    with pytest.raises(OSError, match="onnect"):
        await asyncio.open_connection("127.0.0.1", int(url.split(":")[2].removesuffix("/v1")))


async def example(name, provider, *arguments, **options):
    env = {**os.environ, "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "sk-mine"}
    return await asyncio.to_thread(python, EXAMPLES / name, MODEL, str(provider.window), *arguments, env=env, **options)


async def test_the_sdk_example_goes_past_its_window(provider):
    provider.reply = lambda seen: Reply(samples.prose(900, len(provider.seen)))
    await example("compactor_loop.py", provider, input="".join(f"Question {n}?\n" for n in range(30)))
    assert not provider.overflows and provider.summaries and "Question 0?" in provider.views[-1].text


async def test_the_frameworks_hook_goes_past_its_window(provider, tmp_path):
    (tmp_path / "a.py").write_text(samples.prose(900))
    steps = [Reply(samples.prose(500, n), (Call("read_file", {"path": "a.py"}),)) for n in range(30)]
    replies = iter([*steps, Reply("Over.")])
    provider.reply = lambda _: next(replies)
    assert await example("agents_sdk_filter.py", provider, TASK, cwd=tmp_path) == "Over.\n"
    assert not provider.overflows and not provider.faults and "<onward_current_request>" in provider.views[-1].text


def test_calls_whose_summaries_overlap_get_their_own_checkpoints():
    users = 4
    all_waiting = threading.Barrier(users)

    def summarise(prompt):
        with contextlib.suppress(threading.BrokenBarrierError):
            all_waiting.wait(10)
        all_waiting.abort()
        return NOTES

    compactor = onward.Compactor(context_window=12_000, summarise=summarise)
    conversations = [new_conversation(40, f"Task of PERSON_{number}.") for number in range(users)]
    with ThreadPoolExecutor(users) as threads:
        list(threads.map(compactor.view, [conversation.body() for conversation in conversations]))
    for number, conversation in enumerate(conversations):
        view = view_text(compactor.view(conversation.work(1).body()))
        assert set(re.findall(r"PERSON_\d", view)) == {f"PERSON_{number}"}


def test_the_same_messages_are_compacted_when_the_rest_of_the_request_has_grown():
    compactor = onward.Compactor(context_window=16_384)
    assert compactor.view(new_conversation(14).body()) == new_conversation(14).body()
    view = compactor.view(new_conversation(14, system=samples.prose(6000), cap=4000).body())
    assert view["max_tokens"] == 4000
    assert "<onward_current_request>" in view_text(view)
