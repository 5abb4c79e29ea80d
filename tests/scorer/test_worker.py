"""The scorer on real servers."""

import json

import pytest
from msgspec import msgpack

from metamesh.events.codec import digest
from metamesh.questions.base import FORGET, AskError
from metamesh.questions.scorer import CALIBRATION, SCORE

NOW = 1_700_000_000


def output(id, output, agent="a", **fields):
    return {
        "type": "output",
        "agent_name": agent,
        "id": str(id),
        "output": output,
        "timestamp": NOW,
        **fields,
    }


def outcome(output_id, correct, agent="a"):
    event = {"type": "outcome", "agent_name": agent, "timestamp": NOW}
    return event | {"output_id": str(output_id), "correct": correct}


def own(output_id, confidence, **fields):
    event = {"type": "confidence", "agent_name": "a", "timestamp": NOW}
    return event | {"output_id": str(output_id), "confidence": confidence, **fields}


async def start(mesh, **settings):
    mesh.use_virtual_clock(NOW)
    return (await mesh.start("scorer", **settings)).workers[0]


async def send(mesh, *events):
    await mesh.publish(*events)
    await mesh.settle()


async def scored(mesh):
    return {event["output_id"]: event for event in await mesh.events("confidence")}


async def samples(worker):
    return {
        (s.name, *s.labels.values()): s.value for metric in await worker.metrics() for s in metric.samples
    }


async def test_an_output_whose_agent_gives_the_confidence_is_not_scored_but_gets_its_outcome(mesh):
    await start(mesh)
    await send(mesh, output(1, {"confidence": 0.9}, protocol="none"), own(1, 0.4), outcome(1, True))
    assert [event["confidence"] for event in await mesh.events("confidence")] == [0.4]
    [row] = (await mesh.ask(CALIBRATION)).items
    assert (row.outcomes, row.mean_confidence, row.unmatched_outcomes) == (1, 0.4, 0)


async def test_each_output_gets_one_confidence_by_the_protocol_that_fits_it(mesh):
    await start(mesh, scorer={"gate": {"agents": {"strict-*": {"gather_below": 0.95}}}})
    workspace = {"findings": [{"content": "x", "relevance_score": 0.1}], "memory_hits": [], "confidence": 0.3}
    outputs = [
        output("plain", "Paris"),
        output("stated", {"self_confidence": "20%", "uncertain_about": ["dates"]}, run_id="r", model="m"),
        output("silent", {"outside_my_capability": True}),
        output("strict", {"confidence": 0.9}, agent="strict-1"),
        output("lost", {"confidence": 0.9}, workspace=workspace),
    ]
    await send(mesh, *outputs[:3])
    await send(mesh, *outputs, *outputs)
    assert len(await mesh.events("confidence")) == 5
    events = await scored(mesh)
    assert (events["plain"]["confidence"], events["plain"]["protocol_name"]) == (None, "none")
    assert events["plain"]["gate"] is None
    assert events["stated"] == events["stated"] | {
        "confidence": 0.2,
        "protocol_name": "structured",
        "uncertainty_targets": ["dates"],
        "cause_id": "stated",
        "run_id": "r",
        "model": "m",
        "calibrated_confidence": None,
        "gate": "signal_uncertainty",
        "metadata": {"scored_by": "scorer", "below_confidence_floor": True},
    }
    assert (events["silent"]["protocol_name"], events["silent"]["capability_boundary"]) == (
        "structured",
        True,
    )
    assert events["strict"]["gate"] == "gather_more"
    lost = events["lost"]
    assert (lost["knowledge_boundary"], lost["gate"]) == ("outside_knowledge", "signal_uncertainty")
    assert lost["metadata"]["knowledge"] == {"score": 0.2, "relevance": 0.1, "memory": 0.2, "confidence": 0.3}


async def test_early_and_late_outcomes_calibrate_later_outputs_of_that_model(mesh):
    worker = await start(mesh)
    outcomes = [outcome(n, n % 2 == 0) for n in range(100)]
    await send(mesh, *outcomes[:30])
    await send(mesh, *(output(n, {"confidence": 0.95}, model="m") for n in range(100)))
    await send(mesh, *outcomes[30:], *outcomes, outcome("never", True))
    await send(mesh, *(output(model, {"confidence": 0.95}, model=model) for model in ("m", "other")))
    events = await scored(mesh)
    assert events["99"]["calibrated_confidence"] is None
    assert events["m"]["calibrated_confidence"] == pytest.approx(0.5, abs=0.03)
    assert events["m"]["gate"] == "gather_more"
    assert (events["other"]["calibrated_confidence"], events["other"]["gate"]) == (None, "present")

    (row,) = (await mesh.ask(CALIBRATION)).items
    assert (row.model, row.outcomes, row.unmatched_outcomes, row.informative) == ("m", 100, 1, False)
    assert (row.accuracy, row.ece, row.brier, row.auroc) == (0.5, 0.45, 0.4525, 0.5)
    answer = await mesh.ask(SCORE, output="Confidence: 95%", agent_name="a", model="m")
    assert answer.calibrated_confidence == events["m"]["calibrated_confidence"]
    assert len(await mesh.events("confidence")) == 102

    assert (await samples(worker))["metamesh_unmatched_outcomes_total",] == 0
    await mesh.advance(120)
    assert await samples(worker) == {
        ("metamesh_agent_calibration_error", "a", "structured"): 0.45,
        ("metamesh_unmatched_outcomes_total",): 1,
    }

    await mesh.ask(FORGET["scorer"], agent_name="a")
    assert (await mesh.ask(CALIBRATION)).items == []
    assert await mesh.database.run([("KEYS", "*:a")]) == [[]]


async def test_an_output_and_the_agents_own_confidence_for_it_are_calibrated_once(mesh):
    await start(mesh)
    await send(mesh, own(1, 0.8, protocol_name="structured"), own(3, 0.6))
    await send(mesh, output(1, {"confidence": 0.8}), output(2, {"confidence": 0.8}), output(3, "text"))
    await send(mesh, own(2, 0.8, protocol_name="structured"), *(outcome(n, True) for n in (1, 2, 3)))
    rows = (await mesh.ask(CALIBRATION, agent_name="a")).items
    assert {(row.protocol_name, row.outcomes, row.unmatched_outcomes) for row in rows} == {
        ("structured", 2, 0),
        ("unspecified", 1, 0),
    }


async def test_replicas_share_the_joins_and_pages_list_every_row_once(mesh):
    for _ in range(2):
        await mesh.start("scorer", delivery={"batch": 25})
    events = [outcome("unknown", True, "only outcomes")]
    for n in range(240):
        agent = f"b:é {n % 3}"
        events += [outcome(n, True, agent), output(n, {"confidence": 0.7}, agent, model=f"m{n % 2}")]
    await send(mesh, *events, *reversed(events))
    rows, cursor = [], None
    for _ in range(3):
        page = await mesh.ask(CALIBRATION, limit=3, cursor=cursor)
        rows, cursor = rows + page.items, page.next
    assert cursor is None
    assert [(row.outcomes, row.unmatched_outcomes) for row in rows] == [(40, 0)] * 6 + [(0, 1)]
    assert len({(row.agent_name, row.model) for row in rows}) == 7
    with pytest.raises(AskError, match="cursor"):
        await mesh.ask(CALIBRATION, cursor="nonsense")


async def test_without_store_text_no_excerpt_leaves_the_scorer(mesh):
    await start(mesh, store_text=False)
    await send(mesh, output(1, {"confidence": "secret", "uncertain_about": "secret"}))
    (event,) = await mesh.events("confidence")
    assert event["metadata"]["protocol_error"]
    assert "secret" not in json.dumps(event)


async def test_every_output_is_measured_once_against_habits_that_outlast_a_batch(mesh):
    await start(mesh)
    numbers = {"latency_ms": 12.5, "output_tokens": 7, "measures": {"cost": 0.1}, "labels": {"topic": "tax"}}
    usual = [output(n, {"total": n}, protocol="none") for n in range(30)]
    await send(mesh, *usual[:20])
    await send(mesh, *usual)
    await send(mesh, *[output("broken", {"sum": 1}, **numbers)] * 2)
    sound, (confidence,) = await mesh.events("measurement"), await mesh.events("confidence")
    broken = confidence | confidence["measurement"]
    assert [event["faults"] for event in sound] == [[]] * 30
    assert None not in sound[0].values()
    numbers["tokens"] = numbers.pop("output_tokens")
    assert broken == broken | numbers | {"output_id": "broken", "faults": ["malformed"]}


async def test_what_the_first_release_stored_and_counted_still_holds(mesh):
    worker = await start(mesh)
    account = {"outputs": 1, "series": [], "next": 2, "protocol": "logprob", "unmatched": 0, "waiting": []}

    seen = ("SADD", worker.store.shared_key("a", "seen"), digest("", "output", "a", "old"))
    await mesh.database.run(
        [("HSET", worker.store.key("a", "outputs"), "account", msgpack.encode(account)), seen]
    )
    await send(mesh, output("old", "Paris"), output("new", "Paris"))
    assert [(e["output_id"], e["protocol_name"]) for e in await mesh.events("confidence")] == [
        ("new", "logprob")
    ]


async def test_an_empty_or_garbled_reply_is_not_presented_and_a_garbled_one_gets_a_critique(mesh):
    await start(mesh)
    await mesh.start("critic")
    replies = {"sound": "Paris.", "empty": "<think>Paris.</think>", "loop": "Paris is " + "very " * 50}
    await send(mesh, *(output(name, text, logprobs=[-0.01]) for name, text in replies.items()))
    for name, event in (await scored(mesh)).items():
        asked = await mesh.ask(SCORE, output=replies[name], logprobs=[-0.01])
        assert event["gate"] == asked.gate == ("present" if name == "sound" else "signal_uncertainty")
    (critique,) = await mesh.events("critique")
    assert (critique["output_id"], critique["issues"][0]["kind"]) == ("loop", "repetition")


async def test_many_outcomes_for_one_output_calibrate_once_and_a_bare_score_not_at_all(mesh):
    await start(mesh)
    thumbs = [outcome(1, False) | {"id": f"thumb {n}", "name": "thumbs"} for n in range(15)]
    await send(mesh, *thumbs[:5])
    await send(mesh, output(1, {"confidence": 0.9}), output(2, {"confidence": 0.9}))
    await send(mesh, *thumbs[5:], outcome(2, None) | {"score": 0.2})
    [row] = (await mesh.ask(CALIBRATION)).items
    assert (row.outcomes, row.unmatched_outcomes) == (1, 0)


@pytest.mark.parametrize("is_early", [False, True])
async def test_an_outcome_by_trace_id_calibrates_and_one_that_finds_nothing_is_counted(mesh, is_early):
    worker = await start(mesh)
    outputs = [output(n, {"confidence": 0.9}, trace_id=f"t{n}") for n in range(4)]
    outcomes = [outcome("", n < 3) | {"output_id": None, "trace_id": f"t{n}"} for n in range(5)]
    await send(mesh, *(outcomes if is_early else outputs))
    await send(mesh, *(outputs if is_early else outcomes))
    await mesh.advance(120)
    [row] = (await mesh.ask(CALIBRATION)).items
    assert (row.outcomes, row.accuracy, row.unmatched_outcomes) == (4, 0.75, 1)
    assert (await samples(worker))["metamesh_unmatched_outcomes_total",] == 1
