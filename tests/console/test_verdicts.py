"""Open questions, verdicts, releases and the review queue."""

import re

from playwright.async_api import expect

from metamesh.questions import recovery, watchdog
from tests.console.scenes import MARKUP, NAME, press, section, serve, shows_markup_as_text, standing_switch
from tests.releases import JUDGE, RIGHT, release

WORKERS = ("scorer", "judge", "watchdog", "recovery", "gateway")
INTERVAL = re.compile(r"A change of \u22120\.\d\d, between \u2212\d\.\d\d and \u22120\.\d\d")


async def bad_release(mesh, name, version="v2", more=""):
    await release(mesh, name, "v1", more=more)
    await release(mesh, name, version, is_good=False, more=more)


async def grade_by_keyboard(page, count):
    for number in range(1, count + 1):
        await page.keyboard.press("5" if RIGHT in await page.locator(".item .output").inner_text() else "1")
        await expect(page.locator(".progress")).to_contain_text(f", {number} by you")


async def test_with_no_judge_a_release_is_unverified_until_people_have_graded_it(mesh, page):
    url = await serve(mesh, *WORKERS)
    await bad_release(mesh, NAME, version=MARKUP, more=MARKUP)
    await page.goto(url)
    row = section(page, "Agents").locator("tbody tr")
    await expect(row).to_contain_text(re.compile("changed, unverified.*No judge has graded this agent"))
    await expect(row).not_to_contain_text("healthy")
    await row.get_by_role("link", name=NAME).click()
    await expect(page.locator(".page-head")).to_contain_text("changed, unverified")
    await expect(section(page, "Is it worse?")).to_contain_text("Unverified until")
    await shows_markup_as_text(page, "Is it worse?", "Releases", "Versions")

    await page.get_by_role("link", name="Review outputs").click()
    await shows_markup_as_text(page, "How good is this answer?")
    await expect(page.locator(".item")).not_to_contain_text("v1")
    await page.keyboard.press("s")
    await expect(page.locator(".progress")).to_contain_text("1 skipped")
    await grade_by_keyboard(page, 60)
    await mesh.settle()
    assert len(await mesh.events("outcome")) == 60
    await page.get_by_text("Results", exact=True).click()
    verdict = section(page, "Is it worse?")
    await expect(verdict).to_contain_text(re.compile("is worse than version 'v1'.*People's grade"))
    await expect(verdict.get_by_role("img", name=INTERVAL)).to_be_visible()


async def test_a_judges_verdict_is_on_the_agent_and_its_incident_and_people_can_check_it(mesh, page):
    url = await serve(mesh, *WORKERS, judge=JUDGE)
    await bad_release(mesh, "a")
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.goto(f"{url}/#/agent/a")
    verdict = section(page, "Is it worse?")
    await expect(verdict.get_by_role("img", name=INTERVAL)).to_be_visible()
    await expect(section(page, "Releases")).to_contain_text(re.compile("v2.*worseagainst v1"))
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
    await page.get_by_role("link", name=re.compile("timeline", re.I)).click()
    await expect(section(page, "Timeline")).to_be_visible()
    await expect(verdict.get_by_role("img", name=INTERVAL)).to_be_visible()

    await page.get_by_role("link", name="Review outputs").click()
    await grade_by_keyboard(page, 12)
    await page.get_by_text("Results", exact=True).click()
    await expect(verdict).to_contain_text("The judge agrees with people100%of 12 outputs")


async def test_any_two_versions_can_be_compared(mesh, page):
    url = await serve(mesh, *WORKERS, judge=JUDGE)
    await bad_release(mesh, "a")
    await release(mesh, "a", "v3", outputs=300)
    await page.goto(f"{url}/#/agent/a")
    versions, releases = section(page, "Versions"), section(page, "Releases").locator("tbody tr")
    await expect(releases).to_have_text([re.compile("^v3.*against v1"), re.compile("^v2retired.*worse")])

    await releases.last.get_by_role("button", name="Compare").click()
    await expect(versions).to_contain_text(re.compile("'v2' is worse than .*'v1'.*v2 no longer runs"))
    await versions.get_by_label("Baseline").select_option("v3")
    await expect(versions.locator("thead")).to_contain_text("v3v2")
    await versions.get_by_label("Candidate").select_option("v3")
    await expect(versions.locator("thead")).to_contain_text("v2v3")
    await page.reload()
    await expect(versions.get_by_label("Baseline")).to_have_value("v2")


async def test_accepting_a_change_erases_baselines_only_if_asked(mesh, page):
    url = await serve(mesh, *WORKERS)
    for name, erases, state in [("kept", False, "healthy"), ("erased", True, "warming_up")]:
        await bad_release(mesh, name)
        await page.goto(f"{url}/#/agent/{name}")
        await expect(page.locator(".page-head")).to_contain_text(name)
        choice = "Also erase its other baselines" if erases else None
        await press(page, "Accept change", "is accepted without a verdict", choice)
        await expect(section(page, "Is it worse?")).to_contain_text("never verified")
        assert (await mesh.ask(watchdog.AGENTS, agent_name=name)).agents[0].state == state


async def test_a_reader_sees_the_queue_and_cannot_grade(mesh, page):
    url = await serve(mesh, *WORKERS, gateway={"tokens": [{"name": "r", "token": "hush", "role": "read"}]})
    await release(mesh, "steady", "v1")
    await bad_release(mesh, "a")
    await page.request.post(f"{url}/api/metacognition/login", data={"token": "hush"})
    await page.goto(f"{url}/#/review/a")
    await expect(page.locator("main")).to_contain_text(re.compile("When does order.*Your token is read only"))
    await expect(page.get_by_role("group", name="Grade")).to_have_count(0)
    await page.goto(f"{url}/#/review/steady")
    await expect(page.locator("main")).to_contain_text("Nothing to review")


async def test_an_incident_keeps_the_verdict_that_opened_it_once_the_primary_is_repaired(mesh, page):
    url = await serve(mesh, *WORKERS, judge=JUDGE, recovery={"fallback_model": "spare"})
    await release(mesh, "a", "v1", outputs=300, model="main")
    await release(mesh, "a", "v1", False, more="\n\n- Track it\n- Or call us", first=300, model="main")
    switch = await standing_switch(mesh, "a")
    applied = {"type": "action_result", "agent_name": "a", "status": "applied"}
    await mesh.publish(applied | {"action_id": switch.id})
    await release(mesh, "a", "v1", outputs=300, first=500, model="spare")
    await mesh.ask(recovery.END_SWITCH, agent_name="a")
    await mesh.publish(applied | {"action_id": (await mesh.events("action"))[-1]["id"]})
    for first in (1000, 1200, 1400):
        await release(mesh, "a", "v1", outputs=200, first=first, model="main")
    verdicts = (await mesh.ask(watchdog.AGENT, agent_name="a")).verdicts
    own = [each.verdict for each in verdicts if each.incident_id == switch.incident_id]
    assert own[0] == "no_worse"
    await page.goto(f"{url}/#/incidents/{switch.incident_id}")
    await expect(section(page, "Is it worse?")).to_contain_text(re.compile("was worse.*not regressed now"))
