"""Times `GET /onward/savings` on a large store: `python -m tests.costs.load [SESSIONS [CALLS_PER_SESSION]]`."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from onward.core.records import SessionIdentity
from onward.store.backends.factory import create_database
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.sql_store import SqlStore
from tests.support.environment import isolate
from tests.support.onward import Onward
from tests.support.provider import Provider

STEP_TOKENS = 1000
PERIOD_SECONDS = 20 * 86400  # The sessions are spread over this time, which is within the default retention.
MODELS = ("claude-sonnet-4-6", "gpt-5.4", "local-model")


def build_calls(session_number: int, started_at: float, count: int) -> list[Event]:
    calls = []
    for index in range(count):
        tokens = (index + 1) * STEP_TOKENS
        call = Event(
            EventKind.CALL,
            started_at + 10 * index,
            MODELS[session_number % len(MODELS)],
            "chat",
            action="pass",
            outcome="ok",
            status=200,
            attempts=1,
            window=200_000,
            history_tokens=tokens,
            view_tokens=tokens,
            prompt_tokens=tokens,
            cached_tokens=tokens - STEP_TOKENS,
            output_tokens=100,
            upstream="http://gateway",
            policy="fit",
            conversation="thread",
            role="main",
        )
        calls.append(call)
    return calls


async def fill_store(path: Path, session_count: int, calls_per_session: int) -> None:
    store = SqlStore(create_database(str(path)))
    await store.open()
    batch = {}
    times = []
    for number in range(session_count):
        calls = build_calls(number, time.time() - PERIOD_SECONDS * (1 - number / session_count), calls_per_session)
        identity = SessionIdentity("scope", f"session-{number}")
        batch[identity] = PendingWrites(len(calls), events=calls)
        times.append((calls[0].at, calls[-1].at, identity.key))
    await store.write_batch(batch)
    await store.write([("UPDATE onward_sessions SET created = ?, updated = ? WHERE session = ?", times)])
    await store.close()


async def measure(folder: Path, session_count: int = 20_000, calls_per_session: int = 1) -> None:
    await fill_store(folder / "onward.db", session_count, calls_per_session)
    async with Provider() as provider, Onward(folder, provider.url) as onward, aiohttp.ClientSession() as http:
        for name in ("first", "second"):
            started = time.perf_counter()
            async with http.get(f"{onward.root}/onward/savings") as response:
                size = len(await response.read())
                seconds = time.perf_counter() - started
                assert (await response.json())["total"]["calls"] == session_count * calls_per_session
            print(f"{name} request: {seconds:.2f} s, {size / 1000:,.0f} kB")


if __name__ == "__main__":
    isolate()
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(measure(Path(directory), *map(int, sys.argv[1:])))
