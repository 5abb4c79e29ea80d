"""Moves so plain that they need no long baseline. Each rule returns how many values show it, or 0."""

from itertools import pairwise

from metamesh_services.watchdog.histogram import Histogram
from metamesh_services.watchdog.regime import Regime

COLLAPSE_GAP, SLIDE_GAP = 30, 15
# Later, the baseline is large enough for the Bayes factor to see a slide.
SLIDE_UNTIL = 100
# How many values must be how far above an episode's, and how near their mean must come to the baseline's.
REBOUNDS, NEAR = ((5, COLLAPSE_GAP), (10, 10)), 0.05


def collapse(regime: Regime, length: int = 5) -> int:
    """The last values, all far under the five before them, and of a kind that this agent seldom gives."""
    window = regime.window
    if len(window) < length + 5 or window[-length - 1] - window[-1] < COLLAPSE_GAP:
        return 0
    top = max(window[-length:])
    if min(window[-length - 5 : -length]) - top < COLLAPSE_GAP:
        return 0
    return length if regime.seen.count_up_to(top) - length <= 0.03 * (regime.seen.size - length) else 0


def late_collapse(regime: Regime, depth: int) -> int:
    """A collapse that shows only now that a value has taken its place before the newest `depth`."""
    return next((n for n in range(max(6, depth - 4), depth + 6) if collapse(regime, n)), 0)


def slide(regime: Regime) -> int:
    """The last ten values all well under the first ten, as one order in 184,756 would be by chance.

    A steep slide is over before there are twenty, so ten that each fall further count too.
    """
    window = regime.window
    if regime.seen.size > SLIDE_UNTIL or len(window) < 10:
        return 0
    if window[-10] - window[-1] >= COLLAPSE_GAP and all(a > b for a, b in pairwise(window[-10:])):
        return 5
    if not 20 <= regime.seen.size <= len(window):
        return 0
    lowest = min(window[:10])
    if lowest - max(window[-10:]) < SLIDE_GAP:
        return 0
    return next(length for length, percent in enumerate(reversed(window)) if percent >= lowest)


def rebound(regime: Regime, baseline: Histogram) -> int:
    """The last values back at the baseline's level, and well above nearly all that the episode gave."""
    window = regime.window
    for length, gap in REBOUNDS:
        earlier = regime.seen.size - length
        if len(window) < length + 4 or window[-length] - window[-length - 1] < gap:
            continue
        newest = window[-length:]
        is_clear = min(newest) >= gap and regime.seen.count_up_to(min(newest) - gap) >= 0.97 * earlier
        if is_clear and sum(newest) / length / 100 >= baseline.mean - NEAR:
            return length
    return 0
