"""From a score to the fields of a confidence event."""

from functools import lru_cache
from typing import Any

from metamesh.confidence.boundary import knowledge_boundary
from metamesh.confidence.enriched import NO_PROTOCOL
from metamesh.confidence.gate import gate
from metamesh.confidence.score import Score
from metamesh.events import Confidence, Output
from metamesh.events.fleet import Fault
from metamesh.events.internal import Rating
from metamesh.questions.scorer import ScoreRequest
from metamesh_services.scorer.account import Account
from metamesh_services.scorer.faults.reading import read
from metamesh_services.scorer.promise import promised_gate
from metamesh_services.scorer.scoring import Protocols
from metamesh_services.scorer.settings import ScorerSettings


class Verdicts:
    def __init__(self, settings: ScorerSettings) -> None:
        self._floor = settings.confidence_floor
        self._thresholds = lru_cache(maxsize=32_768)(settings.gate.for_agent)
        self._max_error = lru_cache(maxsize=32_768)(settings.gate.max_error_for)

    def fields(
        self,
        account: Account,
        output: Output | Rating,
        protocol: str,
        score: Score,
        marks: dict[str, Any],
        unusable_for: Fault | None,
    ) -> dict[str, Any]:
        """No protocol can overwrite `marks` in the metadata."""
        confidence, workspace = score.confidence, output.workspace
        calibrated = account.calibrate(protocol, output.model, confidence)
        metadata = {**score.metadata, **marks}
        if confidence is not None and confidence < self._floor:
            metadata["below_confidence_floor"] = True
        state = None
        if workspace:
            inputs = knowledge_boundary(workspace, confidence)._asdict()
            state, metadata["knowledge"] = inputs.pop("state"), inputs
        thresholds = self._thresholds(output.agent_name)
        if promise := account.promise(protocol, output.model, self._max_error(output.agent_name)):
            verdict = promised_gate(promise, confidence, workspace, thresholds)
            metadata["promise"] = promise.model_dump()
        else:
            verdict = gate(confidence, workspace, calibrated_confidence=calibrated, thresholds=thresholds)
        # A model is never surer of its tokens than in a loop.
        if unusable_for:
            verdict, metadata["fault"] = "signal_uncertainty", unusable_for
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

    async def answer(
        self, request: ScoreRequest, protocols: Protocols, account: Account | None = None
    ) -> Confidence:
        """Without an account, as for an agent that the mesh has never seen."""
        account = account or Account()
        output = Output.model_validate(dict(request) | {"agent_name": request.agent_name or "anonymous"})
        protocol, score = await protocols.score(output)
        reading = account.habits_of(next(reversed(account.habits), None)).judge(read(output))
        fields = self.fields(account, output, protocol or NO_PROTOCOL, score, {}, reading.unusable_for)
        return Confidence(agent_name=output.agent_name, model=output.model, **fields)
