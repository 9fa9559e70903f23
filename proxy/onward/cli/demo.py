"""`onward demo`: one scripted agent, run against a scripted provider directly and then through the real proxy."""

from __future__ import annotations

import argparse
import asyncio
from collections.abc import Callable, Mapping

import aiohttp

from onward.cli.demo_script import RULE, RULE_STEP, STEPS, WINDOW, ScriptedProvider, opening, result
from onward.cli.output import Failure, counted, say, say_json
from onward.cli.rehearsal import Record, rehearsing
from onward.server.runner import bind_listener, listener_url, run_server
from onward.settings import Settings

BAR_CHARACTERS = 24  # the whole window
PROGRESS_STEPS = 5  # between lines, when nothing happens
Tell = Callable[[str], None]


def main(options: argparse.Namespace) -> int:
    outcome = asyncio.run(_demo((lambda _: None) if options.json else say))
    if options.json:
        say_json(outcome)
    return 0


async def _demo(tell: Tell) -> dict[str, object]:
    provider = ScriptedProvider()
    tell("The proxy in this demo is real. The agent and the provider are scripted: no model is called.")
    tell(f"The task takes {STEPS} steps, and the provider's window is {WINDOW:,} tokens.")
    base = Settings(port=0, context_window=WINDOW, tokenizer="estimate")
    async with rehearsing(base, provider.respond) as settings:
        tell("\n1. Straight to the provider")
        direct = await _agent(str(settings.upstream), tell)
        tell("\n2. The same agent, with its base URL set to Onward")
        with bind_listener(settings) as listener:
            async with run_server(settings, listener) as server:
                record = Record(server.engine)
                steps = await _agent(listener_url(listener) + "/v1", tell)
                handoffs = list((await record.handoffs()).values())
    if steps < STEPS or not handoffs or RULE not in provider.last_view:
        raise Failure("The demo did not go as it should. Please report this.")
    tell(f"\n3. The final handoff, which the model saw in place of the early steps\n\n{handoffs[-1]}\n")
    tell(f"Directly, the run failed after {direct} of {STEPS} steps.")
    tell(f"Through Onward it finished, with {counted(len(handoffs), 'compaction')}.")
    tell(f"The rule that the user gave at step {RULE_STEP} was still in view, word for word.")
    tell("\nNext, with your own agent: onward run --upstream URL -- COMMAND")
    return {"direct_steps": direct, "onward_steps": steps, "compactions": len(handoffs), "handoff": handoffs[-1]}


async def _agent(base_url: str, tell: Tell) -> int:
    """A plain tool loop that sends its whole history every time. Returns the steps that it completed."""
    body, step = opening(), 0
    async with aiohttp.ClientSession() as http:
        while True:
            async with http.post(f"{base_url}/chat/completions", json=body) as response:
                answer = await response.json()
            if response.status != 200:
                tell(f"   step {step + 1:2}  FAILED with {response.status}: {answer['error']['message']}")
                return step
            message = answer["choices"][0]["message"]
            if "tool_calls" not in message:
                tell(f"   FINISHED: {message['content']}")
                return step
            body["messages"] += [message, result(step)]
            step += 1
            _progress(step, answer["usage"]["prompt_tokens"], response.headers, tell)
            if step == RULE_STEP:
                body["messages"].append({"role": "user", "content": RULE})


def _progress(step: int, view: int, headers: Mapping[str, str], tell: Tell) -> None:
    action = headers.get("x-onward-action", "pass")
    action = "" if action in ("pass", "reuse") else action
    if action or step % PROGRESS_STEPS == 0:
        history = max(view, int(headers.get("x-onward-history-tokens", 0)))
        bar = "#" * round(BAR_CHARACTERS * view / WINDOW)
        tell(f"   step {step:2}  history {history:6,}  view {view:5,} [{bar:.<{BAR_CHARACTERS}}] {action}".rstrip())
