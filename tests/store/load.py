"""CPU time and storage for each call, on both databases: `python -m tests.store.load`. Linux only.

CPU time is used, not the clock, because it hardly depends on what else the machine is doing.
"""

import asyncio
import os
import tempfile
from pathlib import Path

from tests.support.client import send
from tests.support.conversation import Conversation
from tests.support.environment import isolate
from tests.support.onward import Onward
from tests.support.postgres import Server, programs
from tests.support.provider import Provider

SESSIONS = 8
STEPS = 150
WINDOW = 128_000
TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or not."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if str(pid) in (stat.parent.name, fields[1]):
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


async def work(onward: Onward, provider: Provider, name: str, steps: int, tokens: int) -> None:
    conversation = Conversation().user(f"Task {name}.")
    for _ in range(steps):
        answer = await send(onward.root, conversation, {"x-session-id": name})
        assert answer.ok
        assert "x-onward-warning" not in answer.headers
        conversation.work(1, result=tokens // 4, say=tokens * 3 // 4)
        provider.seen[:] = provider.summaries  # the rest would fill the memory


async def measure(server: Server | None, tokens: int, folder: Path) -> None:
    url = server.new_database() if server else None
    async with (
        Provider(window=WINDOW) as provider,
        Onward(
            folder, provider.url, "--context-window", WINDOW, store=url, env={"ONWARD_ADMIN_TOKEN": "x" * 32}
        ) as onward,
    ):
        await work(onward, provider, "warm-up", 5, tokens)
        await asyncio.sleep(3)  # while the vocabulary loads
        pids = [onward.process.pid]
        if server:
            pids.append(int((server.directory / "data" / "postmaster.pid").read_text().split()[0]))
        before = [cpu_seconds(pid) for pid in pids]
        await asyncio.gather(*(work(onward, provider, str(n), STEPS, tokens) for n in range(SESSIONS)))
        spent = [
            f"{(cpu_seconds(pid) - was) * 1000 / SESSIONS / STEPS:.1f}" for pid, was in zip(pids, before, strict=True)
        ]
        await onward.stop()
        size = int(server.sql(url, TABLE_BYTES)) if server else onward.store.stat().st_size
        print(
            f"{'PostgreSQL' if server else 'SQLite'}, steps of {tokens} tokens: {' + '.join(spent)} ms of CPU a call, "
            f"{len(provider.summaries)} summaries, {size // SESSIONS // 1000} kB a session"
        )


async def main() -> None:
    isolate()
    found = programs()
    for server in [None, Server(found, fsync=True)] if found else [None]:
        for tokens in (40, 1000):
            with tempfile.TemporaryDirectory() as folder:
                await measure(server, tokens, Path(folder))


if __name__ == "__main__":
    asyncio.run(main())
