import json
from datetime import UTC, datetime

from metamesh.questions.base import FORGET
from metamesh.questions.recovery import INCIDENTS, RESOLVE
from metamesh.runtime.errors import UnavailableError
from metamesh.runtime.scrape import scrape
from metamesh_services.recovery.records import Group


def busiest_minute(actions):
    times = [datetime.fromisoformat(action["timestamp"]).timestamp() for action in actions]
    return max(sum(start <= time <= start + 60 for time in times) for start in times)


async def test_200_agents_on_one_model_give_one_page_and_no_more_actions_than_the_cap(scene, pager):
    settings = {"fallback_model": "mini", "actions_per_minute": 80, "wait": 100, "check_every": 61}
    for _ in range(2):
        await scene.start(**settings, **pager.settings)
    await scene.send(*(scene.detection(agent=f"a{n}", model="big") for n in range(200)))
    assert len(await scene.actions()) == 80
    await scene.mesh.advance(400)
    await scene.detect(agent="straggler", model="big")
    await scene.mesh.advance(130)

    actions = await scene.mesh.events("action")
    assert busiest_minute(actions) == 80
    assert len({action["agent_name"] for action in actions if action["action"] == "switch_model"}) == 201
    assert [e["agent_name"] for e in await scene.mesh.events("incident") if e["state"] == "escalated"] == [
        None
    ]
    (page,) = pager.pages
    (fleet,) = await scene.incidents(incident_id=page["incident_id"])
    assert (fleet.model, fleet.agent_count, fleet.agents[-1]) == ("big", 201, "straggler")
    metrics = (await scrape(scene.host)).decode()
    assert 'metamesh_fleet_incident_agents{model="big"} 201' in metrics
    assert 'metamesh_agent_in_fleet_incident{agent_name="straggler",model="big"} 1' in metrics

    seen, cursor = [], None
    while cursor or not seen:
        listed = await scene.mesh.ask(INCIDENTS, cursor=cursor)
        seen, cursor = seen + [incident.incident_id for incident in listed.items], listed.next
    assert len(set(seen)) == len(seen) == 202


async def test_the_first_agents_of_a_wave_do_not_page_and_the_fleet_incident_ends_after_the_last(
    scene, pager
):
    await scene.start(fleet_agents=3, fleet_window=100, **pager.settings)
    await scene.detect("confidence_shift", "alone", model="other")
    for name in "abc":
        await scene.detect("confidence_shift", name, model="big")
        await scene.mesh.advance(5)
    scene.watchdog.status.update(a="well", b="well")
    await scene.mesh.advance(150)
    assert [page["agent_name"] for page in pager.pages] == [None, "alone"]
    assert await scene.states(None) == ["open", "escalated"]
    await scene.mesh.ask(FORGET["recovery"], agent_name="c")
    await scene.mesh.advance(1)
    assert await scene.states(None) == ["open", "escalated", "resolved"]
    assert (await scene.incidents(incident_id=pager.pages[0]["incident_id"]))[0].agents == ["a", "b"]


async def test_failures_far_apart_and_runs_that_recover_make_no_fleet_incident(scene):
    await scene.start(fleet_agents=2, fleet_window=50, wait="1h")
    await scene.send(*(scene.detection("loop", name, run_id="r", model="big") for name in "abc"))
    for name in "ab":
        await scene.detect(agent=name, model="big")
        await scene.mesh.advance(60)
    assert await scene.states(None) == []


async def test_resolving_a_fleet_incident_resolves_its_members(scene):
    await scene.start(fleet_agents=2)
    await scene.send(*(scene.detection(agent=name, model="big") for name in "abc"))
    (fleet,) = [incident for incident in await scene.incidents() if incident.agent_name is None]
    assert "and 3 others" in (await scene.mesh.ask(RESOLVE, incident_id=fleet.incident_id)).message
    await scene.mesh.advance(700)
    assert await scene.incidents(unresolved=True) == []


async def test_single_outputs_leave_room_for_incidents_and_get_their_turn_later(scene):
    await scene.start(actions_per_minute=4, wait="1h", check_every=10)
    await scene.send(*(scene.detection("critique", output_id=str(n)) for n in range(4)))
    await scene.send(scene.detection(agent="b"), scene.detection(agent="c"))
    assert [a["agent_name"] for a in await scene.mesh.events("action")] in (list("aabc"), list("aacb"))
    await scene.mesh.advance(90)
    actions = await scene.mesh.events("action")
    assert [a["output_id"] for a in actions if a["output_id"]] == list("0123")
    assert busiest_minute(actions) == 4


async def test_the_smallest_cap_still_lets_an_output_have_its_action(scene):
    await scene.start(actions_per_minute=1)
    await scene.send(*(scene.detection("critique", output_id=name) for name in "op"))
    assert await scene.actions() == ["refine"]


async def test_a_step_that_is_decided_twice_takes_its_room_and_its_place_in_the_fleet_once(
    scene, monkeypatch
):
    await scene.start(actions_per_minute=2, fleet_agents=2)
    cache, lost = scene.host.workers[0].cache, []
    checkpoint = cache.checkpoint

    async def fail_once(*args):
        if not lost and cache.held(["a"]):
            lost.append(True)
            raise UnavailableError("Redis: away")
        await checkpoint(*args)

    monkeypatch.setattr(cache, "checkpoint", fail_once)
    await scene.detect(agent="a")
    assert (len(lost), await scene.states(None)) == (1, [])
    await scene.detect(agent="b")
    assert await scene.actions() == ["refine", "refine"]


async def test_a_fleet_incident_hides_no_trouble_of_another_signal_or_another_time(scene, pager):
    await scene.start(fleet_agents=2, fleet_window=20, **pager.settings)
    await scene.send(*(scene.detection("signal_lost", name, model="big") for name in "ab"))
    await scene.detect("signal_regression", "other", model="big", signal="tool_error")
    scene.watchdog.status["a"] = "well"
    await scene.mesh.advance(150)
    await scene.send(*(scene.detection("signal_lost", name, model="big") for name in "acd"))
    await scene.mesh.advance(60)
    assert [page["agent_name"] or page["agents"] for page in pager.pages] == [
        ["a", "b"],
        "other",
        ["a", "c", "d"],
    ]


async def outage(scene, agent, began):
    """A quiet agent shows it late."""
    evidence = {"since": datetime.fromtimestamp(began, UTC).isoformat(), "recent_count": 5}
    await scene.detect("signal_regression", agent, model="big", signal="run_failure", evidence=evidence)


async def test_quiet_agents_that_show_one_outage_an_hour_apart_page_once(scene, pager):
    await scene.start(**pager.settings)
    began = scene.now - 1800
    for number, name in enumerate("abcdef"):
        await outage(scene, name, began + 200 * number)
        await scene.mesh.advance(900)
    (fleet,) = [each for each in await scene.incidents() if each.agent_name is None]
    assert ([page["agent_name"] for page in pager.pages], fleet.agent_count, fleet.signal) == (
        ["a"],
        6,
        "run_failure",
    )

    scene.watchdog.status["a"] = "well"
    await scene.mesh.advance(200)
    assert [page["agent_name"] for page in pager.pages] == ["a", None]


async def test_a_quiet_agent_whose_failures_came_late_and_close_together_joins_the_outage(scene, pager):
    await scene.start(**pager.settings)
    for name in "abc":
        await outage(scene, name, scene.now - 60)
    await scene.mesh.advance(3000)
    pages = len(pager.pages)
    await outage(scene, "d", scene.now - 1300)
    await scene.mesh.advance(200)
    (fleet,) = [each for each in await scene.incidents() if each.agent_name is None]
    assert (fleet.agent_count, len(pager.pages)) == (4, pages)


async def test_agents_that_are_switched_again_do_not_page_again(scene, pager):
    await scene.start(
        fleet_agents=2, fleet_window=10, fallback_model="mini", retry_primary_after=200, **pager.settings
    )
    await scene.send(*(scene.detection(agent=name, model="big") for name in "ab"))
    for action in await scene.mesh.events("action"):
        await scene.report(action=action)
        await scene.compare("open", action["agent_name"], has_control=False)
    await scene.mesh.advance(300)
    assert (await scene.actions(), len(pager.pages)) == (["switch_model"] * 4, 1)
    assert await scene.states(None) == ["open", "escalated"]


async def test_an_outage_is_over_for_a_quiet_agent_once_most_others_have_recovered(scene):
    await scene.start(fleet_agents=3)
    for name in "abcde":
        await outage(scene, name, scene.now - 60)
    scene.watchdog.quiet_since["d"] = scene.now
    await scene.mesh.advance(3600)
    scene.watchdog.status.update(a="well", b="well", c="well")
    await scene.mesh.advance(200)
    assert [each.agent_name for each in await scene.incidents(unresolved=True) if each.agent_name] == ["e"]
    assert "most other agents with this trouble have recovered" in await scene.trail("d")


def test_a_group_of_format_2_keeps_its_fleet_incident_and_its_members():
    member = {"agent_name": "a", "kind": "signal_lost", "joined_at": 5.0, "active": True}
    stored = {"members": {"i": member}, "fleet_id": "f", "agents": ["a", "b"], "last_joined_at": 7.0}
    group = Group.model_validate_json(json.dumps(stored))
    assert (group.members["i"].fleet_id, group.outages["f"].agents) == ("f", {"a", "b"})
    assert Group.model_validate_json(group.model_dump_json()) == group
