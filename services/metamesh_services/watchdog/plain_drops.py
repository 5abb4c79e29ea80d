"""Drops so plain that they need no long baseline. Each rule returns how many values show it, or 0."""

from metamesh_services.watchdog.regime import Regime

COLLAPSE_GAP, SLIDE_GAP = 30, 15
# Later, the baseline is large enough for the Bayes factor to see a slide.
SLIDE_UNTIL = 100


def collapse(regime: Regime) -> int:
    """Five values, all far under the five before them, and of a kind that this agent seldom gives."""
    window = regime.window
    if len(window) < 10 or window[-6] - window[-1] < COLLAPSE_GAP:
        return 0
    top = max(window[-5:])
    if min(window[-10:-5]) - top < COLLAPSE_GAP:
        return 0
    return 5 if regime.seen.count_up_to(top) - 5 <= 0.03 * (regime.seen.size - 5) else 0


def slide(regime: Regime) -> int:
    """The last ten values all well under the first ten, as one order in 184,756 would be by chance."""
    window = regime.window
    if not 20 <= regime.seen.size <= SLIDE_UNTIL or len(window) < regime.seen.size:
        return 0
    lowest = min(window[:10])
    if lowest - max(window[-10:]) < SLIDE_GAP:
        return 0
    return next(length for length, percent in enumerate(reversed(window)) if percent >= lowest)
