"""Plays timed sessions side by side in worker processes. Much of a timed replay is spent waiting."""

from __future__ import annotations

import asyncio
import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Event

from scoring.recording import Recording
from scoring.tally import Tally
from scoring.timed import replay_timed

PROGRESS_SECONDS = 0.2  # The workers' progress is collected this often.


@dataclass(frozen=True, slots=True)
class _Channel:
    """Carries one item to the parent for each finished call, and the parent's request to stop to the workers."""

    finished_calls: SimpleQueue[None]
    should_stop: Event

    def report_call(self) -> None:
        if self.should_stop.is_set():
            raise InterruptedError  # This unwinds the replay, which ends its proxy.
        self.finished_calls.put(None)


_channel: _Channel  # Each worker process sets this as it starts.


def replay_timed_sessions(
    recordings: Sequence[Recording], proxy_command: str, jobs: int, on_call: Callable[[], None]
) -> list[Tally]:
    """Play up to `jobs` sessions at a time, and return their tallies in order."""
    if jobs == 1 or len(recordings) == 1:
        return [asyncio.run(replay_timed(recording, proxy_command, on_call)) for recording in recordings]

    context = multiprocessing.get_context("spawn")
    channel = _Channel(context.SimpleQueue(), context.Event())
    with ProcessPoolExecutor(jobs, context, _start_worker, (channel,)) as pool:
        try:
            futures = [pool.submit(_play, recording, proxy_command) for recording in recordings]
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, PROGRESS_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()  # This raises a worker's error without waiting for the other sessions.
                while not channel.finished_calls.empty():
                    channel.finished_calls.get()
                    on_call()
        finally:
            channel.should_stop.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def _start_worker(channel: _Channel) -> None:
    global _channel
    _channel = channel
    for number in (signal.SIGINT, signal.SIGHUP):  # The parent handles these, and tells the workers to stop.
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _play(recording: Recording, proxy_command: str) -> Tally:
    return asyncio.run(replay_timed(recording, proxy_command, _channel.report_call))
