"""Stuck runs in the watchdog, on real servers."""

import pytest

from metamesh.questions.base import FORGET
from tests.harness import eventually

NOW = 1_700_000_000.0


def step(index, run="r", **fields):
    said = {"tool": "search", "args": {"q": "secret plans"}, "observation": "the very same page"}
    return {"type": "step", "agent_name": "a", "run_id": run, "index": index, **said, **fields}


def run_end(run="r", **fields):
    return {"type": "run_end", "agent_name": "a", "run_id": run, "success": False, **fields}


@pytest.fixture
def send(mesh):
    """Publish at the virtual clock's time, and wait until it is handled."""
    mesh.use_virtual_clock(NOW)

    async def send(*events):
        await mesh.publish(*({"timestamp": mesh.clock.now()} | event for event in events))
        await mesh.settle()

    return send


async def kinds(mesh):
    return [(found["kind"], found["run_id"]) for found in await mesh.events("detection")]


async def health(mesh, kind, run="r"):
    """As the watchdog tells recovery when it is asked."""
    follow = {"type": "internal.follow", "agent_name": "a", "about": {"kind": kind, "run_id": run}}
    await mesh.publish(follow | {"timestamp": mesh.clock.now()})
    await mesh.settle()
    return (await mesh.events("internal.health"))[-1]["status"]


async def run_keys(mesh):
    (keys,) = await mesh.database.run([("KEYS", "*:runs:*")])
    return keys


async def test_three_replicas_report_each_loop_once_though_it_is_sent_twice_and_then_ends(mesh):
    for _ in range(3):
        await mesh.start("scorer", "watchdog", delivery={"batch": 7})
    runs = [f"r{n}" for n in range(10)]
    steps = [step(index, run, id=f"{run}-{index}") for run in runs for index in range(8)]
    await mesh.publish(*steps, *steps, *map(run_end, runs))
    await mesh.settle()
    assert sorted(await kinds(mesh)) == [("loop", run) for run in runs]


async def test_a_stall_survives_a_restart_and_fires_once_across_replicas(mesh, send):
    first = await mesh.start("scorer", "watchdog")
    await send(step(0, status="started", id="hung"), step(1, status="started"))
    await mesh.stop(first)
    for _ in range(2):
        await mesh.start("scorer", "watchdog")
    await mesh.advance(59)
    assert await kinds(mesh) == []
    await mesh.advance(600)
    (stall,) = await mesh.events("detection")
    assert (stall["kind"], stall["cause_id"], await health(mesh, "stall")) == ("stall", "hung", "unwell")
    await send(step(0))
    assert await health(mesh, "stall") == "well"


async def test_a_stall_is_timed_by_the_mesh_whatever_the_agents_clock_says(mesh):
    await mesh.start("scorer", "watchdog", watchdog={"runs": {"stall_after": 600}})
    await mesh.publish(step(0, status="started", timestamp=NOW - 365 * 86_400))
    await mesh.settle()
    assert await mesh.next_timer() > mesh.hosts[0].mesh.clock.now() + 300


async def test_a_stall_fires_on_the_wall_clock(mesh):
    await mesh.start("scorer", "watchdog", watchdog={"runs": {"stall_after": 0.2}})
    await mesh.publish(step(0, status="started"))
    assert await eventually(lambda: kinds(mesh)) == [("stall", "r")]


async def test_no_stall_for_a_step_that_finished_or_a_run_that_ended_in_any_order(mesh, send):
    await mesh.start("scorer", "watchdog")
    started = {"status": "started", "timestamp": NOW - 1}
    await send(step(0, "plain", **started), step(None, "no index", **started), step(0, "ends", **started))
    await send(step(0, "plain"), step(None, "no index"), run_end("ends"))
    await send(step(0, "late"), step(None, "late, no index"), run_end("over"))
    await send(
        step(0, "late", **started), step(None, "late, no index", **started), step(0, "over", **started)
    )
    await send(step(None, "hung", timestamp=NOW - 2), step(None, "hung", **started))
    await mesh.advance(120)
    assert await kinds(mesh) == [("stall", "hung")]


async def test_run_end_frees_a_run_and_its_id_can_be_used_again_later(mesh, send):
    await mesh.start("scorer", "watchdog")
    await send(step(0), step(1), run_end())
    await send(step(2), step(3), step(4))
    assert (await kinds(mesh), await health(mesh, "loop")) == ([], "ended")
    await mesh.advance(120)
    await send(step(0), step(1), step(2))
    assert (await kinds(mesh), await health(mesh, "loop")) == ([("loop", "r")], "unwell")


async def test_ended_and_forgotten_runs_leave_nothing_behind(mesh, send):
    await mesh.start("scorer", "watchdog")
    await send(step(0), step(0, "ended"), run_end("ended"))
    assert await run_keys(mesh)
    await mesh.advance(2 * 3600)
    assert (await run_keys(mesh), await mesh.next_timer()) == ([], None)
    await send(step(0, status="started"))
    await mesh.ask(FORGET["watchdog"], agent_name="a")
    assert (await run_keys(mesh), await mesh.next_timer()) == ([], None)


async def test_a_run_past_the_limit_is_refused_until_another_ends(mesh, send):
    await mesh.start("scorer", "watchdog", limits={"runs_per_agent": 2})
    await send(step(0, "r1"), step(0, "r2"), step(0, "r3", id="refused"), step(1, "r1"))
    await send(run_end("r1"))
    await send(step(0, "r4"))
    (letter,) = await mesh.events("deadletter")
    assert letter["cause_id"] == "refused"
    assert "limits.runs_per_agent" in letter["reason"]


async def test_without_store_text_only_tool_names_are_kept(mesh, send):
    await mesh.start("scorer", "watchdog", store_text=False)
    await send(step(0), step(1), step(2), step(3, status="started"))
    (found,) = await mesh.events("detection")
    assert found["evidence"]["tried"] == ["search"]
    (values,) = await mesh.database.run([("HVALS", (await run_keys(mesh))[0])])
    assert b"secret" not in values[0]
    assert b"page" not in values[0]
