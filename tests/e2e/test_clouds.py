"""Claude on Vertex, Foundry and Bedrock, through the real SDK, with made-up credentials."""

import asyncio
import base64
import json

import anthropic
import httpx
import pytest
from aiohttp import web

from onward.adapters import MESSAGES
from onward.limits.table import lookup_window
from onward.upstream.errors import ErrorKind, classify_error
from tests.support.clouds import AWS, Cloud, frame, frames
from tests.support.proxy import COMPACT_NOW, TASK, error_response, new_conversation, when
from tests.support.samples import png

CLAUDE = "claude-sonnet-4-5"
ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
THEIRS = {"aws_access_key": "AKIDCLIENT", "aws_secret_key": "another", "aws_region": "eu-west-1"}
CLIENTS = {
    "vertex": (
        anthropic.AsyncAnthropicVertex,
        "/v1",
        f"{CLAUDE}@20250929",
        {"region": "global", "project_id": "p", "access_token": "t"},
    ),
    "foundry": (anthropic.AsyncAnthropicFoundry, "/anthropic", CLAUDE, {"api_key": "k"}),
    "bedrock": (anthropic.AsyncAnthropicBedrock, "", ON_BEDROCK, THEIRS),
    "bedrock with a key": (
        anthropic.AsyncAnthropicBedrock,
        "",
        ON_BEDROCK,
        {"api_key": "k", "aws_region": "eu-west-1"},
    ),
    "mantle": (anthropic.AsyncAnthropicBedrockMantle, "/anthropic", f"anthropic.{CLAUDE}", THEIRS),
}


@pytest.fixture
async def provider(monkeypatch):
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)
    async with Cloud() as cloud:
        yield cloud


@pytest.fixture
def start(proxies, provider):
    return lambda **settings: proxies(**{"upstream": provider.root, "aws_sign": True} | settings)


async def ask(proxy, cloud, conversation, stream=True, headers=None, model=None):
    kind, path, usual, options = CLIENTS[cloud]
    body = conversation.body() | {"model": model or usual, "extra_headers": headers}
    async with kind(base_url=proxy.root + path, max_retries=0, **options) as client:
        if not stream:
            return await client.messages.create(**body)
        async with client.messages.stream(**body) as events:
            return await events.get_final_message()


def conversation(steps):
    return new_conversation(steps, api="messages")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("cloud", CLIENTS)
async def test_a_session_outlives_its_window_in_one_scope_with_summaries_and_a_price(start, provider, cloud, stream):
    proxy = await start()
    history = conversation(0)
    for _ in range(12):
        assert (await ask(proxy, cloud, history.work(4), stream)).content[0].text == "Done."
        await proxy.idle()
    assert not (provider.faults or provider.overflows) and "SUMMARY-" in provider.views[-1].text
    assert [each["prompt_tokens"] for each in await proxy.events()] == [seen.tokens for seen in provider.views]
    signed_by = {seen.headers.get("authorization", "")[:38] for seen in provider.seen}
    assert (signed_by == {"AWS4-HMAC-SHA256 Credential=AKIDMADEUP"}) is (CLIENTS[cloud][3] is THEIRS)
    async with httpx.AsyncClient() as http:
        savings = (await http.get(f"{proxy.root}/onward/savings")).json()
    assert len(savings["sessions"]) == 1 and savings["total"]["dollars"]["paid"] > 0


@pytest.mark.parametrize("cloud", ["vertex", "bedrock"])
async def test_the_window_comes_from_the_path_and_an_overflow_gets_one_retry(start, provider, cloud):
    proxy = await start(context_window=None)
    for steps in (0, 45):
        await ask(proxy, cloud, conversation(steps))
    assert (len(provider.overflows), (await proxy.events())[0]["window"] >= 200_000, provider.others) == (1, True, [])
    assert TASK in provider.views[-1].text


async def test_a_small_request_to_a_profiles_arn_arrives_byte_for_byte(start, provider):
    path = "/model/arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Aapplication-inference-profile%2Fx/invoke"
    body = b'{ "anthropic_version":"bedrock-2023-05-31", "max_tokens":9,\n"messages":[{"role":"user","content":"Hi"}]}'
    proxy = await start()
    signed = "AWS4-HMAC-SHA256 Credential=A/20260101/eu-west-1/bedrock/aws4_request"
    async with httpx.AsyncClient(base_url=proxy.root, headers={"authorization": signed, "x-session-id": "s"}) as http:
        assert (await http.post(path, content=body)).headers["x-onward-action"] == "pass"
        assert (await http.delete("/onward/sessions/s")).status_code == 403  # nobody has checked that signature
    assert (provider.views[0].raw, provider.views[0].request.raw_path) == (body, path)


@pytest.mark.parametrize("cloud", ["vertex", "bedrock"])
async def test_summaries_go_to_another_model_or_to_anthropic_itself(start, provider, cloud):
    await ask(await start(summary_model="small"), cloud, conversation(12), headers=COMPACT_NOW)
    assert "/small" in provider.summaries[-1].request.path
    async with Cloud() as other:
        await ask(
            await start(summary_upstream=other.root, summary_api_key="own"),
            cloud,
            conversation(12),
            headers=COMPACT_NOW,
        )
    assert (other.summaries[0].request.path, other.summaries[0].headers["x-api-key"]) == ("/v1/messages", "own")
    assert not (other.faults or provider.faults) and "SUMMARY-" in provider.views[-1].text


async def test_an_overflow_in_a_frame_is_retried_and_a_refused_view_gives_way(start, provider):
    too_long = frame({"message": "prompt is too long: 9000 tokens > 8000 maximum"}, "validationException")
    provider.intercept = when(lambda seen: len(provider.seen) == 1, lambda seen: frames(seen, [too_long]))
    await ask(proxy := await start(), "bedrock", conversation(16))
    assert "retry" in (await proxy.events())[0]["action"]
    provider.intercept = when(
        lambda seen: "onward_" in seen.text and not seen.is_summary, lambda _: error_response("Odd.")
    )
    await ask(proxy := await start(), "bedrock", conversation(8), headers=COMPACT_NOW)
    assert (await proxy.events())[0]["fallback"] == "original"


@pytest.mark.parametrize("has_botocore", [True, False])
async def test_frames_are_passed_on_as_they_come(start, provider, monkeypatch, has_botocore):
    monkeypatch.setattr("onward.adapters.apis.bedrock.HAS_BOTOCORE", has_botocore)
    first = frame({"bytes": base64.b64encode(b'{"type":"content_block_start"}').decode()})
    was_read = asyncio.Event()

    async def slowly(seen):
        await (response := web.StreamResponse(headers={"content-type": "application/vnd.amazon.eventstream"})).prepare(
            seen.request
        )
        await response.write(first)
        await was_read.wait()
        await response.write(b"damaged frame, passed on all the same")
        return response

    provider.intercept = slowly
    body = {"anthropic_version": "bedrock-2023-05-31"} | conversation(0).body()
    url = f"{(await start(aws_sign=False)).root}/model/m/invoke-with-response-stream"
    got = b""
    del body["model"]
    async with httpx.AsyncClient() as http, http.stream("POST", url, content=json.dumps(body)) as response:
        async for chunk in response.aiter_bytes():
            got += chunk
            was_read.set()
    assert got == first + b"damaged frame, passed on all the same"


async def test_without_credentials_or_leave_to_sign_the_cause_is_named(start, provider, monkeypatch, caplog):
    with pytest.raises(anthropic.PermissionDeniedError):
        await ask(await start(aws_sign=False), "bedrock", conversation(0))
    assert "`aws_sign` is off" in caplog.text
    for name in AWS:
        monkeypatch.delenv(name)
    with pytest.raises(anthropic.AuthenticationError, match="no AWS credentials") as raised:
        await ask(await start(), "bedrock", conversation(0))
    assert raised.value.body.keys() == {"message"} and "x-amzn-errortype" in raised.value.response.headers


async def test_signing_falls_under_the_rules_for_a_held_key(start, cli):
    done = await cli("serve", "--upstream", "http://127.0.0.1:9", "--aws-sign", "on", "--host", "0.0.0.0", "--port", 0)
    assert done.code == 2 and "access_token" in done.err
    async with httpx.AsyncClient() as http:
        foreign = await http.post(f"{(await start()).root}/model/m/invoke", headers={"origin": "https://site.test"})
    assert foreign.status_code == 403


async def test_an_api_that_is_only_relayed_is_named_once(start, caplog):
    proxy = await start(aws_sign=False)
    async with httpx.AsyncClient(base_url=proxy.root) as http:
        for path in ("/v1/chat", "/v2/chat", "/model/nova/invoke", "/v1/embeddings"):
            await http.post(
                path, json={} if "embed" in path else {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
            )
    other = "Bedrock's invoke for a model other than Claude"
    assert [each.get("unmanaged") for each in await proxy.events()] == [*["Cohere's chat"] * 2, other, None]
    assert caplog.text.count("Cohere's chat") == 1


async def test_a_body_for_another_makers_model_is_relayed_though_it_is_no_json(start, provider):
    async with httpx.AsyncClient(base_url=(await start(aws_sign=False, upstream=provider.url)).root) as http:
        reply = await http.post("/model/painter/invoke", content=b"\x89PNG")
    assert reply.headers["x-onward-action"] == "relay" and provider.others[-1].raw == b"\x89PNG"


@pytest.mark.parametrize("advice", ["", " Try again with a maximum tokens value that is lower than 64000."])
def test_bedrocks_error_about_the_output_cap_is_not_taken_for_the_window(advice):
    words = f"The maximum tokens you requested exceeds the model limit of 64000.{advice}"
    assert classify_error(400, json.dumps({"message": words}).encode()).kind is ErrorKind.OUTPUT_LIMIT


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_vague_refusal_of_a_body_over_the_clouds_limit_costs_images_and_not_the_window(start, provider):
    async def refuse_large(seen):
        is_large = len(seen.raw) > 20_000_000
        return (
            web.json_response({"message": "Input is too long for requested model."}, status=400) if is_large else None
        )

    provider.intercept = refuse_large
    proxy = await start()
    shots = conversation(0)
    for n in range(8):
        shots.step("A screenshot.", png(100, 100, seed=n, padding=2_100_000))
    await ask(proxy, "bedrock with a key", shots, stream=False)
    assert [each["action"] for each in await proxy.events()] == ["evict,retry"]


def test_vertexs_default_version_has_its_models_window():
    assert (window := lookup_window("claude-sonnet-4-6")) and lookup_window("claude-sonnet-4-6@default") == window


def test_a_compaction_by_the_server_is_billed():
    passes = [{"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}, {"type": "message"}]
    usage = MESSAGES.read_usage({"usage": {"input_tokens": 23_000, "output_tokens": 1000, "iterations": passes}})
    assert (usage.prompt, usage.output, usage.sent_tokens) == (203_000, 4500, 0)
