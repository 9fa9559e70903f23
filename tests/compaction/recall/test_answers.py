"""The model asks for what has left its view, and the answer is shown in place of its call's result."""

import asyncio
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from onward.analysis.recall_channel import RECALL_TOOL
from onward.compaction.recall.insertion import recall_for_request
from tests.cli.command import EXAMPLES
from tests.support.conversation import READ_FILE, Conversation, Tool
from tests.support.planner import BY_NAME, OfflinePlanner, assistant, count, user
from tests.support.provider import MODEL
from tests.support.proxy import extends
from tests.support.reply import Call, Reply
from tests.support.rules import OrderingRules
from tests.support.samples import prose
from tests.support.wire import APIS, messages_of, text_of, view_text

FACT = "The harbour job must drain its queue for 417 seconds."
REPORT = f"{prose(300, 1)}\n{FACT}\n{prose(300, 2)}"
TOOLS = (READ_FILE, Tool("Bash", "Runs a command.", {}))
MCP_TOOL = "mcp__onward__onward_recall"


def compacted(api="chat", report=REPORT, tools=TOOLS):
    conversation = Conversation(api, tools=tools).user("Go.").step(report, call=Call("Bash", {"command": "ls"}))
    planner = OfflinePlanner(16_000, api)
    assert FACT not in view_text(planner.view(conversation.work(50).body()))
    return planner, conversation


def echo(query):
    return Call("Bash", {"command": f"echo onward-recall {query}"})


def ask(planner, conversation, call, output="onward-recall"):
    """What the model is shown as the result of `call`."""
    view = planner.view(conversation.step(output, call=call).body())
    assert OrderingRules().violation(planner.api, view) is None
    return text_of(messages_of(view)[-1])


@pytest.mark.parametrize("api", BY_NAME)
@pytest.mark.parametrize(
    "call",
    [
        echo('"harbour draining queues"'),
        echo("harbour draining"),
        Call("shell", {"command": ["bash", "-lc", "cd /r && echo 'onward-recall harbour'"]}),
        Call(MCP_TOOL, {"query": "how long does the harbour job drain?"}),
    ],
    ids=range(4),
)
def test_a_search_is_answered(api, call):
    assert re.search(rf"(?s)@3 result of ls:.*{FACT}", ask(*compacted(api), call))


@pytest.mark.parametrize(
    "call",
    [
        Call("use_mcp_tool", {"server_name": "onward", "tool_name": MCP_TOOL, "arguments": {"query": "harbour"}}),
        Call("call_tool", {"name": MCP_TOOL, "input": '{"query": "harbour"}'}),
        Call("exec", {"code": f'print(tools.{MCP_TOOL}(query="harbour"))'}),
        Call("batch", {"calls": [{"recipient": f"functions.{MCP_TOOL}", "parameters": {"query": "harbour"}}]}),
    ],
    ids=range(4),
)
def test_the_model_can_ask_through_a_tool_that_calls_other_tools(call):
    assert FACT in ask(*compacted(), call)


def test_a_search_for_a_reason_finds_what_was_said_and_not_every_old_read():
    code = "\n".join(f"def restore_retry_{n}(): return restore(retry, {n})" for n in range(40))
    reason = "I restored the retry because the bank drops every tenth request."
    conversation = Conversation(tools=TOOLS).user("Go.")
    for n in range(6):
        conversation.step(f"{code}\nversion = {n}", call=Call("Read", {"file_path": "/r/pay.py"}))
    change = Call("Edit", {"file_path": "/r/pay.py", "old_string": "version = 5", "new_string": "version = 6"})
    planner = OfflinePlanner(16_000)
    planner.view(conversation.step("ok", call=change, say=reason).work(50).body())
    shown = ask(planner, conversation, echo('"why restore retry"'))
    assert reason in shown.partition("def restore")[0]
    assert shown.count("def restore_retry_0()") <= 1


def test_a_search_leaves_out_a_harness_s_notices():
    notice = "<system-reminder>\nMind the zeppelin.\n</system-reminder>"
    assert "Nothing earlier" in ask(*compacted(report=f"{REPORT}\n{notice}"), echo("zeppelin"))


def test_unchanged_from_a_browser_brings_back_the_page_that_has_left_the_view():
    conversation = Conversation().user("Go.").step(prose(300), call=Call("browser_snapshot", {}))
    conversation.step(REPORT, call=Call("browser_navigate", {"url": "https://a.test"}))
    planner = OfflinePlanner(16_000)
    assert FACT not in view_text(planner.view(conversation.work(120).body()))
    assert FACT in ask(planner, conversation, Call("browser_snapshot", {}), "Page unchanged since the last snapshot.")


def test_unchanged_brings_back_the_last_snapshot_when_only_changes_to_it_are_in_view():
    conversation = Conversation().user("Go.").step(REPORT, call=Call("browser_snapshot", {}))
    planner = OfflinePlanner(16_000)
    planner.view(conversation.work(120).body())
    conversation.step(f"Changed part of the page: {prose(150)}", call=Call("browser_click", {"ref": "e1"}))
    shown = ask(planner, conversation, Call("browser_snapshot", {}), "Page unchanged since the last snapshot.")
    assert FACT in shown and "later calls may have changed what it shows" in shown


def test_unchanged_brings_back_the_same_thing_and_not_another_of_a_like_name():
    conversation = Conversation().user("Go.").step(REPORT, call=Call("get_order", {"id": 1}))
    conversation.step(prose(300), call=Call("get_customer", {"id": 9}))
    planner = OfflinePlanner(16_000)
    planner.view(conversation.work(120).body())
    assert FACT in ask(planner, conversation, Call("get_order", {"id": 1, "if_changed": True}), "No changes.")
    assert FACT not in ask(planner, conversation, Call("get_order", {"id": 2}), "No changes.")


@pytest.mark.parametrize("is_on", [True, False])
def test_unasked_recall_can_be_turned_off(is_on):
    planner, conversation = compacted()
    conversation.assistant("Done.").user("How long must the harbour job drain its queue?")
    assert (FACT in view_text(planner.view(conversation.body(), recalls_unasked=is_on))) is is_on
    assert FACT in ask(planner, conversation, echo("harbour"))


def test_a_script_that_calls_the_shell_can_ask():
    call = Call("exec", 'text(await tools.exec_command({cmd: "echo onward-recall harbour"}))')
    assert FACT in ask(*compacted("responses"), call)


@pytest.mark.parametrize("api", BY_NAME)
def test_a_reference_brings_back_a_call_and_its_result_whole(api):
    assert ask(*compacted(api), echo("@3")) == f"[@3, whole, as data.]\n(call of Bash)\nls\n(result of Bash)\n{REPORT}"


def test_a_long_message_comes_in_bounded_pages_that_add_up_to_it():
    long = "\n".join(f"row {n}: {prose(20, n)}" for n in range(300))
    planner, conversation = compacted(report=long)
    pages = []
    query = "@3"
    while query:
        shown = ask(planner, conversation, echo(f'"{query}"'))
        assert count(shown) <= 16_000 * 0.15
        page, _, more = shown.partition("\n")[2].partition("\n[For more, ")
        pages.append(page)
        query = more and re.search(r"@3 from \d+", more)[0]
    assert ("".join(pages), len(pages) > 2) == (f"(call of Bash)\nls\n(result of Bash)\n{long}", True)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("zeppelin", "Nothing earlier"),
        ("", "Nothing earlier"),
        ("'\"NEAR(* OR'", "Nothing earlier"),
        ("@999", "There is no @999"),
        ("@0", "There is no @0"),
        ("@3 from 99999", "nothing from 99999 on"),
    ],
)
def test_no_match_gets_a_plain_answer(query, words):
    assert words in ask(*compacted(), echo(query))


def test_a_search_does_not_find_earlier_searches():
    planner, conversation = compacted()
    assert ask(planner, conversation, echo("zeppelin")) == ask(planner, conversation, echo("zeppelin"))


@pytest.mark.parametrize(
    "call",
    [
        Call("read_file", {"path": "notes.md"}),
        Call("Bash", {"command": "grep 'echo onward-recall harbour' notes.md"}),
        Call("Bash", {"command": "cat > notes.md <<'E'\necho onward-recall harbour\nE"}),
        Call("Bash", {"command": "echo onward-recall harbour > notes.md"}),
    ],
    ids=range(4),
)
def test_only_the_models_own_command_asks(call):
    assert ask(*compacted(), call, "echo onward-recall harbour") == "echo onward-recall harbour"


def test_the_output_of_other_commands_in_the_same_call_stays():
    shown = ask(
        *compacted(), Call("Bash", {"command": "echo onward-recall harbour; ls"}), "onward-recall harbour\na.py"
    )
    assert "a.py" in shown and FACT in shown


def test_an_agent_that_writes_its_commands_as_text_can_ask():
    def step(command, output):
        return [
            assistant(f"{prose(400, command)}\n```bash\n{command}\n```"),
            user(f"<returncode>0</returncode>\n{output}"),
        ]

    messages = [user("Go."), *step("ls", REPORT), *(message for n in range(40) for message in step(f"ls {n}", "a.py"))]
    planner = OfflinePlanner(native_tools=False)
    assert "echo onward-recall" in view_text(planner.view(messages))
    assert (
        FACT
        in planner.view(messages + step("echo onward-recall harbour", "onward-recall harbour"))["messages"][-1][
            "content"
        ]
    )


def test_a_handoff_names_the_recall_channel_only_where_there_is_one():
    assert "echo onward-recall" in compacted()[0].section("closing")
    assert "recall" not in compacted(tools=(READ_FILE,))[0].checkpoint.handoff.text


def test_an_answer_says_when_the_file_has_changed_since():
    planner, conversation = compacted()
    conversation.step("limit = 3  # of the zeppelin", call=Call("Read", {"file_path": "a.py"}))
    conversation.step("ok", call=Call("Edit", {"file_path": "a.py", "old_string": "3", "new_string": "4"}))
    assert "the file may have been changed later, at @107: limit = 3" in ask(planner, conversation, echo("zeppelin"))


def test_a_read_that_is_answered_with_unchanged_gets_the_first_back_if_that_is_gone():
    stub = "File unchanged since your last Read."
    read = Call("Read", {"file_path": "/r/a.py"})
    planner = OfflinePlanner(16_000)
    conversation = Conversation().user("Go.").step(REPORT, call=read)
    assert ask(planner, conversation, read, stub) == stub
    planner.view(conversation.work(50).body())
    assert ask(planner, conversation, read, stub).endswith(f"so here it is again.]\n{REPORT}")


@pytest.mark.parametrize("api", APIS)
async def test_an_answer_keeps_the_cache_and_outlives_a_restart(proxies, provider, api):
    first = await proxies()
    _, conversation = compacted(api)
    await first.work(conversation, 1)
    assert (await first.send(conversation.step("onward-recall harbour", call=echo("harbour")))).action == "recall"
    await (await proxies(store=first.engine.settings.store)).work(conversation, 1)
    before, asked, after = provider.views[-3:]
    assert (FACT in before.text, FACT in asked.text) == (False, True)
    assert extends(asked, before) and extends(after, asked)


async def test_the_mcp_server_offers_the_tool_and_says_when_no_proxy_answered():
    from mcp import Client, StdioServerParameters

    async with Client(StdioServerParameters(command=sys.executable, args=["-m", "onward.cli", "mcp"])) as client:
        [tool] = (await client.list_tools()).tools
        result = await client.call_tool(tool.name, {"query": "harbour"})
    assert (tool.name, tool.input_schema["required"], tool.annotations.read_only_hint) == (RECALL_TOOL, ["query"], True)
    assert "does not pass through it" in result.content[0].text


async def test_the_example_with_a_plain_function_tool_gets_its_answer(proxy, provider):
    def reply(seen):
        if len(seen.messages) == 1:
            return Reply(REPORT)
        if FACT in seen.messages[-1]["content"]:
            return Reply("417 seconds.")
        return (
            Reply("", (Call(MCP_TOOL, {"query": "harbour queue"}),))
            if "How long" in seen.text
            else Reply(prose(2000, len(seen.text)))
        )

    provider.reply = reply
    lines = ["Hello.", *(f"Tell me more, part {n}." for n in range(9)), "How long was it?"]
    command = (sys.executable, EXAMPLES / "recall_tool.py", MODEL)
    env = {**os.environ, "OPENAI_BASE_URL": proxy.root + "/v1", "OPENAI_API_KEY": "sk-mine"}
    shown = await asyncio.to_thread(subprocess.check_output, command, env=env, input="\n".join(lines), text=True)
    assert (FACT in provider.views[-2].text, shown.splitlines()[-1]) == (False, "417 seconds.")


@pytest.mark.parametrize(
    "command",
    [
        "echo onward-recall @1 @3",
        "echo -e onward-recall: harbour",
        "printf 'onward-recall harbour\\n'",
        "bash -lc 'echo onward-recall harbour'",
        'Write-Output "onward-recall harbour"',
        'onward-recall "harbour"',
    ],
)
def test_the_command_may_be_written_in_other_ways(command):
    assert FACT in ask(*compacted(), Call("Bash", {"command": command}))


def test_a_read_that_is_brought_back_says_if_the_file_was_edited_since():
    read = Call("Read", {"file_path": "/r/a.py"})
    conversation = Conversation(tools=TOOLS).user("Go.").step(REPORT, call=read)
    conversation.step("ok", call=Call("Edit", {"file_path": "/r/a.py", "old_string": "417", "new_string": "9"}))
    planner = OfflinePlanner(16_000)
    planner.view(conversation.work(50).body())
    shown = ask(planner, conversation, read, "File unchanged since last read.")
    assert FACT in shown and "the file may have been changed later" in shown


def test_a_page_that_starts_inside_a_secret_does_not_show_it():
    key = "sk-ant-api03-" + "Zq7Lm2Xv9Rt4" * 4
    shown = ask(*compacted(report=f"API_KEY={key}\n{REPORT}"), echo("@3 from 20"))
    assert "characters 20 to" in shown
    assert key[-12:] not in shown


def test_a_call_s_arguments_come_back_under_their_names():
    conversation = Conversation(tools=TOOLS).user("Go.")
    conversation.step("Saved.", call=Call("Edit", {"file_path": "a.py", "old_string": "a\nb", "new_string": "c"}))
    planner = OfflinePlanner(16_000)
    planner.view(conversation.work(50).body())
    shown = ask(planner, conversation, echo("@3"))
    assert shown.endswith("[file_path] a.py\n[old_string]\na\nb\n[new_string] c\n(result of Edit)\nSaved.")


def test_a_range_brings_back_its_steps_in_pages():
    conversation = Conversation(tools=TOOLS).user("Go.")
    for n in range(60):
        conversation.step(f"done {n}", call=Call("Bash", {"command": f"./job {n}"}), say=f"Job {n}. {prose(80, n)}")
    planner = OfflinePlanner(16_000)
    planner.view(conversation.work(50).body())
    pages = []
    query = "@2 to @121"
    while query:
        pages.append(ask(planner, conversation, echo(f'"{query}"')))
        assert count(pages[-1]) <= 16_000 * 0.15
        more = re.search(r'For more, .*"(@\d+ to @121)"', pages[-1])
        query = more[1] if more else None
    assert len(pages) > 1
    assert all("".join(pages).count(f"@{2 * n + 3} Bash ./job {n} -> done {n}\n") == 1 for n in range(59))
    assert all(f"@{2 * n + 2} you: Job {n}." in "".join(pages) for n in range(60))


def test_the_text_of_an_edit_is_not_recalled_unasked_without_its_outcome():
    write = Call("Write", {"file_path": "a.py", "content": f"zeppelin mooring timeout = 999\n{prose(2500)}"})
    conversation = Conversation(tools=TOOLS).user("Go.").step("Skipped: nothing written", call=write).work(50)
    view = view_text(
        OfflinePlanner(16_000).view(conversation.assistant("Ok.").user("What is the zeppelin mooring timeout?").body())
    )
    assert "<onward_recalled>" not in view


def test_a_password_among_a_call_s_arguments_does_not_come_back():
    call = Call("log_in", {"user": "bob", "password": "hunter2hunter2x9"})
    conversation = Conversation(tools=TOOLS).user("Go.").step("Welcome.", call=call)
    planner = OfflinePlanner(16_000)
    planner.view(conversation.work(50).body())
    assert "[password] [secret]" in ask(planner, conversation, echo("@3"))


@pytest.mark.parametrize(("output", "is_recalled"), [("rewrote conf.py", False), ("nothing to do", True)])
def test_a_read_is_recalled_unasked_only_if_nothing_later_bears_on_its_file(output, is_recalled):
    conversation = Conversation(tools=TOOLS).user("Go.").step(REPORT, call=Call("Read", {"file_path": "/r/conf.py"}))
    context = OfflinePlanner(16_000).context(
        conversation.step(output, call=Call("Bash", {"command": "./migrate"}))
        .assistant("Done.")
        .user("How long must the harbour job drain its queue?")
        .body()
    )
    found = recall_for_request(context, replace(context.checkpoint, fold=5), "", 1000)
    assert (FACT in found.text) is is_recalled


def test_a_recalled_result_names_the_arguments_that_it_answered():
    payment = Call("pay_deposit", {"site": "Lisbon"})
    conversation = Conversation(tools=TOOLS).user("Go.").step("Paid, with the voucher JCS-5428.", call=payment)
    planner = OfflinePlanner(16_000, "chat")
    planner.view(conversation.work(50).body())
    assert "result of pay_deposit site=Lisbon: Paid" in ask(planner, conversation, echo("voucher"))
