"""The process that holds the proxies of `onward run`.

It is apart from the terminal, so no signal that is meant for the agent reaches it, and it can stay for an agent's
background sessions after `run` has returned. The two exchange pickles: the order, the base URLs, word that the agent
has ended, and the tally.
"""

from __future__ import annotations

import asyncio
import contextlib
import pickle
import shutil
import sys
import time
from typing import Any

from onward import logs
from onward.cli.order import Order
from onward.cli.serve import run_loop
from onward.cli.tally import Tally
from onward.costs.prices import PriceList
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import LaunchPlan
from onward.server.runner import bind_listener, listener_url, run_server, start_tracing
from onward.store.errors import IncompatibleStoreError

FIRST_POLL, LONGEST_POLL = 2.0, 30.0  # seconds between asking the agent whether its work goes on
DRAIN_SECONDS = 5  # for calls that are open once all work has ended


async def _host(order: Order) -> None:
    tally, since, origins = Tally(), time.time(), []

    async def has_work() -> bool:
        around = order.around
        return bool(
            around and await asyncio.to_thread(LAUNCHERS[order.agent].has_background_work, around, since, tally.names)
        )

    async with contextlib.AsyncExitStack() as stack:
        tracer = await stack.enter_async_context(start_tracing())
        for settings in order.proxies:
            listener = stack.enter_context(bind_listener(settings))
            server = await stack.enter_async_context(run_server(settings, listener))
            server.config.timeout_graceful_shutdown = DRAIN_SECONDS
            server.engine.write_buffer.tracer = tracer
            server.engine.write_buffer.listeners.append(tally.add)
            origins.append(listener_url(listener))
            logs.log.info("listening on %s for %s", origins[-1], settings.upstream)
        _tell(origins)
        launch = await asyncio.to_thread(_hear) or LaunchPlan([])
        await asyncio.to_thread(_hear)
        await tally.read_earlier_events(server.engine.store, since)
        prices, pause = PriceList(order.proxies[0].prices_for), FIRST_POLL
        if is_kept := await has_work():
            _tell((tally.lines(prices), tally.main, True))
            while await has_work():
                await asyncio.sleep(pause := min(2 * pause, LONGEST_POLL))
    if is_kept:  # the agent may start such a session again, and it then goes directly
        for file, text in launch.files_after_exit.items():
            file.write_text(text, "utf-8")
    else:
        shutil.rmtree(order.folder, ignore_errors=True)
        _tell((tally.lines(prices), tally.main, False))


def _tell(message: object) -> None:
    with contextlib.suppress(OSError):  # `run` was killed
        pickle.dump(message, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _hear() -> Any:
    with contextlib.suppress(EOFError):
        return pickle.load(sys.stdin.buffer)


def main() -> None:
    order = _hear()
    logs.configure(order.proxies[0].log_format)
    try:
        run_loop(_host(order))
    except (SettingError, IncompatibleStoreError) as error:
        _tell(SettingError(str(error)))
