"""A switch of model as an experiment: what is known so far of the fallback against the primary."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct

from metamesh.events.internal import SwitchStatus
from metamesh_services.watchdog.quality.estimate import Estimate

if TYPE_CHECKING:
    from metamesh_services.watchdog.quality.question import Finding, QualityQuestion

# Log odds, of Wald's sequential test, that the fallback is good enough. It leans that way from the first
# until they fall as far under 0, is shown at the second, and is withdrawn at the third.
LEANING, SHOWN, REFUTED = 1.0, 3.5, -4.5
# With fewer grades on a side, the odds are taken to be even.
FEWEST_GRADES = 8
# A fallback that is to be better should win back this share of the fall, within these bounds. A fall is
# overstated at first, so without the upper one a good fallback would be held to too much.
WINS_BACK, LEAST_GAIN, MOST_GAIN = 0.6, 0.09, 0.15
# Where the primary gives nothing to compare with: as shares of the baseline, a useless and a useful fallback.
USELESS, USEFUL = 0.15, 0.75


class Experiment(Struct, omit_defaults=True, gc=False):
    model: str
    # The id of the fallback's period, and the sequence of the first output since it began.
    period: float
    first: int
    # The series whose regression the switch is to mend: its signal, member and segment.
    lead: tuple[str, str, int] | None
    # The shifts that came with a fall in quality. They show a return of the primary sooner than grades do.
    witnesses: list[tuple[str, str, int]] = []
    # The primary fails outright, or serves too little, so the fallback is compared with the baseline.
    against_baseline: bool = False
    # How many outputs the fallback has served, and how many have come since each model's last.
    served: int = 0
    since_primary: int = 0
    since_fallback: int = 0
    # Whether the fallback is free of the lead's fault, and the series in which it has regressed itself.
    is_mended: bool | None = None
    faults: list[tuple[str, str, int]] = []
    odds: float = 0.0
    is_leaning: bool = False
    # Grades have shown that the fallback is good enough.
    is_verified: bool = False
    # What recovery was last told.
    told: tuple[SwitchStatus, bool, bool] = ("open", False, True)

    def hypotheses(self, estimate: Estimate, fall: float) -> tuple[float, float]:
        """The fallback's lead in grades if it is no good, and if it is good enough."""
        if self.against_baseline:
            return (USELESS - 1) * estimate.before, (USEFUL - 1) * estimate.before
        gain = min(MOST_GAIN, max(LEAST_GAIN, WINS_BACK * fall))
        # One that has mended a fault needs only to be no worse in other ways.
        return (-estimate.large_drop, 0.0) if self.is_mended else (0.0, gain)

    def weigh(self, trial: "QualityQuestion", judges: Collection[str], fall: float) -> "Finding | None":
        """Set the `odds` by the measure with most grades, unless another refutes the fallback."""
        found = []
        for measure, estimate in trial.estimates(judges).items():
            if min(estimate.counts) >= FEWEST_GRADES:
                low, high = self.hypotheses(estimate, fall)
                odds = (high - low) * (estimate.difference - (low + high) / 2) / estimate.variance
                found.append((odds <= REFUTED, min(estimate.counts), odds, measure, estimate))
        if not found:
            return None
        _, _, self.odds, measure, estimate = max(found)
        self.is_leaning = self.odds > (-LEANING if self.is_leaning else LEANING)
        return trial.finding_in(measure, estimate, 1)
