import json
import os
import re
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from onward import agent_logs
from onward.agent_logs.log import MessageNode
from onward.replay.report import Replayer
from onward.settings import load_settings
from tests.support.samples import prose

MODEL = "claude-sonnet-4-5"
DEFAULT_DIRECTORIES = {"CLAUDE_CONFIG_DIR": "", "CODEX_HOME": "", "XDG_CONFIG_HOME": ""}


def write(path, entries, end=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\xef\xbb\xbf" + b"".join(json.dumps(value).encode() + b"\r\n" for value in entries) + end)
    return path


def histories(log):
    """For each thread, what each call sent: one word for a message."""

    def words(node: MessageNode):
        if node is None:
            return []
        blocks = node.item.get("content") or [node.item]
        said = (block.get("text") or block.get("tool_use_id") or block.get("id") or block["type"] for block in blocks)
        return [*words(node.parent), "+".join(text.split()[-1] for text in said)]

    return [[" ".join(words(call.history)) for call in thread.calls] for thread in log.threads if thread.calls]


def text(words):
    return {"type": "text", "text": words}


def entry(uuid, parent, content, reply="", usage=(), at=None, **more):
    stamp = datetime.fromtimestamp(at or time.time(), UTC).isoformat()
    message = {"id": reply, "model": MODEL, "content": content, "usage": dict(usage)}
    return {"uuid": uuid, "parentUuid": parent, "type": "assistant" if reply else "user", "timestamp": stamp} | {
        "message": message,
        **more,
    }


def tool_use(name):
    return [{"type": "tool_use", "id": name, "name": "Read", "input": {"file_path": f"{name}.py"}}]


def tool_result(name, content="ok"):
    return [{"type": "tool_result", "tool_use_id": name, "content": content}]


def test_claude_codes_log_with_parallel_calls_a_rewind_a_compaction_sub_agents_and_a_cut_off_line(tmp_path):
    side = {"isSidechain": True, "sessionId": "s"}
    entries = [
        {"type": "summary", "summary": "A title"},
        entry("1", None, "task"),
        entry("2", "1", tool_use("a"), "m1", {"input_tokens": 5, "output_tokens": 1}),
        entry("3", "2", tool_use("b"), "m1", {"input_tokens": 5, "cache_read_input_tokens": 9, "output_tokens": 7}),
        entry("4", "3", tool_result("b")),
        entry("5", "2", tool_result("a")),
        {"uuid": "6", "parentUuid": "5", "type": "progress"},
        entry("7", "6", [text("done")], "m2"),
        entry("8", "7", "first"),
        entry("9", "8", [text("no")], "m3"),
        entry("10", "7", "second"),
        entry("11", "10", [text("yes")], "m4"),
        {"uuid": "12", "parentUuid": None, "logicalParentUuid": "11", "type": "system"},
        entry("13", "12", "summary", isCompactSummary=True),
        entry("14", "13", [text("on")], "m5"),
    ]
    for name in ("s/subagents/agent-x", "agent-y"):
        write(tmp_path / f"{name}.jsonl", [entry("1", None, name[-1], **side), entry("2", "1", [], name, **side)])
    log = agent_logs.read_log(write(tmp_path / "s.jsonl", entries, '{"uuid": "é'.encode()[:-1]))
    main = ["task", "task a+b b+a", "task a+b b+a done first", "task a+b b+a done second", "summary"]
    assert histories(log) == [main, ["y"], ["x"]]
    first = log.threads[0].calls[0].usage
    assert (first.prompt, first.cached, first.output, log.threads[0].compactions) == (14, 9, 7, 1)


def item(role, words):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": words}]}


def rollout(kind, payload):
    return {"timestamp": "2026-01-02T03:04:05Z", "type": kind, "payload": payload}


def counted(prompt):
    usage = {"input_tokens": prompt}
    return rollout(
        "event_msg", {"type": "token_count", "info": {"last_token_usage": usage, "total_token_usage": usage}}
    )


def test_codexs_rollout_with_usage_on_either_side_a_rollback_a_compaction_and_a_sub_agent(tmp_path):
    def said(role, words):
        return rollout("response_item", item(role, words))

    entries = [
        rollout("session_meta", {"id": "parent"}),
        *(said("user", "task"), said("assistant", "one"), counted(10), counted(10)),
        *(said("user", "oops"), counted(20), said("assistant", "two")),
        rollout("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        *(said("user", "again"), said("assistant", "three"), counted(30)),
        rollout("compacted", {"message": "", "replacement_history": [item("user", "summary")]}),
        said("assistant", "four"),
    ]
    spawned = {"id": "child", "source": {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}}
    child = [rollout("session_meta", spawned), said("user", "job"), said("assistant", "ok")]
    write(tmp_path / "sessions/2026/01/03/rollout-2026-01-03-child.jsonl", child)
    log = agent_logs.read_log(write(tmp_path / "sessions/2026/01/02/rollout-2026-01-02-parent.jsonl", entries))
    assert histories(log) == [["task", "task one oops", "task one again", "summary"], ["job"]]
    assert [call.usage.prompt for call in log.threads[0].calls] == [10, 20, 30, 0]


def test_codexs_first_format_is_still_read(tmp_path):
    entries = [{"id": "s", "timestamp": "2025-08-01T00:00:00Z"}, {"record_type": "state"}]
    log = agent_logs.read_log(write(tmp_path / "old.jsonl", [*entries, item("user", "task"), item("assistant", "ok")]))
    assert histories(log) == [["task"]]


@pytest.mark.parametrize("is_tree", [False, True])
def test_pis_log_keeps_the_tail_across_its_compaction(tmp_path, is_tree):
    def message(role, content, **more):
        return {"type": "message", "message": {"role": role, "content": content, **more}}

    entries = [
        message("user", "task"),
        message("assistant", [{"type": "toolCall", "id": name, "name": "read", "arguments": {}} for name in "ab"]),
        *(message("toolResult", [text("ok")], toolCallId=name) for name in "ab"),
        message("assistant", [text("done")]),
        message("user", "more"),
        {"type": "compaction", "summary": "summary"}
        | ({"firstKeptEntryId": "e5"} if is_tree else {"firstKeptEntryIndex": 5}),
        message("assistant", [], stopReason="error"),
        message("assistant", [text("on")]),
    ]
    if is_tree:
        entries = [
            logged | {"id": f"e{n}", "parentId": f"e{n - 1}" if n > 1 else None} for n, logged in enumerate(entries, 1)
        ]
    log = agent_logs.read_log(write(tmp_path / "s.jsonl", [{"type": "session", "cwd": "/"}, *entries]))
    assert histories(log) == [["task", "task a+b a+b", "summary done more"]]


@pytest.mark.parametrize("form", ["database", "files", "export"])
def test_opencodes_session_in_each_of_its_forms(tmp_path, form):
    tool = {"type": "tool", "tool": "bash", "callID": "a", "state": {"input": {}, "output": "ok"}}
    finish = {"type": "step-finish", "tokens": {"input": 3, "output": 1, "reasoning": 1, "cache": {"read": 4}}}
    messages = [
        ({"role": "user"}, [text("task")]),
        ({"role": "assistant"}, [{"type": "step-start"}, tool, finish, {"type": "step-start"}, text("done")]),
        ({"role": "assistant", "summary": True}, [text("summary")]),
        ({"role": "assistant"}, [text("on")]),
    ]
    path = tmp_path / {"database": "opencode.db", "files": "session/p/ses_1.json", "export": "out.json"}[form]
    if form == "export":
        exported = {"info": {}, "messages": [{"info": info, "parts": parts} for info, parts in messages]}
        path.write_text(f"Exporting session\n{json.dumps(exported, indent=2)}")
    elif form == "files":
        write(path, [{"id": "ses_1"}])
        for n, (info, parts) in enumerate(messages):
            write(tmp_path / f"message/ses_1/m{n}.json", [info])
            for number, part in enumerate(parts):
                write(tmp_path / f"part/m{n}/{number}.json", [part])
    else:
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript("""
                CREATE TABLE session AS SELECT 's' AS id, NULL AS parent_id, 1 AS time_updated;
                CREATE TABLE message (id, session_id, time_created, data);
                CREATE TABLE part (id, message_id, session_id, data)""")
            for n, (info, parts) in enumerate(messages):
                database.execute("INSERT INTO message VALUES (?, 's', 1, ?)", (n, json.dumps(info)))
                rows = [(number, n, json.dumps(part)) for number, part in enumerate(parts)]
                database.executemany("INSERT INTO part VALUES (?, ?, 's', ?)", rows)
    log = agent_logs.read_log(path)
    assert histories(log) == [["task", "task a a", "task a a done", "far? summary"]]
    assert (log.threads[0].calls[0].usage.prompt, log.threads[0].calls[0].usage.output) == (7, 2)


def long_session(steps, name="m", at=None):
    """Each step adds 3,000 tokens, and the cache holds all the rest."""
    entries = [entry("r0", None, "Port the parser.", at=at)]
    for n in range(1, steps + 1):
        usage = {"cache_read_input_tokens": 3000 * n, "cache_creation_input_tokens": 3000, "output_tokens": 100}
        entries.append(entry(f"a{n}", f"r{n - 1}", tool_use(f"t{n}"), f"{name}{n}", usage, at))
        entries.append(entry(f"r{n}", f"a{n}", tool_result(f"t{n}", prose(3000, n)), at=at))
    return entries


def costs(tmp_path, steps, **settings):
    log = agent_logs.read_log(write(tmp_path / "s.jsonl", long_session(steps)))
    prices = {MODEL: {"input": 2, "cache_read": 0.2, "cache_write": 2.5, "output": 10}}
    return Replayer(load_settings({"prices": prices, **settings}, {})).report(log)


def test_a_session_that_no_policy_touches_costs_what_its_usage_does(tmp_path):
    paid = (3000 * (1 + 2 + 3) * 0.2 + 3 * 3000 * 2.5 + 3 * 100 * 10) / 1e6
    assert costs(tmp_path, 3)["costs"]["dollars"] == dict.fromkeys(("paid", "fit", "save"), pytest.approx(paid))


def test_in_a_large_window_only_save_acts_and_in_a_small_one_fit_does(tmp_path):
    dollars = costs(tmp_path, 90, context_window=1_000_000)["costs"]["dollars"]
    assert dollars["save"] < 0.8 * dollars["paid"] == 0.8 * dollars["fit"]
    small = costs(tmp_path, 40, context_window=60_000)
    assert max(call["view_tokens"] for call in small["calls"]) < 60_000 < small["calls"][-1]["history_tokens"]


def test_a_log_too_long_for_the_planner_is_estimated_from_sizes_to_much_the_same_cost(tmp_path, monkeypatch):
    planned = costs(tmp_path, 90, context_window=150_000)
    monkeypatch.setattr("onward.replay.simulation.MAX_PLANNING_EFFORT", 0)
    estimated = costs(tmp_path, 90, context_window=150_000)
    assert (planned["ended_by_sizes"], estimated["ended_by_sizes"]) == (False, True)
    rough = estimated["costs"]["dollars"]
    exact = planned["costs"]["dollars"]
    assert rough["save"] == pytest.approx(exact["save"], rel=0.3)
    assert exact["fit"] <= rough["fit"] < rough["paid"]  # it tries no prune, and so claims the smaller saving


async def test_the_newest_log_is_found_and_a_total_counts_a_copied_call_once(cli):
    folder = cli.home / ".claude/projects/p"
    assert "Found no log" in (await cli("replay", "--last", env=DEFAULT_DIRECTORIES)).err
    day = 86_400
    logs = {"old": long_session(5, "o", time.time() - 9 * day), "first": long_session(2), "fork": long_session(3)}
    for age, (name, entries) in zip((9 * day, 2, 1, 0), [*logs.items(), ("empty", logs["fork"][:1])], strict=True):
        os.utime(write(folder / f"{name}.jsonl", entries), (time.time() - age,) * 2)
    last = await cli("replay", "--last", env=DEFAULT_DIRECTORIES)
    assert "fork.jsonl" in last.out and "With --policy save" in last.out
    total = (await cli("replay", "--days", 7, "--json", env=DEFAULT_DIRECTORIES)).json
    assert [session["costs"]["calls"] for session in total["sessions"]] == [2, 1]


async def test_a_file_of_no_known_kind_gets_an_error_that_names_the_kinds(cli):
    (cli.home / "notes.txt").write_text("Dear diary")
    done = await cli("replay", "notes.txt")
    assert done.code == 2 and "Claude Code, Codex, opencode or pi" in done.err


@pytest.mark.parametrize(
    "damage",
    [
        lambda log: log.replace('"input": {', '"input": {"d": ' + "[" * 900 + "]" * 900 + ", ", 1).replace(", }", "}"),
        lambda log: log.replace('"output_tokens": 100', '"output_tokens": 1' + "0" * 400),
        lambda log: log.replace('"cache_creation_input_tokens": 3000', '"cache_creation_input_tokens": NaN'),
        lambda log: log.replace('"timestamp": ', '"timestamp": 1e300, "was": '),
        lambda log: log[20:],
        lambda log: "[" * 100_000 + "\n" + log,
    ],
    ids=["nested", "huge count", "NaN", "huge time", "cut first line", "nested first line"],
)
async def test_a_damaged_log_is_replayed_without_what_is_damaged(cli, damage):
    path = write(cli.home / "log.jsonl", long_session(4))
    damaged = damage(path.read_text())
    assert damaged != path.read_text()
    path.write_text(damaged)
    done = await cli("replay", path)
    assert (done.code, done.err) == (0, "") and "4 calls" in done.out


@pytest.mark.parametrize("has_file", [False, True])
def test_a_sub_agents_steps_in_progress_lines_count_once(tmp_path, has_file):
    steps = [
        entry("s1", None, "job"),
        entry("s2", "s1", tool_use("x"), "n1", {"input_tokens": 70}),
        entry("s3", "s2", tool_result("x")),
        entry("s4", "s3", [text("found")], "n2", {"input_tokens": 90}),
    ]
    echoes = [
        {"type": "progress", "uuid": f"p{n}", "parentUuid": "2"}
        | {"data": {"type": "agent_progress", "agentId": "a", "message": step}}
        for n, step in enumerate(steps)
    ]
    if has_file:
        write(tmp_path / "s/subagents/agent-a.jsonl", [step | {"isSidechain": True} for step in steps])
    main = [entry("1", None, "task"), entry("2", "1", tool_use("a"), "m1"), *echoes]
    log = agent_logs.read_log(write(tmp_path / "s.jsonl", main))
    assert histories(log) == [["task"], ["job", "job x x"]]
    assert [call.usage.prompt for call in log.threads[-1].calls] == [70, 90]


@pytest.mark.parametrize("has_parent", [True, False])
def test_a_fork_of_codex_has_its_parents_history_up_to_the_fork_and_not_its_calls(tmp_path, has_parent):
    def said(*pairs):
        return [rollout("response_item", item(*pair.split())) for pair in pairs]

    before = [rollout("session_meta", {"id": "parent"}), *said("user task", "assistant one")]
    parent = tmp_path / "archived_sessions/rollout-2026-01-02-parent.jsonl"
    base = {"thread_id": "parent" if has_parent else "gone", "end_byte_offset": write(parent, before).stat().st_size}
    write(parent, [*before, *said("user later", "assistant two")])
    fork = [
        rollout("session_meta", {"id": "fork", "cwd": "/p", "history_base": base}),
        *said("user go", "assistant ok"),
    ]
    log = agent_logs.read_log(write(tmp_path / "sessions/2026/01/03/rollout-2026-01-03-fork.jsonl", fork))
    assert histories(log) == [["task one go" if has_parent else "go"]]
    assert (log.id, log.project, log.lacks_history) == ("fork", "/p", not has_parent)


def test_pis_long_writes_its_own_calls_and_its_edits_of_the_context(tmp_path):
    def message(id, role, words, **more):
        return {"type": "message", "id": id, "message": {"role": role, "content": [text(words)], **more}}

    entries = [
        {"type": "session", "cwd": "/", "id": "s"},
        message("a", "user", "task"),
        message("b", "assistant", "one", model=MODEL, usage={"cacheWrite": 1000, "cacheWrite1h": 1000}),
        message("c", "user", "secret"),
        {"type": "usage", "id": "d", "kind": "cache_warm", "usage": {"cacheRead": 1000}},
        {"type": "context_edit", "id": "e", "targetId": "c", "replacement": None},
        {"type": "context_edit", "id": "f", "targetId": "a", "replacement": {"content": "short"}},
        message("g", "assistant", "two", model=MODEL, usage={"cacheRead": 1000}),
        {"type": "compaction", "id": "h", "summary": "s", "firstKeptEntryId": "h", "usage": {"input": 1000}},
    ]
    log = agent_logs.read_log(write(tmp_path / "s.jsonl", entries))
    assert histories(log)[0] == ["task", "short one"]
    assert Replayer(load_settings({}, {})).report(log)["costs"]["tokens"]["paid"] == 2000 + 100 + 100 + 1000


async def test_a_total_leads_to_a_session_and_that_to_the_next_command(cli):
    id = "0a1b2c3d-0000-4000-8000-000000000001"
    entries = [logged | {"cwd": "C:\\work\\parser"} for logged in long_session(40)]
    write(cli.home / f".claude/projects/p/{id}.jsonl", entries)
    total = (await cli("replay", "--days", 1, env=DEFAULT_DIRECTORIES)).out
    assert re.search(rf"claude-code +parser +{id} +40 .* -\d+%", total) and f"onward replay {id}" in total
    details = (await cli("replay", id[:8], "--summary", "off", env=DEFAULT_DIRECTORIES)).out
    assert "`fit`, the default" in details and details.endswith("Next: onward run --policy save claude\n")
    assert "placeholder" not in details


def test_placeholders_for_output_are_counted_and_a_growing_history_never_falls(tmp_path):
    entries = [entry("r0", None, "task")]
    for n, (prompt, output) in enumerate([(900, 1), (2000, 300), (1500, 2)], 1):
        usage = {"input_tokens": prompt, "output_tokens": output}
        entries += [entry(f"a{n}", f"r{n - 1}", [text(prose(250, n))], f"m{n}", usage), entry(f"r{n}", f"a{n}", "on")]
    report = Replayer(load_settings({}, {})).report(agent_logs.read_log(write(tmp_path / "s.jsonl", entries)))
    assert report["costs"]["placeholder_calls"] == 2
    assert [call["history_tokens"] for call in report["calls"]] == [900, 2000, 2000]
