"""From a score to the fields of a confidence event."""

from functools import lru_cache
from typing import Any

from metamesh.confidence.boundary import knowledge_boundary
from metamesh.confidence.gate import gate
from metamesh.confidence.score import Score
from metamesh.events import Workspace
from metamesh_services.scorer.faults.reading import Reading
from metamesh_services.scorer.settings import ScorerSettings


class Verdicts:
    def __init__(self, settings: ScorerSettings) -> None:
        self._floor = settings.confidence_floor
        self._thresholds = lru_cache(maxsize=32_768)(settings.gate.for_agent)

    def fields(
        self,
        agent_name: str,
        protocol: str,
        score: Score,
        calibrated: float | None,
        workspace: Workspace | None,
        marks: dict[str, Any],
        reading: Reading,
    ) -> dict[str, Any]:
        """`marks` come first in the metadata, and no protocol can overwrite them."""
        confidence = score.confidence
        metadata = {**marks, **score.metadata, **marks}
        if confidence is not None and confidence < self._floor:
            metadata["below_confidence_floor"] = True
        state = None
        if workspace:
            inputs = knowledge_boundary(workspace, confidence)._asdict()
            state, metadata["knowledge"] = inputs.pop("state"), inputs
        thresholds = self._thresholds(agent_name)
        verdict = gate(confidence, workspace, calibrated_confidence=calibrated, thresholds=thresholds)
        # A model is never surer of its tokens than in a loop.
        if reading.unusable:
            verdict, metadata["fault"] = "signal_uncertainty", reading.fault
        return {
            "confidence": confidence,
            "protocol_name": protocol,
            "uncertainty_targets": score.uncertainty_targets,
            "capability_boundary": score.capability_boundary,
            "metadata": metadata,
            "calibrated_confidence": calibrated,
            "knowledge_boundary": state,
            "gate": verdict,
        }
