"""Upstreams that say nothing or are not there."""

import socket

import pytest

from tests.support.client import post
from tests.support.proxy import Gate, new_conversation


@pytest.mark.parametrize("api", ["chat", "messages"])
async def test_an_unreachable_upstream_gives_502_in_the_apis_shape(proxies, api):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = await proxies(upstream=f"http://127.0.0.1:{deaf.getsockname()[1]}?key=hidden", context_window=None)
        answer = await proxy.send(new_conversation(api=api))
    assert answer.status == 502
    assert ("type" in answer.json) == (api == "messages")
    assert "upstream" in answer.json["error"]["message"]
    assert b"hidden" not in answer.raw


@pytest.mark.parametrize("stream", [False, True])
async def test_a_silent_upstream_gives_504(proxies, provider, stream):
    provider.intercept = Gate(bool)
    answer = await (await proxies(timeout=0.1)).send(new_conversation(), stream=stream)
    assert (answer.status, answer.json["error"]["type"]) == (504, "server_error")


async def test_an_upstream_that_never_reads_a_large_body_gives_504(proxies):
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        proxy = await proxies(upstream=f"http://127.0.0.1:{stalled.getsockname()[1]}", timeout=0.2)
        answer = await post(proxy.root, "chat", b" " * (20 << 20), {"x-onward-compact": "off"})
    assert answer.status == 504
