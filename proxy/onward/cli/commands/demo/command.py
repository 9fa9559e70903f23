"""Runs the scripted agent against the scripted provider twice: first directly, and then through the real proxy.

Everything listens on the loopback interface, no settings are read, and the store is thrown away afterwards.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import TypedDict

import aiohttp
from aiohttp import web

from onward.cli.commands.demo import script
from onward.cli.formatting import format_actions
from onward.cli.output import CommandError, ExitCode, echo, echo_json, pluralise
from onward.compaction.checkpoint import Action
from onward.core.records import SessionIdentity
from onward.engine.summaries.jobs import SummaryJobs
from onward.server.runner import bind_listener, listener_url, run_server
from onward.settings import Settings
from onward.store.models import Event, EventKind
from onward.store.sql_store import SqlStore
from onward.upstream.address import Address

Narrator = Callable[[str], None]  # It prints a line, or does nothing under `--json`.
BAR_CHARACTERS = 24  # The width of the bar that stands for the whole window.
PROGRESS_INTERVAL_STEPS = 5  # The steps between lines of progress while Onward does nothing new.
POLL_SECONDS = 0.005


class DemoResult(TypedDict):
    """The JSON output: how many steps each run completed, and the number of compactions with the last handoff."""

    direct_steps: int
    onward_steps: int
    compactions: int
    handoff: str


def run_demo(options: argparse.Namespace) -> int:
    """Run the demo, narrating it unless `--json` is given."""
    if options.json:
        echo_json(asyncio.run(_compare_runs(lambda line: None)))
    else:
        asyncio.run(_compare_runs(echo))
    return ExitCode.OK


async def _compare_runs(narrate: Narrator) -> DemoResult:
    provider = script.ScriptedProvider()
    narrate("The proxy in this demo is real. The agent and the provider are scripted: no model is called.")
    narrate(f"The task takes {script.STEP_COUNT} steps, and the context window is {script.WINDOW_TOKENS:,} tokens.")
    async with _serve_provider(provider) as provider_url:
        narrate("\n1. Without Onward (each bar shows how full the context window is)")
        direct_steps = await _run_agent(provider_url, narrate)
        narrate("\n2. The same agent, with its base URL set to Onward")
        onward_steps, handoffs = await _run_through_onward(provider_url, narrate)

    if onward_steps < script.STEP_COUNT or not handoffs or script.RULE not in provider.last_view:
        raise CommandError("The demo failed, which is a bug in Onward. Please report it.")
    narrate(f"\n3. The text that replaced the older messages in the last compaction\n\n{handoffs[-1]}\n")
    narrate(f"Without Onward, the task failed after {direct_steps} of {script.STEP_COUNT} steps.")
    narrate(f"With Onward, the task finished after {pluralise(len(handoffs), 'compaction')}.")
    narrate(f"The last request still contained the user's rule from step {script.RULE_STEP}, word for word.")
    narrate("\nNext, try your own agent: `onward run claude`, or `onward run --upstream URL -- COMMAND`")
    return DemoResult(
        direct_steps=direct_steps, onward_steps=onward_steps, compactions=len(handoffs), handoff=handoffs[-1]
    )


@contextlib.asynccontextmanager
async def _serve_provider(provider: script.ScriptedProvider) -> AsyncIterator[str]:
    """Serve the scripted provider on a free port, and yield its base URL."""

    async def answer(request: web.Request) -> web.Response:
        status, body = provider.respond(await request.json())
        return web.json_response(body, status=status)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        _, port = runner.addresses[0]
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        await runner.cleanup()


async def _run_through_onward(provider_url: str, narrate: Narrator) -> tuple[int, list[str]]:
    """Run the agent behind a proxy, and return the number of steps that it completed and the text of each handoff."""
    compacting_calls: list[tuple[SessionIdentity, Event]] = []

    def note_event(identity: SessionIdentity, event: Event) -> None:
        if event.kind is EventKind.CALL and Action.COMPACT in event.actions:
            compacting_calls.append((identity, event))

    with tempfile.TemporaryDirectory(prefix="onward-") as folder:
        settings = Settings(
            upstream=Address.parse(provider_url),
            port=0,
            store=str(Path(folder, "onward.db")),
            context_window=script.WINDOW_TOKENS,
            tokenizer="estimate",
        )
        with bind_listener(settings) as listener:
            async with run_server(settings, listener) as server:
                server.engine.write_buffer.listeners.append(note_event)
                steps = await _run_agent(f"{listener_url(listener)}/v1", narrate, server.engine.summary_jobs)
                return steps, await _load_handoffs(server.engine.store, compacting_calls)


async def _load_handoffs(store: SqlStore, compacting_calls: list[tuple[SessionIdentity, Event]]) -> list[str]:
    handoffs = []
    for identity, call in compacting_calls:
        checkpoint = await store.load_checkpoint(identity.key, call.checkpoint)
        if checkpoint and checkpoint.handoff:
            handoffs.append(checkpoint.handoff.text)
    return handoffs


async def _run_agent(base_url: str, narrate: Narrator, summary_jobs: SummaryJobs | None = None) -> int:
    """Run a plain tool loop that sends its whole history every time, and return how many steps it completed."""
    request = script.build_first_request()
    completed_steps = 0
    async with aiohttp.ClientSession() as http:
        while True:
            async with http.post(f"{base_url}/chat/completions", json=request) as response:
                reply = await response.json()
            if response.status != HTTPStatus.OK:
                narrate(f"   step {completed_steps + 1:2}  FAILED with {response.status}: {reply['error']['message']}")
                return completed_steps
            message = reply["choices"][0]["message"]
            if "tool_calls" not in message:
                narrate(f"   FINISHED: {message['content']}")
                return completed_steps
            request["messages"] += [message, script.build_tool_result(completed_steps)]
            completed_steps += 1
            _narrate_progress(completed_steps, reply["usage"]["prompt_tokens"], response.headers, narrate)
            while summary_jobs and summary_jobs.in_flight:  # A real step takes time. This makes every run the same.
                await asyncio.sleep(POLL_SECONDS)
            if completed_steps == script.RULE_STEP:
                request["messages"].append({"role": "user", "content": script.RULE})


def _narrate_progress(step: int, view_tokens: int, headers: Mapping[str, str], narrate: Narrator) -> None:
    action = headers.get("x-onward-action", "pass")
    history_tokens = view_tokens  # For an unchanged call, the provider's count is better than Onward's estimate.
    if action != "pass":
        history_tokens = max(view_tokens, int(headers.get("x-onward-history-tokens", 0)))
    if action in ("pass", "reuse"):
        action = ""
    if not action and step % PROGRESS_INTERVAL_STEPS != 0:
        return
    bar = "#" * round(BAR_CHARACTERS * view_tokens / script.WINDOW_TOKENS)
    sizes = f"sent {view_tokens:5,} of {history_tokens:6,} tokens"
    narrate(f"   step {step:2}  {sizes} [{bar:.<{BAR_CHARACTERS}}] {format_actions(action.split(','))}".rstrip())
