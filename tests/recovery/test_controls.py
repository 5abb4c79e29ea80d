import pytest

from metamesh.questions.base import FORGET, AskError
from metamesh.questions.recovery import (
    ACCEPTED,
    ACTIONS,
    CONTROLS,
    END_SWITCH,
    INCIDENTS,
    PAUSE,
    RESOLVE,
    RESUME,
    SILENCE,
    STANDING,
    SWITCHES,
)
from metamesh.runtime.scrape import scrape
from metamesh.runtime.store import partition_of


async def test_the_kill_switch_stops_actions_but_not_pages_and_resume_acts_on_who_is_still_unwell(
    scene, pager
):
    await scene.start(**pager.settings)
    await scene.mesh.ask(PAUSE)
    await scene.restart(**pager.settings)
    await scene.send(
        scene.detection(agent="a"),
        scene.detection(agent="recovered"),
        scene.detection("signal_lost", "blind"),
        scene.detection("critique", output_id="o"),
    )
    await scene.mesh.advance(400)
    assert await scene.actions() == []
    assert [page["agent_name"] for page in pager.pages] == ["blind"]
    assert b"metamesh_actions_paused 1" in await scrape(scene.host)
    scene.watchdog.status["recovered"] = "well"
    await scene.mesh.ask(RESUME)
    await scene.mesh.advance(0)
    assert sorted(action["agent_name"] for action in await scene.mesh.events("action")) == ["a", "blind"]


async def test_a_silence_holds_back_actions_and_pages_until_it_ends_or_is_lifted(scene, pager):
    await scene.start(fleet_agents=2, wait="1h", **pager.settings)
    for name, seconds in (("a", 100), ("b", 3600), ("c", 3600)):
        await scene.mesh.ask(SILENCE, agent_name=name, seconds=seconds)
        await scene.detect("signal_lost", name, model="other" if name == "b" else "big")
    await scene.detect("critique", output_id="o")
    await scene.mesh.advance(99)
    assert (await scene.actions(), pager.pages) == ([], [])
    assert b'metamesh_agent_silenced{agent_name="a"} 1' in await scrape(scene.host)
    await scene.mesh.advance(1)
    await scene.mesh.ask(SILENCE, agent_name="b", seconds=0)
    await scene.mesh.advance(31)
    assert sorted(page["agent_name"] for page in pager.pages) == ["a", "b"]
    assert list((await scene.mesh.ask(CONTROLS)).silences) == ["c"]


async def test_the_cap_on_series_leaves_out_no_agent_with_an_incident(scene):
    await scene.start(common={"metric_agents": 1})
    for name in "abcd":
        await scene.mesh.ask(SILENCE, agent_name=name, seconds=60)
    await scene.send(*(scene.detection(agent=name) for name in "cd"))
    metrics = (await scrape(scene.host)).decode()
    assert [n for n in "abcd" if f'metamesh_agent_incident{{agent_name="{n}"' in metrics] == list("cd")
    assert [n for n in "abcd" if f'metamesh_agent_silenced{{agent_name="{n}"' in metrics] == list("acd")


async def test_past_the_most_series_escalated_incidents_come_first_and_the_rest_are_counted(
    scene, monkeypatch
):
    monkeypatch.setattr("metamesh_services.recovery.metrics.TROUBLED_WITH_SERIES", 1)
    await scene.start(
        common={"metric_agents": 1},
        rules=[{"agent": "b", "kind": "confidence_regression", "ladder": ["escalate"]}],
    )
    await scene.send(*(scene.detection(agent=name) for name in "abc"))
    metrics = (await scrape(scene.host)).decode()
    assert [n for n in "abc" if f'metamesh_agent_incident{{agent_name="{n}"' in metrics] == ["b"]
    assert 'metamesh_incidents_without_series{state="mitigating"} 2.0' in metrics


async def test_resolving_by_hand_stops_the_ladder_and_ends_the_switch(scene):
    await scene.start(fallback_model="mini")
    await scene.detect()
    await scene.report()
    (incident,) = await scene.incidents()
    assert "back to the primary" in (await scene.mesh.ask(RESOLVE, incident_id=incident.incident_id)).message
    assert "already resolved" in (await scene.mesh.ask(RESOLVE, incident_id=incident.incident_id)).message
    await scene.mesh.advance(700)
    assert [action["params"]["model"] for action in await scene.mesh.events("action")] == ["mini", None]
    assert [a.params for a in (await scene.mesh.ask(STANDING, agent_name="a")).items] == [{"model": None}]
    with pytest.raises(AskError, match="no incident 'nope'"):
        await scene.mesh.ask(RESOLVE, incident_id="nope")


async def switched_to(scene):
    return [action["params"]["model"] for action in await scene.mesh.events("action")]


async def test_a_fleet_can_be_resolved_and_left_on_its_fallback(scene):
    await scene.start(fallback_model="mini", fleet_agents=2)
    for name in "ab":
        await scene.detect(agent=name, model="big")
        await scene.report()
    await scene.detect(agent="alone", model="other")
    await scene.mesh.advance(60)
    fleet, alone = await scene.incidents(unresolved=True, order="urgent", without_members=True)
    members = await scene.mesh.ask(INCIDENTS, fleet_incident_id=fleet.incident_id)
    assert ([each.agent_name for each in members.items], members.unresolved) == (["a", "b"], 2)

    done = await scene.mesh.ask(RESOLVE, incident_id=fleet.incident_id, keep_switch=True)
    assert "Left 2 agents on the fallback" in done.message
    await scene.mesh.advance(60)
    assert [each.incident_id for each in await scene.incidents(unresolved=True)] == [alone.incident_id]
    assert len(await scene.incidents(resolved=True)) == 3
    assert await scene.shares() == [0.5, 0.5, 0.5, 1, 1]
    standing = (await scene.mesh.ask(SWITCHES)).items
    assert {each.agent_name: each.applied for each in standing} == {"a": True, "b": True, "alone": False}


async def test_ending_a_switch_tries_the_primary_even_while_paused(scene):
    await scene.start(fallback_model="mini")
    await scene.detect()
    await scene.report()
    await scene.mesh.advance(60)
    scene.watchdog.status["a"] = "unknown"
    await scene.mesh.ask(PAUSE)
    await scene.mesh.ask(END_SWITCH, agent_name="a")
    await scene.report()
    assert "back to the primary\nAn operator ended the switch." in await scene.trail()
    assert (await switched_to(scene), (await scene.mesh.ask(SWITCHES)).total) == (["mini", None], 0)
    with pytest.raises(AskError, match="no switch of model stands for 'a'"):
        await scene.mesh.ask(END_SWITCH, agent_name="a")
    scene.watchdog.status["a"] = "unwell"
    await scene.mesh.ask(RESUME)
    await scene.mesh.advance(120)
    assert await switched_to(scene) == ["mini", None, "mini"]


async def test_accepting_a_baseline_resolves_the_agents_incidents_but_not_its_stuck_runs(scene):
    await scene.start()
    await scene.send(scene.detection(), scene.detection("loop", run_id="r"), scene.detection(agent="b"))
    await scene.mesh.ask(ACCEPTED, agent_name="a")
    left = await scene.incidents(unresolved=True)
    assert sorted((i.agent_name, i.kind) for i in left) == [("a", "loop"), ("b", "confidence_regression")]


async def test_one_agent_cannot_report_on_anothers_action(scene):
    await scene.start()
    await scene.detect(agent="agent-1")
    await scene.report("failed", agent_name=next(same_shard("agent-1")))
    assert "failed" not in await scene.trail("agent-1")


def same_shard(name):
    return (other for n in range(1000) if partition_of(other := f"other-{n}") == partition_of(name))


async def test_forget_leaves_nothing_of_the_agent_in_redis(scene):
    await scene.start(fallback_model="mini")
    await scene.send(scene.detection(agent="gone"), scene.detection(agent="kept"))
    await scene.mesh.ask(SILENCE, agent_name="gone", seconds=60)
    await scene.mesh.ask(FORGET["recovery"], agent_name="gone")
    run = scene.mesh.database.run
    read = {b"string": ("GET",), b"hash": ("HGETALL",), b"zset": ("ZRANGE", 0, -1), b"set": ("SMEMBERS",)}
    (keys,) = await run([("KEYS", "*")])
    types = await run([("TYPE", key) for key in keys])
    values = await run([(read[kind][0], key, *read[kind][1:]) for key, kind in zip(keys, types, strict=True)])
    assert "gone" not in repr((keys, values))
    assert [action.agent_name for action in (await scene.mesh.ask(ACTIONS)).items] == ["kept"]


async def test_an_agent_keeps_only_its_latest_closed_incidents(scene):
    await scene.start()
    scene.watchdog.status["a"] = "ended"
    await scene.send(*(scene.detection("loop", run_id=str(n)) for n in range(70)))
    await scene.mesh.advance(60)
    assert len(await scene.incidents()) == len(await scene.incidents(agent_name="a")) == 50
    assert len((await scene.mesh.database.run([("KEYS", "*:incident:*")]))[0]) == 50
