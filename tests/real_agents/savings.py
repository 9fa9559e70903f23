"""Checks the saving that Onward reports against the one that a provider's bills show.

Real Claude Code does one scripted task three times: directly, where it compacts by itself, and through `onward run`
under each policy. Started by `__main__`, inside the namespaces.
"""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tests.real_agents.billing import BillingProvider, Rates
from tests.real_agents.catalogue import AGENTS
from tests.real_agents.install import CACHE
from tests.real_agents.trial import run
from tests.support.environment import isolate
from tests.support.onward import EXECUTABLE
from tests.support.provider import ReceivedRequest
from tests.support.reply import Call, Reply
from tests.support.samples import prose
from tests.support.wire import Json

POLICIES = ("fit", "save")
COLUMNS = ("policy", "direct", "paid", "measured", "reported")
MAX_ERROR = 0.05  # between the reported and the measured saving, as shares of the direct bill
AGENT = "claude-code-real"  # in the catalogue; it compacts by itself at 167,000 tokens
RATES = Rates(input=3, cache_read=0.3, cache_write=3.75, output=15)  # of that agent's model


@dataclass(frozen=True)
class Task:
    """A job in which the agent reads one file at each step. Sizes are in tokens, and repeat in turn."""

    steps: int
    read: Callable[[Path], Call]
    file_tokens: tuple[int, ...]
    said_tokens: tuple[int, ...]
    summary_tokens: int
    skew: float = 1.0  # the provider's tokens for every four bytes
    window: int = 200_000


def _cat(path: Path) -> Call:
    return Call("Bash", {"command": f"cat {path}"})


def _read(path: Path) -> Call:
    return Call("Read", {"file_path": str(path)})


TASKS = {
    "savings-output": Task(70, _cat, (6500,), (60,), summary_tokens=2000),
    "savings-files": Task(130, _read, (300, 5000, 900, 40, 2500), (40, 700, 150), summary_tokens=4000, skew=1.2),
    "savings-prose": Task(80, _cat, (100,), (4000,), summary_tokens=800),
    "savings-mixed": Task(100, _cat, (7000, 200, 3000), (1200, 30, 30, 300), summary_tokens=300, skew=0.9),
    "savings-overflow": Task(60, _cat, (4000,), (500,), summary_tokens=1500, window=128_000),
}


@dataclass
class Reader:
    """The scripted model. It hands the turn back a quarter of the way through, as the agent gets two prompts."""

    task: Task
    folder: Path
    step: int = 0
    has_paused: bool = False

    def __call__(self, seen: ReceivedRequest) -> Reply:
        if not seen.body.get("tools"):
            return Reply("Reviewing notes")  # a title
        if self.step == self.task.steps:
            return Reply("All notes are reviewed.")
        if self.step == self.task.steps // 4 and not self.has_paused:
            self.has_paused = True
            return Reply("Shall I go on?")
        self.step += 1
        path = self.folder / f"chapter-{self.step}.txt"
        path.write_text(self._text(self.task.file_tokens, "file"))
        return Reply(self._text(self.task.said_tokens, "said"), (self.task.read(path),))

    def _text(self, sizes: tuple[int, ...], seed: str) -> str:
        return prose(sizes[self.step % len(sizes)], (seed, self.step))


async def billed_dollars(task: Task, policy: str | None, logs: Path) -> float:
    """Run the task under a policy, or directly if that is None, and return the provider's bill."""
    agent = AGENTS[AGENT]
    logs.mkdir(parents=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        model = Reader(task, Path(scratch) / "workspace")
        provider = BillingProvider(task.window, task.skew, agent.rules, model, summary_tokens=task.summary_tokens)
        async with provider:
            launch = agent.launch(CACHE / agent.installed_as, provider.root)
            if policy:
                commands = [[EXECUTABLE, "run", "--policy", policy, *command] for command in launch.commands]
                settings = {
                    "ONWARD_STORE": str(logs / "onward.db"),
                    "ONWARD_CONTEXT_WINDOW": str(task.window),
                    "TIKTOKEN_CACHE_DIR": os.environ.get("TIKTOKEN_CACHE_DIR", ""),
                }
                launch = replace(launch, commands=commands, env=launch.env | settings)
            status = await run(launch, Path(scratch), logs / "agent.log")
        shutil.copytree(Path(scratch) / "home", logs / "home", symlinks=True, ignore=shutil.ignore_patterns("tmp"))
    (logs / "charges.jsonl").write_text("".join(json.dumps(asdict(charge)) + "\n" for charge in provider.charges))
    if status or model.step < task.steps:
        raise RuntimeError(f"the agent exited with {status} after {model.step} of {task.steps} steps")
    return sum(charge.dollars(RATES) for charge in provider.charges)


def onward_json(logs: Path, *arguments: str) -> Json:
    """Run a command on the store and the agent's logs that a run left behind."""
    variables = os.environ | {"HOME": str(logs / "home"), "ONWARD_STORE": str(logs / "onward.db")}
    done = subprocess.run([EXECUTABLE, *arguments, "--json"], env=variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


async def trial(name: str) -> Json:
    task = TASKS[name]
    logs = CACHE / "logs" / name
    shutil.rmtree(logs, ignore_errors=True)
    direct = await billed_dollars(task, None, logs / "direct")
    rows = []
    problems = []
    for policy in POLICIES:
        paid = await billed_dollars(task, policy, logs / policy)
        measured = 1 - paid / direct
        total = onward_json(logs / policy, "savings")["total"]
        reported = total["saved_share"]
        replayed = onward_json(logs / policy, "replay", "--last")["savings"]
        if abs(total["dollars"]["paid"] - paid) > 0.005:
            problems.append(f"under {policy}, ${paid:.2f} was billed and ${total['dollars']['paid']:.2f} reported")
        if reported is None or abs(reported - measured) > MAX_ERROR:
            problems.append(f"under {policy}, the saving was {measured:.4f} and Onward reported {reported}")
        if (replayed["dollars"], replayed["saved_share"]) != (total["dollars"], reported):
            problems.append(f"under {policy}, `replay` and `savings` disagree")
        shown = "none" if reported is None else f"{reported:.1%}"
        cells = (policy, f"${direct:.2f}", f"${paid:.2f}", f"{measured:.1%}", shown)
        rows.append(dict(zip(COLUMNS, cells, strict=True)))
    return {"rows": rows, "problems": problems}


if __name__ == "__main__":
    isolate()
    print(json.dumps(asyncio.run(trial(sys.argv[1]))))
