"""More failures in a row than their usual share explains, and the few successes that end them."""

from math import ceil, log
from typing import ClassVar

from metamesh.events import DetectionKind
from metamesh_services.watchdog.detectors.base import WINDOW, Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.histogram import Histogram

MIN_RUN, RETURN_AFTER = 10, 5
# Fewer may be answers that only happen to speak of confidence.
MIN_VALUES = 5


class NullRun(Detector, tag="null_run", gc=False):
    """Allows for habit, as a rater that samples one output in ten leaves nine without a confidence."""

    KIND: ClassVar[DetectionKind | None] = DetectionKind.SIGNAL_LOST

    run: int = 0
    returning: int = 0

    def update(self, value: bytes, past: Past[Histogram], sensitivity: Sensitivity) -> Change | None:
        if value[0]:
            run, self.run = self.run, 0
            return self._count_return(run, past.baseline) if past.open_kind is self.KIND else None
        self.run += 1
        if self.run < MIN_RUN or past.open_kind is self.KIND:
            return None
        length = min(self.run, len(past.window) + 1, WINDOW)
        values, size = past.seen.total / 100, past.seen.size + 1 - length
        # Errs high while there are few values, and so waits longer.
        usual = 1 - values / (size + self.run * (values < size) + 1)
        # A tenth of the allowance, as the usual share is only an estimate.
        if values < MIN_VALUES or usual**self.run > sensitivity.false_alarms / 1_000_000:
            return None
        return Change(length, "worse", {"nulls_in_a_row": self.run})

    def _count_return(self, gap: int, baseline: Histogram) -> Change | None:
        usual_gap = ceil(log(0.01) / log((baseline.size - baseline.total / 100 + 0.5) / (baseline.size + 1)))
        self.returning = self.returning + 1 if gap <= usual_gap else 1
        return Change(1, "better") if self.returning >= RETURN_AFTER else None
