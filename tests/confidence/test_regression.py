"""The classic rule, as a library class."""

from fractions import Fraction

import nats as nats_client
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh.confidence.regression import RegressionDetector
from tests.harness import eventually


def fired_at(values, **options):
    detector = RegressionDetector(**options)
    return [index for index, value in enumerate(values) if detector.observe("a", value)]


def test_a_drop_of_exactly_the_threshold_counts():
    assert fired_at([0.7] * 5 + [0.5] * 5) == [9]
    assert fired_at([0.7] * 5 + [0.501] * 5) == []


def test_it_fires_again_only_after_the_rule_has_stopped_holding():
    assert fired_at(([0.9] * 10 + [0.4] * 10) * 2) == [11, 31]


def test_nulls_never_enter_a_window():
    assert fired_at([0.9] * 10 + [None] * 10) == []


def test_agents_and_protocols_have_their_own_windows():
    detector = RegressionDetector(window_n=2)
    assert not any([detector.observe("a", 0.9), detector.observe("b", 0.1), detector.observe("a", 0.1, "x")])
    assert detector.observe("a", 0.5).drop == pytest.approx(0.4)


@given(st.lists(st.integers(0, 20), min_size=10, max_size=10))
def test_it_agrees_with_exact_arithmetic(steps):
    drop = Fraction(sum(steps[:5]) - sum(steps[5:]), 100)
    assert bool(fired_at([step / 20 for step in steps])) == (drop >= Fraction(1, 5))


@pytest.mark.parametrize(
    "options", [{"window_n": 1}, {"drop_threshold": 0}, {"drop_threshold": float("nan")}]
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RegressionDetector(**options)


async def test_it_subscribes_to_the_bus_and_outlives_a_bad_message(nats):
    client, found = await nats_client.connect(nats.url), []
    await RegressionDetector().subscribe(client, found.append)
    await client.publish("metacognition.confidence", b"not json")
    for value in [0.9] * 5 + [0.5] * 5:
        await client.publish("metacognition.confidence", b'{"agent_name": "a", "confidence": %f}' % value)
    await eventually(lambda: found)
    await client.close()
    assert (found[0].agent_name, found[0].older_mean, found[0].newer_mean) == ("a", 0.9, 0.5)
