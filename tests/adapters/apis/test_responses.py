"""The Responses API's built-in tools and its closing item."""

import pytest

from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner, user
from tests.support.reply import Call
from tests.support.samples import prose

SHELL = {"type": "shell_call", "call_id": "c", "action": {"commands": ["make test"]}}
LOCAL = {"type": "local_shell_call", "id": "i", "call_id": "c", "action": {"type": "exec", "command": ["make", "test"]}}
PATCH = {"type": "apply_patch_call", "call_id": "c", "operation": {"type": "update_file", "path": "a.py", "diff": "@@"}}
LARGE = f"FIRST {prose(20_000)} LAST"


def ran(stdout, code=0):
    runs = [{"stdout": stdout, "stderr": "", "outcome": {"type": "exit", "exit_code": code}}]
    return {"type": "shell_call_output", "call_id": "c", "output": runs}


@pytest.mark.parametrize(
    ("call", "output"),
    [
        (SHELL, ran(LARGE)),
        (LOCAL, {"type": "local_shell_call_output", "id": "c", "output": LARGE}),
        (LOCAL, {"type": "function_call_output", "call_id": "c", "output": LARGE}),
        (PATCH, {"type": "apply_patch_call_output", "call_id": "c", "status": "completed", "output": LARGE}),
    ],
)
def test_a_built_in_tools_output_is_clipped_in_its_own_shape(call, output):
    planner = OfflinePlanner(api="responses")
    _, kept, clipped = planner.view({"model": "m", "input": [user("Go."), call, output]})["input"]
    text = clipped["output"][0]["stdout"] if call is SHELL else clipped["output"]
    assert (planner.actions, kept, clipped.keys()) == (("clip",), call, output.keys())
    assert text.startswith("FIRST") and "LAST\n[Too long" in text


def test_built_in_tools_reach_the_handoff():
    body = Conversation("responses").user("Go.").work(30).body()
    planner = OfflinePlanner(api="responses")
    patched = {"type": "apply_patch_call_output", "call_id": "c", "status": "completed"}
    body["input"][1:1] = [PATCH, patched, SHELL, ran("2 failed", 1)]
    planner.view(body)
    assert "a.py" in planner.section("snapshot")
    assert "make test -> error: 2 failed" in planner.section("asides")


@pytest.mark.parametrize(("call", "kind"), [(SHELL, list), (LOCAL, str), (PATCH, str)])
def test_an_unanswered_built_in_call_gets_a_stand_in(call, kind):
    body = Conversation("responses").user("Go.").work(30).body()
    body["input"] += [call, user("Stop.")]
    stand_in = OfflinePlanner(api="responses").view(body)["input"][-2]
    assert (stand_in["call_id"], type(stand_in["output"])) == ("c", kind)


def test_a_request_for_the_providers_compaction_ends_a_view_with_no_tail():
    call = Call("write_file", {"path": "big.txt", "content": prose(20_000)})
    body = Conversation("responses").user("Write it.").step("Done.", call=call).body()
    body["input"].append({"type": "compaction_trigger"})
    view = OfflinePlanner(api="responses").view(body)
    assert [item["type"] for item in view["input"]] == ["message", "compaction_trigger"]
