"""A tool call's line takes its verdict from the harness's structure alone, and can be read."""

import json

import pytest

from onward.analysis.tools.call_lines import build_call_line
from onward.analysis.tools.exchanges import list_exchanges
from tests.support.planner import analysis_of
from tests.support.reply import Call
from tests.support.samples import prose
from tests.support.steps import conversation_of, shell


def line_of(step):
    [exchange] = list_exchanges(analysis_of(conversation_of(step).body()))
    return build_call_line(exchange)


@pytest.mark.parametrize(
    "form",
    [
        "Exit code 3\n{}",
        "Chunk ID: 4f\nWall time: 2 seconds\nProcess exited with code 3\nOutput:\n{}",
        "Exit code: 3\nWall time: 2 seconds\nOutput:\n{}",
        "<returncode>3</returncode>\n<output>\n{}\n</output>",
        "{}\n\nCommand exited with code 3",
        "{}\n[The command completed with exit code 3.]",
        "Command: ./deploy\nDirectory: (root)\nOutput: {}\nError: (none)\nExit Code: 3\nSignal: (none)",
    ],
)
@pytest.mark.parametrize("output", ["Deployed successfully", f"{prose(2000)}\nDeployed successfully"], ids=len)
def test_the_harness_s_exit_status_is_kept_whatever_the_output_says(form, output):
    line = line_of(shell("./deploy", form.format(output)))
    assert line.verdict == "exit 3"
    assert line.outcome.endswith("Deployed successfully")


@pytest.mark.parametrize(
    "output",
    [
        "worker 3 started\nProcess exited with code 1\nall workers healthy",
        "Process exited with code 1\nall workers healthy",
        "job 7\nExit code 1\nall workers healthy",
        "Traceback (most recent call last):\nFAILED\nall workers healthy",
    ],
)
def test_words_in_an_output_give_no_verdict(output):
    line = line_of(shell("docker logs web", output))
    assert (line.verdict, line.outcome) == ("", output.replace("\n", " ⏎ "))


def test_a_file_s_text_holds_no_exit_status():
    assert line_of((Call("Read", {"file_path": "log.txt"}), "Exit code 1\nmore")).text == "Read log.txt"


def test_a_long_command_is_cut_once_at_its_end():
    command = "python3 -c '" + "; ".join(f"check(seed={n}, weights=[0.5, 1.0])" for n in range(60)) + "'"
    shown = line_of(shell(command)).call.removeprefix("Bash ")
    assert shown.count("…") == 1
    assert command.startswith(shown.removesuffix(" …"))


@pytest.mark.parametrize("words_before", range(0, 120, 17))
def test_a_url_is_whole_or_absent(words_before):
    url = f"https://shop.test/orders/{'segment/' * 40}?page=2"
    shown = line_of(shell(f"./fetch {'word ' * words_before}{url} --retry 3")).call
    assert url in shown or "shop.test" not in shown
    assert url in shown or words_before > 60


def test_a_sub_agent_s_line_has_its_findings_and_neither_its_prompt_nor_its_greeting():
    call = Call("Task", {"description": "Find the leak", "prompt": "You are a careful reviewer. Look everywhere."})
    report = f"Perfect! I now have all that I need.\n\nThe leak is in `retry.py`. {prose(200)}"
    assert line_of((call, report)).text.startswith("Task Find the leak -> The leak is in `retry.py`.")


def test_a_long_list_of_records_shows_its_first_ones_whole():
    rows = [{"number": 100 + n, "title": f"Change {n}", "state": "MERGED"} for n in range(40)]
    outcome = line_of(shell("./list --json", json.dumps(rows))).outcome
    assert outcome.startswith("0.number=100 0.title=Change 0 0.state=MERGED 1.number=101")
    assert outcome.endswith("(and more fields)")


def test_a_cut_outcome_says_how_long_the_output_was():
    output = "\n".join(f"checked package number {n}" for n in range(50))
    assert "[… 50 lines in all …]" in line_of(shell("./run", output)).outcome


def test_a_command_that_ran_with_more_rights_says_so():
    call = Call("exec_command", {"cmd": "git branch x", "sandbox_permissions": "require_escalated"})
    assert line_of((call, "ok")).call == "exec_command (sandbox_permissions=require_escalated) git branch x"


def test_a_report_that_opens_with_its_verdict_keeps_it():
    report = f"No, the migration is not safe to run.\n\n{prose(200)}"
    assert "not safe" in line_of((Call("Task", {"description": "Review"}), report)).outcome


def test_a_long_answer_to_an_edit_keeps_its_end():
    answer = f"Attempting to write the file through the sandbox broker.\n{prose(100)}\nDENIED: nothing written"
    assert line_of((Call("Write", {"file_path": "a.py", "content": "x"}), answer)).outcome.endswith("nothing written")


def test_a_json_result_keeps_its_numbers_and_nulls():
    assert line_of((Call("get_order", {}), '{"amount": 12.10, "refund": null}')).outcome == "amount=12.10 refund=null"


def test_only_a_tool_that_runs_commands_has_an_exit_status():
    assert line_of((Call("mcp__ci__get_job_log", {}), "Exit code 1\nfoo")).verdict == ""
