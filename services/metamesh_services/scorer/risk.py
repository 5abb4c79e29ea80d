"""The lowest threshold at which the error among presented answers is provably within a target.

This is Learn then Test: each threshold is a hypothesis, "the error from here up is over the target", with
an exact binomial test. They are tested from a strict one down, in an order fixed by the confidences alone,
until one is not rejected (fixed-sequence testing). So the chance of any false rejection is at most `LEVEL`,
whether or not error falls as confidence rises.
"""

import math
from typing import NamedTuple

import numpy as np

from metamesh_services.scorer.calibration import Floats

LEVEL = 0.1
# Thresholds are this share of the outcomes apart, or more: every further test is a chance to fail by luck.
SPACING = 0.02
# Testing starts nearest this share of the outcomes, as a stricter threshold has too few to pass and would
# end the sequence. While they are few it starts at half, kept between these multiples of `fewest_outcomes`.
START_SHARE, START_TIMES = 0.1, (2, 4)
# Until there are this many times `fewest_outcomes`, it is too early to call a target out of reach.
PATIENCE = 10


class Cut(NamedTuple):
    """How many outputs claimed `threshold` or more, and how many of those were wrong."""

    threshold: float
    presented: int
    wrong: int


def cuts(confidence: Floats, right: Floats, spacing: float = SPACING) -> list[Cut]:
    """From the strictest to the one that presents all. Equal confidences are never parted."""
    if not len(right):
        return []
    values, ranks, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    presented, wrong = np.cumsum(counts), np.cumsum(np.bincount(ranks, 1 - right))
    step, last = math.ceil(spacing * len(right)), len(values) - 1
    found, index, reached = [], -1, 0
    while index < last:
        index = min(int(presented.searchsorted(reached + step)), last)
        reached = int(presented[index])
        found.append(Cut(float(-values[index]), reached, int(wrong[index])))
    return found


def fewest_outcomes(max_error: float) -> int:
    """How many it takes if every one is right."""
    return math.ceil(math.log(LEVEL) / math.log1p(-max_error))


def _p_value(cut: Cut, max_error: float) -> float:
    """The chance of so few errors if their rate were `max_error`."""
    if cut.wrong >= max_error * cut.presented:
        return 1.0
    errors = np.arange(1, cut.wrong + 1)
    ratios = np.log((cut.presented - errors + 1) / errors * (max_error / (1 - max_error)))
    none = cut.presented * math.log1p(-max_error)
    return math.exp(none) + float(np.exp(none + np.cumsum(ratios)).sum())


def certify(candidates: list[Cut], max_error: float) -> Cut | None:
    """The last cut to pass, if the first does."""
    if not candidates:
        return None
    total, (least, most) = candidates[-1].presented, (n * fewest_outcomes(max_error) for n in START_TIMES)
    start = max(START_SHARE * total, least, min(total / 2, most))
    first = min(range(len(candidates)), key=lambda n: abs(math.log(candidates[n].presented / start)))
    best = None
    for cut in candidates[first:]:
        if _p_value(cut, max_error) > LEVEL:
            break
        best = cut
    return best


def outcomes_needed(candidates: list[Cut], max_error: float, most: int) -> int | None:
    """How many in all would certify a cut, if they went on as so far. None if `most` would not."""
    fewest = fewest_outcomes(max_error)
    if not candidates:
        return fewest
    size = total = candidates[-1].presented
    while size < most:
        size = min(max(math.ceil(1.2 * size), fewest), most)
        grown = [
            Cut(threshold, round(presented * size / total), round(wrong * size / total))
            for threshold, presented, wrong in candidates
        ]
        if certify(grown, max_error):
            return size
    return enough if total < (enough := min(PATIENCE * fewest, most)) else None
