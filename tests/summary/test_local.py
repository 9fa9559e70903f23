"""Summaries on a server that cannot run one beside the agent's call."""

import asyncio

import pytest
from aiohttp import web

from onward.limits.discovery import discover
from tests.support import bodies, samples
from tests.support.reply import Reply
from tests.support.rig import Gate, started, summaries_get


@pytest.fixture(params=[1, 4], ids=["one slot", "shared slots"])
def llama(request, provider, monkeypatch):
    async def with_props(fetch, *rest):
        async def fetching(method, path, body):
            props = {"default_generation_settings": {"n_ctx": provider.window}, "total_slots": request.param}
            return props if path == "/props" else await fetch(method, path, body)

        return await discover(fetching, *rest)

    monkeypatch.setattr("onward.limits.models.discover", with_props)


async def test_after_one_summary_that_had_to_be_dropped_no_more_are_waited_for(llama, proxies, provider, caplog):
    provider.intercept = Gate()
    await (await proxies(summary_wait=0.3, context_window=None)).work(started(20), 40)
    assert [seen.outcome for seen in provider.summaries] == ["cancelled"]
    assert caplog.text.count("ONWARD_SUMMARY_WAIT") == 1


async def test_one_that_is_being_written_when_the_wait_ends_is_finished(llama, proxies, provider, monkeypatch):
    async def slowly(seen):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(seen.request)
        *events, ending, done = bodies.events("chat", seen.body, Reply(samples.summary(1, 400)), seen.tokens)
        await response.write(b"".join(events))
        await is_overdue.wait()
        await response.write(ending + done)
        return response

    async def finish_or_drop(job):
        is_overdue.set()
        await usual(job)

    proxy, is_overdue = await proxies(summary_wait=2, context_window=None), asyncio.Event()
    usual, provider.intercept = proxy.engine.summariser._finish_or_drop, summaries_get(slowly)
    monkeypatch.setattr(proxy.engine.summariser, "_finish_or_drop", finish_or_drop)
    await proxy.send(started(34), stream=True)
    assert is_overdue.is_set()
    assert "SUMMARY-1" in provider.views[-1].text
