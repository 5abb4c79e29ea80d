"""Each control, on a healthy, a regressed and a switched agent."""

import re

from playwright.async_api import expect

from metamesh.questions import recovery, watchdog
from tests.console.scenes import REFUSAL, answer, press, regress, section, serve, standing_switch, tab_to

WORKERS = ("scorer", "watchdog", "recovery", "gateway")


async def switched(mesh, *names):
    for name in names:
        await answer(mesh, name, 100)
        await answer(mesh, name, 20, text=REFUSAL, first=100)
        switch = await standing_switch(mesh, name)
        await mesh.publish(
            {"type": "action_result", "agent_name": name, "action_id": switch.id, "status": "applied"}
        )
    await mesh.settle()


async def model_of(mesh, name):
    return (await standing_switch(mesh, name)).params["model"]


async def state_of(mesh, name):
    return (await mesh.ask(watchdog.AGENTS, agent_name=name)).agents[0].state


async def test_the_controls_work_by_keyboard_alone(mesh, page):
    url = await serve(mesh)
    await regress(mesh, "writer")

    async def press(label):
        await tab_to(page, page.get_by_role("button", name=label))
        await page.keyboard.press("Enter")
        await tab_to(page, page.get_by_role("dialog").get_by_role("button", name=label))
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("dialog")).to_be_hidden()

    await page.goto(url)
    await tab_to(page, page.get_by_role("button", name="Pause all actions"))
    for key in ("Enter", "Enter"):
        await page.keyboard.press(key)
    assert not (await mesh.ask(recovery.CONTROLS)).paused, "the dialog starts on Cancel"
    await press("Pause all actions")
    assert (await mesh.ask(recovery.CONTROLS)).paused
    await press("Resume actions")
    assert not (await mesh.ask(recovery.CONTROLS)).paused

    await tab_to(page, page.get_by_role("link", name="Confidence regression"))
    await page.keyboard.press("Enter")
    await press("Silence")
    assert "writer" in (await mesh.ask(recovery.CONTROLS)).silences
    await expect(section(page, "Timeline")).to_contain_text(re.compile(r"Silenced writer until (?!.*UTC)"))
    await press("Accept change")
    await expect(section(page, "Confidence regression")).to_contain_text("resolved")
    assert (await mesh.ask(watchdog.AGENTS)).agents[0].state != "regressed"


async def test_the_controls_on_a_healthy_and_a_regressed_agent(mesh, page):
    url = await serve(mesh)
    await answer(mesh, "well", 100)
    await answer(mesh, "deploy_bot", 100)
    await answer(mesh, "deploy_bot", 20, text=REFUSAL, first=100)

    await page.goto(f"{url}/#/agent/well")
    await expect(page.locator(".page-head button")).to_have_text(["Relearn baseline", "Silence", "Forget"])
    assert "Warning" not in await press(page, "Silence", "It is still watched")
    assert "has lost its baseline" in await press(page, "Relearn baseline", "erases every baseline")
    assert await state_of(mesh, "well") == "warming_up"
    assert "Forgot well" in await press(page, "Forget", "cannot be undone")

    await page.goto(f"{url}/#/agent/wel")
    assert "no worker knew an agent named 'wel'" in await press(page, "Forget", "cannot be undone")
    assert "no agent named 'wel'" in await press(page, "Silence", "no new actions")
    await page.goto(f"{url}/#/")
    await expect(section(page, "Silences").get_by_role("link")).to_have_text(["wel"])
    await press(page, "Lift silence", "start again")
    await expect(section(page, "Silences")).to_have_count(0)

    await section(page, "Needs attention").get_by_role("link", name="Refusals regressed").click()
    await press(page, "Silence", "no new actions")
    await press(page, "Lift silence", "start again")
    await expect(section(page, "Timeline")).to_contain_text("deploy_bot is not silenced any more")
    await press(page, "Resolve", "No baseline changes")
    caution = page.locator(".caution")
    await expect(caution).to_contain_text("deploy_bot has not been seen to recover")
    await answer(mesh, "deploy_bot", 20, text=REFUSAL, first=200)
    assert len((await mesh.ask(recovery.INCIDENTS, unresolved=True)).items) == 1

    # Another operator is quicker.
    await expect(caution).to_contain_text("This incident is resolved, but deploy_bot is regressed now.")
    await caution.get_by_role("link").click()
    await page.get_by_role("button", name="Accept change").click()
    await mesh.ask(watchdog.ACCEPT, agent_name="deploy_bot")
    await page.get_by_role("dialog").get_by_role("button", name="Accept change").click()
    await expect(page.locator("#toast")).to_contain_text("deploy_bot keeps its baseline")
    assert await state_of(mesh, "deploy_bot") == "healthy"


async def test_no_control_ends_a_switch_unless_it_is_asked_to(mesh, page):
    url = await serve(mesh, recovery={"fallback_model": "spare"})
    await switched(mesh, "kept", "resolved", "accepted")

    async def open_incident(name):
        await page.goto(f"{url}/#/agent/{name}")
        await page.get_by_role("link", name="Examples and timeline").click()

    await open_incident("kept")
    await press(page, "Silence", "any model switch stays until it expires")
    await press(page, "Resolve", "Stay on spare")
    await page.locator(".caution", has_text="kept is on its fallback now").get_by_role("link").click()
    assert "Its primary keeps" in await press(page, "Accept change", "is on its fallback")
    assert await model_of(mesh, "kept") == "spare"

    await open_incident("resolved")
    await press(page, "Resolve", "even while actions are paused", choose="Go back to the primary now")
    await open_incident("accepted")
    await press(page, "Accept change", "even if it is still broken", choose="The primary: go back to it")
    assert [await model_of(mesh, name) for name in ("resolved", "accepted")] == [None, None]

    await page.goto(f"{url}/#/")
    await expect(section(page, "Standing switches").get_by_role("link")).to_have_text(["kept", "spare"])
    await press(page, "End switch", "leaves spare for its primary")
    assert await model_of(mesh, "kept") is None
    await answer(mesh, "kept", 40, text=REFUSAL, first=200)
    assert await state_of(mesh, "kept") == "regressed", "the primary is still held to its old baseline"

    await switched(mesh, "forgotten")
    await page.goto(f"{url}/#/agent/forgotten")
    await press(page, "Forget", "stay on spare")
    assert (await mesh.ask(recovery.SWITCHES, agent_name="forgotten")).items == []


async def test_what_is_most_urgent_comes_first_and_the_rest_can_be_reached(mesh, page):
    rules = [{"kind": "loop", "ladder": ["escalate"]}]
    url = await serve(mesh, recovery={"fallback_model": "spare", "rules": rules, "fleet_agents": 2})
    detection = {
        "type": "detection",
        "kind": "signal_regression",
        "detector": "d",
        "severity": 1,
        "signal": "empty",
    }
    step = {"type": "step", "agent_name": "stuck", "run_id": "r", "tool": "search", "observation": "nothing"}
    await answer(mesh, "calm", 30)
    await mesh.publish(
        *(step | {"index": n} for n in range(3)),
        *(detection | {"agent_name": f"own-{n}", "model": f"m{n}", "summary": "Own."} for n in range(5)),
        *(detection | {"agent_name": name, "model": "big", "summary": "Rose to 40%."} for name in "ab"),
        *(
            {"type": "output", "agent_name": "calm", "task": f"Job {n}", "output": f"rm -rf / # {n}"}
            for n in range(11)
        ),
    )
    await mesh.settle()
    switch = await standing_switch(mesh, "own-0")
    await mesh.publish(
        {"type": "action_result", "agent_name": "own-0", "action_id": switch.id, "status": "applied"}
    )
    await mesh.settle()
    await mesh.publish(
        detection | {"agent_name": "own-0", "kind": "accuracy_regression", "signal": None, "summary": "Fell."}
    )

    await page.goto(url)
    await expect(section(page, "Agents").get_by_role("row").nth(1)).to_contain_text(
        re.compile("stuck.*loop.*escalated")
    )
    await section(page, "Needs attention").get_by_role("link", name=re.compile(r"\d more")).click()
    rows = section(page, "Unresolved").get_by_role("row")
    await expect(rows.filter(has_text="Fell.")).to_contain_text(
        re.compile("Switch model.*spare, for another incident")
    )
    await rows.filter(has_text="2 agents on big").get_by_role("link").click()
    await expect(section(page, "Agents affected").locator("tbody tr")).to_contain_text(["Rose to 40%."] * 2)
    applied = {"type": "action_result", "agent_name": "a", "status": "applied"}
    await mesh.publish(applied | {"action_id": (await standing_switch(mesh, "a")).id})
    await mesh.settle()
    assert "Left 1 agent on the fallback" in await press(page, "Resolve", "Leave them on their fallbacks")

    await page.goto(f"{url}/#/metacognition?agent=+Calm")
    critiques = section(page, "Adversarial critiques")
    await critiques.get_by_role("button", name="Next").click()
    await expect(critiques.get_by_role("article")).to_have_text(
        [re.compile(r"Task Job (\d+).*rm -rf / # \1")]
    )


async def test_a_token_is_shown_only_the_controls_that_it_may_use(mesh, page):
    def tokens(role):
        return {"tokens": [{"name": "team", "token": "hush", "role": role, "agents": ["our-*"]}]}

    host = await mesh.start("recovery", "gateway", gateway=tokens("read"))
    await mesh.ask(recovery.SILENCE, agent_name="our-1", seconds=600)
    await mesh.ask(recovery.PAUSE)
    await page.goto(await mesh.http(host))
    await page.get_by_label("Token").fill("hush")
    await page.keyboard.press("Enter")
    await expect(section(page, "Silences")).to_contain_text("our-1")
    await expect(page.locator("#top")).to_contain_text("team · read only")
    buttons = page.get_by_role("button", name=re.compile("silence|Resume"))
    await expect(buttons).to_have_count(0)

    settings = mesh.settings(gateway=tokens("operate"))
    host.workers[-1].reload(settings, settings.gateway)
    await expect(buttons).to_have_text(["Lift silence"])
