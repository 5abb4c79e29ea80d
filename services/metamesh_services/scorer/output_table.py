"""One agent's latest outputs, kept so that an outcome finds its output in constant time.

Outputs are spread over a fixed number of buckets by a hash of their id, and a batch loads only the buckets
that it needs. What is too old is dropped when its bucket is next added to.
"""

import struct
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct, msgpack

# Part of the stored format: about ten outputs each for 10,000.
BUCKETS = 1024
# Confidences are stored in steps of 1/10,000.
STEPS, NULL = 10_000, 0xFFFF


class Place(NamedTuple):
    bucket: str
    key: bytes


class Kept(Struct, array_like=True, omit_defaults=True, gc=False):
    """What is known under one id: an output, an outcome that came before it, or both."""

    key: bytes
    # How many outputs the agent had had by then.
    ordinal: int
    time: float
    has_output: bool = False
    correct: bool | None = None
    # For each protocol that gave a value: its series, and the confidence as stated and as calibrated.
    scores: list[tuple[int, int, int]] = []
    # Where the output is in the event stream, and whether that is the output itself or only its confidence.
    sequence: int = 0
    is_measured: bool = False
    # The account's number for its model and version.
    maker: int = 0
    task_kind: int | None = None
    labels: bytes = b""
    # Under the id of a trace: where its latest output is.
    output: Place | None = None
    # Stored by format 1 or 2, whose scorer may have recorded what its watchdog had yet to count.
    is_former: bool = False
    marks: bytes = b""


def place_of(output_id: str) -> Place:
    hashed = blake2b(output_id.encode(), digest_size=8).digest()
    return Place(str((hashed[6] << 8 | hashed[7]) % BUCKETS), hashed[:6])


def place_of_trace(trace_id: str) -> Place:
    return place_of(f"\0trace {trace_id}")


def in_steps(confidence: float | None) -> int:
    return NULL if confidence is None else round(confidence * STEPS)


_read_bucket = msgpack.Decoder(list[Kept]).decode


def _read_former_bucket(packed: bytes) -> list[Kept]:
    """Formats 1 and 2 had the byte 1, and then a fixed-size entry for each output and protocol."""
    found: dict[bytes, Kept] = {}
    for key, ordinal, time, series, stated, calibrated, outcome in struct.iter_unpack(
        "<6sIIHHHB", packed[1:]
    ):
        kept = found.setdefault(key, Kept(key, ordinal, time, is_former=True))
        # Series 0 was an outcome that had come first, and 1 a null confidence. Outcome 2 was unknown.
        kept.has_output, kept.correct = series > 0, None if outcome == 2 else bool(outcome)
        kept.scores += [(series, stated, calibrated)] * (series > 1)
    return list(found.values())


class OutputTable:
    """Give it the stored buckets that a batch needs in `loaded`, and store what `changes` returns."""

    def __init__(self, outputs: int = 0, keep: int = 1, keep_for: float = 0.0) -> None:
        self.outputs, self._keep, self._keep_for = outputs, keep, keep_for
        self.loaded: Mapping[str, bytes] = {}
        self._open: dict[str, list[Kept]] = {}

    def _bucket(self, place: Place) -> list[Kept]:
        if (bucket := self._open.get(place.bucket)) is None:
            packed = self.loaded.get(place.bucket) or b"\x90"
            bucket = _read_former_bucket(packed) if packed[0] == 1 else _read_bucket(packed)
            self._open[place.bucket] = bucket
        return bucket

    def _is_kept(self, kept: Kept, now: float) -> bool:
        return self.outputs - kept.ordinal < self._keep and now - kept.time <= self._keep_for

    def find(self, place: Place, now: float) -> Kept | None:
        for kept in self._bucket(place):
            if kept.key == place.key and self._is_kept(kept, now):
                return kept
        return None

    def add(self, place: Place, now: float) -> Kept:
        bucket = [kept for kept in self._bucket(place) if self._is_kept(kept, now)]
        # Outcomes that come first do not age with the count of outputs, so they need a bound.
        if len(bucket) > 4 * self._keep // BUCKETS + 24:
            bucket.remove(next((each for each in bucket if not (each.has_output or each.output)), bucket[0]))
        self._open[place.bucket] = [*bucket, kept := Kept(place.key, self.outputs, now)]
        return kept

    def changes(self) -> dict[str, bytes]:
        """The buckets that differ from what was loaded. All of them then leave memory."""
        opened, loaded, self._open, self.loaded = self._open, self.loaded, {}, {}
        packed = {name: msgpack.encode(bucket) for name, bucket in opened.items() if bucket}
        return {name: bucket for name, bucket in packed.items() if bucket != loaded.get(name)}
