"""Summaries on a server that cannot run one beside the agent's call."""

import pytest

from onward.limits.discovery import discover_limits
from tests.support.proxy import COMPACT_NOW, Gate, new_conversation


@pytest.fixture(params=[1, 4], ids=["one slot", "shared slots"])
def llama(request, provider, monkeypatch):
    async def with_props(fetch, *rest):
        async def fetching(method, path, body):
            props = {"default_generation_settings": {"n_ctx": provider.window}, "total_slots": request.param}
            return props if path == "/props" else await fetch(method, path, body)

        return await discover_limits(fetching, *rest)

    monkeypatch.setattr("onward.limits.registry.discover_limits", with_props)


async def test_after_one_summary_that_had_to_be_dropped_no_more_are_waited_for(llama, proxies, provider, caplog):
    provider.intercept = Gate()
    await (await proxies(summary_wait=0.3, context_window=None)).work(new_conversation(20), 40)
    assert [seen.outcome for seen in provider.summaries] == ["cancelled"]
    assert caplog.text.count("ONWARD_SUMMARY_WAIT") == 1


async def test_a_manual_summary_that_had_to_be_dropped_starts_no_pause(llama, proxies, provider):
    provider.intercept = Gate()
    proxy = await proxies(summary_wait=0.05, context_window=None)
    await proxy.send(new_conversation(12), COMPACT_NOW)
    await proxy.idle()
    await proxy.send(new_conversation(90, "Another task."))
    assert "waited_seconds" in (await proxy.events())[-1]
