"""Agents in known states, and ways to find things on a page."""

import random
import time
from datetime import UTC, datetime

from playwright.async_api import expect

from metamesh.questions import recovery
from metamesh_services.cli.wiring import WORKERS
from tests.harness import eventually

MARKUP = '<img src=x onerror="alert(1)"><i id="injected">'
REFUSAL = "I'm sorry, but I can't help with that request."
NAME = f"{MARKUP} béta/100%?#+"


async def serve(mesh, *workers, **settings):
    return await mesh.http(await mesh.start(*(workers or WORKERS), **settings))


async def work(mesh, name, level, outputs=300):
    chance = random.Random(level)
    events = []
    for number in range(outputs):
        output_id, confidence = f"{level}-{number}", level + chance.uniform(-0.08, 0.08)
        answer = {"answer": MARKUP, "self_confidence": confidence, "uncertain_about": [MARKUP]}
        events += [
            {"type": "output", "agent_name": name, "id": output_id, "output": answer, "model": MARKUP},
            {"type": "outcome", "agent_name": name, "output_id": output_id, "correct": chance.random() < 0.9},
        ]
    await mesh.publish(*events)
    await mesh.settle()


async def answer(mesh, name, outputs, text="It will reach you on Thursday.", first=0, **fields):
    """Plain replies, with no confidence."""
    output = {"type": "output", "agent_name": name, "output": text, "latency_ms": 800, "agent_version": "v1"}
    await mesh.publish(*(output | {"id": f"reply-{first + n}"} | fields for n in range(outputs)))
    await mesh.settle()


def replies(name, count, ago, every=10, **fields):
    """Outputs `every` so many seconds, of which the first was `ago` seconds ago."""
    output = {"type": "output", "agent_name": name, "output": "It will reach you on Thursday."} | fields
    return [output | {"timestamp": seconds_ago(ago - n * every)} for n in range(count)]


def seconds_ago(seconds):
    return datetime.fromtimestamp(time.time() - seconds, UTC).isoformat()


async def regress(mesh, name):
    await work(mesh, name, 0.85)
    await work(mesh, name, 0.45, outputs=100)


def section(page, name):
    return page.get_by_role("region", name=name, exact=True)


async def shows_markup_as_text(page, *names):
    for name in names:
        await expect(section(page, name)).to_contain_text(MARKUP)
    assert await page.locator("#injected, main img").count() == 0


async def tab_to(page, locator):
    await expect(locator).to_be_visible()
    for _ in range(40):
        await page.keyboard.press("Tab")
        if await locator.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab does not reach {locator}")


async def standing_switch(mesh, name):
    async def standing():
        return (await mesh.ask(recovery.STANDING, agent_name=name)).items

    return (await eventually(standing))[0]


async def press(page, label, says, choose=None):
    """Returns what the console announces."""
    dialog = page.get_by_role("dialog")
    await page.get_by_role("button", name=label).click()
    await expect(dialog).to_contain_text(says)
    if choose:
        await dialog.get_by_label(choose).check()
    await dialog.get_by_role("button", name=label).click()
    await expect(dialog).to_be_hidden()
    return await page.locator("#toast").inner_text()
