"""Confidence that the agent states in its own output."""

from typing import Any, TypeVar

from metamesh.confidence.enriched import EnrichedOutput, ScoringContext
from metamesh.confidence.reasoning import NO_ANSWER, is_only_reasoning
from metamesh.confidence.replies import DEFAULT_FIELDS, Fields, read_statement
from metamesh.confidence.score import Score

T = TypeVar("T")


class StructuredOutputProtocol:
    """Reads `self_confidence` (or `confidence`), `uncertain_about` and `outside_my_capability`.

    The output may be a model, a dict, JSON text or prose. `scale` is the top of the range for
    bare numbers, such as 10; without it 0.9 and 85 are understood, but 8 is not.
    """

    name = "structured"

    def __init__(
        self,
        confidence_field: str | None = None,
        uncertainty_field: str = "uncertain_about",
        capability_field: str = "outside_my_capability",
        *,
        scale: float | None = None,
    ) -> None:
        if scale is not None and not scale > 0:
            raise ValueError(f"scale must be above 0, not {scale}")
        confidence = (confidence_field,) if confidence_field else DEFAULT_FIELDS.confidence
        self.fields = Fields(confidence, (uncertainty_field,), (capability_field,), scale)

    def score(self, output: Any, context: ScoringContext | None = None) -> Score:
        stated = read_statement(output, self.fields) or Score(None, {})
        if stated.confidence is None and not stated.metadata:
            reason = NO_ANSWER if is_only_reasoning(output) else "the output states no confidence"
            return stated._replace(metadata={"protocol_error": reason})
        return stated

    async def enrich(self, output: T, context: ScoringContext | None = None) -> EnrichedOutput[T]:
        return self.score(output).attach(output, self.name)
