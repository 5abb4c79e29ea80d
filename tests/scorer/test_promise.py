"""`max_error`: the bound on simulated outcomes, and its life in the scorer."""

import numpy as np
import pytest
from pydantic import ValidationError

from metamesh import Client, SyncClient
from metamesh.questions.scorer import CALIBRATION, SCORE
from metamesh_services.cli.coverage_plot import plot
from metamesh_services.scorer import risk
from metamesh_services.scorer.settings import ScorerSettings
from tests.scorer.test_worker import NOW, outcome, output, scored, send, start

TARGET = {"gate": {"max_error": 0.1}}


@pytest.mark.parametrize("levels", [1, 5, 10_000])
def test_an_agent_just_over_the_target_at_every_threshold_is_promised_one_time_in_ten_at_most(levels):
    draw, promised = np.random.default_rng(levels), 0
    for _ in range(500):
        confidence, right = draw.integers(levels, size=600) / levels, draw.random(600) > 0.201
        promised += risk.certify(risk.cuts(confidence, right.astype(float)), 0.2) is not None
    assert 10 < promised <= 60


def test_the_bound_is_the_exact_binomial_one():
    # 0.9 ** 22 is 0.098. With one error it takes 38.
    passed = [bool(risk.certify([risk.Cut(0.5, *n)], 0.1)) for n in ((21, 0), (22, 0), (37, 1), (38, 1))]
    assert passed == [False, True, False, True]


def test_equal_confidences_are_never_parted():
    confidence, right = np.repeat([0.9, 0.8], [200, 800]), np.repeat([1.0, 0.0], [700, 300])
    assert risk.certify(risk.cuts(confidence, right), 0.1) == (0.9, 200, 0)


def test_what_is_lacking_follows_the_error_so_far():
    needed = [risk.outcomes_needed([risk.Cut(0.5, 100, wrong)], 0.1, 1000) for wrong in (7, 8, 30)]
    assert 100 < needed[0] < needed[1] < 1000
    assert needed[2] == 220
    assert risk.outcomes_needed([risk.Cut(0.5, 500, 150)], 0.1, 1000) is None


def test_an_agent_has_its_own_target_or_the_fleets_or_none():
    agents = {"a*": {"max_error": 0.3}, "b": {"gather_below": 0.7}, "c": {"max_error": 1}}
    gate = ScorerSettings(gate={"max_error": 0.1, "agents": agents}).gate
    assert [gate.max_error_for(name) for name in ("a1", "b", "c", "d")] == [0.3, 0.1, None, 0.1]


@pytest.mark.parametrize(
    ("target", "cause"), [(0, "greater"), (10, "less"), (True, "number"), (0.001, "2,302 outcomes")]
)
def test_a_target_that_could_never_be_met_is_refused(target, cause):
    with pytest.raises(ValidationError, match=cause):
        ScorerSettings(gate={"agents": {"a": {"max_error": target}}})


def work(name, count=200):
    """Outputs and their outcomes. It is right when it says 2/3, and wrong when it says 0.65."""
    outputs = [output(f"{name}{n}", {"confidence": 2 / 3 if n % 2 else 0.65}) for n in range(count)]
    return outputs, [outcome(f"{name}{n}", bool(n % 2)) for n in range(count)]


def detection(kind, **fields):
    event = {"type": "detection", "agent_name": "a", "timestamp": NOW, "detector": "d", "summary": ""}
    return event | {"kind": kind, "severity": 0.5, **fields}


async def ask(mesh, confidence=2 / 3, **fields):
    answer = await mesh.ask(SCORE, output={"answer": 1, "confidence": confidence}, agent_name="a", **fields)
    return answer.gate, answer.metadata["promise"]["state"]


async def test_a_promise_is_earned_withdrawn_by_a_change_and_restored_only_by_later_outputs(mesh):
    await start(mesh, scorer=TARGET)
    (first, first_outcomes), (late, late_outcomes) = work("first"), work("late")
    await send(mesh, *first)
    event = (await scored(mesh))["first1"]
    assert (event["gate"], event["metadata"]["promise"]["outcomes_lacking"]) == ("signal_uncertainty", 40)

    await send(mesh, *first_outcomes)
    await send(mesh, *late)
    events = await scored(mesh)
    assert [events[name]["gate"] for name in ("late0", "late1")] == ["gather_more", "present"]
    assert await ask(mesh, model="another") == ("signal_uncertainty", "learning")
    unscored = await ask(mesh, None, workspace={"confidence": 1, "memory_hits": 1}, protocol="structured")
    assert unscored == ("signal_uncertainty", "promised")
    (row,) = (await mesh.ask(CALIBRATION)).items
    assert [(point.coverage, point.error) for point in row.error_by_coverage] == [(0.5, 0), (1, 0.5)]
    assert {cost.coverage for cost in row.target_costs} == {0.5}
    assert (plot(row)[0], plot(row)[5]) == ("   50% ┤" + " " * 40 + "●", "    0% ┤" + " " * 20 + "●")

    slow = detection("signal_regression", signal="latency")
    await send(mesh, detection("low_confidence", output_id="late0"), detection("loop", run_id="r"), slow)
    assert await ask(mesh) == ("present", "promised")
    await send(mesh, change := detection("accuracy_regression", id="change"))
    assert await ask(mesh) == ("signal_uncertainty", "withdrawn")
    await send(mesh, *late_outcomes)
    assert await ask(mesh) == ("signal_uncertainty", "withdrawn")

    for events in (*work("new"), [change]):
        await send(mesh, *events)
    assert await ask(mesh) == ("present", "promised")
    (row,) = (await mesh.ask(CALIBRATION)).items
    assert (row.window, row.gate_outcomes, row.accuracy) == (600, 200, 0.5)


async def test_a_new_target_applies_at_once_to_the_stored_outcomes(mesh):
    await start(mesh, scorer={"gate": {"max_error": 0.7}})
    for events in work("old"):
        await send(mesh, *events)
    assert await ask(mesh, 0.65) == ("present", "promised")
    await mesh.stop(mesh.hosts[0])
    await mesh.start("scorer", scorer=TARGET)
    assert await ask(mesh, 0.65) == ("gather_more", "promised")
    await send(mesh, *work("new", 2)[0])
    events = await scored(mesh)
    assert [events[name]["gate"] for name in ("new0", "new1")] == ["gather_more", "present"]


async def test_a_client_gets_the_gate_or_hears_why_it_is_unknown(mesh):
    async with Client("a", nats_url=mesh.nats.url, model="m") as client:
        assert await client.ready(60)
        away = await client.gate("Paris", timeout=60)
        assert (away.gate, away.reason) == ("unknown", "the scorer worker is not running")
        await mesh.start("scorer", scorer={"gate": {"agents": {"strict": {"max_error": 0.1}}}})
        assert (await client.gate("Paris", samples=["paris"], timeout=60)).gate == "present"
        assert "no confidence" in (await client.gate("Paris", timeout=60)).reason
        assert "samples" in (await client.gate("Paris", samples=3)).reason
        assert "in time" in (await client.gate("Paris", timeout=0)).reason
    async with Client("strict", nats_url=mesh.nats.url) as client:
        answer = await client.gate({"confidence": 1}, timeout=60)
        assert (answer.gate, answer.promise.outcomes_lacking) == ("signal_uncertainty", 40)
    with SyncClient("a", nats_url=mesh.nats.url) as client:
        # This blocks the loop that the scorer answers on.
        assert client.gate({"confidence": 1}, timeout=0.05).gate == "unknown"
