"""The watchdog on real servers."""

import asyncio
import time

import httpx
import pytest

from metamesh.questions.base import FORGET, AskError
from metamesh.questions.watchdog import ACCEPT, AGENT, AGENTS
from tests.watchdog.watched import MODEST, STRONG, WEAK, draw, results

COLLAPSE = [0.9] * 30 + [0.5] * 5


def confidences(values, agent="a", **fields):
    return [{"type": "confidence", "agent_name": agent, "confidence": value, **fields} for value in values]


def switch(action_id, model="spare", mode="enforce"):
    action = {"action": "switch_model", "detection_id": "d", "reason": "", "params": {"model": model}}
    return {
        "type": "action",
        "agent_name": "a",
        "id": action_id,
        "mode": mode,
        "expires_at": time.time() + 600,
    } | action


def result(action_id, status="applied"):
    return {"type": "action_result", "agent_name": "a", "action_id": action_id, "status": status}


async def detections(mesh, *events):
    await mesh.publish(*events)
    await mesh.settle()
    return await mesh.events("detection")


async def status(mesh):
    """As the watchdog tells recovery when it is asked."""
    await mesh.publish(
        {"type": "internal.follow", "agent_name": "a", "about": {"kind": "confidence_regression"}}
    )
    await mesh.settle()
    return (await mesh.events("internal.health"))[-1]["status"]


async def test_three_replicas_count_each_value_once_and_report_one_regression(mesh):
    for _ in range(3):
        await mesh.start("scorer", "watchdog", delivery={"batch": 25})
    values = confidences(draw(STRONG, 600) + draw(WEAK, 400))
    events = [event | {"output_id": f"o{n}"} for n, event in enumerate(values) for _ in range(2)]
    (detection,) = await detections(mesh, *events)
    assert detection["kind"] == "confidence_regression"
    (row,) = (await mesh.ask(AGENTS)).agents
    assert (row.events, row.state) == (1000, "regressed")


async def test_single_outputs_raise_their_own_kinds(mesh):
    await mesh.start("scorer", "watchdog")
    issue = {"kind": "syntax", "summary": "It does not parse.", "source": "rules"}
    critique = {"type": "critique", "agent_name": "a"}
    found = await detections(
        mesh,
        *confidences([0.29], output_id="low", run_id="r", uncertainty_targets=["the date"]),
        *confidences([0.3, None]),
        *confidences([0.1], output_id="beyond", capability_boundary=True),
        *confidences([0.9], output_id="unknown", knowledge_boundary="outside_knowledge"),
        *confidences([0.4], output_id="flagged", metadata={"below_confidence_floor": True}),
        *confidences([0.2], output_id="passed", metadata={"scored_by": "scorer"}),
        critique | {"output_id": "flawed", "issues": [issue | {"severity": "high"}]},
        critique | {"output_id": "high", "issues": [issue | {"severity": "medium"}]},
    )
    assert sorted((each["output_id"], each["kind"]) for each in found) == [
        ("beyond", "capability_boundary"),
        ("flagged", "low_confidence"),
        ("flawed", "critique"),
        ("low", "low_confidence"),
        ("unknown", "outside_knowledge"),
    ]
    low = next(each for each in found if each["output_id"] == "low")
    assert (low["run_id"], low["evidence"]["uncertainty_targets"]) == ("r", ["the date"])


async def test_text_stays_out_when_it_is_not_to_be_stored(mesh):
    await mesh.start("scorer", "watchdog", store_text=False)
    issue = {"kind": "leak", "summary": "secret", "source": "rules", "severity": "high"}
    critique = {"type": "critique", "agent_name": "a", "output_id": "o", "issues": [issue]}
    found = await detections(mesh, *confidences([0.1], uncertainty_targets=["secret"]), critique)
    assert len(found) == 2
    assert "secret" not in f"{found}{await mesh.ask(AGENT, agent_name='a')}"


async def test_agents_are_listed_worst_first_searched_and_paged(mesh):
    await mesh.start("scorer", "watchdog")
    await detections(
        mesh,
        *(event for n in range(5) for event in confidences([0.9], f"fine {n}")),
        *confidences([0.8], "fine 2", protocol_name="logprob"),
        *confidences(COLLAPSE, "Worst *béta*"),
        *confidences([0.9] * 30 + [None] * 10, "mute"),
        *confidences([0.0], "metamesh-heartbeat"),
    )
    names, cursor = [], None
    for _ in range(8):
        page = await mesh.ask(AGENTS, order="worst", limit=1, cursor=cursor)
        names, cursor = names + [row.agent_name for row in page.agents], page.next
    assert names == ["Worst *béta*", "mute", "fine 0", "fine 1", "fine 2", "fine 2", "fine 3", "fine 4"]
    assert (cursor, page.total) == (None, 7)
    assert [row.state for row in (await mesh.ask(AGENTS, search="wORST *")).agents] == ["regressed"]
    assert (await mesh.ask(AGENTS, agent_name="fine")).agents == []
    with pytest.raises(AskError, match="cursor"):
        await mesh.ask(AGENTS, cursor="nonsense")


async def test_an_agent_can_be_inspected_scraped_accepted_and_forgotten(mesh):
    url = await mesh.http(await mesh.start("scorer", "watchdog"))
    outcomes = [
        {"type": "outcome", "agent_name": "a", "output_id": f"o{n}", "correct": correct}
        for n, correct in enumerate(results(0.9, 300) + [False] * 20)
    ]
    values = [0.9] * 600 + [0.5] * 30
    await detections(mesh, *confidences(values, uncertainty_targets=["units"]), *outcomes)

    detail = await mesh.ask(AGENT, agent_name="a")
    (signal,) = detail.signals
    assert [point.confidence for point in signal.points][-400:] == values[-400:]
    assert (signal.baseline_distribution[18], signal.recent_distribution[10]) == (1.0, 1.0)
    assert {each.kind for each in detail.detections} == {"confidence_regression", "accuracy_regression"}
    assert [(each.target, each.count) for each in detail.uncertainty_targets] == [("units", 630)]

    text = (await asyncio.to_thread(httpx.get, f"{url}/metrics")).text
    assert 'metamesh_detections_total{kind="accuracy_regression"} 1.0' in text
    assert 'metamesh_detections_total{kind="loop"} 0.0' in text
    assert 'metamesh_agent_confidence{agent_name="a",protocol_name="unspecified"} 0.5' in text
    assert 'unwell{agent_name="a",kind="confidence_regression",protocol_name="unspecified"} 1.0' in text

    (keys,) = await mesh.database.run([("KEYS", "*:watchdog:*:a")])
    assert sum(await mesh.database.run([("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys])) < 17 * 1024

    await mesh.ask(ACCEPT, agent_name="a")
    assert [row.state for row in (await mesh.ask(AGENTS)).agents] == ["healthy"]
    await detections(mesh, *confidences([0.1] * 5))
    await mesh.ask(FORGET["watchdog"], agent_name="a")
    assert await mesh.database.run([("KEYS", "*:watchdog:*:a"), ("KEYS", "*_rank")]) == [[], []]
    with pytest.raises(AskError, match="no agent named 'a'"):
        await mesh.ask(ACCEPT, agent_name="a")


async def test_only_an_enforced_and_applied_switch_starts_a_new_baseline(mesh):
    await mesh.start("scorer", "watchdog")
    await detections(mesh, *confidences(COLLAPSE))
    await detections(
        mesh, switch("shadow", mode="shadow"), result("shadow"), switch("no"), result("no", "declined")
    )
    assert (await mesh.ask(AGENTS)).agents[0].fallback is None
    await detections(mesh, result("yes"))
    await detections(mesh, switch("yes"))
    assert (await mesh.ask(AGENTS)).agents[0].fallback


async def test_a_backlog_around_a_switch_is_charged_to_the_right_models(mesh):
    await mesh.publish(
        *confidences([0.95] * 100), switch("on"), result("on"), *confidences(draw(MODEST, 100))
    )
    await mesh.publish(switch("off", model=None), *confidences([0.95] * 50))
    await mesh.start("scorer", "watchdog")
    assert (await detections(mesh), await status(mesh)) == ([], "well")


async def test_a_protocol_past_the_limit_is_a_dead_letter(mesh):
    await mesh.start("scorer", "watchdog", watchdog={"protocols_per_agent": 1})
    await detections(mesh, *confidences([0.9], protocol_name="one"), *confidences([0.1], protocol_name="two"))
    (letter,) = await mesh.events("deadletter")
    assert "watchdog.protocols_per_agent" in letter["reason"]
    assert await mesh.events("detection") == []
