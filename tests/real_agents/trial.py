"""Runs one agent through the task and judges the run. Started by `__main__`, inside the namespaces."""

from __future__ import annotations

import asyncio
import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from tests.real_agents import task
from tests.real_agents.catalogue import AGENTS, ROOMY, Agent, Launch
from tests.real_agents.install import CACHE
from tests.support.clouds import Cloud
from tests.support.environment import isolate
from tests.support.onward import EXECUTABLE
from tests.support.provider import Provider
from tests.support.storing_provider import StoringProvider
from tests.support.wire import Json

TALLY = re.compile(r"onward: (\d+) calls?(?: \((\d+) failed\))?, \d+ prunes?, (\d+) compaction")
RUN_LOGS = ".local/state/onward"
LOGINS = ("Bearer sk-ant-oat", "Bearer e30.")
COMMAND_SECONDS = 600
CALLS_PER_SUMMARY = 5  # the fewest that pass


async def trial(name: str, direct: bool) -> Json:
    agent = AGENTS[name]
    logs = CACHE / "logs" / name
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    folder = CACHE / (agent.installed_as or name)
    model = agent.model()
    async with AsyncExitStack() as stack:
        kind = agent.provider or (StoringProvider if agent.stored_by else Cloud)
        provider = kind(agent.window or (ROOMY if direct else agent.small), rules=agent.rules, reply=model)
        await stack.enter_async_context(provider)
        launch = agent.launch(folder, provider.root)
        if not direct:
            # Onward's own settings come by variable, so that the command is the one that a user types.
            settings = {"ONWARD_STORE": str(logs / "onward.db"), "ONWARD_CONTEXT_WINDOW": str(provider.window)}
            settings["TIKTOKEN_CACHE_DIR"] = os.environ.get("TIKTOKEN_CACHE_DIR", "")
            commands = [
                [EXECUTABLE, "run", *([] if launch.programs else ["--"]), *command] for command in launch.commands
            ]
            launch = replace(launch, commands=commands, env=launch.env | settings)
        # Outside the checkout, or the agent would find this project's own files above its workspace.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        status = await run(launch, scratch, logs / "agent.log")
        for kept in (".claude/projects", ".codex/sessions", ".pi/agent/sessions", ".local/share/opencode", RUN_LOGS):
            if (scratch / "home" / kept).exists():
                shutil.copytree(scratch / "home" / kept, logs / "home" / kept)
    (logs / "provider.jsonl").write_bytes(b"".join(seen.raw + b"\n" for seen in provider.seen))
    return judge(agent, provider, model, (logs / "agent.log").read_text(errors="replace"), status, direct)


async def run(launch: Launch, scratch: Path, log: Path) -> int:
    """Gives the exit status of the first command that fails, or 0."""
    home = scratch / "home"
    workspace = scratch / "workspace"
    home.mkdir()
    task.prepare(workspace)
    for relative, text in launch.files.items():
        (home / relative).parent.mkdir(parents=True, exist_ok=True)
        (home / relative).write_text(text)
    path = os.pathsep.join(map(str, filter(None, [launch.programs, os.environ["PATH"]])))
    env = {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8", "TERM": "dumb", **launch.env}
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


def judge(agent: Agent, provider: Provider, model: object, log: str, status: int, direct: bool) -> Json:
    last = provider.views[-1].text if provider.views else ""
    calls, failed, compactions = (sum(int(each[n] or 0) for each in TALLY.findall(log)) for n in range(3))
    figures = {
        "api": provider.seen[0].api if provider.seen else "",
        "calls": len(provider.calls) if direct else calls,
        "failed": failed,
        "invalid": len(provider.faults),
        "overflows": len(provider.overflows),
        "compactions": compactions,
        "summaries": len(provider.summaries),
        "largest view": max((seen.tokens for seen in provider.views), default=0),
    }
    copies = model.copies if isinstance(model, task.Recaller) and not direct else [0, 1, 2]
    tokens = {seen.headers.get("authorization", "") for seen in provider.calls}
    last_requests = b"".join(seen.raw for seen in provider.views[-2:])
    problems = {
        f"the agent exited with {status}": status,
        "the agent saw a call fail": figures["failed"],
        f"invalid requests: {sorted(set(provider.faults))[:3]}": provider.faults,
        "a prompt was cut": any(seen.outcome == "cut" for seen in provider.seen),
        "the last step is not in the last view": task.mark(task.STEPS) not in last,
        "the user's rule is not in the last view": task.RULE not in last,
        "some calls went past Onward": figures["calls"] < len(provider.calls),
        "too few compactions": not direct and compactions < (1 if agent.window or agent.small > 32_768 else 2),
        "the agent compacted its history itself": "compacted the history itself" in log,
        "a summary call was made on a log-in": agent.is_login and provider.summaries,
        "the log-in did not arrive": agent.is_login and not all(token.startswith(LOGINS) for token in tokens),
        f"recall failed; copies of the fact: {copies}": len(copies) != 3 or not 0 == copies[0] < copies[1] < copies[2],
        f"the last requests have no {agent.stored_by}": agent.stored_by.encode() not in last_requests,
        "too many summary calls": figures["summaries"] * CALLS_PER_SUMMARY > figures["calls"],
    }
    return {"figures": figures, "problems": [problem for problem, found in problems.items() if found]}


if __name__ == "__main__":
    isolate()
    print(json.dumps(asyncio.run(trial(sys.argv[1], "--direct" in sys.argv))))
