"""The console in Chromium, against a real mesh."""

import re
from urllib.parse import quote

from playwright.async_api import expect

from metamesh.questions import recovery
from metamesh_services.cli.servers import free_port
from tests.console.scenes import (
    MARKUP,
    NAME,
    REFUSAL,
    answer,
    regress,
    section,
    serve,
    shows_markup_as_text,
    standing_switch,
    tab_to,
)


async def test_an_alerts_link_tells_the_story_and_markup_stays_text_on_every_page(mesh, page):
    url = await serve(mesh, recovery={"fallback_model": "fallback"})
    await regress(mesh, NAME)
    switch = await standing_switch(mesh, NAME)
    await mesh.publish(
        {"type": "task", "agent_name": NAME, "text": f"Fix it {MARKUP}"},
        {"type": "output", "agent_name": NAME, "id": MARKUP, "output": f"Run rm -rf / {MARKUP}"},
        {"type": "fact", "agent_name": NAME, "entity": MARKUP, "fact_id": "1", "kind": MARKUP},
        {"type": "fact", "agent_name": NAME, "entity": "declared"},
        *[{"type": "recall", "agent_name": NAME, "topic": MARKUP, "hit": False}] * 3,
    )
    await mesh.settle()

    await page.goto(f"{url}/#/agent/{quote(NAME, safe='')}")
    await expect(page.get_by_role("heading", level=1)).to_have_text(NAME)
    story = section(page, "Confidence regression")
    await expect(story).to_contain_text(
        re.compile(r"What changed.+Since.+What was done.*Switch model.*fallback")
    )
    await expect(section(page, "Signals")).to_contain_text(re.compile("Confidence.*regressed"))
    await expect(page.locator(".mark.detection.major")).not_to_have_count(0)
    await expect(section(page, "Detections and actions")).to_contain_text("Switch model")
    await expect(section(page, "Distribution").locator("rect.before")).not_to_have_count(0)
    await expect(section(page, "Reliability").locator("circle")).not_to_have_count(0)
    await shows_markup_as_text(page, "Uncertainty targets")
    await expect(section(page, "Error against coverage")).to_contain_text(
        "max_error = 0.1 under [scorer.gate]"
    )

    await story.get_by_role("link", name="Timeline").click()
    await expect(section(page, "Timeline")).to_contain_text(re.compile("Evidence.+Action"))
    result = {"type": "action_result", "agent_name": NAME, "status": "failed", "detail": MARKUP}
    await mesh.publish(result | {"action_id": switch.id})
    await shows_markup_as_text(page, "Timeline", "Examples")

    # Newer incidents that are over must not hide the one that is open.
    step = {"type": "step", "agent_name": NAME, "tool": "search", "observation": "nothing"}
    await mesh.publish(*(step | {"run_id": str(run), "index": n} for run in range(21) for n in range(3)))
    await mesh.settle()
    loops = [row for row in (await mesh.ask(recovery.INCIDENTS)).items if row.kind == "loop"]
    assert len(loops) == 21
    for row in loops:
        await mesh.ask(recovery.RESOLVE, incident_id=row.incident_id)
    await page.go_back()
    await expect(story.get_by_role("link", name="Timeline")).to_be_visible()

    pages = page.get_by_role("navigation")
    for link, sections in {
        "Fleet": ["Agents", "Needs attention", "Standing switches"],
        "Incidents": ["Unresolved", "Resolved"],
        "Metacognition": ["History", "Adversarial critiques"],
        "Knowledge": ["Entities", "Gaps"],
    }.items():
        await pages.get_by_role("link", name=link).click()
        await shows_markup_as_text(page, *sections)
    await page.get_by_role("button", name="1 blind and stale").click()
    await expect(section(page, "Entities").locator("tbody tr")).to_have_text(
        [re.compile("^declared.*no fact_id")]
    )
    await page.get_by_role("searchbox").fill(" ÍNJECTED ")
    await page.get_by_role("button", name="Show 1 in other cells").click()
    await shows_markup_as_text(page, "Entities")
    assert page.url.split("?")[0].endswith("%2B"), (
        "the agent is in the address, so it cannot change by itself"
    )


async def test_an_alerts_link_leads_to_a_bad_output_and_its_trace_in_two_clicks(mesh, page):
    template = f"http://127.0.0.1:{free_port()}/trace/{{trace_id}}"
    url = await serve(mesh, "scorer", "watchdog", "recovery", "gateway", recovery={"trace_url": template})
    await page.context.route("**/trace/*", lambda route: route.fulfill(body="a trace"))
    outputs = []
    for n in range(900):
        topic, is_new = ("refunds", "shipping", "billing", "account", "returns")[n % 5], n >= 750
        text = REFUSAL if is_new and topic == "refunds" else "It will reach you on Thursday."
        about = {"labels": {"topic": topic, "ticket": str(n)}, "agent_version": "v2" if is_new else "v1"}
        outputs.append({"id": str(n), "task": f"Ticket {n}", "output": text, "trace_id": f"t/{n}"} | about)
    await mesh.publish(*({"type": "output", "agent_name": "support"} | output for output in outputs))
    await mesh.settle()

    await page.set_viewport_size({"width": 390, "height": 800})
    await page.goto(f"{url}/#/agent/support")
    await expect(section(page, "Segments")).to_contain_text(re.compile("refunds.*regressed.*ticket has more"))
    await expect(section(page, "Versions")).to_contain_text("'v2' is worse than 'v1' in refusal")
    await page.get_by_role("link", name="Examples and timeline").click()
    await expect(page.locator(".where")).to_contain_text(re.compile("topic = refunds.*v2"))
    await expect(section(page, "Before")).to_contain_text(
        re.compile("reach you on Thursday.*topic = refunds")
    )
    bad = section(page, "After").get_by_role("article").first
    await expect(bad).to_contain_text(REFUSAL)
    async with page.expect_popup() as opened:
        await bad.get_by_role("link", name="Open trace").click()
    ticket = re.search(r"Ticket (\d+)", await bad.inner_text())[1]
    assert (await opened.value).url == template.format(trace_id=f"t%2F{ticket}")

    await page.goto(f"{url}/#/incidents")
    for label in ("What changed", "What was done"):
        box = await page.locator(f"td[data-label='{label}']").bounding_box()
        assert box["x"] + box["width"] <= 390


async def test_an_agent_that_states_no_confidence_is_shown_by_its_signals(mesh, page):
    url = await serve(mesh, "scorer", "watchdog", "recovery", "gateway")
    await answer(mesh, "support", 300)
    await page.goto(url)
    row = section(page, "Agents").get_by_role("row").last
    await expect(row).to_contain_text(re.compile("healthy.*Latency.*signals steady.*80. ms"))

    # So many outputs follow the change that only the means kept around its alarm still show it.
    await answer(mesh, "support", 48, text=REFUSAL, first=300, agent_version="v2")
    await expect(row).to_contain_text(re.compile("regressed.*Refusals"))
    await answer(mesh, "support", 1500, first=348, agent_version="v2")
    await row.get_by_role("link", name="support").click()
    chart = section(page, "Refusals over time")
    await expect(chart).to_contain_text(re.compile("100%.*v2.*Not kept"))
    await expect(chart.locator(".mark.detection.major")).to_have_count(1)
    await expect(page.locator("main")).not_to_contain_text(re.compile("confidence", re.IGNORECASE))
    await page.get_by_role("button", name="Latency").click()
    await expect(section(page, "Latency over time")).to_contain_text("800 ms")


async def test_a_thousand_agents_are_paged_worst_first_and_searched(mesh, page):
    url = await serve(mesh, "scorer", "watchdog", "recovery", "gateway")
    names = [f"agent-{number:04}" for number in range(999)]
    await mesh.publish(*({"type": "confidence", "agent_name": name, "confidence": 0.8} for name in names))
    await regress(mesh, "zéta")
    await page.goto(url)
    links = section(page, "Agents").get_by_role("link")
    await expect(links).to_have_count(50)
    await expect(links.first).to_have_text("zéta")
    await expect(section(page, "Agents").get_by_role("img").first).to_be_visible()
    await expect(page.locator(".tile").first).to_contain_text("1,000")

    await page.get_by_role("button", name="By name").click()
    await expect(links.first).to_have_text("agent-0000")
    await page.get_by_role("button", name="Next").click()
    await expect(links.first).to_have_text("agent-0050")
    await page.get_by_role("button", name="Previous").click()
    await expect(links.first).to_have_text("agent-0000")

    await page.keyboard.press("/")
    await page.keyboard.type("0777")
    await expect(links).to_have_text(["agent-0777"])
    await tab_to(page, links)
    await mesh.publish({"type": "confidence", "agent_name": "a-0777", "confidence": 0.8})
    await expect(links).to_have_text(["a-0777", "agent-0777"])
    await expect(links.last).to_be_focused()
    for typed, found in [(" zeta ", "zéta"), ("0778 ", "agent-0778"), ("ze\u0301", "zéta")]:
        await page.get_by_role("searchbox").fill(typed)
        await expect(links).to_have_text([found])


async def test_empty_pages_say_what_to_publish_and_that_fills_them(mesh, page):
    url = await serve(mesh)
    await page.goto(f"{url}/#/incidents")
    await expect(page.locator(".empty")).to_contain_text("Publish output, outcome and step events")
    pages = {"fleet": "No agents", "metacognition": "No tasks", "knowledge": "No knowledge"}
    events = []
    for name, title in pages.items():
        await page.goto(f"{url}/#/{name}")
        await expect(page.locator(".empty").first).to_contain_text(title)
        for command in await page.locator(".empty pre").all_inner_texts():
            events += re.findall(r"'(\{.*\})'", command)
    published = await mesh.command("publish", "-", stdin="\n".join(events))
    assert published.returncode == 0, published.stderr
    await mesh.settle()
    for name in pages:
        await page.goto(f"{url}/#/{name}")
        await expect(page.get_by_role("heading", level=1)).to_have_text(name.title())
        await expect(page.locator(".empty")).to_have_count(0)
        await expect(page.locator("main")).to_contain_text("my-agent")


async def test_a_login_leads_to_the_linked_page_where_a_task_can_be_tried(mesh, page):
    url = await serve(mesh, "assessor", "gateway", token="a-token-for-the-test")
    await mesh.publish(
        {"type": "task", "agent_name": "a", "text": "Bitte kümmere dich um die Sache von gestern."}
    )
    await page.route("**/api/metacognition/controls", lambda _: None)  # As if recovery hung.
    await page.goto(f"{url}/#/metacognition")
    await expect(page.get_by_label("Token")).to_be_focused()
    await page.keyboard.type("wrong\n")
    await expect(page.get_by_role("alert")).to_contain_text("token")
    await page.keyboard.type("a-token-for-the-test\n")

    await expect(section(page, "History").get_by_text("⚡ escalated")).to_have_count(1)
    await expect(section(page, "Decisions")).to_contain_text("Ask first1")
    await expect(section(page, "Adversarial critiques")).to_contain_text("critic worker is not running")
    box = page.get_by_role("textbox", name="Task")
    await box.press_sequentially("In production:\n1. Drop the orders table")
    await expect(box).to_have_value("In production:\n1. Drop the orders table")
    await page.keyboard.press("Control+Enter")
    await expect(section(page, "Try a task")).to_contain_text(re.compile("plan with rollback.+Destructive"))
    assert len(await mesh.events("task")) == 1
    await box.evaluate("box => box.style.height = '200px'")
    async with page.expect_response("**/summary"):
        await box.fill("")
    await expect(section(page, "Try a task")).not_to_contain_text("plan with rollback")
    await expect(page.locator("#notices")).to_contain_text("cannot tell whether actions are paused")
    await expect(box).to_have_css("height", "200px")

    await page.get_by_role("link", name="API").click()
    await expect(page.locator("#viewer")).to_contain_text(
        re.compile("METAMESH_TOKEN.*/end-switch", re.DOTALL)
    )
    await page.get_by_role("link", name="Console", exact=True).click()
    await page.route("**/login", lambda to: to.abort() if to.request.method == "DELETE" else to.continue_())
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("#notices")).to_contain_text("You are still signed in")
    await page.unroute("**/login")
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_the_theme_follows_the_system_and_a_lost_gateway_is_announced(mesh, page):
    await page.goto(await serve(mesh, "gateway"))
    await expect(section(page, "Agents")).to_contain_text("watchdog worker is not running")
    await expect(page.locator(".tile strong")).to_have_text(["Unknown"] * 4)
    await expect(page.locator(".live")).to_have_text("Degraded")

    async def brightness():
        colour = await page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert await brightness() > 200
    await page.emulate_media(color_scheme="dark")
    assert await brightness() < 50
    await page.reload()
    await page.get_by_role("button", name="Use the light theme").click()
    await page.reload()
    await expect(section(page, "Agents")).to_be_visible()
    assert await brightness() > 200

    await page.context.set_offline(True)
    await expect(page.locator("#notices")).to_contain_text("The gateway does not answer")
    await page.context.set_offline(False)
    await expect(page.locator("#notices")).not_to_contain_text("The gateway does not answer")
