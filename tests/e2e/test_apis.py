"""The promises that hold in every dialect, streaming or not, as the official SDKs see them."""

import asyncio
import json
from itertools import pairwise

import aiohttp
import pytest
from aiohttp import web

from tests.support import bodies
from tests.support.client import KEY, post, send
from tests.support.conversation import Conversation
from tests.support.onward import free_port
from tests.support.provider import ReceivedRequest
from tests.support.reply import Call, Reply
from tests.support.samples import png, prose, summary_numbers
from tests.support.sdk import API_ERRORS, Received, Sdk
from tests.support.wire import APIS, PATHS, image_count, prompt_tokens

TASK = "Find out why the nightly import drops rows."
RULE = "From now on, never touch anything under vendor/ — not even to reformat it."
NOW = {"X-Onward-Compact": "now"}

pytestmark = pytest.mark.parametrize("api", APIS)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
async def sdk(endpoint, api, stream):
    async with Sdk(endpoint.root, api, stream) as sdk:
        yield sdk


@pytest.fixture
def conversation(api):
    return Conversation(api).user(TASK)


def reader(say: int):
    """A model that thinks, remarks for `say` tokens and reads one more file."""

    def reply(seen: ReceivedRequest) -> Reply:
        number = next(numbers)
        call = Call("read_file", {"path": f"src/part_{number}.py"})
        return Reply(prose(say, number), (call,), thinking=f"THOUGHT-{number}.")

    numbers = iter(range(1, 10_000))
    return reply


async def run(sdk: Sdk, conversation: Conversation, steps: int, result: int) -> list[Received]:
    """The tool loop of an agent that keeps, and sends, its whole history."""
    answers = []
    for _ in range(steps):
        answers.append(await sdk.call(conversation.body()))
        conversation.add(answers[-1].reply).result(prose(result, ("result", len(conversation.turns))))
    return answers


async def test_a_short_request_goes_upstream_byte_for_byte(provider, endpoint, conversation, stream):
    raw = json.dumps(conversation.work(2).body(stream=stream, vendor_field={"n": 2**70}), indent=3).encode()
    answer = await post(endpoint.root, conversation.api, raw, {"anthropic-beta": "some-beta", "x-custom": "kept"})
    [seen] = provider.seen
    assert seen.raw == raw
    assert (seen.headers["anthropic-beta"], seen.headers["x-custom"]) == ("some-beta", "kept")
    sent = (conversation.api, seen.body, seen.reply, seen.tokens)
    assert answer.raw == (b"".join(bodies.events(*sent)) if stream else json.dumps(bodies.whole(*sent)).encode())


@pytest.mark.parametrize("stream", [True], ids=["streamed"])  # The shorter loops below run both ways.
async def test_a_150_step_loop_runs_through_a_16k_window(provider, sdk, conversation):
    provider.reply = reader(say=550)
    answers = await run(sdk, conversation, 5, result=250)
    answers += await run(sdk, conversation.user(RULE), 70, result=250)
    answers += await run(sdk, conversation.user("Now check the exporter too."), 75, result=250)

    assert prompt_tokens(conversation.body()) > 120_000
    assert (provider.faults, provider.overflows) == ([], [])
    views = provider.views
    assert all(TASK in view.text for view in views)
    assert all(RULE in view.text for view in views[5:])

    assert len(provider.summaries) >= 5
    for earlier, later in pairwise(provider.summaries):
        assert summary_numbers(earlier.reply.text) <= summary_numbers(later.text)
    assert summary_numbers(views[-1].text) & {len(provider.summaries) - 1, len(provider.summaries)}

    checkpoints = [answer.headers.get("x-onward-checkpoint") for answer in answers]
    assert len(set(checkpoints)) < 40
    for step in range(1, 150):
        if checkpoints[step] == checkpoints[step - 1]:  # so the view only grows, and new thinking is kept
            before = views[step - 1].messages
            assert views[step].messages[: len(before)] == before
            assert f"THOUGHT-{step}." in views[step].text


@pytest.mark.parametrize("stream", [True], ids=["streamed"])  # A view does not depend on the form of the reply.
async def test_after_kill_9_the_same_history_gives_the_same_view(provider, onward, conversation, stream):
    provider.reply = reader(say=600)
    async with Sdk(onward.root, conversation.api, stream) as sdk:
        while "compact" not in (await run(sdk, conversation, 1, result=200))[0].action:
            assert len(conversation.turns) < 80
        await sdk.call(conversation.body())
        before = provider.views[-1]
        summaries = len(provider.summaries)

        await onward.restart()
        await sdk.call(conversation.body())
    assert provider.views[-1].body == before.body
    assert summary_numbers(before.text)
    assert len(provider.summaries) == summaries


@pytest.mark.parametrize("stream", [False], ids=["whole"])
async def test_where_pruning_is_enough_no_model_is_called(provider, sdk, conversation):
    provider.reply = reader(say=5)
    answers = await run(
        sdk, conversation, 33, result=1000
    )  # much longer, and what pruning leaves behind calls for a summary
    assert prompt_tokens(conversation.body()) > 2 * provider.window
    assert (provider.faults, provider.overflows, provider.summaries) == ([], [], [])
    assert any("prune" in answer.action for answer in answers)
    assert not any("compact" in answer.action for answer in answers)
    assert all(result.text in provider.views[-1].text for result in conversation.turns[-7:-2:2])


async def test_the_summary_call_uses_the_requests_own_api_model_and_key(provider, sdk, conversation):
    await sdk.call(conversation.work(10).body(), NOW)
    [summary] = provider.summaries
    [view] = provider.views
    assert (summary.api, summary.body["model"], summary.outcome) == (conversation.api, conversation.model, "ok")
    for name in ("authorization", "x-api-key", "anthropic-version"):
        assert summary.headers.get(name) == view.headers.get(name)
    assert summary_numbers(view.text) == {1}


async def test_a_cold_history_of_several_windows_is_answered(provider, sdk, conversation):
    await sdk.call(conversation.work(50).user(RULE).work(50).body())
    assert (provider.faults, provider.overflows) == ([], [])
    text = provider.views[-1].text
    assert all(kept in text for kept in (conversation.system, TASK, RULE, conversation.turns[-1].text))


async def test_the_handoff_names_an_edited_file_that_left_the_view(provider, sdk, conversation):
    conversation.step("ok", call=Call("write_file", {"path": "etl/row_filter.py", "content": "LIMIT = 1\n"}))
    await sdk.call(conversation.work(40).body())
    handoff = next(message for message in provider.views[-1].messages if message.get("role") == "user")
    assert "etl/row_filter.py" in json.dumps(handoff)


async def test_a_question_recalls_a_passage_that_was_compacted(provider, sdk, conversation):
    fact = "The zanzibar ledger reconciles quarterly against the heliotrope warehouse"
    await sdk.call(conversation.step(f"{prose(200)}\n{fact}.\n{prose(200, 1)}").work(40).body())
    assert fact not in provider.views[-1].text
    await sdk.call(conversation.assistant("Done.").user("What does the zanzibar ledger reconcile against?").body())
    assert fact in provider.views[-1].text


async def test_a_result_larger_than_the_window_keeps_both_ends(provider, sdk, conversation):
    await sdk.call(conversation.step(f"FIRST LINE\n{prose(60_000)}\nLAST LINE").body())
    assert (provider.faults, provider.overflows) == ([], [])
    assert all(kept in provider.views[-1].text for kept in (TASK, "FIRST LINE", "LAST LINE"))


async def test_the_oldest_images_are_evicted_and_the_newest_kept(provider, start_endpoint, conversation, stream):
    provider.window = 1_000_000
    endpoint = await start_endpoint(images_max_count=6)
    images = [png(seed=n) for n in range(8)]
    for image in images:
        if conversation.api == "chat":
            conversation.assistant("Show me.").user("Here.", image)
        else:
            conversation.step("A screenshot.", image, thinking="Look at the screen.")
    async with Sdk(endpoint.root, conversation.api, stream) as sdk:
        received = await sdk.call(conversation.body())
    [view] = provider.seen
    assert "evict" in received.action
    assert 0 < image_count(view.body) <= 3
    assert images[-1].encode() in view.raw
    assert images[0].encode() not in view.raw


async def test_the_current_request_keeps_its_image_through_a_compaction(provider, sdk, api):
    image = png(seed="mock-up")
    received = await sdk.call(Conversation(api).user("Make it look like this.", image).work(40).body())
    assert "compact" in received.action
    assert image.encode() in provider.views[-1].raw


async def test_the_client_gets_the_providers_own_usage(provider, sdk, conversation):
    asked = {"stream_options": {"include_usage": True}} if sdk.stream and conversation.api == "chat" else {}
    received = await sdk.call(conversation.work(40).body(**asked))
    assert received.prompt_tokens == provider.views[-1].tokens < provider.window


async def test_usage_corrects_the_estimate_for_a_provider_that_counts_more(provider, sdk, conversation):
    provider.skew = 1.45
    provider.reply = reader(say=500)
    await run(sdk, conversation, 40, result=100)
    assert len(provider.views) == 40
    assert (provider.faults, provider.overflows) == ([], [])


async def test_an_overflow_is_retried_once_and_the_client_never_sees_it(provider, start_endpoint, conversation, stream):
    endpoint = await start_endpoint(context_window=200_000)
    async with Sdk(endpoint.root, conversation.api, stream) as sdk:
        received = await sdk.call(conversation.work(40).body())
        await sdk.call(conversation.work(1).body())
    assert received.reply.text == "Done."
    assert [seen.outcome for seen in provider.calls] == ["overflow", "ok", "ok"]
    assert TASK in provider.views[0].text
    assert provider.faults == []


async def test_a_second_overflow_goes_back_to_the_client(provider, sdk, conversation):
    async def refuse(seen):
        return web.json_response(bodies.overflow(seen.api, 8000, 9000, 1024), status=400)

    provider.intercept = refuse
    with pytest.raises(API_ERRORS) as raised:
        await sdk.call(conversation.work(18).body())
    assert raised.value.response.json() == bodies.overflow(conversation.api, 8000, 9000, 1024)
    first, second = provider.calls
    assert second.tokens < first.tokens


async def test_a_cap_that_cannot_fit_is_lowered_without_a_summary(provider, sdk, conversation):
    conversation.cap = provider.window
    await sdk.call(conversation.work(2).body())
    [seen] = provider.seen
    assert seen.messages == conversation.body().get("messages", conversation.body().get("input"))


async def test_unknown_parts_and_fields_are_carried_through_a_compaction(provider, sdk, conversation):
    body = conversation.work(40).assistant("Anything else?").user("Read this.").body()
    last = body.get("messages", body.get("input"))[-1]
    text = {"type": "input_text" if conversation.api == "responses" else "text", "text": "Read this."}
    last |= {"content": [text, {"type": "hologram", "frames": [1, None]}], "x_vendor": {"trace": 7}}
    assert "compact" in (await sdk.call(body)).action
    assert provider.views[-1].messages[-1] == last


async def test_a_stream_is_relayed_while_the_provider_is_still_writing(provider, endpoint, conversation):
    heard = asyncio.Event()

    async def pause_in_mid_reply(seen):
        if seen.is_summary:
            return None
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(seen.request)
        for event in bodies.events(seen.api, seen.body, Reply("EARLYlater", id="live"), seen.tokens):
            await response.write(event)
            if b"EARLY" in event:
                await heard.wait()
        return response

    provider.intercept = pause_in_mid_reply
    body = conversation.work(40).body(stream=True)
    url = endpoint.root + PATHS[conversation.api]
    async with (
        aiohttp.ClientSession(headers={"authorization": f"Bearer {KEY}"}, timeout=aiohttp.ClientTimeout(60)) as http,
        http.post(url, json=body) as response,
    ):
        await response.content.readuntil(b"EARLY")
        heard.set()
        assert b"later" in await response.content.read()


def assert_error_shape(api: str, body: dict) -> None:
    assert body.get("type") == ("error" if api == "messages" else None)
    assert body["error"]["type"]
    assert body["error"]["message"]


async def test_invalid_json_is_refused_in_the_apis_own_shape(provider, endpoint, api):
    answer = await post(endpoint.root, api, b'{"model": ')
    assert (answer.status, provider.seen) == (400, [])
    assert_error_shape(api, answer.json)


async def test_an_unreachable_upstream_is_a_502_in_the_apis_own_shape(start_endpoint, conversation, stream):
    endpoint = await start_endpoint(upstream=f"http://127.0.0.1:{free_port()}/v1", context_window=None)
    answer = await send(endpoint.root, conversation, stream=stream)
    assert answer.status == 502
    assert_error_shape(conversation.api, answer.json)
