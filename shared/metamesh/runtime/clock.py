"""Time, injected so that a replay can run on a file's own timestamps."""

import time
from math import inf
from typing import Protocol

# A timestamp further behind its event's arrival is not compared with the mesh's own times.
MAX_LAG = 15 * 60


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since 1970."""

    def at(self, event_time: float) -> float:
        """The time at which an event stamped `event_time` is being handled."""

    def passed(self, event_time: float) -> float:
        """Timers that are due before this time fire ahead of an event stamped `event_time`."""


class WallClock:
    def now(self) -> float:
        return time.time()

    def at(self, event_time: float) -> float:
        return time.time()

    def passed(self, event_time: float) -> float:
        # A live timer waits for every event that is already stored, as one of them may cancel it.
        return -inf


class VirtualClock:
    """Handles each event at its own time, however many are in a batch."""

    def __init__(self, start: float = 0.0) -> None:
        self._now = start

    def now(self) -> float:
        return self._now

    def at(self, event_time: float) -> float:
        return event_time

    def passed(self, event_time: float) -> float:
        return min(event_time, self._now)

    def set_to(self, seconds: float) -> None:
        """Backwards too, as a file may list one agent's week and then another's."""
        self._now = seconds


def mesh_time(stamped: float, stored_at: float, clock: Clock) -> float:
    """When an event happened, by the clock that switches expire on."""
    return stamped if stored_at - stamped <= MAX_LAG else max(stamped, min(stored_at, clock.at(stamped)))
