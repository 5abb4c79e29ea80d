"""An output with how sure its agent was, and the protocol that finds out."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field

from metamesh.events.base import Unit

T = TypeVar("T")

CONFIDENCE_FLOOR = 0.3
# On an output, that its agent publishes the confidence itself. On a null, that no protocol applied.
NO_PROTOCOL = "none"


class EnrichedOutput(BaseModel, Generic[T]):
    """`output` is unchanged. A `confidence` of None means unknown, not zero."""

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    output: T
    confidence: Unit | None = None
    uncertainty_targets: list[str] = Field(default_factory=list)
    capability_boundary: bool = False
    protocol_name: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ScoringContext:
    """What a protocol may use besides the output. `rerun` gives another answer to the same task."""

    task: str | None = None
    samples: Sequence[Any] | None = None
    logprobs: Any = None
    rerun: Callable[[], Awaitable[Any]] | None = None


@runtime_checkable
class ConfidenceProtocol(Protocol):
    """A way to measure confidence. Values of different protocols are never compared."""

    @property
    def name(self) -> str: ...

    async def enrich(self, output: T, context: ScoringContext) -> EnrichedOutput[T]: ...


async def enrich(
    protocol: ConfidenceProtocol,
    output: T,
    context: ScoringContext | None = None,
    *,
    confidence_floor: float = CONFIDENCE_FLOOR,
) -> EnrichedOutput[T]:
    """Score `output` as best `protocol` can. If it raises, the output passes with no confidence."""
    name = getattr(protocol, "name", type(protocol).__name__)
    try:
        scored = await protocol.enrich(output, context or ScoringContext())
        low = scored.confidence is not None and scored.confidence < confidence_floor
    except Exception as error:
        metadata = {"protocol_error": f"{type(error).__name__}: {error}"[:300]}
        return EnrichedOutput(output=output, protocol_name=name, metadata=metadata)
    if not low and scored.protocol_name and scored.output is output:
        return scored
    flag = {"below_confidence_floor": True} if low else {}
    return scored.model_copy(
        update={
            "output": output,
            "protocol_name": scored.protocol_name or name,
            "metadata": scored.metadata | flag,
        }
    )
