"""The page says what the provider received and answered. The expected texts come from the provider's own record."""

import re
import time

from aiohttp import web
from playwright.async_api import expect

from tests.inspector.browser import open_session, sign_in
from tests.inspector.own_site import OWNER
from tests.support import bodies
from tests.support.client import post, send
from tests.support.conversation import Conversation, TextTurn
from tests.support.provider import stream
from tests.support.proxy import answer_summaries_with, error_response, new_conversation, when
from tests.support.reply import Reply
from tests.support.rules import OrderingRules
from tests.support.samples import png


async def search(page, query):
    await page.get_by_label("Search what the model saw").fill(query)
    await page.keyboard.press("Enter")
    await expect(page.locator(".panel h2")).to_have_text(f"Search for “{query.strip(chr(34))}”")


async def test_documents_and_hosted_tools_are_shown_and_searched_and_the_rest_is_named(site, provider, page):
    def document(title, **source):
        return {"type": "document", "title": title, "source": source}

    opening = [
        document("lease.txt", type="text", media_type="text/plain", data="The café pays its rent on Fridays."),
        document("plan.pdf", type="base64", media_type="application/pdf", data="JVBERi0xLjQK"),
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png(8, 8)}},
        {"type": "text", "text": "Book a table at the Crème Brûlée bistro."},
    ]
    booking = [
        {"type": "mcp_tool_use", "id": "m1", "name": "book_table", "server_name": "tables", "input": {"seats": 4}},
        {"type": "mcp_tool_result", "tool_use_id": "m1", "content": [{"type": "text", "text": "Booked as QX-77."}]},
        {"type": "text", "text": "It is booked."},
    ]
    turns = [("user", opening), ("assistant", booking), ("user", "Thanks.")]
    body = {"model": "scripted", "max_tokens": 100, "messages": [{"role": r, "content": c} for r, c in turns]}
    assert (await post(site.root, "messages", body, {"x-session-id": "dinner"})).ok
    await site.call("other", Conversation().user("The bistro has no table, and no crème brûlée."))
    [lease, _, _, request], [_, result, reply], _ = (message["content"] for message in provider.views[0].messages)

    await sign_in(page, site, "dinner")
    await page.get_by_role("link", name="Latest view").click()
    await expect(page.locator(".passage pre")).to_have_text(
        [
            f"[document: lease.txt] {lease['source']['data']} [PDF: plan.pdf] [image] {request['text']}",
            re.compile('"seats": ?4'),
            result["content"][0]["text"],
            reply["text"],
            "Thanks.",
        ]
    )
    await expect(page.locator(".passage h3").nth(2)).to_contain_text("hosted result · book_table")
    for query, match in (("qx-77", "QX-77"), ('"cafe PAYS"', "café pays")):
        await search(page, query)
        await expect(page.locator(".steps > li")).to_contain_text("in view")
        await expect(page.locator(".steps mark")).to_have_text(match)
    await page.locator(".steps").get_by_role("link", name="1", exact=True).click()
    await expect(page.locator(".whole mark")).to_have_text("café pays")
    await search(page, "fire escape")
    await expect(page.locator(".steps > li")).to_have_text("Call 1not found")
    await expect(page.locator(".unsearched")).to_contain_text("[PDF: plan.pdf] in @1; [image] in @1")

    await page.get_by_role("link", name="Sessions").click()
    names = page.locator("tbody a")
    for query, found in (('"brulee bistro"', ["dinner"]), ("brulee bistro", ["other", "dinner"])):
        await page.get_by_label("Search sessions").fill(query)
        await expect(page.locator("tbody .one-line.quiet")).to_have_count(len(found))  # the server's matches
        await expect(names).to_have_count(len(found))
        for name in found:
            await expect(names.filter(has_text=name)).to_be_visible()
    await site.ask("DELETE", "sessions/other", OWNER)
    await expect(names).to_have_text(["dinner"])


async def test_restored_words_and_renewed_messages_are_shown_as_such(site, provider, page):
    task = "Port the billing module to the new ledger, and never touch the vendor folder."
    claude = {"x-claude-code-session-id": "port"}
    await send(site.root, Conversation().user(task).work(2), claude)
    summary = "This session is being continued from a previous conversation. It ported one module."
    await send(site.root, Conversation().user(summary), claude)
    restored, own = (block["text"] for block in provider.views[-1].messages[-1]["content"])
    assert task in restored and own == summary

    await sign_in(page, site, "port")
    await expect(page.locator(".task")).to_have_text(task)
    await expect(page.locator(".panel h2")).to_have_text("The user's earlier messages were restored")
    await page.get_by_role("link", name="See what the model got").click()
    await expect(page.locator(".panel h2")).to_have_text("Call 1")
    await expect(page.locator(".passage.added")).to_have_text(f"Restored by Onward {restored}")
    await expect(page.locator(".passage pre").last).to_have_text(own)

    provider.rules = OrderingRules(system_first=False)
    story = Conversation().user("Good evening.").assistant("Good evening to you.").user("Tell me a story.")
    for turn in range(6):
        story.assistant(f"Chapter {turn}.").user(f"Go on from chapter {turn}.")
        noted = story.fork()
        noted.turns.insert(len(noted.turns) - 2, TextTurn("system", "[Keep the mood of a rainy harbour.]"))
        await site.call("story", noted)
    await page.get_by_role("link", name="Sessions").click()
    await open_session(page, "story")
    await search(page, "rainy harbour")
    await expect(page.locator(".steps > li").last).to_contain_text(re.compile(r"to 6in view"))
    session_url = page.url.partition("/find")[0]
    for call in (5, 6):
        await page.goto(f"{session_url}/call:{call}")
        received = [message["content"] for message in provider.views[call - 7].messages]
        await expect(page.locator(".passage pre")).to_have_text(received)
        await expect(page.locator(".passage.volatile")).to_have_text(f"Rewritten on each call system{received[-3]}")


async def test_a_short_session_is_not_compacted_and_replies_that_are_not_whole_are_failures(site, provider, page):
    conversation = Conversation().user("Hello.").assistant("Hello to you.").user("How are you?")
    await site.call("work", conversation)
    await sign_in(page, site, "work")
    await page.get_by_role("button", name="Compact…").click()
    await expect(page.get_by_role("dialog")).to_contain_text("too little to compact")
    await page.get_by_role("button", name="Compact", exact=True).click()
    await expect(page.locator(".badge")).to_have_text("compacts on its next call")
    await site.call("work", conversation)
    assert (provider.views[-1].body, provider.summaries) == (conversation.body(), [])
    await expect(page.locator(".badge")).to_have_text("too little to compact")
    await expect(page.locator(".panel h2")).to_have_text("Too little to compact")
    await expect(page.locator(".failures li, .plot .mark")).to_have_count(0)

    for respond in (
        lambda seen: stream(seen, bodies.events("chat", seen.body, Reply("Very well."), seen.tokens)[:2]),
        lambda _: web.Response(text="<html><h1>Sign in to the guest network</h1></html>", content_type="text/html"),
    ):
        provider.intercept = when(lambda _: True, respond)
        await send(site.root, conversation, {"x-session-id": "work"}, stream=True)
    await expect(page.locator(".failures li")).to_contain_text(
        [
            "call 4: the provider's reply was not in the API's format (200)Sign in to the guest network",
            "call 3: the provider's stream ended before its final event (200)",
        ]
    )


async def test_a_loss_is_not_called_a_saving_and_another_sessions_pause_gives_its_time_and_cause(site, provider, page):
    await site.compact("costly")  # Its summary has cost more than its one short view has saved.
    provider.intercept = answer_summaries_with(lambda _: error_response("Not for this client.", 401))
    for name in ("first", "second"):
        await site.call(name, new_conversation(90, name))
    await site.call("third", new_conversation(90))
    assert len(provider.summaries) == 3
    [call] = (await site.get("sessions/third/events"))["events"]
    assert call["at"] - 60 < call["paused_at"] <= call["at"] and call["paused_until"] == call["paused_at"] + 24 * 3600
    began, ends = (time.strftime("%Y-%m-%d %H:%M", time.localtime(call[key])) for key in ("paused_at", "paused_until"))

    await sign_in(page, site)
    await expect(page.get_by_role("row", name="costly")).to_contain_text(re.compile(r"\d% more"))
    await expect(page.locator("main")).not_to_contain_text(re.compile(r"-\d+%"))
    await open_session(page, "third")
    await expect(page.locator(".failures")).to_contain_text(
        re.compile(rf"paused until {ends} .*began at {began} .*in another session: the key was refused \(401\)")
    )
    await page.get_by_role("link", name="Open that session").click()
    await expect(page.locator(".failures pre")).to_have_text("Not for this client.")
    await expect(page.locator("h1")).to_contain_text("second")
