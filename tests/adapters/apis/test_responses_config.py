"""After a compaction, the changes to a thread's tools and settings have the effect that they had before."""

import itertools
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onward.compaction.context import SafeMode
from onward.compaction.planner import compact_everything
from tests.support.client import post
from tests.support.planner import OfflinePlanner, user
from tests.support.proxy import COMPACT_NOW, new_conversation
from tests.support.samples import prose

UPDATE = "configuration_update"
DECLARED = {("", "a"): "declared", ("ns", "a"): "declared"}  # by namespace and name, in the request's own `tools`


def update(**tools):
    return {"type": UPDATE, "tools": tools}


def reference(name, namespace=""):
    return {"type": "function", "name": name} | ({"namespace": namespace} if namespace else {})


def definition(name, description="new", namespace=""):
    tool = reference(name) | {"description": description}
    return {"type": "namespace", "name": namespace, "tools": [tool]} if namespace else tool


def configuration(items):
    """Apply the items as a provider would, and return the enabled tools' definitions and the settings."""
    defined = dict(DECLARED)
    enabled = set(defined)
    values = {}

    def selected(tool):
        if tool["type"] == "namespace":
            return {key for key in defined if key[0] == tool["name"]}
        return {(tool.get("namespace", ""), tool["name"])} & defined.keys()

    def define(tool):
        for member in tool.get("tools", [tool]):
            key = (tool["name"] if "tools" in tool else "", member["name"])
            defined[key] = member["description"]
            enabled.add(key)

    for item in items:
        if item.get("type") in ("additional_tools", "tool_search_output"):
            for tool in item["tools"]:
                define(tool)
        elif item.get("type") == UPDATE:
            values |= item.get("reasoning") or {}
            tools = item.get("tools") or {}
            if "replace" in tools:
                enabled.clear()
            for entry in tools.get("add", []) + tools.get("replace", []):
                if "definition" in entry:
                    define(entry["definition"])
                else:
                    enabled |= selected(entry["reference"])
            for tool in tools.get("remove", []):
                enabled -= selected(tool)
    return {key: defined[key] for key in enabled}, values


def compacted_view(items, planner=None):
    body = {"model": "m", "input": [user("Go."), *items, {"role": "assistant", "content": "Done."}, user("More.")]}
    planner = planner or OfflinePlanner(api="responses")
    checkpoint = compact_everything(planner.context(body))
    assert planner.request.is_valid_view(checkpoint)
    return json.loads(planner.request.build_body(planner.request.render_view(checkpoint), {}))["input"]


NAMES = st.sampled_from("abc")
SPACES = st.sampled_from(["", "ns"])
REFERENCES = st.builds(reference, NAMES, SPACES) | st.just({"type": "namespace", "name": "ns"})
DEFINITIONS = st.builds(definition, NAMES, st.sampled_from(["first", "second"]), SPACES)
ENTRIES = st.lists(
    st.fixed_dictionaries({"definition": DEFINITIONS}) | st.fixed_dictionaries({"reference": REFERENCES}), max_size=2
)
REASONING = st.dictionaries(st.sampled_from(["effort", "experimental"]), st.sampled_from(["low", "high"]), min_size=1)
ITEMS = st.one_of(
    st.builds(update, add=ENTRIES),
    st.builds(update, remove=st.lists(REFERENCES, max_size=2)),
    st.builds(update, add=st.just([{"definition": definition("d")}]), remove=st.lists(REFERENCES, max_size=1)),
    st.builds(update, replace=ENTRIES),
    st.fixed_dictionaries({"type": st.just(UPDATE), "reasoning": REASONING, "tools": st.none()}),
    st.fixed_dictionaries(
        {"type": st.just("additional_tools"), "tools": st.lists(DEFINITIONS, min_size=1, max_size=1)}
    ),
)


@settings(deadline=None, max_examples=300)
@given(st.lists(ITEMS, max_size=10))
def test_any_sequence_of_updates_keeps_its_effect(items):
    view = compacted_view(items)
    assert configuration(view) == configuration(items)
    assert not any(first.get("type") == second.get("type") == UPDATE for first, second in itertools.pairwise(view))


def test_a_tool_that_is_found_after_the_tools_were_replaced_stays_enabled():
    search = {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {}}
    found = {"type": "tool_search_output", "call_id": "s", "tools": [definition("b")]}
    assert compacted_view([update(replace=[]), search, found])[:-1] == [update(replace=[]), search, found]


def test_superseded_updates_take_no_tokens():
    toggles = [update(remove=[reference("a")]), update(add=[{"reference": reference("a")}])] * 500
    assert compacted_view(toggles[:-1])[:-1] == toggles[:1]


def test_a_removal_stays_when_the_definitions_beside_it_do_not_fit():
    added = [update(add=[{"definition": definition(f"t{n}", prose(900, n))}]) for n in range(12)]
    enabled, _ = configuration(compacted_view([update(remove=[reference("a")]), *added]))
    assert ("", "a") not in enabled
    assert ("", "t11") in enabled
    assert ("", "t0") not in enabled


def test_a_removal_stays_when_the_provider_has_refused_other_state():
    items = [update(remove=[reference("a")]), {"type": UPDATE, "reasoning": {"effort": "high"}}]
    planner = OfflinePlanner(api="responses")
    stateless = replace(planner.checkpoint, caution=SafeMode.STATELESS)
    planner.options["checkpoint"] = stateless
    assert compacted_view(items, planner)[:-1] == items[:1]


@pytest.mark.parametrize("is_wrapped", [True, False])
async def test_removed_and_added_tools_outlive_compactions(proxy, provider, is_wrapped):
    added = [{"definition": definition(name)} if is_wrapped else definition(name) for name in "bc"]
    changes = [update(remove=[reference("a")]), update(add=added[:1]), update(add=added[1:])]
    conversation = new_conversation(api="responses")
    for _ in range(2):
        body = conversation.work(12).body()
        for number, change in enumerate(changes):
            body["input"].insert(4 * number + 1, change)
        assert "compact" in (await post(proxy.root, "responses", body, COMPACT_NOW)).action
        assert provider.views[-1].messages[0] == update(remove=[reference("a")], add=added)
    assert not provider.faults
