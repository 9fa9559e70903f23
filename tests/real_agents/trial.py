"""Runs one agent through the task and judges the run. Started by `__main__`, inside the namespaces."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import urlsplit

from tests.real_agents import task
from tests.real_agents.catalogue import AGENTS, ROOMY, Launch
from tests.real_agents.install import CACHE
from tests.support.environment import isolate
from tests.support.onward import Onward
from tests.support.provider import Provider
from tests.support.tap import Exchange, Tap
from tests.support.wire import Json

WINDOW = 32_768
COMMAND_SECONDS = 600
CALLS_PER_SUMMARY = 5  # the fewest that pass


async def trial(name: str, direct: bool) -> Json:
    agent, logs = AGENTS[name], CACHE / "logs" / name
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    async with AsyncExitStack() as stack:
        provider = Provider(ROOMY if direct else WINDOW, rules=agent.rules, reply=agent.model())
        server: Provider | Onward = await stack.enter_async_context(provider)
        if not direct:
            server = await stack.enter_async_context(Onward(logs, provider.url, "--context-window", WINDOW))
        tap = await stack.enter_async_context(Tap(urlsplit(server.root).port))
        # Outside the checkout, or the agent would find this project's own files above its workspace.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        status = await run(agent.launch(CACHE / name, tap.root), scratch, logs / "agent.log")
    (logs / "provider.jsonl").write_bytes(b"".join(seen.raw + b"\n" for seen in provider.seen))
    return judge(provider, tap.posts(), status, direct)


async def run(launch: Launch, scratch: Path, log: Path) -> int:
    """Gives the exit status of the first command that fails, or 0."""
    home, workspace = scratch / "home", scratch / "workspace"
    home.mkdir()
    task.prepare(workspace)
    for relative, text in launch.files.items():
        (home / relative).parent.mkdir(parents=True, exist_ok=True)
        (home / relative).write_text(text)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "TERM": "dumb", **launch.env}
    for command in launch.commands:
        with log.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *command, cwd=workspace, env=env, stdin=asyncio.subprocess.PIPE, stdout=output, stderr=output
            )
        try:
            await asyncio.wait_for(process.communicate(launch.stdin.encode()), COMMAND_SECONDS)
        except TimeoutError:
            process.kill()
        if status := await process.wait():
            return status
    return 0


def judge(provider: Provider, posts: list[Exchange], status: int, direct: bool) -> Json:
    last = provider.views[-1].text if provider.views else ""
    figures = {
        "api": provider.seen[0].dialect if provider.seen else "",
        "calls": len(posts),
        "failed": sum(not post.answer.ok for post in posts),
        "invalid": len(provider.faults),
        "overflows": len(provider.overflows),
        "compactions": sum("compact" in post.answer.action for post in posts),
        "summaries": len(provider.summaries),
        "largest view": max((seen.tokens for seen in provider.views), default=0),
    }
    problems = {
        f"the agent exited with {status}": status,
        "the agent saw a call fail": figures["failed"],
        f"invalid requests: {sorted(set(provider.faults))[:3]}": provider.faults,
        "the last step is not in the last view": task.mark(task.STEPS) not in last,
        "the user's rule is not in the last view": task.RULE not in last,
        "fewer than two compactions": not direct and figures["compactions"] < 2,
        "too many summary calls": figures["summaries"] * CALLS_PER_SUMMARY > figures["calls"],
    }
    return {"figures": figures, "problems": [problem for problem, found in problems.items() if found]}


if __name__ == "__main__":
    isolate()
    print(json.dumps(asyncio.run(trial(sys.argv[1], "--direct" in sys.argv))))
