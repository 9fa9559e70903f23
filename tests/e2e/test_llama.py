"""A real llama.cpp server with a 2k window, and an Onward that is told nothing but where it is.

The model has a real tokenizer and chat template but only two layers, so it is quick and cannot write a summary.
This tests the plumbing and the rejection of junk.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.client import send
from tests.support.conversation import Conversation
from tests.support.onward import free_port, until_healthy
from tests.support.provider import SUMMARY_REQUEST
from tests.support.samples import prose
from tests.support.tap import Tap
from tests.support.wire import PATHS, view_text

INSTALLED = Path(__file__).resolve().parents[2] / ".cache" / "llama"
WINDOW = 2048
TURN_TOKENS = 410  # as this model counts, at least
RULE = "Always answer in one short sentence."
# Left alone, the model rambles to its cap, and its junk is refused as cut off before it is judged.
BREVITY = "root ::= .{1,20}"


@pytest.fixture
async def llama(tmp_path):
    """The server, behind a tap that shows what Onward sent it."""
    server = INSTALLED / "server/bin/llama-server"
    model = INSTALLED / "two-layers.gguf"
    if not (server.exists() and model.exists()):
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("run scripts/install-llama first")
    port = free_port()
    log = tmp_path / "llama.log"
    flags = f"--host 127.0.0.1 --port {port} --ctx-size {WINDOW} --parallel 1 --threads 1 --temp 0 --offline"
    command = [server, "--model", model, "--grammar", BREVITY, *flags.split()]
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        await until_healthy(f"http://127.0.0.1:{port}/health", process, log)
        async with Tap(port) as tap:
            yield tap
    finally:
        process.kill()
        process.wait()


def views(llama: Tap) -> list[str]:
    """The text of each call that Onward made for the agent."""
    bodies = [post.body for post in llama.posts() if post.path in PATHS.values()]
    return [view_text(json.loads(body)) for body in bodies if SUMMARY_REQUEST.encode() not in body]


@pytest.mark.parametrize(("api", "windows"), [("chat", 3), ("responses", 1), ("messages", 1)])
async def test_a_conversation_outlasts_the_window(llama, start_onward, api, windows):
    onward = await start_onward(upstream=llama.root + "/v1")
    conversation = Conversation(api, system="You dictate notes.", tools=(), cap=2).user(RULE)
    for turn in range(windows * WINDOW // TURN_TOKENS + 1):
        conversation.assistant(prose(350, turn)).user(f"Give me note {turn + 2}.")
        answer = await send(onward.root, conversation, stream=turn % 2 == 1)
        assert answer.ok, answer.raw

    shown = views(llama)
    assert len(shown) == turn + 1, "a call was retried, so the window was not discovered"
    assert all(RULE in view for view in shown)
    assert conversation.turns[-1].text in shown[-1]

    direct = await send(llama.root, conversation)
    assert direct.status == 400
    assert direct.json["error"]["n_prompt_tokens"] > windows * WINDOW


async def test_the_models_junk_is_not_taken_for_a_summary(llama, start_onward):
    onward = await start_onward(upstream=llama.root + "/v1", env={"ONWARD_SUMMARY_WAIT": "600"})
    conversation = Conversation(system="You dictate notes.", tools=(), cap=2).user(RULE)
    for turn in range(6):
        conversation.assistant(prose(220, turn)).user(f"Give me note {turn + 2}.")
    answer = await send(onward.root, conversation, {"X-Onward-Compact": "now"})

    assert answer.ok
    assert "compact" in answer.action
    assert any(SUMMARY_REQUEST.encode() in post.body and post.answer.ok for post in llama.posts())
    assert "outcome=short" in onward.log
    [view] = views(llama)
    assert RULE in view
    assert "<onward_summary>" not in view
