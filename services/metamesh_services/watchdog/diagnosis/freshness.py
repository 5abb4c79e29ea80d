"""Tells old logs that are published beside live traffic from the live traffic."""

from msgspec import Struct

from metamesh.runtime.settings import DAY, HOUR
from metamesh_services.watchdog.series.timeline import Moment

# Live traffic is dated by the oldest of so many latest timestamps, so that a few wild ones move nothing.
STAMPS = 8
# An old outcome within this many events of an old output is from the same logs.
SAME_LOGS = 200


class Freshness(Struct, omit_defaults=True, gc=False):
    stamps: list[float] = []
    # When the last live event came, by the mesh's clock, and the ordinal of the last old one.
    heard_at: float = 0.0
    backfilled: float = 0.0

    def _is_old(self, stamp: float) -> bool:
        return len(self.stamps) == STAMPS and stamp < min(self.stamps) - DAY

    def is_backfill(self, event: Moment, now: float) -> bool:
        """After an hour with no live event, old timestamps are taken for the agent's own clock."""
        if self._is_old(event.time) and now - self.heard_at < HOUR:
            self.backfilled = event.ordinal
            return True
        self.stamps, self.heard_at = [*self.stamps[1 - STAMPS :], event.time], now
        return False

    def goes_with_backfill(self, outcome: Moment) -> bool:
        """A grader may date its outcomes by their outputs, so their age alone says nothing."""
        return (
            bool(self.backfilled)
            and outcome.ordinal - self.backfilled < SAME_LOGS
            and self._is_old(outcome.time)
        )
