"""A new agent's last ten values all well under its first ten, as one order in 184,756 would be by chance."""

from itertools import pairwise

from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.histogram import Percents

GAP, STEEP_GAP = 15, 30
# Later, the baseline is large enough for the Bayes factor to see a slide.
UNTIL = 100


class Slide(Detector, tag="slide", gc=False):
    def update(self, value: bytes, past: Past[Percents], sensitivity: Sensitivity) -> Change | None:
        if past.seen.size >= UNTIL or len(window := past.window + value) < 10:
            return None
        # A steep slide is over before there are twenty, so ten that each fall further count too.
        if window[-10] - window[-1] >= STEEP_GAP and all(a > b for a, b in pairwise(window[-10:])):
            return Change(5, "worse")
        if not 20 <= past.seen.size + 1 <= len(window):
            return None
        lowest = min(window[:10])
        if lowest - max(window[-10:]) < GAP:
            return None
        return Change(next(n for n, percent in enumerate(reversed(window)) if percent >= lowest), "worse")
