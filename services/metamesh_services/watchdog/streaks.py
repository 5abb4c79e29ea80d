"""How much an agent's outcomes come in streaks, as they do when hard topics come in bursts."""

from dataclasses import dataclass, field
from math import sqrt

# Each outcome's surprise is compared with those before it, which fade by this much at every step.
FADE = 7 / 8
# The variance of that comparison, for each outcome, when there are no streaks.
NOISE = 1 / (1 - FADE**2)
# A drop looks like a streak too, so only what was learned one or two of these spans ago counts.
LAG = 128
# Few outcomes prove little, as if this many more had shown no streaks. Older ones than MEMORY fade.
PRIOR, MEMORY = 100, 4096
MAX_SPREAD = 3.0


def _nothing() -> list[float]:
    return [0.0, 0.0, 0.0]


@dataclass(slots=True)
class Streaks:
    """Each list is a count, a sum of squared surprises, and a sum of each surprise times the earlier ones."""

    running: list[float] = field(default_factory=_nothing)
    next: list[float] = field(default_factory=_nothing)
    in_use: list[float] = field(default_factory=_nothing)
    earlier: float = 0.0

    def add(self, surprise: float) -> None:
        count, squares, products = self.running
        self.running = [count + 1, squares + surprise * surprise, products + surprise * self.earlier]
        self.earlier = self.earlier * FADE + surprise
        if not (count + 1) % LAG:
            if count + 1 >= MEMORY:
                self.running = [total / 2 for total in self.running]
            self.in_use, self.next = self.next, self.running

    def unlearn_latest(self) -> None:
        """They were a change, and no streak."""
        self.running, self.next, self.earlier = self.in_use, self.in_use, 0.0

    @property
    def spread(self) -> float:
        """The variance of a long sum of outcomes over that of independent ones, a standard error lower."""
        count, squares, products = self.in_use
        excess = count * products / squares - sqrt(count * NOISE) if squares else 0.0
        return min(MAX_SPREAD, 1 + 2 * max(0.0, excess) / (count + PRIOR))
