"""Distributions of confidence. Values are whole percents, so that a window is a string of bytes."""

from dataclasses import dataclass, field
from math import lgamma, log, sqrt

# Every multiple of 5 has a bin, and so have 98 and 99, which some models say and others never do.
CENTRES = (*range(0, 101, 5), 98, 99)
BINS = len(CENTRES)
BIN_OF = bytes({98: 21, 99: 22}.get(percent, min((percent + 2) // 5, 20)) for percent in range(256))

# The count that every bin starts with, so that a value never seen is unlikely but possible.
PRIOR = 0.1
# A changed distribution is expected to resemble the old one as much as this many values would show.
RESEMBLANCE = 8


@dataclass(slots=True)
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * BINS)
    size: int = 0
    total: int = 0

    @classmethod
    def of(cls, percents: bytes) -> "Histogram":
        return cls().plus(percents)

    def plus(self, percents: bytes, sign: int = 1) -> "Histogram":
        bins = percents.translate(BIN_OF)
        counts = [count + sign * bins.count(index) for index, count in enumerate(self.counts)]
        return Histogram(counts, self.size + sign * len(percents), self.total + sign * sum(percents))

    def minus(self, percents: bytes) -> "Histogram":
        return self.plus(percents, -1)

    def share(self, index: int) -> float:
        """The chance that the next value falls in this bin."""
        return (self.counts[index] + PRIOR) / (self.size + PRIOR * BINS)

    @property
    def mean(self) -> float:
        """From 0 to 1."""
        return self.total / self.size / 100 if self.size else 0.0

    def count_up_to(self, percent: int) -> int:
        top = CENTRES[BIN_OF[percent]]
        return sum(count for centre, count in zip(CENTRES, self.counts, strict=True) if centre <= top)

    def shares(self) -> list[float]:
        """Over 21 equal bins, centred on 0, 0.05 and so on to 1."""
        counts = [*self.counts[:20], sum(self.counts[20:])]
        return [round(count / self.size, 4) for count in counts] if self.size else []

    def fits(self, other: "Histogram") -> bool:
        """Whether these values are likelier from `other` than from a distribution of their own."""
        weight = RESEMBLANCE + PRIOR * BINS
        evidence = lgamma(weight) - lgamma(weight + self.size)
        for index, count in enumerate(self.counts):
            if count:
                share = other.share(index)
                prior = RESEMBLANCE * share + PRIOR
                evidence += lgamma(prior + count) - lgamma(prior) - count * log(share)
        return evidence < 0

    def is_below(self, other: "Histogram", gap: float, standard_errors: float) -> bool:
        """Whether the mean is under `other`'s by `gap`, and by more than chance."""
        error = sqrt(self._variance_of_mean() + other._variance_of_mean())
        return other.mean - self.mean >= max(gap, standard_errors * error)

    def _variance_of_mean(self) -> float:
        mean, bins = self.mean, zip(CENTRES, self.counts, strict=True)
        return sum(count * (centre / 100 - mean) ** 2 for centre, count in bins) / self.size**2
