from random import Random

import pytest

from metamesh.events import Detection
from metamesh_services.watchdog.diagnosis.deploys import Deploys
from metamesh_services.watchdog.diagnosis.onset import Value, step_odds
from metamesh_services.watchdog.quality import opening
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
    assert sum(_blamed(lambda n: 0.95 - max(0, n - 300) / 1500, seed) for seed in range(20)) <= 2


def _convicted(grade_at, restyled=None):
    """A judge grades all that it is asked to, and there is a release every 400. The regression, if any."""
    watched, random, outputs = Watched(), Random(1), {}
    agent = watched.state
    for number in range(2400):
        (output,) = watched.measurements([{}], agent_version=f"v{number // 400}")
        outputs[output.sequence] = output.event.output_id, grade_at(number) + random.uniform(-0.15, 0.15)
        watched.give(agent, output)
        if number % 400 == 20 and output.event.agent_version == restyled:
            opening.note_release_change(agent, restyled, "Answers are longer.")
        while agent.requests:
            request = agent.requests.pop(0)
            id, grade = outputs[request.output_sequence]
            about = request.model_dump(include={"question_id", "output_sequence"})
            watched.give(agent, *watched.outcomes([grade], [id], name="judge", graded_by="judge", **about))
        if found := [each for each in agent.findings if type(each) is Detection]:
            return found[0].detector, output.event.agent_version, found[0].release
    return None


@pytest.mark.parametrize("restyled", [None, "v2"])
def test_a_release_that_is_worse_than_the_last_good_one_is_blamed_only_if_the_fall_came_with_it(restyled):
    def decline(number):
        return 0.8 - max(0, number - 400) / 4000

    def step(number):
        return 0.8 - 0.2 * (number >= 800)

    assert _convicted(decline, restyled) == ("verdict", "v2", None)
    assert _convicted(step, restyled) == ("verdict", "v2", "v2")


@pytest.mark.parametrize("seed", range(5))
def test_a_step_and_a_decline_are_told_apart_whatever_the_unit_and_the_level(seed):
    random = Random(seed)
    unit, level = random.uniform(0.01, 100), random.uniform(-50, 50)

    def odds(fall_at):
        values = [Value(age, level - unit * (fall_at(age) + random.gauss(0, 0.2))) for age in range(1, 300)]
        return step_odds(values, 60, 80)

    assert odds(lambda age: age <= 60) > 4
    assert odds(lambda age: max(0, 1 - age / 150)) < -4


@pytest.mark.parametrize(("debt", "times", "opens"), [(0, 1.1, True), (200, 1.1, False), (200, 5, True)])
def test_calls_spent_on_a_false_suspicion_raise_the_bar_but_do_not_hide_a_stronger_one(
    monkeypatch, debt, times, opens
):
    watched = Watched()
    watched.reply([{}] * 100)
    agent = watched.state
    agent.overview.quality.judges, agent.overview.quality.debt = ["score:judge"], debt
    monkeypatch.setattr(opening, "_strength", lambda _: times * opening.SUSPICIOUS)
    watched.give(agent, *watched.measurements([{}]))
    assert bool(agent.overview.quality.question) is opens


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
