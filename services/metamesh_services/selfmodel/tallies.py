"""Recalls and run ends over time, in bounded space: one by one while few, summed in slots once many."""

from collections.abc import Iterable
from operator import add
from typing import NamedTuple

from metamesh.runtime.settings import DAY, HOUR, MINUTE

WEEK = 7 * DAY


class Tally(NamedTuple):
    """Events up to `time`. What is measured is a recall's latency, or a run's summary quality."""

    time: float
    attempts: int
    successes: int
    measured: int = 0
    total: float = 0.0

    @classmethod
    def of(cls, time: float, success: bool, measure: float | None = None) -> "Tally":
        return cls(time, 1, int(success), int(measure is not None), measure or 0.0)


class Resolution(NamedTuple):
    """A series keeps `most` tallies, for `life` seconds. Past that it is summed in ever wider `slots`.

    The widest slots must cover a whole series with fewer than `most`.
    """

    life: float
    most: int
    slots: tuple[float, ...]


# A trend has one series for each day.
TREND_RESOLUTION = Resolution(2 * WEEK, 128, (1, MINUTE, 15 * MINUTE))
TOPIC_RESOLUTION = Resolution(30 * DAY, 128, (1, MINUTE, HOUR, 8 * HOUR))


def _summed(ordered: list[Tally], slot: float) -> list[Tally]:
    merged: list[Tally] = []
    for tally in ordered:
        if merged and merged[-1].time // slot == tally.time // slot:
            merged[-1] = Tally(tally.time, *map(add, merged[-1][1:], tally[1:]))
        else:
            merged.append(tally)
    return merged


def downsampled(tallies: Iterable[Tally], now: float, resolution: Resolution) -> list[Tally]:
    """Oldest first."""
    series = sorted(tally for tally in tallies if now - tally.time <= resolution.life)
    for slot in resolution.slots:
        if len(series) > resolution.most:
            series = _summed(series, slot)
    return series[-resolution.most :]


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(Tally(0, 0, 0), *tallies, strict=True)))
