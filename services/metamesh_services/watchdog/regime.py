"""The default detector: are the last few values from another distribution than those before them?

It keeps a Dirichlet Bayes factor for each of 14 possible starts of a change, from 1 to 256 values
back, and multiplies each by one number for every new value. The cost does not grow with history.
"""

from dataclasses import dataclass, field
from math import exp, log
from operator import mul

from metamesh_services.watchdog.histogram import BIN_OF, BINS, PRIOR, RESEMBLANCE, Histogram

WINDOW = 256
# Past this the baseline stops learning, so that a slow decline cannot become the norm.
BASELINE = 2000
MIN_BEFORE, MIN_AFTER = 10, 4

# Topics come in bursts, so this share of values is expected to echo one of the last few.
ECHO, ECHO_SPAN = 0.1, 4
# The log of the extra evidence asked of an agent whose own history has such bursts.
BURST_MARGIN = 6.0
# A change looks like a burst too, so only evidence of bursts older than this counts.
BURST_LAG = 64
# The Bayes factor that is passed about once in N healthy values is N times this. Found by simulation.
CALIBRATION = 0.055


def _schedule() -> tuple[list[int | None], list[tuple[int, ...]]]:
    """For each tick: the slot that takes a new start, and how many earlier values each start covers.

    A start is made every second tick, and one made on a multiple of 2^k is kept for 4 * 2^k ticks.
    So starts thin out with age, and each new one replaces one that has run out.
    """

    def ends(start: int) -> int:
        return start + 4 * min(start & -start, WINDOW // 4)

    starts = [start for start in range(2, WINDOW, 2) if ends(start) >= WINDOW] + [0]
    births: list[int | None] = []
    ages = []
    for tick in range(WINDOW, 2 * WINDOW):
        slot = next((slot for slot, start in enumerate(starts) if (ends(start) or WINDOW) == tick), None)
        if slot is not None:
            starts[slot] = tick
        births.append(slot)
        ages.append(tuple(tick - start for start in starts))
    return births, ages


_BIRTHS, _AGES = _schedule()
_WEIGHTS = [tuple((age + 1) / 32 if age + 1 >= MIN_AFTER else 0.0 for age in ages) for ages in _AGES]
_SCALES = [tuple((1 - ECHO) / (age + RESEMBLANCE + PRIOR * BINS) for age in ages) for ages in _AGES]


@dataclass(slots=True)
class Regime:
    """The values since the last change. `seen` includes those in `window`."""

    seen: Histogram = field(default_factory=Histogram)
    window: bytes = b""
    tick: int = 0
    factors: list[float] = field(default_factory=lambda: [0.0] * len(_AGES[0]))
    # Log odds that values come in bursts: the one in use, the next, and the running one.
    bursts: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])

    def add(self, percent: int, depth: int = 0) -> float:
        """Take a value that belongs before the newest `depth`, and return the evidence of a change."""
        seen, tick, bursts = self.seen, self.tick % WINDOW, self.bursts
        if (slot := _BIRTHS[tick]) is not None:
            self.factors[slot] = float(seen.size >= MIN_BEFORE)
        if not tick % BURST_LAG:
            bursts[:] = bursts[1], (latest := min(20.0, max(-10.0, bursts[2]))), latest
        self.tick = tick + 1

        index, bins = BIN_OF[percent], self.window.translate(BIN_OF)
        size = len(bins)
        place = size - min(depth, size)
        share = seen.share(index)
        echo = bins.count(index, max(0, place - ECHO_SPAN), place) * (ECHO / ECHO_SPAN)
        if seen.size >= 20:
            bursts[2] += log(1 - ECHO + min(echo / share, 2.0))
        count, prior, unchanged = bins.count, RESEMBLANCE * share + PRIOR, (1 - ECHO) * share + echo
        before = self.factors
        self.factors = [
            factor * ((count(index, size - age) + prior) * scale + echo) / unchanged if factor else 0.0
            for factor, age, scale in zip(before, _AGES[tick], _SCALES[tick], strict=True)
        ]
        if depth:
            # The value is older than these starts, so it is no evidence for them.
            for slot, age in enumerate(_AGES[tick]):
                if age < depth:
                    self.factors[slot] = before[slot]

        window = self.window[:place] + percent.to_bytes() + self.window[place:]
        self._count(percent, 1)
        if size >= WINDOW and seen.size > BASELINE:
            self._count(window[0], -1)
        self.window = window[-WINDOW:]
        return float(sum(map(mul, self.factors, _WEIGHTS[tick])))

    def _count(self, percent: int, sign: int) -> None:
        seen = self.seen
        seen.counts[BIN_OF[percent]] += sign
        seen.size += sign
        seen.total += sign * percent

    def is_enough(self, evidence: float, false_alarms_per_100k: float) -> bool:
        needed = CALIBRATION * 100_000 / false_alarms_per_100k
        return evidence >= needed and evidence >= needed * exp(BURST_MARGIN / (1 + exp(-self.bursts[0])))

    def backfill(self, percent: int) -> bool:
        """Take a value from before the window, if the baseline is still learning."""
        if learning := self.seen.size < BASELINE:
            self._count(percent, 1)
        return learning

    def reconsider(self) -> float:
        """Weigh the window anew, after `backfill` has changed what came before it."""
        again, evidence = self.successor(self.seen.minus(self.window)), 0.0
        for percent in self.window:
            evidence = min(again.add(percent), 1e100)
            again.factors = [min(factor, 1e100) for factor in again.factors]
        self.tick, self.factors = again.tick, again.factors
        return evidence

    def change_length(self) -> int:
        """How many of the newest values most likely follow the change."""
        before, after = self.seen.counts.copy(), [0] * BINS
        newest_first = self.window.translate(BIN_OF)[::-1][: self.seen.size - MIN_BEFORE]
        score, scores = 0.0, []
        for length, index in enumerate(newest_first, 1):
            before[index] -= 1
            score += log((after[index] + PRIOR) / (length - 1 + PRIOR * BINS))
            score -= log((before[index] + PRIOR) / (self.seen.size - length + PRIOR * BINS))
            after[index] += 1
            scores.append((length >= MIN_AFTER, score, length))
        return max(scores)[2]

    def successor(self, earlier: Histogram, window: bytes = b"") -> "Regime":
        """A regime of the same agent that starts with these values, and has no change in mind."""
        return Regime(earlier.plus(window), window, bursts=[self.bursts[0]] * 3)
