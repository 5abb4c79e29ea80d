"""A full window well above the baseline. It becomes the baseline, so that losing it is noticed."""

from math import sqrt

from metamesh_services.watchdog.detectors.base import WINDOW, Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.histogram import Histogram

EVERY, MIN_GAIN, STANDARD_ERRORS = 32, 2, 6.0


class Improvement(Detector, tag="improvement", gc=False):
    tick: int = 0

    def update(self, value: bytes, past: Past[Histogram], sensitivity: Sensitivity) -> Change | None:
        self.tick = (self.tick + 1) % EVERY
        if self.tick or past.open_kind or past.seen.size < WINDOW + EVERY or len(past.window) < WINDOW:
            return None
        seen = past.seen
        if (gain := sum(past.window) / WINDOW - seen.mean) < MIN_GAIN:
            return None
        return Change(WINDOW, "better") if gain > STANDARD_ERRORS * sqrt(seen.variance / WINDOW) else None
