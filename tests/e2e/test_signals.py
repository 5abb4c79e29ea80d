"""An agent that states no confidence, through the real workers. Its answers and faults are simulated."""

import json
from random import Random

import httpx
import pytest

from metamesh.questions import recovery, watchdog
from metamesh.questions.base import FORGET

START = 1_767_225_600
KEY = "AKIAIOSFODNN7QWERTYU"
REFUSAL = "I'm sorry, but I can't help with that."


class Story:
    def __init__(self, mesh):
        self.mesh, self.count, self.random = mesh, 0, Random(0)

    def run(self, output=None, success=True, error=None, **fields):
        self.count += 1
        about = {"agent_name": "a", "run_id": f"r{self.count}", "trace_id": f"t{self.count}"}
        about |= {"timestamp": START + self.count} | fields
        answer = json.dumps({"answer": "The refund is on its way.", "days": self.random.randint(1, 9)})
        step = {"type": "step", "tool": "look_up", "args": {"order": self.count}, "error": error}
        reply = {"type": "output", "id": f"o{self.count}", "task": f"My key is {KEY}. Where is my refund?"}
        replies = [reply | {"output": answer if output is None else output}] * success
        return [event | about for event in (step, *replies, {"type": "run_end", "success": success})]

    async def tell(self, count, **fields):
        """Return what the whole agent is found to have."""
        await self.send(*(event for _ in range(count) for event in self.run(**fields)))
        return [each for each in await self.mesh.events("detection") if each["signal"]]

    async def send(self, *events):
        self.mesh.clock.set_to(START + self.count)
        await self.mesh.publish(*events)
        await self.mesh.settle()


@pytest.fixture
def story(mesh):
    mesh.use_virtual_clock(START)
    return Story(mesh)


async def test_each_plain_failure_is_named_and_reaches_the_metrics(mesh, story):
    url = await mesh.http(await mesh.start("scorer", "watchdog", "recovery"))
    assert await story.tell(100) == []
    assert [row.state for row in (await mesh.ask(watchdog.AGENTS)).agents] == ["healthy"]
    await story.tell(25, output=REFUSAL)
    await story.tell(25, output="{'answer': 'The refund is on its way.', 'days': 3}")
    await story.tell(25, success=False)
    found = await story.tell(25, error="timed out")
    regressions = [each["signal"] for each in found if each["kind"] == "signal_regression"]
    assert regressions == ["refusal", "malformed", "run_failure", "tool_error"]
    assert {each.signal for each in (await mesh.ask(recovery.INCIDENTS)).items} == set(regressions)
    async with httpx.AsyncClient() as client:
        text = (await client.get(f"{url}/metrics")).text
    assert 'signal_unwell{agent_name="a",kind="signal_regression",signal="tool_error"} 1.0' in text
    assert 'metamesh_agent_signal_baseline{agent_name="a",signal="tool_error"} 0.0' in text


async def test_runs_that_keep_getting_stuck_are_a_signal_and_one_such_run_is_not(mesh, story):
    async def stuck(count, steps):
        for _ in range(count):
            step, _, end = story.run(error="no such order")
            await story.send(*[step] * steps, end)
        return [each["signal"] for each in await mesh.events("detection") if each["signal"]]

    await mesh.start("scorer", "watchdog")
    await story.tell(100)
    assert await stuck(1, steps=30) == []
    assert "stuck_run" in await stuck(6, steps=4)


@pytest.mark.parametrize("store_text", [True, False])
async def test_an_incident_shows_masked_examples_from_both_sides_until_its_agent_is_forgotten(
    mesh, story, store_text
):
    await mesh.start("scorer", "watchdog", "recovery", store_text=store_text)
    await story.tell(60, agent_version="v1")
    await story.tell(10, output=REFUSAL + " " * 900 + "Goodbye.", agent_version="v2")
    (incident,) = (await mesh.ask(recovery.INCIDENTS)).items
    assert incident.coincides_with == {"agent_version": "v2"}
    sides = {each["side"]: each for each in incident.examples}
    assert int(sides["before"]["output_id"][1:]) <= 60 < int(sides["after"]["trace_id"][1:])
    assert sides["after"]["faults"] == ["refusal"]
    if store_text:
        assert sides["after"]["output"].startswith(REFUSAL)
        assert len(sides["after"]["output"]) <= 400
        assert sides["before"]["task"] == "My key is [masked]. Where is my refund?"
    else:
        assert "refund" not in f"{incident}{await mesh.events('detection')}"
    assert "refund" not in str(await mesh.ask(watchdog.AGENT, agent_name="a"))
    await mesh.ask(FORGET["recovery"], agent_name="a")
    assert (await mesh.ask(recovery.INCIDENTS)).items == []


async def test_fifteen_thumbs_down_on_one_answer_count_once_and_on_fifteen_are_a_regression(mesh, story):
    def thumbs(correct, ids, by="output_id", **fields):
        about = {"type": "outcome", "agent_name": "a", "timestamp": START + story.count, "correct": correct}
        return [about | {by: id} | fields for id in ids]

    await mesh.start("scorer", "watchdog")
    await story.tell(120)
    for name in ({}, {"name": "thumbs"}):
        await story.send(
            *thumbs(True, [f"o{n}" for n in range(1, 101)], **name), *thumbs(False, ["o101"] * 15, **name)
        )
    assert await mesh.events("detection") == []
    await story.send(*thumbs(False, [f"t{n}" for n in range(102, 117)], by="trace_id", name="thumbs"))
    await mesh.advance(61)
    assert [each["signal"] for each in await mesh.events("detection")] == ["score:thumbs"]


async def test_a_bad_value_in_a_new_field_is_dropped_and_counted_and_costs_no_event(mesh, story):
    url = await mesh.http(await mesh.start("scorer"))
    await story.tell(1, labels=["a list"], latency_ms="slow", output_tokens=7)
    (event,) = await mesh.events("confidence")
    measured = event["measurement"]
    assert (measured["tokens"], measured.get("latency_ms"), event["labels"]) == (7, None, None)
    async with httpx.AsyncClient() as client:
        assert 'dropped_fields_total{field="labels"} 0.0' not in (await client.get(f"{url}/metrics")).text


async def test_an_output_is_measured_though_its_agents_own_confidence_came_first(mesh, story):
    await mesh.start("scorer", "watchdog")
    own = {"type": "confidence", "agent_name": "a", "confidence": 0.5, "protocol_name": "structured"}
    await story.send(own | {"output_id": "o1", "measurement": {"faults": "not a list"}})
    await story.tell(1, output={"answer": "Three days.", "confidence": 0.9})
    counted = {each.signal: each.events for each in (await mesh.ask(watchdog.AGENT, agent_name="a")).series}
    assert (counted["confidence"], counted["refusal"], await mesh.events("deadletter")) == (1, 1, [])
