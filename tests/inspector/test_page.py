"""The page, in a real Chromium. `browser` says how to read it without a race."""

import asyncio
import re
import sqlite3
import time
from contextlib import closing

from playwright.async_api import expect

from onward.core.records import SessionIdentity
from onward.store.models import Event, EventKind, PendingWrites
from tests.inspector.browser import expect_true, open_session, settled_list, sign_in
from tests.inspector.own_site import ADMIN, OWNER, TOKEN
from tests.support.client import KEY
from tests.support.conversation import Conversation
from tests.support.onward import free_port
from tests.support.proxy import Gate, error_response, new_conversation, when
from tests.support.reply import Call
from tests.support.samples import prose

MARKUP = '<script>window.ran = true</script><img src="x" onerror="window.ran = true">'


async def test_from_the_list_to_a_handoff_that_holds_markup(site, page):
    name = "<b>work</b>"
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    await page.goto(f"{site.root}/onward/#token={TOKEN}")
    await expect(page.get_by_text("No sessions yet")).to_be_visible()
    await expect(page).to_have_url(f"{site.root}/onward/")

    await site.call(name, new_conversation(task=f"Why does {MARKUP} run?"))
    await site.compact(name, f"Why does {MARKUP} run?")
    await open_session(page, name)
    await expect(page.locator("details pre", has_text=MARKUP)).to_be_visible()
    await expect(page.get_by_text("A compaction was requested.")).to_be_visible()
    await expect(page.locator(".plot .mark.compact")).to_have_count(1)
    assert all(url.startswith(f"{site.root}/onward/") and TOKEN not in url.partition("#")[0] for url in requested)

    chart = page.get_by_role("slider")
    await chart.press("Home")
    await expect(page.locator(".readout")).to_contain_text("Call 1 ")
    await chart.press("Enter")
    await expect(page.get_by_text("Call 1 was sent unchanged")).to_be_visible()
    await chart.press("PageDown")
    await chart.press("Enter")
    await page.locator(".panel").get_by_role("link", name="Compaction at call 2").click()
    [checkpoint] = (await site.get("sessions/%3Cb%3Ework%3C%2Fb%3E"))["checkpoints"]
    await page.wait_for_url(f"**/{checkpoint['id']}")

    backgrounds = []
    for _ in ("light", "dark"):
        await page.get_by_role("button", name="Theme").click()
        backgrounds.append(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert backgrounds[0] != backgrounds[1]


async def test_a_session_asks_for_the_token_before_any_name_and_then_updates_live(site, provider, page):
    finish = asyncio.Event()

    async def hold(seen):
        if seen.is_summary:
            await finish.wait()

    provider.intercept = hold
    await site.call("work")
    await page.goto(f"{site.root}/onward")
    await expect(page.get_by_text("Sign in to see sessions")).to_be_visible()
    await expect(page.get_by_role("link", name="work")).to_have_count(0)
    await page.get_by_label("Admin token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await open_session(page, "work")
    await expect(page.get_by_text("Nothing has been changed")).to_be_visible()
    compaction = asyncio.create_task(site.compact("work", "The launch code is tangerine."))
    await expect(page.locator(".badge.busy")).to_have_text("compacting")
    finish.set()
    await compaction
    await expect(page.locator(".badge")).to_have_count(0)
    await expect(page.locator("pre", has_text="tangerine")).to_be_visible()
    await site.ask("DELETE", "sessions/work", OWNER)
    await expect(page.get_by_text("There is no such session.")).to_be_visible()
    assert "tangerine" not in await page.content()


async def test_beyond_loopback_the_page_signs_in_first(start_site, page):
    site = await start_site(host="0.0.0.0", shadow=True)
    await site.call("work")
    response = await page.goto(f"{site.root}/onward/")
    assert response.status == 401
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]
    await page.get_by_label("Admin token").fill("a guess")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That token was not accepted.")).to_be_visible()
    await page.goto(f"{site.root}/onward/#token={TOKEN}")
    await expect(page.get_by_role("row", name="work")).to_contain_text("shadow")


async def store_calls(site, name, count, **fields):
    fields = {"outcome": "ok", "status": 200, "action": "pass", "role": "main", "agent": "pi"} | fields
    events = [
        Event(EventKind.CALL, time.time(), MARKUP, history_tokens=n, view_tokens=n, **fields)
        for n in range(1, count + 1)
    ]
    tasks = {events[0].conversation: f"Task of {name} {MARKUP}"}
    await site.server.engine.store.write_batch(
        {SessionIdentity("scope", name): PendingWrites(count, events=events, tasks=tasks)}
    )


async def test_a_fact_is_followed_out_of_the_view_and_back(site, start_site, page):
    fact = f"The night shift restarts the payment gateway whenever the queue stalls, says {MARKUP}."
    call = Call("bash", {"command": MARKUP})
    conversation = new_conversation(3).step(f"{prose(400, 1)}\n{fact}\n{prose(400, 2)}", call=call).work(4)
    await site.call("work", conversation)
    await site.call("work", conversation.work(12), x_onward_compact="now")
    question = "Who restarts the payment gateway when the queue stalls?"
    assert (await site.call("work", conversation.assistant("Done.").user(question))).action == "recall"

    await sign_in(page, site, "work")
    await page.get_by_text("Replaced by the handoff", exact=True).click()
    await expect(page.get_by_role("row", name="@9 ")).to_contain_text(f"bash{MARKUP}")
    await expect(page.locator(".fill")).to_contain_text("Handoff")
    await page.get_by_label("Search what the model saw").fill("NIGHT  shift")
    await page.keyboard.press("Enter")
    steps = ["Call 1in view@9", "Call 2out of viewCompaction at call 2", "Call 3in viewRecall at call 3"]
    await expect(page.locator(".steps > li")).to_contain_text([re.compile(step) for step in steps])
    await page.locator(".steps").get_by_role("link", name="1", exact=True).click()
    await expect(page.locator(".whole mark")).to_have_text("night shift")
    await page.go_back()
    await page.locator(".steps").get_by_role("link", name="Recall").click()
    await expect(page.locator("details pre", has_text="night shift")).to_be_visible()
    await page.get_by_role("link", name="Latest view").click()
    await expect(page.locator(".passage.recalled")).to_contain_text("night shift")

    await sign_in(page, await start_site(), "work")
    await page.get_by_role("link", name="Latest view").click()
    await expect(page.get_by_text("--record on")).to_be_visible()
    await page.get_by_label("Search what the model saw").fill("night shift")
    await page.keyboard.press("Enter")
    await expect(page.locator(".steps > li")).to_contain_text(["Calls 1 to 2not known", "Call 3in view"])


async def test_the_list_is_searched_and_sorted_and_keeps_its_place(site, page):
    for number in range(30):
        await store_calls(site, f"agent-{number}", 30 - number)
    await store_calls(site, "agent-3", 1, role="side", conversation="title")
    await sign_in(page, site)
    names = page.locator("tbody tr:not(.nested) a")
    await expect(names.first).to_have_text("agent-3")
    await expect(page.get_by_role("row", name="agent-3 ")).to_contain_text(f"Task of agent-3 {MARKUP}")
    await expect(page.get_by_role("row", name="agent-3 ").get_by_role("cell").nth(1)).to_have_text("27")
    await settled_list(page)
    await page.get_by_role("button", name="+1 within").click()
    await expect(page.locator("tr.nested")).to_contain_text("Side call")

    await store_calls(site, "newcomer", 1)
    await expect(names.first).to_have_text("newcomer")
    await page.get_by_role("button", name="Calls").click()
    await expect(names.first).to_have_text("agent-0")

    await expect(page.locator(".tile", has_text="Paid")).to_contain_text("467 calls")  # the last redraw
    await page.evaluate("addEventListener('click', () => (window.scrolled = scrollY), { capture: true })")
    await names.nth(25).click()
    await expect(page.get_by_role("slider")).to_be_visible()
    await page.go_back()
    await expect(names).to_have_count(31)
    await expect_true(page, "window.scrolled > 0 && scrollY === window.scrolled")

    await page.get_by_label("Search sessions").fill("task NEWCOMER")
    await expect(names).to_have_text(["newcomer"])
    await page.set_viewport_size({"width": 360, "height": 700})
    for opened in (page.get_by_role("button", name="Active"), page.get_by_role("button", name="Export")):
        await expect(opened).to_be_in_viewport(ratio=0.1)
        await expect_true(page, "document.documentElement.scrollWidth === 360")
        await page.goto(f"{site.root}/onward/#/sessions/{SessionIdentity('scope', 'agent-3').key}")


async def test_a_failure_marks_its_row_and_shows_its_message_until_the_reader_signs_out(site, provider, page):
    await site.call("work", Conversation(model="gpt-5.4").user("Hello."))
    provider.intercept = when(lambda _: True, lambda _: error_response(f"Bad key {KEY} {MARKUP}", 401))
    await site.call("work", Conversation(model="gpt-5.4").user("Hello."))
    await page.goto(f"{site.root}/onward/#token=wrong")
    await expect(page.get_by_role("alert")).to_have_text("That token was not accepted.")
    await sign_in(page, site)
    await expect(page.get_by_role("row", name="work")).to_contain_text(
        re.compile(r"failing: the key was refused.*\$0\.0")
    )
    await open_session(page, "work")
    await expect(page.locator(".failures")).to_contain_text("call 2: the key was refused (401)")
    await expect(page.get_by_role("row", name="as reported")).to_contain_text(str(provider.views[0].tokens))
    await expect(page.locator(".failures pre")).to_have_text(f"Bad key [secret] {MARKUP}")
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.locator(".failures pre")).to_be_visible()
    await other.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_text("Sign in to see sessions")).to_be_visible()
    assert "Bad key" not in await page.content()


async def test_a_session_is_compacted_exported_and_forgotten_from_its_first_call_on(site, provider, page):
    provider.intercept = gate = Gate(lambda seen: not seen.is_summary)
    conversation = new_conversation(12)
    first = asyncio.create_task(site.call("work", conversation))
    await sign_in(page, site, "work")
    await expect(page.get_by_text("a call began, and has not ended")).to_be_visible()
    await page.get_by_role("slider").click()
    await page.get_by_role("slider").press("End")
    gate.open()
    await first

    await page.get_by_role("button", name="Compact…").click()
    await page.get_by_label("Focus").fill(MARKUP)
    await page.get_by_role("button", name="Compact", exact=True).click()
    await expect(page.get_by_text("compacts on its next call")).to_be_visible()
    await site.call("work", conversation.work(1))
    assert "window.ran" in provider.summaries[0].text
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Export").click()
    assert (await (await download.value).path()).read_text().startswith("# Compacted history")

    provider.intercept = gate = Gate(lambda _: True)
    in_flight = asyncio.create_task(site.call("work", conversation.work(1)))
    await gate.reached()
    for answer in ("Cancel", "Forget it"):
        assert (await site.get("sessions", ADMIN))["sessions"]
        await page.get_by_role("button", name="Forget…").click()
        await expect(page.get_by_role("button", name="Cancel")).to_be_focused()
        await page.get_by_role("button", name=answer).click()
    await expect(page.get_by_text("The session work is forgotten.")).to_be_visible()
    gate.open()
    assert (await in_flight).ok
    assert (await site.get("sessions", ADMIN))["sessions"] == []


async def test_a_store_that_cannot_be_written_is_shown(site, page, tmp_path):
    await site.call("work")
    await sign_in(page, site, "work")
    await expect(page.locator("#live")).to_have_text("live")
    with closing(sqlite3.connect(tmp_path / "onward.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await site.call("work")
        await expect(page.get_by_role("alert")).to_contain_text(re.compile("The store is failing.*locked"))
        await expect(page.locator("#live")).to_have_text("store failing")
        await expect(page.get_by_text("No checkpoint was stored")).to_be_visible()
    await expect(page.locator("#live")).to_have_text("live")  # with no further call


async def test_a_long_session_can_be_zoomed(site, page):
    await store_calls(site, "long", 2000)
    await sign_in(page, site, "long")
    readout = page.locator(".readout")
    await expect(readout).to_contain_text("Call 2,000")
    await page.get_by_role("slider").hover(position={"x": 10, "y": 100})
    await page.mouse.down()
    await page.get_by_role("slider").hover(position={"x": 50, "y": 100})
    await page.mouse.up()
    await page.mouse.move(0, 0)
    await expect(readout).to_contain_text("Call 10 ")
    await page.get_by_role("button", name="Zoom out").click()
    await expect(readout).to_contain_text("Call 20 ")
    await page.get_by_role("button", name="All calls").click()
    await expect(readout).to_contain_text("Call 2,000")

    chart = page.get_by_role("slider")
    for key in ("Home", "+", "+", "Tab", "Enter"):  # and on to "Zoom in"
        await (chart.press(key) if key == "Home" else page.keyboard.press(key))
    await expect(chart.locator("text", has_text="call 1")).to_be_visible()
    await expect(chart.locator("text", has_text="1,000")).to_have_count(0)
    for _ in range(3):
        await page.keyboard.press("Tab")
    await expect(page.get_by_label("Search what the model saw")).to_be_focused()


async def test_a_view_stands_clear_of_the_axis_under_a_far_longer_history(site, page):
    events = [
        Event(EventKind.CALL, time.time(), history_tokens=1000 * n, view_tokens=9000 + n % 9 * 1000, window=32_000)
        for n in range(1, 2001)
    ]
    await site.server.engine.store.write_batch({SessionIdentity("scope", "long"): PendingWrites(2000, events=events)})
    await sign_in(page, site, "long")
    await expect(page.get_by_text("history up to 2M")).to_be_visible()
    await expect_true(page, "document.querySelector('.plot .line.view').getBoundingClientRect().height > 40")


async def test_on_a_phone_a_tap_shows_what_the_provider_got_at_that_call(start_site, provider, page):
    task = "Find out why the nightly import of supplier invoices drops rows."
    site = await start_site(record=True)
    conversation = new_conversation(task=task)
    for _ in range(40):
        await site.call("work", conversation.work(1))
    await site.get("sessions", ADMIN)
    phone = await page.context.browser.new_page(viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    await sign_in(phone, await start_site())
    await expect(phone.locator(".task")).to_have_text(task)
    await settled_list(phone)
    await expect_true(phone, "(node => node.scrollHeight <= node.clientHeight + 1)(document.querySelector('.task'))")
    await phone.get_by_role("link", name="work").tap()
    await expect(phone.locator(".panel h2")).to_contain_text(" at call ")
    buttons = "[...document.querySelectorAll('button')].filter((each) => each.checkVisibility())"
    assert min(await phone.evaluate(f"{buttons}.map((each) => each.offsetHeight)")) >= 44

    width = await phone.evaluate("document.querySelector('.plot').getBoundingClientRect().width")
    await phone.get_by_role("slider").tap(position={"x": width - 25, "y": 60})
    heading = phone.locator(".panel h2", has_text=re.compile(r"^Call \d+"))
    await expect(heading).to_be_in_viewport()
    sent = provider.views[int(re.search(r"\d+", await heading.inner_text())[0]) - 1].text
    shown = await phone.evaluate("[...document.querySelectorAll('.passage pre')].map((each) => each.textContent)")
    assert "onward_" in sent and all(line in sent for text in shown for line in text.splitlines() if len(line) > 60)
    assert sum(map(len, shown)) > 0.95 * len(sent)
    await phone.get_by_role("navigation", name="Checkpoints").get_by_role("link").last.tap()
    await expect(phone.locator(".panel h2", has_text=" at call ")).to_be_in_viewport()


async def test_a_session_is_found_by_the_users_later_words(site, page):
    await site.call(
        "chat",
        Conversation().user("hi").assistant("Hello.").user("My parcel is late.").assistant("Oh.").user("To Zürich."),
    )
    await site.call("other")
    await sign_in(page, site)
    await page.get_by_label("Search sessions").fill("zürich")
    await expect(page.locator("tbody a")).to_have_text(["chat"])


async def test_failing_summaries_show_their_cause_and_their_pause_and_updates_keep_the_focus(start_site, page, caplog):
    site = await start_site(summary_upstream=f"http://127.0.0.1:{free_port()}")
    conversation = new_conversation(90)
    await site.call("work", conversation)
    await site.call("work", conversation.work(12))
    await sign_in(page, site)
    await expect(page.get_by_role("row", name="work")).to_contain_text(re.compile("summaries (paused|failing)"))
    await open_session(page, "work")
    failures = page.locator(".failures")
    await expect(failures).to_contain_text(
        re.compile(r"paused for \d+ more calls?, because.*The upstream http.* failed")
    )
    assert "ClientConnectorError" in caplog.text and "transient" not in await failures.inner_text()
    await failures.locator("ol").focus()
    before = await failures.inner_text()
    await site.call("work", conversation.work(12))
    await expect(failures).not_to_have_text(before, use_inner_text=True)
    await expect(failures.locator("ol")).to_be_focused()


async def test_relayed_calls_are_named_and_cannot_be_compacted(site, page):
    await site.http.post(f"{site.root}/v1/completions", json={})
    await sign_in(page, site, "relayed")
    await expect(page.get_by_text("calls to OpenAI's older completions are only relayed")).to_have_count(1)
    await expect(page.locator(".heading button")).to_have_text(["Forget…"])
    await expect(page.get_by_label("Search what the model saw")).to_be_hidden()
