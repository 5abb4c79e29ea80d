"""The outcomes of one agent under one protocol and model, and what was learned from them."""

from dataclasses import dataclass
from struct import Struct

import numpy as np

from metamesh.questions.scorer import CalibrationRow
from metamesh_services.scorer import measures
from metamesh_services.scorer.calibration import CalibrationMap, Floats, fit
from metamesh_services.scorer.ledger import NULL, STEPS

# Outcomes between fits. Until then they wait beside the map, so that few batches touch the history.
REFIT_EVERY = 20

_SAMPLE = Struct("<HHB")
_SAMPLES = np.dtype([("confidence", "<u2"), ("calibrated", "<u2"), ("right", "u1")])


def _columns(history: bytes) -> tuple[Floats, Floats, Floats]:
    samples = np.frombuffer(history, _SAMPLES)
    calibrated = np.where(samples["calibrated"] == NULL, np.nan, samples["calibrated"] / STEPS)
    return samples["confidence"] / STEPS, calibrated, samples["right"].astype(np.float64)


@dataclass(slots=True)
class Series:
    """A history is packed samples, oldest first. `fresh` holds those not yet added to it."""

    id: int
    protocol: str
    model: str | None
    outcomes: int = 0
    fresh: bytes = b""
    map: CalibrationMap | None = None
    ece: float | None = None

    def add(self, confidence: int, calibrated: int, right: int) -> None:
        self.outcomes += 1
        self.fresh += _SAMPLE.pack(confidence, calibrated, right)

    def is_due(self, min_outcomes: int) -> bool:
        first = self.map is None and self.outcomes >= min_outcomes
        return first or len(self.fresh) >= REFIT_EVERY * _SAMPLE.size

    def _joined(self, history: bytes, window: int) -> bytes:
        return (history + self.fresh)[-window * _SAMPLE.size :]

    def learn(self, history: bytes, window: int, min_outcomes: int) -> bytes:
        """Fit the map anew, and return the history with the fresh samples in it."""
        history, self.fresh = self._joined(history, window), b""
        if history and self.outcomes >= min_outcomes:
            confidence, _, right = _columns(history)
            self.map, self.ece = fit(confidence, right), round(measures.ece(confidence, right), 4)
        return history

    def report(self, history: bytes, window: int, agent_name: str, unmatched: int) -> CalibrationRow:
        confidence, calibrated, right = _columns(self._joined(history, window))
        area, mapped = measures.auroc(confidence, right), ~np.isnan(calibrated)
        figures = (
            {
                "accuracy": right.mean(),
                "mean_confidence": confidence.mean(),
                "ece": measures.ece(confidence, right),
                "calibrated_ece": measures.ece(calibrated[mapped], right[mapped]) if mapped.any() else None,
                "brier": measures.brier(confidence, right),
                "auroc": area,
            }
            if len(right)
            else {}
        )
        return CalibrationRow(
            agent_name=agent_name,
            protocol_name=self.protocol,
            model=self.model,
            outcomes=self.outcomes,
            window=len(right),
            unmatched_outcomes=unmatched,
            informative=measures.informative(area, right),
            reliability=measures.reliability(confidence, right),
            **{name: round(float(value), 4) for name, value in figures.items() if value is not None},
        )
