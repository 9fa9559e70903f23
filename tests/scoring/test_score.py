"""Runs `scripts/score` on generated logs, with real proxies. No assertion depends on when a summary lands."""

import json
import os
import shlex
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from scoring import cli, timed
from scoring.errors import ScoringError
from scoring.terminal import ExitStatus
from tests.scoring.logs import claude_entries, codex_entries, tool_loop, usage_of, write

pytestmark = pytest.mark.usefixtures("vocabulary")

MESSAGES = tool_loop()
WINDOWS = ["--window", "8192", "--session-window", "12000"]


@pytest.fixture
def calls(vocabulary):
    return usage_of(MESSAGES, unlogged_tokens=2000)


@pytest.fixture
def logs(tmp_path, calls):
    write(tmp_path / "claude.jsonl", claude_entries(MESSAGES, calls))
    write(tmp_path / "codex.jsonl", codex_entries(MESSAGES, calls))
    write(tmp_path / "no-calls.jsonl", [{"type": "summary"}])
    return tmp_path


def score(capsys, *arguments):
    status = cli.main([*map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_onward_keeps_both_sessions_alive_and_ignores_the_users_own_settings(logs, calls, capsys, monkeypatch):
    monkeypatch.setenv("ONWARD_SHADOW", "on")
    (logs / "random.py").write_text("raise SystemExit('This file of the user was imported.')")
    monkeypatch.chdir(logs)
    monkeypatch.setattr(
        timed, "IDLE_LIFETIMES", 0
    )  # The pause after the last call takes seconds, and `fit` ignores it.
    status, report = score(capsys, logs, *WINDOWS, "--flags=--summary off --tokenizer estimate", "--jobs", "1")
    assert status is ExitStatus.OK
    for replay in report["small_window"], report["timed"]:
        assert list(replay["recordings"]) == ["claude", "codex"]
        assert [replay["total"][name] for name in ("calls", "failed", "invalid", "words")] == [2 * len(calls), 0, 0, 1]
    assert report["small_window"]["total"]["past_window"] > 0
    assert report["timed"]["total"]["direct_failed"] > 0


def test_a_relay_overflows_the_window_and_has_nothing_in_view(logs, capsys):
    status, report = score(capsys, logs, *WINDOWS, "--proxy", "relay", "--only", "small-window")
    total = report["small_window"]["total"]
    assert status is ExitStatus.FAILED
    assert total["failed"] == total["overflow"] == total["past_window"] > 0
    assert total["words"] == total["lines"] == total["newest"] == 0


def test_a_relay_costs_what_the_direct_calls_do_which_is_what_the_log_says(logs, capsys):
    status, report = score(capsys, logs, "--proxy", "relay", "--only", "timed", "--jobs", "2")
    assert status is ExitStatus.OK
    for scores in report["timed"]["recordings"].values():
        assert (scores["bill"], scores["fair"], scores["lines"]) == (1, 1, 1)
        assert scores["model"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--proxy", "my-proxy"], "must contain {port} and {upstream}"),
        (["--proxy", "relay", "--policy", "save"], "are for Onward"),
        (["--proxy", "echo broken {port} {upstream}"], "did not start listening on its port. Its output was:\nbroken"),
    ],
)
def test_a_bad_proxy_is_refused_with_the_cause(logs, arguments, message):
    with pytest.raises(ScoringError) as error:
        cli.main([str(logs), *arguments])
    assert message in str(error.value)


def test_a_log_without_calls_is_an_error_if_it_is_named(logs):
    with pytest.raises(ScoringError, match="no call to a model"):
        cli.main([str(logs / "claude.jsonl"), str(logs / "no-calls.jsonl")])


def test_a_log_whose_usage_the_simulation_cannot_match_is_flagged(logs, calls, capsys, monkeypatch):
    monkeypatch.setattr(timed, "IDLE_LIFETIMES", 0)
    write(logs / "uncached.jsonl", claude_entries(MESSAGES, [replace(call, cached=0) for call in calls]))
    cli.main([str(logs / "claude.jsonl"), str(logs / "uncached.jsonl"), "--proxy=relay", "--only=timed", "--jobs=1"])
    [warning] = capsys.readouterr().err.splitlines()
    assert warning.startswith("The bill of uncached is unreliable")


# It signals only once the scorer has connected, and so has finished starting it.
SIGNALLING_PROXY = """
import os, signal, socket, sys, time
note, name, directory, port, _ = sys.argv[1:]
with open(note, "w") as file:
    print(os.getpid(), directory, file=file)
connection = socket.create_server(("127.0.0.1", int(port))).accept()
os.kill(os.getppid(), signal.Signals["SIG" + name])
time.sleep(60)
"""


@pytest.mark.parametrize("name", ["HUP", "TERM"])
def test_a_signal_leaves_no_proxy_and_no_store_behind(logs, name):
    note = logs / "note"
    proxy = shlex.join([sys.executable, "-c", SIGNALLING_PROXY, str(note), name]) + " {dir} {port} {upstream}"
    result = subprocess.run(
        [sys.executable, "-m", "scoring.cli", logs / "claude.jsonl", "--only=small-window", "--proxy", proxy],
        env=os.environ | {"PYTHONPATH": str(Path(cli.__file__).parents[1])},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    )
    pid, directory = note.read_text().strip().split(maxsplit=1)
    assert result.returncode == ExitStatus.INTERRUPTED
    assert not Path(directory).exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
