"""How much quality differs between two sides, with an interval that is valid whenever grading stops.

The interval is the asymptotic confidence sequence of Waudby-Smith et al., "Time-uniform central limit theory
and asymptotic confidence sequences" (2024). People's grades correct a judge's as in Angelopoulos et al.,
"PPI++: efficient prediction-powered inference" (2023).
"""

from collections import defaultdict
from collections.abc import Mapping
from math import log, sqrt
from typing import NamedTuple

# For each graded output, by its sequence: its stratum, and its grade from 0 to 1.
Grades = Mapping[int, tuple[int, float]]

# With fewer grades on a side, their mean is too far from normal.
MIN_GRADES = 15
# Each side's variance counts two more grades that are as far apart as can be. Without them, a few equal
# grades would pass for certainty.
PRIOR_GRADES, PRIOR_SQUARES = 2, 0.5
# A large drop is this many standard deviations of the grades, within these bounds.
LARGE, LEAST_LARGE, MOST_LARGE = 0.4, 0.05, 0.2


class Estimate(NamedTuple):
    """`variance` is that of the difference, and `spread` the standard deviation of one grade."""

    before: float
    after: float
    variance: float
    spread: float
    counts: tuple[int, int]

    @property
    def difference(self) -> float:
        return self.after - self.before

    @property
    def is_usable(self) -> bool:
        return min(self.counts) >= MIN_GRADES

    @property
    def large_drop(self) -> float:
        return min(MOST_LARGE, max(LEAST_LARGE, LARGE * self.spread))

    def interval(self, error: float) -> tuple[float, float]:
        """Of the difference. The chance that it ever misses the true one is `error`."""
        # It is tightest around the number of grades that it takes to see a large drop.
        information = self.large_drop**2 / self.variance
        radius = sqrt(self.variance * (1 + 1 / information) * log((1 + information) / error**2))
        return round(max(-1.0, self.difference - radius), 4), round(min(1.0, self.difference + radius), 4)

    @property
    def log_odds_of_large_drop(self) -> float:
        """Against no drop at all."""
        return self.large_drop * (-self.difference - self.large_drop / 2) / self.variance


def _by_stratum(grades: Grades) -> dict[int, list[float]]:
    strata = defaultdict(list)
    for stratum, grade in grades.values():
        strata[stratum].append(grade)
    return strata


def compare(before: Grades, after: Grades) -> Estimate | None:
    """Like with like: over the strata that both sides have, each weighted by what both know of it."""
    old, new = _by_stratum(before), _by_stratum(after)
    weights = {key: 1 / (1 / len(old[key]) + 1 / len(new[key])) for key in old if key in new}
    if not (whole := sum(weights.values())):
        return None
    levels, variances, counts, variance = [], [], [], 0.0
    for side in (old, new):
        means = {key: sum(side[key]) / len(side[key]) for key in weights}
        squares = sum((grade - means[key]) ** 2 for key in weights for grade in side[key])
        counts.append(sum(len(side[key]) for key in weights))
        variances.append((squares + PRIOR_SQUARES) / (counts[-1] - len(weights) + PRIOR_GRADES))
        levels.append(sum(weight * means[key] for key, weight in weights.items()) / whole)
        variance += variances[-1] * sum(w * w / len(side[key]) for key, w in weights.items()) / whole**2
    return Estimate(levels[0], levels[1], variance, sqrt(sum(variances) / 2), (counts[0], counts[1]))


def _pairs(judge: Grades, people: Grades) -> list[tuple[float, float]]:
    return [(judge[sequence][1], grade) for sequence, (_, grade) in people.items() if sequence in judge]


def _trust(judge: tuple[Grades, Grades], people: tuple[Grades, Grades]) -> float:
    """The slope of people's grades on the judge's, within each side. A judge that tells nothing gets 0."""
    products = squares = 0.0
    for pairs in filter(None, map(_pairs, judge, people)):
        judged, true = (sum(column) / len(pairs) for column in zip(*pairs, strict=True))
        products += sum((x - judged) * (y - true) for x, y in pairs)
        squares += sum((x - judged) ** 2 for x, _ in pairs)
    return min(1.0, max(0.0, products / squares)) if squares else 0.0


def corrected(judge: tuple[Grades, Grades], people: tuple[Grades, Grades]) -> Estimate | None:
    """What people would find if they graded all that the judge has. Each argument is before and after."""
    trust, alone, judged = _trust(judge, people), compare(*people), compare(*judge)
    errors = [
        {key: (stratum, grade - trust * own[key][1]) for key, (stratum, grade) in side.items() if key in own}
        for own, side in zip(judge, people, strict=True)
    ]
    if not (alone and judged and (error := compare(*errors)) and error.is_usable):
        return alone
    variance = trust**2 * judged.variance + error.variance
    before, after = trust * judged.before + error.before, trust * judged.after + error.after
    helped = Estimate(before, after, variance, alone.spread, judged.counts)
    return helped if variance < alone.variance else alone


def agreement(judge: tuple[Grades, Grades], people: tuple[Grades, Grades]) -> tuple[float, int] | None:
    """Of the outputs that both have graded: the share on which they are under 0.5 apart, and how many."""
    pairs = [pair for side in map(_pairs, judge, people) for pair in side]
    return (sum(abs(x - y) < 0.5 for x, y in pairs) / len(pairs), len(pairs)) if pairs else None
