"""Following an agent to its fallback model and back."""

from random import Random

import pytest

from tests.watchdog.watched import COCKY, MODEST, STRONG, WEAK, Watched, draw, faulty, results

REGRESSION = ["confidence_regression"]
ACCURACY = "accuracy_regression"


def ids(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


@pytest.fixture
def regressed():
    watched = Watched()
    assert watched.say(draw(STRONG, 300) + draw(WEAK, 40)) == REGRESSION
    return watched


def test_a_fallback_is_judged_by_its_own_habits_and_its_agent_is_never_healthy(regressed):
    regressed.switch("spare")
    assert regressed.say(draw(MODEST, 300)) == []
    assert (regressed.health(), regressed.row.state, regressed.row.fallback) == (
        "unwell",
        "regressed",
        "spare",
    )
    assert (regressed.switch_status, regressed.row.question.is_unverified) == ("open", True)
    assert regressed.say([0.2] * 5) == REGRESSION
    assert (regressed.detections[-1].model, regressed.switch_status) == ("spare", "no_better")


def split(watched, primary, fallback, share, count, seed=0):
    """Outputs of both models, each a function from a random number to a measurement's fields."""
    random = Random(seed)
    on_fallback = [random.random() < share for _ in range(count)]
    made = [
        (fallback if each else primary)(random.random()) | {"model": "spare" if each else "main"}
        for each in on_fallback
    ]
    watched.reply(made)


def failing(fault, share):
    return lambda draw: {"faults": [fault] * (draw < share)}


@pytest.fixture
def refusing():
    watched = Watched()
    assert watched.reply(faulty("refusal", 0, 200) + faulty("refusal", 0.4, 30), model="main") == ["refusal"]
    watched.switch("spare", signal="refusal")
    return watched


@pytest.mark.parametrize(
    ("fallback", "status"),
    [
        (failing("refusal", 0), "better"),
        (failing("refusal", 0.4), "no_better"),
        (failing("truncated", 0.12), "better"),
        (failing("empty", 0.9), "no_better"),
    ],
)
@pytest.mark.parametrize("share", [0.5, 1])
def test_a_fallback_must_mend_the_fault_and_bring_no_greater_one(refusing, fallback, status, share):
    split(refusing, failing("refusal", 0.4), fallback, share, 220)
    assert (refusing.switch_status, refusing.health("signal_regression", signal="refusal")) == (
        status,
        "unwell",
    )
    assert refusing.reports[-1].has_control == (share < 1) or status == "no_better"


def test_the_primarys_own_share_shows_that_it_has_recovered(refusing):
    split(refusing, failing("refusal", 0.4), failing("refusal", 0), 0.5, 100)
    split(refusing, failing("refusal", 0), failing("refusal", 0), 0.5, 150, seed=1)
    assert [each.status for each in refusing.reports][-2:] == ["recovering", "primary_back"]
    assert (refusing.health("signal_regression", signal="refusal"), refusing.row.state) == ("well", "shifted")


def test_a_fallback_is_known_by_whatever_new_name_its_outputs_give(refusing):
    refusing.reply([{"model": "spare-2026-01-01"}, {"model": "main", "faults": ["refusal"]}] * 30)
    assert refusing.switch_status == "better"


def test_a_fallback_that_the_agent_stops_using_is_withdrawn(refusing):
    refusing.reply([{"model": "spare"}])
    split(refusing, failing("refusal", 0.4), None, 0, 300)
    assert refusing.switch_status == "no_better"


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
    assert (regressed.row.fallback, len(regressed.state.overview.schedule.switches)) == ("spare", 1)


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
    watched.reply([{"output_id": id} for id in ids("old", 330)], model="main")
    assert watched.learn(results(0.85, 300) + [False] * 30, ids("old", 330)) == [ACCURACY]
    watched.reply([{"output_id": id} for id in ids("old", 500)[330:]], model="main")
    watched.switch("spare", signal="accuracy")
    watched.reply([{"output_id": id} for id in ids("spare", 600)], model="spare")
    return watched


def test_late_outcomes_count_for_the_model_that_made_the_output(inaccurate):
    inaccurate.learn([False] * 100, ids("old", 500)[400:])
    inaccurate.learn([True] * 40, ids("spare", 40))
    assert (inaccurate.health(ACCURACY), inaccurate.row.accuracy) == ("unwell", 0.0)
    assert (inaccurate.switch_status, inaccurate.reports[-1].is_verified) == ("better", True)

    inaccurate.switch("")
    inaccurate.say([0.9] * 20, ids=ids("back", 20), model="main")
    inaccurate.learn([True] * 200, ids("spare", 240)[40:])
    assert inaccurate.health(ACCURACY) == "unknown"
    assert inaccurate.learn([False] * 5, ids("back", 5)) == [ACCURACY]
    assert inaccurate.health(ACCURACY) == "unwell"


def test_a_fallback_that_is_as_wrong_as_the_primary_has_not_helped(inaccurate):
    inaccurate.learn(results(0.3, 170), ids("old", 500)[330:])
    assert inaccurate.learn(results(0.3, 170), ids("spare", 170)) == []
    assert inaccurate.switch_status == "no_better"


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


def test_a_switch_for_a_trouble_that_the_watchdog_cannot_see_is_left_to_run_out():
    watched = Watched()
    watched.reply([{}] * 50, model="main")
    watched.switch("spare", signal="own")
    split(watched, failing("empty", 0), failing("empty", 0), 0.5, 50)
    assert [(each.status, each.has_control) for each in watched.reports] == [("open", False)]
