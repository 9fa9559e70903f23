"""Claude Code and Codex, started with no wrapper, behind one installed service. Run inside the namespaces.

The namespaces have no service manager, so a stand-in for systemctl accepts the unit, and the trial runs its command.
"""

from __future__ import annotations

import asyncio
import json
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from tests.real_agents import task
from tests.real_agents.catalogue import AGENTS, KEY
from tests.real_agents.situations import User
from tests.support.clouds import Cloud
from tests.support.environment import isolate
from tests.support.onward import until_healthy

# For each trial, the names in the catalogue of its Claude Code and its Codex.
TRIALS = {"always-on": ("claude-code", "codex"), "always-on-login": ("claude-code-login", "codex-login")}
SETTINGS_FILES = (".claude/settings.json", ".codex/config.toml")
CLAUDE_SETTINGS = '{{\n\t"env": {{ "ANTHROPIC_BASE_URL": "{root}" }},\n\t"cleanupPeriodDays": 90\n}}'
COMMAND_SECONDS = 600


class RunningUnit:
    """Runs the unit's command with as bare an environment as systemd gives it."""

    def __init__(self, home):
        self._home = home
        self._process = None

    async def start(self):
        unit = self._home / ".config/systemd/user/onward.service"
        subprocess.run(["systemd-analyze", "verify", unit], check=True)
        [line] = [line for line in unit.read_text().splitlines() if line.startswith("ExecStart=")]
        command = shlex.split(line.removeprefix("ExecStart="))
        self._process = subprocess.Popen(command, cwd="/", env={"HOME": str(self._home)}, stdout=sys.stderr)
        await until_healthy("http://127.0.0.1:8787/onward/health", self._process, Path(os.devnull))

    def kill(self):
        self._process.kill()
        self._process.wait()


async def converse(users, turn):
    for user in users:
        said = await user.type(
            f"{shlex.join(map(str, user.launch.commands[turn]))}; echo exit=$?", seconds=COMMAND_SECONDS
        )
        assert said.endswith("exit=0\n"), "an agent failed"


async def check(users, home):
    shell = users[0]
    shell.write("bin/systemctl", "#!/bin/sh\n")
    (home / "bin/systemctl").chmod(0o755)
    shell.env["PATH"] = f"{home}/bin:{shell.env['PATH']}"
    del shell.env["ONWARD_TOKENIZER"]
    shell.env["TIKTOKEN_CACHE_DIR"] = os.environ.get("TIKTOKEN_CACHE_DIR", "")
    shell.env.pop("ANTHROPIC_BASE_URL", None)
    shell.write(SETTINGS_FILES[0], CLAUDE_SETTINGS.format(root=shell.provider.root))
    originals = [(home / name).read_bytes() for name in SETTINGS_FILES]
    windows = "".join(
        f'"{pattern}" = {user.provider.window}\n' for pattern, user in zip(("claude*", "*"), users, strict=True)
    )

    await shell.type("onward service install")
    settings = home / ".config/onward/service.toml"
    settings.write_text(f"{settings.read_text()}\n[windows]\n{windows}")
    unit = RunningUnit(home)
    await unit.start()
    for agent in ("claude", "codex"):
        assert "after:" in await shell.type(f"onward setup {agent} --write")
    assert (await shell.type("onward doctor; echo exit=$?")).endswith("exit=0\n")
    await converse(users, 0)

    unit.kill()
    assert "not running" in await shell.type("onward status")
    await unit.start()
    for name in (".claude/.credentials.json", ".codex/auth.json"):
        if (home / name).exists():  # The log-in's token is renewed.
            (home / name).write_text((home / name).read_text().replace(KEY, "renewed"))
    await converse(users, 1)
    await shell.type("onward service status; onward sessions; onward status; onward savings")
    sessions = json.loads(await shell.type("onward sessions --json"))["sessions"]
    sessions = [json.loads(await shell.type(f"onward status {session['id']} --json")) for session in sessions]

    unit.kill()
    await shell.type("onward setup claude --undo; onward service uninstall")
    assert [(home / name).read_bytes() for name in SETTINGS_FILES] == originals, "the settings were not restored"
    return [session for session in sessions if session["compactions"]]


def judge(names, users, sessions):
    problems = [] if len(sessions) == len(users) else [f"{len(sessions)} sessions were compacted"]
    for name, user in zip(names, users, strict=True):
        provider = user.provider
        last = provider.views[-1].text
        found = {
            "a request was refused": provider.faults or provider.overflows,
            "the last view lacks the last step or the rule": task.mark(task.STEPS) not in last or task.RULE not in last,
            "a summary call was made on a log-in": AGENTS[name].is_login and provider.summaries,
            "no summary was written": not (AGENTS[name].is_login or provider.summaries),
            "the token was not renewed": AGENTS[name].is_login and "renewed" not in str(provider.views[-1].headers),
            "the other agent's calls arrived": len({seen.api for seen in provider.seen}) != 1,
        }
        problems += [f"{name}: {problem}" for problem, is_found in found.items() if is_found]
    figures = {
        "calls": sum(len(user.provider.calls) for user in users),
        "overflows": sum(len(user.provider.overflows) for user in users),
        "compactions": sum(session["compactions"] for session in sessions),
        "summaries": sum(len(user.provider.summaries) for user in users),
    }
    return {"figures": figures, "problems": problems}


async def main(trial):
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        users = []
        for name in TRIALS[trial]:
            agent = AGENTS[name]
            provider = Cloud(agent.window or agent.small, rules=agent.rules, reply=agent.model())
            users.append(User(name, await stack.enter_async_context(provider), home))
        print(json.dumps(judge(TRIALS[trial], users, await check(users, home))))


if __name__ == "__main__":
    isolate()
    asyncio.run(main(sys.argv[1]))
