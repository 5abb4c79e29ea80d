"""Which label values of an agent are watched on their own. There is room for only so many."""

from collections.abc import Mapping
from zlib import crc32

from msgspec import Struct

from metamesh.events.base import MAX_LABELS

MAX_SEGMENTS, MAX_VALUES = 64, 24
# A value must come this often, among this many newcomers, before it is given room. An id never does.
ADMIT_AFTER, CANDIDATES = 3, 128
# A segment gives up its room once the agent has sent this many labelled events without it.
IDLE = 20_000
MAX_REPORTED = 8


class Segment(Struct, gc=False):
    label: str
    value: str
    last_seen: int = 0


class Segments(Struct, omit_defaults=True):
    """`watched` is by number, from 1. `unwatched` counts, for each label, the values left out of late."""

    watched: dict[int, Segment] = {}
    candidates: bytes = b""
    events: int = 0
    unwatched: dict[str, int] = {}

    def numbers(self) -> dict[tuple[str, str], int]:
        return {(segment.label, segment.value): number for number, segment in self.watched.items()}

    def labels_of(self, number: int) -> dict[str, str] | None:
        segment = self.watched.get(number)
        return {segment.label: segment.value} if segment else None

    def tags(
        self, labels: Mapping[str, str], numbers: dict[tuple[str, str], int], evicted: list[int]
    ) -> dict[str, int]:
        """Each watched label's segment. Keeps `numbers` up to date, and adds to `evicted` those reused."""
        self.events += 1
        tags = {}
        for pair in labels.items():
            if number := numbers.get(pair) or self._admit(pair, numbers, evicted):
                self.watched[number].last_seen = self.events
                tags[pair[0]] = number
            else:
                self.leave_out(pair[0])
        if not self.events % 1000:
            self.unwatched = {label: count // 2 for label, count in self.unwatched.items() if count > 1}
        return tags

    def leave_out(self, label: str) -> None:
        if label in self.unwatched or len(self.unwatched) < MAX_REPORTED:
            self.unwatched[label] = self.unwatched.get(label, 0) + 1

    def overflowing(self) -> list[str]:
        """The labels with more values left out than are spent on being admitted."""
        return sorted(label for label, count in self.unwatched.items() if count > ADMIT_AFTER * MAX_VALUES)

    def _admit(self, pair: tuple[str, str], numbers: dict[tuple[str, str], int], evicted: list[int]) -> int:
        mark = crc32("\0".join(pair).encode()).to_bytes(4)
        self.candidates = (self.candidates + mark)[-4 * CANDIDATES :]
        if self.candidates.count(mark) < ADMIT_AFTER:
            return 0
        for number, segment in list(self.watched.items()):
            if self.events - segment.last_seen > IDLE:
                del self.watched[number], numbers[segment.label, segment.value]
                evicted.append(number)
        labels = [segment.label for segment in self.watched.values()]
        if len(labels) >= MAX_SEGMENTS or labels.count(pair[0]) >= MAX_VALUES:
            return 0
        if len({*labels, pair[0]}) > MAX_LABELS:
            return 0
        number = numbers[pair] = next(n for n in range(1, MAX_SEGMENTS + 1) if n not in self.watched)
        self.watched[number] = Segment(*pair)
        return number
