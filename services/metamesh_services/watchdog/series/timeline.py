"""When a series' values came.

An agent's events are numbered in the order in which they were stored, and series compare those ordinals,
which no wrong clock can disturb. The agent's one `Log` has the time of each and its place in the stream.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

# At least this many of the newest points are kept. Older ones leave a page at a time, as one mean.
NEWEST, PAGE = 32, 24
PAGES_SUMMARISED = 32
# The summaries around an alarm are set aside for the chart, this many pages after it. So many are kept.
PAGES_AFTER_ALARM, ALARMS_KEPT = 24, 3

POINT, ENTRY = struct.Struct("<Qf"), struct.Struct("<QdQ")


class Moment(NamedTuple):
    """An ordinal, with a fraction where it is estimated, and the timestamp that goes with it."""

    ordinal: float = 0
    time: float = 0.0


class Point(NamedTuple):
    ordinal: int
    value: float


def points(packed: bytes) -> list[Point]:
    return [Point(*each) for each in POINT.iter_unpack(packed)]


class Log(Struct, omit_defaults=True, gc=False):
    """For each event that a series still refers to: its ordinal, its timestamp and its stream sequence."""

    count: int = 0
    entries: bytes = b""
    # Their length after the last pruning.
    pruned: int = 0

    def add(self, time: float, sequence: int) -> Moment:
        self.count += 1
        self.entries += ENTRY.pack(self.count, time, sequence)
        return Moment(self.count, time)

    def _entry(self, index: int) -> tuple[int, float, int]:
        return ENTRY.unpack_from(self.entries, index * ENTRY.size)

    def _index(self, ordinal: float) -> int:
        last = len(self.entries) // ENTRY.size - 1
        return bisect_left(range(last), ordinal, key=lambda index: self._entry(index)[0])

    def sequence(self, ordinal: int) -> int:
        return self._entry(self._index(ordinal))[2]

    def moment(self, ordinal: float) -> Moment:
        """The time is interpolated if the event is no longer known."""
        after, time, _ = self._entry(index := self._index(ordinal))
        if after > ordinal and index:
            before, earlier, _ = self._entry(index - 1)
            time = earlier + (time - earlier) * (ordinal - before) / (after - before)
        return Moment(ordinal, time)

    @property
    def growth(self) -> int:
        """In entries, since the last pruning."""
        return (len(self.entries) - self.pruned) // ENTRY.size

    def prune(self, timelines: Iterable["Timeline"]) -> None:
        used = {
            self.count,
            *(ordinal for each in timelines for ordinal, _ in POINT.iter_unpack(each.all_points)),
        }
        self.entries = b"".join(
            [ENTRY.pack(*each) for each in ENTRY.iter_unpack(self.entries) if each[0] in used]
        )
        self.pruned = len(self.entries)


class Timeline(Struct, omit_defaults=True, gc=False):
    newest: bytes = b""
    # For each page that has left: its first ordinal, and its mean.
    summaries: bytes = b""
    pages: int = 0
    # Past summaries, each with the count of pages at the time, and the count at which more will be kept.
    kept: tuple[tuple[int, bytes], ...] = ()
    keep_at: int = 0

    @property
    def has_alarmed(self) -> bool:
        return self.keep_at > 0

    @property
    def all_points(self) -> bytes:
        return b"".join([*(packed for _, packed in self.kept), self.summaries, self.newest])

    def add(self, ordinal: int, value: float) -> bytes | None:
        """Return the page of older points that this pushes out, if it does."""
        self.newest += POINT.pack(ordinal, value)
        if len(self.newest) < (NEWEST + PAGE) * POINT.size:
            return None
        page, self.newest = self.newest[: PAGE * POINT.size], self.newest[PAGE * POINT.size :]
        ordinals, values = zip(*POINT.iter_unpack(page), strict=True)
        summary = POINT.pack(ordinals[0], sum(values) / PAGE)
        self.summaries = (self.summaries + summary)[-PAGES_SUMMARISED * POINT.size :]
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
            for number, point in enumerate(points(packed), end - len(packed) // POINT.size)
        }
        first = min(known, default=0)
        return [(point, number > first and number - 1 not in known) for number, point in known.items()]

    def zeroed(self) -> "Timeline":
        """The same events, with 0 for each value."""
        newest, summaries = (
            b"".join([POINT.pack(point.ordinal, 0) for point in points(packed)])
            for packed in (self.newest, self.summaries)
        )
        return Timeline(newest, summaries)

    def _ordinals(self) -> list[float]:
        """Oldest first: exact for the newest values, and interpolated within each page before them."""
        exact = [point.ordinal for point in points(self.newest)]
        starts = [point.ordinal for point in points(self.summaries)] + exact[:1]
        return [
            *(start + (end - start) * n / PAGE for start, end in pairwise(starts) for n in range(PAGE)),
            *exact,
        ]

    def start_of_last(self, length: int) -> float:
        return self._ordinals()[-length:][0]

    def count_since(self, start: float) -> int:
        return sum(ordinal >= start for ordinal in self._ordinals())
