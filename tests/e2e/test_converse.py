"""Bedrock's Converse through real boto3, with made-up credentials."""

import asyncio
import base64
import json
from contextlib import closing

import boto3
import httpx
import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError

from onward import Compactor
from onward.adapters import CONVERSE
from onward.engine.upstreams import Upstreams
from onward.settings import load_settings
from tests.support.clouds import AWS, frame, frames
from tests.support.converse import Bedrock, refusal
from tests.support.proxy import COMPACT_NOW, TASK, new_conversation, summary_form, when
from tests.support.samples import png

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.amazon.nova-pro-v1:0"
CACHE_POINT = {"cachePoint": {"type": "default"}}
SESSION = boto3.Session("AKIDCLIENT", "another", region_name="eu-west-1")


@pytest.fixture
async def provider(monkeypatch):
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)
    async with Bedrock() as bedrock:
        yield bedrock


@pytest.fixture
def start(proxies, provider):
    return lambda **settings: proxies(**{"upstream": provider.root, "aws_sign": True, "single_user": True} | settings)


def connect(root, headers=None, key=""):
    """Returns `await call(operation, **request)`, which reads a stream to its end."""
    config = Config(retries={"total_max_attempts": 1}, **({"signature_version": UNSIGNED} if key else {}))
    client = SESSION.client("bedrock-runtime", endpoint_url=root, config=config)
    added = (headers or {}) | ({"Authorization": f"Bearer {key}"} if key else {})
    client.meta.events.register("before-send", lambda request, **_: request.headers.update(added))

    def call(operation, **request):
        with closing(client):  # This closes its connections, and the next call opens another.
            reply = getattr(client, operation)(**request)
            if "stream" not in reply:
                return reply
            with closing(reply["stream"]) as events:
                return list(events)

    return lambda *arguments, **request: asyncio.to_thread(call, *arguments, **request)


def conversation(steps=0, model=CLAUDE):
    return new_conversation(steps, api="converse", model=model)


@pytest.mark.parametrize(("operation", "model", "key"), [("converse", CLAUDE, ""), ("converse_stream", NOVA, "k")])
async def test_a_session_outlives_its_window_with_summaries_and_usage(start, provider, operation, model, key):
    proxy = await start(aws_sign=not key)
    call = connect(proxy.root, key=key)
    talk = conversation(model=model)
    for _ in range(12):
        body = talk.work(4).body()
        body["messages"][-1]["content"].append(CACHE_POINT)
        await call(operation, **body)
        await proxy.idle()

    assert not (provider.faults or provider.overflows)
    assert TASK in provider.views[-1].text
    assert "<onward_summary>" in provider.views[-1].text
    assert {summary_form(seen) for seen in provider.summaries} == {"view"}
    assert {(seen.body["modelId"], seen.raw.count(b"cachePoint")) for seen in provider.views} == {(model, 1)}
    assert all(seen.headers["authorization"].startswith("Bearer k" if key else "AWS4") for seen in provider.seen)
    events = await proxy.events()
    assert {(event["dialect"], event["outcome"]) for event in events} == {("converse", "ok")}
    tokens = provider.views[-1].tokens
    last = events[-1]
    assert (last["prompt_tokens"], last["cached_tokens"]) == (tokens, tokens // 2 - 1)


@pytest.mark.parametrize(
    "message",
    [
        "Input is too long for requested model.",
        "prompt is too long: 21000 tokens > 16384 maximum",
        "This model's maximum context length is 16384 tokens. Please reduce the length of the prompt",
        "Input Tokens Exceeded: Number of input tokens exceeds maximum length. Please update the input to try again.",
        "too many total text bytes: 84000 > 60000",
        "too many total text bytes",
        "Malformed input request: #/prompt: expected maxLength: 60000, actual: 84000, please reformat your input",
    ],
    ids=range(7),
)
async def test_each_vendors_overflow_is_retried(start, provider, message):
    provider.overflow_message = f"The model returned the following errors: {message}"
    proxy = await start(context_window=None, summary=False)
    assert (await connect(proxy.root)("converse", **conversation(40, "m").body()))["stopReason"] == "end_turn"
    assert provider.overflows
    assert TASK in provider.views[-1].text


async def test_an_overflow_in_an_exception_frame_is_retried_unseen(start, provider):
    provider.overflows_in_stream = True
    events = await connect((await start(context_window=None)).root)("converse_stream", **conversation(40).body())
    assert provider.overflows
    assert [name for event in events for name in event if name.startswith("message")] == ["messageStart", "messageStop"]


@pytest.mark.parametrize("exception", ["", "modelStreamErrorException"])
async def test_a_stream_without_its_end_is_a_failed_call(start, provider, exception):
    sent = [frame({"delta": {"text": "Half"}, "contentBlockIndex": 0}, event="contentBlockDelta")]
    sent += [frame({"message": "The model failed."}, exception)] * bool(exception)
    provider.intercept = lambda seen: frames(seen, sent)
    proxy = await start()
    [result] = await asyncio.gather(
        connect(proxy.root)("converse_stream", **conversation().body()), return_exceptions=True
    )
    assert isinstance(result, ClientError) == bool(exception)
    assert [event["outcome"] for event in await proxy.events()] == ["transient" if exception else "incomplete"]


@pytest.mark.parametrize("summary_model", [None, NOVA])
async def test_a_summary_call_drops_only_what_would_spoil_it(start, provider, summary_model):
    native = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "top_k": 5, "anthropic_beta": ["b"]}
    guardrail = {"guardrailIdentifier": "g", "guardrailVersion": "1"}
    body = conversation(10).body(additionalModelRequestFields=native, guardrailConfig=guardrail)
    body["inferenceConfig"] = {"maxTokens": 2000, "temperature": 0.5, "stopSequences": ["."]}
    body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": {"schema": "{}"}}}}
    tools = body["toolConfig"]["tools"]
    body["toolConfig"]["toolChoice"] = {"any": {}}
    proxy = await start(summary_model=summary_model)
    await connect(proxy.root, COMPACT_NOW)("converse", **body)

    [summary] = provider.summaries
    assert not provider.faults
    assert "<onward_summary>" in provider.views[-1].text
    assert (summary.body["modelId"], summary.body["guardrailConfig"]) == (summary_model or CLAUDE, guardrail)
    assert (summary.body["inferenceConfig"].keys(), summary.body.get("outputConfig")) == ({"maxTokens"}, None)
    kept = summary.body.get("toolConfig"), summary.body.get("additionalModelRequestFields")
    del native["top_k"]
    assert kept == ((None, None) if summary_model else ({"tools": tools}, native))
    assert summary.messages[-1]["content"][0].keys() == {"text"}


async def test_a_token_count_is_of_the_view(start, provider):
    proxy = await start()
    call = connect(proxy.root)
    body = conversation(40).body()
    await call("converse", **body)
    wrapped = {name: body[name] for name in ("messages", "system", "toolConfig")}
    counted = await call("count_tokens", modelId=CLAUDE, input={"converse": wrapped})
    assert counted["inputTokens"] == provider.views[-1].tokens
    relayed = await call("count_tokens", modelId=CLAUDE, input={"invokeModel": {"body": b"{}"}})
    assert "x-onward-warning" not in relayed["ResponseMetadata"]["HTTPHeaders"]


async def test_a_refused_document_gives_way_to_a_note(start, provider):
    error = (
        "The model returned the following errors: messages.0.content.2.pdf.source.base64.data: The PDF is not valid."
    )
    provider.intercept = when(
        lambda seen: b"broken" in seen.raw and b'"bytes"' in seen.raw.partition(b"broken")[2],
        lambda seen: refusal(error),
    )
    body = conversation().assistant("Yes?").user("Go on.").body()
    for name in ("lease", "broken"):
        body["messages"][0]["content"].append({"document": {"format": "pdf", "name": name, "source": {"bytes": name}}})
    await connect((await start()).root)("converse", **body)
    _, kept, note = provider.views[-1].messages[0]["content"]
    assert kept["document"]["name"] == "lease"
    assert "PDF: broken" in note["text"]


async def test_boto3_understands_onwards_own_errors(start):
    with pytest.raises(ClientError, match=r"\(ValidationException\).*max_messages"):
        await connect((await start(max_messages=5)).root)("converse_stream", **conversation(4).body())


async def test_a_signed_request_is_relayed_untouched_without_leave_to_sign(start, provider):
    body = json.dumps({"messages": conversation(40).body()["messages"]}).encode()
    signed = {"authorization": "AWS4-HMAC-SHA256 Credential=A/20260101/eu-west-1/bedrock/aws4_request"}
    provider._read = lambda seen: refusal("The signature does not match.")
    async with httpx.AsyncClient() as http:
        reply = await http.post(f"{(await start(aws_sign=False)).root}/model/m/converse", content=body, headers=signed)
    assert (reply.headers["x-onward-warning"], provider.seen[0].raw) == ("unprotected", body)


@pytest.mark.parametrize("setting", ["upstream", "anthropic_upstream"])
async def test_converse_goes_to_whichever_upstream_is_bedrock(setting):
    bedrock = "https://bedrock-runtime.eu-west-1.amazonaws.com"
    given = {"upstream": "openai", "anthropic_upstream": "anthropic", "aws_sign": True, setting: bedrock}
    upstreams = Upstreams(load_settings(given, {}))
    chosen = upstreams._choose([], CONVERSE, None)  # Nothing is sent.
    await upstreams.close()
    assert (chosen.address.origin, bool(chosen.signer)) == (bedrock, True)


async def test_the_librarys_view_has_the_raw_bytes_that_boto3_takes(provider):
    image = png(40, 40)
    body = conversation(40).body()
    body["messages"][0]["content"].append({"image": {"format": "png", "source": {"bytes": base64.b64decode(image)}}})
    view = Compactor(context_window=provider.window).view(body)
    await connect(provider.root, key="k")("converse", **view)
    assert len(view["messages"]) < len(body["messages"])
    assert provider.views[-1].messages[0]["content"][1]["image"]["source"] == {"bytes": image}


async def test_anthropics_own_api_is_not_signed_for_beside_bedrock():
    given = {"upstream": "https://bedrock-runtime.us-east-1.amazonaws.com", "anthropic_upstream": "anthropic"}
    upstreams = Upstreams(load_settings(given, {"ONWARD_AWS_SIGN": "true"}))
    assert upstreams.signs([], None)
    assert not upstreams.signs([(b"anthropic-version", b"2023-06-01")], None)
    await upstreams.close()
