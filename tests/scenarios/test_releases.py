"""Releases and verdicts through the real workers, on simulated agents."""

import asyncio
import json
import time
from random import Random

import pytest

from metamesh.questions import controls
from metamesh.questions.base import AskError
from metamesh.questions.watchdog import AGENT, AGENTS, COMPARE, GRADE, REVIEW, AcceptRequest, CompareRequest
from metamesh.runtime.settings import DAY
from metamesh_services.cli import compare
from tests.scenarios import fleets
from tests.scenarios.playing import WORKERS, play

GRADES = {}
JUDGE = {"function": f"{__name__}:judge"}


def judge(output):
    return GRADES[output.id]


class Shop:
    """One agent whose answers are right with a given chance. `signed` ones are written differently."""

    def __init__(self, mesh):
        self.mesh, self.random, self.now, self.played = mesh, Random(1), time.time() - 20 * DAY, None
        self.agent = fleets.Agent(self.random, fleets.SHOP)
        mesh.use_virtual_clock(self.now)

    async def start(self, **settings):
        self.host = await self.mesh.start(*WORKERS, recovery={"fallback_model": "spare"}, **settings)
        return self

    async def send(self, events):
        stamped = [each | {"timestamp": self.now + n} for n, each in enumerate(events, 1)]
        self.now += len(events)
        self.played = await play(self.host, stamped, played=self.played)
        return self.played

    async def answer(self, count, right=0.9, signed=False, **fields):
        outputs = self.agent.outputs(count, **fields)
        for each in outputs:
            GRADES[each["id"]] = is_right = self.random.random() < right
            each["output"] += f"\n\n{fleets.SHOP['sign_off']}" * signed
            each["task"] += " ." * (not is_right)
        return await self.send(outputs)

    async def row(self):
        return (await self.mesh.ask(AGENTS, agent_name="bad")).agents[0]

    async def compare(self, **request):
        return await self.mesh.ask(COMPARE, agent_name="bad", **request)


@pytest.fixture
def shop(mesh):
    return Shop(mesh)


async def scenario(shop, name):
    await shop.start()
    return await shop.send(fleets.events(name))


async def test_a_silent_swap_is_found_worse_and_gets_its_ladder(shop):
    await (await shop.start(judge=JUDGE)).answer(300)
    played = await shop.answer(150, right=0.4, signed=True)
    (verdict,), (incident_id,) = played.of("verdict"), played.incidents
    assert (verdict["verdict"], verdict["incident_id"]) == ("worse", incident_id)
    assert verdict["interval"][0] < -0.5 < verdict["interval"][1] < 0
    assert verdict["judged"] < 100
    (regression,) = played.regressions("score:judge")
    assert [each["signals"]["score"] for each in regression["evidence"]["examples"]] == [0, 0, 0, 1, 1]
    assert (len(played.switches), (await shop.row()).state) == (1, "regressed")


async def test_a_harmless_change_closes_its_question_and_becomes_the_baseline(shop):
    await (await shop.start(judge=JUDGE)).answer(300, right=0.7)
    played = await shop.answer(300, right=1.0, signed=True)
    assert [each["verdict"] for each in played.of("verdict")] == ["better"]
    assert (list(played.incidents.values()), played.of("action")) == (["resolved"], [])
    assert "is better" in played.of("incident")[-1]["summary"]
    assert (await shop.row()).state == "healthy"


async def test_with_no_judge_a_change_is_unverified_until_its_time_is_over(shop):
    await (await shop.start()).answer(300)
    played = await shop.answer(400, signed=True)
    row = await shop.row()
    assert (row.state, row.question.is_unverified, played.pages) == ("shifted", True, [])
    assert "No judge" in row.question.settled_by
    assert list(played.incidents.values()) == ["open"]
    await shop.mesh.advance(7 * DAY)
    assert [each["verdict"] for each in played.of("verdict")] == ["unknown"]
    assert (await shop.row()).state == "healthy"


async def test_a_worse_release_pages_for_a_rollback_and_the_next_is_held_to_the_last_good_one(shop):
    await (await shop.start(judge=JUDGE)).answer(300)
    played = await shop.answer(100, right=0.3, signed=True, agent_version="v2")
    assert (played.switches, len(played.pages)) == ([], 1)
    assert played.regressions()[0]["summary"].endswith(
        "It came with version 'v2'. Roll back to version 'v1'."
    )
    assert ((found := await shop.compare()).verdict, found.is_final) == ("worse", True)
    await shop.answer(100, right=0.3, signed=True, agent_version="v3")
    await shop.answer(200, right=1.0, agent_version="v4")
    releases = (await shop.mesh.ask(AGENT, agent_name="bad")).releases
    assert [(each.against, each.verdict == "worse") for each in releases] == [
        ("v1", False),
        *[("v1", True)] * 2,
    ]
    assert (list(played.incidents.values()), (await shop.row()).state) == (["resolved"], "healthy")


async def test_a_rollback_is_checked_and_ends_the_incident(shop):
    await (await shop.start(judge=JUDGE)).answer(300, right=1.0)
    await shop.answer(100, right=0.3, agent_version="v2")
    played = await shop.answer(200, right=1.0)
    assert [(each["cause"], each["verdict"]) for each in played.of("verdict")] == [
        ("release", "worse"),
        ("rollback", "no_worse"),
    ]
    assert list(played.incidents.values()) == ["resolved"]


async def test_a_fallback_is_judged_and_its_outputs_never_count_for_the_version(shop):
    await (await shop.start(judge=JUDGE)).answer(300)
    played = await shop.answer(100, right=0.3, signed=True)
    result = {"type": "action_result", "agent_name": "bad", "action_id": played.switches[0]["id"]}
    await shop.send([result | {"status": "applied"}])
    await shop.answer(100, right=0.05, model="spare", agent_version="v2")
    assert [each["cause"] for each in played.of("verdict")][1:] == ["switch"]
    assert (played.switches[-1]["params"], len(played.pages)) == ({"model": None}, 1)
    assert {each.candidate.count for each in (await shop.compare()).signals} == {0}


async def test_compare_does_not_pass_a_release_that_differs_and_was_never_graded(shop):
    await (await shop.start()).answer(100)
    played = await shop.answer(100, signed=True, agent_version="v2")
    found = await shop.compare()
    assert (found.verdict, found.is_final, played.incidents) == ("unverified", False, {})
    assert (len(found.changes), "quality" in found.unmeasured[0]) == (1, True)
    done = await shop.mesh.command("compare", "bad")
    assert (done.returncode, "Not measured: the quality" in done.stdout) == (3, True)


async def test_compare_can_wait_for_a_release_that_has_yet_to_start(shop, monkeypatch):
    monkeypatch.setattr(compare, "ASK_EVERY", 0.05)
    await (await shop.start(judge=JUDGE)).answer(100)
    request = CompareRequest(agent_name="bad", candidate="v2")
    waiting = asyncio.create_task(compare.compare(shop.mesh.settings(), request, 100, as_json=True))
    await shop.answer(100, right=0.2, agent_version="v2")
    assert await waiting == 1


async def _review(shop, count):
    """People can tell a wrong answer by its task."""
    seen = []
    while len(seen) < count:
        for item in (await shop.mesh.ask(REVIEW, agent_name="bad")).items:
            await shop.mesh.ask(GRADE, agent_name="bad", item_id=item.id, score=float(item.task[-2:] != " ."))
            seen.append(fleets.SHOP["sign_off"] in item.output)
        await shop.host.settle()
    return seen


async def test_people_alone_can_give_a_verdict_from_a_balanced_and_shuffled_queue(shop):
    await (await shop.start()).answer(200)
    with pytest.raises(AskError, match="no question"):
        await shop.mesh.ask(REVIEW, agent_name="bad")
    played = await shop.answer(100, right=0.2, signed=True, agent_version="v2")
    sides = await _review(shop, 60)
    assert 25 <= sum(sides) <= 35
    assert sides not in ([True, False] * 30, [False, True] * 30, sorted(sides))
    assert [(each["verdict"], each["signal"]) for each in played.of("verdict")] == [("worse", "score:review")]
    assert len(played.pages) == 1


async def test_people_overturn_a_judge_that_sees_nothing_wrong(shop, monkeypatch):
    monkeypatch.setitem(globals(), "judge", lambda output: 0.9)
    await (await shop.start(judge=JUDGE)).answer(200)
    played = await shop.answer(150, right=0.2, signed=True, agent_version="v2")
    await _review(shop, 60)
    assert [each["verdict"] for each in played.of("verdict")] == ["no_worse", "worse"]
    assert (await shop.row()).question.agreement.share < 0.7
    assert len(played.pages) == 1


async def test_a_new_json_shape_is_learned_at_once_and_broken_json_is_still_seen(shop):
    played = await scenario(shop, "new_schema")
    (regression,) = played.regressions()
    assert (regression["signal"], regression["release"]) == ("malformed", None)
    assert 200 <= int(regression["cause_id"].partition("#")[2]) < 215
    assert len(played.incidents) == 1
    (release,) = (await shop.mesh.ask(AGENT, agent_name="bad")).releases
    assert "JSON answers have gained 'total_amount' and lost 'total'." in release.changes


async def test_a_release_that_drops_a_key_now_and_then_is_malformed(shop):
    await shop.start()
    whole, part = json.dumps({"a": 1, "b": 2}), json.dumps({"a": 1})
    await shop.send(shop.agent.outputs(100, output=whole))
    played = await shop.send(
        [shop.agent.output(output=each, agent_version="v2") for each in [part, whole] * 30]
    )
    assert [(each["signal"], each["release"]) for each in played.regressions()] == [("malformed", "v2")]


async def test_accepting_a_renamed_key_leaves_broken_json_and_refusals_abnormal(shop):
    await shop.start()
    await shop.send(
        shop.agent.outputs(100, output='{"total": 1}') + shop.agent.outputs(40, output='{"sum": 1}')
    )
    await controls.accept(shop.mesh.bus, AcceptRequest(agent_name="bad"))
    await shop.host.settle()
    await shop.send(shop.agent.outputs(10, output=fleets.SHOP["refusal"]))
    await shop.send(shop.agent.outputs(200, output='{"sum": 1}'))
    played = await shop.send(shop.agent.outputs(20, output='{sum": 1}'))
    assert [each["signal"] for each in played.regressions()] == ["malformed", "refusal", "malformed"]


async def test_a_release_train_opens_no_incident_and_hides_no_outage(shop):
    played = await scenario(shop, "release_train")
    assert {each["agent_name"] for each in played.of("incident")} == {"bad"}
    assert len(played.of("detection", kind="behaviour_shift", release="v2")) == 5


async def test_a_release_that_breaks_one_topic_is_named_and_switches_nothing(shop):
    played = await scenario(shop, "bad_topic_release")
    (regression,) = played.regressions()
    assert (regression["labels"], regression["release"]) == ({"topic": "sofa"}, "v2")
    assert (played.switches, len(played.pages)) == ([], 1)
    assert (await shop.compare()).verdict == "worse"


async def test_grades_of_a_retired_version_only_go_on_its_record(shop):
    played = await scenario(shop, "post_mortem")
    assert (played.of("detection"), played.of("action")) == ([], [])
    (accuracy,) = [
        each for each in (await shop.compare(baseline="v1", candidate="v2")).signals if each.unit == "score"
    ]
    assert (accuracy.candidate.count, accuracy.candidate.mean) == (10, 0)


async def test_an_outage_some_way_into_a_release_is_not_blamed_on_it(shop):
    await shop.start()
    played = await shop.send(
        shop.agent.outputs(300)
        + shop.agent.outputs(40, agent_version="v2")
        + shop.agent.outputs(20, agent_version="v2", output=fleets.SHOP["refusal"])
    )
    assert (played.regressions()[0]["release"], len(played.switches)) == (None, 1)


async def test_a_worse_agent_that_goes_on_working_is_not_closed_as_idle_for_want_of_grades(shop):
    await (await shop.start(judge=JUDGE | {"sample_rate": 0})).answer(300)
    await shop.answer(100, right=0.3, signed=True, agent_version="v2")
    for _ in range(4):
        shop.now += DAY / 2
        played = await shop.answer(5, right=0.3, signed=True, agent_version="v2")
    assert list(played.incidents.values()) == ["escalated"]


async def test_a_silent_question_leaves_the_last_verdict_open_to_review(shop):
    await (await shop.start(judge=JUDGE)).answer(300)
    await shop.answer(700, right=0.3, signed=True, agent_version="v2")
    queue = await shop.mesh.ask(REVIEW, agent_name="bad")
    assert (queue.question.verdict, queue.question.id) == (
        "worse",
        shop.played.of("verdict")[0]["question_id"],
    )
    assert queue.items


async def test_a_release_is_not_blamed_for_a_decline_that_was_under_way_before_it(shop):
    await (await shop.start(judge=JUDGE)).answer(300, right=0.95)
    await shop.answer(60, right=0.7, agent_version="v2")
    played = await shop.answer(300, right=0.6, agent_version="v3")
    assert [(each["agent_version"], each["verdict"]) for each in played.of("verdict")] == [("v3", "worse")]
    assert [each["release"] for each in played.regressions("score")] == [None]
