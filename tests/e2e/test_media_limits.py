"""A session goes on past a provider's limit on the number of images, however empty the window is."""

import json

import pytest

from tests.support import wire
from tests.support.client import post
from tests.support.proxy import error_response, new_conversation, when
from tests.support.samples import png

LIMIT = 6


@pytest.fixture(autouse=True)
def _wide_window(provider):
    provider.window = 1_000_000


def limit_images(provider, wording, limit=LIMIT):
    provider.intercept = when(
        lambda seen: wire.image_count(seen.body) > limit,
        lambda seen: error_response(wording.format(sent=wire.image_count(seen.body), limit=limit)),
    )


def refusals(provider):
    return sum(seen.outcome == "scripted" for seen in provider.calls)


@pytest.mark.parametrize("api", wire.APIS)
@pytest.mark.parametrize("limit", [1, LIMIT])
@pytest.mark.parametrize(
    "wording", ["Too much media: 0 document pages + {sent} images > {limit}", "The request has too many images."]
)
async def test_the_limit_costs_one_refusal_and_the_newest_image_is_always_shown(proxy, provider, api, wording, limit):
    limit_images(provider, wording, limit)
    conversation = new_conversation(api=api)
    for number in range(20):
        image = png(32, 32, seed=number)
        assert (await proxy.send(conversation.assistant("Next?").user("Look.", image))).ok
        assert image in provider.views[-1].raw.decode()
    assert [wire.image_count(seen.body) for seen in provider.views[:limit]] == list(range(1, limit + 1))
    assert refusals(provider) == 1


async def test_the_limit_is_stored_for_other_sessions_and_processes(proxies, provider, cli):
    limit_images(provider, "At most {limit} image(s) may be provided in one prompt.")
    store = str(cli.home / "limits.db")
    for task in ("First task.", "Second task."):
        conversation = new_conversation(task=task, api="messages")
        for number in range(20):
            conversation.step("Shot.", png(32, 32, seed=number))
        async with proxies.running(store=store) as proxy:
            assert (await proxy.send(conversation)).ok
    assert [wire.image_count(seen.body) for seen in provider.calls] == [20, LIMIT // 2, LIMIT // 2]
    [learned] = json.loads((await cli("limits", "--json", "--store", store)).out)["limits"]
    assert learned["images"] == LIMIT


async def test_the_pages_of_a_document_do_not_lower_the_limit_on_images(proxy, provider):
    provider.intercept = when(
        lambda seen: b"application/pdf" in seen.raw and wire.image_count(seen.body) > 2,
        lambda _: error_response("Too much media: 98 document pages + 3 images > 100"),
    )
    document = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x"}}
    conversation = new_conversation(api="messages")
    for number in range(12):
        body = conversation.step("Shot.", png(32, 32, seed=number)).body()
        body["messages"][0]["content"].append(document)
        assert (await post(proxy.root, "messages", body)).ok
    assert refusals(provider) == 1
    assert wire.image_count(provider.views[-1].body) == 10


async def test_screenshots_that_cannot_become_text_are_compacted(proxy, provider):
    provider.intercept = when(
        lambda seen: seen.raw.count(b"computer_screenshot") > 10,
        lambda _: error_response("Exceeded maximum number of images (10) allowed in the request."),
    )
    body = new_conversation(api="responses").body()
    for number in range(25):
        screenshot = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{png(640, 480, seed=number)}"}
        body["input"] += [
            {"type": "computer_call", "call_id": f"c{number}", "action": {"type": "screenshot"}},
            {"type": "computer_call_output", "call_id": f"c{number}", "output": screenshot},
        ]
        assert (await post(proxy.root, "responses", body)).ok
        assert provider.views[-1].messages[-1] == body["input"][-1]
    assert refusals(provider) == 2
