"""The distribution of fingerprints, stratum by stratum.

An observation is `bytes`: its stratum, then one byte for each feature. A stratum is whatever makes outputs
alike: a kind of task or a combination of labels, with 0 for unknown. An unfamiliar task's is counted but
never compared. A window is observations end to end.

A stratum keeps the mean and variance of each feature, in 8 bytes a feature however long its history.
"""

from collections.abc import Container
from typing import ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from metamesh.events.features import FEATURES, FORGOTTEN_AFTER, NEVER_ALIKE
from metamesh_services.watchdog.series.histogram import SETTLED

Vector = NDArray[np.float64]

# A stratum with fewer observations says nothing of the next one.
MIN_HISTORY = 12
# Fewer will do to tell which way a known change went.
MIN_CHANGED = 3
# Added to every variance, so that a feature which never moved can move by a step without alarm.
FLOOR = 2.0
# And this over the stratum's size, as a few observations can hide a wide spread.
CAUTION = 100.0
# Features are correlated, so a sum over them varies about this much more than if they were not.
CORRELATION = 3.0
# A feature that never varied can move this many steps by rounding alone.
ROUNDING = 1.5
# Apart from that and from their digits, changed answers differ this many times more than by chance.
MATERIAL = 1.5


class Stratum(msgspec.Struct):
    """`moments` holds 32-bit floats: each feature's sum, then its summed squared distance from the mean."""

    moments: bytes
    size: int = 0
    last_added: int = 0

    def mean_and_variance(self) -> Vector:
        return np.frombuffer(self.moments, "<f4").astype(np.float64).reshape(2, -1) / float(self.size)

    def standardise(self, observed: NDArray[np.uint8]) -> Vector:
        moments = self.mean_and_variance()
        spread = np.sqrt(moments[1] + (FLOOR + CAUTION / self.size))
        standard: Vector = (observed - moments[0]) / spread
        return standard

    def add(self, observed: NDArray[np.uint8], sign: int) -> None:
        """Welford's update, which also runs backwards."""
        moments = np.frombuffer(self.moments, "<f4").reshape(2, -1).copy()
        sums, squares, features = moments[0], moments[1], observed.astype(np.float32)
        if self.size and self.size + sign:
            squares += np.square(features - sums / self.size) * (sign * self.size / (self.size + sign))
        sums += features if sign > 0 else -features
        self.moments, self.size = np.maximum(moments, 0).tobytes(), self.size + sign


class Comparison(NamedTuple):
    """The means of two profiles over one mix of strata. `weight` is one over the variance of their gap."""

    before: Vector
    after: Vector
    variance: Vector
    weight: float

    @property
    def effects(self) -> Vector:
        """How far each feature moved, in standard deviations."""
        return (self.after - self.before) / np.sqrt(self.variance + FLOOR)

    @property
    def is_material(self) -> bool:
        """False if answers that hardly vary have only moved by a step, as when a number grows a digit."""
        rounding = np.maximum(0, ROUNDING - np.sqrt(self.variance))
        moved = np.maximum(0, np.abs(self.after - self.before) - rounding) ** 2 / (self.variance + FLOOR)
        if len(moved) == len(FEATURES):
            moved[FEATURES.index("digits")] = 0
        return bool(
            self.weight * moved.sum() > (self.variance / (self.variance + FLOOR)).sum() * MATERIAL + 1
        )


class Profile(msgspec.Struct):
    """Of answers. Observations of another `WIDTH` get a subclass."""

    WIDTH: ClassVar[int] = 1 + len(FEATURES)
    # A change is dated no further back than this.
    KEPT: ClassVar[int] = 128

    strata: dict[int, Stratum] = {}
    size: int = 0
    added: int = 0

    def add(self, value: bytes, sign: int = 1) -> None:
        """With a `sign` of -1, take back an observation that was added."""
        if len(value) != self.WIDTH:
            raise ValueError(f"an observation of this profile has {self.WIDTH} bytes, not {len(value)}")
        key = value[0]
        stratum = self._current(key)
        if sign > 0:
            if stratum is None:
                self.size -= self.strata[key].size if key in self.strata else 0
                stratum = self.strata[key] = Stratum(bytes(8 * (self.WIDTH - 1)))
            self.added = stratum.last_added = self.added + 1
        elif stratum is None:
            return
        stratum.add(np.frombuffer(value, np.uint8, offset=1), sign)
        self.size += sign
        if not stratum.size:
            del self.strata[key]

    def _current(self, key: int) -> Stratum | None:
        stratum = self.strata.get(key)
        return stratum if stratum and self.added - stratum.last_added <= FORGOTTEN_AFTER else None

    def split(self, window: bytes) -> list[bytes]:
        return [window[start : start + self.WIDTH] for start in range(0, len(window), self.WIDTH)]

    def plus(self, window: bytes, sign: int = 1) -> Self:
        strata = {key: msgspec.structs.replace(stratum) for key, stratum in self.strata.items()}
        profile = msgspec.structs.replace(self, strata=strata)
        for value in self.split(window):
            profile.add(value, sign)
        return profile

    def minus(self, window: bytes) -> Self:
        return self.plus(window, -1)

    def only(self, keys: Container[int]) -> Self:
        strata = {key: stratum for key, stratum in self.strata.items() if key in keys}
        return type(self)(strata, sum(stratum.size for stratum in strata.values()), self.added)

    def pooled(self) -> Self:
        """As if all were of one stratum."""
        if not self.size:
            return type(self)()
        parts = [(stratum.size, *stratum.mean_and_variance()) for stratum in self.strata.values()]
        mean = sum(size * own for size, own, _ in parts) / self.size
        squares = sum(size * (variance + (own - mean) ** 2) for size, own, variance in parts)
        moments = np.array([mean * self.size, squares], "<f4").tobytes()
        return type(self)({0: Stratum(moments, self.size, self.added)}, self.size, self.added)

    def is_settled(self, value: bytes) -> bool:
        """Whether this observation's stratum knows enough to let it go when it leaves the window."""
        return value[0] in self.strata and self.strata[value[0]].size > SETTLED

    def history(self, key: int, at_least: int = MIN_HISTORY) -> Stratum | None:
        """The stratum, if others can be compared with it."""
        stratum = self._current(key)
        return stratum if stratum and stratum.size >= at_least and key not in NEVER_ALIKE else None

    def residual(self, value: bytes) -> Vector | None:
        """How far each feature is from its stratum's mean, in standard deviations."""
        stratum = self.history(value[0])
        return stratum.standardise(np.frombuffer(value, np.uint8, offset=1)) if stratum else None

    def residuals(self, window: bytes) -> tuple[Vector, NDArray[np.bool_]]:
        """A row for each observation, and whether it has a residual."""
        values = np.frombuffer(window, np.uint8).reshape(-1, self.WIDTH)
        rows, known = np.zeros((len(values), self.WIDTH - 1)), np.zeros(len(values), np.bool_)
        for key in set(window[:: self.WIDTH]):
            if stratum := self.history(key):
                known |= (own := values[:, 0] == key)
                rows[own] = stratum.standardise(values[own, 1:])
        return rows, known

    def log_ratio(self, value: bytes, since: "Profile") -> float:
        """How much likelier an observation is under this baseline than under the profile `since` a change.

        It is judged along the line between its stratum's two means. Chance alone sets two means apart, and
        that much is discounted, so profiles that do not differ give no evidence either way.
        """
        old, new = self.history(value[0]), since.history(value[0], MIN_CHANGED)
        if not (old and new):
            return 0.0
        (old_mean, old_variance), (new_mean, new_variance) = old.mean_and_variance(), new.mean_and_variance()
        precision = 1 / ((old_variance + new_variance) / 2 + FLOOR)
        gap = new_mean - old_mean
        old_error = float(old_variance @ precision) / old.size
        apparent = float(gap * gap @ precision)
        real = apparent - old_error - float(new_variance @ precision) / (new.size - 1)
        if real <= 0:
            return 0.0
        along = float((np.frombuffer(value, np.uint8, offset=1) - old_mean) * gap @ precision)
        return (real / 2 + old_error - along) * real / (CORRELATION * apparent)

    def compare(self, after: "Profile") -> Comparison | None:
        """Like with like: over the strata that both have, each weighted by what both know of it."""
        pairs = [
            (old, new, old.size * new.size / (old.size + new.size))
            for key in self.strata
            if (old := self.history(key, 1)) and (new := after.history(key, 1))
        ]
        if not pairs:
            return None
        weights = [weight for _, _, weight in pairs]
        ours = np.average([old.mean_and_variance() for old, _, _ in pairs], axis=0, weights=weights)
        theirs = np.average([new.mean_and_variance() for _, new, _ in pairs], axis=0, weights=weights)
        variance = np.average([ours[1], theirs[1]], axis=0, weights=[self.size, after.size])
        return Comparison(ours[0], theirs[0], variance, sum(weights))

    def evidence(self, other: "Profile") -> float:
        """Roughly the log odds that the two differ, like with like. 0 if they have no stratum in common."""
        if not (both := self.compare(other)):
            return 0.0
        by_chance = max(1.0, float((both.variance / (both.variance + FLOOR)).sum()))
        return (both.weight * float(both.effects @ both.effects) / CORRELATION - by_chance) / 2
