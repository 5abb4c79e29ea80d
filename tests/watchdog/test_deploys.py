from random import Random

from metamesh_services.watchdog.diagnosis.deploys import Deploys
from metamesh_services.watchdog.series.timeline import Moment
from tests.watchdog.watched import Watched, results


def test_the_first_version_does_not_arrive_but_a_release_and_its_rollback_do():
    deploys = Deploys()
    for number in range(2100):
        deploys.note("v2" if 600 <= number < 2000 else "v1", "big", Moment(number, number), number)
    assert [(at.ordinal, name) for at, _, name in deploys.arrivals()] == [(600, "v2"), (2000, "v1")]


def test_a_version_is_retired_once_it_is_silent_for_longer_than_a_canary_would_be():
    deploys = Deploys()
    for number in range(1000):
        deploys.note("canary" if number % 50 == 49 and number < 700 else "v1", None, Moment(number), number)
        assert not deploys.is_retired("canary") or number < 250
    for number in range(1000, 1300):
        deploys.note("v1", None, Moment(number), number)
    assert (deploys.is_retired("canary"), deploys.is_retired("v1")) == (True, False)


def _blamed(accuracy_at, seed):
    """Outcomes alone, with a release every 150. Whether the first regression is put down to one."""
    watched, random = Watched(), Random(seed)
    for first in range(0, 1500, 150):
        correct = [random.random() < accuracy_at(n) for n in range(first, first + 150)]
        if watched.learn(correct, agent_version=f"v{first}"):
            return bool(watched.detections[0].release)
    raise AssertionError("no regression")


def test_a_release_is_blamed_for_a_step_and_seldom_for_a_slow_decline():
    assert sum(_blamed(lambda n: 0.9 if n < 600 else 0.55, seed) for seed in range(20)) >= 17
    assert sum(_blamed(lambda n: 0.95 - max(0, n - 300) / 1500, seed) for seed in range(20)) <= 7


def test_a_baseline_of_quality_learns_nothing_while_a_question_is_open():
    watched = Watched()
    watched.reply([{}] * 100, agent_version="v1")
    watched.learn(results(0.9, 200))
    baseline = watched.row.baseline_accuracy
    watched.reply([{}] * 20, agent_version="v2")
    watched.learn([True] * 200)
    assert watched.row.baseline_accuracy == baseline
    watched.accept()
    assert watched.row.baseline_accuracy > baseline
