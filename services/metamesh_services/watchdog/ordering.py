"""Puts an agent's events in order of time, though replicas swap them and clocks can be wrong."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import TypeVar

from metamesh.events.base import Event
from metamesh.events.cause import Delivery
from metamesh.runtime.settings import DAY, MINUTE

E = TypeVar("E", bound=Event)

# How far back a late event can still take its true place.
DEPTH = 32
# Late events that were published before this many were taken are how the signal began.
OPENING = 10
# An event that is this much older than one published before it has a wrong clock.
WRONG_CLOCK = 90 * DAY
# When all that is published has been behind for this many events, or this long, a clock was set back.
SET_BACK_EVENTS, SET_BACK_TIME = 256, MINUTE

_SEQUENCE, _PLACE = attrgetter("sequence"), itemgetter(0)


def in_order(deliveries: Iterable[Delivery[E]], newest: float) -> list[tuple[float, Delivery[E]]]:
    """Each with the time to order it by. One with a wrong clock follows whatever was published before it."""
    placed = []
    for delivery in sorted(deliveries, key=_SEQUENCE):
        time = delivery.time
        # The runtime replaces a timestamp far in the future with the time of storing.
        if time < newest - WRONG_CLOCK or (time == delivery.stored_at and delivery.event.timestamp):
            time = newest
        elif time > newest:
            newest = time
        placed.append((time, delivery))
    placed.sort(key=_PLACE)
    return placed


@dataclass(slots=True)
class Order:
    """The places of the newest values, oldest first."""

    times: list[float] = field(default_factory=list)
    sequences: list[int] = field(default_factory=list)
    # Events in a row that were published after the newest but stamped before it.
    behind: int = 0
    behind_since: float = 0.0
    # The stream sequence of the last event of the opening.
    opening: int = 0

    @property
    def newest(self) -> float:
        return self.times[-1] if self.times else 0.0

    def place(self, time: float, sequence: int, stored_at: float) -> int | None:
        """How many known values are newer than this one, or None if it is too old to tell."""
        times, sequences = self.times, self.sequences
        index = len(times)
        if not times or time > times[-1] or (time == times[-1] and sequence >= sequences[-1]):
            self.behind = 0
        elif self._was_set_back(sequence, stored_at):
            del times[:], sequences[:]
            index = self.behind = 0
        else:
            index = bisect(range(index), (time, sequence), key=lambda at: (times[at], sequences[at]))
            if index == 0 and len(times) >= DEPTH:
                return None
        depth = len(times) - index
        times.insert(index, time)
        sequences.insert(index, sequence)
        if len(times) > DEPTH:
            del times[0], sequences[0]
        elif len(times) == OPENING and not self.opening:
            self.opening = sequence
        return depth

    def reopen(self, late: Sequence[Delivery[E]]) -> bool:
        """Whether these are the true opening, which another replica's batch has overtaken."""
        if not late or late[:OPENING][-1].sequence >= self.opening:
            return False
        if len(late) >= OPENING:
            self.opening = late[OPENING - 1].sequence
        return True

    def _was_set_back(self, sequence: int, stored_at: float) -> bool:
        if sequence < self.sequences[-1]:
            return False
        if not self.behind:
            self.behind_since = stored_at
        self.behind += 1
        return self.behind > SET_BACK_EVENTS or stored_at - self.behind_since > SET_BACK_TIME
