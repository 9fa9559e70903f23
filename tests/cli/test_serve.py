import asyncio
import json
import os
import pty
import re
import signal
import socket
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.cli.command import finish
from tests.support.client import KEY, post, send
from tests.support.conversation import Conversation
from tests.support.onward import wait_until

STORED_AT_ONCE = {"x-session-id": "mine", "x-onward-compact": "now"}


async def test_serve_needs_an_upstream(cli):
    done = await cli("serve", "--port", 0)
    assert done.code == 2
    assert "--upstream" in done.err


async def test_a_port_in_use_is_named(cli, provider):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = await cli("serve", "--upstream", provider.url, "--port", port)
    assert done.code == 2
    assert f"port {port}" in done.err


async def test_a_terminal_gets_a_link_that_signs_in_and_the_log_does_not(cli, provider):
    screen, terminal = pty.openpty()
    process = cli.start("serve", "--upstream", provider.url, "--port", 0, stdout=terminal)
    os.close(terminal)
    with open(screen) as lines:
        try:
            page, token = re.search(r"(http\S+/onward/)#token=(\w+)", await asyncio.to_thread(lines.readline)).groups()
            await send(page.removesuffix("/onward/"), Conversation().user("Hello.").work(10), STORED_AT_ONCE)
            headers = {"authorization": f"Bearer {token}"}
            async with aiohttp.ClientSession() as http, http.delete(page + "sessions/mine", headers=headers) as reply:
                assert reply.ok
        finally:
            process.terminate()
            done = await finish(process)
    assert done.code == 0
    assert token not in done.err


async def test_output_that_is_not_a_terminal_never_holds_the_token(start_onward):
    onward = await start_onward(env={"ONWARD_ADMIN_TOKEN": "open-sesame"})
    assert await onward.stop() == 0
    assert "listening on" in onward.log
    assert "open-sesame" not in onward.log
    assert "#token" not in onward.log


async def test_shadow_forwards_the_original_bytes_and_records_what_it_would_have_done(cli, provider, start_onward):
    provider.window = 1_000_000
    onward = await start_onward("--shadow", "--context-window", 8000)
    conversation = Conversation().user("Fix the build.")
    sent = []
    actions = []
    for _ in range(12):
        sent.append(json.dumps(conversation.work(2).body(stream=True), indent=1).encode())
        answer = await post(onward.root, "chat", sent[-1], {"x-session-id": "watched"})
        assert answer.ok
        actions.append(answer.action)
    await onward.stop()
    assert [seen.raw for seen in provider.seen] == sent
    assert all(action.startswith("shadow,") for action in actions)
    assert any("compact" in action for action in actions)
    session = (await cli("show", "watched", "--store", onward.store, "--json")).json
    assert session["shadow"]
    assert session["totals"]["compactions"]
    assert not session["totals"]["summaries"]
    assert session["view_tokens"] < 8000 < session["history_tokens"]


async def test_json_logs_are_one_object_a_line_without_text_or_keys(start_onward):
    onward = await start_onward("--log-format", "json", "--context-window", 8000)
    await send(onward.root, Conversation().user("A private matter.").work(30), {"x-session-id": 'a "name"'})
    await wait_until(lambda: '"kind":"call"' in onward.log)
    await onward.stop()
    [call] = [line for line in map(json.loads, onward.log.splitlines()) if line.get("kind") == "call"]
    assert (call["level"], call["session"], call["status"]) == ("info", 'a "name"', 200)
    assert "compact" in call["action"]
    assert call["view_tokens"] < call["history_tokens"]
    assert "private matter" not in onward.log
    assert KEY not in onward.log


def worker_pids(supervisor_pid):
    children = Path(f"/proc/{supervisor_pid}/task/{supervisor_pid}/children").read_text().split()
    return {int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()}


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_a_dead_worker_is_replaced_and_no_worker_outlives_its_supervisor(start_onward):
    onward = await start_onward("--workers", 2)
    supervisor_pid = onward.process.pid
    await wait_until(lambda: len(worker_pids(supervisor_pid)) == 2)
    victim = min(worker_pids(supervisor_pid))
    os.kill(victim, signal.SIGKILL)
    await wait_until(lambda: "1 of the workers died" in onward.log)
    await wait_until(lambda: len(worker_pids(supervisor_pid) - {victim}) == 2)
    assert (await send(onward.root, Conversation().user("Hello."))).ok

    workers = worker_pids(supervisor_pid)
    os.kill(supervisor_pid, signal.SIGKILL)
    await wait_until(lambda: not any(map(is_running, workers)))
