"""Which label values of an agent are watched on their own. There is room for only so many."""

from collections import Counter
from collections.abc import Mapping
from zlib import crc32

from msgspec import Struct

from metamesh.events.base import MAX_LABELS
from metamesh.events.features import FORGOTTEN_AFTER, NEVER_ALIKE, UNFAMILIAR
from metamesh.runtime.settings import DAY
from metamesh_services.watchdog.series.strata import TASK

MAX_SEGMENTS, MAX_VALUES = 64, 24
# A value must come with this many outputs or runs, among this many newcomers, before it is given room.
# It takes more for a label that overflows, as the id of a session comes a few times too.
ADMIT_AFTER, ADMIT_IN_OVERFLOW, CANDIDATES = 3, 16, 128
# A segment gives up its room after this many labelled events without it, or this long.
IDLE, IDLE_TIME = 20_000, 14 * DAY
# So does one that has had fewer events than this, much sooner.
FLEETING, FLEETING_IDLE = 100, 1000
SWEEP_EVERY = 250
# More values left out than it takes to admit as many as there is room for, with a few events for each.
OVERFLOW = 3 * ADMIT_AFTER * MAX_VALUES
MAX_REPORTED = 8
# Fingerprints are compared within combinations of labels: so many at most, or so many for each kind of task.
COMBINATIONS, COMBINATIONS_IN_A_KIND = 24, 6
STRATA = range(UNFAMILIAR + 1, UNFAMILIAR + 33)


class Segment(Struct, gc=False):
    label: str
    value: str
    last_seen: int = 0
    last_time: float = 0.0
    events: int = 0


class Segments(Struct, omit_defaults=True):
    """`watched` is by number, from 1. `unwatched` counts, for each label, the values left out of late."""

    watched: dict[int, Segment] = {}
    # For each newcomer, three bytes for its label and value, and two for its output or run.
    candidates: bytes = b""
    events: int = 0
    unwatched: dict[str, int] = {}
    # For a kind of task and some segments, as bytes: their stratum, and when it was last used.
    strata: dict[bytes, tuple[int, int]] = {}

    def numbers(self) -> dict[tuple[str, str], int]:
        return {(segment.label, segment.value): number for number, segment in self.watched.items()}

    def labels_of(self, number: int) -> dict[str, str] | None:
        segment = self.watched.get(number)
        return {segment.label: segment.value} if segment else None

    def tags(self, labels: Mapping[str, str], work: str, time: float) -> dict[str, int]:
        """Each watched label's segment, for an event about the output or run `work`."""
        self.events += 1
        tags, numbers = {}, self.numbers()
        for pair in labels.items():
            if number := numbers.get(pair) or self._admit(pair, work):
                segment, tags[pair[0]] = self.watched[number], number
                segment.last_seen, segment.last_time, segment.events = self.events, time, segment.events + 1
            else:
                self.leave_out(pair[0])
        return tags

    def sweep(self, time: float) -> list[int]:
        """Free the room of idle segments, and return their numbers."""
        evicted = []
        for number, segment in list(self.watched.items()):
            is_fleeting = segment.events < FLEETING and self.events - segment.last_seen > FLEETING_IDLE
            if is_fleeting or self.events - segment.last_seen > IDLE or time - segment.last_time > IDLE_TIME:
                evicted.append(number)
                del self.watched[number]
        for combination in [each for each in self.strata if set(each[1:]).intersection(evicted)]:
            # Its answers are still remembered, so reserve its stratum under a placeholder key.
            used = self.strata.pop(combination)
            self.strata[bytes([MAX_SEGMENTS + used[0]])] = used
        self.unwatched = {label: count * 7 // 8 for label, count in self.unwatched.items() if count > 1}
        return evicted

    def stratum(self, tags: Mapping[str, int]) -> int:
        """What a fingerprint is compared within: its kind of task, and the labels with the fewest values."""
        task = tags.get(TASK, 0)
        sizes = Counter(segment.label for segment in self.watched.values())
        room, chosen = COMBINATIONS_IN_A_KIND if task else COMBINATIONS, []
        for label in sorted(tags.keys() & sizes.keys(), key=lambda each: (sizes[each], each)):
            if room := room // sizes[label]:
                chosen.append(tags[label])
        if not chosen or task in NEVER_ALIKE:
            return task
        if (combination := bytes([task, *sorted(chosen)])) not in self.strata:
            idle = self.events - 2 * FORGOTTEN_AFTER
            self.strata = {each: used for each, used in self.strata.items() if used[1] > idle}
        taken = {number for number, _ in self.strata.values()}
        known = self.strata.get(combination)
        if not (number := known[0] if known else next((n for n in STRATA if n not in taken), 0)):
            return task or UNFAMILIAR
        self.strata[combination] = number, self.events
        return number

    def strata_of(self, segment: int) -> set[int]:
        return {number for combination, (number, _) in self.strata.items() if segment in combination[1:]}

    def leave_out(self, label: str) -> None:
        if label in self.unwatched or len(self.unwatched) < MAX_REPORTED:
            self.unwatched[label] = self.unwatched.get(label, 0) + 1

    def overflowing(self) -> list[str]:
        """The labels with too many values to watch."""
        return sorted(label for label, count in self.unwatched.items() if count > OVERFLOW)

    def _admit(self, pair: tuple[str, str], work: str) -> int:
        mark = crc32("\0".join(pair).encode()).to_bytes(4)[:3]
        if (sighting := mark + crc32(work.encode()).to_bytes(4)[:2]) not in self.candidates:
            self.candidates = (self.candidates + sighting)[-len(sighting) * CANDIDATES :]
        is_overflowing = self.unwatched.get(pair[0], 0) > OVERFLOW
        if self.candidates.count(mark) < (ADMIT_IN_OVERFLOW if is_overflowing else ADMIT_AFTER):
            return 0
        labels = [segment.label for segment in self.watched.values()]
        if len(labels) >= MAX_SEGMENTS or labels.count(pair[0]) >= MAX_VALUES:
            return 0
        if len({*labels, pair[0]}) > MAX_LABELS:
            return 0
        number = next(n for n in range(1, MAX_SEGMENTS + 1) if n not in self.watched)
        self.watched[number] = Segment(*pair)
        return number
