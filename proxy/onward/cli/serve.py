"""`onward serve`, in one process or several."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import ctypes
import gc
import multiprocessing
import multiprocessing.connection
import os
import platform
import signal
import socket
import sys
import time
from collections.abc import Coroutine
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar
from urllib.parse import quote

from onward import logs
from onward.engine.engine import Engine
from onward.logs import log
from onward.server.admin_token import load_admin_token
from onward.server.runner import bind_listener, listener_url, run_server, start_tracing
from onward.settings import Settings, load_settings

T = TypeVar("T")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SWITCH_SECONDS = 0.001  # how long a thread that reads a large history keeps the event loop from running
YOUNG_OBJECTS = 10_000  # between collections; at the default, every call would run some
RESPAWN_SECONDS = 1.0
M_MMAP_THRESHOLD, M_ARENA_MAX = -3, -8
LARGE_BYTES = 8 << 20  # a body of this size goes back to the system when it is freed


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def main(options: argparse.Namespace) -> int:
    settings = load_settings(vars(options), os.environ)
    logs.configure(settings.log_format)
    _tune_process()
    with bind_listener(settings) as listener:
        if settings.workers == 1:
            run_loop(_serve(settings, listener, announces=True))
        else:
            run_loop(_prepare(settings, listener))
            _supervise(settings, listener)
    return 0


def _announce(engine: Engine, listener: socket.socket) -> None:
    settings = engine.settings
    upstreams = " and ".join(str(each) for each in (settings.upstream, settings.anthropic_upstream) if each)
    log.info(
        "listening on %s/v1 for %s; store: %s", listener_url(listener), upstreams, engine.store.database.description
    )
    log.info("the inspector is at %s/onward/", listener_url(listener))
    if sys.stdout.isatty():  # the token is for a person's eyes, and a pipe or a file may be a log
        print(
            f"Inspector: {listener_url(listener)}/onward/#token={quote(load_admin_token(settings), safe='')}",
            flush=True,
        )


async def _serve(settings: Settings, listener: socket.socket, announces: bool) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    async with start_tracing() as tracer, run_server(settings, listener) as server:
        server.engine.write_buffer.tracer = tracer

        def on_signal(number: int, _: object) -> None:
            server.force_exit = stop.is_set() and number == signal.SIGINT  # a second Ctrl-C does not wait
            loop.call_soon_threadsafe(stop.set)

        for number in STOP_SIGNALS:
            signal.signal(number, on_signal)
        if parent := multiprocessing.parent_process():  # a worker does not outlive its supervisor
            with contextlib.suppress(NotImplementedError):
                loop.add_reader(parent.sentinel, stop.set)
        if announces:
            _announce(server.engine, listener)
        await stop.wait()
        if parent:
            with contextlib.suppress(NotImplementedError):
                loop.remove_reader(parent.sentinel)


def _tune_process() -> None:
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.set_threshold(YOUNG_OBJECTS)
    if platform.libc_ver()[0] == "glibc":  # or what one thread frees is of no use to another
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, LARGE_BYTES)
    if sys.platform != "win32":  # each stream takes two file descriptors
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else 10240, hard))


async def _prepare(settings: Settings, listener: socket.socket) -> None:
    """Fails once, here, on whatever would stop every worker."""
    async with Engine(settings) as engine:
        _announce(engine, listener)


def _work(settings: Settings, listener: socket.socket) -> None:
    logs.configure(settings.log_format)
    _tune_process()
    run_loop(_serve(settings, listener, announces=False))


def _supervise(settings: Settings, listener: socket.socket) -> None:
    workers: list[BaseProcess] = []
    stopping: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: stopping.append(received))
    while not stopping:
        if dead := [worker for worker in workers if not worker.is_alive()]:
            log.error("%d of the workers died; starting others", len(dead))
            workers = [worker for worker in workers if worker not in dead]
            time.sleep(RESPAWN_SECONDS)
        while len(workers) < settings.workers:
            workers.append(multiprocessing.get_context("spawn").Process(target=_work, args=(settings, listener)))
            workers[-1].start()
        multiprocessing.connection.wait([worker.sentinel for worker in workers], timeout=0.2)
    listener.close()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()
