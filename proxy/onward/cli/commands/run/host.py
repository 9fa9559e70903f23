"""The process that holds the proxies of `onward run`.

It is detached from the terminal, so no signal that is meant for the agent reaches it. It can also stay up for an
agent's background sessions after `onward run` has returned.
"""

from __future__ import annotations

import asyncio
import contextlib
import shutil
import sys
import time

from onward import logs
from onward.cli.commands.run.protocol import HostConfig, HostResult, receive_message, send_message
from onward.cli.commands.run.summary import RunRecorder
from onward.cli.commands.serve import run_event_loop
from onward.costs.prices import PriceList
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import LaunchPlan
from onward.server.runner import bind_listener, listener_url, run_server, start_tracing
from onward.store.errors import IncompatibleStoreError
from onward.store.sql_store import SqlStore

# The pause between checks for the agent's background work doubles from the first of these values to the second.
FIRST_POLL_SECONDS = 4.0
MAX_POLL_SECONDS = 30.0
DRAIN_SECONDS = 5  # The time that calls which are still open get to finish, once all work has ended.


def main() -> None:
    """Serve the proxies that the first message describes, until the agent and its background work have ended."""
    config: HostConfig = receive_message(sys.stdin.buffer)
    logs.configure(config.proxies[0].log_format)
    try:
        run_event_loop(_ProxyHost(config).run())
    except (SettingError, IncompatibleStoreError) as error:
        send_message(sys.stdout.buffer, SettingError(str(error)))


class _ProxyHost:
    """The host's side of the exchange that `protocol` describes."""

    def __init__(self, config: HostConfig) -> None:
        self._config = config
        self._recorder = RunRecorder()
        self._started_at = time.time()

    async def run(self) -> None:
        """Start the proxies, wait for the agent to end, report on the run, and clean up."""
        async with contextlib.AsyncExitStack() as stack:
            origins, store = await self._start_proxies(stack)
            send_message(sys.stdout.buffer, origins)
            launch: LaunchPlan | None = await asyncio.to_thread(receive_message, sys.stdin.buffer)
            await asyncio.to_thread(receive_message, sys.stdin.buffer)  # The agent has ended.
            await self._recorder.load_earlier_events(store, self._started_at)
            stays_up = await self._has_background_work()
            if stays_up:
                self._send_result(stays_up=True)
                await self._wait_for_background_work()

        if not stays_up:
            shutil.rmtree(self._config.folder, ignore_errors=True)
            self._send_result(stays_up=False)  # This comes after the drain, so that it counts the last calls.
        elif launch:
            # The agent may start a background session again with these files. That session must then go directly.
            for file, text in launch.files_after_exit.items():
                file.write_text(text, "utf-8")

    async def _start_proxies(self, stack: contextlib.AsyncExitStack) -> tuple[list[str], SqlStore]:
        """Start each proxy, and return their origins and a connection to the store that they share."""
        tracer = await stack.enter_async_context(start_tracing())
        origins = []
        for settings in self._config.proxies:
            listener = stack.enter_context(bind_listener(settings))
            server = await stack.enter_async_context(run_server(settings, listener))
            server.config.timeout_graceful_shutdown = DRAIN_SECONDS
            server.engine.write_buffer.tracer = tracer
            server.engine.write_buffer.listeners.append(self._recorder.add_event)
            origins.append(listener_url(listener))
            logs.log.info("listening on %s for %s", origins[-1], settings.upstream)
        return origins, server.engine.store

    async def _has_background_work(self) -> bool:
        config = self._config
        if config.agent is None or config.launch_env is None:
            return False
        launcher = LAUNCHERS[config.agent]
        session_names = self._recorder.session_names
        return await asyncio.to_thread(launcher.has_background_work, config.launch_env, self._started_at, session_names)

    async def _wait_for_background_work(self) -> None:
        pause = FIRST_POLL_SECONDS
        while await self._has_background_work():
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_POLL_SECONDS)

    def _send_result(self, *, stays_up: bool) -> None:
        price_list = PriceList(self._config.proxies[0].prices_for)
        send_message(sys.stdout.buffer, HostResult(self._recorder.summarise(price_list), stays_up))
