"""Recovery listens to the watchdog, and otherwise wakes only at its own deadlines."""

from metamesh.runtime.pipeline.upkeep import sweep
from metamesh.runtime.settings import DAY, HOUR
from metamesh_services.recovery.store import FLEET


async def test_an_incident_that_waits_for_a_person_has_no_timer_for_weeks(scene):
    await scene.start()
    await scene.detect("signal_lost")
    await scene.mesh.advance(HOUR)
    assert await scene.mesh.next_timer() > scene.now + 14 * DAY
    scene.watchdog.status["a"] = "well"
    await scene.mesh.advance(0)
    assert (await scene.states(), await scene.mesh.next_timer()) == (["open", "escalated", "resolved"], None)


async def test_no_incident_closes_as_idle_while_the_watchdog_is_away(scene):
    await scene.start()
    await scene.detect("signal_lost")
    scene.watchdog.down = True
    await scene.mesh.advance(7 * DAY)
    assert await scene.states() == ["open", "escalated"]


async def test_an_agent_with_an_incident_is_not_forgotten_to_make_room(scene):
    await scene.start(common={"limits": {"agents": 2}, "retention": {"one_off_agents": 0.001}})
    await scene.send(scene.detection("signal_lost"), scene.detection("critique", "junk", output_id="o"))
    (worker,) = scene.host.workers
    await sweep(worker)
    assert await worker.store.agents() == [FLEET, "a"]


async def test_the_first_members_learn_of_their_fleet_incident_at_once(scene):
    await scene.start(fleet_agents=2)
    for name in "ab":
        await scene.detect(agent=name, model="big")
    await scene.mesh.advance(0)
    assert (await scene.incidents(agent_name="a"))[0].fleet_incident_id


async def test_the_watchdog_reports_a_return_and_a_runs_end(mesh):
    async def send(event_type, *each):
        common = {"type": event_type, "agent_name": "a", "timestamp": mesh.clock.now()}
        await mesh.publish(*(common | fields for fields in each))
        await mesh.advance(3)
        return [event["kind"] for event in await mesh.events("incident") if event["state"] == "resolved"]

    mesh.use_virtual_clock(1_700_000_000)
    await mesh.start("scorer", "watchdog", "recovery", recovery={"wait": DAY})
    await send("confidence", *({"confidence": value} for value in [0.9] * 40 + [0.4] * 10))
    assert await send("step", *[{"run_id": "r", "tool": "search", "observation": "nothing"}] * 4) == []
    assert await send("run_end", {"run_id": "r", "success": False}) == ["loop"]
    assert await send("confidence", *[{"confidence": 0.9}] * 40) == ["loop", "confidence_regression"]


async def test_the_watchdog_follows_a_reload_that_closes_idle_incidents_sooner(mesh):
    async def send(*values):
        common = {"type": "confidence", "agent_name": "a", "timestamp": mesh.clock.now()}
        await mesh.publish(*(common | {"confidence": value} for value in values))
        await mesh.advance(2 * HOUR)

    mesh.use_virtual_clock(1_700_000_000)
    host = await mesh.start("scorer", "watchdog", "recovery")
    settings = mesh.settings(recovery={"close_idle_after": HOUR})
    for worker in host.workers:
        worker.reload(settings, getattr(settings, worker.name))
    await send(*[0.9] * 40, *[0.4] * 10)
    await send(*[0.4] * 40)
    assert [event["state"] for event in await mesh.events("incident")].count("open") == 2
