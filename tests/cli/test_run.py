import asyncio
import fcntl
import json
import os
import pty
import re
import signal
import sys
import termios

import pytest

from onward.cli.providers import find_routes, is_ollama_host, serves_aws_sdks
from onward.cli.wording import describe_actions
from onward.settings import load_settings
from onward.upstream.address import Address
from tests.cli.command import EXAMPLES, finish
from tests.support.provider import MODEL, Provider
from tests.support.reply import Call, Reply
from tests.support.samples import prose

PYTHON = ("--", sys.executable, "-c")
SHOW_VARIABLES = "import json, os; print(json.dumps(dict(os.environ)))"
GET = """
import contextlib, os, sys, urllib.request
for name in sys.argv[1:]:
    with contextlib.suppress(OSError):
        urllib.request.urlopen(f"{os.environ[name]}/{name}")
"""
COUNT_SIGNALS = """
import os, signal, sys, urllib.request
wanted = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while signal.sigwait(wanted) == signal.SIGINT:
    print("interrupted", urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models").status, flush=True)
sys.exit(7)
"""


async def test_run_carries_a_real_sdk_program_past_its_window_with_no_other_set_up(cli, provider):
    steps = 30
    provider.window = 6000
    provider.models[0]["max_model_len"] = provider.window
    (cli.home / "notes.txt").write_text(prose(100, "notes"))

    def reply(_):
        done = len(provider.views)
        return Reply(prose(400, done), (Call("read_file", {"path": "notes.txt"}),)) if done <= steps else Reply("Over.")

    provider.reply = reply
    env = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "sk-mine"}
    done = await cli("run", "--", sys.executable, EXAMPLES / "tool_loop.py", MODEL, "Study the notes.", env=env)
    assert done.code == 0
    assert done.out.endswith("Over.\n")
    assert provider.summaries
    assert not provider.faults
    assert not provider.overflows
    assert "Study the notes." in provider.views[-1].text
    assert "sk-mine" in provider.views[-1].headers["authorization"]
    start, counts, line = done.err.splitlines()
    assert re.fullmatch(r"onward: Policy fit: .+\. Inspector: http://127.0.0.1:\d+/onward/", start)
    session, log = re.search(r"Session: (\w+)\. Log: (.+)", line).groups()
    shown = (await cli("show", session, "--json")).json
    assert shown["history_tokens"] > 2 * provider.window
    assert shown["totals"]["compactions"]
    actions = describe_actions(shown["totals"]["prunes"], shown["totals"]["compactions"])
    assert counts.startswith(f"onward: {steps + 1} calls, {actions}. The history reached ")
    assert (await cli("status")).out.endswith(f", {actions}\n")
    assert "action=compact" in (cli.home / log).read_text()


async def test_a_key_that_rotates_keeps_its_session(cli, provider):
    twice = f"for key in a b; do OPENAI_API_KEY=$key sh {EXAMPLES / 'curl.sh'} {MODEL}; done"
    assert (await cli("run", "--upstream", provider.url, "--", "sh", "-c", twice)).code == 0
    assert [session["calls"] for session in (await cli("sessions", "--json")).json["sessions"]] == [2]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("--upstream", {"OPENAI_BASE_URL", "OPENAI_API_BASE"}), ("--anthropic-upstream", {"ANTHROPIC_BASE_URL"})],
)
async def test_only_a_known_providers_variables_are_set(cli, provider, flag, expected):
    env = {"http_proxy": provider.root, "no_proxy": "localhost"}
    done = await cli("run", flag, provider.root, *PYTHON, SHOW_VARIABLES, env=env)
    assert {name for name in done.json if name.startswith(("OPENAI_", "ANTHROPIC_"))} == expected
    assert done.json["no_proxy"] == "localhost,127.0.0.1"
    assert "No model call went through Onward" in done.err


@pytest.mark.parametrize(
    ("upstream", "host", "expected"),
    [
        ("ollama", "", True),
        ("ollama", "0.0.0.0", True),
        ("http://box:11434/v1", "box", True),
        ("https://box/llm/v1", "https://box/llm/", True),
        ("ollama", "box", False),
        ("ollama", "localhost:nine", False),
        ("llamacpp", "", False),
        ("openai", "0.0.0.0:443", False),
    ],
)
def test_ollamas_variable_is_set_only_if_it_leads_to_the_upstream(upstream, host, expected):
    assert is_ollama_host(Address.parse(upstream), {"OLLAMA_HOST": host}) is expected


@pytest.mark.parametrize(
    ("upstream", "environment", "expected"),
    [
        ("https://bedrock-runtime.eu-west-1.amazonaws.com", {"AWS_BEARER_TOKEN_BEDROCK": "k"}, True),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com", {}, False),  # Onward would break the signature.
        ("http://box/b", {"AWS_BEARER_TOKEN_BEDROCK": "k", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "http://box/b/"}, True),
        ("openai", {"AWS_BEARER_TOKEN_BEDROCK": "k"}, False),
    ],
)
def test_bedrocks_variable_is_set_only_if_calls_can_succeed_through_onward(upstream, environment, expected):
    [route] = find_routes(load_settings({"upstream": upstream}, {}), environment)
    assert serves_aws_sdks(route, environment) is expected


def relayed_paths(provider):
    """Leaves out the request with which `run` asks whether the upstream is an Onward."""
    return [seen.request.path for seen in provider.others if seen.request.path != "/onward/health"]


async def test_each_variable_leads_to_its_own_provider_and_path(cli, provider):
    async with Provider() as other:
        env = {"OPENAI_BASE_URL": provider.root + "/unversioned", "ANTHROPIC_BASE_URL": other.root}
        await cli("run", *PYTHON, GET, *env, env=env)
    assert relayed_paths(provider) == ["/unversioned/OPENAI_BASE_URL"]
    assert relayed_paths(other) == ["/ANTHROPIC_BASE_URL"]


async def test_without_an_upstream_run_says_how_to_give_one_and_runs_nothing(cli):
    done = await cli("run", "--", "touch", "ran", env={"OPENAI_API_KEY": "sk-mine"})
    assert done.code == 2
    assert "--upstream" in done.err
    assert not list(cli.home.iterdir())


@pytest.mark.parametrize(
    ("command", "code"),
    [(["sh", "-c", "exit 3"], 3), (["sh", "-c", "kill -9 $$"], 137), (["./absent"], 127), (["/"], 126), ([], 2)],
)
async def test_the_exit_code_is_a_shells(cli, provider, command, code):
    assert (await cli("run", "--upstream", provider.url, "--", *command)).code == code


async def test_arguments_reach_the_command_as_they_are(cli, provider):
    done = await cli("run", "--upstream", provider.url, "--", "echo", "--store", "--", "a  b", "--help")
    assert done.out == "--store -- a  b --help\n"


@pytest.mark.parametrize("by_keyboard", [False, True])
async def test_an_interrupt_reaches_the_command_once_and_the_proxy_outlasts_it(cli, provider, by_keyboard):
    keyboard, terminal = pty.openpty()
    options = {"stdin": terminal, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)} if by_keyboard else {}
    process = cli.start("run", "--upstream", provider.url, *PYTHON, COUNT_SIGNALS, **options)
    with open(keyboard, "wb", buffering=0) as keys:
        os.close(terminal)
        try:
            assert await asyncio.to_thread(process.stdout.readline) == "ready\n"
            keys.write(b"\x03") if by_keyboard else process.send_signal(signal.SIGINT)
            assert await asyncio.to_thread(process.stdout.readline) == "interrupted 200\n"
        finally:
            process.terminate()
            done = await finish(process)
    assert (done.code, len(relayed_paths(provider))) == (7, 1)


CALL_WITH_AND_WITHOUT_THE_TOKEN = """
import os, re, sys, urllib.error, urllib.request
given = os.environ["OPENAI_BASE_URL"]
for url in (given, re.sub(r"/with-token/\\w+", "", given), re.sub(r"/with-token/\\w", "/with-token/x", given)):
    try:
        print(urllib.request.urlopen(url + "/models").status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""


@pytest.mark.parametrize("variable", ["ONWARD_API_KEY", "ONWARD_SUMMARY_API_KEY"])
async def test_a_key_that_the_proxy_holds_can_be_spent_only_by_its_command(cli, provider, variable):
    done = await cli(
        "run", "--upstream", provider.url, *PYTHON, CALL_WITH_AND_WITHOUT_THE_TOKEN, env={variable: "sk-held"}
    )
    assert done.out.split() == ["200", "401", "401"]
    assert relayed_paths(provider) == ["/v1/models"]
    assert "with-token" not in done.err


CALL_WITH_THE_TOKEN_IN_A_HEADER = """
import os, re, urllib.error, urllib.request
origin, token = re.match(r"(.*)/with-token/(\\w+)", os.environ["OPENAI_BASE_URL"]).groups()
for headers in ({"x-onward-token": token}, {"authorization": "Bearer " + token}):
    try:
        print(urllib.request.urlopen(urllib.request.Request(origin + "/v1/models", headers=headers)).status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""


async def test_the_token_of_the_base_url_counts_in_no_header_since_headers_are_taken_from_any_user(cli, provider):
    program = (*PYTHON, CALL_WITH_THE_TOKEN_IN_A_HEADER)
    done = await cli("run", "--upstream", provider.url, *program, env={"ONWARD_API_KEY": "sk-held"})
    assert done.out.split() == ["401", "401"]


DOCTOR_IN_A_RUN = """
import os, subprocess, sys
print(os.environ["OPENAI_BASE_URL"].split("/")[4], flush=True)
subprocess.run([sys.executable, "-m", "onward.cli", "doctor", "--json"])
"""


async def test_doctor_inside_a_run_does_not_print_the_token_of_the_base_url(cli, provider):
    done = await cli("run", "--upstream", provider.url, *PYTHON, DOCTOR_IN_A_RUN, env={"ONWARD_API_KEY": "sk-held"})
    token, report = done.out.split("\n", 1)
    assert "/with-token/.../v1" in json.loads(report)["models"][0]["upstream"]
    assert token not in report + done.err


AS_ANOTHER_USER = """
import os, socket, urllib.parse
url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
os.setuid(65534)
with socket.socket() as connection:
    connection.connect((b"127.0.0.1", url.port))
    connection.sendall(f"GET {url.path}/models HTTP/1.1\\r\\nhost: localhost\\r\\n\\r\\n".encode())
    print(connection.recv(12).decode())
"""


@pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="it takes root on Linux to become another user"
)
async def test_another_user_who_has_seen_the_base_url_cannot_spend_it(cli, provider):
    done = await cli("run", "--upstream", provider.url, *PYTHON, AS_ANOTHER_USER, env={"ONWARD_API_KEY": "sk-held"})
    assert done.out.split() == ["HTTP/1.1", "401"]
