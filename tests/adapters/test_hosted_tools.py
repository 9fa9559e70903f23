"""Hosted tools, documents and reasoning summaries are read like any other content, and are never edited."""

import base64
import json
import lzma
from pathlib import Path

import pytest

from onward.analysis.tools.call_lines import build_call_line
from onward.analysis.tools.exchanges import list_exchanges
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint, Trigger
from onward.compaction.context import ViewBudget
from onward.compaction.pruning.images import EVICTED_IMAGE_NOTICE
from onward.inspector.passages import iter_view_passages
from onward.inspector.past_views import PastRequest
from onward.store.models import decode_record
from onward.summary.transcript import split_transcript
from tests.support.hosted import DOCUMENTS, ENCRYPTED, FACT, FILE_DATA, HOSTED, REASONING_SUMMARIES, body_with, opening
from tests.support.planner import OfflinePlanner, analysis_of, history_of, request_of, user
from tests.support.samples import prose

SHAPES = [
    *(pytest.param(api, {"reply": blocks}, id=f"{api}-{name}") for (api, name), blocks in HOSTED.items()),
    *(pytest.param(api, {"reply": blocks}, id=f"{api}-{name}") for (api, name), blocks in REASONING_SUMMARIES.items()),
    *(pytest.param(api, {"attached": blocks}, id=f"{api}-{name}") for (api, name), blocks in DOCUMENTS.items()),
]
# Checkpoints and views that commit fb92645 made, when it still read all these blocks as opaque.
RECORDED = json.loads(lzma.decompress(Path(__file__).with_name("opaque_checkpoints.json.xz").read_bytes()))


def summariser_input(body, api):
    context = OfflinePlanner(api=api).context(body)
    return "\n".join(split_transcript(context, 0, len(context.history), 20_000))


def with_text(shape, text):
    """Return a shape that holds `text` in the place of the fact."""
    encoded = json.dumps(shape).replace(FACT, json.dumps(text)[1:-1])
    return json.loads(encoded.replace(FILE_DATA, base64.b64encode(text.encode()).decode()))


def call_lines(body, api):
    return [build_call_line(exchange).text for exchange in list_exchanges(analysis_of(body, api))]


@pytest.mark.parametrize(("api", "shape"), SHAPES)
def test_the_content_reaches_the_handoff_the_summariser_and_the_inspector(api, shape):
    body = body_with(opening(api).work(10, say=5, result=600), **shape)
    planner = OfflinePlanner(4000, api)
    planner.view(body, forced_trigger=Trigger.MANUAL)
    passages = iter_view_passages(PastRequest(planner.request.history, "", ()), EMPTY_CHECKPOINT)
    shown = "\n".join(passage["text"] for passage in passages)
    for text in (planner.checkpoint.handoff.text, summariser_input(body, api), shown):
        assert FACT in text
        assert ENCRYPTED not in text
        assert "they are not text" not in text


@pytest.mark.parametrize(("api", "shape"), [shape for shape in SHAPES if "image_generation" not in shape.id])
def test_a_question_recalls_the_content_and_never_as_the_assistants_words(api, shape):
    buried = with_text(shape, f"{prose(1500, 1)}\n{FACT}.\n{prose(1500, 2)}")
    conversation = opening(api).work(14)
    planner = OfflinePlanner(6000, api)
    assert FACT not in json.dumps(planner.view(body_with(conversation, **buried)))
    planner.view(body_with(conversation.assistant("Ported.").user("What was the attic booking?"), **buried))
    recalled = "".join(edit.appended for edit in planner.checkpoint.edits.values())
    assert FACT in recalled
    assert "you:" not in recalled


@pytest.mark.parametrize(("api", "tool"), HOSTED)
def test_a_hosted_call_is_an_exchange_that_needs_no_answer(api, tool):
    body = body_with(opening(api), HOSTED[api, tool])
    [line] = call_lines(body, api)
    assert line.startswith(tool)
    assert not history_of(body, api).unpaired_steps


@pytest.mark.parametrize(("api", "tool"), HOSTED)
def test_neither_a_prune_nor_a_clip_edits_a_hosted_block(api, tool):
    blocks = with_text(HOSTED[api, tool], prose(1500, tool))
    planner = OfflinePlanner(11_000, api)
    view = planner.view(body_with(opening(api).work(8, say=5, result=900), blocks))
    assert planner.actions == ("prune",)
    assert json.dumps(blocks)[1:-1] in json.dumps(view)

    unanswered = opening(api).fork(2)
    planner = OfflinePlanner(1000, api)
    planner.view(body_with(unanswered, blocks))
    history = planner.request.history
    edited = [(index, part) for index, edit in planner.checkpoint.edits.items() for part in edit.parts]
    assert not any(history.part_at(position).is_hosted for position in edited)


def test_a_result_in_a_later_reply_is_paired_with_its_call():
    call, result = HOSTED["messages", "code_execution"]
    own_call = {"type": "tool_use", "id": "own", "name": "rates", "input": {}}
    messages = [
        user("Go."),
        {"role": "assistant", "content": [call, own_call]},
        user([{"type": "tool_result", "tool_use_id": "own", "content": "90 a night"}]),
        {"role": "assistant", "content": [result]},
    ]
    assert call_lines(messages, "messages") == ["rates -> 90 a night", f"code_execution query=rooms -> {FACT}"]


@pytest.mark.parametrize(
    ("api", "blocks", "ending"),
    [
        ("responses", [{"type": "mcp_call", "name": "book", "arguments": "{}", "error": "Full"}], "error: Full"),
        ("responses", [{"type": "web_search_call", "status": "failed", "action": {"query": "inn"}}], "failed"),
        (
            "messages",
            [{"type": "web_fetch_tool_result", "tool_use_id": "x", "content": {"type": "a_error", "error_code": "no"}}],
            "error_code: no",
        ),
        ("gemini", [{"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "KeyError"}}], "KeyError"),
    ],
)
def test_a_failure_is_reported_as_one(api, blocks, ending):
    [line] = call_lines(body_with(opening(api), blocks), api)
    assert line.endswith(f"-> error: {ending}")


def test_the_providers_shell_is_not_taken_for_the_agents_own():
    call, result = HOSTED["messages", "bash_code_execution"]
    blocks = [call | {"input": {"command": "cat billing.py; onward-recall rooms"}}, result]
    body = body_with(opening("messages").fork(2), blocks)
    [exchange] = list_exchanges(analysis_of(body, "messages"))
    assert not exchange.command
    assert OfflinePlanner(api="messages").view(body) == body


@pytest.mark.parametrize(
    ("api", "block", "label"),
    [
        ("chat", {"type": "input_audio", "input_audio": {"data": "UklG", "format": "wav"}}, "[audio]"),
        (
            "chat",
            {"type": "video_url", "video_url": {"url": "https://a.example/tour.mp4?key=k"}},
            "[video: tour.mp4]",
        ),
        ("chat", {"type": "file", "file": {"filename": "lease.pdf", "file_id": "file-1"}}, "[PDF: lease.pdf]"),
        ("responses", {"type": "input_file", "file_data": "data:application/pdf;base64,JVBERi0x"}, "[PDF]"),
        ("responses", {"type": "input_file", "file_id": "file-1"}, "[file]"),
        ("messages", {"type": "document", "title": "Lease", "source": {"type": "url", "url": "x"}}, "[PDF: Lease]"),
        ("gemini", {"fileData": {"mimeType": "video/mp4", "fileUri": "gs://b/tour.mp4"}}, "[video: tour.mp4]"),
        ("gemini", {"inlineData": {"mimeType": "audio/ogg", "data": "T2dn", "displayName": "memo"}}, "[audio: memo]"),
    ],
)
def test_an_attachment_without_text_is_named_wherever_it_is_not_shown(api, block, label):
    body = body_with(opening(api).work(10), attached=[block])
    assert label in summariser_input(body, api)
    compacted = OfflinePlanner(4000, api)
    compacted.view(body)
    assert label in compacted.checkpoint.handoff.text
    evicted = OfflinePlanner(ViewBudget(90_000, 90_000, max_images=0), api).view(body)
    assert f"{label} {EVICTED_IMAGE_NOTICE}" in json.dumps(evicted)


@pytest.mark.parametrize("recorded", RECORDED, ids=lambda recorded: f"{recorded['api']}-{recorded['name']}")
def test_a_checkpoint_of_an_earlier_release_matches_and_renders_as_it_did(recorded):
    request = request_of(recorded["body"], recorded["api"])
    history = request.history
    checkpoint = decode_record(recorded["checkpoint"], Checkpoint)
    assert checkpoint.changes_messages
    assert history.begins_with(checkpoint.length, checkpoint.link)
    assert history.begins_with(len(history), bytes.fromhex(recorded["masked_hash"]))
    assert request.build_body(request.render_view(checkpoint), {}).decode() == recorded["view"]
    assert list(history.size_between(0, len(history))) == recorded["size"]
