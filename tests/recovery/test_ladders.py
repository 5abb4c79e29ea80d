from datetime import datetime

from metamesh.questions.recovery import ACTIONS, PAUSE, STANDING, TROUBLED_AGENTS


def life(action):
    return (
        datetime.fromisoformat(action["expires_at"]) - datetime.fromisoformat(action["timestamp"])
    ).seconds


async def test_a_ladder_ends_at_a_person_across_restarts_though_the_agent_never_answers(scene):
    await scene.start(fallback_model="mini")
    detection = scene.detection(evidence={"mean": 0.5})
    await scene.send(detection, detection)
    (switch,) = await scene.mesh.events("action")
    assert (switch["params"]["model"], switch["detection_id"], switch["cause_id"]) == ("mini", "d0", "c0")
    await scene.mesh.advance(299)
    assert await scene.actions() == ["switch_model"]
    for _ in range(2):
        await scene.restart(fallback_model="mini")
        await scene.mesh.advance(300)
    assert await scene.actions() == ["switch_model", "refine", "escalate"]
    assert await scene.states() == ["open", "mitigating", "escalated"]
    assert "No earlier action was reported as applied" in (await scene.mesh.events("action"))[-1]["reason"]
    assert (await scene.incidents())[0].timeline[0].detail["evidence"] == {"mean": 0.5}
    assert (await scene.mesh.ask(TROUBLED_AGENTS)).items == ["a"]
    standing = (await scene.mesh.ask(STANDING, agent_name="a")).items
    assert [action.action for action in standing] == ["switch_model", "escalate"]

    scene.watchdog.status["a"] = "well"
    await scene.mesh.advance(60)
    assert (await scene.states())[-1] == "resolved"
    assert (await scene.mesh.ask(TROUBLED_AGENTS)).items == []


async def test_a_declined_action_is_not_waited_out_and_a_run_that_ends_resolves(scene):
    await scene.start(common={"store_text": False}, wait="1h")
    await scene.detect("loop", run_id="r", evidence={"tried": ["search(cats)", "search(cat)"]})
    (action,) = await scene.mesh.events("action")
    assert action["run_id"] == "r"
    assert "search(cats); search(cat)" in action["params"]["feedback"]
    assert (await scene.mesh.ask(STANDING, agent_name="a")).items == []
    await scene.report("declined", detail="the user's words")
    await scene.mesh.advance(60)
    assert await scene.actions() == ["change_strategy", "redecompose"]
    assert "change_strategy declined\n" in await scene.trail()
    scene.watchdog.status["a"] = "ended"
    await scene.mesh.advance(60)
    assert (await scene.states())[-1] == "resolved"
    assert await scene.mesh.next_timer() is None


async def test_an_applied_action_is_given_longer_while_the_agent_is_quiet(scene):
    await scene.start(wait=60)
    scene.watchdog.quiet_since["a"] = scene.now
    await scene.detect()
    await scene.report()
    await scene.mesh.advance(300)
    assert await scene.actions() == ["refine"]
    await scene.mesh.advance(120)
    assert await scene.actions() == ["refine", "escalate"]
    assert "Earlier actions did not help" in (await scene.mesh.events("action"))[-1]["reason"]


async def test_a_watchdog_that_is_away_pages_nobody_at_first_and_a_person_in_the_end(scene):
    await scene.start(wait=60)
    scene.watchdog.down = True
    await scene.detect()
    await scene.mesh.advance(300)
    assert await scene.actions() == ["refine"]
    await scene.mesh.advance(120)
    assert "no answer from the watchdog" in await scene.trail()
    assert (await scene.states())[-1] == "escalated"


async def test_a_relapse_waits_for_the_cooldown_of_its_own_kind_and_run(scene):
    await scene.start(cooldown=200, wait="1h")
    await scene.detect("loop", run_id="r")
    scene.watchdog.status["a"] = "well"
    await scene.mesh.advance(60)
    scene.watchdog.status["a"] = "unwell"
    await scene.send(scene.detection("loop", run_id="r"), scene.detection("loop", run_id="other"))
    assert [a["run_id"] for a in await scene.mesh.events("action")] == ["r", "other"]
    await scene.mesh.advance(200)
    assert [a["run_id"] for a in await scene.mesh.events("action")] == ["r", "other", "r"]


async def test_each_episode_of_one_batch_gets_its_action_unless_it_is_within_the_cooldown(scene):
    await scene.start()
    times = [scene.now - ago for ago in (7200, 3600, 3500)]
    well = {
        "type": "internal.health",
        "agent_name": "a",
        "about": {"kind": "confidence_regression"},
        "status": "well",
    }
    await scene.send(
        *(each for at in times for each in (scene.detection(timestamp=at), well | {"timestamp": at + 50}))
    )
    actions = await scene.mesh.events("action")
    assert [(a["detection_id"], datetime.fromisoformat(a["timestamp"]).timestamp()) for a in actions] == [
        ("d0", times[0]),
        ("d1", times[1]),
    ]
    assert await scene.states() == ["open", "mitigating", "resolved"] * 2 + ["open", "resolved"]


async def test_a_client_that_was_away_can_ask_for_the_actions_on_its_work(scene):
    async def missed():
        page = await scene.mesh.ask(STANDING, agent_name="a", with_runs=True)
        return [action.run_id or action.output_id for action in page.items]

    await scene.start(wait="1h", rules=[{"kind": "stall", "mode": "shadow"}])
    await scene.detect("critique", output_id="expired")
    await scene.mesh.advance(301)
    for fields in ({"kind": "loop", "run_id": "r"}, {}, {"kind": "critique", "output_id": "o"}):
        await scene.detect(**fields)
        await scene.mesh.advance(1)
    await scene.detect("stall", run_id="shadow")
    assert await missed() == ["r", None, "o"]
    await scene.mesh.ask(PAUSE)
    assert await missed() == [None]


async def test_a_backlog_triggers_no_stale_action_but_an_agent_that_is_still_unwell_gets_one(scene):
    await scene.start(wait="1h", close_idle_after=600)
    # As live: an event is handled now, whenever it happened.
    scene.mesh.clock.at = lambda _: scene.now
    then = scene.now - 3600
    scene.watchdog.status["recovered"] = "well"
    scene.watchdog.quiet_since["gone"] = then
    await scene.send(
        scene.detection("low_confidence", output_id="o", timestamp=then),
        *(scene.detection(agent=name, timestamp=then) for name in ("recovered", "gone", "unwell")),
    )
    assert await scene.actions() == []
    await scene.mesh.advance(800)
    assert [action["agent_name"] for action in await scene.mesh.events("action")] == ["unwell"]
    assert await scene.states("recovered") == await scene.states("gone") == ["open", "resolved"]


async def test_a_single_output_is_acted_on_and_opens_no_incident(scene):
    await scene.start(rules=[{"agent": "ignored", "kind": "low_confidence", "ladder": []}])
    await scene.send(
        scene.detection("low_confidence", output_id="1", evidence={"uncertainty_targets": ["the date"]}),
        scene.detection("low_confidence", output_id="cooling"),
        scene.detection("low_confidence", output_id="2", run_id="r"),
        scene.detection("capability_boundary", cause_id="3"),
        scene.detection("critique", output_id="4", evidence={"issues": [{"summary": "SQL injection"}]}),
        scene.detection("low_confidence", "ignored", output_id="5"),
        scene.detection("low_confidence", "metamesh-heartbeat", output_id="6"),
    )
    actions = await scene.mesh.events("action")
    assert [a["output_id"] for a in actions] == ["1", "2", "3", "4"]
    assert await scene.actions() == ["refine", "refine", "escalate", "refine"]
    assert "the date" in actions[0]["params"]["feedback"]
    assert "SQL injection" in actions[3]["params"]["feedback"]
    assert await scene.mesh.events("incident") == []

    first = await scene.mesh.ask(ACTIONS, limit=3)
    rest = await scene.mesh.ask(ACTIONS, agent_name="a", cursor=first.next)
    assert sorted(a.output_id for a in first.items + rest.items) == ["1", "2", "3", "4"]
    assert rest.next is None


async def test_shadow_mode_shows_the_ladder_but_nothing_stands_and_nobody_is_paged(scene, pager):
    await scene.start(rules=[{"agent": "a", "mode": "shadow"}], wait=60, **pager.settings)
    await scene.detect()
    await scene.mesh.advance(120)
    actions = await scene.mesh.events("action")
    assert [(a["action"], a["mode"]) for a in actions] == [("refine", "shadow"), ("escalate", "shadow")]
    assert (await scene.mesh.ask(STANDING, agent_name="a")).items == []
    assert pager.pages == []

    await scene.restart(wait=60, **pager.settings)
    await scene.mesh.advance(150)
    assert [a["mode"] for a in await scene.mesh.events("action")][2:] == ["enforce"] * 2
    assert len(pager.pages) == 1
