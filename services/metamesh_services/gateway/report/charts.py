"""Lays out a figure's days as a chart. Across, places are percentages, so that text keeps its size."""

from datetime import timedelta
from itertools import pairwise
from math import floor, log10
from typing import NamedTuple

from metamesh_services.gateway.report.contents import Figure, Report
from metamesh_services.gateway.report.tables import NO_DATA, amount, day_name

# In pixels: the top and the bottom of the plot. Markers go above it.
TOP, BOTTOM = 24, 104


class Column(NamedTuple):
    """One day. `y` is None if it has no data, and `markers` are the tones of what happened on it."""

    left: float
    middle: float
    y: float | None
    label: str
    is_before: bool
    markers: list[str]


class Chart(NamedTuple):
    """Every chart starts at zero. `lines` join only days that are next to each other."""

    has_bars: bool
    width: float
    columns: list[Column]
    lines: list[tuple[Column, Column]]
    top: str
    first: str
    last: str


def _ceiling(highest: float) -> float:
    power = 10.0 ** floor(log10(highest))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if step * power >= highest * 0.999999)


def chart(report: Report, figure: Figure, agent_name: str | None) -> Chart:
    """With `agent_name`, that agent's releases and incidents within the period are marked."""
    before = figure.days_before if any(each.count_before for each in report.figures) else []
    values, first = [*before, *figure.days], report.first_day - timedelta(days=len(before))
    highest = max((value for value in values if value), default=1.0)
    top = 1.0 if figure.unit == "score" or figure.name == "accuracy" else _ceiling(highest)
    top, width = max(top, highest), 100 / len(values)
    happened = [
        *(
            (r.time.date(), "violet", f"release {r.agent_version}")
            for r in report.releases
            if r.agent_name == agent_name
        ),
        *((i.detected_at.date(), "bad", "incident") for i in report.incidents if agent_name in i.agents),
    ]
    columns = []
    for place, value in enumerate(values):
        day = first + timedelta(days=place)
        events = {words: tone for when, tone, words in happened if when == day >= report.first_day}
        columns.append(
            Column(
                left=round(place * width, 3),
                middle=round((place + 0.5) * width, 3),
                y=None if value is None else round(BOTTOM - (BOTTOM - TOP) * value / top, 1),
                label=", ".join(
                    [f"{day_name(day)}: {NO_DATA if value is None else amount(value, figure.unit)}", *events]
                ),
                is_before=place < len(before),
                markers=sorted(set(events.values())),
            )
        )
    has_bars = figure.unit in ("count", "usd")
    lines = [(a, b) for a, b in pairwise(columns) if a.y is not None and b.y is not None and not has_bars]
    label = amount(top, figure.unit).replace(".0%", "%")
    return Chart(has_bars, round(width, 3), columns, lines, label, day_name(first), day_name(report.last_day))
