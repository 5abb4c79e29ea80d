"""A signal's usual level at each hour of the day, so that a slow afternoon is not news every afternoon."""

from math import sqrt

from msgspec import Struct

from metamesh.runtime.settings import HOUR
from metamesh_services.watchdog.series.histogram import Histogram

# An hour's values become usual this many hours later, so that a change cannot excuse itself.
LAG = 12
# Each day, what is known of an hour fades by this much.
FADE = 6 / 7
# With its two neighbours, an hour needs this many values to be known.
KNOWN = 3
# While the hours are unknown, a rise of this many bins (nearly twice) may be the time of day, if the baseline
# is at least this many hours old.
FIRST_DAY, OLD_ENOUGH = 11, 3


class Hours(Struct, omit_defaults=True, gc=False):
    """A count and a sum of values: `recent` by the hour since 1970, and `usual` by the hour of the day."""

    recent: dict[int, tuple[int, int]] = {}
    usual: dict[int, tuple[float, float]] = {}

    def add(self, time: float, value: int) -> None:
        if (hour := int(time // HOUR)) not in self.recent:
            for old in [each for each in self.recent if abs(hour - each) >= LAG]:
                (count, total), known = self.recent.pop(old), self.usual.get(old % 24, (0.0, 0.0))
                self.usual[old % 24] = FADE * known[0] + count, FADE * known[1] + total
        count, total = self.recent.get(hour, (0, 0))
        self.recent[hour] = count + 1, total + value

    def _level(self, hour: int) -> float | None:
        near = [self.usual.get(each % 24, (0.0, 0.0)) for each in (hour - 1, hour, hour + 1)]
        count, total = map(sum, zip(*near, strict=True))
        return total / count if count >= KNOWN else None

    def explain(self, before: Histogram, after: Histogram, since: float, age: float, tolerance: int) -> bool:
        """Whether the values `after`, which came from `since` on, are usual for their time of day."""
        counts = {hour: count for hour, (count, _) in self.recent.items() if hour >= since // HOUR}
        if not counts or since // HOUR <= max(counts) - LAG:
            return False
        if age < OLD_ENOUGH * HOUR:
            return False
        unknown = before.mean - (FIRST_DAY - tolerance)
        expected = sum(count * (self._level(hour) or unknown) for hour, count in counts.items())
        # The values were picked for being high, so allow them two standard errors.
        return after.mean >= expected / sum(counts.values()) - tolerance - 2 * sqrt(
            after.variance / after.size
        )
