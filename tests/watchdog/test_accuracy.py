"""The accuracy detector, on simulated outcomes."""

from random import Random

import pytest

from tests.watchdog.watched import COCKY, WEAK, Watched, draw, results

DROP = ["accuracy_regression"]


@pytest.mark.parametrize("accuracy", [0.0, 0.2, 0.6, 0.95, 1.0])
def test_steady_accuracy_raises_nothing(accuracy):
    assert Watched().learn(results(accuracy, 4000)) == []


def test_a_drop_fires_once_and_lasts_until_accuracy_returns():
    watched = Watched()
    assert watched.learn(results(0.8, 300)) == []
    assert watched.learn(results(0.45, 100, seed=1)) == DROP
    assert watched.learn(results(0.45, 3000, seed=2)) == []
    assert (watched.row.state, watched.health("accuracy_regression")) == ("regressed", "unwell")
    assert watched.row.baseline_accuracy == pytest.approx(0.8, abs=0.06)
    assert watched.learn(results(0.8, 100, seed=3)) == []
    assert watched.health("accuracy_regression") == "well"
    assert watched.learn(results(0.3, 100, seed=4)) == DROP


def test_a_model_that_gets_worse_and_surer_is_caught_while_its_shift_is_open():
    watched = Watched()
    watched.say(draw(WEAK, 300))
    watched.learn(results(0.8, 300))
    assert watched.say(draw(COCKY, 40)) == ["confidence_shift"]
    assert watched.learn(results(0.2, 40)) == DROP


def test_an_improvement_is_learned_so_that_losing_it_is_noticed():
    watched = Watched()
    assert watched.learn(results(0.55, 2500) + results(0.9, 500, seed=1)) == []
    assert watched.learn(results(0.55, 100, seed=2)) == DROP


def test_habitual_streaks_of_failures_are_learned_and_hide_no_lasting_drop():
    random, watched = Random(0), Watched()
    streaky = [c for seed in range(800) for c in results(random.choice([0.95, 0.95, 0.9, 0.4]), 10, seed)]
    watched.learn(streaky[:1000])
    assert watched.learn(streaky[1000:]) == []
    assert watched.learn(results(0.4, 200)) == DROP


def test_accepting_makes_the_lower_accuracy_the_baseline():
    watched = Watched()
    watched.learn(results(0.9, 300) + results(0.5, 200, seed=1))
    watched.accept()
    assert (watched.health("accuracy_regression"), watched.learn(results(0.5, 500, seed=2))) == ("well", [])


def test_a_change_in_confidence_lowers_the_bar_for_the_outcomes_that_follow():
    def delay(habit):
        watched = Watched()
        watched.say(draw(WEAK, 300))
        watched.learn(results(0.8, 300))
        watched.say(draw(habit, 40, seed=1))
        return next(n for n, correct in enumerate([False, True, False] * 30) if watched.learn([correct]))

    assert delay(COCKY) < 0.7 * delay(WEAK)


def test_a_harmless_change_in_confidence_accuses_nobody():
    watched = Watched()
    watched.say(draw(WEAK, 300))
    watched.learn(results(0.8, 300))
    assert watched.say(draw(COCKY, 40)) + watched.learn(results(0.8, 300, seed=1)) == ["confidence_shift"]
