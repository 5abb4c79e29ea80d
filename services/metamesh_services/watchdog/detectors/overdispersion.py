"""How much more a sum of values varies than independent ones would, as when topics come in bursts."""

from math import sqrt
from typing import Self

from msgspec import Struct

# Each value's surprise is compared with those before it, which fade by this much at every step.
FADE = 7 / 8
# The variance of that comparison, for each value, when they are independent.
NOISE = 1 / (1 - FADE**2)
# A change looks like a burst too, so only what was learned one or two of these spans ago counts.
LAG = 128
# Few values prove little, as if this many more had been independent. Older ones than MEMORY fade.
PRIOR, MEMORY = 100, 4096
MAX_FACTOR = 3.0

# A count, a sum of squared surprises, and a sum of each surprise times the earlier ones.
Sums = tuple[float, float, float]


class Overdispersion(Struct, omit_defaults=True, gc=False):
    running: Sums = (0.0, 0.0, 0.0)
    next: Sums = (0.0, 0.0, 0.0)
    in_use: Sums = (0.0, 0.0, 0.0)
    earlier: float = 0.0

    def add(self, surprise: float) -> None:
        count, squares, products = self.running
        count, squares, products = (
            count + 1,
            squares + surprise * surprise,
            products + surprise * self.earlier,
        )
        self.running = count, squares, products
        self.earlier = self.earlier * FADE + surprise
        if not count % LAG:
            if count >= MEMORY:
                self.running = count / 2, squares / 2, products / 2
            self.in_use, self.next = self.next, self.running

    def without_latest(self) -> Self:
        """They were a change, and no burst."""
        return type(self)(self.in_use, self.in_use, self.in_use)

    def factor(self, doubt: float = 0.0) -> float:
        """The ratio of the variances, a standard error lower.

        Two rare failures side by side look like bursts, so those are half believed after `doubt` failures.
        """
        count, squares, products = self.in_use
        excess = count * products / squares - sqrt(count * NOISE) if squares else 0.0
        excess *= squares / (squares + doubt) if squares else 0.0
        return min(MAX_FACTOR, 1 + 2 * max(0.0, excess) / (count + PRIOR))
