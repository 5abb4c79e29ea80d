"""A fall that was put down to new traffic. The excuse is withdrawn if the known kinds of task fall too."""

from typing import Generic

from msgspec import Struct

from metamesh_services.watchdog.series.scales import S, Scale

# The log of the evidence that withdraws an excuse, and the most that one value can add to it.
WITHDRAWN_AT, MAX_STEP = 9.0, 2.5
# It stands for good after this many values of the known kinds.
STANDS_AFTER = 300


class Excuse(Struct, Generic[S], gc=False):
    """`before` is the baseline that it replaced. `known` has the strata of `dimension` as they were then."""

    before: S
    dimension: str
    known: dict[int, S]
    # A CUSUM of the evidence against it, and how many values have come since that was last 0.
    score: float = 0.0
    length: int = 0
    checked: int = 0

    def is_decided_by(self, value: bytes, tags: dict[str, int], excused: S, scale: Scale[S]) -> bool:
        """It is then withdrawn over its last `length` values, or with none it stands."""
        own = self.known.get(tags.get(self.dimension, 0))
        # A kind that was always this bad says nothing either way.
        if own and scale.evidence(excused, own) > 0:
            step = min(MAX_STEP, -scale.return_odds(value, own, excused))
            self.score, self.checked = max(0.0, self.score + step), self.checked + 1
        self.length = self.length + 1 if self.score else 0
        return self.score >= WITHDRAWN_AT or (self.checked >= STANDS_AFTER and not self.score)
