"""A switch's share, lease and end, and the modes in which a person stays in charge."""

import pytest

from metamesh.questions.base import FORGET, AskError
from metamesh.questions.recovery import APPROVE, PAUSE, RESUME, STANDING
from tests.recovery.services import ROUTING_KEY, PagerDuty
from tests.recovery.test_ladders import life


async def switched(scene, pager=None, **settings):
    await scene.start(fallback_model="mini", **(pager.settings if pager else {}), **settings)
    await scene.detect(model="big")
    await scene.report()


async def test_the_share_follows_the_evidence_and_the_switch_ends_with_the_primarys_return(scene):
    await switched(scene)
    for status in ("leaning", "better", "recovering", "better", "primary_back"):
        await scene.compare(status)
    assert await scene.shares() == [0.5, 0.8, 0.95, 0.5, 0.95, 0]
    assert await scene.states() == ["open", "mitigating"]
    scene.watchdog.status["a"] = "well"
    await scene.mesh.advance(100)
    assert (await scene.states())[2:] == ["resolved"]
    await scene.mesh.advance(4000)
    assert await scene.mesh.next_timer() is None


@pytest.mark.parametrize(("failing", "shares"), [(1.0, [0.95, 0.5]), (0.3, [0.5, 0.8, 0.5])])
async def test_a_primary_that_fails_outright_loses_nearly_all_at_once(scene, failing, shares):
    await scene.start(fallback_model="mini")
    await scene.detect("signal_regression", signal="empty", evidence={"recent_mean": failing})
    await scene.report()
    for status in ("leaning", "recovering"):
        await scene.compare(status)
    assert await scene.shares() == shares


async def test_the_owner_is_told_of_a_fallback_and_paged_when_it_is_withdrawn(scene, pager):
    await switched(scene, pager)
    await scene.mesh.advance(3600)
    assert [page["type"] for page in pager.pages] == ["incident.mitigating"]
    assert "mini has 50% of its traffic. Its quality is unverified" in pager.pages[0]["text"]
    await scene.compare("no_better")
    await scene.mesh.advance(60)
    assert (pager.pages[1]["type"], (await scene.shares())[-1]) == ("incident.escalated", 0)
    assert "The switch to mini was withdrawn. It is so." in pager.pages[1]["text"]

    await scene.detect("accuracy_regression", model="big")
    assert ((await scene.actions())[-1], (await scene.shares())[-1]) == ("escalate", 0)


async def test_a_lease_is_renewed_for_longer_each_time_and_never_lapses(scene):
    await switched(scene, retry_primary_after=200, retry_primary_max=500, wait=10)
    for _ in range(10):
        await scene.mesh.advance(90)
        assert (await scene.mesh.ask(STANDING, agent_name="a")).items
    assert [life(action) for action in await scene.mesh.events("action")] == [200, 400, 500, 500]
    assert await scene.states() == ["open", "mitigating"]


async def test_a_client_that_ignores_the_share_tries_its_primary_when_the_lease_runs_out(scene):
    await switched(scene, retry_primary_after=200)
    await scene.compare("open", has_control=False)
    scene.watchdog.status["a"] = "unknown"
    await scene.mesh.advance(250)
    assert (await scene.mesh.ask(STANDING, agent_name="a")).items == []
    await scene.detect(model="big")
    assert [life(action) for action in await scene.mesh.events("action")] == [200, 400]


async def test_a_second_regression_shares_the_switch_and_one_of_the_fallbacks_opens_nothing(scene):
    await switched(scene)
    await scene.detect("accuracy_regression", model="big")
    await scene.detect("signal_regression", model="mini", signal="empty", evidence={"on_fallback": True})
    assert (await scene.actions(), len(await scene.incidents())) == (["switch_model"], 2)


async def test_the_kill_switch_holds_back_a_change_of_share_but_not_the_page(scene, pager):
    await switched(scene, pager, page_delay=1)
    await scene.mesh.ask(PAUSE)
    await scene.compare("no_better")
    await scene.mesh.advance(10)
    assert (await scene.shares(), pager.pages[-1]["type"]) == ([0.5], "incident.escalated")
    await scene.mesh.ask(RESUME)
    await scene.mesh.advance(1)
    assert await scene.shares() == [0.5, 0]


async def test_advise_pages_at_once_and_never_acts(scene, pager):
    await scene.start(mode="advise", fallback_model="mini", **pager.settings)
    await scene.send(scene.detection(), scene.detection("critique", output_id="o"))
    await scene.mesh.advance(60)
    assert {action["mode"] for action in await scene.mesh.events("action")} == {"shadow"}
    assert "would be switch_model to mini, but the mode is advise" in pager.pages[0]["text"]


@pytest.mark.parametrize(("decline", "actions"), [(False, ["switch_model"]), (True, ["escalate"])])
async def test_approve_holds_a_switch_until_a_person_answers(scene, pager, decline, actions):
    await scene.start(mode="approve", fallback_model="mini", **pager.settings)
    await scene.detect()
    await scene.mesh.advance(3600)
    (page,) = pager.pages
    assert (await scene.actions(), page["awaits_approval"]) == ([], True)
    assert f"metamesh approve {page['incident_id']}" in page["text"]
    await scene.mesh.ask(APPROVE, incident_id=page["incident_id"], decline=decline)
    await scene.mesh.advance(60)
    assert (await scene.actions(), len(pager.pages)) == (actions, 1)
    with pytest.raises(AskError, match="awaits approval"):
        await scene.mesh.ask(APPROVE, incident_id=page["incident_id"])


async def test_one_approval_serves_a_whole_fleet(scene, pager):
    await scene.start(mode="approve", fallback_model="mini", fleet_agents=2, **pager.settings)
    await scene.send(*(scene.detection(agent=name, model="big") for name in "abc"))
    await scene.mesh.advance(60)
    (page,) = pager.pages
    assert "3 agents" in (await scene.mesh.ask(APPROVE, incident_id=page["incident_id"])).message
    await scene.mesh.settle()
    assert await scene.actions() == ["switch_model"] * 3


@pytest.mark.parametrize(("listens", "first"), [(False, "escalate"), (True, "switch_model")])
async def test_an_agent_that_is_only_traced_skips_what_it_cannot_follow(scene, listens, first):
    await scene.start(fallback_model="mini")
    if listens:
        await scene.mesh.ask(STANDING, agent_name="a")
    await scene.detect(evidence={"traced": True})
    assert await scene.actions() == [first]


@pytest.mark.parametrize(("status", "pages"), [("unwell", 1), ("well", 0)])
async def test_pushback_pages_only_if_it_lasts(scene, pager, status, pages):
    await scene.start(**pager.settings)
    await scene.detect("signal_regression", signal="pushback")
    await scene.mesh.advance(500)
    assert pager.pages == []
    scene.watchdog.status["a"] = status
    await scene.mesh.advance(300)
    assert len(pager.pages) == pages


async def test_a_regression_with_no_incident_gets_one(scene):
    await scene.start()
    about = {"kind": "signal_regression", "signal": "refusal"}
    health = {"type": "internal.health", "agent_name": "a", "id": "h", "about": about, "status": "unwell"}
    await scene.send(health | {"reason": "refusal is 0.50 against 0.00", "evidence_at": scene.now})
    (incident,) = await scene.incidents()
    assert (incident.signal, incident.state) == ("refusal", "escalated")


@pytest.mark.parametrize("how", ["renamed", "forgotten"])
async def test_an_alert_is_closed_though_its_receiver_is_renamed_or_its_agent_forgotten(scene, pager, how):
    def settings(name):
        receiver = {"format": "pagerduty", "url": pager.url, "routing_key": ROUTING_KEY}
        return {"receivers": {name: receiver}, "rules": [{"receiver": name}]}

    pager.judge = service = PagerDuty()
    await scene.start(**settings("old"))
    await scene.detect("signal_lost")
    await scene.mesh.advance(60)
    assert len(service.alerts) == 1
    if how == "renamed":
        await scene.restart(**settings("new"))
        scene.watchdog.status["a"] = "well"
    else:
        scene.watchdog.down = True
        await scene.mesh.ask(FORGET["recovery"], agent_name="a")
    await scene.mesh.advance(100)
    assert (service.alerts, len(service.resolved), len(await scene.incidents())) == ({}, 1, how == "renamed")


async def test_a_change_of_mode_to_advise_ends_a_standing_switch(scene):
    await switched(scene)
    await scene.restart(fallback_model="mini", mode="advise")
    await scene.mesh.advance(10)
    assert (await scene.shares(), (await scene.states())[-1]) == ([0.5, 0], "escalated")
