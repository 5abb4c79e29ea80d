"""Five values, all far under the five before them, and of a kind that this agent seldom gives."""

from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.histogram import Percents

LENGTH, GAP, SELDOM = 5, 30, 0.03


class Collapse(Detector, tag="collapse", gc=False):
    def update(self, value: bytes, past: Past[Percents], sensitivity: Sensitivity) -> Change | None:
        window = past.window
        if len(window) < 2 * LENGTH - 1 or window[-LENGTH] - value[0] < GAP:
            return None
        top, earlier = max(window[1 - LENGTH :] + value), past.seen.size - LENGTH + 1
        if min(window[1 - 2 * LENGTH : 1 - LENGTH]) - top < GAP:
            return None
        return (
            Change(LENGTH, "worse") if past.seen.count_up_to(top) - LENGTH + 1 <= SELDOM * earlier else None
        )
