"""The outcomes of one agent under one protocol and model, and what was learned from them."""

import math
from struct import Struct
from typing import NamedTuple

import msgspec
import numpy as np

from metamesh.questions.scorer import CalibrationRow, CoveragePoint, Promise, TargetCost
from metamesh_services.scorer import measures, risk
from metamesh_services.scorer.calibration import CalibrationMap, Floats, fit
from metamesh_services.scorer.output_table import NULL, STEPS

# Outcomes between fits. Until then they wait beside the map, so that few batches touch the history.
REFIT_EVERY = 20
# What a report prices beside the agent's own target, and how far apart its curve's points are.
USUAL_TARGETS = (0.05, 0.1, 0.2, 0.3)
CURVE_SPACING = 0.05

# A bit beside `right`: the outcome came after a change of the agent, but its output before.
_OUTDATED = 2
_SAMPLE = Struct("<HHB")
_SAMPLES = np.dtype([("confidence", "<u2"), ("calibrated", "<u2"), ("right", "u1")])


def _columns(history: bytes) -> tuple[Floats, Floats, Floats]:
    samples = np.frombuffer(history, _SAMPLES)
    calibrated = np.where(samples["calibrated"] == NULL, np.nan, samples["calibrated"] / STEPS)
    return samples["confidence"] / STEPS, calibrated, (samples["right"] & 1).astype(np.float64)


def _curve(cuts: list[risk.Cut]) -> list[CoveragePoint]:
    return [
        CoveragePoint(
            threshold=threshold,
            coverage=round(presented / cuts[-1].presented, 4),
            error=round(wrong / presented, 4),
        )
        for threshold, presented, wrong in cuts
    ]


def _costs(cuts: list[risk.Cut], max_error: float | None) -> list[TargetCost]:
    return [
        TargetCost(
            max_error=target, threshold=cut.threshold, coverage=round(cut.presented / cuts[-1].presented, 4)
        )
        if (cut := risk.certify(cuts, target))
        else TargetCost(max_error=target)
        for target in sorted({*USUAL_TARGETS, *filter(None, [max_error])})
    ]


class Certificate(NamedTuple):
    """The last test of `max_error`: its threshold, or else how many more outcomes it would take."""

    max_error: float
    threshold: float | None
    lacking: int | None


class Series(msgspec.Struct, array_like=True, gc=False):
    """A history is packed samples, oldest first. `fresh` holds those not yet added to it."""

    id: int
    protocol: str
    model: str | None
    outcomes: int = 0
    fresh: bytes = b""
    map: CalibrationMap | None = None
    ece: float | None = None
    certificate: Certificate | None = None
    # How many outcomes there had been when the agent last changed.
    before_change: int = 0

    def add(self, confidence: int, calibrated: int, right: int, outdated: bool = False) -> None:
        self.outcomes += 1
        self.fresh += _SAMPLE.pack(confidence, calibrated, right | _OUTDATED * outdated)

    def withdraw(self) -> None:
        self.certificate, self.before_change = None, self.outcomes

    def needs_certifying(self, max_error: float) -> bool:
        """Whether it has outcomes that were never tested against this target, as when the setting is new."""
        fitted = self.outcomes - len(self.fresh) // _SAMPLE.size
        return fitted > self.before_change and not (
            self.certificate and self.certificate.max_error == max_error
        )

    def certify(self, history: bytes, window: int, max_error: float) -> None:
        cuts = risk.cuts(*self._since_change(history, window))
        if cut := risk.certify(cuts, max_error):
            self.certificate = Certificate(max_error, cut.threshold, None)
        else:
            needed, had = risk.outcomes_needed(cuts, max_error, window), cuts[-1].presented if cuts else 0
            self.certificate = Certificate(max_error, None, needed and needed - had)

    def promise(self, max_error: float) -> Promise:
        found = self.certificate
        if not found or found.max_error != max_error:
            found = Certificate(max_error, None, risk.fewest_outcomes(max_error))
        if found.threshold is not None:
            return Promise(max_error=max_error, state="promised", threshold=found.threshold)
        if found.lacking is None:
            return Promise(max_error=max_error, state="out_of_reach")
        # Outcomes are only looked at with each fit.
        lacking = math.ceil(found.lacking / REFIT_EVERY) * REFIT_EVERY - len(self.fresh) // _SAMPLE.size
        return Promise(
            max_error=max_error,
            state="withdrawn" if self.before_change else "learning",
            outcomes_lacking=max(lacking, 1),
        )

    def _since_change(self, history: bytes, window: int) -> tuple[Floats, Floats]:
        """The confidences and outcomes of the outputs given since the agent last changed."""
        samples = np.frombuffer(self._joined(history, window), _SAMPLES)
        samples = samples[max(len(samples) - (self.outcomes - self.before_change), 0) :]
        samples = samples[samples["right"] < _OUTDATED]
        return samples["confidence"] / STEPS, samples["right"].astype(np.float64)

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

    def report(
        self, history: bytes, window: int, agent_name: str, unmatched: int, max_error: float | None = None
    ) -> CalibrationRow:
        if max_error and self.needs_certifying(max_error):
            self.certify(history, window, max_error)
        recent = self._since_change(history, window)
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
            gate_outcomes=len(recent[1]),
            error_by_coverage=_curve(risk.cuts(*recent, CURVE_SPACING)),
            target_costs=_costs(risk.cuts(*recent), max_error),
            promise=self.promise(max_error) if max_error else None,
            **{name: round(float(value), 4) for name, value in figures.items() if value is not None},
        )
