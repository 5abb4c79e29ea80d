"""Joins, maps and measures, with no servers. The outcomes are simulated."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh.events import Confidence, Measurement, Output
from metamesh.events.cause import Delivery
from metamesh_services.scorer import measures
from metamesh_services.scorer.account import MAX_SERIES, Account
from metamesh_services.scorer.calibration import fit
from metamesh_services.scorer.handover import Handover
from metamesh_services.scorer.output_table import OutputTable, place_of
from metamesh_services.scorer.series import Series


def account(keep=10_000, keep_for=1000):
    return Account(OutputTable(0, keep, keep_for))


def record(account, output_id, now=0, protocol="structured", model=None, confidence=0.9):
    kept = account.note_output(place_of(str(output_id)), now, Output(agent_name="a", output=""), 1)
    account.record(kept, protocol, model, confidence)


def resolve(account, output_id, now=0):
    account.resolve(place_of(str(output_id)), now, True)


def size(account):
    account.table.loaded = account.table.changes()
    return sum(map(len, account.table.loaded.values()))


@given(
    st.permutations([(what, n) for n in range(4) for what in ("a", "a", "b", "null", "outcome", "outcome")])
)
def test_in_any_order_each_output_counts_once_for_each_protocol(events):
    agent = account()
    for what, number in events:
        if what == "outcome":
            resolve(agent, number)
        else:
            record(
                agent, number, protocol=what.replace("null", "a"), confidence=None if what == "null" else 1
            )
    assert {series.protocol: series.outcomes for series in agent.series} == {"a": 4, "b": 4}
    assert (agent.table.outputs, agent.unmatched, agent.waiting) == (4, 0, {})


def test_exactly_the_latest_outputs_are_kept():
    agent = account(keep=10_000)
    for number in range(30_000):
        record(agent, number)
    assert size(agent) < 10_000 * 38
    for number in range(19_990, 30_000):
        resolve(agent, number)
    assert (agent.series[0].outcomes, agent.unmatched) == (10_000, 10)


def test_an_output_is_kept_only_so_long():
    agent = account(keep_for=1000)
    record(agent, "old", now=0)
    record(agent, "new", now=1)
    resolve(agent, "old", now=1001)
    resolve(agent, "new", now=1001)
    assert (agent.series[0].outcomes, agent.unmatched) == (1, 1)


def test_outcomes_that_never_match_fill_no_more_than_a_bound_and_push_out_no_output():
    agent = account(keep=100)
    record(agent, "real")
    for number in range(40_000):
        resolve(agent, number)
    assert size(agent) < 650_000
    resolve(agent, "real")
    assert (agent.series[0].outcomes, agent.give_up(119), agent.give_up(120)) == (1, 0, 40_000)


def test_an_outcome_can_match_after_it_was_given_up():
    agent = account()
    resolve(agent, 1)
    assert agent.give_up(500) == 1
    record(agent, 1, now=500)
    assert (agent.series[0].outcomes, agent.unmatched, agent.next_deadline()) == (1, 0, None)


def test_the_model_longest_unused_makes_room():
    agent = account()
    for number in range(MAX_SERIES + 1):
        record(agent, f"other {number}", model=str(number))
        record(agent, number, model="main")
    assert {series.model for series in agent.series} == {"main", *map(str, range(2, MAX_SERIES + 1))}


def simulate(count, chance, seed=0):
    random = np.random.default_rng(seed)
    claims = random.choice([0.6, 0.8, 0.9, 0.95], count)
    return claims, (random.random(count) < chance(claims)).astype(float)


def test_an_overconfident_agent_is_mapped_to_how_often_it_is_right():
    learned = fit(*simulate(1000, lambda claim: claim**4))
    assert [learned(claim) for claim in (0.6, 0.8, 0.95)] == pytest.approx([0.13, 0.41, 0.81], abs=0.07)


def test_the_map_follows_an_unannounced_change_of_model():
    before, after = simulate(900, lambda claim: claim), simulate(100, lambda claim: claim / 3, seed=1)
    assert fit(*np.concatenate([before, after], axis=1))(0.9) == pytest.approx(0.3, abs=0.1)


@given(st.lists(st.tuples(st.sampled_from([0, 0.5, 1]) | st.floats(0, 1), st.booleans()), min_size=1))
def test_any_outcomes_give_a_map_that_stays_in_range_and_keeps_order(pairs):
    learned = fit(*zip(*pairs, strict=True))
    assert 0 <= learned(0) <= learned(0.5) <= learned(1) <= 1


@pytest.mark.parametrize("right", [0, 1])
def test_an_agent_that_is_always_right_or_always_wrong_is_mapped_so(right):
    assert fit([1.0] * 200, [right] * 200)(1.0) == pytest.approx(right, abs=0.03)


def test_the_measures_match_a_worked_example():
    confidence, right = np.array([0.3, 0.3, 0.9, 1.0]), np.array([0.0, 1.0, 0.0, 1.0])
    assert measures.ece(confidence, right) == pytest.approx((0.4 + 0.9) / 4)
    assert measures.brier(confidence, right) == pytest.approx((0.09 + 0.49 + 0.81) / 4)
    assert measures.auroc(confidence, right) == 2.5 / 4
    assert measures.auroc(confidence, np.ones(4)) is None
    curve = measures.reliability(confidence, right)
    assert [(b.confidence, b.accuracy, b.count) for b in curve] == [(0.3, 0.5, 2), (0.95, 0.5, 2)]


@pytest.mark.parametrize(
    ("count", "chance", "verdict"),
    [(1000, lambda claim: claim**2, True), (1000, lambda claim: 0.6, False), (30, lambda claim: 0.6, None)],
)
def test_confidence_that_tells_nothing_is_called_so_once_there_is_evidence(count, chance, verdict):
    confidence, right = simulate(count, chance)
    assert measures.informative(measures.auroc(confidence, right), right) is verdict


def test_what_format_2_had_scored_still_reaches_the_watchdog_when_it_came_as_two_events():
    agent, place, feed = account(), place_of("o"), []
    agent.series.append(Series(2, "rated", None))
    agent.table.loaded = {place.bucket: b"\x01" + struct.pack("<6sIIHHHB", place.key, 0, 0, 2, 9000, 0, 2)}
    about = {"agent_name": "a", "output_id": "o"}
    events = Measurement(**about), Confidence(**about, confidence=0.9, protocol_name="rated")
    for sequence, event in enumerate(events, 1):
        Handover(agent, Delivery(event, str(sequence), 0, sequence), feed).take_confidence(0)
    assert [entry.type for entry in feed] == ["measurement", "confidence"]
