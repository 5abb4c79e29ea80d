"""Has the mix of tasks changed, and the answers with it? The newer half of the window against the older.

Kinds of task split as they are learned, which changes their mix and nothing else. So the answers must
differ too, taken all together.
"""

from collections import Counter
from statistics import median
from typing import ClassVar, Self

from metamesh.events import DetectionKind
from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.profile import Profile

EVERY = 16
# In percents of total variation: the least distance that counts, and the usual one until that is known.
MIN_DISTANCE, BURSTY = 40, 35
# The newest distances may be part of a change, so only older ones say what is usual.
KEPT, LAG = 32, 8
# The log of the evidence that the answers differ.
DIFFER = 5.0


class MixShift(Detector, tag="mix_shift", gc=False):
    KIND: ClassVar[DetectionKind | None] = DetectionKind.TRAFFIC_SHIFT

    tick: int = 0
    distances: bytes = b""

    def update(self, value: bytes, past: Past[Profile], sensitivity: Sensitivity) -> Change | None:
        self.tick += 1
        sample, half = type(past.seen), past.seen.KEPT // 2
        if self.tick < EVERY or past.open_kind or len(past.window) < 2 * half * len(value):
            return None
        window, self.tick = past.window[len(value) :] + value, 0
        strata = window[:: len(value)]
        before, after = Counter(strata[:half]), Counter(strata[half:])
        distance, earlier = 100 * (after - before).total() // half, self.distances[:-LAG]
        self.distances = (self.distances + distance.to_bytes())[-KEPT:]
        if distance < max(MIN_DISTANCE, 2 * (median(earlier) if len(earlier) >= 4 else BURSTY) + 10):
            return None
        middle = len(window) // 2
        older, newer = (sample().plus(part).pooled() for part in (window[:middle], window[middle:]))
        if older.evidence(newer) < DIFFER:
            return None
        ((stratum, _),) = (after - before).most_common(1)
        self.tick = -2 * half
        return Change(
            half, None, {"stratum": stratum, "was": before[stratum] / half, "now": after[stratum] / half}
        )

    def restarted(self) -> Self:
        return type(self)(self.tick, self.distances)
