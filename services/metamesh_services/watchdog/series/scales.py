"""How a signal's numbers become bytes, and how two samples of them are compared."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import asinh, log, sinh, sqrt
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

from metamesh_services.watchdog.detectors.base import WARM_UP
from metamesh_services.watchdog.detectors.normal_scores import normal_score, tolerated
from metamesh_services.watchdog.detectors.rebound import NEAR
from metamesh_services.watchdog.detectors.shiryaev_roberts import log_likelihood, rate_of
from metamesh_services.watchdog.series.histogram import Histogram, Percents
from metamesh_services.watchdog.series.profile import Profile

Unit = Literal["share", "score", "amount"]
BYTE = [value.to_bytes() for value in range(256)]
# The log odds at which a fallback is free of a fault, and at which it has it too.
MENDED, NOT_MENDED = 4.0, -6.0


class Sample(Protocol):
    """A count of values, each of `WIDTH` bytes, of which a window holds the newest `KEPT`."""

    WIDTH: ClassVar[int]
    KEPT: ClassVar[int]
    size: int

    def add(self, value: bytes, sign: int = 1) -> None: ...

    def plus(self, values: bytes) -> Self: ...

    def minus(self, values: bytes) -> Self: ...

    def is_settled(self, value: bytes) -> bool:
        """Whether it has learned enough to let this value go when it leaves the window."""


S = TypeVar("S", bound=Sample)


class Scale(ABC, Generic[S]):
    """A `unit` belongs to a series. It is negative where more is worse, and 0 until it is known."""

    sample: type[S]
    unit_name: Unit | None = None
    # Its values begin with their stratum, and it compares like with like by itself.
    is_stratified = False
    # Its bins are laid around a series' own values, as nothing else says what is usual.
    is_relative = False
    # Its values are failures and successes, and no model and no traffic excuses failing most of the time.
    counts_failures = False
    # The log of the evidence that ends an episode: about ten values at the least.
    return_evidence = 11.0

    def unit_for(self, number: Any) -> float:
        return 1.0

    @abstractmethod
    def encode(self, number: Any, unit: float) -> bytes: ...

    def level(self, sample: S, unit: float) -> float | None:
        """The typical value, as people know it."""
        return None

    @abstractmethod
    def evidence(self, after: S, before: S) -> float:
        """The log of the evidence of a change."""

    @abstractmethod
    def return_odds(self, value: bytes, baseline: S, changed: S) -> float:
        """The log of how much likelier `value` is under the baseline than since the change."""

    def has_fallen(self, after: S, before: S, is_sure: bool) -> bool | None:
        """None while a few more values must tell. `is_sure` is for a detector that looks only for falls."""
        return False

    def is_regression(self, changed: S, baseline: S, was_regression: bool) -> bool:
        """On review, as more values tell better than the first few."""
        return was_regression

    def is_higher(self, after: S, baseline: S) -> bool:
        return False

    def is_mended(self, values: bytes, baseline: S, changed: S) -> bool | None:
        """Whether a fallback's `values` are like the primary's `baseline`, and not like its `changed` ones.

        None while they cannot tell.
        """
        return None


class Distribution(Scale[Percents]):
    """Confidence, of which the shape matters as well as the mean, and which differs from model to model."""

    sample, return_evidence = Percents, 12.0
    unit_name = "score"
    # The fall in the mean, in points and in standard errors, that makes a regression: at once, and on review.
    FELL, CLEARLY_FELL = (2, 1.5), (4, 3.0)
    UNCLEAR_UNTIL = 24

    def encode(self, number: float, unit: float) -> bytes:
        return BYTE[round(number * 100)]

    def level(self, sample: Percents, unit: float) -> float:
        return sample.mean / 100

    def evidence(self, after: Percents, before: Percents) -> float:
        return after.bayes_factor(before)

    def return_odds(self, value: bytes, baseline: Percents, changed: Percents) -> float:
        return log(baseline.share(value[0]) / changed.share(value[0]))

    def has_fallen(self, after: Percents, before: Percents, is_sure: bool) -> bool | None:
        if is_sure or after.is_below(before, *self.FELL):
            return True
        return None if after.size < self.UNCLEAR_UNTIL and after.is_below(before, self.FELL[0], 0) else False

    def is_regression(self, changed: Percents, baseline: Percents, was_regression: bool) -> bool:
        if was_regression:
            # Back at its old level in a new shape, it is a mere shift.
            return changed.mean < baseline.mean - (changed.size >= 100)
        return changed.is_below(baseline, *self.CLEARLY_FELL)

    def is_higher(self, after: Percents, baseline: Percents) -> bool:
        return after.mean > baseline.mean + NEAR

    def is_mended(self, values: bytes, baseline: Percents, changed: Percents) -> bool | None:
        """Another model may be humbler by nature, so a low mean says nothing against it."""
        after = Percents().plus(values)
        return (
            after.size >= WARM_UP and changed.is_below(after, (baseline.mean - changed.mean) / 2, 3.0)
        ) or None


class Behaviour(Scale[Profile]):
    """Fingerprints, in which no direction is known to be worse."""

    is_stratified = True

    def __init__(self, sample: type[Profile]) -> None:
        self.sample = sample

    def encode(self, number: bytes, unit: float) -> bytes:
        return number

    def evidence(self, after: Profile, before: Profile) -> float:
        return before.evidence(after)

    def return_odds(self, value: bytes, baseline: Profile, changed: Profile) -> float:
        return baseline.log_ratio(value, changed)

    def has_fallen(self, after: Profile, before: Profile, is_sure: bool) -> bool | None:
        return False if (both := before.compare(after)) is None or both.is_material else None


class _OneSided(Scale[Histogram]):
    """Only a fall is of interest, and a value means the same whichever model gave it."""

    sample = Histogram

    def has_fallen(self, after: Histogram, before: Histogram, is_sure: bool) -> bool | None:
        return after.mean < before.mean or None

    def is_mended(self, values: bytes, baseline: Histogram, changed: Histogram) -> bool | None:
        odds = sum(max(-2.0, self.return_odds(BYTE[value], baseline, changed)) for value in values)
        return True if odds >= MENDED else False if odds <= NOT_MENDED else None


class Rate(_OneSided):
    """A share or a score, from 0 to 1."""

    unit_name: Unit = "share"
    counts_failures = True

    def encode(self, number: float, unit: float) -> bytes:
        return BYTE[round(100 * (number if unit > 0 else 1 - number))]

    def level(self, sample: Histogram, unit: float) -> float:
        return sample.mean / 100 if unit > 0 else 1 - sample.mean / 100

    def evidence(self, after: Histogram, before: Histogram) -> float:
        apart = log_likelihood(after.total, after.size) + log_likelihood(before.total, before.size)
        gain = apart - log_likelihood(after.total + before.total, after.size + before.size)
        return (gain if after.mean < before.mean else 0.0) - 1

    def return_odds(self, value: bytes, baseline: Histogram, changed: Histogram) -> float:
        good, success = rate_of(baseline.total, baseline.size), value[0] / 100
        # The few values that raise an alarm overstate a fall in quality, so at first assume a middling one.
        trust = 1.0 if self.unit_name == "share" else changed.size / (changed.size + 20)
        bad = trust * rate_of(changed.total, changed.size) + (1 - trust) * _lowered(good, 1 / 4)
        # An outage may ease and not end, so no success counts for more than it would among half failures.
        bad = min(max(bad, good / 2) if self.unit_name == "share" else bad, _lowered(good, 1 / 2))
        return success * log(good / bad) + (1 - success) * log((1 - good) / (1 - bad))


def _lowered(rate: float, factor: float) -> float:
    return rate * factor / (1 - rate + rate * factor)


class Share(Rate):
    """Of something that is no failure in itself, so new traffic can excuse any amount of it."""

    counts_failures = False


class Quality(Rate):
    """Accuracy or a score. A fallback need not reach the baseline, so its grades are compared instead."""

    counts_failures = False
    unit_name = "score"

    def is_mended(self, values: bytes, baseline: Histogram, changed: Histogram) -> bool | None:
        return None


@dataclass(frozen=True)
class Magnitude(_OneSided):
    """A number of any size, in bins that each span 6%. Zero is in bin `origin`."""

    STEP: ClassVar[float] = 0.06
    unit_name = "amount"

    origin: int
    tolerance: int
    is_relative: bool = False
    # Amounts under this are as good as zero.
    unit: float = 1.0

    def unit_for(self, number: float) -> float:
        return abs(number) / 4 if self.is_relative else self.unit

    def encode(self, number: float, unit: float) -> bytes:
        steps = asinh(number / unit) / self.STEP if unit else 0.0
        return BYTE[round(max(0.0, min(255.0, self.origin + steps)))]

    def level(self, sample: Histogram, unit: float) -> float:
        return unit * sinh((sample.mean - self.origin) * self.STEP) + 0.0

    def evidence(self, after: Histogram, before: Histogram) -> float:
        # A few values understate their spread, and those that share a bin have none: hence half a bin.
        spread = max(after.variance, before.variance)
        error = max(sqrt(spread / after.size + before.variance / before.size), 0.5)
        return (max(0.0, before.mean - after.mean) / error) ** 2 / 2 - 1

    def return_odds(self, value: bytes, baseline: Histogram, changed: Histogram) -> float:
        shift = max(0.6, normal_score(round(changed.mean), baseline))
        # Half the tolerance, or an amount that stays near it would come and go.
        score = tolerated(normal_score(value[0], baseline), value[0], baseline, (self.tolerance + 1) // 2)
        return shift * (shift / 2 - score)
