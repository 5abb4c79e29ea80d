"""What a detection says of an alarm, for each kind of signal."""

from decimal import Decimal
from typing import Any, NamedTuple

from metamesh.events import DetectionKind
from metamesh_services.watchdog.detections.differences import describe, figures
from metamesh_services.watchdog.detectors.habit_shift import HabitShift
from metamesh_services.watchdog.series.alarm import RETURN_TRIAL, VERDICT, Alarm
from metamesh_services.watchdog.series.histogram import Histogram, Percents
from metamesh_services.watchdog.series.profile import Profile


class Levels(NamedTuple):
    """`title` names the series, and `counted` what its values are of. The levels are as people know them."""

    title: str
    counted: str
    was: float
    now: float


class Words(NamedTuple):
    summary: str
    severity: float
    evidence: dict[str, Any]


def _rounded(level: float) -> float:
    """A cost may be a hundredth of a cent."""
    return round(level, 4 if abs(level) >= 0.01 else 7)


def _means(levels: Levels, name: str = "mean") -> dict[str, Any]:
    return {f"baseline_{name}": _rounded(levels.was), f"recent_{name}": _rounded(levels.now)}


def _moved(alarm: Alarm[Any], levels: Levels, was: str, now: str) -> str:
    span = f"over the last {alarm.after.size} {levels.counted}"
    if alarm.detector == VERDICT:
        return _graded(alarm, levels)
    if alarm.detector == RETURN_TRIAL:
        return (
            f"{levels.title}: still {now} since the model came back into use, {span}, against {was} before."
        )
    return f"{levels.title} {'rose' if levels.now > levels.was else 'fell'} from {was} to {now} {span}."


def _graded(alarm: Alarm[Any], levels: Levels) -> str:
    low, high = (alarm.evidence or {})["interval"]
    return (
        f"{levels.title} fell from {levels.was:.2f} to {levels.now:.2f}: it is worse by {-high:.2g} to "
        f"{-low:.2g}, in {alarm.before.size + alarm.after.size} graded outputs."
    )


def share(alarm: Alarm[Histogram], levels: Levels) -> Words:
    summary = _moved(alarm, levels, f"{levels.was:.0%}", f"{levels.now:.0%}")
    return Words(summary, 0.5 + levels.now - levels.was, _means(levels))


def score(alarm: Alarm[Histogram], levels: Levels) -> Words:
    summary = _moved(alarm, levels, f"{levels.was:.2f}", f"{levels.now:.2f}")
    return Words(summary, 0.5 + levels.was - levels.now, _means(levels))


def amount(alarm: Alarm[Histogram], levels: Levels) -> Words:
    was, now = (f"about {Decimal(f'{level:.2g}'):,f}" for level in (levels.was, levels.now))
    # A tripling is 18 bins.
    return Words(
        _moved(alarm, levels, was, now), 0.2 + (alarm.before.mean - alarm.after.mean) / 90, _means(levels)
    )


def behaviour(alarm: Alarm[Profile], levels: Levels) -> Words:
    before, after = alarm.before, alarm.after
    if alarm.detector == HabitShift().name:
        before, after = before.pooled(), after.pooled()
    summary = describe(before, after)
    if alarm.detector == RETURN_TRIAL:
        summary = f"The model came back still changed. {summary}"
    if (alarm.evidence or {}).get("tasks_moved"):
        summary += " The tasks changed too, but by too little to explain that."
    return Words(summary, 0.4, {"features": figures(before, after)})


def missing(alarm: Alarm[Histogram], levels: Levels) -> Words:
    if alarm.kind is not DetectionKind.SIGNAL_LOST:
        return share(alarm, levels)
    run = (alarm.evidence or {}).get("nulls_in_a_row", alarm.after.size)
    summary = f"The last {run} outputs had no confidence, against {levels.was:.0%} of those before."
    return Words(summary, 0.6, {"nulls_in_a_row": run, "baseline_null_share": round(levels.was, 4)})


def accuracy(alarm: Alarm[Histogram], levels: Levels) -> Words:
    is_trial = alarm.detector == RETURN_TRIAL
    opening = "Accuracy is still low since the model came back into use" if is_trial else "Accuracy fell"
    count = f"{alarm.after.total / 100:.0f} of the last {alarm.after.size} outcomes were correct"
    summary = f"{opening}: {count} ({levels.now:.0%}), against {levels.was:.0%} before."
    summary = _graded(alarm, levels) if alarm.detector == VERDICT else summary
    return Words(summary, 0.5 + levels.was - levels.now, _means(levels, "accuracy"))


def confidence(alarm: Alarm[Percents], levels: Levels) -> Words:
    before, after = alarm.before, alarm.after
    moves = {
        centre: (before.counts.get(centre, 0) / before.size, after.counts.get(centre, 0) / after.size)
        for centre in sorted(before.counts | after.counts)
    }
    distance = sum(abs(now - was) for was, now in moves.values()) / 2
    centre, (was, now) = max(moves.items(), key=lambda move: abs(move[1][1] - move[1][0]))
    means = f"from {levels.was:.2f} to {levels.now:.2f} over the last {after.size} outputs"
    shape = f"values near {centre / 100:g} went from {was:.0%} to {now:.0%} of all"
    evidence = _means(levels) | {"distance": round(distance, 3)}
    if alarm.kind is DetectionKind.CONFIDENCE_SHIFT:
        return Words(
            f"Confidence changed its pattern: {shape}, and the mean {means}.", distance / 2, evidence
        )
    summary = f"Confidence fell {means}; {shape}."
    if alarm.detector == RETURN_TRIAL:
        summary = f"Confidence is still off since the model came back into use: it went {means}."
    return Words(summary, 0.4 + 1.5 * (levels.was - levels.now), evidence)
