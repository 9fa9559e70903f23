"""Unusual clients, routes and accidents."""

import asyncio
import json
from pathlib import Path

import aiohttp
import pytest

from tests.support.client import post
from tests.support.provider import stream
from tests.support.proxy import COMPACT_NOW, new_conversation, query_rows


@pytest.mark.parametrize("piece", [1 << 20, 40])
async def test_an_offer_of_h2c_loses_no_body(proxy, provider, piece):
    body = json.dumps(new_conversation().body()).encode()
    request = (
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: Upgrade, HTTP2-Settings\r\n"
        b"Upgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", int(proxy.root.rpartition(":")[2]))
    for _ in range(2):  # on one connection
        for start in range(0, len(request), piece):
            writer.write(request[start : start + piece])
            await asyncio.sleep(0)
        await asyncio.wait_for(reader.readuntil(b"HTTP/1.1 200"), 20)
    writer.close()
    await writer.wait_closed()
    assert [seen.raw for seen in provider.calls] == [body, body]
    assert "upgrade" not in provider.calls[0].headers


async def test_the_providers_compaction_route_gets_the_view(proxy, provider):
    conversation = new_conversation(60, api="responses")
    async with aiohttp.ClientSession() as http:
        (await http.post(proxy.root + "/v1/responses/compact", json=conversation.body())).release()
    [sent, *_] = [json.loads(seen.raw) for seen in provider.others if seen.request.path == "/v1/responses/compact"]
    assert provider.count(sent) < provider.window
    assert "SUMMARY-" in json.dumps(sent)


async def test_a_continued_thread_is_relayed(proxy, provider):
    body = new_conversation(40, api="messages").body(thread={"type": "continue", "previous_message_id": "msg_1"})
    assert (await post(proxy.root, "messages", body)).action == "relay"
    assert [seen.body for seen in provider.seen] == [body]


async def test_a_deleted_store_is_noticed_and_begun_again(proxy, monkeypatch):
    monkeypatch.setattr("onward.store.connection.REOPEN_INTERVAL_SECONDS", 0.01)
    conversation = new_conversation(12)
    path = Path(proxy.engine.settings.store)
    await proxy.send(conversation)
    await proxy.engine.write_buffer.flush()
    for file in path.parent.glob(path.name + "*"):
        file.unlink()
    assert (await proxy.send(conversation.work(1))).ok
    await proxy.engine.write_buffer.flush()
    async with asyncio.timeout(20):
        while proxy.engine.store.fault:
            await asyncio.sleep(0.01)
    await proxy.send(conversation.work(1), COMPACT_NOW)
    assert proxy.engine.store.faults
    assert query_rows(path, "SELECT count(*) FROM onward_checkpoints") == [(1,)]


async def test_openais_moving_cache_mark_is_no_edit(proxy, provider):
    conversation = new_conversation(40, api="responses")
    actions = []
    for _ in range(3):
        body = conversation.work(1).body()
        last = body["input"][-1]
        last["output"] = [
            {"type": "input_text", "text": last["output"], "prompt_cache_breakpoint": {"mode": "explicit"}}
        ]
        actions.append((await post(proxy.root, "responses", body)).action)
    assert actions[1:] == ["reuse", "reuse"]


async def test_an_error_in_mid_stream_is_recorded(proxy, provider):
    events = [b'data: {"choices":[{"delta":{"content":"Hi"}}]}\n\n', b'data: {"error":{"message":"Overloaded"}}\n\n']
    provider.intercept = lambda seen: stream(seen, events)
    assert (await proxy.send(new_conversation(), stream=True)).raw == b"".join(events)
    assert [event["outcome"] for event in await proxy.events()] == ["transient"]
