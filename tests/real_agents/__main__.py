"""Runs real, unchanged agents through Onward against the strict scripted provider."""

import argparse
import json
import subprocess
import sys

from tests.real_agents import always_on, savings
from tests.real_agents.catalogue import AGENTS
from tests.real_agents.install import CACHE, install
from tests.real_agents.recipes import RECIPES
from tests.real_agents.situations import SITUATIONS
from tests.support.wire import Json

MODULES = {
    "trial": AGENTS,
    "situations": SITUATIONS,
    "recipes": RECIPES,
    "savings": savings.TASKS,
    "always_on": always_on.TRIALS,
}
EVERY = [name for names in MODULES.values() for name in names]
LITELLM = "litellm[proxy]==1.108.22"
COLUMNS = ("api", "calls", "failed", "invalid", "overflows", "compactions", "summaries", "largest view")
# No network but loopback, and no process that outlives the trial.
NAMESPACES = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child")


def isolated_trial(name: str, direct: bool) -> Json:
    module = next(module for module, names in MODULES.items() if name in names)
    trial = [sys.executable, "-m", f"tests.real_agents.{module}", name, *(["--direct"] if direct else [])]
    command = [*NAMESPACES, "sh", "-c", 'ip link set lo up && "$@"', "sh", *trial]
    (CACHE / "logs").mkdir(exist_ok=True)
    with (CACHE / "logs" / f"{name}.log").open("wb") as log:
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=log)
    return json.loads(result.stdout) if result.stdout else {"problems": ["the trial could not be run"]}


def agents_of(name: str) -> tuple[str, ...]:
    """Return the names in the catalogue of the agents that a trial runs."""
    if name in always_on.TRIALS:
        return always_on.TRIALS[name]
    if name in savings.TASKS:
        return (savings.AGENT,)
    return (SITUATIONS[name][0] if name in SITUATIONS else name,)


def row(name: str, *cells: object) -> None:
    print(f"{name:35}", *(f"{cell:>12}" for cell in cells), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/agents", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(EVERY)} (default: all)")
    parser.add_argument("--direct", action="store_true", help="check the set-up itself: no Onward, and a vast window")
    options = parser.parse_args()
    names = options.names or EVERY
    if unknown := [name for name in names if name not in EVERY]:
        parser.error(f"unknown agent: {', '.join(unknown)}")
    for name in names:
        if name.startswith("litellm"):
            install("litellm", "pip", (LITELLM,))
        elif name not in RECIPES:
            for trial in agents_of(name):
                agent = AGENTS[trial]
                install(agent.installed_as or trial, agent.installer, agent.packages)
    problems = []
    heading: tuple[str, ...] = ()
    for name in names:
        columns = savings.COLUMNS if name in savings.TASKS else COLUMNS
        if columns != heading:
            heading = columns
            row("trial", *heading, "result")
        result = isolated_trial(name, options.direct)
        for figures in result.get("rows") or [result.get("figures", {})]:
            row(name, *(figures.get(column, "") for column in columns), "FAIL" if result["problems"] else "ok")
        problems += [f"{name}: {problem} (see {CACHE / 'logs' / name}*)" for problem in result["problems"]]
    for problem in problems:
        print(problem, file=sys.stderr)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
