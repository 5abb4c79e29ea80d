"""Bounded evidence from one source, the time of day, and empty results."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metamesh_services.watchdog.runs.emptiness import is_empty
from metamesh_services.watchdog.series import thinning
from tests.watchdog.watched import STRONG, Watched, draw, faulty

MARKS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)).map(bytes), min_size=1, max_size=40)


@given(MARKS)
def test_marks_stay_in_step_with_their_values(marks):
    packed = b""
    for each in marks:
        packed = thinning.appended(packed, each if any(each) else b"", 16)
    assert thinning.of_newest(packed, min(16, len(marks))) == marks[-16:]


@given(MARKS)
def test_no_source_passes_its_bound_and_no_unmarked_value_is_lost(marks):
    sample, earlier = [], b""
    for each in marks:
        has_room, earlier = thinning.sampled(earlier, each)
        sample += [each] * has_room
    assert sample == [marks[place] for place in thinning.within_bound(marks)]
    assert sample.count(bytes(2)) == marks.count(bytes(2))
    assert all([each[side] for each in sample].count(mark) <= 2 for side in (0, 1) for mark in (1, 2, 3))


def marked(batch, sources):
    for number, delivery in enumerate(batch):
        delivery.marks = bytes((1 + number % sources, 0))
    return batch


@pytest.mark.parametrize(("sources", "is_found"), [(1, False), (12, True)])
def test_trouble_takes_several_sources_in_every_kind_of_signal(sources, is_found):
    faults, confidences, outcomes = Watched(), Watched(), Watched()
    faults.reply(faulty("empty", 0, 200))
    confidences.say(draw(STRONG, 200))
    outcomes.learn([True] * 200)
    found = [
        faults.take(marked(faults.measurements(faulty("empty", 1, 100)), sources)),
        confidences.take(marked(confidences.confidences([0.3] * 100), sources)),
        outcomes.take(marked(outcomes.outcomes([False] * 100), sources)),
    ]
    assert list(map(bool, found)) == [is_found] * 3


def test_a_slow_afternoon_is_usual_but_the_same_slowness_at_night_is_not():
    watched, random = Watched(), Random(0)

    def hours(count, factor):
        found = []
        for _ in range(count):
            watched.clock.set_to(watched.clock.now() + 3600 - 8)
            found += watched.reply([{"latency_ms": factor * random.uniform(900, 1100)} for _ in range(8)])
        return found

    assert [each for _ in range(5) for each in hours(18, 1) + hours(6, 1.9)] == []
    assert hours(6, 1) + hours(4, 1.9) == ["latency"]


@pytest.mark.parametrize(
    "nothing",
    [
        "",
        " \n",
        "[]",
        [],
        [[]],
        {},
        {"hits": {"total": 0, "hits": []}},
        '{"rows": []}',
        {"result": None},
        "Found 0 results.",
        "I couldn't find any relevant documents.",
    ],
)
def test_nothing_is_empty_in_any_usual_shape(nothing):
    assert is_empty(nothing)


@pytest.mark.parametrize(
    "something",
    [
        "ok",
        0,
        False,
        [0],
        {"ok": True},
        {"id": 7, "errors": []},
        {"docs": ["a"], "next": []},
        "10 results found",
    ],
)
def test_a_small_result_is_not_empty(something):
    assert not is_empty(something)
