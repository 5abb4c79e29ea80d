"""Profiles of fingerprints, their detector and its words, on simulated streams."""

from itertools import permutations
from random import Random

import msgspec
import numpy as np
import pytest

from metamesh.events.features import FEATURES, FORGOTTEN_AFTER, NOVEL, UNFAMILIAR
from metamesh_services.scorer.fingerprint import fingerprint
from metamesh_services.watchdog.detections.differences import describe
from metamesh_services.watchdog.detectors.base import Sensitivity
from metamesh_services.watchdog.detectors.fingerprint import LAG
from metamesh_services.watchdog.detectors.habit_shift import HABITS
from metamesh_services.watchdog.runs.fingerprint import RunProfile, ToolUse, run_fingerprint
from metamesh_services.watchdog.series.profile import Profile
from metamesh_services.watchdog.series.track import Track
from metamesh_services.watchdog.settings import ClassicSettings
from metamesh_services.watchdog.signals import SIGNALS
from tests.watchdog.watched import Watched


def simulated(seed, strata, shift=0.0, topics=None):
    """Correlated features, with means of their own for each topic. Eight move by `shift` deviations."""
    random, width = np.random.default_rng(seed), len(FEATURES)
    means = np.random.default_rng(0).uniform(24, 36, (UNFAMILIAR + 1, width))[topics or strata]
    values = means + random.normal(0, 3, means.shape) + random.normal(0, 2, (len(strata), 1))
    values[:, :8] += 3.6 * shift
    rows = np.clip(values, 0, 63).round().astype(np.uint8)
    return [bytes([stratum]) + row.tobytes() for stratum, row in zip(strata, rows, strict=True)]


def profile(values, kind=Profile):
    return kind().plus(b"".join(values))


def shift(track, value, signal="answers", budget=2):
    """The alarm of a change of behaviour, if `value` raises one. The change then becomes the baseline."""
    alarm = track.add(value, SIGNALS[signal], Sensitivity(budget, ClassicSettings()))
    if alarm and alarm.is_proposal:
        track.restart(type(track.seen)(), track.newest(alarm.after.size))
        return alarm
    return None


def alarms(values, budget=2):
    track = Track.start(SIGNALS["answers"])
    return [index for index, value in enumerate(values) if shift(track, value, budget=budget)]


@pytest.mark.parametrize("seed", range(3))
def test_a_change_is_found_soon_and_dated_across_storage(seed):
    track = Track.start(SIGNALS["answers"])
    assert not any(shift(track, value) for value in simulated(seed, [1, 2] * 200))
    for count, value in enumerate(simulated(seed + 10, [1, 2] * 20, shift=1.2), 1):
        track = msgspec.msgpack.decode(msgspec.msgpack.encode(track), type=Track[Profile])
        if alarm := shift(track, value):
            assert abs(alarm.after.size - count) <= 3
            return
    pytest.fail("no alarm")


def test_false_alarms_follow_the_budget():
    healthy = simulated(1, [1] * 4000)
    assert alarms(healthy) == []
    assert 1 <= len(alarms(healthy, budget=1000)) <= 40


def test_a_new_mix_a_new_stratum_and_unfamiliar_tasks_are_no_change():
    strata = [1] * 9 + [2]
    assert alarms(simulated(2, strata * 40 + [2] * 100 + [3] * 100 + [UNFAMILIAR] * 50)) == []
    assert (
        alarms(simulated(2, [1] * 300 + [UNFAMILIAR] * 100 + [NOVEL] * 100, topics=[1] * 400 + [2] * 100))
        == []
    )
    assert alarms(simulated(2, [1] * 500, topics=[1] * 400 + [2] * 100))


def test_bursts_that_no_stratum_explains_are_learned():
    random = Random(3)
    topics = [each for _ in range(200) for each in [random.randrange(6)] * random.randint(1, 15)]
    assert max(alarms(simulated(3, [0] * len(topics), topics=topics)), default=0) < LAG


def test_a_classifier_is_quiet_until_its_verdicts_change():
    random, (usual, rare) = Random(1), (b"\0" + fingerprint(text) for text in ("Positive.", "negative"))
    verdicts = random.choices([usual, rare], [19, 1], k=1000) + random.choices([usual, rare], k=100)
    assert 1000 < alarms(verdicts)[0] < 1100


def test_a_template_whose_one_habit_moves_by_a_step_is_no_change():
    values = np.full((700, 1 + len(FEATURES)), 1, np.uint8)
    values[400:, 1 + HABITS[0]] += 1
    assert alarms([row.tobytes() for row in values]) == []


def test_a_few_odd_outputs_are_no_change():
    odd = bytes([1]) + bytes(len(FEATURES))
    assert alarms(simulated(4, [1] * 400) + [odd] * 4 + simulated(5, [1] * 50)) == []


def test_minus_undoes_plus_and_leaves_the_original():
    old, window = profile(simulated(1, [1, 2] * 30)), b"".join(simulated(2, [1, 3] * 10, shift=2))
    packed = msgspec.msgpack.encode(old)
    again = old.plus(window).minus(window)
    assert msgspec.msgpack.encode(old) == packed
    assert (again.size, set(again.strata)) == (60, {1, 2})
    assert again.strata[1].mean_and_variance() == pytest.approx(old.strata[1].mean_and_variance(), abs=1e-2)
    with pytest.raises(ValueError, match="bytes, not 3"):
        old.add(b"abc")


def test_an_idle_stratum_is_forgotten_so_that_its_id_can_be_used_again():
    values = simulated(1, [1] * 20 + [2])
    seen = profile(values)
    assert seen.residual(values[0]) is not None
    seen = seen.plus(values[-1] * FORGOTTEN_AFTER)
    assert seen.residual(values[0]) is None
    seen.add(values[0])
    assert (seen.strata[1].size, seen.size) == (1, FORGOTTEN_AFTER + 2)


def test_a_return_is_told_from_the_change_like_with_like():
    baseline, since = profile(simulated(1, [1, 2] * 200)), profile(simulated(2, [1] * 15, shift=1.2))
    back, still = simulated(3, [1] * 50), simulated(4, [1] * 50, shift=1.2)
    assert np.mean([baseline.log_ratio(value, since) for value in back]) > 0.5
    assert np.mean([baseline.log_ratio(value, since) for value in still]) < -0.5
    assert baseline.log_ratio(simulated(5, [2])[0], since) == 0
    assert profile(back).evidence(baseline) < 0
    assert profile(still).evidence(baseline) > 0
    assert profile(simulated(6, [3] * 50)).evidence(baseline) == 0


def answers(text, stratum=1):
    return profile([bytes([stratum]) + fingerprint(text)] * 20)


def test_a_change_is_put_in_words():
    steps = "".join(
        f"Step {number}: we look at the next divisor, and it does not fit.\n" for number in range(9)
    )
    said = describe(answers(steps), answers("[No]"))
    assert said.startswith("Answers went from about 510 characters to 4")
    assert "no longer show their steps" in said
    assert describe(answers(steps), answers(steps)) == "Answers are as they were."
    assert "nothing to compare" in describe(answers(steps), answers("[No]", stratum=2))


@pytest.mark.parametrize("kind", [Profile, RunProfile])
def test_every_feature_has_words(kind):
    flat = profile([bytes(kind.WIDTH)], kind)
    for place in range(1, kind.WIDTH):
        moved = profile([bytes(place) + b"\x10" + bytes(kind.WIDTH - place - 1)], kind)
        assert "as they were" not in describe(flat, moved) + describe(moved, flat)


def run(*steps):
    tally = ToolUse()
    for tool in steps:
        tally.add(tool, error=tool == "pay")
    return b"\0" + run_fingerprint(tally)


def test_a_run_is_the_same_in_any_order_and_of_any_length():
    assert len({run(*order) for order in permutations(["search", "read", "read", "pay"])}) == 1
    assert len(run()) == len(run(*["read"] * 300)) == RunProfile.WIDTH


def test_runs_that_skip_their_work_are_noticed():
    random, track, tools = Random(1), Track.start(SIGNALS["runs"]), ["search", "read", "write", "check"]
    assert not any(
        shift(track, run(*random.choices(tools, k=random.randint(4, 8))), "runs") for _ in range(300)
    )
    alarm = next(filter(None, (shift(track, run(random.choice(tools)), "runs") for _ in range(30))))
    assert describe(alarm.before, alarm.after).startswith("Runs went from about 6 steps to 1")


@pytest.mark.parametrize(
    ("have_held", "shift", "is_found"), [(True, 6, True), (True, 0, False), (False, 6, False)]
)
def test_habits_are_compared_across_tasks_only_if_they_held_through_an_earlier_change(
    have_held, shift, is_found
):
    random, watched = np.random.default_rng(0), Watched()

    def outputs(kind, count, moved=0):
        prints = random.normal(30, 3, (count, len(FEATURES)))
        prints[:, HABITS] += moved
        return [{"task_kind": kind, "fingerprint": bytes(map(round, each)).hex()} for each in prints]

    shifts = watched.take(
        watched.measurements(outputs(1, 300) + outputs(NOVEL, 200, 0 if have_held else 6) + outputs(1, 200))
    )
    assert "behaviour_shift" not in shifts
    assert watched.take(watched.measurements(outputs(NOVEL, 200, shift))).count("behaviour_shift") == is_found
