"""Has an agent changed its habits while its tasks were changing too, so that like is not compared with like?

In open conversation some features hardly depend on the topic: layout, and how an answer opens and closes.
Their means over a window are compared with the whole baseline's, with their main axes of variation damped.
For other agents the task decides the layout. So the test applies only to an agent whose habits have held
through an earlier change of traffic.
"""

from collections import Counter
from typing import ClassVar, Self

import numpy as np

from metamesh.events import DetectionKind
from metamesh.events.features import FEATURES, NEVER_ALIKE, NOVEL
from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.detectors.fingerprint import BACKGROUND, MAX_RESIDUAL, YOUNG
from metamesh_services.watchdog.series.profile import FLOOR, Profile

_NAMES = (
    *("paragraphs", "bullets", "numbered", "headings", "bold", "indents", "padding", "sentence_length"),
    *("apostrophes", "exclamations", "foreign", "opening", "closing"),
)
HABITS = [at for at, name in enumerate(FEATURES) if name in _NAMES]
EVERY, AXES = 16, 6
# The squared distance, in standard deviations, that a change of topic alone stays under.
APART = 1.0
# A window with so many novel tasks saw a change of traffic. Habits must have held in this many looks at one.
NOVEL_TASKS, LOOKS = 16, 3


class HabitShift(Detector, tag="habit_shift", gc=False):
    KIND: ClassVar[DetectionKind | None] = DetectionKind.BEHAVIOUR_SHIFT

    tick: int = 0
    # During a change of traffic: in how many looks the habits have held, or -1 once they have not.
    looks: int = 0
    have_held: bool = False

    def update(self, value: bytes, past: Past[Profile], sensitivity: Sensitivity) -> Change | None:
        self.tick, seen = (self.tick + 1) % EVERY, past.seen
        if (
            self.tick
            or past.open_kind
            or len(past.window) < seen.KEPT * seen.WIDTH
            or seen.size < 2 * seen.KEPT
        ):
            return None
        strata = Counter(past.window[:: seen.WIDTH])
        earlier = {key: stratum.size - strata[key] for key, stratum in seen.strata.items()}
        uncompared = sum(n for key, n in strata.items() if key in NEVER_ALIKE or earlier.get(key, 0) < YOUNG)
        if 2 * uncompared < seen.KEPT:
            self.have_held, self.looks = self.have_held or self.looks >= LOOKS, 0
        elif self.have_held:
            return Change(seen.KEPT) if _distance(past) >= APART else None
        elif self.looks >= 0 and (self.looks or strata[NOVEL] >= NOVEL_TASKS):
            self.looks = self.looks + 1 if _distance(past) < APART else -1
        return None

    def restarted(self) -> Self:
        return type(self)(have_held=self.have_held)


def _distance(past: Past[Profile]) -> float:
    mean, variance = past.seen.minus(past.window).pooled().strata[0].mean_and_variance()[:, HABITS]
    values = np.frombuffer(past.window, np.uint8).reshape(-1, past.seen.WIDTH)[:, 1:][:, HABITS]
    rows = np.clip((values - mean) / np.sqrt(variance + FLOOR), -MAX_RESIDUAL, MAX_RESIDUAL)
    gap = rows.mean(axis=0)
    spreads, axes = (part[..., -AXES:] for part in np.linalg.eigh(np.cov(rows.T)))
    gap -= (gap @ axes * (1 - np.sqrt(BACKGROUND / (np.maximum(spreads, 0) + BACKGROUND)))) @ axes.T
    return float(gap @ gap)
