"""Recovery asks the watchdog only when a deadline comes or a notice says that something has changed."""

from metamesh.questions.notices import NOTICES, Notice
from metamesh.runtime.one_offs import forget_one_offs
from metamesh.runtime.settings import DAY, HOUR
from metamesh.runtime.worker import queued
from metamesh_services.recovery.store import FLEET


async def test_an_unchanged_incident_is_not_polled_and_outlives_a_lost_notice(scene):
    await scene.start(check_every=2)
    await scene.detect("signal_lost")
    await scene.mesh.advance(23 * HOUR)
    assert scene.watchdog.asked == 0
    scene.watchdog.status["a"], scene.watchdog.requests = "well", []
    await scene.mesh.advance(HOUR)
    assert (scene.watchdog.asked, await scene.states()) == (1, ["open", "escalated", "resolved"])


async def test_a_notice_that_comes_twice_or_late_changes_nothing(scene):
    await scene.start()
    await scene.detect()
    (request,) = scene.watchdog.requests
    notice = queued("recovery", NOTICES, Notice(agent_name="a", timer=request.timer, due=scene.now))
    for status in ("unwell", "unwell", "well", "well"):
        scene.watchdog.status["a"] = status
        await scene.mesh.bus.send([notice, notice])
        await scene.mesh.advance(1)
    assert (await scene.states(), await scene.actions()) == (["open", "mitigating", "resolved"], ["refine"])
    await scene.mesh.advance(HOUR)
    assert await scene.mesh.next_timer() is None


async def test_a_watchdog_that_is_away_for_the_daily_check_makes_no_incident_idle(scene):
    await scene.start()
    await scene.detect("signal_lost")
    scene.watchdog.down = True
    await scene.mesh.advance(DAY + HOUR)
    assert await scene.states() == ["open", "escalated"]
    await scene.mesh.advance(DAY)
    assert (await scene.states())[-1] == "resolved"


async def test_an_agent_with_an_incident_is_not_forgotten_to_make_room(scene):
    await scene.start(common={"limits": {"agents": 2}, "retention": {"one_off_agents": 0.001}})
    await scene.send(scene.detection("signal_lost"), scene.detection("critique", "junk", output_id="o"))
    (worker,) = scene.host.workers
    await forget_one_offs(worker)
    assert await worker.store.agents() == [FLEET, "a"]


async def test_the_first_members_learn_of_their_fleet_incident_at_once(scene):
    await scene.start(fleet_agents=2)
    for name in "ab":
        await scene.detect(agent=name, model="big")
    await scene.mesh.advance(0)
    assert (await scene.incidents(agent_name="a"))[0].fleet_incident_id


async def test_the_watchdog_gives_notice_of_a_return_and_of_a_runs_end(mesh):
    async def send(event_type, *each):
        common = {"type": event_type, "agent_name": "a", "timestamp": mesh.clock.now()}
        await mesh.publish(*(common | fields for fields in each))
        await mesh.advance(3)
        return [event["kind"] for event in await mesh.events("incident") if event["state"] == "resolved"]

    mesh.use_virtual_clock(1_700_000_000)
    await mesh.start("watchdog", "recovery", recovery={"wait": DAY})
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
    host = await mesh.start("watchdog", "recovery")
    settings = mesh.settings(recovery={"close_idle_after": HOUR})
    for worker in host.workers:
        worker.reload(settings, getattr(settings, worker.name))
    await send(*[0.9] * 40, *[0.4] * 10)
    await send(*[0.4] * 40)
    assert [event["state"] for event in await mesh.events("incident")].count("open") == 2
