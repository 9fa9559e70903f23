"""A task that is cancelled leaves no server behind."""

import asyncio
import socket
import threading

import pytest

import onward
from tests.support.onward import free_port, wait_until


@pytest.mark.parametrize("moment", ["starting", "serving"])
@pytest.mark.parametrize("cancellations", [1, 2])
async def test_a_cancelled_serving_stops_listening(provider, moment, cancellations):
    port = free_port()
    is_serving = asyncio.Event()

    async def serve():
        async with onward.serving(upstream=provider.url, port=port, store=":memory:", tokenizer="estimate"):
            is_serving.set()
            await asyncio.Future()

    task = asyncio.create_task(serve())
    await (is_serving.wait() if moment == "serving" else asyncio.sleep(0))
    for _ in range(cancellations):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task
    await wait_until(lambda: "onward" not in [thread.name for thread in threading.enumerate()])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
