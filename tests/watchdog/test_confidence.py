"""The confidence detectors, on simulated values."""

from datetime import datetime
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.watchdog.watched import COCKY, START, STRONG, WEAK, YEAR, Watched, draw

REGRESSION, SHIFT, LOST = ["confidence_regression"], ["confidence_shift"], ["signal_lost"]


@pytest.mark.parametrize("earlier", [0, 3, 40, 500])
def test_a_plain_collapse_fires_by_its_fifth_value_at_any_age(earlier):
    watched = Watched()
    assert watched.say([0.9] * (5 + earlier)) == []
    assert watched.say([0.5] * 5) == REGRESSION
    assert watched.say([0.5] * 50) == []


def test_a_new_agents_slow_slide_fires_once():
    assert Watched().say([0.95 - 0.02 * n for n in range(43)]) == REGRESSION


def test_a_slide_that_is_over_before_twenty_values_fires_once():
    assert Watched().say([0.95 - 0.05 * n for n in range(18)]) == REGRESSION


@pytest.mark.parametrize(("healthy", "degraded"), [(5, 5), (20, 5), (500, 100)])
@pytest.mark.parametrize("returned", [5, 15, 50])
def test_a_plain_return_ends_a_collapse_at_any_age_so_that_the_next_one_fires(healthy, degraded, returned):
    def near(level, count):
        return draw({level - 0.03: 1, level: 2, level + 0.03: 1}, count)

    watched = Watched()
    assert watched.say(near(0.9, healthy) + near(0.5, degraded) + near(0.9, returned)) == REGRESSION
    assert watched.health() == "well"
    assert watched.say(near(0.5, 5)) == REGRESSION


def test_neither_a_few_good_values_nor_a_return_halfway_ends_a_collapse():
    watched = Watched()
    assert watched.say([0.9] * 20 + ([0.2] * 6 + [0.9] * 4) * 3 + [0.2] * 20 + [0.6] * 40) == REGRESSION
    assert watched.health() == "unwell"


def test_a_very_slow_decline_does_not_become_the_baseline():
    random = Random(0)
    values = [random.gauss(0.8 - max(0, n - 2500) * 0.00002, 0.04) for n in range(8000)]
    watched = Watched()
    assert watched.say(values[:2500]) == []
    assert "confidence_regression" in watched.say(values[2500:])


def test_a_regression_says_what_changed_and_since_when():
    watched = Watched()
    watched.say([0.9] * 100 + [0.5] * 5, model="m", run_id="r", protocol_name="structured")
    (detection,) = watched.detections
    assert "from 0.90 to 0.50" in detection.summary
    assert (detection.model, detection.protocol_name) == ("m", "structured")
    assert (detection.run_id, detection.output_id) == (None, None)
    assert datetime.fromisoformat(detection.evidence["since"]).timestamp() == START + 101


def test_a_regression_lasts_until_the_signal_returns_and_can_then_fire_again():
    watched = Watched()
    assert watched.say(draw(STRONG, 300) + draw(WEAK, 3000)) == REGRESSION
    assert (watched.row.state, watched.health()) == ("regressed", "unwell")
    assert watched.row.baseline_confidence > 0.94
    assert watched.say(draw(STRONG, 50, seed=1)) == []
    assert (watched.row.state, watched.health()) == ("healthy", "well")
    assert watched.say(draw(WEAK, 50, seed=1)) == REGRESSION


def test_a_return_to_a_higher_level_than_before_ends_a_regression():
    watched = Watched()
    assert watched.say([0.8] * 50 + [0.4] * 50 + [0.95] * 40) == REGRESSION
    assert watched.health() == "well"


def test_a_shift_is_reported_once_and_then_learned():
    watched = Watched()
    assert watched.say(draw(WEAK, 300) + draw(COCKY, 30)) == SHIFT
    assert watched.row.state == "shifted"
    assert watched.say(draw(COCKY, 100, seed=1)) == []
    assert (watched.row.state, round(watched.row.baseline_confidence, 1)) == ("shifted", 1.0)
    assert watched.say(draw(WEAK, 40, seed=1)) == REGRESSION


def test_an_open_shift_masks_no_regression():
    assert Watched().say(draw(WEAK, 300) + draw(COCKY, 30) + [0.3] * 10) == SHIFT + REGRESSION


def test_a_wider_spread_around_the_same_mean_is_a_shift():
    assert Watched().say([0.8] * 200 + [0.6, 1.0] * 100) == SHIFT


@pytest.mark.parametrize("habit", [STRONG, WEAK, {0.0: 1, 1.0: 1}, {0.0: 1, 0.5: 2, 1.0: 7}])
def test_a_steady_habit_raises_nothing(habit):
    assert Watched().say(draw(habit, 4000)) == []


def test_topics_in_bursts_are_learned_as_normal():
    random, values = Random(0), []
    for seed in range(1500):
        values += draw(random.choice([{1.0: 5, 0.9: 4, 0.8: 1}, {1.0: 2, 0.9: 5, 0.8: 3}]), 8, seed)
    assert Watched().say(values) == []


def test_tolerating_more_false_alarms_detects_sooner():
    def delay(rate):
        watched = Watched(false_alarms_per_100k=rate)
        watched.say(draw(STRONG, 500))
        return next(n for n, value in enumerate(draw(WEAK, 100)) if watched.say([value]))

    assert delay(100) < delay(0.001)


def test_protocols_are_never_pooled():
    watched = Watched()
    assert watched.say([0.9] * 50, protocol_name="a") + watched.say([0.4] * 50, protocol_name="b") == []


def test_an_announced_change_of_model_hides_nothing():
    watched = Watched()
    assert watched.say([0.9] * 50, model="big") + watched.say([0.5] * 5, model="small") == REGRESSION


def test_the_classic_rule_is_off_until_it_is_set():
    values = [0.7] * 5 + [0.5] * 5
    assert Watched().say(values) == []
    watched = Watched(classic={"enabled": True})
    assert watched.say(values + [0.5] * 20) == REGRESSION
    assert (watched.detections[0].detector, watched.detections[0].cause_id) == ("classic", "e10")


def test_accepting_makes_the_new_level_the_baseline():
    watched = Watched()
    watched.say([0.9] * 50 + [0.6] * 20)
    watched.accept()
    assert (watched.row.state, watched.row.baseline_confidence) == ("healthy", 0.6)
    assert (watched.say([0.6] * 50), watched.say([0.2] * 5)) == ([], REGRESSION)


@pytest.mark.parametrize(("relearn", "found"), [(False, REGRESSION), (True, [])])
def test_accepting_ahead_of_a_change_erases_the_baseline_only_if_asked(relearn, found):
    watched = Watched()
    watched.say([0.9] * 50)
    watched.accept(relearn=relearn)
    assert watched.say([0.5] * 50) == found


def test_nulls_are_counted_and_never_enter_a_window():
    watched = Watched()
    assert watched.say([0.9, None] * 100) == []
    assert (watched.row.events, watched.row.confidence) == (200, 0.9)


def test_confidences_that_turn_null_are_a_lost_signal_until_they_return():
    watched = Watched()
    assert watched.say([0.9] * 20 + [None] * 10) == LOST
    assert watched.say(([None] * 9 + [0.9]) * 10 + [None]) == []
    assert (watched.row.state, watched.health("signal_lost")) == ("signal_lost", "unwell")
    assert watched.say([0.9] * 5) == []
    assert (watched.row.state, watched.health("signal_lost")) == ("healthy", "well")


def test_nulls_that_name_no_protocol_are_missing_from_the_one_in_use():
    watched = Watched()
    assert watched.say([0.9] * 30, protocol_name="structured") + watched.say([None] * 10) == LOST
    assert watched.detections[0].protocol_name == "structured"


def test_habitual_nulls_are_no_loss_but_their_end_is():
    watched = Watched()
    assert watched.say(draw({0.9: 1, None: 9}, 5000)) == []
    assert watched.say([None] * 200) == LOST


@pytest.mark.parametrize("strays", [[0.9], [0.9, None, 0.8], [0.9] * 4])
def test_answers_that_happen_to_state_a_confidence_are_no_signal_to_lose(strays):
    watched = Watched()
    assert watched.say([None] * 50 + strays + [None] * 300 + [0.9] + [None] * 300) == []


def test_an_agent_that_never_had_a_confidence_pages_nobody_and_is_not_healthy():
    watched = Watched()
    assert (watched.say([None] * 100), watched.row.state) == ([], "signal_lost")


def test_values_are_judged_in_the_order_of_storing_whatever_their_clocks_say():
    watched = Watched()
    values = draw(STRONG, 400) + [
        each for pair in zip(draw(STRONG, 60), [0.3] * 60, strict=True) for each in pair
    ]
    # Of two replicas, the one that stays sure of itself is 45 seconds ahead.
    batch = [watched.confidences([value], skew=45 * (n % 2 == 0))[0] for n, value in enumerate(values)]
    assert watched.take(batch) == REGRESSION
    since = datetime.fromisoformat(watched.detections[0].evidence["since"]).timestamp()
    assert since == pytest.approx(START + 401, abs=50)


@pytest.mark.parametrize("skew", [-YEAR, YEAR])
@pytest.mark.parametrize("in_one_batch", [True, False])
def test_a_clock_a_year_wrong_neither_blinds_nor_alarms(skew, in_one_batch):
    for wrong in range(3):
        watched = Watched()
        parts = [draw(STRONG, 200), draw(STRONG, 1), draw(WEAK, 60)]
        batches = [watched.confidences(part, skew * (n == wrong)) for n, part in enumerate(parts)]
        for batch in [[each for part in batches for each in part]] if in_one_batch else batches:
            watched.take(batch)
        assert [detection.kind for detection in watched.detections] == REGRESSION


def test_a_clock_set_back_by_a_day_blinds_nothing():
    watched = Watched()
    watched.say(draw(STRONG, 2500))
    assert watched.say(draw(WEAK, 100), skew=-86_400) == REGRESSION


segments = st.lists(
    st.tuples(st.lists(st.none() | st.floats(0, 1), min_size=1, max_size=3), st.integers(1, 60)),
    min_size=1,
    max_size=6,
)


@settings(max_examples=40)
@given(segments, st.integers(1, 40), st.booleans())
def test_neither_detections_nor_state_depend_on_how_events_are_batched(segments, size, classic):
    values = [value for pattern, times in segments for value in pattern * times]
    whole, split = Watched(classic={"enabled": classic}), Watched(classic={"enabled": classic})
    whole.say(values)
    for at in range(0, len(values), size):
        split.say(values[at : at + size])
    assert split.detections == whole.detections
    ours, theirs = split.state, whole.state
    for agent in (ours, theirs):
        agent.prune_log(after=0)
    assert (ours.overview, dict(ours.items())) == (theirs.overview, dict(theirs.items()))


def test_state_stops_growing():
    watched, sizes = Watched(), []
    watched.say(draw(STRONG, 5000))
    for _ in range(2):
        watched.say(draw(WEAK, 3000))
        watched.learn([True] * 3000)
        sizes.append(sum(len(value) for stored in watched.hashes.values() for value in stored.values()))
    assert sizes[1] < 1.05 * sizes[0] < 14_000
