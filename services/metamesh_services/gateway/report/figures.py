"""From daily sums to figures: each measure in a period, against the period before."""

import math
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import NamedTuple

from metamesh.questions.rollups import LONGEST_REPORT
from metamesh.runtime.settings import DAY, parse_duration
from metamesh_services.gateway.report.contents import Figure, Unit

# For each day, the count and the total of each measure.
Days = dict[int, dict[str, tuple[int, float]]]

EPOCH = date(1970, 1, 1)
# A trend takes this many standard errors, which chance gives once in a hundred, and this many values a side.
CLEAR, ENOUGH = 2.58, 20
# Of the scores, and of the protocols of confidence, those with the most values are shown.
MAX_OF_A_FAMILY = 6


class Period(NamedTuple):
    """Whole UTC days, numbered from 1970-01-01. `is_over` is false while its last day is today."""

    last: int
    length: int
    is_over: bool = True

    @property
    def first(self) -> int:
        return self.last - self.length + 1

    @property
    def days(self) -> range:
        return range(self.first, self.last + 1)

    @property
    def days_before(self) -> range:
        return range(self.first - self.length, self.first)


def date_of(day: int) -> date:
    return EPOCH + timedelta(days=day)


def days_in(since: str) -> int:
    """Raises ValueError with words for the user."""
    seconds = parse_duration(since)
    if not 0 < seconds <= LONGEST_REPORT * DAY or seconds % DAY:
        raise ValueError(f"expected whole days, from 1d to {LONGEST_REPORT}d")
    return int(seconds // DAY)


def period_until(until: date | None, length: int, now: float) -> Period:
    today = int(now // DAY)
    last = min(max((until - EPOCH).days, 0), today) if until else today
    return Period(last, length, is_over=last < today)


class Measure(NamedTuple):
    """`source` is its name in the sums. One that ends in a colon is a family, and `{}` is a member's name."""

    name: str
    source: str
    title: str
    unit: Unit


MEASURES = (
    Measure("outputs", "volume", "Outputs", "count"),
    Measure("accuracy", "accuracy", "Accuracy", "share"),
    Measure("score:{}", "score:", "Score '{}'", "score"),
    Measure("faults", "outputs", "Outputs with a fault", "share"),
    Measure("run_failure", "run_failure", "Failed runs", "share"),
    Measure("confidence:{}", "confidence:", "Confidence ({})", "score"),
    Measure("cost", "cost", "Cost in US dollars", "usd"),
    Measure("latency", "latency", "Mean latency", "ms"),
    Measure("input_tokens", "input_tokens", "Mean tokens in a prompt", "tokens"),
    Measure("tokens", "tokens", "Mean tokens in a reply", "tokens"),
)


def with_volume(days: Days) -> Days:
    """One agent's sums, with its number of outputs. With no outputs, each confidence stands for one."""
    return {
        day: sums | ({"volume": volume} if (volume := sums.get("outputs") or sums.get("confidences")) else {})
        for day, sums in days.items()
    }


def add_days(whole: Days, part: Mapping[int, Mapping[str, tuple[int, float]]]) -> None:
    for day, sums in part.items():
        into = whole.setdefault(day, {})
        for name, (count, total) in sums.items():
            known = into.get(name, (0, 0.0))
            into[name] = known[0] + count, known[1] + total


def summed(days: Days, source: str, span: Iterable[int]) -> tuple[int, float]:
    pairs = [days[day][source] for day in span if source in days.get(day, ())]
    return sum(count for count, _ in pairs), sum(total for _, total in pairs)


def _value(days: Days, measure: Measure, span: Iterable[int]) -> float | None:
    count, total = summed(days, measure.source, span)
    if not count:
        return None
    return count if measure.unit == "count" else round(total if measure.unit == "usd" else total / count, 8)


def _change(days: Days, measure: Measure, period: Period, first_seen: int) -> float | None:
    spans = period.days, period.days_before
    if measure.unit in ("count", "usd"):
        # A total compares only with one over as long a time, so a day that is not over is left out of both.
        if first_seen > period.days_before[0]:
            return None
        spans = spans if period.is_over else (spans[0][:-1], spans[1][:-1])
    now, before = (_value(days, measure, span) for span in spans)
    if now is None or before is None:
        return None
    if measure.unit in ("share", "score"):
        return round(now - before, 8)
    return round(now / before - 1, 8) if before else None


def _is_clear(now: tuple[int, float], before: tuple[int, float]) -> bool:
    """A test of two proportions. For scores from 0 to 1 it overstates the variance, and so is cautious."""
    if min(now[0], before[0]) < ENOUGH:
        return False
    mean = (now[1] + before[1]) / (now[0] + before[0])
    error = math.sqrt(max(0.0, mean * (1 - mean)) * (1 / now[0] + 1 / before[0]))
    return abs(now[1] / now[0] - before[1] / before[0]) > max(CLEAR * error, 1e-6)


def _figure(days: Days, measure: Measure, period: Period, first_seen: int) -> Figure:
    now, before = (summed(days, measure.source, span) for span in (period.days, period.days_before))
    change = _change(days, measure, period, first_seen)
    is_of_quality = measure.unit in ("share", "score") and not measure.name.startswith("confidence:")
    return Figure(
        name=measure.name,
        title=measure.title,
        unit=measure.unit,
        value=_value(days, measure, period.days),
        count=now[0],
        before=_value(days, measure, period.days_before),
        count_before=before[0],
        change=change,
        trend=("up" if change > 0 else "down")
        if change and is_of_quality and _is_clear(now, before)
        else None,
        days=[_value(days, measure, [day]) for day in period.days],
        days_before=[_value(days, measure, [day]) for day in period.days_before],
    )


def figures(days: Days, period: Period, first_seen: Mapping[str, int]) -> list[Figure]:
    """Those that have a value in either period. `first_seen` has the first day of each measure's records."""
    sources, found = {name for sums in days.values() for name in sums}, list[Measure]()
    for measure in MEASURES:
        if measure.source.endswith(":"):
            family = sorted(name for name in sources if name.startswith(measure.source))
            family.sort(key=lambda name: -summed(days, name, period.days)[0])
            found += [
                Measure(name, name, measure.title.format(name.partition(":")[2]), measure.unit)
                for name in family[:MAX_OF_A_FAMILY]
            ]
        elif measure.source in sources:
            found.append(measure)
    return [_figure(days, measure, period, first_seen.get(measure.source, 0)) for measure in found]
