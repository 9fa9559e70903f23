import gzip
import json

import pytest

from scoring.errors import ScoringError
from scoring.loading import load_recording
from scoring.messages import content_text
from tests.scoring.logs import claude_entries, codex_entries, step, tool_loop, usage_of, write

pytestmark = pytest.mark.usefixtures("vocabulary")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def user_texts(recording):
    return [content_text(recording.messages[index]) for index in recording.user_indices]


@pytest.mark.parametrize(
    ("entries", "options", "expected"),
    [
        (claude_entries, {}, ("messages", 200_000, 300)),
        (claude_entries, {"model": "claude-opus-4-7", "has_long_cache": True}, ("messages", 1_000_000, 3600)),
        (codex_entries, {}, ("responses", 272_000, 1800)),
    ],
)
def test_a_log_gives_back_its_conversation_and_what_its_usage_implies(tmp_path, entries, options, expected):
    messages = tool_loop()
    calls = usage_of(messages, skew=1.4, unlogged_tokens=9000)
    recording = load_recording(write(tmp_path / "log.jsonl", entries(messages, calls, **options)))
    timeline = recording.timeline
    assert list(map(content_text, recording.messages)) == list(map(content_text, messages))
    assert (timeline.api, timeline.window, timeline.cache_seconds) == expected
    assert timeline.calls == calls
    assert timeline.skew == pytest.approx(1.4, abs=0.02)
    assert timeline.unlogged_tokens == pytest.approx(9000, abs=150)


def test_a_window_that_the_session_outgrew_is_not_assumed(tmp_path):
    messages = tool_loop(reads=1)
    calls = usage_of(messages, unlogged_tokens=300_000)
    known = write(tmp_path / "known.jsonl", claude_entries(messages, calls, "claude-opus-4-6"))
    unknown = write(tmp_path / "unknown.jsonl", claude_entries(messages, calls, "house-model"))
    assert load_recording(known).timeline.window == 1_000_000
    assert load_recording(unknown, session_window=400_000).timeline.window == 400_000
    with pytest.raises(ScoringError, match="house-model is not known; give --session-window"):
        load_recording(unknown)


def test_only_what_a_person_wrote_counts_as_the_users(tmp_path):
    messages = [
        user("<ide_opened_file>a.py</ide_opened_file>"),
        user("<div> is unclosed \ud83d"),
        assistant("Where?"),
        user("[Request interrupted by user]"),
        user("<system-reminder>Be brief.</system-reminder>"),
        user("<system-reminder>Be brief.</system-reminder>In the footer."),
        assistant("Fixed."),
    ]
    recording = load_recording(write(tmp_path / "log.jsonl", claude_entries(messages, usage_of(messages))))
    assert user_texts(recording) == ["<div> is unclosed ?", messages[5]["content"]]


def test_a_rewind_a_compaction_and_an_unanswered_tool_call_leave_one_valid_conversation(tmp_path):
    before = [user("First."), step(0, "Read", {}, "")[0], user("Stop."), assistant("Yes."), user("Go."), assistant("A")]
    rewound = [user("Oops."), assistant("B")]
    summary = user("This session is being continued from a previous conversation.")
    after = [summary, user("Next."), *step(1, "Read", {}, "text"), assistant("C")]
    entries = claude_entries(before, usage_of(before))
    branch = claude_entries(rewound, usage_of(rewound), prefix="rewound")
    branch[0]["parentUuid"] = entries[0]["uuid"]
    later = claude_entries(after, usage_of(after), prefix="later")
    later[0]["isCompactSummary"] = True
    recording = load_recording(write(tmp_path / "log.jsonl", entries + branch + later))
    texts = list(map(content_text, recording.messages))
    assert texts == ["First.", "Stop.", "Yes.", "Go.", "Next.", "", "text", "Done."]
    assert [call.index for call in recording.timeline.calls] == [2]  # The timed replay ends at the compaction.


def test_a_tool_that_takes_free_text_gets_json_arguments(tmp_path):
    messages = tool_loop(reads=0)
    entries = codex_entries(messages, usage_of(messages))
    for entry in entries:
        if entry["payload"].get("type") == "function_call":
            entry["payload"] = {"type": "custom_tool_call", "call_id": "call_0", "name": "patch", "input": "*** Begin"}
        elif entry["payload"].get("type") == "function_call_output":
            entry["payload"]["type"] = "custom_tool_call_output"
    (call,) = load_recording(write(tmp_path / "log.jsonl", entries)).messages[1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"input": "*** Begin"}


def test_a_converted_recording_is_taken_as_it_is(tmp_path):
    path = tmp_path / "chat.json.gz"
    messages = [user("Output."), user("Hello."), assistant("Hi.")]
    path.write_bytes(gzip.compress(json.dumps({"messages": messages, "real_user_indices": [1, 9]}).encode()))
    recording = load_recording(path)
    assert (recording.name, recording.messages, recording.user_indices) == ("chat", messages, [1])
    assert recording.timeline is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "it is empty"),
        ("plain words", "not valid JSON"),
        ('{"type": "summary"}', "no call to a model"),
        ('{"messages": 1, "real_user_indices": []}', "Expected `array`"),
        ('{"messages": [{"content": 1}], "real_user_indices": [0]}', "message 1 is not in"),
        ('{"messages": [{"role": "user"}], "real_user_indices": [0]}', "no reply"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    path = tmp_path / "bad.jsonl"
    if content is not None:
        path.write_text(content)
    with pytest.raises(ScoringError, match=f"bad.jsonl: .*{cause}"):
        load_recording(path)
