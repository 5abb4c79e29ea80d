"""The signals of failure, of cost and of scores, on simulated measurements."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.watchdog.watched import STRONG, Watched, draw, faulty, results

KIND = "signal_regression"


def amounts(field, typical, count, spread=0.5, seed=0):
    random = Random(seed)
    values = (typical * random.lognormvariate(0, spread) for _ in range(count))
    return [{field: round(value) if field == "tokens" else value} for value in values]


@pytest.mark.parametrize("fault", ["empty", "refusal", "truncated", "malformed", "garbled"])
@pytest.mark.parametrize("healthy", [30, 300, 2500])
def test_a_fault_is_named_once_and_lasts_until_it_is_gone(fault, healthy):
    watched = Watched()
    assert watched.reply(faulty(fault, 0, healthy)) == []
    assert watched.reply(faulty(fault, 1, 3)) == []
    assert watched.reply(faulty(fault, 1, 10) + faulty(fault, 0.3, 300)) == [fault]
    assert (watched.row.state, watched.health(KIND, signal=fault)) == ("regressed", "unwell")
    assert watched.reply(faulty(fault, 0, 80)) == []
    assert (watched.row.state, watched.health(KIND, signal=fault)) == ("healthy", "well")


def test_an_agent_that_always_refuses_a_little_is_healthy_until_it_refuses_more():
    watched = Watched()
    assert (watched.reply(faulty("refusal", 0.05, 4000)), watched.row.state) == ([], "healthy")
    assert watched.reply(faulty("refusal", 0.4, 80, seed=1)) == ["refusal"]
    assert watched.detections[0].evidence["baseline_mean"] == pytest.approx(0.05, abs=0.02)


def test_an_agent_with_no_confidence_is_healthy_when_its_signals_are():
    watched = Watched()
    watched.say([None] * 30, protocol_name="none")
    watched.reply([{}] * 30)
    assert (watched.row.state, watched.row.events, watched.row.signals_watched) == ("healthy", 30, 6)


@pytest.mark.parametrize(("field", "signal"), [("latency_ms", "latency"), ("tokens", "tokens")])
def test_a_tripled_cost_is_caught_in_its_own_units_and_a_lower_one_is_no_news(field, signal):
    watched = Watched()
    assert watched.reply(amounts(field, 3000, 400) + amounts(field, 1000, 600, seed=1)) == []
    assert watched.reply(amounts(field, 3000, 30, seed=2)) == [signal]
    evidence = watched.detections[0].evidence
    assert evidence["baseline_mean"] == pytest.approx(1000, rel=0.1)
    assert 2500 < evidence["recent_mean"] < 5000
    watched.reply(amounts(field, 1000, 60, seed=3))
    assert watched.health(KIND, signal=signal) == "well"


def test_a_steady_latency_that_rises_a_little_is_not_worth_a_word():
    watched = Watched()
    assert (
        watched.reply(amounts("latency_ms", 1000, 2200, 0.01) + amounts("latency_ms", 1200, 300, 0.01)) == []
    )
    assert watched.reply(amounts("latency_ms", 1700, 30, 0.01)) == ["latency"]


def test_only_the_measures_in_the_settings_are_watched_each_its_own_way():
    def measured(cost, cited, other):
        return [
            {"measures": {"cost": cost * n, "cited": cited - n, "other": other * n}}
            for n in draw({1: 1, 2: 1}, 60)
        ]

    watched = Watched(measures={"cost": "lower_is_better", "cited": "higher_is_better"})
    assert watched.reply(measured(0.002, 0, 1) * 3 + measured(0.0005, 5, 100)) == []
    assert sorted(watched.reply(measured(0.01, -5, 0.01))) == ["measure:cited", "measure:cost"]


def test_each_name_has_its_own_baseline_and_none_is_accuracy():
    watched = Watched()
    watched.learn(results(0.95, 200))
    watched.learn(draw({0.9: 3, 1.0: 2}, 200), name="judge")
    assert watched.learn(results(0.5, 400), name="thumbs") == []
    assert watched.learn(draw({0.5: 1, 0.65: 1}, 25), name="judge") == [KIND]
    assert watched.detections[0].summary.startswith("The score 'judge' fell from 0.94 to 0.5")
    assert (watched.detections[0].signal, watched.health("accuracy_regression")) == ("score:judge", "well")


def test_names_past_the_limit_are_left_out_and_cost_nothing():
    watched = Watched()
    for number in range(250):
        watched.learn([0.5], name=f"judge {number}")
    assert len(watched.state.series_keys()) == 16
    assert watched.state.overview.segments.overflowing() == ["name"]


def test_confidence_that_is_partly_lost_counts_and_then_so_does_losing_all_of_it():
    watched = Watched()
    assert watched.say(draw(STRONG, 300)) == []
    assert watched.say(draw(STRONG | {None: 100}, 200, seed=1)) == [KIND]
    assert watched.detections[0].signal == "missing_confidence"
    assert watched.say([None] * 50) == ["signal_lost"]


@pytest.mark.parametrize(("share", "status"), [(0, "well"), (0.5, "unwell")])
def test_a_fallback_and_the_primarys_return_are_judged_on_the_signal_that_fell(share, status):
    watched = Watched()
    watched.reply(faulty("refusal", 0, 200) + faulty("refusal", 0.5, 30), model="main")
    watched.switch("spare")
    assert watched.reply(faulty("refusal", share, 40, seed=1), model="spare") == ["refusal"] * bool(share)
    assert watched.switch_status == ("no_better" if share else "better")
    watched.switch("")
    assert watched.reply(faulty("refusal", share, 25, seed=2), model="main") == ["refusal"] * bool(share)
    assert watched.health(KIND, signal="refusal") == status


@pytest.mark.parametrize(("share", "found"), [(0.05, []), (1, ["empty"])])
def test_a_fallback_may_fail_a_little_more_than_the_primary_but_not_all_the_time(share, found):
    watched = Watched()
    watched.reply(faulty("refusal", 0, 200) + faulty("refusal", 1, 10), model="main")
    watched.switch("spare")
    assert watched.reply(faulty("empty", share, 200), model="spare") == found


@pytest.mark.parametrize("first", [0, 0.001, 1000])
def test_an_odd_first_value_does_not_blind_a_measure(first):
    watched = Watched(measures={"m": "lower_is_better"})
    values = [first, *draw({0.9: 1, 1: 2, 1.2: 1}, 100), *[3] * 20]
    assert watched.reply([{"measures": {"m": value}} for value in values]) == ["measure:m"]


def test_an_agent_known_only_by_its_outcomes_has_versions_too():
    watched = Watched()
    watched.learn([True] * 100, agent_version="v1")
    watched.learn([False] * 10, agent_version="v2")
    assert watched.detections[0].evidence["coincides_with"] == {"agent_version": "v2"}


def test_a_detection_names_the_version_and_model_that_came_with_it_and_no_older_one():
    watched = Watched()
    watched.reply([{}] * 50, agent_version="v1", model="m")
    watched.reply([{}] * 300, agent_version="v2", model="m")
    watched.reply(faulty("empty", 1, 10), agent_version="v2", model="m")
    watched.reply(faulty("garbled", 1, 10), agent_version="v3", model="n")
    found = [each.evidence.get("coincides_with") for each in watched.detections]
    assert found == [None, {"agent_version": "v3", "model": "n"}]


numbers = st.none() | st.floats(0, 1e300) | st.sampled_from([0, 5e-324])
measurement = st.fixed_dictionaries(
    {
        "faults": st.lists(st.sampled_from(["empty", "refusal"]), max_size=1),
        "latency_ms": numbers,
        "measures": st.dictionaries(st.just("m"), st.floats(-1e308, 1e308)),
        "task_kind": st.none() | st.integers(1, 16),
        "labels": st.dictionaries(st.sampled_from("ab"), st.sampled_from("xyz")),
        "agent_version": st.none() | st.sampled_from("12345"),
    }
)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.lists(measurement, min_size=1, max_size=3), st.integers(1, 30)), min_size=1, max_size=5
    ),
    st.integers(5, 40),
)
def test_any_measurements_give_the_same_detections_however_they_are_batched(stretches, size):
    outputs = [each for pattern, times in stretches for each in pattern * times]
    whole, split = (Watched(measures={"m": "lower_is_better"}) for _ in range(2))
    whole.reply(outputs)
    for at in range(0, len(outputs), size):
        split.reply(outputs[at : at + size])
    assert (split.detections, split.row) == (whole.detections, whole.row)


def test_faults_share_one_stored_series_until_each_first_happens():
    watched = Watched()
    watched.reply([{}] * 50)
    assert {name.split()[1] for name in watched.state.stored} == {"faultless"}
    watched.reply([{}, {"faults": ["refusal"]}, {}])
    samples = {key.signal: series.tracks[""].seen for key, series in watched.state.items()}
    assert {signal: (seen.size, seen.total) for signal, seen in samples.items()} == dict.fromkeys(
        ["empty", "truncated", "malformed", "garbled", "canned"], (53, 5300)
    ) | {"refusal": (53, 5200)}
