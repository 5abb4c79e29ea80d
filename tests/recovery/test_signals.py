"""Incidents about signals and shifts: one for each cause, and no page for a warning."""

import pytest

from metamesh.events.base import moment
from metamesh.questions import recovery

MINUTE = 60


def changed(scene, signal, kind="signal_regression", ago=20, **fields):
    evidence = {"since": moment(scene.now - ago).isoformat()}
    return scene.detection(kind, signal=signal, summary=f"{signal} changed.", evidence=evidence, **fields)


async def test_one_cause_is_one_incident_named_after_it_with_one_page(scene, pager):
    await scene.start(**pager.settings)
    for signal, kind in (
        ("answers", "behaviour_shift"),
        ("confidence", "confidence_shift"),
        ("refusal", None),
    ):
        await scene.send(changed(scene, signal, kind or "signal_regression"))
    await scene.send(changed(scene, "missing_confidence", "signal_lost"), changed(scene, "score:judge"))
    await scene.mesh.advance(2 * MINUTE)
    (incident,) = await scene.incidents()
    assert (incident.kind, incident.signal, incident.state) == ("signal_regression", "refusal", "escalated")
    assert sum(entry.what == "detection" for entry in incident.timeline) == 5
    assert (await scene.actions(), len(pager.pages)) == (["escalate"], 1)


@pytest.mark.parametrize(("release", "incidents"), [(None, 1), ("v9", 2)])
async def test_accuracy_joins_a_fall_in_a_score_of_long_ago_unless_a_release_brought_it(
    scene, release, incidents
):
    await scene.start()
    await scene.send(changed(scene, "score:judge"))
    await scene.mesh.advance(10 * MINUTE)
    await scene.send(changed(scene, "accuracy", "accuracy_regression", release=release))
    assert len(await scene.incidents()) == incidents


@pytest.mark.parametrize("status", ["unwell", "unknown"])
async def test_it_is_not_resolved_until_each_of_its_symptoms_is_well(scene, status):
    await scene.start(fallback_model="spare")
    await scene.send(changed(scene, "refusal"), changed(scene, "tool_error"))
    await scene.report()
    scene.watchdog.by_signal |= {"refusal": "well", "tool_error": status}
    await scene.mesh.ask(recovery.SILENCE, agent_name="a", seconds=0)
    await scene.mesh.advance(MINUTE)
    assert await scene.states() == ["open", "mitigating"]
    scene.watchdog.by_signal["tool_error"] = "well"
    await scene.mesh.advance(MINUTE)
    assert (await scene.states(), await scene.actions()) == (
        ["open", "mitigating", "resolved"],
        ["switch_model"] * 2,
    )


async def test_it_is_not_idle_while_a_symptom_that_is_unwell_has_events(scene):
    await scene.start(close_idle_after=60 * MINUTE)
    await scene.send(changed(scene, "refusal"), changed(scene, "tool_error"))
    scene.watchdog.quiet_since["refusal"] = scene.now
    await scene.mesh.advance(90 * MINUTE)
    assert await scene.states() == ["open", "escalated"]
    scene.watchdog.by_signal["tool_error"] = "well"
    await scene.mesh.advance(60 * MINUTE)
    assert "no event for" in await scene.trail()


async def test_it_is_idle_once_only_signals_that_are_well_have_events(scene):
    await scene.start(close_idle_after=60 * MINUTE)
    await scene.send(changed(scene, "refusal"), changed(scene, "tool_error"))
    scene.watchdog.by_signal["refusal"], scene.watchdog.quiet_since["tool_error"] = "well", scene.now
    await scene.mesh.advance(150 * MINUTE)
    assert "no event for" in await scene.trail()


async def test_later_trouble_and_trouble_in_another_segment_have_incidents_of_their_own(scene):
    await scene.start()
    await scene.send(
        changed(scene, "refusal", labels={"topic": "a"}), changed(scene, "empty", labels={"topic": "b"})
    )
    await scene.mesh.advance(10 * MINUTE)
    await scene.send(changed(scene, "malformed"))
    found = {incident.signal: incident.labels for incident in await scene.incidents()}
    assert found == {"refusal": {"topic": "a"}, "empty": {"topic": "b"}, "malformed": None}


async def test_a_warning_has_an_incident_and_a_change_of_traffic_has_none(scene, pager):
    await scene.start(fallback_model="spare", fleet_agents=2, **pager.settings)
    await scene.send(
        *(changed(scene, "latency", agent=agent, model="m") for agent in "abc"),
        changed(scene, "answers", "behaviour_shift", agent="d", model="n"),
        changed(scene, "answers", "traffic_shift", agent="e"),
    )
    await scene.mesh.advance(40 * MINUTE)
    assert sorted((each.agent_name, each.state) for each in await scene.incidents()) == [
        (a, "open") for a in "abcd"
    ]
    assert (await scene.actions(), pager.pages) == ([], [])


async def test_agents_on_one_model_that_shift_together_page_once_even_after_a_warning(scene, pager):
    await scene.start(**pager.settings)
    await scene.send(*(changed(scene, "tokens", agent=str(n), model="m") for n in range(6)))
    await scene.send(
        *(changed(scene, "answers", "behaviour_shift", agent=str(n), model="m") for n in range(6))
    )
    await scene.mesh.advance(2 * MINUTE)
    (fleet,) = [each for each in await scene.incidents() if each.agent_name is None]
    assert (fleet.kind, fleet.model, fleet.agent_count) == ("behaviour_shift", "m", 6)
    assert (await scene.actions(), len(pager.pages)) == ([], 1)


async def test_a_rule_can_give_a_shift_a_ladder_which_is_verified_on_the_fingerprint(scene):
    await scene.start(fallback_model="spare", rules=[{"kind": "behaviour_shift", "ladder": ["switch_model"]}])
    await scene.send(changed(scene, "answers", "behaviour_shift"))
    await scene.report()
    scene.watchdog.by_signal["answers"] = "well"
    await scene.mesh.advance(MINUTE)
    assert (await scene.actions(), (await scene.states())[-1]) == (["switch_model"] * 2, "resolved")


async def test_a_regression_while_a_shift_is_open_takes_its_incident_over_and_acts(scene):
    await scene.start(fallback_model="spare")
    await scene.send(changed(scene, "answers", "behaviour_shift"))
    await scene.mesh.advance(5 * MINUTE)
    await scene.send(changed(scene, "accuracy", "accuracy_regression"))
    (incident,) = await scene.incidents()
    assert (incident.kind, await scene.actions()) == ("accuracy_regression", ["switch_model"])
