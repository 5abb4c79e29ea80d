"""A change in another signal is rare and says where to look, so the values that follow face a lower bar."""

from math import sqrt

from metamesh_services.watchdog.detectors.base import WARM_UP, Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.detectors.shiryaev_roberts import likeliest_fall, rate_of
from metamesh_services.watchdog.series.histogram import Histogram

# For this many values. A harmless change passes the bar once in BAR / false_alarms times at most.
SPAN, BAR = 64, 100
# Outcomes lag their outputs, so the fall may begin some way in: by this many values on average.
LAG = 8
FALL = 1 / 4


class AfterChange(Detector, tag="after_change", gc=False):
    def update(self, value: bytes, past: Past[Histogram], sensitivity: Sensitivity) -> Change | None:
        if past.since_hint >= SPAN:
            return None
        earlier = past.window[-past.since_hint :] if past.since_hint else b""
        if (size := past.seen.size - len(earlier)) < WARM_UP:
            return None
        # The baseline is only an estimate, so take it a standard error lower.
        rate = rate_of(past.seen.total - sum(earlier), size)
        rate = max(rate / 2, rate - sqrt(rate * (1 - rate) / size))
        evidence, not_yet = 0.0, 1.0
        for percent in earlier + value:
            evidence = (evidence + not_yet / LAG) * (1 - percent / 100 * (1 - FALL)) / (1 - rate * (1 - FALL))
            not_yet *= 1 - 1 / LAG
        return likeliest_fall(value, past) if evidence >= max(10, BAR / sensitivity.false_alarms) else None
