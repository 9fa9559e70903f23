"""The metrics at /onward/metrics."""

from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.inspector.own_site import ADMIN
from tests.support.conversation import Conversation


async def scrape(site):
    """Each sample's value, by its name and the values of its labels."""
    families = text_string_to_metric_families((await site.ask("GET", "metrics")).raw.decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


async def test_calls_and_summaries_are_counted_once_each(site, provider):
    await site.call("work")
    await site.compact("work")
    samples = await scrape(site)
    events = (await site.get("sessions/work/events"))["events"]
    assert samples["onward_calls_total", "pass", "ok"] == samples["onward_calls_total", "compact", "ok"] == 1
    assert samples["onward_added_seconds_count",] == samples["onward_added_seconds_bucket", "60.0"] == 2
    assert samples["onward_summaries_total", "ok"] == samples["onward_summary_seconds_count",] == 1
    assert samples["onward_summary_tokens_total", "prompt"] == provider.summaries[0].tokens
    for kind in ("history", "view"):
        assert samples["onward_tokens_total", kind] == sum(event[f"{kind}_tokens"] for event in events)
    assert (samples["onward_store_up",], samples["onward_store_faults_total",]) == (1, 0)


async def test_the_bill_matches_the_savings(site):
    await site.call("work", Conversation(model="gpt-5.4").user("Hello."))
    samples = await scrape(site)
    total = (await site.get("savings?days=1"))["total"]
    assert samples["onward_cost_dollars", "paid"] == total["dollars"]["paid"] > 0
    assert samples["onward_cost_tokens", "direct"] == total["tokens"]["direct"]
    assert samples["onward_usage_tokens", "prompt"] == total["usage"]["prompt"] > 0
    await site.ask("DELETE", "sessions/work", ADMIN)
    assert (await scrape(site))["onward_cost_tokens", "paid"] == 0


async def test_a_retry_is_counted(site, provider):
    provider.window = 4096
    assert (await site.call("work", Conversation().user("Go.").work(10))).ok
    assert (await scrape(site))["onward_retries_total",] == 1
    session = await site.get("sessions/work")
    assert session["totals"]["retries"] == 1
    assert session["checkpoints"][-1]["trigger"] == "context_error"


async def test_failed_summaries_and_their_backoff_are_counted(site, provider):
    async def refuse(seen):
        return web.json_response({"error": {"message": "Invalid API key"}}, status=401) if seen.is_summary else None

    provider.intercept = refuse
    conversation = Conversation().user("Go.").work(30)
    for _ in range(2):
        assert (await site.call("work", conversation.work(30))).ok
    samples = await scrape(site)
    assert (samples["onward_summaries_total", "auth"], samples["onward_suppressed_total", "auth"]) == (1, 2)


async def test_store_faults_are_counted(start_site, tmp_path):
    (tmp_path / "file").touch()
    site = await start_site(store=str(tmp_path / "file" / "onward.db"))
    await site.call("work")
    samples = await scrape(site)
    assert (samples["onward_store_up",], samples["onward_warnings_total", "store"]) == (0, 1)
    assert samples["onward_store_faults_total",] > 0


async def test_a_client_cannot_add_a_series(site):
    await site.call("first")
    before = await scrape(site)
    for number in range(3):
        await site.call(f"session-{number}", Conversation(model=f"model-{number}").user("Hello."))
    assert (await scrape(site)).keys() == before.keys()


async def test_a_bill_without_onward_that_cannot_be_estimated_has_no_series(site, provider):
    provider.window = 4096
    assert (await site.call("work", Conversation().user("Go.").work(10))).ok
    samples = await scrape(site)
    assert samples["onward_cost_tokens", "paid"] > 0
    assert ("onward_cost_tokens", "direct") not in samples
