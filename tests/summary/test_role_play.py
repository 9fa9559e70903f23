"""A model that stays in character under the client's system prompt is asked again without that prompt."""

import pytest

from tests.support.proxy import COMPACT_NOW, new_conversation, summary_form, when
from tests.support.reply import Reply
from tests.support.samples import prose

NAMED = {"x-session-id": "story"}
ROLE = "You keep a lighthouse. Stay in character."


@pytest.mark.parametrize("post", ["She burns the map.", f"She burns the map. {prose(300)}"], ids=["short", "long"])
@pytest.mark.parametrize("has_own_prompt", [False, True])
async def test_a_post_in_character_is_not_kept(proxies, provider, tmp_path, post, has_own_prompt):
    provider.intercept = when(lambda seen: seen.is_summary and ROLE in seen.text, lambda _: Reply(post))
    (prompt := tmp_path / "prompt.txt").write_text("Retell the story so far.")
    proxy = await proxies(summary_prompt=str(prompt) if has_own_prompt else None)
    await proxy.send(new_conversation(10, system=ROLE), NAMED | COMPACT_NOW)
    assert [summary_form(seen) for seen in provider.summaries] == ["view", "text"]
    assert "SUMMARY-" in provider.views[-1].text and "burns the map" not in provider.views[-1].text
