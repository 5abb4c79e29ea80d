"""Time, injected so that a replay can run on a file's own timestamps."""

import time
from typing import Protocol


class Clock(Protocol):
    # Whether a batch of events is handled ahead of the timers that fall within it, as in a replay.
    runs_ahead: bool

    def now(self) -> float:
        """Seconds since 1970."""

    def at(self, event_time: float) -> float:
        """The time at which an event stamped `event_time` is being handled."""


class WallClock:
    runs_ahead = False

    def now(self) -> float:
        return time.time()

    def at(self, event_time: float) -> float:
        return time.time()


class VirtualClock:
    """Handles each event at its own time, however many are in a batch."""

    def __init__(self, start: float = 0.0, runs_ahead: bool = False) -> None:
        self._now, self.runs_ahead = start, runs_ahead

    def now(self) -> float:
        return self._now

    def at(self, event_time: float) -> float:
        return event_time

    def set_to(self, seconds: float) -> None:
        """Backwards too, as a file may list one agent's week and then another's."""
        self._now = seconds
