"""Whether an agent's confidences have turned null."""

from dataclasses import dataclass
from math import ceil, log

from metamesh.events import DetectionKind
from metamesh_services.watchdog.alarm import Alarm

MIN_NULLS = 10
VALUES_TO_RETURN = 5
MEMORY = 2000


@dataclass(slots=True)
class Presence:
    """Learns how many nulls are usual, as a rater that samples one output in ten leaves nine."""

    values: int = 0
    nulls: int = 0
    # The nulls in a row, and when they began.
    run: int = 0
    since: float = 0.0
    lost: bool = False
    returning: int = 0
    # The time and stream sequence of the event taken last.
    time: float = 0.0
    sequence: int = 0

    def _is_overtaken(self, time: float, sequence: int) -> bool:
        if time <= self.time and sequence < self.sequence:
            return True
        self.time, self.sequence = time, sequence
        return False

    def value(self, time: float, sequence: int) -> None:
        if self._is_overtaken(time, sequence):
            self.values += not self.lost
            return
        if self.lost:
            self.returning = self.returning + 1 if self.run <= self._usual_run() else 1
            self.lost = self.returning < VALUES_TO_RETURN
        else:
            # Nulls before the first value say nothing of the habit that follows.
            self.nulls += self.run if self.values else 0
            self.values += 1
            if self.values + self.nulls > MEMORY:
                self.values, self.nulls = (self.values + 1) // 2, self.nulls // 2
        self.run = 0

    def null(self, time: float, sequence: int, false_alarms_per_100k: float) -> Alarm | None:
        if self._is_overtaken(time, sequence):
            self.nulls += not self.lost
            return None
        self.run += 1
        if self.lost:
            return None
        if self.run == 1:
            self.since = time
        if not self.values or self.run < MIN_NULLS:
            return None
        # A tenth of the allowance, as the usual share is only an estimate.
        if self._null_share() ** self.run > false_alarms_per_100k / 1_000_000:
            return None
        self.lost, self.returning = True, 0
        usual = self.nulls / (self.values + self.nulls)
        summary = f"The last {self.run} outputs had no confidence, against {usual:.0%} of those before."
        evidence = {"nulls_in_a_row": self.run, "baseline_null_share": round(usual, 4)}
        return Alarm(DetectionKind.SIGNAL_LOST, "null_run", 0.6, summary, evidence, self.run)

    def _null_share(self) -> float:
        """Errs high while there are few values, and so waits longer."""
        size = self.values + self.nulls
        return 1 - self.values / (size + self.run * bool(self.nulls) + 1)

    def _usual_run(self) -> int:
        return ceil(log(0.01) / log((self.nulls + 0.5) / (self.values + self.nulls + 1)))
