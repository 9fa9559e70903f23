"""Ollama's own API on a scripted server. `test_real_ollama.py` checks the same promises against the real one."""

import aiohttp
import pytest
from aiohttp import web

from onward import Compactor
from onward.adapters import CHAT, OLLAMA, detect_adapter
from tests.support.client import post
from tests.support.ollama import TOO_LONG, Ollama, lines
from tests.support.planner import OfflinePlanner, history_of, request_of
from tests.support.provider import MODEL
from tests.support.proxy import COMPACT_NOW, TASK, Gate, new_conversation, summary_form, when
from tests.support.samples import png, prose
from tests.support.wire import image_count, prompt_tokens, view_text

WINDOW = 4096
HELLO = {"role": "user", "content": "Hello."}


@pytest.fixture
async def provider():
    async with Ollama(WINDOW) as ollama:
        yield ollama


@pytest.fixture
async def proxy(proxies):
    return await proxies(context_window=None)


def conversation(steps=0, **options):
    return new_conversation(steps, api="ollama", cap=None, **options)


def tool_call(name, **fields):
    return {"function": {"name": name, "arguments": {"path": "a.py"}}, **fields}


@pytest.mark.parametrize(("num_ctx", "stream"), [(None, False), (6000, None)])
async def test_a_conversation_outlasts_its_window_on_one_load(proxy, provider, num_ctx, stream):
    options = {"num_gpu": 3, "temperature": 0.9, "stop": ["."]} | ({"num_ctx": num_ctx} if num_ctx else {})
    await proxy.work(conversation(), 24, options=options, stream=stream, format="json")

    assert provider.summaries
    assert not (provider.cuts or provider.overflows or provider.faults)
    assert [load["num_ctx"] for load in provider.loads] == [num_ctx or WINDOW]
    assert TASK in provider.views[-1].text
    assert "<onward_summary>" in provider.views[-1].text
    for seen in provider.summaries:
        assert seen.body["options"].keys() - {"num_ctx"} == {"num_gpu", "num_predict"}
        assert (seen.body["truncate"], seen.body.get("format")) == (False, None)
    last = (await proxy.events())[-1]
    assert (last["dialect"], last["outcome"], last["window"]) == ("ollama", "ok", num_ctx or WINDOW)
    assert last["prompt_tokens"] == provider.views[-1].tokens


async def test_a_summary_from_text_repeats_the_load_options_too(proxy, provider):
    assert (await proxy.send(conversation(30), options={"num_ctx": 6000, "num_thread": 2})).ok
    assert {summary_form(seen) for seen in provider.summaries} == {"text"}
    assert len(provider.loads) == 1


@pytest.mark.parametrize(
    ("configured", "num_ctx", "window"), [(100_000, None, WINDOW), (None, 10**6, 5000), (3000, 4500.0, 3000)]
)
async def test_the_window_is_the_smallest_that_applies(proxies, provider, configured, num_ctx, window):
    provider.trained_length = 5000
    proxy = await proxies(context_window=configured)
    assert (await proxy.send(conversation(14), options={"num_ctx": num_ctx})).ok
    assert not (provider.cuts or provider.overflows)
    assert (await proxy.events())[-1]["window"] == window


async def test_the_window_that_another_client_loaded_is_not_taken_for_the_calls(proxy, provider):
    assert (await post(provider.root, "ollama", {"model": MODEL, "options": {"num_ctx": 64_000}})).ok
    assert (await proxy.send(conversation(14))).ok
    assert not (provider.cuts or provider.overflows)
    assert len(provider.loads) == 2


async def test_a_restart_with_a_smaller_window_costs_one_refusal(proxy, provider):
    provider.window = 32_000
    talk = conversation(14)
    await proxy.work(talk, 1)
    provider.window = WINDOW
    await proxy.work(talk, 6)
    assert (len(provider.overflows), provider.cuts) == (1, [])


@pytest.mark.parametrize(("skew", "describes_models"), [(5, True), (2.5, False)])
async def test_an_estimate_that_is_too_low_leads_to_no_cut_and_limits_no_other_call(
    proxy, provider, skew, describes_models
):
    provider.skew = skew
    provider.describes_models = describes_models
    await proxy.work(conversation(20), 4, options={"num_ctx": 16_000})
    assert provider.overflows
    assert not provider.cuts
    assert TASK in provider.views[-1].text

    larger = await proxy.send(conversation(20, task="Another task."), options={"num_ctx": 128_000})
    assert larger.action == "pass"


@pytest.mark.parametrize("keep_alive", [0, "0s"])
async def test_only_the_clients_last_request_unloads_the_model(proxy, provider, keep_alive):
    provider.skew = 2
    assert (await proxy.send(conversation(5), keep_alive=keep_alive)).ok
    assert provider.summaries
    assert [seen.body["keep_alive"] for seen in provider.seen].count(keep_alive) == 1
    assert provider.seen[-1].body["keep_alive"] == keep_alive
    assert not provider.cuts


@pytest.mark.parametrize(
    ("loaded_name", "expiry_seconds", "fields"),
    [("another-tag", 300, {}), (MODEL, -60, {}), (MODEL, 0.5, {"keep_alive": "500ms"})],
    ids=["shared weights", "busy", "a client's own short stay"],
)
async def test_a_server_that_keeps_models_loaded_is_given_no_keep_alive(
    proxy, provider, loaded_name, expiry_seconds, fields
):
    provider.loaded_name = loaded_name
    provider.expiry_seconds = expiry_seconds
    assert (await proxy.send(conversation(), **fields)).ok
    assert set(provider.keep_alives) == set(fields.values())
    assert (await proxy.events())[-1]["window"] == WINDOW


async def test_a_server_that_once_seemed_to_unload_at_once_is_tried_again(proxy, provider, monkeypatch):
    monkeypatch.setattr("onward.limits.ollama.DEFAULT_WINDOW_SECONDS", 0)
    provider.expiry_seconds = 0
    assert (await proxy.send(conversation())).ok
    provider.expiry_seconds = 300
    provider.loads.clear()
    assert (await proxy.send(conversation())).ok
    assert provider.keep_alives == ["10s"]


async def test_a_prompt_that_no_view_can_fit_is_answered_with_a_warning(proxy, provider):
    talk = conversation(system=prose(2 * WINDOW))
    answer = await proxy.send(talk)
    assert (answer.ok, answer.headers["x-onward-warning"]) == (True, "truncated")
    assert [seen.body for seen in provider.cuts] == [talk.body()]

    refused = await proxy.send(talk, truncate=False)
    assert (refused.status, refused.json) == (400, {"error": TOO_LONG})


async def test_a_slow_summary_holds_up_one_call_only(proxies, provider):
    provider.intercept = Gate()
    proxy = await proxies(context_window=None, summary_wait=0.05)
    await proxy.work(conversation(), 20)
    assert sum(bool(event.get("waited_seconds")) for event in await proxy.events()) == 1


@pytest.mark.parametrize("stream", [True, False])
async def test_a_reply_without_its_ending_is_no_summary_and_such_a_stream_is_incomplete(proxy, provider, stream):
    unfinished = {"message": {"role": "assistant", "content": prose(300)}, "done": False}
    provider.intercept = when(bool, lambda seen: lines(seen, unfinished) if stream else web.json_response(unfinished))
    answer = await proxy.send(conversation(5), COMPACT_NOW, stream=stream)
    assert answer.json == unfinished
    assert provider.summaries
    assert "<onward_summary>" not in provider.calls[-1].text
    if stream:
        assert [event["outcome"] for event in await proxy.events()] == ["incomplete"]


async def test_a_context_error_in_a_streams_first_line_is_retried(proxy, provider):
    provider.intercept = when(lambda _: len(provider.seen) == 1, lambda seen: lines(seen, {"error": TOO_LONG}))
    answer = await proxy.send(conversation(4))
    assert (answer.ok, answer.events[-1]["done"], len(provider.calls)) == (True, True, 2)


@pytest.mark.parametrize(
    "message",
    [
        "failed to process inputs: image: unknown format",
        "this model is missing data required for image input",
        "this model only supports one image while more than one image requested",
    ],
)
async def test_an_old_image_that_is_refused_gives_way_to_a_note(proxy, provider, message):
    refusal = web.json_response({"error": message}, status=500)
    provider.intercept = when(lambda seen: image_count(seen.body), lambda _: refusal)
    talk = conversation().assistant("Show me.").user("Here.", png(30, 30), png(20, 20)).assistant("Hm.").user("Go on.")
    assert (await proxy.send(talk)).ok
    assert provider.views[-1].messages[3]["content"].startswith("Here.\n\n[")


async def test_what_has_left_the_view_can_be_recalled(proxy, provider):
    fact = "the harbour drains at a quarter past nine"
    talk = conversation().step(f"{prose(300, 1)}\n{fact}\n{prose(300, 2)}")
    await proxy.work(talk, 16)
    assert fact not in provider.views[-1].text
    assert (await proxy.send(talk.assistant("Done.").user("When does the harbour drain?"))).ok
    assert fact in provider.views[-1].text


@pytest.mark.parametrize(
    ("path", "fields", "warning"),
    [
        ("/api/chat", {}, None),
        ("/api/chat", {"messages": [], "keep_alive": 0}, None),
        ("/api/chat", {"messages": None}, None),
        ("/api/generate", {"prompt": ""}, None),
        ("/api/generate", {"prompt": "Hello."}, "unprotected"),
        ("/api/chat", {"messages": [{"role": "user", "content": [HELLO]}]}, "unprotected"),
    ],
)
async def test_loading_a_model_is_no_unprotected_call(proxy, path, fields, warning):
    async with aiohttp.request("POST", proxy.root + path, json={"model": MODEL, **fields}) as response:
        assert response.headers.get("x-onward-warning") == warning


async def test_doctor_loads_no_model_and_promises_no_context_error(cli, provider):
    done = await cli("doctor", "--upstream", provider.root)
    assert "Ollama sets the context window when it loads a model" in done.out
    assert "rejects a request as too long" not in done.out
    assert not provider.loads


async def test_the_last_lines_counts_are_recorded_for_the_bill(proxy, provider):
    ending = {"done": True, "prompt_eval_count": 90, "prompt_eval_cached_count": 60, "eval_count": 7}
    provider.intercept = when(bool, lambda seen: lines(seen, {"message": {"content": "Hi."}}, ending))
    assert (await proxy.send(conversation())).ok
    [event] = await proxy.events()
    assert [event[f"{kind}_tokens"] for kind in ("prompt", "cached", "output")] == [90, 60, 7]


async def test_onwards_own_errors_have_ollamas_shape(proxy):
    answer = await post(proxy.root, "ollama", b"{")
    assert (answer.status, type(answer.json["error"])) == (400, str)


@pytest.mark.parametrize(
    ("calls", "results", "answered"),
    [
        ([tool_call("read"), tool_call("read")], [{}, {}], [0, 1]),
        ([tool_call("read"), tool_call("grep")], [{"tool_name": "grep"}, {}], [1, 0]),
        ([tool_call("read", id="a"), tool_call("read", id="b")], [{"tool_call_id": "b"}, {}], [1, 0]),
        ([tool_call("read"), tool_call("grep")], [{"tool_call_id": "x"}, {"tool_call_id": "y"}], [0, 1]),
    ],
)
def test_a_result_finds_its_call_by_id_or_name_or_order(calls, results, answered):
    tool_messages = [{"role": "tool", "content": "ok", **result} for result in results]
    history = history_of([HELLO, {"role": "assistant", "tool_calls": calls}, *tool_messages], "ollama")
    ids = [part.call_id for part in history.messages[1].parts]
    assert [ids.index(message.parts[0].call_id) for message in history.messages[2:]] == answered
    assert not history.unpaired_steps


def test_results_with_the_same_bytes_are_paired_alike_on_every_parse():
    step = [{"role": "assistant", "tool_calls": [tool_call("read")] * 2}, *[{"role": "tool", "content": "ok"}] * 2]
    earlier = request_of([HELLO, *step], "ollama")
    shifted = [HELLO | {"content": "Hi."}, *step]
    reused, fresh = request_of(shifted, "ollama", earlier).history, history_of(shifted, "ollama")
    assert [message.parts for message in reused.messages] == [message.parts for message in fresh.messages]


def test_a_result_whose_call_the_client_dropped_stays_in_view():
    planner = OfflinePlanner(3000, "ollama")
    body = conversation(12).body()
    body["messages"] += [{"role": "assistant", "content": "Looking."}, {"role": "tool", "content": "It is sunny."}]
    view = planner.view(body)
    assert planner.checkpoint.handoff
    assert view["messages"][-2:] == body["messages"][-2:]


def test_the_library_takes_the_window_from_the_request():
    body = conversation(30).body(options={"num_ctx": WINDOW})
    view = Compactor().view(body)
    assert prompt_tokens(view) < WINDOW
    assert TASK in view_text(view)
    assert view.keys() == body.keys()  # The SDK's `chat` has no `truncate`.


@pytest.mark.parametrize(
    ("message", "adapter"),
    [
        ({"role": "user", "content": "Look.", "images": [png(2, 2)]}, OLLAMA),
        ({"role": "assistant", "tool_calls": [tool_call("read")]}, OLLAMA),
        ({"role": "tool", "tool_name": "read", "content": "ok"}, OLLAMA),
        ({"role": "assistant", "tool_calls": [tool_call("read", id="a", type="function")]}, CHAT),
        ({"role": "assistant", "content": "Here.", "images": [{"image_url": {"url": "data:"}}]}, CHAT),
        ({"role": "assistant", "thinking": "Hm.", "tool_calls": [{"function": {"arguments": "{}"}}]}, CHAT),
        (HELLO, CHAT),
    ],
)
def test_a_body_without_a_path_is_recognised(message, adapter):
    assert detect_adapter({"messages": [message]}) is adapter
