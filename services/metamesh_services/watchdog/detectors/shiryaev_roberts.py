"""Sums the evidence that a rate has fallen, over every possible start and three sizes of fall.

A value between 0 and 100 counts as that much of a success, which keeps the test valid for any score.
"""

from math import log, sqrt
from typing import ClassVar, Self

from msgspec import field

from metamesh_services.watchdog.detectors.base import WARM_UP, WINDOW, Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.detectors.overdispersion import Overdispersion
from metamesh_services.watchdog.series.histogram import Histogram


def rate_of(total: float, size: int) -> float:
    """Never quite 0 or 1, as the next value may be the first of its kind."""
    return (total / 100 + 0.5) / (size + 1)


def log_likelihood(total: float, size: int) -> float:
    rate = rate_of(total, size)
    return total / 100 * log(rate) + (size - total / 100) * log(1 - rate)


def likeliest_fall(value: bytes, past: Past[Histogram]) -> Change:
    total, size = past.seen.total + value[0], past.seen.size + 1
    after, splits = 0, []
    for length, percent in enumerate((past.window + value)[::-1][: min(WINDOW, size - WARM_UP)], 1):
        after += percent
        fell = after / length < (total - after) / (size - length)
        splits.append(
            (fell, log_likelihood(after, length) + log_likelihood(total - after, size - length), -length)
        )
    return Change(-max(splits)[2], "worse")


class ShiryaevRoberts(Detector, tag="shiryaev_roberts", gc=False):
    # The falls that it looks for, as factors on the odds of a success, and the weight of each.
    FALLS: ClassVar[tuple[float, float, float]] = (1 / 2, 1 / 4, 1 / 12)
    WEIGHTS: ClassVar[tuple[float, float, float]] = (0.3, 0.6, 0.1)
    # The evidence that is passed about once in N healthy values is N times this. Found by simulation.
    CALIBRATION: ClassVar[float] = 1.5
    MIN_FAILURES: ClassVar[int] = 0
    DOUBT: ClassVar[float] = 0

    sums: tuple[float, float, float] = (0.0, 0.0, 0.0)
    bursts: Overdispersion = field(default_factory=Overdispersion)

    def update(self, value: bytes, past: Past[Histogram], sensitivity: Sensitivity) -> Change | None:
        seen = past.seen
        if seen.size < WARM_UP:
            return None
        rate, success = rate_of(seen.total, seen.size), value[0] / 100
        if (held := past.baseline) is not seen and not past.open_kind:
            # It no longer corrects itself, so take it as low as it may be.
            kept = rate_of(held.total, held.size)
            rate = max(rate, kept - 2 * sqrt(kept * (1 - kept) / held.size))
        failure, usual = 1 - success, 1 - rate
        # Written out, as this runs for nearly every signal of every event.
        (a, b, c), (f, g, h), (u, v, w) = self.sums, self.FALLS, self.WEIGHTS
        a = (a + 1) * (failure + success * f) / (usual + rate * f)
        b = (b + 1) * (failure + success * g) / (usual + rate * g)
        c = (c + 1) * (failure + success * h) / (usual + rate * h)
        self.sums = a, b, c
        # Against the plain mean, or an agent that never fails would seem to succeed in bursts.
        self.bursts.add(success - seen.total / seen.size / 100)
        evidence, needed = u * a + v * b + w * c, self.CALIBRATION * 100_000 / sensitivity.false_alarms
        if evidence < needed or evidence < needed ** self.bursts.factor(self.DOUBT):
            return None
        self.sums = min(a, 1e100), min(b, 1e100), min(c, 1e100)
        change = likeliest_fall(value, past)
        return change if (past.window + value).count(0, -change.length) >= self.MIN_FAILURES else None

    def restarted(self) -> Self:
        return type(self)(bursts=self.bursts.without_latest())


class RareFailures(ShiryaevRoberts, tag="rare_failures", gc=False):
    """For what seldom fails, where the odds can fall much further."""

    FALLS = (1 / 3, 1 / 6, 1 / 25)
    WEIGHTS = (0.1, 0.5, 0.4)
    # Corrects for overshoot of the threshold, as each failure adds much evidence at once.
    CALIBRATION = 0.5
    # One user who tries three times is no pattern.
    MIN_FAILURES = 4
    DOUBT = 15


class Intermittent(RareFailures, tag="intermittent", gc=False):
    """Speaks only on a success, and so leaves an unbroken run of failures to `NullRun`."""

    def update(self, value: bytes, past: Past[Histogram], sensitivity: Sensitivity) -> Change | None:
        change = RareFailures.update(self, value, past, sensitivity)
        return change if value[0] else None
