from onward.compaction.prune import TRIM_OVER, freeable, prune
from tests.support.conversation import Conversation
from tests.support.desk import Desk, assistant, result, user
from tests.support.samples import prose


def shown_results(conversation):
    desk = Desk(10**6)
    situation = desk.situation(conversation.body())
    desk.checkpoint = prune(situation, situation.checkpoint)
    return [message["content"] for message in desk.view(conversation.body())["messages"] if message["role"] == "tool"]


def test_the_newest_stay_whole_older_keep_their_ends_and_the_oldest_are_cleared():
    conversation, texts = Conversation().user("Go."), [f"HEAD{n} {prose(1000, n)} TAIL{n}" for n in range(12)]
    for text in texts:
        conversation.step(text)
    shown = shown_results(conversation)
    assert shown[-3:] == texts[-3:]
    for n in range(2, 9):
        assert shown[n].startswith(f"HEAD{n}") and shown[n].endswith(f"TAIL{n}") and len(shown[n]) < 1500
    assert all(text.startswith("[Old output left out of this copy only; run the tool again") for text in shown[:2])


def test_a_result_at_the_threshold_is_intact_and_one_over_is_trimmed():
    at, over = "word" * TRIM_OVER, "word" * TRIM_OVER + "s"
    shown = shown_results(Conversation().user("Go.").step(at).step(over).work(3))
    assert shown[0] == at
    assert "this copy only" in shown[1]


def test_a_shortened_result_keeps_the_names_in_its_middle():
    text = f"{prose(800, 1)} parse_invoice_line src/billing/ledger.py {prose(800, 2)}"
    for later_steps in (3, 12):
        shown = shown_results(Conversation().user("Go.").step(text).work(later_steps))[0]
        assert len(shown) < len(text) / 3
        assert "parse_invoice_line" in shown
        assert "src/billing/ledger.py" in shown


def test_reminders_between_steps_do_not_age_results():
    messages = [user("Go."), assistant(None, "a"), result("a", prose(2000))]
    messages += [user("<system-reminder>Tick.</system-reminder>")] * 20
    situation = Desk().situation(messages)
    assert freeable(situation, situation.checkpoint) == 0


def test_pruning_twice_changes_nothing_more():
    situation = Desk().situation(Conversation().user("Go.").work(14, result=1500).body())
    once = prune(situation, situation.checkpoint)
    assert situation.used(once) < situation.used(situation.checkpoint) / 2
    assert prune(situation, once) is once
    assert freeable(situation, once) == 0


def test_command_output_without_native_tools_is_pruned_and_the_task_is_not():
    task, messages = prose(900), []
    for n in range(14):
        messages += [assistant(f"Next.\n```bash\ncat f{n}\n```"), user(f"$ cat f{n}\n{prose(900, n)}")]
    desk = Desk(14_000, native_tools=False)
    view = desk.view([user(task), *messages])["messages"]
    assert desk.actions == ("prune",)
    assert view[0]["content"] == task
    assert "left out" in view[2]["content"]
