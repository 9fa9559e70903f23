"""`onward serve`: runs the proxy, in one process or in several that share a listening socket.

The workers are supervised here, and not by uvicorn's `workers`. uvicorn's supervisor always runs its own `Server`
class, so it cannot run Onward's subclass, which drops stalled clients and ends event streams at shutdown. It also keeps
the socket open while the workers drain, so new connections would hang for minutes instead of being refused.
"""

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
import threading
import time
from collections.abc import Coroutine, Iterator
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar
from urllib.parse import quote

from onward import logs
from onward.cli.output import ExitCode
from onward.engine.engine import Engine
from onward.logs import log
from onward.server.admin_token import load_admin_token
from onward.server.runner import bind_listener, listener_url, run_server, start_tracing
from onward.settings import Settings, load_settings

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
RESPAWN_DELAY_SECONDS = 1.0  # This keeps a worker that dies at its start from being restarted in a tight loop.
SUPERVISOR_POLL_SECONDS = 0.2  # The longest that the supervisor takes to notice a signal.

# The longest that a worker thread which is parsing a large history keeps the event loop from running.
THREAD_SWITCH_SECONDS = 0.001
GC_THRESHOLD_OBJECTS = 10_000  # At Python's default, every call would run several collections.
MMAP_THRESHOLD_BYTES = 8 << 20  # A body of this size goes back to the operating system as soon as it is freed.
# So much freed memory is kept for reuse. Otherwise the pages for each large body are faulted in afresh on every call.
TRIM_THRESHOLD_BYTES = 2 * MMAP_THRESHOLD_BYTES
FALLBACK_MAX_OPEN_FILES = 10_240  # macOS reports no hard limit, but refuses a higher soft limit than this.
# These are the numbers of three parameters of glibc's `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


def serve(options: argparse.Namespace) -> int:
    """Serve until SIGINT or SIGTERM, and then let the open calls finish."""
    settings = load_settings(vars(options), os.environ)
    _set_up_process(settings)
    with bind_listener(settings) as listener:
        if settings.workers == 1:
            run_event_loop(_serve_until_stopped(settings, listener, announce=True))
        else:
            run_event_loop(_check_start(settings, listener))
            _supervise_workers(settings, listener)
    return ExitCode.OK


def run_event_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on uvloop, or on asyncio's own loop on Windows, where there is no uvloop."""
    if sys.platform == "win32":
        return asyncio.run(coroutine)
    import uvloop

    return uvloop.run(coroutine)


async def _serve_until_stopped(settings: Settings, listener: socket.socket, *, announce: bool) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    async with start_tracing() as tracer, run_server(settings, listener) as server:
        server.engine.write_buffer.tracer = tracer

        def on_signal(signal_number: int, _: object) -> None:
            server.force_exit = stop.is_set() and signal_number == signal.SIGINT  # A second Ctrl-C does not wait.
            loop.call_soon_threadsafe(stop.set)

        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, on_signal)
        with _stop_with_supervisor(stop):
            if announce:
                _announce(server.engine, listener)
            await stop.wait()


@contextlib.contextmanager
def _stop_with_supervisor(stop: asyncio.Event) -> Iterator[None]:
    """In a worker, set `stop` if the supervisor dies. The event loop on Windows cannot watch for that."""
    supervisor = multiprocessing.parent_process()
    if supervisor is None or sys.platform == "win32":
        yield
        return
    loop = asyncio.get_running_loop()
    loop.add_reader(supervisor.sentinel, stop.set)
    try:
        yield
    finally:
        loop.remove_reader(supervisor.sentinel)


def _announce(engine: Engine, listener: socket.socket) -> None:
    settings = engine.settings
    origin = listener_url(listener)
    upstreams = " and ".join(str(address) for address in (settings.upstream, settings.anthropic_upstream) if address)
    store = engine.store.database.description
    if upstreams:
        log.info("listening on %s/v1 for %s; store: %s", origin, upstreams, store)
    else:
        log.info("listening on %s; store: %s", origin, store)
    for name, route in (settings.routes or {}).items():
        log.info("the route %s leads to %s", name, " or ".join(map(str, route.addresses)))
    log.info("the inspector is at %s/onward/", origin)
    if sys.stdout.isatty():  # The token is for a person's eyes, and a pipe or a file may be a log.
        token = quote(load_admin_token(settings), safe="")
        print(f"Inspector: {origin}/onward/#token={token}", flush=True)


def _set_up_process(settings: Settings) -> None:
    """Configure logging, and tune the interpreter, the allocator and the limit on open files for serving."""
    logs.configure(settings.log_format)
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    gc.set_threshold(GC_THRESHOLD_OBJECTS)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_ARENA_MAX, 1)  # With several arenas, the memory that one thread frees is of no use to another.
        libc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
    _raise_open_file_limit()


def _raise_open_file_limit() -> None:
    """Allow as many open files as the system does, since each stream takes two."""
    if sys.platform == "win32":
        return
    import resource

    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = hard_limit if hard_limit > 0 else FALLBACK_MAX_OPEN_FILES
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


async def _check_start(settings: Settings, listener: socket.socket) -> None:
    """Start an engine once in the supervisor, so that whatever would stop every worker fails here instead."""
    async with Engine(settings) as engine:
        _announce(engine, listener)


def _run_worker(settings: Settings, listener: socket.socket) -> None:
    _set_up_process(settings)
    run_event_loop(_serve_until_stopped(settings, listener, announce=False))


def _supervise_workers(settings: Settings, listener: socket.socket) -> None:
    """Keep the configured number of workers running until a signal arrives, and then wait for them to drain."""
    stop = threading.Event()
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: stop.set())
    context = multiprocessing.get_context("spawn")
    workers: list[BaseProcess] = []
    while not stop.is_set():
        living = [worker for worker in workers if worker.is_alive()]
        if len(living) < len(workers):
            log.error("%d of the workers died; starting others", len(workers) - len(living))
            time.sleep(RESPAWN_DELAY_SECONDS)
        workers = living
        while len(workers) < settings.workers:
            new_worker = context.Process(target=_run_worker, args=(settings, listener))
            new_worker.start()
            workers.append(new_worker)
        multiprocessing.connection.wait([worker.sentinel for worker in workers], timeout=SUPERVISOR_POLL_SECONDS)

    listener.close()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()
