"""The order and times of a series' values, though replicas swap them and clocks can be wrong."""

import struct
from bisect import bisect
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from metamesh.runtime.settings import DAY, MINUTE

# How far back a late value can still take its true place. Older points leave a page at a time.
DEPTH, PAGE = 32, 24
PAGES_SUMMARISED = 32
# The summaries around an alarm are set aside for the chart, this many pages after it. So many are kept.
PAGES_AFTER_ALARM, ALARMS_KEPT = 24, 3
# Late values that were published before this many were taken are how the series began.
OPENING = 10
# An event that is this much older than one published before it has a wrong clock.
WRONG_CLOCK = 90 * DAY
# When all that is published has been behind for this many values, or this long, a clock was set back.
SET_BACK_VALUES, SET_BACK_TIME = 256, MINUTE

# Big-endian and never negative, so the bytes sort as the numbers do.
POINT = struct.Struct(">dQf")
_SIZE = POINT.size


class Point(NamedTuple):
    time: float
    sequence: int
    value: float


def points(packed: bytes) -> list[Point]:
    return [Point(*each) for each in POINT.iter_unpack(packed)]


class AgentClock(Struct, omit_defaults=True, gc=False):
    """The latest time that an agent's events were believed to have, and when that event was stored."""

    time: float = 0.0
    stored_at: float = 0.0

    def place(self, time: float, stored_at: float, was_in_future: bool) -> float:
        """The time to order an event by. One with a wrong clock is placed by when it was published."""
        if was_in_future or time < self.time - WRONG_CLOCK:
            return max(0.0, self.time + stored_at - self.stored_at)
        if time > self.time:
            self.time, self.stored_at = time, stored_at
        return time


class Timeline(Struct, omit_defaults=True, gc=False):
    """Packed, as every batch loads and stores it."""

    newest: bytes = b""
    # For each page that has left: its first time and sequence, and its mean.
    summaries: bytes = b""
    pages: int = 0
    # Values in a row that were published after the newest but stamped before it.
    behind: int = 0
    behind_since: float = 0.0
    # The stream sequence of the last value of the opening.
    opening: int = 0
    # Past summaries, each with the count of pages at the time, and the count at which more will be kept.
    kept: tuple[tuple[int, bytes], ...] = ()
    keep_at: int = 0

    @property
    def has_alarmed(self) -> bool:
        return self.keep_at > 0

    def add(self, time: float, sequence: int, value: float, stored_at: float) -> int | None:
        """How many known values are newer than this one, or None if it is too old to tell."""
        newest, point, depth = self.newest, POINT.pack(time, sequence, value), 0
        if point >= newest[-_SIZE:]:
            self.newest, self.behind = newest + point, 0
        elif self._was_set_back(sequence, stored_at):
            self.newest, self.summaries, self.kept, self.behind = point, b"", (), 0
        else:
            count = len(newest) // _SIZE
            index = bisect(range(count), point, key=lambda at: newest[at * _SIZE : (at + 1) * _SIZE])
            if (depth := count - index) >= DEPTH or (not index and self.summaries):
                return None
            self.newest = newest[: index * _SIZE] + point + newest[index * _SIZE :]
        if not self.opening and len(self.newest) == OPENING * _SIZE:
            self.opening = sequence
        return depth

    def turn_page(self) -> bytes | None:
        """The oldest points, if there is a page of them to spare."""
        if len(self.newest) < (DEPTH + PAGE) * _SIZE:
            return None
        page, self.newest = self.newest[: PAGE * _SIZE], self.newest[PAGE * _SIZE :]
        times, sequences, values = zip(*POINT.iter_unpack(page), strict=True)
        summary = POINT.pack(times[0], sequences[0], sum(values) / PAGE)
        self.summaries = (self.summaries + summary)[-PAGES_SUMMARISED * _SIZE :]
        self.pages += 1
        if self.pages == self.keep_at:
            self.kept = (*self.kept, (self.pages, self.summaries))[-ALARMS_KEPT:]
        return page

    def note_alarm(self) -> None:
        if self.keep_at <= self.pages:
            self.keep_at = self.pages + PAGES_AFTER_ALARM

    def history(self) -> list[tuple[Point, bool]]:
        """Every summary that is known, oldest first, and whether the one before it is lost."""
        stretches = (*self.kept, (self.pages, self.summaries))
        known = {
            number: point
            for end, packed in stretches
            for number, point in enumerate(points(packed), end - len(packed) // _SIZE)
        }
        first = min(known, default=0)
        return [(point, number > first and number - 1 not in known) for number, point in known.items()]

    def zeroed(self) -> "Timeline":
        """The same times, with 0 for each value."""
        newest, summaries = (
            b"".join([POINT.pack(point.time, point.sequence, 0) for point in points(packed)])
            for packed in (self.newest, self.summaries)
        )
        return Timeline(newest, summaries, opening=self.opening)

    def reopen(self, sequences: list[int]) -> bool:
        """Whether these late values are the true opening, which another replica's batch has overtaken."""
        if not sequences or sequences[:OPENING][-1] >= self.opening:
            return False
        if len(sequences) >= OPENING:
            self.opening = sequences[OPENING - 1]
        return True

    def times(self) -> list[float]:
        """Oldest first: exact for the newest values, and interpolated within each page before them."""
        exact = [point.time for point in points(self.newest)]
        starts = [point.time for point in points(self.summaries)] + exact[:1]
        spans = pairwise(starts)
        return [start + (end - start) * n / PAGE for start, end in spans for n in range(PAGE)] + exact

    def start_of_last(self, length: int) -> float:
        return self.times()[-length:][0]

    def count_since(self, start: float) -> int:
        return sum(time >= start for time in self.times())

    def _was_set_back(self, sequence: int, stored_at: float) -> bool:
        if sequence < POINT.unpack(self.newest[-_SIZE:])[1]:
            return False
        if not self.behind:
            self.behind_since = stored_at
        self.behind += 1
        return self.behind > SET_BACK_VALUES or stored_at - self.behind_since > SET_BACK_TIME
