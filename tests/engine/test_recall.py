"""Passages that come back into view: from earlier in the session, and from other sessions' summaries."""

import pytest

from tests.support.proxy import COMPACT_NOW, answer_summaries_with, extends, new_conversation
from tests.support.reply import Reply
from tests.support.samples import prose

FACTS = {
    "english": (
        "The night shift restarts the payment gateway whenever the queue stalls.",
        "Who restarts the payment gateway when the queue stalls?",
    ),
    "chinese": ("仓库的备用钥匙放在三楼会议室的花盆下面。", "备用钥匙放在哪里？"),
}
LESSON = "The invoice exporter needs the legacy timezone table."
QUESTION = "Why does the invoice exporter get the timezone wrong?"
BANK = {"x-onward-memory": "billing"}


def burying(fact, say):
    return new_conversation(3).step(f"{prose(400, 1)}\n{fact}\n{prose(400, 2)}").work(120, result=300, say=say)


@pytest.mark.parametrize("language", FACTS)
async def test_a_buried_sentence_is_attached_when_asked_about_and_then_replayed(proxy, provider, language):
    fact, question = FACTS[language]
    conversation = burying(fact, say=200)
    await proxy.work(conversation, 2)
    assert fact not in provider.views[-1].text
    assert (await proxy.send(conversation.assistant("Done.").user(question))).action == "recall"
    before, asked = provider.views[-2:]
    assert (asked.messages[-1]["content"].startswith(question), fact in asked.messages[-1]["content"]) == (True, True)
    await proxy.work(conversation, 1)
    assert (extends(asked, before), extends(provider.views[-1], asked)) == (True, True)


@pytest.mark.parametrize("language", FACTS)
async def test_a_compaction_recalls_for_the_current_request(proxy, provider, language):
    fact, question = FACTS[language]
    await proxy.send(burying(fact, say=200).assistant("Done.").user(question).work(10))
    assert fact in provider.views[-1].text


async def test_a_sentence_that_was_only_pruned_is_recalled(proxies, provider):
    fact, question = FACTS["english"]
    provider.window = 40_000
    conversation = burying(fact, say=3)
    proxy = await proxies()
    assert (await proxy.send(conversation)).action == "prune"
    await proxy.send(conversation.assistant("Done.").user(question))
    assert [fact in view.text for view in provider.views] == [False, True]


async def test_nothing_is_attached_when_nothing_matches(proxy, provider):
    conversation = burying(FACTS["english"][0], say=200)
    await proxy.send(conversation)
    await proxy.send(conversation.assistant("Done.").user(words := "Translate everything into Portuguese."))
    assert provider.views[-1].messages[-1]["content"] == words


async def remember(proxy, provider, headers):
    provider.intercept = answer_summaries_with(lambda _: Reply(f"<summary>1. {LESSON}\n2. {prose(300)}</summary>"))
    await proxy.send(new_conversation(12), COMPACT_NOW | headers)
    provider.intercept = None


async def test_a_memory_joins_a_new_sessions_first_call_and_is_replayed(proxy, provider):
    await remember(proxy, provider, BANK)
    conversation = new_conversation(task=QUESTION)
    await proxy.send(conversation, BANK)
    await proxy.work(conversation, 1, BANK)
    first, second = provider.views[-2:]
    assert (LESSON in first.messages[-1]["content"], extends(second, first)) == (True, True)


async def test_a_memory_joins_each_handoff(proxy, provider):
    await remember(proxy, provider, BANK)
    await proxy.send(new_conversation(40, task=QUESTION), BANK)
    assert LESSON in provider.views[-1].messages[1]["content"]


@pytest.mark.parametrize(
    ("written", "read", "task", "other"),
    [
        ({}, {}, QUESTION, {}),
        ({}, BANK, QUESTION, {}),
        (BANK, {}, QUESTION, {}),
        (BANK, {"x-onward-memory": "travel"}, QUESTION, {}),
        (BANK, BANK, QUESTION, {"key": "another"}),
        (BANK, BANK, "Translate everything into Portuguese.", {}),
    ],
)
async def test_memory_needs_the_same_bank_and_scope_and_a_match(proxy, provider, written, read, task, other):
    await remember(proxy, provider, written)
    await proxy.send(new_conversation(task=task), read, **other)
    assert provider.views[-1].body == new_conversation(task=task).body()
