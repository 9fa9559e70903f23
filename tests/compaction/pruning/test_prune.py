import json

import pytest

from onward.compaction.checkpoint import Summary
from onward.compaction.pruning.prune import PROTECTED_STEPS, estimate_freeable_tokens, prune
from onward.compaction.pruning.rules import MAX_UNTRIMMED_TOKENS
from tests.support.conversation import Conversation, Tool
from tests.support.planner import OfflinePlanner, assistant, result, user
from tests.support.reply import Call
from tests.support.samples import prose

TEST = Call("Bash", {"command": "make test"})


def with_shell():
    return Conversation(tools=[Tool("Bash", "Runs a command.", {})]).user("Go.")


def shown_results(conversation, budget=10**6, summaries=False, **options):
    planner = OfflinePlanner(budget, summaries=summaries)
    context = planner.context(conversation.body(), **options)
    view = json.loads(planner.request.build_body(planner.request.render_view(prune(context, context.checkpoint)), {}))
    return [message["content"] for message in view["messages"] if message["role"] == "tool"]


def test_the_newest_logs_stay_whole_older_keep_their_ends_and_the_oldest_are_cleared():
    conversation = Conversation().user("Go.")
    texts = [f"HEAD{n} {prose(1000, n)} TAIL{n}" for n in range(12)]
    for text in texts:
        conversation.step(text, call=TEST)
    shown = shown_results(conversation)
    assert shown[-3:] == texts[-3:]
    for n in range(2, 9):
        assert shown[n].startswith(f"HEAD{n}") and shown[n].endswith(f"TAIL{n}") and len(shown[n]) < 1500
    assert shown[:2] == ["[Old output is left out of this copy only.]"] * 2


def test_a_log_at_the_threshold_is_intact_and_one_over_is_trimmed():
    at = "word" * MAX_UNTRIMMED_TOKENS
    over = at + "s"
    shown = shown_results(Conversation().user("Go.").step(at, call=TEST).step(over, call=TEST).work(3))
    assert shown[0] == at
    assert "this copy only" in shown[1]


def logs(conversation, steps):
    for n in range(steps):
        conversation.step(prose(900, n), call=TEST)
    return conversation


def source(seed):
    return "\n".join(f"value_{seed}_{n} = compute({n}, {seed})" for n in range(120))


def read(path):
    return Call("Read", {"file_path": path})


@pytest.mark.parametrize("call", [read("a.py"), Call("Bash", {"command": "sed -n 1,120p a.py"})])
def test_a_file_under_edit_outlasts_newer_reads(call):
    conversation = Conversation().user("Go.").step(source(0), call=call)
    conversation.step(
        "ok", call=Call("Edit", {"file_path": "a.py", "old_string": "value_0_7 ", "new_string": "seven "})
    )
    for n in range(1, 15):
        conversation.step(source(n), call=read(f"{n}.py"))
    shown = shown_results(conversation, budget=12_000)
    assert (shown[0], shown[-1]) == (source(0), source(14))
    assert "run the tool again" in shown[2]


def test_of_repeated_output_and_superseded_reads_only_the_newest_stays():
    newer = source(0).replace("value_0_7 ", "seven ")
    conversation = with_shell().step(source(0), call=read("/r/a.py")).step(prose(200), call=TEST)
    shown = shown_results(conversation.step(newer, call=read("/r/a.py")).step(prose(200), call=TEST).work(3))
    assert ["@7 shows it again" in shown[0], "@9 shows it again" in shown[1]] == [True, True]
    assert shown[2:4] == [newer, prose(200)]


IRREPLACEABLE = [
    Call("Task", {"description": "Find the leak"}),
    Call("WebFetch", {"url": "https://example.org/spec"}),
    Call("Skill", {"skill": "deploy"}),
    Call("send_email", {"to": "all"}),
    Call("Bash", {"command": "./charge-all --live"}),
    Call("Bash", {"command": "make test && git push"}),
    read("/skills/deploy/SKILL.md"),
]


@pytest.mark.parametrize("call", IRREPLACEABLE)
def test_what_cannot_be_had_again_stays_until_a_summariser_has_read_it(call):
    conversation = logs(Conversation().user("Go.").step(prose(700), call=call), 12)
    assert shown_results(conversation, summaries=True)[0] == prose(700)
    summary = Summary(3, b"", "The notes.")
    assert (
        shown_results(conversation, summaries=True, summary=summary)[0] == "[Old output is left out of this copy only.]"
    )


def test_a_notice_names_the_recall_channel_only_where_there_is_one():
    def notice(*tools):
        conversation = Conversation(tools=[Tool(name, "", {}) for name in tools]).user("Go.")
        return shown_results(logs(conversation, 12))[0]

    assert 'use `echo onward-recall "@3"`' in notice("Bash")
    assert 'use `mcp__x__onward_recall` with the query "@3"' in notice("Bash", "mcp__x__onward_recall")
    assert "recall" not in notice("Read")


def test_a_key_in_the_ends_of_a_log_is_not_copied():
    key = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zA2"
    shown = shown_results(
        Conversation().user("Go.").step(f"TOKEN={key}\n{prose(900)} {key} {prose(900)}", call=TEST).work(3)
    )
    assert shown[0].startswith("TOKEN=[secret]") and key not in shown[0]


def test_reminders_between_steps_do_not_age_results():
    messages = [user("Go."), assistant(None, "a"), result("a", prose(2000))]
    messages += [user("<system-reminder>Tick.</system-reminder>")] * 20
    context = OfflinePlanner().context(messages)
    assert estimate_freeable_tokens(context, context.checkpoint)[PROTECTED_STEPS] == 0


def test_pruning_twice_changes_nothing_more():
    context = OfflinePlanner().context(Conversation().user("Go.").work(14, result=1500).body())
    once = prune(context, context.checkpoint)
    assert context.view_tokens(once) < context.view_tokens(context.checkpoint) / 2
    assert prune(context, once) is once
    assert estimate_freeable_tokens(context, once)[PROTECTED_STEPS] == 0


def test_command_output_without_native_tools_is_pruned_and_the_task_is_not():
    task = prose(900)
    messages = []
    for n in range(14):
        messages += [assistant(f"Next.\n```bash\ncat f{n}\n```"), user(f"$ cat f{n}\n{prose(900, n)}")]
    planner = OfflinePlanner(14_000, native_tools=False)
    view = planner.view([user(task), *messages])["messages"]
    assert planner.actions == ("prune",)
    assert view[0]["content"] == task
    assert "left out" in view[2]["content"]


def test_the_template_of_a_finished_command_is_dropped_and_that_of_the_current_one_is_not():
    def command(name):
        call = f"<command-message>{name}</command-message>\n<command-name>/{name}</command-name>"
        return user(
            [
                {"type": "text", "text": text}
                for text in (call, f"Base directory for this skill: /s/{name}\nTemplate of {name}. {prose(400, name)}")
            ]
        )

    steps = [message for n in range(4) for message in (assistant(None, "a"), result("a"))]
    context = OfflinePlanner().context([command("review"), *steps, command("ship"), *steps])
    shown = context.view_text(prune(context, context.checkpoint))
    assert ("Template of review" in shown, "/review" in shown, "Template of ship" in shown) == (False, True, True)


def test_the_read_of_a_file_that_the_request_names_stays_however_large():
    def shown(request):
        text = prose(9000)
        conversation = Conversation().user(request).step(text, call=Call("Read", {"file_path": "/r/main.py"}))
        return shown_results(conversation.work(5), budget=20_000)[0] == text

    assert shown("Split main.py into modules.")
    assert not shown("Look around.")
