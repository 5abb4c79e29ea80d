"""Are the last few values from another distribution than those before them?

It keeps a Dirichlet Bayes factor for each of 14 possible starts of a change, from 1 to 256 values
back, and multiplies each by one number for every new value. The cost does not grow with history.
"""

from collections import Counter
from math import exp, log
from operator import mul
from typing import Self

from msgspec import field

from metamesh_services.watchdog.detectors.base import WINDOW, Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.series.histogram import PRIOR, RESEMBLANCE, Percents

MIN_BEFORE, MIN_AFTER = 10, 4

# Topics come in bursts, so this share of values is expected to echo one of the last few.
ECHO, ECHO_SPAN = 0.1, 4
# The log of the extra evidence asked of an agent whose own history has such bursts.
BURST_MARGIN = 6.0
# A change looks like a burst too, so only evidence of bursts older than this counts.
BURST_LAG = 64
# The Bayes factor that is passed about once in N healthy values is N times this. Found by simulation.
CALIBRATION = 0.055

_CENTRE_OF, _PRIORS = Percents.CENTRE_OF, PRIOR * Percents.BINS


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
_STARTS = [tuple((age, (1 - ECHO) / (age + RESEMBLANCE + _PRIORS)) for age in ages) for ages in _AGES]


class BayesFactor(Detector, tag="bayes_factor", gc=False):
    tick: int = 0
    factors: list[float] = field(default_factory=lambda: [0.0] * len(_AGES[0]))
    # Log odds that values come in bursts: the one in use, the next, and the running one.
    bursts: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])

    def update(self, value: bytes, past: Past[Percents], sensitivity: Sensitivity) -> Change | None:
        seen, tick, bursts = past.seen, self.tick % WINDOW, self.bursts
        if (slot := _BIRTHS[tick]) is not None:
            self.factors[slot] = float(seen.size >= MIN_BEFORE)
        if not tick % BURST_LAG:
            bursts[:] = bursts[1], (latest := min(20.0, max(-10.0, bursts[2]))), latest
        self.tick = tick + 1

        centre, bins = _CENTRE_OF[value[0]], past.window.translate(_CENTRE_OF)
        size, count = len(bins), bins.count
        share = (seen.counts.get(centre, 0) + PRIOR) / (seen.size + _PRIORS)
        echo = count(centre, -ECHO_SPAN) * (ECHO / ECHO_SPAN)
        if seen.size >= 20:
            bursts[2] += log(1 - ECHO + min(echo / share, 2.0))
        prior, unchanged = RESEMBLANCE * share + PRIOR, (1 - ECHO) * share + echo
        self.factors = factors = [
            factor * ((count(centre, size - age) + prior) * scale + echo) / unchanged
            for factor, (age, scale) in zip(self.factors, _STARTS[tick], strict=False)
        ]
        evidence = sum(map(mul, factors, _WEIGHTS[tick]))
        needed = CALIBRATION * 100_000 / sensitivity.false_alarms
        if evidence < needed or evidence < needed * exp(BURST_MARGIN / (1 + exp(-bursts[0]))):
            return None
        self.factors = [min(factor, 1e100) for factor in factors]
        return Change(_likeliest_length(seen.plus(value), (past.window + value)[-WINDOW:]))

    def restarted(self) -> Self:
        return type(self)(bursts=[self.bursts[0]] * 3)


def _likeliest_length(seen: Percents, window: bytes) -> int:
    after: Counter[int] = Counter()
    score, scores = 0.0, []
    for length, centre in enumerate(window.translate(_CENTRE_OF)[::-1][: seen.size - MIN_BEFORE], 1):
        score += log((after[centre] + PRIOR) / (length - 1 + _PRIORS))
        after[centre] += 1
        before = max(0, seen.counts.get(centre, 0) - after[centre])
        score -= log((before + PRIOR) / (seen.size - length + _PRIORS))
        scores.append((length >= MIN_AFTER, score, length))
    return max(scores)[2]
