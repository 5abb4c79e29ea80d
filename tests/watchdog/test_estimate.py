"""The sequential test and its correction by people, on simulated grades."""

from random import Random

import pytest

from metamesh_services.watchdog.quality import wording
from metamesh_services.watchdog.quality.estimate import MIN_GRADES, Estimate, agreement, compare, corrected
from metamesh_services.watchdog.quality.question import Change, Finding, QualityQuestion
from metamesh_services.watchdog.quality.sides import Side


def grades(random, rate, count, stratum=0, first=0):
    return {first + n: (stratum, float(random.random() < rate)) for n in range(count)}


def head(graded, count):
    return dict(list(graded.items())[:count])


@pytest.mark.parametrize("rate", [0.5, 0.95])
def test_the_interval_holds_however_often_one_looks(rate):
    random, misses = Random(1), 0
    for _ in range(150):
        before, after = grades(random, rate, 300), grades(random, rate, 300)
        looks = (compare(head(before, n), head(after, n)).interval(0.1) for n in range(MIN_GRADES, 300, 5))
        misses += any(low > 0 or high < 0 for low, high in looks)
    assert misses <= 15


def test_a_harder_mix_of_tasks_is_no_drop():
    random = Random(2)
    before = grades(random, 0.95, 180, 1) | grades(random, 0.4, 20, 2, 1000)
    after = grades(random, 0.95, 20, 1) | grades(random, 0.4, 180, 2, 1000) | grades(random, 0, 50, 3, 2000)
    estimate = compare(before, after)
    assert (abs(estimate.difference) < 0.1, estimate.counts) == (True, (200, 200))
    assert compare(grades(random, 1, 30, 1), grades(random, 1, 30, 2)) is None


def test_a_few_equal_grades_rule_nothing_out():
    estimate = compare(grades(Random(), 1, 20), grades(Random(), 1, 20))
    assert estimate.interval(0.1)[0] < -estimate.large_drop


def test_people_take_a_judges_bias_out_and_the_judge_narrows_their_interval():
    random, held = Random(3), 0
    for _ in range(100):
        true = [{n: (0, random.gauss(mean, 0.18)) for n in range(300)} for mean in (0.6, 0.5)]
        judge = tuple(
            {n: (0, grade + bias + random.gauss(0, 0.08)) for n, (_, grade) in side.items()}
            for side, bias in zip(true, (0, 0.15), strict=True)
        )
        people = tuple(head(side, 60) for side in true)
        low, high = (estimate := corrected(judge, people)).interval(0.1)
        held += low <= -0.1 <= high
        assert compare(*judge).difference > 0
        assert estimate.variance < compare(*people).variance
    assert held >= 90


def test_agreement_counts_the_outputs_that_both_have_graded():
    judge, people = ({1: (0, 0.9), 2: (0, 0.9)}, {3: (0, 0.1)}), ({1: (0, 1.0), 2: (0, 0.0)}, {4: (0, 1.0)})
    assert agreement(judge, people) == (0.5, 2)


def test_a_bound_just_under_zero_is_not_shown_as_zero():
    question = QualityQuestion("q", Change("behaviour", None), Side(), Side(), 0, verdict="worse")
    found = Finding("worse", "score:judge", Estimate(0.8, 0.5, 0.01, 0.4, (20, 20)), (-0.596, -0.004))
    assert "(between -0.60 and -0.004)" in wording.verdict(question, found)
