"""The sequential test for a signal's return to its baseline."""

from typing import Literal

from msgspec import Struct

# No one value may count for more than this, so that a few cannot end an episode.
MAX_STEP = 1.25
# On trial, an answer either way is wanted soon, as every output of a bad model costs.
TRIAL_PASS, TRIAL_FAIL, TRIAL_LENGTH = 5.0, -3.5, 200


class ReturnTest(Struct, omit_defaults=True, gc=False):
    """A CUSUM, or on trial after a model's return a sequential probability ratio test."""

    score: float = 0.0
    on_trial: bool = False
    steps: int = 0

    def add(self, log_odds: float, needed: float) -> Literal["back", "still_bad"] | None:
        self.score += max(-2 * MAX_STEP, min(MAX_STEP, log_odds))
        self.steps += 1
        if not self.on_trial:
            self.score = max(0.0, self.score)
            return "back" if self.score >= needed else None
        if TRIAL_FAIL < self.score < TRIAL_PASS and self.steps < TRIAL_LENGTH:
            return None
        if self.score > 0:
            return "back"
        self.score, self.on_trial = 0.0, False
        return "still_bad"
