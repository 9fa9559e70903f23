"""A view never cites a source that it does not show."""

import pytest

from tests.support.client import post
from tests.support.proxy import COMPACT_NOW, new_conversation

URL = "https://example.org/ledger"
SEARCH = [
    {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "ledger"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "srv_1",
        "content": [{"type": "web_search_result", "url": URL, "title": "Ledger", "encrypted_content": "abc"}],
    },
]
OF_SEARCH = {"type": "web_search_result_location", "url": URL, "encrypted_index": "abc", "cited_text": "It balances."}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "It balances."}}
OF_DOCUMENT = {"type": "char_location", "document_index": 0, "cited_text": "It balances."}


def history(conversation, citation, source_at, cited_at):
    """Put a source into the step at `source_at`, and a citation of it into the reply at `cited_at`."""
    body = conversation.body()
    messages = body["messages"]
    messages[cited_at]["content"][0]["citations"] = [citation]
    if citation is OF_SEARCH:
        messages[source_at]["content"][:0] = SEARCH
    else:
        messages[source_at - 1]["content"][0]["content"] = [DOCUMENT]
    return body


@pytest.mark.parametrize("citation", [OF_SEARCH, OF_DOCUMENT])
async def test_text_stays_without_its_citation_of_a_compacted_source(proxy, provider, citation):
    conversation = new_conversation(40, api="messages")
    for action in ("compact", "reuse"):
        answer = await post(proxy.root, "messages", history(conversation, citation, source_at=3, cited_at=79))
        assert answer.action == action
        assert conversation.body()["messages"][79] in provider.views[-1].messages
        conversation.work(1)


@pytest.mark.parametrize("citation", [OF_SEARCH, OF_DOCUMENT])
async def test_a_citation_stays_while_its_source_is_in_view(proxy, provider, citation):
    body = history(new_conversation(40, api="messages"), citation, source_at=79, cited_at=79)
    assert (await post(proxy.root, "messages", body)).action == "compact"
    assert provider.views[-1].messages[-3:] == body["messages"][-3:]


async def test_a_citation_that_arrives_after_the_compaction_is_removed_too(proxy, provider):
    conversation = new_conversation(20, api="messages")
    await post(proxy.root, "messages", history(conversation, OF_SEARCH, source_at=3, cited_at=5), COMPACT_NOW)
    body = history(conversation.work(1), OF_SEARCH, source_at=3, cited_at=5)
    body["messages"][-2]["content"][0]["citations"] = [OF_SEARCH]
    assert (await post(proxy.root, "messages", body)).ok
    assert provider.views[-1].messages[-2] == conversation.body()["messages"][-2]
    assert provider.views[-1].messages[:-2] == provider.views[-2].messages
