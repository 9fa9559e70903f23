"""A handoff states nothing that the history does not show, whatever the tool or the harness's wording."""

import json

import pytest

from onward.handoff.referred import referred
from onward.handoff.snapshot import snapshot
from tests.handoff.test_working_set import LINES, READ, TEXT, body, edit, quoted, shell, talk
from tests.support.desk import transcript_of
from tests.support.reply import Call

DIFF = f"<<'E'\n--- a/a.py\n+++ b/a.py\n@@ -5 +5 @@\n-{LINES[4]}\n+fixed = True\nE"


def shot(*steps):
    return snapshot(transcript_of(talk(*steps).body()), 0, 2000)


@pytest.mark.parametrize(
    "verdict",
    [
        "File has been modified since read, either by the user or by a linter.",
        "oldString not found in content",
        "Found 2 matches of the string to replace, but replace_all is false.",
        '{"success": false}',
        "Tool execution aborted",
        "[Request interrupted by user for tool use]",
        "编辑失败：未找到要替换的文本",
    ],
)
def test_an_edit_that_was_turned_down_in_any_words_is_an_open_error(verdict):
    steps = READ, edit(LINES[4], "fixed = True", verdict)
    assert "fixed = True" not in quoted(*steps)
    assert "`Edit /r/a.py` (@5)" in shot(*steps)


@pytest.mark.parametrize(
    "verdict",
    [
        "The file /r/error/not-found.py has been updated. You cannot undo this.",
        "Edit applied successfully.\n\nLSP errors: x is not defined",
        '{"path":"error.py","operation":"modified","notice":"You do not need to re-read the file."}',
    ],
)
def test_a_negative_word_after_the_verdict_or_in_a_path_is_no_failure(verdict):
    assert "fixed = True" in body(READ, edit(LINES[4], "fixed = True", verdict))


@pytest.mark.parametrize(
    "step",
    [
        shell("cat -A /r/a.py", TEXT.replace("\n", "$\n")),
        shell("cat /r/a.py | sed -n 's/rate/cost/p'", TEXT.replace("rate", "cost")),
        shell("cat /r/a.py $OTHER", f"{TEXT}\nanother_file = 1"),
    ],
    ids=range(3),
)
def test_what_neither_changed_a_file_nor_showed_it_leaves_it_as_last_read(step):
    assert quoted(READ, step) == quoted(READ)


@pytest.mark.parametrize(
    "step",
    [
        (Call("edit_lines", {"path": "/r/a.py", "start_line": 2, "end_line": 3, "content": "a_part = 1"}), "ok"),
        (Call("append_file", {"path": "/r/a.py", "content": "a_part = 1"}), "ok"),
        (Call("delete_file", {"target_file": "/r/a.py"}), "ok"),
        edit(LINES[4], "fixed = True", "Success. User modified the `new_string` content to be: other"),
        shell("rm -r /r"),
        shell("mv /r/a.py /r/lib"),
        shell("bash -c 'echo > /r/a.py'"),
        shell("test -f /r/a.py || cat > /r/a.py <<'E'\na_default = 1\nE"),
        shell(f"git apply -R {DIFF}"),
        shell("cd /no && cat > /r/a.py <<'E' && make\nx\nE", "Exit code 1\ncd: no such file or directory: /no"),
        (Call("edit_file", {"path": "/r/a.py", "edits": [{"oldText": LINES[4], "newText": "x"}], "dryRun": True}), ""),
        (Call("mcp__files__move_file", {"source": "/r/a.py", "destination": "/r/b.py"}), "ok"),
        (READ[0], "File content (31000 tokens) exceeds maximum allowed tokens (25000)."),
    ],
    ids=range(13),
)
def test_a_file_whose_text_can_no_longer_be_known_is_not_quoted(step):
    assert "not shown" in quoted(READ, step) and not body(READ, step)


@pytest.mark.parametrize(
    "command",
    [
        "sed -i s/rate/cost/ /r/*.py",
        "grep -rl rate . | xargs sed -i s/rate/cost/",
        "find . -type f -exec sed -i s/rate/cost/ {} +",
        "patch -p1 < change.diff",
        "git -C /r reset --hard",
        "cat > b.py <<'E'\nx=1\nE\nruff format .",
    ],
)
def test_a_change_to_files_that_it_does_not_name_casts_doubt(command):
    assert "/r/a.py (last read at @3; may have changed since" in quoted(READ, shell(command))


@pytest.mark.parametrize(
    "output",
    [
        f"Command: cat /r/a.py\nDirectory: (root)\nOutput: {TEXT}\nError: (none)\nExit Code: 0\nSignal: (none)",
        json.dumps({"output": TEXT, "metadata": {"exit_code": 0}}),
    ],
    ids=["gemini", "codex"],
)
def test_a_harness_s_wrapping_is_no_part_of_the_file(output):
    assert body(shell("cat /r/a.py", output)) == LINES


def test_a_line_whose_indentation_the_harness_has_trimmed_is_not_quoted():
    output = "def pay(self):\n        return charge(self)\n[The command completed with exit code 0.]"
    assert body(shell("sed -n 5,6p /r/a.py", output))[1:-1] == ["        return charge(self)"]


def test_a_read_of_some_lines_is_not_the_whole_file():
    assert body(READ, (Call("read_file", {"path": "/r/a.py", "startLine": 3}), "\n".join(LINES[2:5]))) == LINES


def test_text_that_a_later_read_contradicts_is_dropped():
    text = quoted(READ, (Call("Read", {"file_path": "/r/a.py", "offset": 2}), "2\tanother_line(1)\n3\tanother_line(2)"))
    assert "another_line(1)" in text and LINES[1] not in text


@pytest.mark.parametrize(
    "again",
    [
        shell("pytest", "Command timed out after 2m"),
        shell("pytest || true", "1 failed\nExit code 0"),
        shell("pytest; git status", "1 failed\nExit code 0"),
    ],
)
def test_a_failure_stays_open_until_a_run_is_seen_to_succeed(again):
    assert "- `pytest` (@" in shot(shell("pytest", "Exit code 1"), again)


def test_a_background_job_that_failed_is_an_open_error():
    start = Call("Bash", {"command": "npm start", "run_in_background": True}), "Running in background with ID: b1"
    poll = Call("TaskOutput", {"task_id": "b1"}), "<status>failed</status>\nError: port in use"
    assert "`npm start` (@5): Error: port in use" in shot(start, poll)


@pytest.mark.parametrize("output", ["Tool execution aborted", "API Error: 529", '{"id": "w1", "status": "queued"}'])
def test_a_sub_agent_that_gave_no_report_has_not_finished(output):
    text = shot((Call("Task", {"description": "Audit"}), output))
    assert "- Audit (" in text and "finished" not in text


@pytest.mark.parametrize(("verdict", "is_accepted"), [("Plan approved.", True), ("Plan was not approved.", False)])
def test_a_plan_is_called_accepted_only_if_it_was(verdict, is_accepted):
    plan = Call("ExitPlanMode", {"plan": "1. Drop the old table.\n2. Build it anew."})
    [text] = referred(transcript_of(talk((plan, verdict)).body()), 3, 500).values()
    assert "Drop the old table" in text
    assert ("accepted" in text) == is_accepted


@pytest.mark.parametrize(
    "plan",
    [
        "一、改名账本表\n二、保留旧视图",
        "A) Rename\nB) Keep",
        "| 1 | Rename |\n| 2 | Keep |",
        "## Plan\n- Rename\n- Keep",
    ],
)
def test_a_list_in_any_style_outlasts_a_short_question_about_it(plan):
    conversation = talk().assistant(plan).user("why?").assistant("It is safer.").user("do the second")
    assert plan in "".join(referred(transcript_of(conversation.body()), 5, 500).values())
