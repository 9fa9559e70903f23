"""Fetches the listed recordings from a server on loopback, which has a small file of each format at GitHub's paths."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from scoring import fetch
from scoring.loading import load_recording
from scoring.messages import full_text
from scoring.terminal import ExitStatus
from tests.scoring.logs import claude_entries, step, usage_of

pytestmark = pytest.mark.usefixtures("vocabulary")

TASK = {"role": "user", "content": "Count the files."}
REPLY = {"role": "assistant", "content": "Three."}
TOOL_LOOP = [TASK, *step(0, "run", {"command": "ls"}, "a b c"), REPLY]
TEXT_LOOP = [TASK, {"role": "assistant", "content": "ls"}, {"role": "user", "content": "a b c"}, REPLY]


def rollouts(first_reply):
    output = [
        *first_reply,
        {"type": "function_call", "call_id": "c", "name": "run", "arguments": '{"command": "ls"}'},
        {"type": "function_call_output", "call_id": "c", "output": "a b c"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Three."}]},
    ]
    return [{"responses_create_params": {"input": [TASK]}, "response": {"output": output}}] * 5


def published_lines(recording):
    """The JSON values of a file in a recording's format, each holding the same short conversation."""
    langgraph = [
        {"type": "human", "content": TASK["content"]},
        {"type": "ai", "content": "", "tool_calls": [{"id": "c", "name": "run", "args": {"command": "ls"}}]},
        {"type": "tool", "content": "a b c", "tool_call_id": "c"},
        {"type": "ai", "content": "Three."},
    ]
    calls = [{"id": "c", "name": "run", "arguments": {"command": "ls"}}]
    simulation = [
        TASK,
        {"role": "user", "content": None, "tool_calls": calls},
        {"role": "tool", "id": "c", "content": "The customer's own.", "requestor": "user"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "id": "c", "content": "a b c", "requestor": "assistant"},
        REPLY,
    ]
    simulations = [{"id": "other", "messages": []}, {"id": recording.entry, "messages": simulation}]
    return {
        "log": claude_entries(TOOL_LOOP, usage_of(TOOL_LOOP)),
        "mini-swe-agent": [{"messages": [*TEXT_LOOP, {"role": "user", "content": "The patch."}]}],
        "swe-agent": [{"history": TEXT_LOOP}],
        "roo-code": [[TASK, REPLY | {"isSummary": True}, *TEXT_LOOP[1:]]],
        "nemo-gym": rollouts([]),
        "nemo-gym-text": rollouts([{"role": "assistant", "content": [{"type": "output_text", "text": "ls"}]}]),
        "langgraph": [{"values": {"messages": langgraph}}],
        "tau2-bench": [{"info": {"environment_info": {"policy": "Be kind."}}, "simulations": simulations}],
    }[recording.format]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def published(tmp_path):
    """The served file of each recording, by name."""
    paths = {}
    for recordings in fetch.read_listing().values():
        for recording in recordings:
            path = tmp_path / "served" / recording.repository / recording.commit / recording.path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(map(json.dumps, published_lines(recording))))
            paths[recording.name] = path
    return paths


@pytest.fixture
def run_fetch(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path / "served")) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        options = ["--base-url", f"http://127.0.0.1:{server.server_port}", "--into", str(tmp_path / "recordings")]
        yield lambda *sets: fetch.main([*sets, *options])
        server.shutdown()
        thread.join()


def test_every_listed_recording_is_fetched_in_a_form_that_can_be_scored(tmp_path, published, run_fetch):
    assert run_fetch() is ExitStatus.OK
    recordings = [load_recording(path) for path in tmp_path.glob("recordings/*/*")]
    assert {recording.name for recording in recordings} == set(published)
    for recording in recordings:
        texts = [full_text(message).strip() for message in recording.messages if message["role"] != "system"]
        assert texts == ["Count the files.", "ls", "a b c", "Done."], recording.name


def test_a_missing_or_changed_file_is_named_and_only_that_is_fetched_again(published, run_fetch, capsys):
    original = published["tau2-telecom"].read_text()
    published["tau2-telecom"].write_text("{}")
    log = published["pi-refactor"].read_text()
    published["pi-refactor"].unlink()
    assert run_fetch("transcripts") is ExitStatus.FAILED
    output = capsys.readouterr()
    assert "12 of 14" in output.out
    assert "returned 404" in output.err and "not in the tau2-bench format" in output.err

    published["tau2-telecom"].write_text(original)
    published["pi-refactor"].write_text(log)
    published["pi-large-session"].unlink()
    assert run_fetch("transcripts") is ExitStatus.OK
