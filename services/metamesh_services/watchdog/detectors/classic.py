"""The older half of a window against the newer half. It is off unless the operator turns it on."""

from metamesh.confidence.regression import halves_apart
from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.histogram import Percents


class Classic(Detector, tag="classic", gc=False):
    def update(self, value: bytes, past: Past[Percents], sensitivity: Sensitivity) -> Change | None:
        settings = sensitivity.classic
        if not settings.enabled or len(window := past.window + value) < (size := settings.window_n):
            return None
        if not (
            means := halves_apart([percent / 100 for percent in window[-size:]], settings.drop_threshold)
        ):
            return None
        halves = {"older_mean": round(means[0], 4), "newer_mean": round(means[1], 4)}
        return Change(size - size // 2, "worse", halves)
