import shutil

import pytest
from playwright.async_api import async_playwright, expect

expect.set_options(timeout=60_000)

# The whole browser takes seconds to draw its own toolbar for each page.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser")

# The console refreshes every three seconds, and tests would spend most of their time waiting for that.
HURRY = """{
  const later = setTimeout;
  window.setTimeout = (call, delay, ...rest) => later(call, delay === 3000 ? 1000 : delay, ...rest);
}"""


@pytest.fixture
async def page():
    """A page that fails its test on any script error, breach of its security policy or outside request."""
    chromium = next(filter(None, map(shutil.which, BROWSERS)), None) or pytest.skip("no Chromium")
    problems = []

    def on_console(message):
        # A refusal by the API is logged as a resource that failed, and some tests cause one.
        if message.type == "error" and "Failed to load resource" not in message.text:
            problems.append(message.text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page()
        page.set_default_timeout(60_000)
        await page.add_init_script(HURRY)
        page.on("console", on_console)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r.url))
        yield page
        await browser.close()
    assert problems == []
