"""Has an agent changed its habits: its layout, and how its answers open and close?

In open conversation answers vary so much that one says little, and tasks often have no like to be compared
with. But these features hardly depend on the topic. Their means over a whole window are compared with the
baseline's, by a regularised Mahalanobis distance.

For other agents the task does decide the layout. So while the tasks are changing, the test applies only if
the agent's habits have held through an earlier change of traffic.
"""

from collections import Counter
from typing import ClassVar, Self

import numpy as np
from msgspec import structs

from metamesh.events import DetectionKind
from metamesh.events.features import FEATURES, NEVER_ALIKE, NOVEL
from metamesh_services.watchdog.detectors.base import Change, Detector, Past, Sensitivity
from metamesh_services.watchdog.detectors.fingerprint import BACKGROUND, MAX_RESIDUAL, YOUNG
from metamesh_services.watchdog.series.profile import FLOOR, Profile, Vector

_NAMES = (
    *("paragraphs", "bullets", "numbered", "headings", "bold", "indents", "padding", "sentence_length"),
    *("apostrophes", "exclamations", "foreign", "opening", "closing"),
)
HABITS = [at for at, name in enumerate(FEATURES) if name in _NAMES]
EVERY = 32
# The distances that chance alone stays under in steady traffic, and that a change of topic does.
APART_IF_STEADY, APART = 0.27, 0.5
# With less, a template whose one feature moved by a step would be that far apart.
LEAST_VARIANCE = 4.0
# In steady traffic it must also be this many times the agent's record, which fades by this much at each look.
OVER_RECORD, FADE = 2.0, 0.99
# A change raises the distance too, so only looks this old set a record.
LAG = 5
# A window with fewer novel tasks than the first is steady, and with more than the second has changed traffic.
STEADY, MOVED = 4, 8
# Habits have held through a change of traffic if they did in this many looks at it.
LOOKS = 2


class HabitShift(Detector, tag="habit_shift", gc=False):
    KIND: ClassVar[DetectionKind | None] = DetectionKind.BEHAVIOUR_SHIFT

    tick: int = 0
    record: float = 0.0
    latest: tuple[float, ...] = ()
    # During a change of traffic: in how many looks the habits have held, or -1 once they have not.
    looks: int = 0
    have_held: bool = False

    def update(self, value: bytes, past: Past[Profile], sensitivity: Sensitivity) -> Change | None:
        self.tick, seen = (self.tick + 1) % EVERY, past.seen
        is_full = len(past.window) == seen.KEPT * seen.WIDTH and seen.size >= 2 * seen.KEPT
        if self.tick or past.open_kind or not is_full:
            return None
        strata = Counter(past.window[:: seen.WIDTH])
        earlier = {key: stratum.size - strata[key] for key, stratum in seen.strata.items()}
        known = [key for key in strata if key not in NEVER_ALIKE and earlier.get(key, 0) >= YOUNG]
        is_compared = 2 * sum(strata[key] for key in known) > seen.KEPT
        distance = _distance(seen, past.window)
        if strata[NOVEL] < STEADY:
            is_found = (
                self._in_steady_traffic(distance) and _distance(seen, past.window, known) >= APART_IF_STEADY
            )
        else:
            is_found = self.have_held and (not is_compared or strata[NOVEL] >= MOVED) and distance >= APART
            # Once the new tasks are steady, they set the record.
            self.latest = ()
        if is_compared:
            self.have_held, self.looks = self.have_held or self.looks >= LOOKS, 0
        elif self.looks >= 0 and (self.looks or strata[NOVEL] >= MOVED):
            self.looks = self.looks + 1 if distance < APART else -1
        return Change(seen.KEPT, None, {"tasks_moved": strata[NOVEL] >= STEADY}) if is_found else None

    def _in_steady_traffic(self, distance: float) -> bool:
        self.latest = (*self.latest, distance)
        if len(self.latest) <= LAG:
            return False
        self.record, self.latest = max(FADE * self.record, self.latest[0]), self.latest[1:]
        return distance >= max(APART_IF_STEADY, OVER_RECORD * self.record)

    def restarted(self) -> Self:
        return structs.replace(self, latest=(), looks=0)

    def relearning(self) -> Self:
        return type(self)(have_held=self.have_held)


def _distance(seen: Profile, window: bytes, known: list[int] | None = None) -> float:
    """From the baseline before the window.

    Given the `known` strata, their answers are compared with their own, and a new stratum's are left out.
    """
    values = np.frombuffer(window, np.uint8).reshape(-1, seen.WIDTH)
    habits = values[:, 1:][:, HABITS].astype(np.float64)
    mean, variance = _without(seen.pooled().strata[0].mean_and_variance(), seen.size, habits)
    rows = habits - mean
    if known is not None:
        rows[~np.isin(values[:, 0], NEVER_ALIKE)] = 0
    for key in known or ():
        own, stratum = values[:, 0] == key, seen.strata[key]
        rows[own] = habits[own] - _without(stratum.mean_and_variance(), stratum.size, habits[own])[0]
    rows = np.clip(rows / np.sqrt(np.maximum(variance + FLOOR, LEAST_VARIANCE)), -MAX_RESIDUAL, MAX_RESIDUAL)
    gap = rows.mean(axis=0)
    return float(gap @ np.linalg.solve(np.eye(len(gap)) + np.cov(rows.T) / BACKGROUND, gap))


def _without(moments: Vector, size: int, habits: Vector) -> tuple[Vector, Vector]:
    """The mean and the variance of a sample's habits, with these taken out."""
    (mean, variance), rest = moments[:, HABITS], size - len(habits)
    earlier = (size * mean - habits.sum(axis=0)) / rest
    squares = (size * (variance + mean**2) - np.square(habits).sum(axis=0)) / rest
    return earlier, np.maximum(0, squares - earlier**2)
