"""Whether a signal has returned to its baseline."""

from dataclasses import dataclass
from typing import Literal

# No one value may count for more than this, so that a few cannot end an episode.
MAX_STEP = 1.25
# On trial, an answer either way is wanted soon, as every output of a bad model costs.
TRIAL_PASS, TRIAL_FAIL, TRIAL_LENGTH = 5.0, -3.5, 200


@dataclass(slots=True)
class Comeback:
    """A CUSUM, or on trial after a model's return a sequential probability ratio test."""

    score: float = 0.0
    on_trial: bool = False
    steps: int = 0
    failed_at: int | None = None

    def add(self, log_ratio: float, needed: float) -> Literal["back", "still_bad"] | None:
        """`log_ratio` is how much likelier a value is under the baseline than since the change."""
        self.score += max(-2 * MAX_STEP, min(MAX_STEP, log_ratio))
        self.steps += 1
        if not self.on_trial:
            self.score = max(0.0, self.score)
            return "back" if self.score >= needed else None
        if TRIAL_FAIL < self.score < TRIAL_PASS and self.steps < TRIAL_LENGTH:
            return None
        if self.score > 0:
            return "back"
        self.score, self.on_trial, self.failed_at = 0.0, False, self.steps
        return "still_bad"
