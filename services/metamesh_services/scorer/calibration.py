"""The map from a stated confidence to the chance of being right, learned from outcomes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# A claim of 0 or 1 is read as this near it, to keep its log-odds finite.
EDGE = 0.01
# In outcomes. It lets the map follow a slow drift.
HALF_LIFE = 400
# A sudden change is looked for within each of these numbers of latest outcomes.
RECENT = np.array([30, 45, 70, 100, 150, 220, 330, 500])
# In standard errors: a steady agent passes it in about one fit of 300.
CHANGE = 3.5
# A weak prior, so that a few outcomes or one constant claim still give a sane map.
PRIOR_SLOPE, SLOPE_PULL, LEVEL_PULL = 0.5, 2.0, 0.3


class CalibrationMap(NamedTuple):
    """Platt scaling: a line in log-odds. It never slopes down, so it keeps the order of claims."""

    slope: float
    intercept: float

    def __call__(self, confidence: float) -> float:
        claim = min(max(confidence, EDGE), 1 - EDGE)
        return round(1 / (1 + math.exp(-self.slope * math.log(claim / (1 - claim)) - self.intercept)), 4)


def fit(confidences: Sequence[float] | Floats, correct: Sequence[float] | Floats) -> CalibrationMap:
    """From outcomes, oldest first. If the latest disagree with the rest, the rest are left out."""
    claims = np.clip(confidences, EDGE, 1 - EDGE)
    odds, right = np.log(claims / (1 - claims)), np.asarray(correct, dtype=np.float64)
    line = _regress(odds, right)
    if latest := _since_change(_chance(line.slope * odds + line.intercept), right):
        return _regress(odds[-latest:], right[-latest:])
    return line


def _chance(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def _regress(odds: Floats, right: Floats) -> CalibrationMap:
    weights = 0.5 ** (np.arange(len(odds))[::-1] / HALF_LIFE)
    centre = float(weights @ odds / weights.sum())
    odds = odds - centre
    slope = level = 0.0
    for _ in range(25):
        chance = _chance(slope * odds + level)
        error, spread = weights * (right - chance), weights * chance * (1 - chance)
        by_slope = float(error @ odds) - SLOPE_PULL * (slope - PRIOR_SLOPE)
        by_level = float(error.sum()) - LEVEL_PULL * level
        a, b = float(spread @ odds**2) + SLOPE_PULL, float(spread @ odds)
        c = float(spread.sum()) + LEVEL_PULL
        steps = (
            (c * by_slope - b * by_level) / (a * c - b * b),
            (a * by_level - b * by_slope) / (a * c - b * b),
        )
        # Newton's method can overshoot where claims separate right from wrong outright.
        size = max(abs(steps[0]), abs(steps[1]))
        slope, level = slope + steps[0] / max(size, 1), level + steps[1] / max(size, 1)
        if size < 0.005:
            break
    if slope < 0:
        return CalibrationMap(0.0, math.log((weights @ right + 1) / (weights @ (1 - right) + 1)))
    return CalibrationMap(slope, level - slope * centre)


def _since_change(chance: Floats, right: Floats) -> int | None:
    """How many of the latest outcomes are off the map in a way that the earlier ones are not."""
    total = len(right)
    sizes = RECENT[total - RECENT[0] >= RECENT]
    if not len(sizes):
        return None
    errors = (right - chance)[::-1]
    sums = np.cumsum(errors)
    gaps = sums[sizes - 1] / sizes - (sums[-1] - sums[sizes - 1]) / (total - sizes)
    scores = np.abs(gaps) / np.sqrt(max(float(errors.var()), 0.01) * (1 / sizes + 1 / (total - sizes)))
    return int(sizes[scores.argmax()]) if scores.max() > CHANGE else None
