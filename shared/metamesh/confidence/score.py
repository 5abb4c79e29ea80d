"""What a protocol measured, before it is paired with the output."""

from typing import Any, NamedTuple, TypeVar

from metamesh.confidence.enriched import EnrichedOutput

T = TypeVar("T")


class Score(NamedTuple):
    """A plain tuple, as the scorer makes one for every output of the fleet."""

    confidence: float | None
    metadata: dict[str, Any]
    uncertainty_targets: tuple[str, ...] = ()
    capability_boundary: bool = False

    @classmethod
    def failed(cls, reason: str, **metadata: Any) -> "Score":
        """`reason` must not quote the output, as it is stored even where text may not be."""
        return cls(None, {"protocol_error": reason, **metadata})

    def attach(self, output: T, protocol_name: str) -> EnrichedOutput[T]:
        return EnrichedOutput(
            output=output,
            confidence=self.confidence,
            uncertainty_targets=list(self.uncertainty_targets),
            capability_boundary=self.capability_boundary,
            protocol_name=protocol_name,
            metadata=self.metadata,
        )
