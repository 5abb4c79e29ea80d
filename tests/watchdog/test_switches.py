"""Following an agent to its fallback model and back."""

import pytest

from tests.watchdog.watched import COCKY, MODEST, STRONG, WEAK, Watched, draw, results

REGRESSION = ["confidence_regression"]
ACCURACY = "accuracy_regression"


def ids(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


@pytest.fixture
def regressed():
    watched = Watched()
    assert watched.say(draw(STRONG, 300) + draw(WEAK, 40)) == REGRESSION
    return watched


def test_a_fallback_is_judged_by_its_own_habits(regressed):
    regressed.switch("spare")
    assert regressed.health() == "unknown"
    assert regressed.say(draw(MODEST, 300)) == []
    assert (regressed.health(), regressed.row.state, regressed.row.model) == ("well", "healthy", "spare")
    assert regressed.say([0.2] * 5) == REGRESSION
    assert regressed.detections[-1].model == "spare"


def test_a_switch_that_was_not_applied_changes_nothing(regressed):
    regressed.switch("spare", applied=False)
    regressed.say(draw(WEAK, 50))
    assert regressed.health() == "unwell"


def test_a_primary_that_comes_back_well_is_soon_known_to_be(regressed):
    regressed.switch("spare", seconds=100)
    regressed.say(draw(MODEST, 99), model="spare")
    regressed.clock.set_to(regressed.clock.now() + 1)
    assert regressed.health() == "unknown"
    assert regressed.say(draw(STRONG, 12, seed=1), model="main") == []
    assert (regressed.health(), regressed.row.state) == ("well", "healthy")


def test_a_primary_that_comes_back_still_bad_is_soon_reported_again(regressed):
    for turn in range(3):
        regressed.switch("spare")
        assert regressed.say(draw(MODEST, 60, turn), model="spare") == []
        regressed.switch("")
        assert regressed.say(draw(WEAK, 10, turn), model="main") == REGRESSION
        assert regressed.health() == "unwell"
    assert regressed.row.baseline_confidence > 0.94
    assert regressed.state.get(("confidence", "unspecified", 0)).tracks["spare"].baseline.size == 180


def test_renewing_a_switch_extends_it(regressed):
    regressed.switch("spare", seconds=50)
    regressed.say(draw(MODEST, 40))
    regressed.switch("spare", seconds=500)
    assert regressed.say(draw(MODEST, 100, seed=1)) == []
    assert (regressed.row.model, regressed.health()) == ("spare", "well")


@pytest.mark.parametrize("labelled", [True, False])
def test_outputs_in_flight_are_not_charged_to_the_other_model(labelled):
    main, spare = ({"model": name} if labelled else {} for name in ("main", "openai:spare"))
    watched = Watched()
    watched.say([0.9] * 100, **main)
    watched.switch("spare")
    assert watched.say([0.9] * 30, **main) + watched.say([0.5] * 200, **spare) == []
    watched.switch("")
    assert watched.say([0.5] * 30, **spare) + watched.say([0.9] * 100, **main) == []
    assert watched.row.baseline_confidence == pytest.approx(0.9, abs=0.01)


def test_a_primary_that_returns_to_its_habit_from_before_a_shift_has_not_regressed():
    watched = Watched()
    assert watched.say(draw(WEAK, 300) + draw(COCKY, 200)) == ["confidence_shift"]
    watched.switch("spare")
    watched.say(draw(MODEST, 50))
    watched.switch("")
    assert watched.say(draw(WEAK, 200, seed=1)) == []
    assert watched.row.state == "healthy"


@pytest.fixture
def inaccurate():
    watched = Watched()
    watched.say([0.9] * 500, ids=ids("old", 500), model="main")
    assert watched.learn(results(0.85, 300) + [False] * 30, ids("old", 330)) == [ACCURACY]
    watched.switch("spare")
    watched.say([0.8] * 600, ids=ids("spare", 600), model="spare")
    return watched


def test_late_outcomes_count_for_the_model_that_made_the_output(inaccurate):
    inaccurate.learn([False] * 100, ids("old", 500)[400:])
    assert inaccurate.health(ACCURACY) == "unknown"
    inaccurate.learn([True] * 40, ids("spare", 40))
    assert (inaccurate.health(ACCURACY), inaccurate.row.accuracy) == ("well", 1.0)

    inaccurate.switch("")
    inaccurate.say([0.9] * 20, ids=ids("back", 20), model="main")
    inaccurate.learn([True] * 200, ids("spare", 240)[40:])
    assert inaccurate.health(ACCURACY) == "unknown"
    assert inaccurate.learn([False] * 5, ids("back", 5)) == [ACCURACY]
    assert inaccurate.health(ACCURACY) == "unwell"


def test_a_fallback_that_is_as_wrong_as_the_primary_has_not_helped(inaccurate):
    assert inaccurate.learn(results(0.3, 60), ids("spare", 60)) == []
    assert inaccurate.health(ACCURACY) == "unwell"


def test_tracing_ends_once_the_primary_has_long_been_back(inaccurate):
    inaccurate.switch("")
    inaccurate.say([0.9] * 2100, ids=ids("back", 2100), model="main")
    assert inaccurate.state.overview.schedule is None
    inaccurate.learn([True] * 30)
    assert inaccurate.health(ACCURACY) == "well"


def test_accepting_the_fallback_alone_leaves_the_primary_to_be_tried_against_its_baseline(regressed):
    regressed.switch("spare")
    regressed.say(draw(MODEST, 50))
    regressed.accept(keep_switch=True)
    regressed.switch("")
    regressed.say(draw(WEAK, 100))
    assert regressed.health() == "unwell"


def test_a_second_operators_accept_keeps_the_baseline_that_the_first_made(regressed):
    regressed.accept()
    regressed.accept()
    assert regressed.say([0.05] * 30)


def test_accepting_during_a_switch_drops_the_primarys_baseline(regressed):
    regressed.switch("spare")
    regressed.say(draw(MODEST, 50))
    regressed.accept()
    regressed.switch("")
    assert (regressed.say(draw(WEAK, 100)), regressed.health()) == ([], "well")


@pytest.mark.parametrize(("habit", "found", "status"), [(COCKY, [ACCURACY], "unwell"), (WEAK, [], "unknown")])
def test_the_confidence_that_came_with_a_drop_in_accuracy_fails_a_trial_without_outcomes(
    habit, found, status
):
    watched = Watched()
    watched.say(draw(WEAK, 300))
    watched.learn(results(0.8, 300))
    assert watched.say(draw(COCKY, 150)) + watched.learn(results(0.3, 40)) == ["confidence_shift", ACCURACY]
    watched.switch("spare")
    watched.say(draw(MODEST, 50), model="spare")
    watched.switch("")
    assert (watched.say(draw(habit, 20, seed=1), model="main"), watched.health(ACCURACY)) == (found, status)


def test_an_episode_long_after_a_switch_still_ends(regressed):
    regressed.switch("spare")
    regressed.say(draw(MODEST, 50), model="spare")
    regressed.switch("")
    regressed.say(draw(STRONG, 2100, seed=1), model="main")
    assert (regressed.state.overview.schedule, regressed.say(draw(WEAK, 40, seed=2))) == (None, REGRESSION)
    assert (regressed.say(draw(STRONG, 50, seed=3)), regressed.health()) == ([], "well")


def test_a_fallback_that_states_no_confidence_is_a_lost_signal(regressed):
    regressed.switch("spare")
    assert regressed.say([None] * 20, model="spare") == ["signal_lost"]
