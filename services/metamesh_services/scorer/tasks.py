"""Kinds of task, learned online for each agent, so that an answer is compared with answers to its like.

A task is reduced to `WIDTH` bits: which marks it has, how long it is, and which buckets its words hash to.
A kind counts those bits over its members, and a task joins the kind under which it is likeliest (naive
Bayes). No text is kept, and the same tasks in the same order give the same kinds.

The nearest kind is not always a near one, and a kind that takes in strangers gets its agent blamed for
answering them differently. So a task is `UNFAMILIAR`, and its answer is not judged, when

- it is far from its kind, by that kind's own standard; or
- the kind's latest tasks lean one way, by a CUSUM of how each agrees with those just before it. This is the
  watchdog's test of answers with a much lower bar, so that a change of traffic is seen here first.

Either starts a candidate, which gets an id once it has `ESTABLISHED` members. Kinds therefore split where
traffic shows the need, and close topics that always come evenly mixed may share one. A kind also splits in
steady traffic, so an unfamiliar task is called `NOVEL` only if the tasks as a whole have moved.

When all ids are taken, candidates wait, and their tasks stay `UNFAMILIAR`, until a kind has been idle for
`REUSED_AFTER` tasks. By then the watchdog has forgotten what it knew under that id.
"""

import string
from math import sqrt
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from metamesh.events.features import FORGOTTEN_AFTER, KINDS, NOVEL, UNFAMILIAR
from metamesh_services.scorer.fingerprint import ends, words_of

# Characters read from each end of a task. More would set every bit.
READ = 400
_MARKS = np.frombuffer((string.punctuation + "\n").encode(), np.uint8)
_LENGTHS = np.array([24, 48, 96, 192, 384, 768, 3072])
WIDTH = 256
_BUCKETS = WIDTH - len(_MARKS) - len(_LENGTHS)
# Marks tell code, formulae and prose apart better than words do, so each counts as three.
_WEIGHTS = np.repeat(np.array([3, 1], np.float32), [len(_MARKS), WIDTH - len(_MARKS)])
# The chance given to a bit that no member of a kind has had.
SLIP = 0.03

ESTABLISHED, CANDIDATES = 16, 3
# Past this a kind stops learning, as the baseline of its answers does.
SETTLED = 2000
# Doubted tasks are not judged, so a kind of this size does not learn from them either. A younger one must,
# as what it doubts is mostly its own ignorance.
MATURE = 200
REUSED_AFTER = FORGOTTEN_AFTER + 1000
# A task is far when its squared distance is this many times the usual one, and this much more.
FAR, FAR_MARGIN = 2.5, 40
# Added to each bit's variance, so that one word never seen before is no upheaval.
FLOOR = 0.12
# The lean is a mean of the latest tasks, which fade by this much at every step.
FADE = 15 / 16
# The evidence of a lean, in nats, at which tasks are unfamiliar, and at which they start a candidate.
DOUBT, SPLIT = 2.5, 11.0
MAX_AGREEMENT = 4.0
# A kind that is noisier than this holds several topics. It is not excused, so in time it splits.
MAX_NOISE = 3.0
# The traffic has moved when the mean of the latest tasks is this many times further from the usual mean than
# by chance, and this much more. Each mean rests on about so many tasks.
MOVED, MOVED_MARGIN, SPANS = 2.0, 0.8, np.array([[16], [1024]], np.float32)

Vector = NDArray[np.float32]


class Kind(msgspec.Struct):
    """For each bit, `counts` holds a 16-bit count and `lean` a 16-bit float. A candidate's id is 0."""

    counts: bytes
    size: int
    id: int = 0
    lean: bytes = bytes(2 * WIDTH)
    evidence: float = 0.0
    # Running means: of a member's squared distance, and of the square of its agreement with the lean.
    distance: float = 0.0
    noise: float = 2.0
    last_used: int = 0

    def learn(self, bits: Vector, distance: float) -> None:
        self.distance += (distance - self.distance) / min(self.size, 128 if self.id else 8)
        if self.size < SETTLED:
            self.counts = (np.frombuffer(self.counts, "<u2") + bits).astype("<u2").tobytes()
            self.size += 1

    def weigh(self, residual: Vector) -> None:
        """Add a task to the evidence of a lean."""
        lean = np.frombuffer(self.lean, "<f2").astype(np.float32)
        unit = sqrt(min(self.noise, MAX_NOISE) + 0.1)
        agreement = float(lean.dot(residual)) / sqrt(float(lean.dot(lean)) + 1e-4) / unit
        agreement = max(-MAX_AGREEMENT, min(MAX_AGREEMENT, agreement))
        self.evidence = max(0.0, self.evidence + agreement - 0.5)
        if self.evidence < DOUBT:
            self.noise += ((agreement * unit) ** 2 - self.noise) / min(self.size, 128)
        self.lean = (FADE * lean + (1 - FADE) * residual).astype("<f2").tobytes()

    def is_far(self, distance: float) -> bool:
        return distance > FAR * self.distance + FAR_MARGIN


class Match(NamedTuple):
    """A task's likeliest kind, the share of its members with each bit, and the task's standard scores."""

    kind: Kind
    shares: Vector
    residual: Vector
    distance: float

    @property
    def answer(self) -> int:
        kind = self.kind
        return UNFAMILIAR if not kind.id or kind.evidence >= DOUBT or kind.is_far(self.distance) else kind.id


class TaskKinds(msgspec.Struct):
    """One agent's kinds of task. Each takes about 1 KB."""

    kinds: list[Kind] = []
    tasks: int = 0
    # Of the latest tasks' bits and of all, as 32-bit floats, and how many tasks have gone into them.
    means: bytes = bytes(8 * WIDTH)
    averaged: int = 0

    def assign(self, task: str) -> int:
        """Learn from a task, and return its kind: from 1 to `KINDS`, `UNFAMILIAR` or `NOVEL`."""
        answer, means = self._learn(bits := _bits(task)), np.frombuffer(self.means, "<f4").reshape(2, WIDTH)
        self.averaged += 1
        means = means + (bits - means) / np.minimum(SPANS, self.averaged)
        self.means = means.astype("<f4").tobytes()
        return NOVEL if answer == UNFAMILIAR and _have_moved(*means) else answer

    def _learn(self, bits: Vector) -> int:
        self.tasks += 1
        if not self.kinds:
            self._nominate(bits, 1)
            return UNFAMILIAR
        kind, shares, residual, distance = match = self._match(bits)
        if not kind.id:
            kind.last_used = self.tasks
            kind.learn(bits, distance)
            self._establish(kind)
            return UNFAMILIAR

        kind.weigh(residual)
        if (answer := match.answer) != UNFAMILIAR:
            kind.last_used = self.tasks
        if kind.evidence >= SPLIT:
            # A lean is seen before it has grown to its full length.
            lean = np.frombuffer(kind.lean, "<f2") * _spread(shares)
            self._nominate(np.clip(shares + 2 * lean, 0, 1), ESTABLISHED // 2)
            kind.lean, kind.evidence = bytes(2 * WIDTH), 2 * DOUBT
        elif kind.is_far(distance):
            self._nominate((shares + bits) / np.float32(2), 2)
        elif answer != UNFAMILIAR or kind.size < MATURE:
            kind.learn(bits, distance)
        return answer

    def _match(self, bits: Vector) -> Match:
        counts = np.frombuffer(b"".join([kind.counts for kind in self.kinds]), "<u2").reshape(-1, WIDTH)
        shares = counts / np.array([[kind.size] for kind in self.kinds], np.float32)
        nearest = int((np.log(np.abs(shares + (bits - 1)) + SLIP) @ _WEIGHTS).argmax())
        residual = (bits - shares[nearest]) / _spread(shares[nearest])
        return Match(self.kinds[nearest], shares[nearest], residual, float(residual.dot(residual)))

    def _nominate(self, shares: Vector, size: int) -> None:
        candidates = [kind for kind in self.kinds if not kind.id]
        if len(candidates) >= CANDIDATES:
            self.kinds.remove(min(candidates, key=lambda kind: kind.last_used))
        self.kinds.append(Kind(np.rint(shares * size).astype("<u2").tobytes(), size, last_used=self.tasks))

    def _establish(self, candidate: Kind) -> None:
        if candidate.size < ESTABLISHED:
            return
        established = [kind for kind in self.kinds if kind.id]
        if len(established) < KINDS:
            candidate.id = len(established) + 1
            return
        idlest = min(established, key=lambda kind: kind.last_used)
        if self.tasks - idlest.last_used > REUSED_AFTER:
            self.kinds.remove(idlest)
            candidate.id = idlest.id


def _have_moved(latest: Vector, usual: Vector) -> bool:
    variance = usual * (1 - usual)
    by_chance = float((variance / (variance + FLOOR)).sum()) / (2 * float(SPANS[0, 0]) - 1)
    return float((np.square(latest - usual) / (variance + FLOOR)).sum()) > MOVED * by_chance + MOVED_MARGIN


def _spread(shares: Vector) -> Vector:
    spread: Vector = np.sqrt(shares * (1 - shares) + FLOOR)
    return spread


def _bits(task: str) -> Vector:
    text = ends(task, READ)
    words = words_of(text)
    buckets = np.zeros(_BUCKETS, np.bool_)
    buckets[np.fromiter(map(crc32, words), np.intp, len(words)) % _BUCKETS] = True
    present = np.zeros(256, np.bool_)
    present[np.frombuffer(text.encode(errors="replace"), np.uint8)] = True
    return np.concatenate((present[_MARKS], len(task) > _LENGTHS, buckets), dtype=np.float32)
