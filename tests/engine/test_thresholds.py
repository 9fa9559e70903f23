"""The point at which an agent compacts by itself: guessed high, learned, and its own request served."""

import pytest

from onward.agents import PROFILES
from onward.agents.detection import compaction_threshold
from tests.engine.test_self_compaction import CLAUDE, SUMMARY
from tests.support.proxy import extends, new_conversation

ASK = "Your task is to create a detailed summary of the conversation so far."


@pytest.mark.parametrize(
    ("model", "version", "limit"),
    [
        ("claude-opus-5-6", "2.1.358", 967_000),
        ("us.anthropic.claude-opus-4-7", "2.1.358", 967_000),
        ("claude-sonnet-6", "3.0.1", 967_000),
        ("claude-opus-5-6", "2.0.70", 167_000),
        ("claude-sonnet-4-6", "2.1.358", 167_000),
        ("claude-opus-4-20250514", "2.1.358", 167_000),
        ("claude-3-5-sonnet-20241022", "2.1.358", 167_000),
    ],
)
def test_claude_codes_follows_the_model_and_its_version(model, version, limit):
    assert (
        compaction_threshold(PROFILES["claude-code"].compaction, model, None, f"user-agent: claude-cli/{version}")
        == limit
    )


@pytest.mark.parametrize("is_manual", [False, True])
async def test_it_is_learned_from_a_compaction_that_no_person_asked_for(proxies, provider, is_manual, caplog):
    caplog.set_level("INFO")
    provider.window = 1_000_000
    proxy = await proxies(summary=False)
    await proxy.send(new_conversation(120), CLAUDE)
    assert "agent_compacts_at=167000" in caplog.text
    compacted = new_conversation(0, SUMMARY)
    await proxy.send(compacted.user("Next.") if is_manual else compacted, CLAUDE)
    later = await proxies(summary=False, store=proxy.engine.settings.store)
    assert (await later.send(new_conversation(120, "Another task."), CLAUDE)).action == (
        "pass" if is_manual else "compact"
    )
    assert (await later.send(new_conversation(120, "Another agent."))).action == "pass"


@pytest.mark.parametrize("policy", ["fit", "save"])
async def test_its_request_for_a_summary_gets_the_view_as_it_stands(proxies, provider, policy):
    provider.window = 1_000_000
    proxy = await proxies(policy=policy)
    conversation = new_conversation(150)
    headers = CLAUDE | {"x-onward-client-limit": "60000"}
    await proxy.work(conversation, 2, headers)
    before = provider.views[-1]
    summaries = len(provider.summaries)
    assert (await proxy.send(conversation.assistant("Done.").user(ASK), headers)).action == "reuse"
    await proxy.idle()
    assert extends(provider.views[-1], before) and len(provider.summaries) == summaries
