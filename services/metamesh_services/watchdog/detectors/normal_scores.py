"""Sums the evidence that values have become worse, by each one's rank in the baseline.

Ranks ask nothing of a distribution's shape, so a long tail of latencies is no harder than a bell curve.
"""

from math import exp
from statistics import NormalDist
from typing import ClassVar, Self

from msgspec import field

from metamesh_services.watchdog.detectors.base import WARM_UP, WINDOW, Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.detectors.overdispersion import Overdispersion
from metamesh_services.watchdog.series.histogram import Histogram

# The shifts that it looks for, in standard deviations.
SHIFTS = (0.5, 1.0, 2.0)
# No one value counts for more, so that a few outliers are no change.
MAX_SCORE = 2.2
# The evidence that is passed about once in N healthy values is N times this. Found by simulation.
CALIBRATION = 0.3

_quantile = NormalDist().inv_cdf


def normal_score(value: int, baseline: Histogram) -> float:
    """Higher for worse."""
    rank = (baseline.count_up_to(value) - baseline.counts.get(value, 0) / 2 + 0.5) / (baseline.size + 1)
    return max(-MAX_SCORE, min(MAX_SCORE, -_quantile(min(0.999, max(0.001, rank)))))


def tolerated(score: float, value: int, baseline: Histogram, tolerance: int) -> float:
    """A value within `tolerance` bins of the mean is not worse, however it ranks."""
    return min(score, 0.0) if value >= baseline.mean - tolerance else score


class NormalScores(Detector, tag="normal_scores", gc=False):
    TOLERANCE: ClassVar[int] = 1

    sums: tuple[float, ...] = (0.0, 0.0, 0.0)
    bursts: Overdispersion = field(default_factory=Overdispersion)

    def update(self, value: bytes, past: Past[Histogram], sensitivity: Sensitivity) -> Change | None:
        if past.seen.size < WARM_UP:
            return None
        self.bursts.add(score := normal_score(value[0], past.seen))
        score = tolerated(score, value[0], past.seen, self.TOLERANCE)
        self.sums = tuple(
            [
                min(1e100, (total + 1) * exp(shift * (score - shift / 2)))
                for total, shift in zip(self.sums, SHIFTS, strict=True)
            ]
        )
        evidence, needed = sum(self.sums) / len(SHIFTS), CALIBRATION * 100_000 / sensitivity.false_alarms
        if evidence < needed or evidence < needed ** self.bursts.factor():
            return None
        total, splits = 0.0, []
        newest_first = (past.window + value)[::-1][: min(WINDOW, past.seen.size + 1 - WARM_UP)]
        for length, each in enumerate(newest_first, 1):
            total += tolerated(normal_score(each, past.seen), each, past.seen, self.TOLERANCE)
            splits.append((total * abs(total) / length, length))
        return Change(max(splits)[1], "worse")

    def restarted(self) -> Self:
        return type(self)(bursts=self.bursts.without_latest())


class LargeRise(NormalScores, tag="large_rise", gc=False):
    """For costs, where less than about 40% more is not worth a word."""

    TOLERANCE = 6
