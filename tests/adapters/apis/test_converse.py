"""Converse's blocks, and views of them that botocore's validator accepts."""

import base64
import json
import random

import pytest

from onward.adapters import CHAT, CONVERSE, MESSAGES, detect_adapter, summary_fields
from onward.costs.prices import PriceList
from onward.history.message import PartKind
from onward.limits.table import lookup_window
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner, count, history_of, request_of
from tests.support.reply import Call
from tests.support.rules import OrderingRules
from tests.support.samples import png, prose
from tests.support.wire import image_count, view_text

CACHE_POINT = {"cachePoint": {"type": "default", "ttl": "1h"}}
IMAGE = {"image": {"format": "png", "source": {"bytes": png(20, 20)}}}


def conversation():
    return Conversation("converse").user("Tidy up.")


def document(name, text="The rent is 900.", file_format="txt"):
    source = {"bytes": base64.b64encode(text.encode()).decode()}
    return {"document": {"format": file_format, "name": name, "source": source}}


def search_result(text):
    return {"searchResult": {"source": "kb", "title": "Leases", "content": [{"text": text}]}}


def parts_of(role, *blocks):
    return CONVERSE.read_message(json.dumps({"role": role, "content": blocks}).encode(), count).parts


def valid_view(planner, body, **rules):
    view = planner.view(body)
    assert OrderingRules(**rules).violation("converse", view) is None
    return view


def strip_cache_points(messages):
    return [each | {"content": [block for block in each["content"] if block != CACHE_POINT]} for each in messages]


@pytest.mark.parametrize("seed", range(4))
def test_moving_cache_points_change_nothing_else_in_a_view_and_never_multiply(seed):
    dice = random.Random(seed)
    talk = conversation()
    plain, marked = (OfflinePlanner(4000, "converse") for _ in range(2))
    for step in range(16):
        talk.step(prose(dice.choice([20, 3000]), step), say=prose(300, step), thinking="Hm." * (step % 2))
        body = talk.body()
        body["system"].append(CACHE_POINT)
        for message in dice.choices(body["messages"], k=3):
            content = message["content"]
            if CACHE_POINT not in content:
                content.insert(dice.randint(1 + ("reasoningContent" in content[0]), len(content)), CACHE_POINT)
        view = valid_view(marked, body, signatures=False)
        assert json.dumps(view).count("cachePoint") <= json.dumps(body).count("cachePoint")
        assert strip_cache_points(view["messages"]) == plain.view(talk.body())["messages"]
        assert marked.request.system_prompt_digest == plain.request.system_prompt_digest
    assert marked.checkpoint.fold
    assert (marked.request.cache_seconds, plain.request.cache_seconds) == (3600, 0)


def test_the_handoff_takes_over_a_compacted_cache_point_ahead_of_its_documents():
    body = conversation().work(20).body()
    body["messages"][0]["content"] += [CACHE_POINT, document("lease")]
    content = valid_view(OfflinePlanner(4000, "converse"), body)["messages"][0]["content"]
    assert content[1:] == [CACHE_POINT, document("lease")]


def test_a_handoff_and_the_message_after_it_stay_within_the_limits_on_attachments():
    talk = Conversation("converse").user("Write it.", *[png(20, 20)] * 15)
    body = talk.step("Done.", call=Call("write_file", {"path": "big.txt", "content": prose(20_000)})).body()
    body["messages"][0]["content"] += [document(f"a{n}") for n in range(4)]
    planner = OfflinePlanner(8000, "converse")
    assert len(valid_view(planner, body)["messages"]) == 1
    added = [{"text": "And these."}, *[IMAGE] * 15, *(document(f"b{n}") for n in range(4))]
    body["messages"].append({"role": "user", "content": added})
    view = valid_view(planner, body)
    assert (image_count(view), json.dumps(view).count('"document"')) == (30, 8)


@pytest.mark.parametrize(
    ("block", "kind", "text"),
    [
        ({"guardContent": {"text": {"text": "Is it safe?"}}}, PartKind.TEXT, "Is it safe?"),
        ({"guardContent": IMAGE}, PartKind.IMAGE, "[image]"),
        (document("lease"), PartKind.IMAGE, "[document: lease]\nThe rent is 900."),
        (document("lease", file_format="pdf"), PartKind.IMAGE, "[PDF: lease]"),
        ({"document": {"name": "a", "source": {"content": [{"text": "b"}]}}}, PartKind.IMAGE, "[document: a]\nb"),
        (
            {"video": {"format": "mp4", "source": {"s3Location": {"uri": "s3://b/a.mp4"}}}},
            PartKind.IMAGE,
            "[video: a.mp4]",
        ),
        (search_result("Found."), PartKind.OPAQUE, "[search result: Leases]\nFound."),
        ({"reasoningContent": {"redactedContent": "AAAA"}}, PartKind.SIGNED_REASONING, ""),
        ({"reasoningContent": {"reasoningText": {"text": "Hm."}}}, PartKind.REASONING, "Hm."),
        ({"image": None, "text": "Hi."}, PartKind.TEXT, "Hi."),
        ({"novel": {"a": "b"}}, PartKind.OPAQUE, ""),
        ("malformed", PartKind.OPAQUE, ""),
    ],
)
def test_a_block_is_read_as_one_part(block, kind, text):
    assert [(part.kind, part.readable_text) for part in parts_of("user", block)] == [(kind, text)]


def test_a_tool_that_bedrock_ran_needs_no_answer():
    use = {"toolUse": {"toolUseId": "t", "name": "nova_code_interpreter", "input": {"snippet": "6*7"}}}
    call, result = parts_of("assistant", use, {"toolResult": {"toolUseId": "t", "content": [{"json": {"out": 42}}]}})
    assert (call.is_hosted, result.is_hosted, result.text) == (True, True, "out: 42")


@pytest.mark.parametrize("block", [{"json": {"rows": prose(9000).split(". ")}}, search_result(prose(9000))])
def test_a_large_result_of_any_type_is_shortened(block):
    body = conversation().step("").body()
    body["messages"][-1]["content"][0]["toolResult"]["content"] = [block]
    view = valid_view(OfflinePlanner(4000, "converse"), body)
    [shown] = view["messages"][-1]["content"][0]["toolResult"]["content"]
    assert count(view_text(view)) < 4000
    assert ("searchResult" in shown) == ("searchResult" in block)


def test_shortened_text_stays_under_its_guardrail():
    block = {"guardContent": {"text": {"text": prose(9000), "qualifiers": ["query"]}}}
    replaced = CONVERSE.replacement_block(block, "Less.")
    assert replaced == {"guardContent": {"text": {"text": "Less.", "qualifiers": ["query"]}}}


def test_a_citation_goes_with_its_source_and_its_text_stays():
    body = conversation().assistant("Yes?").user("Go on.").work(20).assistant("").user("Thanks.").body()
    body["messages"][0]["content"].append(document("lease"))
    citations = [{"location": {"documentChar": {"documentIndex": 0}}}]
    body["messages"][-2]["content"] = [{"citationsContent": {"content": [{"text": "900."}], "citations": citations}}]
    view = valid_view(OfflinePlanner(4000, "converse", keep_recent=0.3), body)
    assert view["messages"][-2]["content"] == [{"text": "900."}]


def test_the_last_change_to_each_tool_outlives_a_compaction():
    added, removed, other = (
        {kind: {"tool": {"name": name}}}
        for kind, name in [("toolAddition", "a"), ("toolRemoval", "a"), ("toolAddition", "b")]
    )
    body = conversation().work(20).body()
    body["messages"].insert(3, {"role": "system", "content": [removed, CACHE_POINT]})
    body["messages"].insert(1, {"role": "system", "content": [added, other]})
    view = valid_view(OfflinePlanner(4000, "converse"), body, system_first=False, alternation=False)
    assert [block for each in view["messages"] if each["role"] == "system" for block in each["content"]] == [
        other,
        removed,
    ]


def test_tools_are_known_by_name_and_parameters():
    body = conversation().body()
    body["toolConfig"]["tools"] += [{"systemTool": {"name": "nova_grounding"}}, CACHE_POINT]
    assert request_of(body, "converse").tool_parameters == {"read_file": ("path",), "nova_grounding": ()}


def test_a_summary_from_text_keeps_the_models_own_fields_but_does_not_think():
    native = {"thinking": {"type": "enabled", "budget_tokens": 4000}, "anthropic_beta": ["b"], "system": "Be brief."}
    request = request_of(conversation().body(additionalModelRequestFields=native), "converse")
    fields = summary_fields.standalone_fields(request, is_same_model=True)
    assert json.loads(fields["additionalModelRequestFields"]) == {"anthropic_beta": ["b"]}
    lowered = json.loads(request.output_cap_changes(2000)["additionalModelRequestFields"])
    assert lowered["thinking"]["budget_tokens"] == 1500


def test_usage_adds_both_cache_figures_to_the_prompt():
    details = [{"ttl": "1h", "inputTokens": 20}, {"ttl": "5m", "inputTokens": 10}]
    stated = {"inputTokens": 1, "cacheReadInputTokens": 400, "cacheWriteInputTokens": 30, "cacheDetails": details}
    usage = CONVERSE.read_usage({"metadata": {"usage": stated, "serviceTier": {"type": "flex"}}})
    assert (usage.prompt, usage.cached, usage.written, usage.written_long, usage.tier) == (431, 400, 30, 20, "flex")


def test_a_body_without_a_path_is_recognised():
    messages = conversation().step("Done.").body()["messages"]
    assert detect_adapter({"messages": messages}) is CONVERSE
    assert detect_adapter({"model": "m", "messages": messages[:1]}) is CHAT
    assert detect_adapter(Conversation("messages").user("Hi.").body()) is MESSAGES
    assert len(history_of({"messages": messages}, "converse")) == 3


@pytest.mark.parametrize(
    ("model", "window"),
    [
        ("amazon.nova-pro-v1:0", 300_000),
        ("apac.amazon.nova-micro-v1:0", 128_000),
        ("arn:aws:bedrock:us-east-1::foundation-model/meta.llama3-3-70b-instruct-v1:0", 128_000),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-3-7-sonnet-20250219-v1:0", 200_000),
        ("us-gov.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000),
        ("arn:aws:bedrock:eu-west-1:1:application-inference-profile/x1", None),
        ("llama3.3:70b", None),
    ],
)
def test_bedrocks_ids_have_a_window_and_a_price(model, window):
    assert lookup_window(model) == (window and (window, None))
    assert bool(PriceList().lookup(model).dollars) == bool(window)
