"""Histories made from every item and block type in the SDKs, each of which must give valid views.

An episode is a valid use of some types. A type that the SDKs gain fails here by name, until someone has decided how
Onward reads it and has given it an episode. `_faults` checks the providers' rules without Onward's own code.
"""

import collections.abc
import itertools
import json
import random
import types
import typing

import pytest
import typing_extensions
from anthropic.types import ContentBlockParam
from anthropic.types.beta import BetaContentBlockParam, beta_tool_result_block_param
from openai.types.beta.beta_response_input_item_param import BetaResponseInputItemParam
from openai.types.chat import ChatCompletionContentPartParam, ChatCompletionMessageToolCallUnionParam
from openai.types.responses import ResponseInputItemParam

from onward.compaction.checkpoint import Trigger
from onward.compaction.planner import compact_everything
from tests.support.planner import OfflinePlanner
from tests.support.samples import prose

IMAGE = "data:image/png;base64," + "QUJD" * 50


def declared(*unions):
    """Each type's name, with its required fields."""
    found = {}
    for member in filter(typing_extensions.is_typeddict, (each for union in unions for each in typing.get_args(union))):
        hints = typing_extensions.get_type_hints(member)
        found[example(hints["type"])] = example(member)
    return found


def example(kind):
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        return {name: example(hint) for name, hint in hints.items() if "Required[" in str(hint)[:30]}
    if origin is typing.Literal:
        return arguments[0]
    if origin in (typing.Union, types.UnionType, typing.Required, typing.Annotated):
        return example(arguments[0])
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return []
    return {str: "x", int: 1, float: 1.0, bool: True}.get(kind, {})


TYPES = {
    "responses": declared(ResponseInputItemParam, BetaResponseInputItemParam),
    "messages": declared(ContentBlockParam, BetaContentBlockParam, beta_tool_result_block_param.Content),
    "chat": declared(ChatCompletionContentPartParam, ChatCompletionMessageToolCallUnionParam),
}
PAIRED = ["function_call", "custom_tool_call", "apply_patch_call", "multi_agent_call", "clock_call", "program"]
PAIRED += ["video_metadata_call", "video_read_call"]
LONE = ["file_search_call", "web_search_call", "image_generation_call", "code_interpreter_call", "mcp_list_tools"]
LONE += ["reasoning_deadline", "current_time_reminder", "additional_tools", "compaction"]
SERVER_RESULTS = [name for name in TYPES["messages"] if name.endswith("_tool_result")]
STATE = {"tool_search_output", "configuration_update", "mcp_list_tools", "additional_tools", "tool_addition"}
STATE |= {"tool_removal", "tool_reference", "mcp_tool_listing", "encrypted_content"}


def responses_episodes(n, text):
    """Each is a list of steps. Other steps may come between them."""

    def item(kind, **fields):
        own = TYPES["responses"][kind] | {"type": kind}
        return own | {name: f"{name}_{n}" for name in ("id", "call_id") if name in own} | fields

    def said(role):
        return {"type": "message", "role": role, "content": text}

    call = item("function_call")
    output = item("function_call_output", call_id=f"call_id_{n}", output=text)
    reasoning = item("reasoning", encrypted_content="gAAA")
    approval = {"approval_request_id": f"id_{n}"}
    ran = [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    inner = {"call_id": f"inner_{n}", "caller": {"type": "program", "caller_id": f"call_id_{n}"}}
    task = [{"type": "input_text", "text": "Task:"}, {"type": "encrypted_content", "encrypted_content": "gAAA"}]
    found = {"call_id": f"call_id_{n}", "execution": "client"}
    for kind in PAIRED:
        yield [[item(kind), item(f"{kind}_output", call_id=f"call_id_{n}")]]
    for kind in LONE:
        yield [[item(kind), call, output]]
    yield [[reasoning, call, output, output, said("developer")]]
    yield [
        [reasoning, call | {"async": True}, said("assistant"), said("user")],
        [said("assistant"), output],
        [said("assistant"), output],
    ]
    yield [[item("item_reference"), output]]
    yield [[item("item_reference"), said("user")], [said("assistant"), output]]
    yield [[item("shell_call"), item("shell_call_output", output=ran)]]
    yield [[item("local_shell_call"), item("local_shell_call_output", id=f"call_id_{n}", output=text)]]
    yield [
        [
            item("computer_call"),
            item("computer_call_output", output={"type": "computer_screenshot", "image_url": IMAGE}),
        ]
    ]
    yield [[item("tool_search_call", **found), item("tool_search_output", tools=[{"name": f"t{n % 3}"}], **found)]]
    yield [[item("configuration_update", reasoning={"effort": "high"}), said("user")]]
    yield [[said("assistant"), item("agent_message", author="/root", recipient="/root/kid", content=task)]]
    yield [[item("program"), call | inner, output | inner], [item("program_output"), said("assistant"), said("user")]]
    yield [
        [item("mcp_approval_request"), item("mcp_approval_response", **approval)],
        [item("mcp_call", id=f"mcp_{n}", **approval), said("user")],
    ]


def messages_episodes(n, text):
    def block(kind, **fields):
        own = TYPES["messages"][kind] | {"type": kind}
        return own | {name: f"server_{n}" for name in ("id", "tool_use_id") if name in own} | fields

    numbers = itertools.count()

    def step(*said, result=text, answers=(), asks=(), **fields):
        name = f"use_{n}_{next(numbers)}"
        user = [block("tool_result", tool_use_id=name, content=result, **fields), *answers, *asks]
        return [
            {"role": "assistant", "content": [*said, block("tool_use", id=name)]},
            {"role": "user", "content": user},
        ]

    words = block("text", text=text)
    tool = {"type": "tool_reference", "name": f"t{n % 3}"}
    document = block("document", source={"type": "text", "media_type": "text/plain", "data": text})
    attached = [document, block("search_result", content=[words]), block("image", source={"type": "url", "url": "u"})]
    for kind in SERVER_RESULTS:
        use = block("mcp_tool_use" if kind == "mcp_tool_result" else "server_tool_use")
        yield [step(use, block(kind), words)]
        yield [step(words, use) + step(block(kind), words)]
    for content in [*attached, block("tool_reference", tool_name=f"t{n % 3}"), block("browser_state")]:
        yield [step(words, result=[content])]
    for kind in ("thinking", "redacted_thinking", "mcp_tool_listing", "fallback"):
        yield [step(block(kind), words)]
    yield [step(words, asks=[words, *attached, block("container_upload")])]
    for kind in ("tool_addition", "tool_removal"):
        system = {"role": "system", "content": [words, block(kind, tool=tool)], "output_config": {"effort": "max"}}
        yield [[*step(words), system]]
    yield [[*step(words), {"role": "system", "content": text, "output_config": {"effort": "low"}}]]
    running = step(words, status="running")
    more = running[1]["content"][0]
    yield [running, step(words, answers=[more]), step(words, answers=[more | {"status": "completed"}])]


def chat_episodes(n, text):
    calls = {"function": {"name": "read", "arguments": "{}"}, "custom": {"name": "patch", "input": "@@"}}
    for kind, call in calls.items():
        asked = {"role": "assistant", "content": text, "tool_calls": [{"id": f"c{n}", "type": kind, kind: call}]}
        yield [[asked, {"role": "tool", "tool_call_id": f"c{n}", "content": text}]]
    for kind in ("text", "image_url", "input_audio", "file"):
        yield [[{"role": "assistant", "content": text}, {"role": "user", "content": [TYPES["chat"][kind]]}]]


EPISODES = {"responses": responses_episodes, "messages": messages_episodes, "chat": chat_episodes}
ENDINGS = {"compaction_trigger", "compaction"}  # one ends a request and the other a history, so each has its own test


def objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from objects(each)


def kinds(value):
    return {each.get("type") for each in objects(value) if isinstance(each.get("type"), str)}


@pytest.mark.parametrize("api", TYPES)
def test_every_type_in_the_sdks_is_known(api):
    assert TYPES[api].keys() - kinds(list(EPISODES[api](0, "x"))) - ENDINGS == set()


def steps_of(api, seed):
    """Every episode once, shuffled, and with the later steps of each put off for a while."""
    chance = random.Random(seed)
    count = len(list(EPISODES[api](0, "x")))
    timed = []
    for n, which in enumerate(chance.sample(range(count), count) * (1 + 20 // count)):
        episode = list(EPISODES[api](n, prose(chance.choice([20, 300, 900]), n)))[which]
        delays = itertools.accumulate([0, *(chance.choice([0.1, 2.5, 12.5]) for _ in episode[1:])])
        timed += [(n + delay, step) for delay, step in zip(delays, episode, strict=True)]
    return [step for _, step in sorted(timed, key=lambda each: each[0])]


def _responses_faults(items):
    stored = {item["id"].replace("id_", "call_id_") for item in items if item.get("type") == "item_reference"}
    given = set(stored)
    answered = set()
    for item, after in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        needs = [item.get("approval_request_id"), item.get("caller", {}).get("caller_id")]
        if kind.endswith("_output"):
            needs.append(item.get("call_id") or item["id"])
            answered.add(needs[-1])
        else:
            given |= {item.get("call_id"), item.get("id")}
        yield from (f"{kind} lacks {need}" for need in needs if need and need not in given)
        if kind == "reasoning" and after.get("type") != "function_call":
            yield "reasoning lost its item"
        if kind == "computer_call_output" and item["output"].get("type") != "computer_screenshot":
            yield "no screenshot"
    for item in items:
        if item.get("type", "").endswith("_call") and "call_id" in item and not item.get("async"):
            yield from [f"{item['call_id']} is unanswered"] * (item["call_id"] not in answered)


def _messages_faults(messages):
    roles = "".join(message["role"][0] for message in messages)
    if roles[0] != "u" or roles[-1] == "a" or any(pair in roles for pair in ("uu", "aa", "su", "as")):
        yield f"roles {roles}"
    waiting = set()
    running = set()
    begun = set()
    for message in messages:
        blocks = [{"type": "text"}] if isinstance(message["content"], str) else message["content"]
        is_result = [block["type"] == "tool_result" for block in blocks]
        yield from ["results are not first"] * (is_result != sorted(is_result, reverse=True))
        yield from ["an empty message"] * (not blocks)
        for block in blocks:
            name = block.get("tool_use_id")
            if block["type"] == "tool_result":
                yield from [f"{name} answers nothing"] * (name not in waiting | running)
                waiting.discard(name)
                (running.add if block.get("status") == "running" else running.discard)(name)
            elif name and name not in begun:
                yield f"{block['type']} lacks its call"
            elif block["type"].endswith("tool_use"):
                yield from [f"{block['id']} is called twice"] * (block["id"] in begun)
                begun.add(block["id"])
        yield from (f"{name} is unanswered" for name in waiting)
        waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}


def _chat_faults(messages):
    for message, after in zip(messages, [*messages[1:], {}], strict=True):
        if [call["id"] for call in message.get("tool_calls", ())] != [*filter(None, [after.get("tool_call_id")])]:
            yield "a pair is parted"


FAULTS = {"responses": _responses_faults, "messages": _messages_faults, "chat": _chat_faults}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("api", TYPES)
def test_each_view_of_a_valid_history_is_valid_and_keeps_its_state(api, seed):
    planner = OfflinePlanner(4000, api, summaries=True)
    key = "input" if api == "responses" else "messages"
    faults = FAULTS[api]
    history = [{"role": "user", "content": [{"type": "text", "text": "Go."}]}]
    folds = set()
    for step in steps_of(api, seed):
        history += step
        assert not list(faults(history))
        forced = Trigger.MANUAL if random.Random(seed + len(history)).random() < 0.15 else None
        view = planner.view({"model": "m", key: history}, forced_trigger=forced)[key]
        bare = compact_everything(planner.context({"model": "m", key: history}))
        assert not planner.request.history.unpaired_steps
        for each in (view, json.loads(planner.request.build_body(planner.request.render_view(bare), {}))[key]):
            assert not list(faults(each))
            assert kinds(history) & STATE <= kinds(each)
            assert "No result was recorded" not in json.dumps(each)
        folds.add(planner.checkpoint.fold)
    assert len(folds) > 2
