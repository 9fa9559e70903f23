"""A real Chromium for the tests of the page.

The page redraws by replacing nodes, at any time. A locator's `bounding_box`, `evaluate` and `evaluate_all` find a node
in one step and use it in another, so they may get a detached node. Use `expect`, or a script that does both at once.
"""

import asyncio
import contextlib
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.inspector.own_site import TOKEN
from tests.support.onward import WAIT_TIMEOUT_SECONDS

PATIENCE_MS = 60_000  # only ever spent when something is broken
expect.set_options(timeout=PATIENCE_MS)


@contextlib.asynccontextmanager
async def open_page():
    """Fails its test on a script error or a breach of the content security policy."""
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("Chromium is not on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])
        page = await (await browser.new_context()).new_page()
        faults = []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert await page.locator("main script, main img, dialog img").count() == 0
        assert await page.evaluate("window.ran") is None
        await browser.close()
    assert faults == []


async def expect_true(page, script):
    """Retry a script until it holds. The page's content security policy rules out `wait_for_function`."""
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while not await page.evaluate(script):
            await asyncio.sleep(0.02)


async def settled_list(page):
    """Wait for the bills, whose arrival moves and replaces the rows, and so could swallow a click."""
    await expect(page.locator(".tile", has_text="Reported input")).to_be_visible()


async def open_session(page, name):
    await settled_list(page)
    await page.get_by_role("link", name=name, exact=True).press("Enter")


async def sign_in(page, site, session=None):
    await page.goto(f"{site.root}/onward/#token={TOKEN}")
    if session:
        await open_session(page, session)
