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
    # When live traffic last went on after an old event, by the mesh's clock.
    interleaved_at: float = 0.0
    # The ordinal of the last old event, and whether any live one has come since.
    last_old: float = 0.0
    is_live: bool = True

    def is_old(self, stamp: float) -> bool:
        return len(self.stamps) == STAMPS and stamp < min(self.stamps) - DAY

    def is_backfill(self, event: Moment, now: float) -> bool:
        """Until a live event comes among them, old timestamps may be the agent's own clock."""
        if self.is_old(event.time):
            self.last_old, self.is_live = event.ordinal, False
            return self.is_interleaved(now)
        self.interleaved_at = self.interleaved_at if self.is_live else now
        self.stamps, self.is_live = [*self.stamps[1 - STAMPS :], event.time], True
        return False

    def is_interleaved(self, now: float) -> bool:
        return bool(self.interleaved_at) and now - self.interleaved_at < HOUR

    def goes_with_backfill(self, outcome: Moment, now: float) -> bool:
        """A grader may date its outcomes by their outputs, so their age alone says nothing."""
        return (
            outcome.ordinal - self.last_old < SAME_LOGS
            and self.is_interleaved(now)
            and self.is_old(outcome.time)
        )
