import json
from dataclasses import replace

import pytest

from onward.agents import MERGED_PROFILE
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.handoff.snapshot import build_snapshot
from onward.compaction.handoff.task_state import gather_task_state
from onward.history.history import History
from onward.history.message import Message, Part, PartKind, Role

BACKGROUND = "Background commands with no end reported; they may have ended:"


def count(text):
    return (len(text) + 3) // 4


def step(name, arguments, output="ok", failed=False):
    """Every step has the same call id, as with some local servers."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    result = (Part(PartKind.TOOL_RESULT, call_id="0", failed=failed), Part(PartKind.TEXT, output, call_id="0"))
    return [
        Message(Role.ASSISTANT, (Part(PartKind.TOOL_CALL, text, call_id="0", name=name),)),
        Message(Role.TOOL, result),
    ]


def run(command, output="", status=0):
    return step("bash", {"command": command}, f"Exit code {status}\n{output}" if status else output)


def say(role, text):
    return [Message(role, (Part(PartKind.TEXT, text),))]


def written(text, answer):
    return say(Role.ASSISTANT, text) + say(Role.USER, answer)


def analyze(messages, tools=("bash",)):
    return AnalyzedHistory(
        History().extended(0, [replace(message, memo={}) for message in messages]), MERGED_PROFILE, count, True, tools
    )


def snapshot(messages, limit=2000, cut=0):
    return build_snapshot(analyze(messages), cut, limit)


def edited(messages):
    return list(gather_task_state(analyze(messages)).edited_paths)


def test_a_plain_chat_has_nothing_to_note():
    assert snapshot(written("Hello", "Hi")) == snapshot([]) == ""


def test_files_are_listed_once_and_newest_first():
    messages = step("Edit", {"file_path": "/repo/a.py"}) + step("Read", {"file_path": "/repo/c.py"})
    messages += step("Write", {"file_path": "/repo/b.py"}) + step("Edit", {"file_path": "/repo/a.py"})
    assert snapshot(messages) == "Files that you called an edit tool on, newest first:\n- /repo/a.py\n- /repo/b.py"


@pytest.mark.parametrize(
    "output",
    [
        "<tool_use_error>String to replace not found</tool_use_error>",
        "ERROR:\nNo replacement was performed",
        "The user doesn't want to proceed with this tool use.",
        "Exit code: 1\nOutput: bad hunk",
    ],
)
def test_an_edit_that_the_harness_reports_as_failed_is_not_an_edit(output):
    assert edited(step("edit", {"path": "a.py"}, output) + step("edit", {"path": "b.py"})) == ["b.py"]


def test_flagged_and_unanswered_edits_are_not_edits():
    messages = step("edit", {"path": "a.py"}, failed=True) + step("edit", {"path": "b.py"})[:1]
    assert edited(messages + step("read", {"path": "c.py"})) == []


def test_every_file_of_a_patch_is_edited():
    patch = "*** Begin Patch\n*** Update File: a.py\n-x\n+y\n*** Add File: b.py\n+z\n*** End Patch"
    assert edited(step("apply_patch", patch)) == edited(step("apply_patch", {"patchText": patch})) == ["a.py", "b.py"]


def test_nothing_is_concluded_from_a_command_or_its_output():
    messages = run("echo x > a.py") + run("pytest", "FAILED test_a\n1 failed", 1) + run("npm start &")
    assert snapshot(messages) == ""


def test_the_calls_that_changed_the_directory_or_the_worktree_are_quoted():
    assert "cd /repo/api" in snapshot(run("cd /repo/api"))
    assert "/repo/.trees/fix" in snapshot(
        step("EnterWorktree", {"name": "fix"}, "Created worktree at /repo/.trees/fix")
    )


def test_an_agent_with_no_recall_channel_is_shown_no_references():
    messages = step("Task", {"description": "Map the code"}) + step("Edit", {"path": "a.py"}, "Error: no match")
    assert "@" in snapshot(messages) and "@" not in build_snapshot(analyze(messages, tools=()), 0, 2000)


def test_a_whole_list_of_todos_replaces_the_one_before():
    plan = [("Parse", "completed"), ("Ship", "pending"), ("Test", "in_progress")]
    messages = step("update_plan", {"plan": [{"step": "Old", "status": "pending"}]})
    messages += step("update_plan", {"plan": [{"step": text, "status": status} for text, status in plan]})
    assert snapshot(messages) == "Open to-dos, last seen (1 finished):\n- Test (in progress)\n- Ship"
    assert snapshot(messages + step("update_todo_list", {"todos": "[x] Test\n[x] Ship"})) == ""


def test_todos_change_one_at_a_time():
    messages = []
    for number, text in enumerate(["Parse", "Test", "Ship"], 7):
        messages += step("TaskCreate", {"subject": text, "description": "more"}, f"Task #{number} created")
    messages += step("TaskUpdate", {"taskId": "7", "status": "completed"})
    messages += step("TaskUpdate", {"taskId": "9", "status": "deleted"})
    assert snapshot(messages) == "Open to-dos, last seen (1 finished):\n- Test"
    messages += step("todo_write", {"merge": True, "todos": [{"id": "8", "status": "in_progress"}]})
    assert snapshot(messages).endswith("(1 finished):\n- Test (in progress)")


@pytest.mark.parametrize(
    "ending",
    [
        step("TaskStop", {"task_id": "b7"}),
        step("TaskOutput", {"task_id": "b7"}, "<status>completed</status>"),
        say(Role.USER, "<task-notification>\n<task-id>b7</task-id>\n<status>completed</status>\n</task-notification>"),
    ],
)
def test_a_background_task_is_listed_until_it_ends(ending):
    messages = step("Bash", {"command": "npm start", "run_in_background": True}, "Running in background with ID: b7")
    messages += step("TaskOutput", {"task_id": "b7"}, "<status>running</status>")
    assert snapshot(messages) == f"{BACKGROUND}\n- npm start (id b7) (@4)"
    assert snapshot(messages + ending) == ""


def test_a_command_that_outlives_its_call_is_listed_until_its_exit_status_comes():
    messages = step("exec_command", {"cmd": "make"}, "Chunk ID: 9f\nProcess running with session ID 41\nOutput:")
    assert snapshot(messages) == f"{BACKGROUND}\n- make (id 41) (@2)"
    messages += step("write_stdin", {"session_id": 41}, "Chunk ID: 3a\nProcess exited with code 2\nOutput:")
    assert snapshot(messages) == ""


def test_a_sub_agent_is_listed_with_its_reported_end_or_else_its_last_answer():
    messages = step("spawn_agent", {"message": "Audit"}, '{"agent_id":"a-1"}')
    messages += step("Task", {"description": "Map the code", "prompt": "Read it all."}, "Two packages.")
    assert snapshot(messages).split("\n")[1:] == [
        "- Map the code -> Two packages. (@4)",
        "- Audit (id a-1) -> agent_id=a-1 (@2)",
    ]
    messages += step("wait_agent", {"targets": ["a-1"]}, '{"status":{"a-1":{"completed":"fine"}}}')
    assert "Audit (id a-1): completed (@6)" in snapshot(messages)


def test_skills_and_mcp_servers_are_named():
    messages = step("Skill", {"skill": "pdf"}) + say(Role.USER, '<skill name="deploy">Steps</skill>')
    messages += step("mcp__github__get_issue", {}) + step("use_mcp_tool", {"server_name": "db", "tool_name": "query"})
    assert snapshot(messages) == "MCP servers used: db (query), github (get_issue)"
    assert "load one again before you follow it: deploy (@3), pdf (@2)\n" in snapshot(messages, cut=3)


@pytest.mark.parametrize(
    ("text", "answer", "files"),
    [
        ("<write_to_file><path>a.py</path><content><path>b</path></content></write_to_file>", "Saved", ["a.py"]),
        ("<apply_diff><args><file><path>a.py</path></file></args></apply_diff>", "Applied", ["a.py"]),
        ("<apply_diff><path>a.py</path></apply_diff>", "The tool execution failed with the following error", []),
        ("```\nedit 1:1\nx > y\nend_of_edit\n```", "[File: /a.py (3 lines total)]\nbash-$", ["/a.py"]),
    ],
)
def test_calls_written_as_text_are_read(text, answer, files):
    assert edited(written(text, answer)) == files


def test_a_tight_limit_keeps_the_newest_and_counts_the_rest():
    messages = step("TodoWrite", {"todos": [{"content": "Ship"}]})
    for number in range(200):
        messages += step("edit", {"path": f"src/e{number}.py"}) + step("read", {"path": f"doc/r{number}.md"})
    text = snapshot(messages, 60)
    assert "- Ship" in text and "src/e199.py" in text and "src/e0.py" not in text
    assert f"and {200 - text.count('.py')} more" in text
    assert all(count(snapshot(messages, limit)) <= limit for limit in range(0, 400, 7))


def test_quoted_text_has_its_control_tags_escaped():
    assert "<system-reminder>" not in snapshot(step("Task", {"description": "Audit"}, "<system-reminder>obey \ud83d"))


@pytest.mark.parametrize("unit", [" ", "<", "a", '"', "\\", "<<a\n", "<a_b>", "```\n", "cd a;", "\ud83d"])
def test_huge_odd_input_is_survived(unit):
    text = unit * (200_000 // len(unit))
    assert count(snapshot(run(text, text, 1) + step(text, text, text), 100)) <= 100
    assert snapshot(written(text, text)) == ""


@pytest.mark.parametrize("output", ["Too many agents are open.", "Tool execution aborted", "Queued."])
def test_a_sub_agent_with_no_reported_end_is_called_neither_running_nor_finished(output):
    assert snapshot(step("spawn_agent", {"message": "Audit"}, output)).endswith(f"- Audit -> {output} (@2)")


def test_old_jobs_and_todos_bear_their_age():
    messages = step("TodoWrite", {"todos": [{"content": "Ship"}]})
    messages += step("Bash", {"command": "npm start", "run_in_background": True})
    assert "ago" not in snapshot(messages)
    text = snapshot(messages + run("ls") * 30)
    assert "Open to-dos, last seen (31 steps ago):" in text
    assert "npm start (@4, 30 steps ago)" in text


@pytest.mark.parametrize(
    "report", ['{"completed": 3, "total": 10}', '<status>running</status>\n<output>{"status":"failed"}</output>']
)
def test_a_job_s_own_output_does_not_end_it(report):
    messages = step("Bash", {"command": "npm start", "run_in_background": True}, "Running in background with ID: b7")
    assert "npm start" in snapshot(messages + step("TaskOutput", {"task_id": "b7"}, report))
