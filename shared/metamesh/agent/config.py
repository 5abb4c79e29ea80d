"""The thresholds of an agent's own metacognition."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from metamesh.confidence.enriched import CONFIDENCE_FLOOR
from metamesh.events.base import Unit


class MetacognitionConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    redecompose_threshold: Unit = 0.5
    max_redecompositions: Annotated[int, Field(ge=0)] = 2
    confidence_floor: Unit = CONFIDENCE_FLOOR
