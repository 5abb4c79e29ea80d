"""The order of rows and timers in a replay, on simulated rows."""

import json
from datetime import datetime

import pytest

from metamesh.events.codec import EVENT_TYPES
from metamesh.runtime.settings import DAY, HOUR
from metamesh_services.cli.files.events import Row
from metamesh_services.cli.replay_driver import Driver

START = 1_735_689_600


@pytest.fixture
async def driver(mesh):
    mesh.use_virtual_clock(START)
    return Driver(await mesh.start("scorer", "watchdog", "recovery"), mesh.clock, mesh.bus)


def row(event_type, agent, second, **fields):
    body = json.dumps({"type": event_type, "agent_name": agent, "timestamp": START + second, **fields})
    return Row(0, EVENT_TYPES[event_type].model_validate_json(body), body.encode())


def step(run_id, index, status, second):
    call = {"tool": "fetch", "args": {"page": index}, "observation": f"page {index}"}
    return row("step", "a", second, run_id=run_id, index=index, status=status, **call)


async def story(mesh, agent):
    events = [event for event in await mesh.events("incident") if event["agent_name"] == agent]
    return [(e["state"], datetime.fromisoformat(e["timestamp"]).timestamp() - START) for e in events]


async def test_an_incident_is_idle_only_a_day_after_its_last_event(mesh, driver):
    hours = [
        (agent, hour) for hour in range(200) for agent in ("busy", "stops") if agent == "busy" or hour < 130
    ]
    await driver.feed(row("outcome", a, n * HOUR, output_id=str(n), correct=n < 100) for a, n in hours)
    assert [state for state, _ in await story(mesh, "busy")] == ["open", "mitigating", "escalated"]
    assert (await story(mesh, "stops"))[3:] == [("resolved", 129 * HOUR + DAY)]


async def test_episodes_that_begin_and_end_within_one_batch_each_climb_their_ladder(mesh, driver):
    values = ([0.9] * 40 + [0.3] * 20) * 2 + [0.9] * 40
    await driver.feed(row("confidence", "a", 600 * n, confidence=value) for n, value in enumerate(values))
    states, times = zip(*await story(mesh, "a"), strict=True)
    assert states == ("open", "mitigating", "escalated", "resolved") * 2
    assert times[2] == times[0] + 300
    assert 600 * 60 <= times[3] < 600 * 80
    assert 600 * 120 <= times[7] < 600 * 140


async def test_each_stall_of_a_run_is_raised_and_resolved_at_its_own_time(mesh, driver):
    spans = enumerate([(0, 90), (100, 110), (200, 500)])
    await driver.feed(
        step("r", index, status, second)
        for index, times in spans
        for status, second in zip(("started", "finished"), times, strict=True)
    )
    first = [("open", 60), ("mitigating", 60), ("resolved", 90)]
    second = [("open", 260), ("mitigating", 260), ("escalated", 380), ("resolved", 500)]
    assert await story(mesh, "a") == first + second
