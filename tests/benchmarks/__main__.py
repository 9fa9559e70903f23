"""Measures the real `onward serve` on Linux, and exits with 1 if a figure is past its gate."""

import asyncio
import base64
import contextlib
import os
import resource
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import aiohttp
import orjson
import zstandard

from onward.adapters import CHAT
from onward.adapters.envelope import split_body
from onward.adapters.request import parse_request
from onward.agents import MERGED_PROFILE
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.checkpoint import EMPTY_CHECKPOINT
from onward.compaction.context import PlanContext
from onward.compaction.planner import plan
from onward.compaction.recall.search import search_history
from onward.core.budget import build_view_budget
from onward.tokenizer import Tokenizer
from tests.benchmarks.workload import STEP_TOKENS, body, in_other_formats, start_provider, steps
from tests.support import raw
from tests.support.environment import isolate
from tests.support.onward import Onward

PARTS = (
    "start",
    "history",
    "apis",
    "stored",
    "gap",
    "handoff",
    "growth",
    "search",
    "giant",
    "burst",
    "flood",
    "bomb",
    "sessions",
)
WINDOW = 262_144
SIZES = {"100k": 100_000, "1M": 1_000_000, "10M": 10_000_000}
FIRST_SIGHT_GATES_MS = {"1M": 3000}
STEADY_CALLS = 21
SESSIONS = 10_000
BURST = 200
CALLS = 2400
STRETCH = 200
SEARCHED_CALLS = 2000
FLOOD_CALLS = 150
ADDRESS_SPACE_BYTES = 3_000_000_000
BOMB_MEBIBYTES = 1100


class Bench:
    def __init__(self, http, upstream):
        self.http = http
        self.upstream = upstream
        self.missed = False

    def report(self, name, value, unit, under=None):
        is_missed = under is not None and value >= under
        self.missed |= is_missed
        target = "" if under is None else f"  (gate: under {under:g}{', MISSED' if is_missed else ''})"
        print(f"{name:58}{value:9.1f} {unit}{target}", flush=True)

    @contextlib.asynccontextmanager
    async def onward(self, *flags, warm=True, window=WINDOW):
        with tempfile.TemporaryDirectory() as folder:
            async with Onward(Path(folder), self.upstream, "--context-window", window, *flags) as onward:
                if warm:  # a body this large waits for the vocabulary
                    await self.call(onward.url, body(steps(40, "warm")), "warm")
                yield onward

    async def call(self, url, content, session, path="/chat/completions"):
        """Milliseconds until the whole reply is in."""
        started = time.perf_counter()
        payload = aiohttp.BytesPayload(content, content_type="application/json")
        async with self.http.post(url + path, data=payload, headers={"x-session-id": session}) as reply:
            reply.raise_for_status()
            await reply.read()
        return (time.perf_counter() - started) * 1000

    async def history(self):
        for name, tokens in SIZES.items():
            length = tokens // STEP_TOKENS
            pieces = list(steps(length + STEADY_CALLS, name))
            added = []
            async with self.onward() as onward:
                before = megabytes(onward, "VmRSS")
                for end in range(length, len(pieces) + 1):
                    content = body(pieces[:end])
                    direct = await self.call(self.upstream, content, name)
                    added.append((await self.call(onward.url, content, name), direct))
                self.report(
                    f"{name}: added at first sight",
                    added[0][0] - added[0][1],
                    "ms",
                    under=FIRST_SIGHT_GATES_MS.get(name),
                )
                through, direct = (statistics.median(times) for times in zip(*added[1:], strict=True))
                self.report(f"{name}: added in steady state (direct takes {direct:.1f} ms)", through - direct, "ms")
                self.report(f"{name}: peak memory above idle", megabytes(onward, "VmHWM") - before, "MB")

    async def gap(self):
        content = body(steps(SIZES["1M"] // STEP_TOKENS, "gap"))
        arrivals = []
        async with self.onward() as onward:
            async with self.http.post(f"{onward.url}/chat/completions", data=body(stream=True)) as stream:
                cold = asyncio.create_task(self.call(onward.url, content, "cold"))
                while not cold.done():
                    await stream.content.readany()
                    arrivals.append(time.perf_counter())
            await cold
        worst = max(after - before for before, after in pairwise(arrivals)) * 1000
        self.report("worst gap in a stream while 1M tokens arrive cold", worst, "ms", under=100)

    async def handoff(self):
        tokenizer = Tokenizer("tiktoken")
        await tokenizer.wait_until_ready()
        content = body(steps(SIZES["1M"] // STEP_TOKENS, "handoff"))
        started = time.perf_counter()
        request = parse_request(CHAT, split_body(content, "messages", 10**6), tokenizer.count)
        has_read = time.perf_counter()
        budget = build_view_budget(WINDOW, None, 0, 1.0)
        checkpoint = plan(
            context := PlanContext(
                AnalyzedHistory(request.history, MERGED_PROFILE, tokenizer.count), EMPTY_CHECKPOINT, budget
            )
        ).checkpoint
        assert checkpoint.handoff and request.is_valid_view(checkpoint)
        built = time.perf_counter()
        tokens = request.history.cumulative_sizes[-1].tokens
        self.report(f"parse, hash and count {tokens:,} tokens", (has_read - started) * 1000, "ms")
        self.report("build and validate their handoff, cold", (built - has_read) * 1000, "ms", under=1600)
        times = []
        for query in ("where is the order cache merged?", "parse_ledger_1234 value", "return value def"):
            started = time.perf_counter()
            assert search_history(context.search_index, request.history, query, lambda *_: True, 4000, tokenizer.count)
            times.append((time.perf_counter() - started) * 1000)
        self.report("search them, once indexed; the slowest of three queries", max(times), "ms", under=100)

    async def growth(self):
        """The bodies grow too, so the processor time of receiving them is part of the figure."""
        pieces = list(steps(CALLS, "growth"))
        for window in (32_768, WINDOW):
            marks = []
            async with self.onward(window=window) as onward:
                for end in range(1, CALLS + 1):
                    await self.call(onward.url, body(pieces[:end]), "growth")
                    if end % STRETCH == 0:
                        marks.append(processor_seconds(onward))
            first, last = ((b - a) * 1000 / (2 * STRETCH) for a, b in ((marks[0], marks[2]), (marks[-3], marks[-1])))
            self.report(f"window {window:,}: processor time a call, early in {CALLS:,}", first, "ms")
            has_filled = window < STRETCH * STEP_TOKENS  # else the early calls come before any checkpoint
            self.report("the same at their end", last, "ms", under=2.5 * first if has_filled else None)

    async def giant(self):
        log = "".join(f"{n} INFO worker_{n % 97} finished job {n * 7919:x} in {n % 991} ms\n" for n in range(430_000))
        call = {"id": "big", "type": "function", "function": {"name": "bash", "arguments": '{"command": "./dump"}'}}
        step = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "big", "content": log}]
        content = body([*steps(20, "giant"), *map(orjson.dumps, step)])
        async with self.onward() as onward:
            took = await self.call(onward.url, content, "giant")
        self.report(f"a call with one result of {len(log) / 1e6:.0f} MB", took, "ms", under=2000)

    async def sessions(self):
        async def clients(url, numbers):
            for n in numbers:
                await self.call(url, body(steps(2, n), task=f"Task {n}"), f"session-{n}")

        marks = []
        async with self.onward() as onward:
            for start in range(0, SESSIONS, SESSIONS // 4):
                numbers = iter(range(start, start + SESSIONS // 4))
                await asyncio.gather(*(clients(onward.url, numbers) for _ in range(8)))
                marks.append(megabytes(onward, "VmRSS"))
                self.report(f"memory after {start + SESSIONS // 4:,} short sessions", marks[-1], "MB")
        self.report("its growth over the second half", marks[-1] - marks[1], "MB", under=5)

    async def burst(self):
        contents = [body(steps(SIZES["100k"] // STEP_TOKENS, n), task=f"Task {n}") for n in range(BURST)]
        ends = []

        async def one(number):
            await self.call(onward.url, contents[number], f"burst-{number}")
            ends.append(time.perf_counter() - started)

        async with self.onward(window=65_536) as onward:
            started = time.perf_counter()
            await asyncio.gather(*map(one, range(BURST)))
            self.report(f"{BURST} new sessions of 100k at once, past their window", ends[-1], "s", under=60)
            self.report("the first of them", ends[0], "s", under=2)
            self.report("peak memory", megabytes(onward, "VmHWM"), "MB")

    @contextlib.asynccontextmanager
    async def capped(self, respond):
        """Start Onward with limited address space, in front of an upstream that answers through `respond`."""
        with tempfile.TemporaryDirectory() as folder:
            async with (
                raw.raw_upstream(respond) as upstream,
                Onward(Path(folder), upstream.url, "--context-window", WINDOW) as onward,
            ):
                resource.prlimit(onward.process.pid, resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))
                yield onward

    async def flood(self):
        """Send many calls at once, each with ten screenshots."""
        image = base64.b64encode(os.urandom(1_425_000)).decode()
        part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}
        content = orjson.dumps({"model": "m", "messages": [{"role": "user", "content": [part] * 10}]})

        async def pieces():
            for start in range(0, len(content), 1 << 20):
                yield content[start : start + (1 << 20)]

        async def status(number):
            headers = {"x-session-id": f"flood-{number}", "content-length": str(len(content))}
            async with self.http.post(onward.url + "/chat/completions", data=pieces(), headers=headers) as reply:
                return reply.status

        async with self.capped(raw.writing(raw.OK)) as onward:
            started = time.perf_counter()
            statuses = await asyncio.gather(*map(status, range(FLOOD_CALLS)))
            assert set(statuses) <= {200, 503}, statuses
            self.report(f"{FLOOD_CALLS} calls of 19 MB at once", time.perf_counter() - started, "s")
            self.report("of which got a 503", statuses.count(503), "calls")
            self.report("peak memory", megabytes(onward, "VmHWM"), "MB", under=700)

    async def bomb(self):
        """Relay a stream of one endless line. A large request makes Onward decode it, to remove the usage event."""
        compressor = zstandard.ZstdCompressor().compressobj()
        packed = b"".join(map(compressor.compress, [raw.CONTENT, *[b"a" * (1 << 20)] * BOMB_MEBIBYTES]))
        reply = raw.head(encoding="zstd") + raw.chunk(packed + compressor.flush()) + raw.LAST_CHUNK
        for name, length in (("small", 1), ("large", 150_000 // STEP_TOKENS)):
            request = orjson.loads(body(steps(length, "bomb"))) | {"stream": True}
            async with self.capped(raw.writing(reply)) as onward:
                url = onward.url + "/chat/completions"
                async with self.http.post(url, json=request, auto_decompress=False) as response:
                    received = sum([len(chunk) async for chunk in response.content.iter_any()])
                self.report(f"1.1 GB in a zstd stream, after a {name} request: received", received / 1e6, "MB")
                self.report("peak memory", megabytes(onward, "VmHWM"), "MB", under=250)

    async def apis(self):
        """They take turns, so that the machine's noise falls on all alike."""
        length = SIZES["100k"] // STEP_TOKENS
        times = defaultdict(list)
        pieces = list(steps(length + 5 * STEADY_CALLS, "apis"))
        async with self.onward() as onward:
            for end in range(length, len(pieces)):
                for api, (path, content) in in_other_formats(pieces[:end]).items():
                    direct = await self.call(self.upstream.removesuffix("/v1"), content, api, path)
                    times[api].append(await self.call(onward.root, content, api, path) - direct)
        for api, added in times.items():
            self.report(f"{api}: added at 100k, in steady state", statistics.median(added), "ms")

    async def stored(self):
        """Responses clients whose history the provider holds."""
        question = {"role": "user", "content": "Go on."}
        history = [question]
        times = defaultdict(list)
        async with self.onward() as onward:
            for turn in range(SIZES["100k"] // STEP_TOKENS + STEADY_CALLS):
                previous_id = f"resp_chain_{turn - 1}" if turn else None
                requests = {
                    "previous_response_id": {
                        "user": f"chain_{turn}",
                        "previous_response_id": previous_id,
                        "input": [question],
                    },
                    "item_reference": {"input": history, "user": f"references_{turn}"},
                }
                for name, fields in requests.items():
                    content = orjson.dumps({"model": "m", **fields})
                    direct = await self.call(self.upstream, content, name, "/responses")
                    times[name].append(await self.call(onward.url, content, name, "/responses") - direct)
                history += [{"type": "item_reference", "id": f"msg_references_{turn}"}, question]
        for name, added in times.items():
            self.report(f"{name}: added at 100k, in steady state", statistics.median(added[-STEADY_CALLS:]), "ms")

    async def search(self):
        pieces = list(steps(SEARCHED_CALLS, "search"))
        fact = orjson.loads(b"[%s]" % pieces[30])[1]["content"].splitlines()[1].strip()

        async def timed(onward, name):
            token = Path(f"{onward.store}.token").read_text().strip()
            started = time.perf_counter()
            url = f"{onward.root}/onward/sessions/search/search"
            async with self.http.get(url, params={"q": fact}, headers={"x-onward-token": token}) as reply:
                states = [span["state"] for span in (await reply.json())["spans"]]
            assert states[:3] == ["absent", "in", "out"] and "unknown" not in states, states
            self.report(name, (time.perf_counter() - started) * 1000, "ms", under=2000)

        async with self.onward("--record", "on", window=32_768) as onward:
            for end in range(1, SEARCHED_CALLS + 1):
                await self.call(onward.url, body(pieces[:end]), "search")
            await timed(onward, f"the inspector's search of {SEARCHED_CALLS:,} calls")
            await onward.stop()
            await onward.start()
            await timed(onward, "the same after a restart, from the record")

    async def start(self):
        times = []
        for _ in range(5):
            started = time.perf_counter()
            async with self.onward(warm=False) as onward:
                await self.call(onward.url, body(steps(3, "first")), "first")
                times.append((time.perf_counter() - started) * 1000)
        self.report("start to first answered call, median of 5", statistics.median(times), "ms", under=1000)


def megabytes(onward, field):
    return int(Path(f"/proc/{onward.process.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def processor_seconds(onward):
    fields = Path(f"/proc/{onward.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def main(names):
    isolate()
    runner, upstream = await start_provider()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        bench = Bench(http, upstream)
        for name in names or PARTS:
            await getattr(bench, name)()
    await runner.cleanup()
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])))
