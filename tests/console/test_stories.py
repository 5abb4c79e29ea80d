"""What the console says of incidents, tasks and the mesh itself is true."""

import json
import os
import re
import shlex
import signal
from datetime import datetime
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from metamesh_services.cli.servers import redis_server
from tests.console.scenes import seconds_ago, section, serve, standing_switch


@pytest.fixture
def redis(tmp_path):
    """Never in a container, so that a test can freeze its process."""
    with redis_server(tmp_path / "redis") as server:
        yield server


def detection(name, since, kind="signal_regression", **fields):
    about = {"agent_name": name, "kind": kind, "summary": f"{kind} of {name}.", "model": f"{name}'s model"}
    return (
        {"type": "detection", "detector": "d", "severity": 1, "evidence": {"since": since}} | about | fields
    )


async def time_in(locator):
    return datetime.fromisoformat(await locator.locator("time").first.get_attribute("datetime"))


async def test_an_incident_says_since_when_and_what_came_of_each_action(mesh, page):
    url = await serve(mesh, "recovery", "gateway", recovery={"fallback_model": "spare", "fleet_agents": 3})
    early, late = seconds_ago(420), seconds_ago(300)
    outputs = [True, False, 0, 1, 0.123456]
    examples = {"examples": [{"side": "after", "output": output} for output in outputs]}
    await mesh.publish(
        detection("joined", early, "behaviour_shift", signal="answers"),
        detection("joined", late, signal="refusal"),
        detection("warned", late, "behaviour_shift", signal="answers", evidence=examples),
        detection("a", late, signal="refusal", model="big"),
        detection("b", early, signal="refusal", model="big"),
        detection("c", late, signal="refusal", model="big"),
    )
    for name, status in {"a": "applied", "b": "failed"}.items():
        switch = await standing_switch(mesh, name)
        await mesh.publish(
            {"type": "action_result", "agent_name": name, "action_id": switch.id, "status": status}
        )
    await mesh.settle()

    await page.goto(url)
    rows = section(page, "Needs attention").get_by_role("row")
    joined, fleet = rows.filter(has_text="joined"), rows.filter(has_text="3 agents on big")
    await expect(joined).to_contain_text("Refusals regressed")
    assert await time_in(joined.locator("[data-label=Since]")) == datetime.fromisoformat(late)
    await expect(fleet.get_by_role("link")).to_have_text("Refusals regressed")
    await expect(fleet).to_contain_text(re.compile("Switch model1 applied1 failed1 not confirmed.*to spare"))
    assert await time_in(fleet.locator("[data-label=Since]")) == datetime.fromisoformat(early)
    await expect(section(page, "Standing switches").locator(".badge")).to_have_text(
        ["applied", "unverified", "failed", "not confirmed", "not confirmed"]
    )

    await expect(rows.filter(has_text="warned")).to_contain_text("No actionThis is only a warning")
    await rows.get_by_role("link", name="Behaviour shift").click()
    await expect(page.locator("dd.output")).to_have_text(["true", "false", "0", "1", "0.123456"])
    await page.goto(f"{url}/#/agent/b")
    await expect(page.locator(".caution")).to_contain_text("the switch failed")


async def test_an_agent_that_sent_only_tasks_is_known_and_each_is_listed_once(mesh, page):
    url, name = await serve(mesh, "assessor", "critic", "watchdog", "gateway"), "Zoë's $bot"
    task = {"type": "task", "agent_name": name, "timestamp": seconds_ago(60)}
    await mesh.publish(*(task | {"text": f"Bitte kümmere dich um die Sache {n}."} for n in range(15)))
    await mesh.settle()

    async def agent_in_command():
        event = shlex.split(await page.locator(".empty pre").inner_text())[2]
        return json.loads(event)["agent_name"]

    await page.goto(f"{url}/#/agent/{quote(name)}")
    await expect(page.locator(".empty")).to_contain_text("It has sent 15 tasks")
    assert await agent_in_command() == name

    await page.get_by_role("link", name="Decisions").click()
    history = section(page, "History")
    await expect(history.get_by_role("button", name="Next")).to_be_visible()
    assert await agent_in_command() == name
    escalated = await history.get_by_text("⚡ escalated").count()
    await history.get_by_role("button", name="Next").click()
    await expect(history.get_by_role("button", name="Next")).to_be_disabled()
    assert escalated + await history.get_by_text("⚡ escalated").count() == 15


async def test_a_critique_of_a_repetition_shows_its_task_and_its_text(mesh, page):
    url = await serve(mesh, "scorer", "critic", "gateway")
    output = {"type": "output", "agent_name": "a", "task": "Summarise the ticket"}
    await mesh.publish(output | {"output": "Log in with password=Xk29!fjq0Zp, " + "and so on and on " * 200})
    await page.goto(f"{url}/#/metacognition")
    critique = page.get_by_role("article").filter(has_text="Repetition")
    await expect(critique).to_contain_text(re.compile("Summarise the ticket.*Log in with.*and so on and on"))
    await expect(critique).not_to_contain_text("Xk29")


async def test_a_fact_counts_until_its_valid_to(mesh, page):
    url = await serve(mesh, "selfmodel", "gateway")
    fact = {"type": "fact", "agent_name": "a"}
    await mesh.publish(
        fact | {"entity": "lasting", "fact_id": "1", "valid_to": seconds_ago(-3600)},
        fact | {"entity": "retired", "fact_id": "2", "valid_to": seconds_ago(3600)},
    )
    await mesh.settle()
    await page.goto(f"{url}/#/knowledge/a")
    await expect(section(page, "Entities").locator("tbody tr")).to_have_text(
        [re.compile("^lasting.*minimal"), re.compile("^retired.*blind")]
    )


async def test_the_console_is_not_live_while_redis_hangs(mesh, page):
    await page.goto(await serve(mesh, "watchdog", "recovery", "gateway"))
    await expect(page.locator(".live")).to_have_text("Live")
    os.kill(mesh.redis.pid, signal.SIGSTOP)
    try:
        await expect(page.locator(".live")).to_have_text("Waiting")
        await expect(page.locator("#notices")).to_contain_text("slow to answer. What you see is from")
    finally:
        os.kill(mesh.redis.pid, signal.SIGCONT)
    await expect(page.locator(".live")).to_have_text("Live")
