"""In a regression, the last values back at the baseline's level, and well above nearly all since it began."""

from metamesh.events import DetectionKind
from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.histogram import Percents

# How many values must be how far above the episode's, and how near their mean must come to the baseline's.
REBOUNDS, NEAR = ((5, 30), (10, 10)), 5


class Rebound(Detector, tag="rebound", gc=False):
    def update(self, value: bytes, past: Past[Percents], sensitivity: Sensitivity) -> Change | None:
        if past.open_kind is not DetectionKind.CONFIDENCE_REGRESSION:
            return None
        window = past.window + value
        for length, gap in REBOUNDS:
            if len(window) < length + 4 or window[-length] - window[-length - 1] < gap:
                continue
            newest, earlier = window[-length:], past.seen.size + 1 - length
            is_clear = min(newest) >= gap and past.seen.count_up_to(min(newest) - gap) >= 0.97 * earlier
            if is_clear and sum(newest) / length >= past.baseline.mean - NEAR:
                return Change(length, "better")
        return None
