"""The states of a signal on one model.

WarmingUp -> Steady    it has enough values to judge by
Steady -> Episode      an alarm was confirmed
Episode -> Steady      the signal returned, a shift was learned, or an operator accepted it
Episode -> OnTrial     a switch has ended, or its incident was closed as idle or by hand
OnTrial -> Steady      it passed
OnTrial -> Episode     it is still bad, which is reported again
"""

from typing import Generic, Literal

from msgspec import Struct

from metamesh.events import DetectionKind
from metamesh.events.mesh import SHIFTS
from metamesh_services.watchdog.series.scales import S
from metamesh_services.watchdog.series.timeline import Moment

# No one value may count for more than this, so that a few cannot end an episode.
MAX_STEP = 1.25
# On trial, an answer either way is wanted soon, as every output of a bad model costs.
TRIAL_PASS, TRIAL_FAIL, TRIAL_LENGTH = 5.0, -3.5, 200

Return = Literal["back", "still_bad"] | None


class WarmingUp(Struct, tag="warming_up", omit_defaults=True, gc=False):
    # How many of the first values stand for the primary's baseline.
    borrowed: int = 0


class Steady(Struct, Generic[S], tag="steady", omit_defaults=True, gc=False):
    # The baseline before the last shift, which a model may come back to after a switch.
    former: S | None = None


class Episode(Struct, Generic[S], tag="episode", omit_defaults=True, gc=False):
    """`baseline` is frozen for as long as this lasts. `score` is a CUSUM of the evidence of a return."""

    baseline: S
    kind: DetectionKind
    since: Moment = Moment()
    # Another signal changed with this one, and so can tell whether the cause is still there.
    follows_hint: bool = False
    # It is no news: a shift that was reported and learned before, or a return to above the baseline.
    is_known: bool = False
    # The version that it came with.
    release: str | None = None
    score: float = 0.0
    # The timestamp of the latest value that spoke against a return.
    borne_out_at: float = 0.0
    # It came with a fall in quality, so it is not to be learned.
    is_pinned: bool = False

    @property
    def is_on_trial(self) -> bool:
        return isinstance(self, OnTrial)

    @property
    def is_regression(self) -> bool:
        return self.kind not in SHIFTS

    def weigh(self, log_odds: float, needed: float) -> Return:
        self.score = max(0.0, self.score + _bounded(log_odds))
        return "back" if self.score >= needed else None

    def on_trial(self) -> "OnTrial[S]":
        return OnTrial(self.baseline, self.kind, self.since, self.follows_hint, self.is_known, self.release)


class OnTrial(Episode[S], tag="on_trial", gc=False):
    """Here `score` is that of a sequential probability ratio test, which answers either way."""

    steps: int = 0

    def weigh(self, log_odds: float, needed: float) -> Return:
        self.score, self.steps = self.score + _bounded(log_odds), self.steps + 1
        if TRIAL_FAIL < self.score < TRIAL_PASS and self.steps < TRIAL_LENGTH:
            return None
        return "back" if self.score > 0 else "still_bad"

    def failed(self) -> Episode[S]:
        return Episode(self.baseline, self.kind, self.since, self.follows_hint, self.is_known, self.release)


def _bounded(log_odds: float) -> float:
    return max(-2 * MAX_STEP, min(MAX_STEP, log_odds))
