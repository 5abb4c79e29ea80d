"""How well confidences match outcomes."""

import math

import numpy as np

from metamesh.questions.scorer import ReliabilityBin
from metamesh_services.scorer.calibration import Floats

BINS = 10
# Fewer right or wrong outputs than this cannot show whether confidence tells them apart.
ENOUGH_OF_EACH = 20
USEFUL_AUROC = 0.55


def _binned(confidence: Floats, right: Floats) -> tuple[Floats, Floats, Floats]:
    """For each tenth, from [0, 0.1) to [0.9, 1]: its count, sum of confidences and number right."""
    bins = np.minimum((confidence * BINS + 1e-9).astype(int), BINS - 1)
    counts, claimed, correct = (
        np.bincount(bins, weights, BINS).astype(np.float64) for weights in (None, confidence, right)
    )
    return counts, claimed, correct


def ece(confidence: Floats, right: Floats) -> float:
    _, claimed, correct = _binned(confidence, right)
    return float(np.abs(claimed - correct).sum() / len(right))


def reliability(confidence: Floats, right: Floats) -> list[ReliabilityBin]:
    return [
        ReliabilityBin(
            confidence=round(claimed / count, 4), accuracy=round(correct / count, 4), count=int(count)
        )
        for count, claimed, correct in zip(*_binned(confidence, right), strict=True)
        if count
    ]


def brier(confidence: Floats, right: Floats) -> float:
    return float(np.mean((confidence - right) ** 2))


def auroc(confidence: Floats, right: Floats) -> float | None:
    """The chance that a right output claimed more than a wrong one. Ties count half."""
    good, bad = confidence[right == 1], np.sort(confidence[right == 0])
    if not len(good) or not len(bad):
        return None
    beaten = np.searchsorted(bad, good, "left") + np.searchsorted(bad, good, "right")
    return float(beaten.sum() / (2 * len(good) * len(bad)))


def informative(area: float | None, right: Floats) -> bool | None:
    """Whether an AUROC of `area` shows that confidence says something of correctness. None if unclear."""
    good = int(right.sum())
    bad = len(right) - good
    if area is None or min(good, bad) < ENOUGH_OF_EACH:
        return None
    by_chance = math.sqrt((good + bad + 1) / (12 * good * bad))
    if area >= max(USEFUL_AUROC, 0.5 + 2.33 * by_chance):
        return True
    return False if area < USEFUL_AUROC else None
