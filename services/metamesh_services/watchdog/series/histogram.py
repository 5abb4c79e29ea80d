"""Samples of values. A value is one byte, higher for better, so that a window is a string of bytes."""

from collections import Counter
from collections.abc import Sequence
from math import lgamma, log, sqrt
from typing import ClassVar, Self

from msgspec import Struct

# The count that every bin starts with, so that a value never seen is unlikely but possible.
PRIOR = 0.1
# A changed distribution is expected to resemble the old one as much as this many values would show.
RESEMBLANCE = 8
# Past this a baseline stops learning, so that a slow decline cannot become the norm.
SETTLED = 2000


class Histogram(Struct, omit_defaults=True, gc=False):
    """`counts` is by the centre of each bin, and has fractions only in a mixture."""

    WIDTH: ClassVar[int] = 1
    KEPT: ClassVar[int] = 256
    CENTRE_OF: ClassVar[bytes] = bytes(range(256))
    BINS: ClassVar[int] = 32

    counts: dict[int, int | float] = {}
    size: int = 0
    total: int | float = 0

    def add(self, value: bytes, sign: int = 1) -> None:
        centre = self.CENTRE_OF[value[0]]
        self.counts[centre] = self.counts.get(centre, 0) + sign
        self.size += sign
        self.total += sign * value[0]

    def plus(self, values: bytes, sign: int = 1) -> Self:
        counts = self.counts.copy()
        for centre, count in Counter(values.translate(self.CENTRE_OF)).items():
            counts[centre] = counts.get(centre, 0) + sign * count
        kept = {centre: count for centre, count in counts.items() if count > 0}
        return type(self)(kept, self.size + sign * len(values), self.total + sign * sum(values))

    def minus(self, values: bytes) -> Self:
        return self.plus(values, -1)

    def scaled(self, size: int) -> Self:
        factor = size / self.size
        counts = {centre: count * factor for centre, count in self.counts.items() if count * factor > 0.01}
        return type(self)(counts, size, self.total * factor)

    def is_settled(self, value: bytes) -> bool:
        return self.size > SETTLED

    @classmethod
    def mixture(cls, parts: Sequence[tuple[float, Self]]) -> Self:
        """`parts` in the proportions given, as a sample of the size that would be as certain."""
        whole = sum(weight for weight, _ in parts)
        mixed = cls(size=max(1, round(1 / sum((weight / whole) ** 2 / part.size for weight, part in parts))))
        for weight, part in parts:
            factor = weight / whole * mixed.size / part.size
            mixed.total += factor * part.total
            for centre, count in part.counts.items():
                mixed.counts[centre] = mixed.counts.get(centre, 0) + factor * count
        return mixed

    @property
    def mean(self) -> float:
        return self.total / self.size if self.size else 0.0

    def share(self, value: int) -> float:
        """The chance that the next value falls in this one's bin."""
        return (self.counts.get(self.CENTRE_OF[value], 0) + PRIOR) / (self.size + PRIOR * self.BINS)

    def count_up_to(self, value: int) -> float:
        top = self.CENTRE_OF[value]
        return sum([count for centre, count in self.counts.items() if centre <= top])

    def bayes_factor(self, other: Self) -> float:
        """The log of the evidence that these values have a distribution of their own, and not `other`'s."""
        weight = RESEMBLANCE + PRIOR * self.BINS
        evidence = lgamma(weight) - lgamma(weight + self.size)
        for centre, count in self.counts.items():
            share = other.share(centre)
            prior = RESEMBLANCE * share + PRIOR
            evidence += lgamma(prior + count) - lgamma(prior) - count * log(share)
        return evidence

    def standard_error(self, other: Self) -> float:
        """Of the difference between the two means."""
        return sqrt(self.variance / self.size + other.variance / other.size)

    def is_below(self, other: Self, gap: float, standard_errors: float) -> bool:
        """Whether the mean is under `other`'s by `gap`, and by more than chance."""
        return other.mean - self.mean >= max(gap, standard_errors * self.standard_error(other))

    @property
    def variance(self) -> float:
        mean = self.mean
        return sum(count * (centre - mean) ** 2 for centre, count in self.counts.items()) / self.size


class Percents(Histogram, gc=False):
    """Every multiple of 5 has a bin, and so have 98 and 99, which some models say and others never do."""

    CENTRE_OF: ClassVar[bytes] = bytes(n if n in (98, 99) else min((n + 2) // 5 * 5, 100) for n in range(256))
    BINS: ClassVar[int] = 23
