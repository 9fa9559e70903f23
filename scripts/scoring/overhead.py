"""The `scripts/benchmark overhead` command."""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import aiohttp
import orjson
from aiohttp import web

from onward.json_codec import JsonObject
from scoring.chat_provider import AGENT_MARK, MODEL, encode_event
from scoring.errors import ScoringError
from scoring.messages import count_message_tokens
from scoring.servers import ONWARD_COMMAND, RELAY_COMMAND, post_call, run_proxy, serve_provider
from scoring.stand_ins import write_filler, write_summary
from scoring.terminal import ExitStatus, positive_integer, print_table, run_command, show_progress

DESCRIPTION = """
Measure how long a call takes through Onward, and through a relay that does nothing. The provider is a script that
answers at once, and the histories are generated. Exits with 1 if a stream failed.
"""
WINDOW = 262_144
HISTORY_TOKENS = {"1k": 1_000, "100k": 100_000, "1M": 1_000_000}
WARM_UP_CALLS = 5
TIMED_CALLS = 40
SETTLE_SECONDS = 2  # A proxy may still be loading, as Onward loads its vocabulary, when it begins to listen.

# A generated step reads a file of so many lines. The timed steps are small, so that the history keeps its size.
LINES_PER_FILE = 30
LINES_PER_TIMED_FILE = 3
WORDS_PER_LINE = 6
STEPS_PER_REQUEST = 10
SUMMARY_TOKENS = 2000
BYTES_PER_TOKEN = 4  # The provider reports usage by this rule, since counting would take longer than the call.

STREAMING_CLIENTS = 500
STREAMS_PER_CLIENT = 2
CHUNKS_PER_STREAM = 20
CHUNK_SECONDS = 0.1

_TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": {"type": "object"}}}]


@dataclass(frozen=True, slots=True)
class Measurements:
    """One proxy's figures in one run.

    Attributes:
        call_ms: By the size of the history, the median time of a call.
        streams_seconds: How long all the streaming clients took together.
        failed_streams: The number of their streams that failed.
        peak_mb: The most memory that the proxy's process held, or None on a system without /proc.
    """

    call_ms: dict[str, float]
    streams_seconds: float
    failed_streams: int
    peak_mb: float | None


def main(arguments: Sequence[str]) -> ExitStatus:
    """Measure the relay and the proxy in turn, and print the figures. Raises ScoringError."""
    parser = argparse.ArgumentParser(prog="scripts/benchmark overhead", description=DESCRIPTION)
    parser.add_argument("--runs", type=positive_integer, default=1, help="print the median of so many runs")
    parser.add_argument("--flags", default="", help="more flags for `onward serve`, as in --flags='--policy save'")
    parser.add_argument("--json", action="store_true", help="print each run's figures as JSON")
    options = parser.parse_args(arguments)

    commands = {"relay": RELAY_COMMAND, "onward": f"{ONWARD_COMMAND} {options.flags}"}
    steps_per_run = len(commands) * (len(HISTORY_TOKENS) + 1)
    with show_progress("Measuring", options.runs * steps_per_run) as advance:
        runs = [
            {name: asyncio.run(_measure(command, advance)) for name, command in commands.items()}
            for _ in range(options.runs)
        ]
    if options.json:
        print(json.dumps(runs, indent=2, default=asdict))
    else:
        _print_medians([run["relay"] for run in runs], [run["onward"] for run in runs])
    return ExitStatus.FAILED if any(run["onward"].failed_streams for run in runs) else ExitStatus.OK


async def _measure(command: str, advance: Callable[[], None]) -> Measurements:
    provider = _InstantProvider()
    async with (
        serve_provider([web.post("/v1/chat/completions", provider.answer)]) as upstream,
        run_proxy(command, upstream, WINDOW) as proxy,
        aiohttp.TCPConnector(limit=0) as connector,
    ):
        url = f"{proxy.url}/chat/completions"
        await asyncio.sleep(SETTLE_SECONDS)
        call_ms = {}
        for name, tokens in HISTORY_TOKENS.items():
            async with _open_client(connector, name) as client:
                call_ms[name] = await _time_calls(client, url, _generate_bodies(tokens))
            advance()

        start = time.perf_counter()
        failures = await asyncio.gather(*(_read_streams(connector, url, number) for number in range(STREAMING_CLIENTS)))
        advance()
        return Measurements(call_ms, time.perf_counter() - start, sum(failures), _read_peak_mb(proxy.pid))


def _open_client(connector: aiohttp.BaseConnector, session_id: str) -> aiohttp.ClientSession:
    headers = {"authorization": "Bearer benchmark", "content-type": "application/json", "x-session-id": session_id}
    return aiohttp.ClientSession(connector=connector, connector_owner=False, headers=headers)


async def _time_calls(client: aiohttp.ClientSession, url: str, bodies: Iterator[bytes]) -> float:
    """Return the median milliseconds of the calls after the warm-up."""
    times = []
    for body in itertools.islice(bodies, WARM_UP_CALLS + TIMED_CALLS):
        start = time.perf_counter()
        if not await post_call(client, url, body):
            raise ScoringError(f"A call of {len(body):,} bytes failed, so its time would mean nothing.")
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP_CALLS:])


async def _read_streams(connector: aiohttp.BaseConnector, url: str, number: int) -> int:
    """Read one client's streams, one after another, and return how many failed."""
    body = _encode_body([{"role": "user", "content": f"Task {number}"}], stream=True)
    async with _open_client(connector, f"stream-{number}") as client:
        return sum([not await post_call(client, url, body) for _ in range(STREAMS_PER_CLIENT)])


def _generate_bodies(tokens: int) -> Iterator[bytes]:
    """Yield the successive requests of a tool loop, from the first whose history has so many tokens."""
    generator = random.Random(tokens)
    messages: list[JsonObject] = [{"role": "user", "content": f"Tidy the {tokens} files of this project."}]
    size = 0
    for number in itertools.count(1):
        step = _generate_step(number, LINES_PER_FILE if size < tokens else LINES_PER_TIMED_FILE, generator)
        messages += step
        size += sum(map(count_message_tokens, step))
        if size >= tokens:
            yield _encode_body(messages, stream=False)


def _generate_step(number: int, line_count: int, generator: random.Random) -> list[JsonObject]:
    path = f"src/module_{generator.getrandbits(24):x}.py"
    function = {"name": "read_file", "arguments": json.dumps({"path": path})}
    lines = (
        f"value_{generator.getrandbits(12)} = load()  # {write_filler(WORDS_PER_LINE, generator)}"
        for _ in range(line_count)
    )
    step: list[JsonObject] = [
        {
            "role": "assistant",
            "content": write_filler(WORDS_PER_LINE, generator),
            "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": f"call_{number}", "content": "\n".join(lines)},
    ]
    if number % STEPS_PER_REQUEST == 0:
        step += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": f"Now fix {path}."}]
    return step


def _encode_body(messages: list[JsonObject], stream: bool) -> bytes:
    return orjson.dumps({"model": MODEL, "stop": [AGENT_MARK], "stream": stream, "messages": messages, "tools": _TOOLS})


class _InstantProvider:
    """Answers without parsing the request, so that nearly all of a call's time is the proxy's."""

    _ASKS_FOR_STREAM = re.compile(rb'"stream": ?true')

    def __init__(self) -> None:
        self._summary = write_summary(_generate_step(1, LINES_PER_FILE, random.Random(0)), SUMMARY_TOKENS)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        is_from_agent = AGENT_MARK.encode() in body
        text = "Done." if is_from_agent else self._summary
        prompt_tokens = len(body) // BYTES_PER_TOKEN
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1, "total_tokens": prompt_tokens + 1}
        if not self._ASKS_FOR_STREAM.search(body):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            return web.json_response({"object": "chat.completion", "choices": [choice], "usage": usage})

        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(CHUNKS_PER_STREAM if is_from_agent else 1):
            await response.write(encode_event({"choices": [{"index": 0, "delta": {"content": text}}]}))
            await asyncio.sleep(CHUNK_SECONDS)
        last_event = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage}
        await response.write(encode_event(last_event) + b"data: [DONE]\n\n")
        return response


def _read_peak_mb(pid: int) -> float | None:
    status = Path(f"/proc/{pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(peak[1]) / 1024 if peak else None


def _print_medians(relay_runs: Sequence[Measurements], onward_runs: Sequence[Measurements]) -> None:
    rows = [["History", "Relay", "Onward", "Ratio", "Range of the ratio"]]
    for size in HISTORY_TOKENS:
        relay_ms = [run.call_ms[size] for run in relay_runs]
        onward_ms = [run.call_ms[size] for run in onward_runs]
        ratios = [onward / relay for onward, relay in zip(onward_ms, relay_ms, strict=True)]
        times = [f"{statistics.median(milliseconds):.1f} ms" for milliseconds in (relay_ms, onward_ms)]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        rows.append([f"{size} tokens", *times, f"{statistics.median(ratios):.2f}", spread])
    print_table(rows)

    stream_seconds = CHUNKS_PER_STREAM * CHUNK_SECONDS
    print(f"\n{STREAMING_CLIENTS} clients at once, each reading {STREAMS_PER_CLIENT} streams of {stream_seconds:g} s")
    rows = [["", "Time", "Failed streams", "Peak memory"]]
    for name, runs in {"Relay": relay_runs, "Onward": onward_runs}.items():
        seconds = statistics.median(run.streams_seconds for run in runs)
        peaks = [run.peak_mb for run in runs if run.peak_mb]
        memory = f"{statistics.median(peaks):.0f} MB" if peaks else "-"
        rows.append([name, f"{seconds:.1f} s", str(sum(run.failed_streams for run in runs)), memory])
    print_table(rows)


if __name__ == "__main__":
    run_command(main)
