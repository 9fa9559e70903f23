"""The page, in a real Chromium."""

import asyncio
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.web.own_site import OWNER, TOKEN

MARKUP = '<script>window.ran = true</script><img src="x" onerror="window.ran = true">'
PATIENCE_MS = 60_000  # only ever spent when something is broken
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture
async def page():
    """Fails its test on a script error or a breach of the content security policy."""
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("Chromium is not on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])
        page, faults = await browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
    assert faults == []


async def test_from_the_list_to_a_handoff_that_holds_markup(site, page):
    name, requested = "<b>work</b>", []
    page.on("request", lambda request: requested.append(request.url))
    await page.goto(f"{site.root}/onward/#token={TOKEN}")
    await expect(page.get_by_text("No sessions yet")).to_be_visible()
    assert page.url == f"{site.root}/onward/"

    await site.call(name)
    await site.compact(name, f"Why does {MARKUP} run?")
    await page.get_by_role("link", name=name).press("Enter")
    await expect(page.locator("details pre", has_text=MARKUP)).to_be_visible()
    await expect(page.get_by_text("It was asked for.")).to_be_visible()
    await expect(page.locator(".plot .mark.compact")).to_have_count(1)
    assert await page.locator("main script, main img").count() == 0
    assert await page.evaluate("window.ran") is None
    assert all(url.startswith(f"{site.root}/onward/") and TOKEN not in url.partition("#")[0] for url in requested)

    chart = page.get_by_role("slider")
    await chart.press("Home")
    await expect(page.locator(".readout")).to_contain_text("Call 1 ")
    await chart.press("PageDown")
    await chart.press("Enter")
    [checkpoint] = (await site.get("sessions/%3Cb%3Ework%3C%2Fb%3E"))["checkpoints"]
    await page.wait_for_url(f"**/{checkpoint['id']}")

    backgrounds = []
    for _ in ("light", "dark"):
        await page.get_by_role("button", name="Theme").click()
        backgrounds.append(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert backgrounds[0] != backgrounds[1]


async def test_a_session_updates_live_and_asks_for_the_token_before_any_text(site, provider, page):
    finish = asyncio.Event()

    async def hold(seen):
        if seen.is_summary:
            await finish.wait()

    provider.intercept = hold
    await site.call("work")
    await page.goto(f"{site.root}/onward")
    await page.get_by_role("link", name="work").click()
    await expect(page.get_by_text("Nothing has been changed")).to_be_visible()
    compaction = asyncio.create_task(site.compact("work", "The launch code is tangerine."))
    await expect(page.locator(".badge")).to_have_text("compacting")
    finish.set()
    await compaction
    await expect(page.get_by_text("Sign in to read the handoff")).to_be_visible()
    await expect(page.locator(".badge")).to_have_count(0)
    assert "tangerine" not in await page.content()

    await page.get_by_label("Admin token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("tangerine")).to_be_visible()
    await site.ask("DELETE", "sessions/work", OWNER)
    await page.reload()
    await expect(page.get_by_text("There is no such session.")).to_be_visible()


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
