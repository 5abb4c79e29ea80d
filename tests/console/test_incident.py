"""The incident page that a page links to: its switch, what it touched, and its notes."""

import json
import re

from playwright.async_api import expect

from metamesh.questions import recovery
from tests.console.scenes import (
    MARKUP,
    REFUSAL,
    answer,
    press,
    replies,
    section,
    serve,
    shows_markup_as_text,
    standing_switch,
)

WORKERS = ("scorer", "watchdog", "recovery", "gateway")


async def refusing(mesh, name, **fields):
    """Return the id of the incident."""
    await answer(mesh, name, 100, model=f"{name}-model", **fields)
    await answer(mesh, name, 20, text=REFUSAL, first=100, model=f"{name}-model", **fields)
    return (await mesh.ask(recovery.INCIDENTS, agent_name=name)).items[0].incident_id


async def report(mesh, name, status):
    switch = await standing_switch(mesh, name)
    await mesh.publish(
        {"type": "action_result", "agent_name": name, "action_id": switch.id, "status": status}
    )
    await mesh.settle()
    return switch


async def test_a_switch_waits_for_approval_and_its_agent_is_then_never_shown_as_healthy(mesh, page):
    url = await serve(mesh, *WORKERS, recovery={"mode": "approve", "fallback_model": "spare"})
    approved, declined = [await refusing(mesh, name) for name in ("approved", "declined")]

    await page.goto(f"{url}/#/incidents/{declined}")
    assert "Declined the switch" in await press(page, "Decline", "stays on its primary")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    await page.goto(f"{url}/#/incidents/{approved}")
    await expect(page.locator(".caution")).to_contain_text("A switch to spare awaits approval.")
    assert (await mesh.ask(recovery.SWITCHES)).items == []
    assert "Approved the switch" in await press(page, "Approve", "a share of its traffic")
    await expect(page.locator(".caution")).to_contain_text("It has not confirmed this")

    share = f"{(await report(mesh, 'approved', 'applied')).params['share']:.0%}"
    await expect(page.locator(".caution")).to_contain_text(
        f"{share} of its traffic is on its fallback, spare. The fallback is unverified"
    )
    await answer(mesh, "approved", 60, first=200, model="spare")
    await page.goto(url)
    await expect(section(page, "Standing switches").locator("tbody tr")).to_have_text(
        [re.compile(r"^approvedspareappliedunverified\d+% of traffic")]
    )
    row = section(page, "Agents").get_by_role("row").filter(has_text="approved")
    await expect(row.locator("[data-label=State]")).to_have_text("on fallbackprimary regressed")
    row = section(page, "Needs attention").get_by_role("row").filter(has_text="approved")
    await expect(row).to_contain_text(re.compile(r"Switch modelappliedto spare for \d+% of traffic"))


async def test_a_switch_that_was_not_applied_is_not_offered_as_one_to_keep(mesh, page):
    url = await serve(mesh, *WORKERS, recovery={"fallback_model": "spare"})
    await page.goto(f"{url}/#/incidents/{await refusing(mesh, 'a')}")
    await expect(page.locator(".caution")).to_contain_text("It has not confirmed this")
    assert "fallback" not in await press(page, "Resolve", "never applied, and is withdrawn")


async def test_in_advise_mode_the_page_says_what_would_have_been_done(mesh, page):
    url = await serve(mesh, *WORKERS, recovery={"mode": "advise", "fallback_model": "spare"})
    await page.goto(f"{url}/#/incidents/{await refusing(mesh, 'a')}")
    await expect(page.locator(".caution")).to_contain_text("to spare, but the mode is advise")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)


async def test_an_incident_is_counted_once_exports_its_bad_outputs_and_takes_notes(mesh, page):
    tokens = [{"name": "on-call", "token": "hush", "role": "operate"}]
    url = await serve(mesh, *WORKERS, gateway={"tokens": tokens})
    id, scans = await refusing(mesh, "a"), []
    page.on("request", lambda request: "/impact?" in request.url and scans.append(request))
    await page.goto(f"{url}/#/incidents/{id}")
    await page.get_by_label("Token").fill("hush")
    await page.keyboard.press("Enter")
    impact = section(page, "Impact")
    await expect(impact.locator("tbody tr").last).to_have_text("Known to be bad20not sentnot sent")
    async with page.expect_download() as downloading:
        await impact.get_by_role("link", name="Export bad outputs").click()
    lines = (await (await downloading.value).path()).read_text().splitlines()
    assert [json.loads(line)["output"] for line in lines] == [REFUSAL] * 20

    await page.get_by_role("button", name="Add note").click()
    await page.keyboard.type(MARKUP)
    await page.get_by_role("dialog").get_by_role("button", name="Add note").click()
    await shows_markup_as_text(page, "Notes")
    await expect(section(page, "Notes")).to_contain_text("on-call")
    assert len(scans) == 1

    await answer(mesh, "a", 1, text=REFUSAL, first=200, user_id="someone")
    await impact.get_by_role("button", name="Count again").click()
    await expect(impact.locator("tbody tr").last).to_have_text("Known to be bad21not sent1")


async def test_the_signals_of_cost_have_their_names_and_units(mesh, page):
    url = await serve(mesh, *WORKERS)
    await mesh.publish(*replies("a", 60, 900, cost=0.0125, input_tokens=2000, cached_input_tokens=1500))
    await mesh.settle()
    await page.goto(f"{url}/#/agent/a")
    for words in ("Cost per reply$0.0125", "Input tokens2,000", "Cache misses25%"):
        await expect(section(page, "Signals")).to_contain_text(words)
