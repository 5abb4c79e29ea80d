"""One agent's latest outputs, packed so that an outcome finds its output in constant time.

Outputs are spread over a fixed number of buckets by a hash of their id. A bucket is a version byte
and then fixed-size entries, oldest first. What is too old is dropped when its bucket is next written.
"""

from hashlib import blake2b
from struct import Struct
from typing import NamedTuple

# Part of the stored format: about ten entries each for 10,000 outputs.
BUCKETS = 1024
VERSION = b"\x01"

# Confidences are stored in steps of 1/10,000.
STEPS = 10_000
NULL = 0xFFFF
WRONG, RIGHT, UNKNOWN = 0, 1, 2
# In place of a series: an outcome that waits for its output, and an output with a null confidence.
EARLY_OUTCOME, UNSCORED = 0, 1

_ENTRY = Struct("<6sIIHHHB")
_AGE = Struct("<6xII")
_WRAP = 2**32


class Place(NamedTuple):
    bucket: str
    key: bytes


class Entry(NamedTuple):
    """`ordinal` is how many outputs the agent had by then."""

    key: bytes
    ordinal: int
    time: int
    series: int
    confidence: int
    calibrated: int
    outcome: int


def place_of(output_id: str) -> Place:
    hashed = blake2b(output_id.encode(), digest_size=8).digest()
    return Place(str((hashed[6] << 8 | hashed[7]) % BUCKETS), hashed[:6])


def in_steps(confidence: float | None) -> int:
    return NULL if confidence is None else round(confidence * STEPS)


class OutputTable:
    """`buckets` holds those that the work at hand needs; `changed` is what to store afterwards."""

    __slots__ = ("_buckets", "_keep", "_keep_for", "changed", "outputs")

    def __init__(self, buckets: dict[str, bytes], outputs: int, keep: int, keep_for: float) -> None:
        self._buckets, self._keep, self._keep_for = buckets, keep, keep_for
        self.outputs = outputs
        self.changed: dict[str, bytes] = {}

    def _is_kept(self, ordinal: int, time: int, now: float) -> bool:
        return (self.outputs - ordinal) % _WRAP < self._keep and now - time <= self._keep_for

    def number_of(self, entry: Entry) -> int:
        """Its ordinal, before that wrapped around."""
        return self.outputs - (self.outputs - entry.ordinal) % _WRAP

    def find(self, place: Place, now: float) -> list[Entry]:
        bucket = self._buckets.get(place.bucket)
        if bucket is None or place.key not in bucket:
            return []
        entries = (Entry(*each) for each in _ENTRY.iter_unpack(bucket[1:]) if each[0] == place.key)
        return [entry for entry in entries if self._is_kept(entry.ordinal, entry.time, now)]

    def add(
        self, place: Place, now: float, series: int, confidence: int, calibrated: int, outcome: int
    ) -> None:
        bucket = self._buckets.get(place.bucket, VERSION)
        start = 1
        while start < len(bucket):
            ordinal, time = _AGE.unpack_from(bucket, start)
            if self._is_kept(ordinal, time, now):
                break
            start += _ENTRY.size
        entry = _ENTRY.pack(
            place.key, self.outputs % _WRAP, int(now) % _WRAP, series, confidence, calibrated, outcome
        )
        self._store(place, VERSION + bucket[start:] + entry)
        # Early outcomes and further protocols do not age with the count of outputs, so they need a bound.
        if len(bucket) - start > _ENTRY.size * (4 * self._keep // BUCKETS + 24):
            entries = [Entry(*each) for each in _ENTRY.iter_unpack(bucket[start:])]
            self.replace(place, next((e for e in entries if e.series == EARLY_OUTCOME), entries[0]), None)

    def replace(self, place: Place, old: Entry, new: Entry | None) -> None:
        packed = _ENTRY.pack(*new) if new else b""
        self._store(place, self._buckets[place.bucket].replace(_ENTRY.pack(*old), packed, 1))

    def _store(self, place: Place, bucket: bytes) -> None:
        self._buckets[place.bucket] = self.changed[place.bucket] = bucket
