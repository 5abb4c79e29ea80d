"""Changes of behaviour through the whole life cycle, on simulated fingerprints."""

import pytest

from tests.watchdog.test_fingerprints import simulated
from tests.watchdog.watched import Watched, draw, results

SHIFT = "behaviour_shift"


def answers(kinds, seed=0, shift=0.0, by="task_kind"):
    where = {"task_kind": lambda kind: kind, "labels": lambda kind: {"topic": str(kind)}, "run_id": str}[by]
    return [{"fingerprint": value[1:].hex(), by: where(value[0])} for value in simulated(seed, kinds, shift)]


@pytest.fixture
def watched():
    watched = Watched()
    assert watched.reply(answers([1, 2] * 200), model="main") == []
    return watched


def test_a_shift_is_reported_once_and_then_learned_so_that_the_next_is_noticed(watched):
    assert watched.reply(answers([1, 2] * 20, 1, shift=2)) == ["answers"]
    assert (watched.row.state, watched.health(SHIFT, signal="answers")) == ("shifted", "unwell")
    assert "could not be ruled out" not in watched.detections[0].summary
    assert (watched.reply(answers([1, 2] * 150, 2, shift=2)), watched.row.state) == ([], "shifted")
    assert watched.health(SHIFT, signal="answers") == "unwell"
    assert watched.reply(answers([1, 2] * 20, 3, shift=-1)) == ["answers"]


def test_with_no_task_and_no_labels_traffic_cannot_be_ruled_out():
    watched = Watched()
    watched.reply(answers([1] * 300, by="run_id") + answers([2] * 30, by="run_id"))
    (detection,) = watched.detections
    assert (detection.kind, detection.evidence["traffic_ruled_out"]) == (SHIFT, False)
    assert detection.summary.endswith("a change of traffic could not be ruled out.")


@pytest.mark.parametrize("by", ["task_kind", "labels"])
@pytest.mark.parametrize("mix", [{1: 1, 2: 9}, {3: 1}])
def test_a_changed_mix_or_a_new_kind_of_task_is_a_traffic_shift(mix, by):
    watched = Watched()
    watched.reply(answers(draw({1: 9, 2: 1}, 400), by=by) + answers(draw(mix, 200), 1, by=by))
    assert ([each.kind for each in watched.detections], watched.row.state) == (["traffic_shift"], "healthy")


def test_a_shift_in_one_segment_names_it():
    watched = Watched()
    watched.reply(answers([1, 2, 3] * 150, by="labels"))
    pairs = zip(
        answers([1] * 40, 1, 2, "labels"), *(answers([n] * 40, n, by="labels") for n in (2, 3)), strict=True
    )
    watched.reply([each for three in pairs for each in three])
    assert [(each.kind, each.labels) for each in watched.detections] == [(SHIFT, {"topic": "1"})]


def test_replies_with_a_fault_are_no_change_of_behaviour(watched):
    assert watched.reply(answers([1, 2] * 30, 1, shift=4), faults=["refusal"]) == ["refusal"]


@pytest.mark.parametrize("name", [None, "judge"])
def test_a_shift_lowers_the_bar_for_the_outcomes_that_follow(name):
    def delay(shift):
        watched = Watched()
        watched.reply(answers([1] * 300, by="run_id"))
        watched.learn(results(0.8, 300), name=name)
        watched.reply(answers([1] * 30, 1, shift, by="run_id"))
        return next(
            n for n, correct in enumerate([False, True, False] * 30) if watched.learn([correct], name=name)
        )

    assert delay(2) < 0.7 * delay(0)


@pytest.mark.parametrize(("shift", "status"), [(0, "well"), (2, "unwell")])
def test_the_primarys_return_is_verified_on_the_fingerprint(watched, shift, status):
    watched.reply(answers([1, 2] * 15, 1, shift=2), model="main")
    watched.switch("spare")
    assert watched.reply(answers([1, 2] * 60, 2, shift=-2), model="spare") == []
    assert watched.health(SHIFT, signal="answers") == "unwell"
    watched.switch("")
    assert watched.reply(answers([1, 2] * 8, 3, shift), model="main") == ["answers"] * bool(shift)
    assert watched.health(SHIFT, signal="answers") == status


def test_outputs_stored_one_by_one_leave_the_same_series_as_one_batch():
    outputs, apart, together = answers([1, 2] * 120), Watched(), Watched()
    together.reply(outputs)
    for output in outputs:
        apart.reply([output])
    (ours,), (theirs,) = (each.state.get(("answers", "", 0)).tracks.values() for each in (apart, together))
    assert ours == theirs
    assert ours.window == b"".join(simulated(0, [1, 2] * 120, 0.0)[-128:])
    assert len(ours.detectors[0].axes) > 1000
