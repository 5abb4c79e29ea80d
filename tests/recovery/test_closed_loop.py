"""Real clients, scorer, watchdog and recovery, on a simulated agent's answers."""

import json
import random
import time

import pytest

from metamesh import Client
from metamesh.questions.recovery import INCIDENTS, RESOLVE, STANDING
from metamesh.questions.watchdog import AGENTS
from tests.harness import eventually
from tests.scenarios import fleets

HABITS = {"good": (0.9, 0.95, 0.95, 1.0), "bad": (0.5, 0.6, 0.6, 0.7), "fallback": (0.85, 0.85, 0.9, 0.95)}


class Agent:
    def __init__(self, mesh):
        self.mesh, self.primary, self.fallback = mesh, "good", "fallback"
        self.client = Client("a", nats_url=mesh.nats.url, model="big", clock=mesh.clock.now)
        self._random = random.Random(0)

    async def work(self, seconds):
        """One output a second."""
        for _ in range(seconds // 20):
            for second in range(-19, 1):
                # By a conversation, so that the same ones move in every run of the test.
                is_moved = self.client.current_model(session_id=self._random.random()) == "mini"
                output = {
                    "self_confidence": self._random.choice(
                        HABITS[self.fallback if is_moved else self.primary]
                    )
                }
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
    await agent.work(300)
    shares = [each["params"].get("share") for each in await mesh.events("action")]
    assert (shares[0], shares[-1], (await story(mesh))[1]) == (0.5, 0.95, ["open", "mitigating"])
    (row,) = (await mesh.ask(AGENTS)).agents
    assert (row.state, row.fallback, row.question.is_unverified) == ("regressed", "mini", True)

    agent.primary = "good"
    await agent.work(300)
    shares = [each["params"].get("share") for each in await mesh.events("action")]
    assert (shares[-2:], (await story(mesh))[1]) == ([0.5, None], ["open", "mitigating", "resolved"])
    assert (agent.client.current_model(), (await mesh.ask(AGENTS)).agents[0].state) == ("big", "healthy")


async def test_resolving_by_hand_while_the_primary_is_still_bad_opens_a_new_incident(mesh, agent):
    agent.client.current_model = lambda **_: "big"
    agent.primary = "bad"
    await agent.work(40)
    (first,) = (await mesh.ask(INCIDENTS)).items
    done = await mesh.ask(RESOLVE, incident_id=first.incident_id, keep_switch=True)
    await mesh.settle()
    assert ("fallback" in done.message, (await mesh.ask(AGENTS)).agents[0].state) == (False, "shifted")
    await agent.work(20)
    (second,) = (await mesh.ask(INCIDENTS, unresolved=True)).items
    assert (second.incident_id != first.incident_id, (await mesh.ask(AGENTS)).agents[0].state) == (
        True,
        "regressed",
    )


async def test_an_agent_that_nothing_helps_reaches_a_person_and_resolves_when_its_signal_returns(mesh, agent):
    agent.client.current_model = lambda **_: "big"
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
    await agent.work(200)
    assert (await mesh.events("action"))[-1]["params"] == {"model": None}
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


@pytest.mark.parametrize("is_interleaved", [True, False])
async def test_last_weeks_logs_beside_live_traffic_cause_no_action(mesh, is_interleaved):
    mesh.use_virtual_clock(time.time())
    mesh.clock.at = lambda _: mesh.clock.now()
    await mesh.start("scorer", "watchdog", "recovery", recovery={"fallback_model": "mini"})
    events = fleets.events("backfill")
    live, old = events[:300], events[300:]
    among = (
        [each for pair in zip(live[200:], old[-100:], strict=True) for each in pair]
        if is_interleaved
        else [*old[-100:], *live[200:]]
    )
    await mesh.publish(*live[:200], *old[:-100], *among)
    await mesh.advance(900)
    actions, states = await story(mesh)
    assert (actions, states) == ([], [] if is_interleaved else ["open", "resolved"])
