"""Puts an agent's events in order of time, though replicas swap them and clocks can be wrong."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from struct import Struct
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

# Time and stream sequence. Big-endian and never negative, so the bytes sort as the numbers do.
_PACKED = Struct(">dQ")
_SIZE = _PACKED.size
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
    """The places of the newest values, oldest first. Packed, as every batch loads and stores them."""

    places: bytes = b""
    # Events in a row that were published after the newest but stamped before it.
    behind: int = 0
    behind_since: float = 0.0
    # The stream sequence of the last event of the opening.
    opening: int = 0

    @property
    def newest(self) -> float:
        return float(_PACKED.unpack(self.places[-_SIZE:])[0]) if self.places else 0.0

    def place(self, time: float, sequence: int, stored_at: float) -> int | None:
        """How many known values are newer than this one, or None if it is too old to tell."""
        places, new = self.places, _PACKED.pack(abs(time), sequence)
        index = count = len(places) // _SIZE
        if new >= places[-_SIZE:]:
            self.behind = 0
        elif self._was_set_back(sequence, stored_at):
            places, index, count, self.behind = b"", 0, 0, 0
        else:
            index = bisect(range(count), new, key=lambda at: places[at * _SIZE : (at + 1) * _SIZE])
            if index == 0 and count >= DEPTH:
                return None
        self.places = (places[: index * _SIZE] + new + places[index * _SIZE :])[-DEPTH * _SIZE :]
        if count + 1 == OPENING and not self.opening:
            self.opening = sequence
        return count - index

    def reopen(self, late: Sequence[Delivery[E]]) -> bool:
        """Whether these are the true opening, which another replica's batch has overtaken."""
        if not late or late[:OPENING][-1].sequence >= self.opening:
            return False
        if len(late) >= OPENING:
            self.opening = late[OPENING - 1].sequence
        return True

    def _was_set_back(self, sequence: int, stored_at: float) -> bool:
        if sequence < _PACKED.unpack(self.places[-_SIZE:])[1]:
            return False
        if not self.behind:
            self.behind_since = stored_at
        self.behind += 1
        return self.behind > SET_BACK_EVENTS or stored_at - self.behind_since > SET_BACK_TIME
