"""Gemini's own API, through google-genai and over plain HTTP."""

import json
import random
import re

import httpx
import pytest
from google import genai
from google.genai import errors, types
from google.oauth2.credentials import Credentials

import onward
from onward.adapters import GEMINI
from onward.adapters.framing import ArrayFramer
from onward.adapters.media import estimate_image_tokens
from onward.adapters.request import parse_body
from onward.adapters.summary_fields import standalone_fields
from onward.compaction.checkpoint import Trigger
from onward.compaction.planner import compact_everything
from onward.compaction.pruning.images import EVICTED_IMAGE_NOTICE
from tests.support.clouds import SIGNATURE, Cloud
from tests.support.planner import OfflinePlanner, history_of
from tests.support.proxy import COMPACT_NOW, TASK, error_response, new_conversation, when
from tests.support.rules import gemini_faults
from tests.support.samples import png, prose

MODEL = "gemini-2.5-pro"
PATH = f"/v1beta/models/{MODEL}"
TOOLS = [{"functionDeclarations": [{"name": "read_file"}, {"name": "run_shell_command"}]}]


@pytest.fixture
async def provider():
    async with Cloud() as cloud:
        yield cloud


@pytest.fixture
def start(proxies, provider):
    return lambda **settings: proxies(**{"upstream": provider.root} | settings)


def user(*parts):
    return {"role": "user", "parts": list(parts)}


def model(*parts):
    return {"role": "model", "parts": list(parts)}


def call(name="read_file", id=None, **arguments):
    return {
        "functionCall": {"name": name, "args": arguments} | ({"id": id} if id else {}),
        "thoughtSignature": SIGNATURE,
    }


def result(text, name="read_file", **fields):
    return {"functionResponse": {"name": name, "response": {"output": text}} | fields}


def history(steps, said=400, read=100):
    pairs = (
        [model({"text": prose(said, n)}, call(path=f"m{n}.py")), user(result(prose(read, -n)))] for n in range(steps)
    )
    return [user({"text": TASK}), *(each for pair in pairs for each in pair)]


async def post(proxy, contents, verb="generateContent", headers=None, **fields):
    async with httpx.AsyncClient(base_url=proxy.root, timeout=60) as http:
        body = {"contents": contents, "tools": TOOLS} | fields
        return await http.post(f"{PATH}:{verb}", json=body, headers={"x-goog-api-key": "k"} | (headers or {}))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_vertex", [False, True])
async def test_a_session_of_the_sdk_outlives_its_window(start, provider, is_vertex, stream):
    proxy = await start()
    who = {"vertexai": True, "project": "p", "location": "global", "credentials": Credentials("t")}
    options = {"base_url": proxy.root, "httpx_async_client": (http := httpx.AsyncClient())}
    client = genai.Client(**(who if is_vertex else {"api_key": "k"}), http_options=options)
    config = {"system_instruction": "Work.", "max_output_tokens": 2000, "tools": TOOLS, "stop_sequences": ["X"]}
    async with http:
        for steps in range(0, 60, 4):
            asked = {"model": MODEL, "contents": history(steps), "config": config}
            if stream:
                assert (
                    "".join([each.text async for each in await client.aio.models.generate_content_stream(**asked)])
                    == "Done."
                )
            else:
                assert (await client.aio.models.generate_content(**asked)).text == "Done."
            await proxy.idle()
        counted = await client.aio.models.count_tokens(model=MODEL, contents=history(56))
        assert counted.total_tokens < provider.window
        with pytest.raises(errors.ClientError, match=r"INVALID_ARGUMENT.*must be `now`"):
            await client.aio.models.generate_content(
                model=MODEL, contents="Hi", config={"http_options": {"headers": {"x-onward-compact": "?"}}}
            )
        paid = (await http.get(f"{proxy.root}/onward/savings")).json()["total"]
    client.close()
    assert not (provider.faults or provider.overflows) and "SUMMARY-" in provider.views[-1].text
    assert not any(b"stopSequences" in seen.raw for seen in provider.summaries)
    assert paid["dollars"]["paid"] > 0 and paid["usage"]["prompt"] == sum(seen.tokens for seen in provider.seen)
    assert (await proxy.events())[0]["output_tokens"] == 2 + 7


async def test_a_stream_that_is_one_array_is_read_and_so_is_its_summary(start, provider):
    answer = await post(proxy := await start(), history(12), "streamGenerateContent", COMPACT_NOW)
    assert len(answer.json()) == 2 and "SUMMARY-" in provider.views[0].text
    assert (await proxy.events())[0]["prompt_tokens"] == provider.views[0].tokens


@pytest.mark.parametrize("seed", range(20))
def test_the_objects_of_an_array_are_found_wherever_it_is_cut(seed):
    chance = random.Random(seed)
    framer = ArrayFramer()
    found = []
    objects = [{"a": "".join(chance.choices('{}"\\é[] ', k=12)), "b": [{"c": {}}]} for _ in range(5)]
    rest = json.dumps(objects, indent=chance.choice([None, 1]), ensure_ascii=False).encode()
    while rest:
        found = found + framer.feed(rest[: (size := chance.randint(1, 9))])
        rest = rest[size:]
    assert [json.loads(each) for each in found] == objects


async def test_a_small_request_arrives_byte_for_byte_and_a_held_key_replaces_that_in_the_query(start, provider):
    body = b'{ "contents": [{"role":"user","parts":[{"text":"Hi"}]}], "x":1.0 }'
    async with httpx.AsyncClient() as http:
        await http.post(f"{(await start(api_key='held')).root}{PATH}:generateContent?key=theirs&alt=json", content=body)
    [seen] = provider.views
    assert (seen.raw, seen.request.query_string, seen.headers["x-goog-api-key"]) == (body, "alt=json", "held")


async def test_a_count_of_a_whole_request_is_of_its_view(start, provider):
    await post(proxy := await start(), history(40))
    async with httpx.AsyncClient(headers={"x-goog-api-key": "k"}) as http:
        whole = {"generateContentRequest": {"model": MODEL, "contents": history(40), "tools": TOOLS}}
        counted = await http.post(f"{proxy.root}{PATH}:countTokens", json=whole)
    assert counted.json() == {"totalTokens": provider.views[0].tokens}
    assert json.loads(provider.others[-1].raw)["generateContentRequest"].keys() == {"model", "contents", "tools"}


async def test_a_request_on_a_cached_content_is_relayed_and_named(start):
    answer = await post(proxy := await start(), history(1), cachedContent="cachedContents/1")
    assert (answer.headers["x-onward-action"], (await proxy.events())[0]["unmanaged"]) == (
        "relay",
        "Gemini with cachedContent",
    )


async def test_an_overflow_is_retried_and_its_limit_learned_unless_it_is_the_spurious_one(start, provider):
    proxy = await start(context_window=None)
    assert "retry" in (await post(proxy, history(45))).headers["x-onward-action"]
    assert [each.input for each in await proxy.engine.store.load_limits()] == [provider.window]
    provider.window = 140_000
    provider.stated_limit = 131_072
    proxy = await start(context_window=None)
    assert (await post(proxy, history(30, said=5000))).is_success and not await proxy.engine.store.load_limits()


async def test_a_refused_view_gives_way_to_the_clients_own_request(start, provider):
    provider.intercept = when(
        lambda seen: "onward_" in seen.text and not seen.is_summary, lambda _: error_response("Odd.")
    )
    assert (await post(await start(), history(8), headers=COMPACT_NOW)).headers["x-onward-fallback"] == "original"


async def test_the_recall_channel_answers_in_a_result(start, provider):
    proxy = await start()
    contents = history(40)
    contents[2] = user(result("The harbour drains at a quarter past nine."))
    await post(proxy, contents)
    asking = call("run_shell_command", command='echo onward-recall "harbour drains"')
    await post(proxy, [*contents, model(asking), user(result("onward-recall harbour drains", "run_shell_command"))])
    assert "quarter past nine" in provider.views[-1].messages[-1]["content"] and not provider.faults


async def test_gemini_clis_masking_of_old_results_costs_no_checkpoint(start, provider):
    proxy = await start(single_user=True)
    contents = history(40)
    agent = {"user-agent": "GeminiCLI/0.61.0/m (linux)"}
    first = await post(proxy, contents, headers=agent)
    contents[2] = user(result(f"<tool_output_masked>\n{prose(150)}\n</tool_output_masked>"))
    later = await post(proxy, [*contents, model({"text": "Done."}), user({"text": "Go on."})], headers=agent)
    assert later.headers["x-onward-checkpoint"] == first.headers["x-onward-checkpoint"]


async def test_hundreds_of_images_that_fit_are_kept(start):
    image = {"inlineData": {"mimeType": "image/png", "data": png(28, 28)}}
    answer = await post(await start(), [user(*[image] * 200, {"text": "Compare these."})])
    assert answer.headers["x-onward-action"] == "pass" and int(answer.headers["x-onward-view-tokens"]) > 15_000


def test_a_summary_as_text_leaves_thinking_off():
    config = {"thinkingConfig": {"thinkingBudget": 0}}
    request = parse_body(GEMINI, json.dumps({"contents": history(0), "generationConfig": config}).encode(), len)
    assert json.loads(standalone_fields(request, is_same_model=True)["generationConfig"]) == config


def test_an_image_in_the_sdks_alphabet_is_sized():
    standard = png(1023, 767)
    assert "/" in standard[:32] and estimate_image_tokens(standard.replace("/", "_")) == estimate_image_tokens(standard)


@pytest.mark.parametrize(
    "masked",
    ["<tool_output_masked>\nA PREVIEW OF THE FILE\n</tool_output_masked>", "[Old tool result content cleared]"],
)
def test_a_masked_read_is_quoted_as_the_client_left_it(masked):
    contents = history(30)
    planner = OfflinePlanner(14_000, "gemini")
    contents[-9] = user(result(masked))
    planner.view({"contents": contents, "tools": TOOLS}, keep_recent=0)
    assert masked in planner.section("files").replace("\u200b", "")


@pytest.mark.parametrize(
    ("ids", "theirs", "order"), [("", "", "ab"), ("12", "21", "ba"), ("", "21", "ab"), ("21", "", "ab")]
)
def test_results_pair_by_id_and_else_by_name_and_order(ids, theirs, order):
    calls = [call(id=ids[n : n + 1], path=path) for n, path in enumerate("ab")]
    results = [result(path.upper(), **({"id": theirs[n]} if theirs else {})) for n, path in enumerate(order)]
    read = history_of({"contents": [user({"text": "Go."}), model(calls[0]), model(calls[1]), user(*results)]}, "gemini")
    assert not read.unpaired_steps and [
        read.messages[3].result_text(message.parts[0].call_id) for message in read.messages[1:3]
    ] == [
        "A",
        "B",
    ]


def test_the_library_takes_a_request_with_underscores():
    body = json.loads(
        re.sub("function(Call|Response)", lambda found: f"function_{found[1].lower()}", json.dumps(history(40)))
    )
    view = onward.Compactor(context_window=8000).view({"contents": body})["contents"]
    assert TASK in view[0]["parts"][0]["text"] and view[-1] == body[-1] and len(view) < 20


def episodes(n, text):
    """Valid steps, which between them use every field of the SDK's Part."""
    picture = {"inlineData": {"mimeType": "image/png", "data": png(32, 32, seed=n)}}
    words = {"text": text}
    file = {"fileData": {"fileUri": "gs://a/b", "mimeType": "video/mp4"}}
    notes = ("videoMetadata", "mediaResolution", "partMetadata", "mediaProcessing", "speechMetadata", "audioMetadata")
    notes += ("documentMetadata", "spreadsheetMetadata", "imageMetadata")
    yield [model(words | {"thought": True}, call(path=n)), user(result(text))]
    yield [model(words, call(path="a"), {"functionCall": {"name": "read_file"}}), user(result(text), result(text))]
    yield [model(call(id=f"c{n}")), user(result(text, id=f"c{n}", parts=[picture, file]))]
    yield [
        model(call()),
        user({"functionResponse": {"name": "read_file", "response": {"rows": [text], "n": 1.50}}}, picture),
    ]
    yield [
        model(words | {"thoughtSignature": SIGNATURE}, picture),
        user(words, picture, file | {name: {} for name in notes}),
    ]
    yield [model({"executableCode": {"code": text}}, {"codeExecutionResult": {"output": text}}, words), user(words)]
    yield [model({"toolCall": {"id": "t"}}, {"toolResponse": {"id": "t"}}, call()), user(result(text))]
    yield [model(words), user({"audioTranscription": {"text": text}}, words)]


def test_every_field_of_the_sdks_parts_is_known():
    used = {name for step in episodes(0, "x") for content in step for part in content["parts"] for name in part}
    assert {field.alias for field in types.Part.model_fields.values()} - used == set()


@pytest.mark.parametrize("seed", range(2))
def test_each_view_of_a_valid_history_is_valid(seed):
    chance = random.Random(seed)
    planner = OfflinePlanner(4000, "gemini", summaries=True)
    contents = history(0)
    actions = set()
    planner.budget = type(planner.budget)(4000, 4000, max_images=2)
    for n in range(50):
        contents += chance.choice(list(episodes(n, prose(chance.choice([20, 300, 900, 5000]), n))))
        body = {"contents": contents, "tools": TOOLS}
        if len(json.dumps([part for part in contents[-1]["parts"] if "text" in part])) > 12_000:
            del contents[-2:]  # a request of that size fits no view
            continue
        view = planner.view(body, forced_trigger=Trigger.MANUAL if chance.random() < 0.15 else None)["contents"]
        bare = planner.request.build_body(planner.request.render_view(compact_everything(planner.context(body))), {})
        asking = planner.request.build_body(
            planner.request.render_summary_request(planner.checkpoint, planner.request.history, "Summarise."), {}
        )
        for each in (contents, view, json.loads(bare)["contents"], json.loads(asking)["contents"]):
            assert not list(gemini_faults(each)) and "No result was recorded" not in json.dumps(each)
        actions.update(planner.actions)
    assert {"compact", "clip"} <= actions


@pytest.mark.parametrize(("blob", "name"), [("inlineData", "displayName"), ("inline_data", "display_name")])
async def test_the_reference_to_an_evicted_image_goes_with_it(start, provider, blob, name):
    contents = [user({"text": TASK})]
    for number in range(3):
        image = {blob: {"mimeType": "image/png", "data": png(32, 32, seed=number), name: f"{number}.png"}}
        response = {"page": "Home", "shots": [{"$ref": f"{number}.png"}]}
        contents += [model(call(number=number)), user(result("", response=response, parts=[image]))]
    proxy = await start(images_max_count=2)
    async with httpx.AsyncClient() as client:
        await client.post(f"{proxy.root}{PATH}:generateContent", json={"contents": contents})
    sent = json.loads(provider.views[-1].raw)["contents"]
    assert sent[2]["parts"][0]["functionResponse"]["response"] == {
        "page": "Home",
        "shots": [EVICTED_IMAGE_NOTICE],
        "attachments": EVICTED_IMAGE_NOTICE,
    }
    assert sent[-1] == contents[-1]


@pytest.mark.parametrize("field", ["continuationToken", "continuation_token"])
async def test_a_continuation_token_is_not_copied_into_a_summary_call(start, provider, field):
    proxy = await start()
    body = new_conversation(10, api="gemini").body(**{field: "cmVzdW1l"})
    async with httpx.AsyncClient(headers=COMPACT_NOW) as client:
        await client.post(f"{proxy.root}{PATH}:generateContent", json=body)
    assert [(seen.is_summary, field in json.loads(seen.raw)) for seen in provider.seen] == [
        (True, False),
        (False, True),
    ]
