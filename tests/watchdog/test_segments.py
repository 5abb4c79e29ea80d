"""Where a change is: in a segment, in the whole agent, or in the traffic. All values are simulated."""

from random import Random

import pytest

from metamesh.questions.base import AskError
from metamesh.questions.watchdog import CompareRequest
from metamesh_services.watchdog.views.comparison import compare
from tests.watchdog.watched import STRONG, WEAK, Watched, draw, faulty, results

TOPICS = dict.fromkeys(("refunds", "shipping", "billing", "login"), 1)


def replies(count, refusing, mix=TOPICS, seed=0, by="labels"):
    """`refusing` is each topic's share of refusals. Every output also has one of six tenants."""
    random, outputs = Random(seed), []
    for topic in draw(mix, count, seed):
        labels = {"topic": topic, "tenant": str(random.randrange(6))}
        where = {"labels": labels} if by == "labels" else {"task_kind": [*TOPICS, "new"].index(topic) + 1}
        outputs.append({"faults": ["refusal"] * (random.random() < refusing.get(topic, 0.01))} | where)
    return outputs


def found(watched):
    return [(each.kind.value, each.labels) for each in watched.detections]


@pytest.mark.parametrize("seed", range(3))
def test_one_topic_at_fault_is_named_once_and_its_return_is_seen(seed):
    watched, key = Watched(), {"signal": "refusal", "labels": {"topic": "refunds"}}
    watched.reply(replies(600, {}, seed=seed) + replies(600, {"refunds": 0.6}, seed=seed + 10))
    assert found(watched) == [("signal_regression", {"topic": "refunds"})]
    assert watched.detections[0].summary.startswith("For topic 'refunds': Refusals rose")
    assert (watched.row.state, watched.health("signal_regression", **key)) == ("regressed", "unwell")
    watched.reply(replies(200, {}, seed=seed + 20))
    assert (watched.row.state, watched.health("signal_regression", **key)) == ("healthy", "well")


def test_a_change_in_every_topic_names_none_unless_its_first_failures_all_fall_in_one():
    named = 0
    for seed in range(10):
        watched = Watched()
        watched.reply(replies(300, {}, seed=seed) + replies(80, dict.fromkeys(TOPICS, 0.5), seed=seed + 10))
        assert found(watched)[-1] == ("signal_regression", None)
        named += len(watched.detections) - 1
    assert named <= 1


@pytest.mark.parametrize("by", ["labels", "task_kind"])
@pytest.mark.parametrize("mix", [TOPICS | {"refunds": 30}, {"new": 1}])
def test_a_changed_mix_is_not_the_agents_fault_and_hides_no_later_change(mix, by):
    watched, usual = Watched(), {"refunds": 0.4, "new": 0.5}
    watched.reply(replies(800, usual, by=by) + replies(300, usual, mix, 1, by))
    assert (found(watched), watched.row.state) == ([("traffic_shift", None)], "healthy")
    assert watched.reply(replies(100, dict.fromkeys(mix, 1), mix, 2, by)) == ["refusal"]
    assert watched.detections[-1].kind == "signal_regression"


@pytest.mark.parametrize("where", [{"labels": {"pod": "new"}}, {"task_kind": 16}])
def test_new_traffic_is_no_excuse_for_an_outage(where):
    watched = Watched()
    watched.reply([{}] * 300, labels={"pod": "old"}, task_kind=1)
    watched.reply([{"labels": {"pod": "old"}, "task_kind": 1} | where] * 30, faults=["empty"])
    assert found(watched) == [("signal_regression", None)]
    assert watched.detections[0].evidence["traffic_ruled_out"] is False


def test_labels_that_began_only_lately_excuse_nothing():
    watched = Watched()
    watched.reply(faulty("refusal", 0.01, 300) + replies(12, {}, {"login": 1}))
    watched.reply(replies(30, dict.fromkeys(TOPICS, 0.5), {"refunds": 1, "billing": 1}))
    assert found(watched) == [("signal_regression", None)]


def test_a_verdict_does_not_wait_for_segments_that_have_no_baseline_to_tell_by():
    watched = Watched()
    watched.reply(faulty("refusal", 0.01, 300) + [{"labels": {"topic": "refunds"}}] * 12)
    watched.reply([{"labels": {"topic": "billing"}}] * 3)
    watched.reply([{"labels": {"topic": each}} for each in ("refunds", "billing") * 12], faults=["refusal"])
    assert found(watched) == [("signal_regression", None)]


def test_confidence_is_compared_like_with_like_too():
    def confidences(topics, worse=()):
        habits = [WEAK if topic in ("hard", *worse) else STRONG for topic in topics]
        return [
            watched.confidences(draw(habit, 1, watched.sequence), labels={"topic": topic})[0]
            for topic, habit in zip(topics, habits, strict=True)
        ]

    watched = Watched()
    assert watched.take(confidences(draw({"easy": 9, "hard": 1}, 800))) == []
    assert watched.take(confidences(draw({"easy": 1, "hard": 3}, 300))) == ["traffic_shift"]
    assert "topic 'hard' went from" in watched.detections[0].summary
    watched.take(confidences(draw({"easy": 1, "hard": 3}, 200), worse=["easy"]))
    assert found(watched)[1:] == [("confidence_regression", {"topic": "easy"})]


def test_an_outcome_takes_its_outputs_labels():
    watched, random = Watched(), Random(0)
    watched.reply([{"labels": {"topic": topic}} for topic in TOPICS] * 3)
    for round in range(12):
        topics = draw(TOPICS, 100, round)
        batch = watched.measurements([{"labels": {"topic": topic}} for topic in topics])
        correct = [random.random() < (0.2 if round >= 8 and topic == "login" else 0.9) for topic in topics]
        outcomes = watched.outcomes(correct, [each.event.output_id for each in batch])
        watched.take(batch + outcomes)
    assert found(watched) == [("accuracy_regression", {"topic": "login"})]


def test_a_label_with_a_new_value_on_every_event_costs_nothing_lasting_and_is_reported():
    watched = Watched()
    for first in range(0, 1500, 30):
        labels = [
            {"request": f"r{n}", "session": f"s{n // 5}", "topic": "refunds"}
            for n in range(first, first + 30)
        ]
        watched.take(batch := watched.measurements([{"labels": each} for each in labels]))
        for each in batch[:3]:
            watched.say([0.9, 0.9], ids=[each.event.output_id] * 2, labels=each.event.labels)
    segments = watched.state.overview.segments
    assert ([each.value for each in segments.watched.values()], segments.overflowing()) == (
        ["refunds"],
        ["request", "session"],
    )
    assert sum(map(len, watched.hashes["state"].values())) < 30_000


def test_a_segment_that_has_gone_takes_its_episode_with_it():
    watched = Watched()
    watched.reply(replies(600, {}) + replies(200, {"refunds": 0.6}, seed=1))
    assert watched.row.state == "regressed"
    watched.clock.set_to(watched.clock.now() + 15 * 86_400)
    watched.reply(replies(300, {}, {"login": 1}))
    assert watched.row.state == "healthy"


def test_accepting_a_segments_change_raises_nothing_more():
    watched = Watched()
    watched.reply(replies(600, {}) + replies(300, {"refunds": 0.6}, seed=1))
    watched.accept()
    assert (watched.reply(replies(800, {"refunds": 0.6}, seed=2)), watched.row.state) == ([], "healthy")


def side_by_side(watched, count, empty):
    for seed in range(count // 10):
        watched.reply(faulty("empty", 0.02, 10, seed), agent_version="v1")
        watched.reply(faulty("empty", empty, 10, seed + 1000), agent_version="v2")
    return compare(watched.state, CompareRequest(agent_name="a"), watched.clock.now())


@pytest.mark.parametrize(
    ("count", "empty", "verdict"), [(30, 0.02, "too_soon"), (300, 0.02, "no_worse"), (100, 0.4, "worse")]
)
def test_two_versions_are_compared_with_intervals(count, empty, verdict):
    comparison = side_by_side(Watched(), count, empty)
    assert (comparison.baseline, comparison.candidate, comparison.verdict) == ("v1", "v2", verdict)
    (signal,) = [each for each in comparison.signals if each.signal == "empty"]
    assert signal.candidate.count == count
    assert (
        signal.candidate.low <= signal.candidate.mean < signal.candidate.high < signal.candidate.mean + 0.15
    )


def test_a_version_that_has_stopped_is_compared_on_what_it_did_and_outcomes_follow_their_outputs():
    watched = Watched()
    with pytest.raises(AskError, match="takes two"):
        compare(watched.state, CompareRequest(agent_name="a"), 0)
    for version, accuracy in (("old", 0.9), ("new", 0.5)):
        watched.take(batch := watched.measurements([{}] * 200, agent_version=version))
        watched.learn(results(accuracy, 200), [each.event.output_id for each in batch])
    assert (
        compare(watched.state, CompareRequest(agent_name="a"), 0).summary
        == "'new' is worse than 'old' in accuracy."
    )
    assert compare(watched.state, CompareRequest(agent_name="a", candidate="old"), 0).verdict == "no_worse"
