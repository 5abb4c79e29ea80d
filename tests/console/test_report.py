"""The report's page, and the file that it downloads."""

from playwright.async_api import expect

from metamesh.runtime.settings import DAY
from tests.console.scenes import MARKUP, NAME, REFUSAL, answer, replies, section, serve, shows_markup_as_text


async def test_the_report_leads_from_the_fleet_to_an_agent_and_to_a_file(mesh, page, tmp_path):
    url = await serve(mesh, "scorer", "critic", "watchdog", "recovery", "gateway")
    await mesh.publish(*replies(NAME, 1, ago=20 * DAY), *replies(NAME, 1, ago=3 * DAY))
    await answer(mesh, NAME, 100)
    await answer(mesh, NAME, 20, REFUSAL, first=100, agent_version=MARKUP)
    await page.goto(url)
    await page.get_by_role("link", name="Report", exact=True).click()
    await shows_markup_as_text(page, "Agents", "Incidents", "Recurring issues", "Releases")
    outputs = page.locator("figure", has=page.get_by_role("img", name="Outputs, by day"))
    await expect(outputs.locator("strong")).to_have_text("121")

    await section(page, "Agents").get_by_role("link").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"Report on {NAME}")
    await page.get_by_role("button", name="30 days").click()
    await expect(outputs.locator("strong")).to_have_text("122")
    # Three days have outputs, or four if midnight has just passed.
    assert 26 <= await outputs.locator(".missing").count() == 30 - await outputs.locator(".value").count()
    await page.set_viewport_size({"width": 390, "height": 800})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390

    async with page.expect_download() as download:
        await page.get_by_role("link", name="HTML").click()
    await (await download.value).save_as(tmp_path / "report.html")
    await page.goto("about:blank")
    await page.set_content((tmp_path / "report.html").read_text())
    await expect(outputs.locator("strong")).to_have_text("122")
    await shows_markup_as_text(page, "Releases")
    assert await page.locator("script, link, a").count() == 0
