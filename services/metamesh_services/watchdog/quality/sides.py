"""The outputs that can be graded, and their grades: an agent's latest, and each side of a question.

An output is kept as its place in the event stream, so its text costs nothing until somebody grades it.
"""

import struct
from collections import Counter
from typing import NamedTuple

from msgspec import Struct

from metamesh.events.features import NEVER_ALIKE
from metamesh_services.watchdog.quality.estimate import Grades

# Of outputs, and of each measure's grades: so many of the agent's latest, and so many on one side.
RECENT, ON_A_SIDE = 640, 300
MAX_MAKERS, MAX_MEASURES = 16, 8
# A sequence of 48 bits, a stratum and a maker's number. A grade has its percent after those.
_OUTPUT, _GRADE = struct.Struct("<Q"), struct.Struct("<QB")


class Maker(NamedTuple):
    """What gave an output. `fallback` is the model that the mesh had switched to."""

    version: str | None = None
    model: str | None = None
    fallback: str = ""


class Place(NamedTuple):
    sequence: int
    stratum: int
    maker: int = 0

    @property
    def packed(self) -> int:
        return self.sequence << 16 | self.stratum << 8 | self.maker


def _place(packed: int) -> Place:
    return Place(packed >> 16, packed >> 8 & 255, packed & 255)


class Sample(Struct, omit_defaults=True, gc=False):
    outputs: bytes = b""
    # By measure, such as "accuracy" or "score:judge".
    grades: dict[str, bytes] = {}

    @property
    def size(self) -> int:
        return len(self.outputs) // _OUTPUT.size

    def places(self) -> list[Place]:
        return [_place(packed) for (packed,) in _OUTPUT.iter_unpack(self.outputs)]

    def find(self, sequence: int) -> Place | None:
        return next(
            (_place(each) for (each,) in _OUTPUT.iter_unpack(self.outputs) if each >> 16 == sequence), None
        )

    def graded(self, measure: str) -> Grades:
        found = _GRADE.iter_unpack(self.grades.get(measure, b""))
        return {packed >> 16: (packed >> 8 & 255, percent / 100) for packed, percent in found}

    def count(self, measure: str) -> int:
        return len(self.grades.get(measure, b"")) // _GRADE.size


class Side(Sample, omit_defaults=True, gc=False):
    """The outputs from sequence `first` and before `end` that fit. They are graded in this order."""

    first: int = 0
    end: int = 2**48
    version: str | None = None
    model: str | None = None
    fallback: str = ""
    # If any are given, only these strata.
    strata: bytes = b""

    def fits(self, place: Place, maker: Maker | None) -> bool:
        return (
            maker is not None
            and self.first <= place.sequence < self.end
            and maker.fallback == self.fallback
            and self.version in (None, maker.version)
            and self.model in (None, maker.model)
            # A task unlike any other has nothing to be compared with.
            and place.stratum not in NEVER_ALIKE
            and (not self.strata or place.stratum in self.strata)
        )

    @property
    def is_full(self) -> bool:
        return self.size >= ON_A_SIDE

    def add_output(self, place: Place) -> None:
        self.outputs += b"" if self.is_full else _OUTPUT.pack(place.packed)

    def add_grade(self, measure: str, place: Place, percent: int) -> None:
        has_room = measure in self.grades or len(self.grades) < MAX_MEASURES
        if has_room and self.count(measure) < 2 * ON_A_SIDE:
            self.grades[measure] = self.grades.get(measure, b"") + _GRADE.pack(place.packed, percent)


class Recent(Sample, omit_defaults=True, gc=False):
    # By number, with the one used last at the end.
    makers: dict[int, Maker] = {}

    def place(self, sequence: int, stratum: int, maker: Maker) -> Place:
        number = next((n for n in reversed(self.makers) if self.makers[n] == maker), None)
        if number is None:
            taken = {*self.makers, *(place.maker for place in self.places())}
            number = next((n for n in range(256) if n not in taken), next(iter(self.makers), 0))
        self.makers.pop(number, None)
        self.makers[number] = maker
        if len(self.makers) > MAX_MAKERS:
            del self.makers[next(iter(self.makers))]
        return Place(sequence, stratum, number)

    def add_output(self, place: Place) -> None:
        self.outputs = self.outputs[-(RECENT - 1) * _OUTPUT.size :] + _OUTPUT.pack(place.packed)

    def add_grade(self, measure: str, place: Place, percent: int) -> None:
        kept = self.grades.pop(measure, b"")[-(RECENT - 1) * _GRADE.size :]
        self.grades[measure] = kept + _GRADE.pack(place.packed, percent)
        if len(self.grades) > MAX_MEASURES:
            del self.grades[next(iter(self.grades))]

    def fill(self, side: Side, newest_first: bool = False) -> Side:
        """Give a new side what is already known of it."""
        order = -1 if newest_first else 1
        for place in self.places()[::order]:
            if side.fits(place, self.makers.get(place.maker)):
                side.add_output(place)
        for measure, grades in self.grades.items():
            for packed, percent in list(_GRADE.iter_unpack(grades))[::order]:
                if side.fits(place := _place(packed), self.makers.get(place.maker)):
                    side.add_grade(measure, place, percent)
        return side

    def just_before(self, sequence: int, count: int) -> Side:
        earlier = [place.sequence for place in self.places() if place.sequence < sequence]
        return self.fill(Side(first=min(earlier[-count:], default=sequence), end=sequence))

    def version_before(self, sequence: int) -> str | None:
        """The version that gave most of the last outputs before this one."""
        last = [place.maker for place in self.places() if place.sequence < sequence][-50:]
        versions = Counter(self.makers[number].version for number in last if number in self.makers)
        return versions.most_common(1)[0][0] if versions else None

    def forget_before(self, sequence: int) -> None:
        """A change has become the baseline, so no later question is to compare with what came before it."""

        def kept(packed: bytes, entry: struct.Struct) -> bytes:
            return b"".join(entry.pack(*e) for e in entry.iter_unpack(packed) if e[0] >> 16 >= sequence)

        self.outputs = kept(self.outputs, _OUTPUT)
        self.grades = {measure: kept(grades, _GRADE) for measure, grades in self.grades.items()}
