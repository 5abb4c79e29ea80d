"""Real clients, scorer, watchdog and recovery, on a simulated agent's answers."""

import json
import random
import time

import pytest

from metamesh import Client
from metamesh.questions.recovery import INCIDENTS, STANDING
from tests.harness import eventually

HABITS = {"good": (0.9, 0.95, 0.95, 1.0), "bad": (0.5, 0.6, 0.6, 0.7), "fallback": (0.75, 0.8, 0.8, 0.85)}


class Agent:
    def __init__(self, mesh):
        self.mesh, self.primary, self.fallback = mesh, "good", "fallback"
        self.client = Client("a", nats_url=mesh.nats.url, model="big", clock=mesh.clock.now)
        self._random = random.Random(0)

    async def work(self, seconds):
        """One output a second."""
        for _ in range(seconds // 20):
            habits = HABITS[self.fallback if self.client.current_model() == "mini" else self.primary]
            for second in range(-19, 1):
                output = {"self_confidence": self._random.choice(habits)}
                self.client.output(output, timestamp=self.mesh.clock.now() + second / 1000 + 0.02)
            assert await self.client.flush(60)
            await self.mesh.advance(20)
            await eventually(self._has_heard)

    async def _has_heard(self):
        standing = (await self.mesh.ask(STANDING, agent_name="a")).items
        return {a.id for a in standing} <= {a.id for a in self.client.standing_actions()}


@pytest.fixture
async def agent(mesh):
    mesh.use_virtual_clock(1_700_000_000)
    policy = {"fallback_model": "mini", "retry_primary_after": 200, "wait": 60, "check_every": 20}
    await mesh.start("scorer", "watchdog", "recovery", recovery=policy)
    agent = Agent(mesh)
    async with agent.client:
        await agent.work(200)
        yield agent


async def story(mesh):
    actions, incidents = await mesh.events("action"), await mesh.events("incident")
    return [a["action"] for a in actions], [i["state"] for i in incidents]


async def test_a_downgrade_is_escaped_and_the_primary_restored_once_it_is_well(mesh, agent):
    agent.primary = "bad"
    await agent.work(200)
    assert agent.client.current_model() == "mini"
    assert await story(mesh) == (["switch_model"], ["open", "mitigating", "resolved"])

    await agent.work(140)
    assert agent.client.current_model() == "mini"
    assert (await story(mesh))[0] == ["switch_model"] * 2

    agent.primary = "good"
    await agent.work(500)
    assert agent.client.current_model() == "big"
    assert await story(mesh) == (["switch_model"] * 2, ["open", "mitigating", "resolved"] * 2)
    assert (await mesh.ask(INCIDENTS)).items[0].timeline[-1].summary == "The primary is well again."


async def test_an_agent_that_nothing_helps_reaches_a_person_and_resolves_when_its_signal_returns(mesh, agent):
    agent.client.current_model = lambda: "big"
    agent.primary = "bad"
    await agent.work(180)
    assert await story(mesh) == (["switch_model", "refine", "escalate"], ["open", "mitigating", "escalated"])
    agent.primary = "good"
    await agent.work(120)
    assert (await story(mesh))[1][3:] == ["resolved"]


async def test_an_operator_reads_the_trail_and_accepts_the_change(mesh, agent):
    agent.primary = "bad"
    await agent.work(60)
    trail = (await mesh.command("incidents", (await mesh.ask(INCIDENTS)).items[0].incident_id)).stdout
    order = [
        trail.index(words)
        for words in ("Confidence fell", "recent_mean", "switch_model to mini", "switch_model applied")
    ]
    assert order == sorted(order)

    assert (await mesh.command("accept", "a")).returncode == 0
    await eventually(lambda: agent.client.current_model() == "big")
    await agent.work(200)
    assert (await story(mesh))[0] == ["switch_model"] * 2
    assert json.loads((await mesh.command("incidents", "--json")).stdout)["state"] == "resolved"


async def test_old_events_published_now_switch_no_model_until_new_ones_show_the_trouble(mesh):
    mesh.use_virtual_clock(now := time.time())
    # As live: an event is handled now, whenever it happened.
    mesh.clock.at = lambda _: mesh.clock.now()
    await mesh.start("scorer", "watchdog", "recovery", recovery={"fallback_model": "mini"})
    event = {"type": "confidence", "agent_name": "a"}
    await mesh.publish(*(event | {"confidence": v, "timestamp": now - 7200} for v in [0.9] * 5 + [0.5] * 5))
    await mesh.advance(10)
    assert await story(mesh) == ([], ["open"])
    await mesh.publish(event | {"confidence": 0.5})
    await mesh.advance(10)
    assert await story(mesh) == (["switch_model"], ["open", "mitigating"])


@pytest.mark.parametrize(("habit", "incidents"), [("bad", 2), ("good", 1)])
async def test_an_agent_that_is_still_regressed_after_its_incident_closed_as_idle_gets_a_new_one(
    mesh, habit, incidents
):
    async def say(habit):
        event = {"type": "confidence", "agent_name": "a", "timestamp": mesh.clock.now()}
        await mesh.publish(*(event | {"confidence": value} for value in HABITS[habit] * 15))
        await mesh.settle()

    mesh.use_virtual_clock(1_700_000_000)
    await mesh.start(
        "scorer", "watchdog", "recovery", recovery={"close_idle_after": "1h", "check_every": "30m"}
    )
    await say("good")
    await say("bad")
    await mesh.advance(3 * 3600)
    assert (await story(mesh))[1][-1] == "resolved"
    await say(habit)
    assert (await story(mesh))[1].count("open") == incidents
