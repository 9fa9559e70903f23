"""Summaries on a server that cannot run one beside the agent's call."""

import pytest

from onward.limits.discovery import discover_limits
from tests.support.proxy import Gate, new_conversation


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
