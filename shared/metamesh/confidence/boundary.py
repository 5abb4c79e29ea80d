"""Whether an answer rests on what the agent found and remembers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from metamesh.events.fleet import KnowledgeBoundary, Workspace

WITHIN, EDGE = 0.6, 0.3
MEMORY_HIT, MEMORY_MISS = 0.8, 0.2


class Boundary(NamedTuple):
    """`score` is the mean of the three inputs after it, or of two if there is no confidence."""

    state: KnowledgeBoundary
    score: float
    relevance: float
    memory: float
    confidence: float | None


def knowledge_boundary(workspace: Workspace | Mapping[str, Any], confidence: float | None = None) -> Boundary:
    """`confidence` is the scored one, used when the workspace has none of its own."""
    workspace = Workspace.model_validate(workspace)
    scores = [each.relevance_score for each in workspace.findings if each.relevance_score is not None]
    relevance = round(sum(scores) / len(scores), 9) if scores else 0.0
    memory = MEMORY_HIT if workspace.memory_hits else MEMORY_MISS
    if workspace.confidence is not None:
        confidence = workspace.confidence
    signals = [relevance, memory] if confidence is None else [relevance, memory, confidence]
    # Rounded, or a mean of exactly 0.6 could come out a hair above it.
    score = round(sum(signals) / len(signals), 9)
    state: KnowledgeBoundary = (
        "within_knowledge" if score > WITHIN else "edge_of_knowledge" if score > EDGE else "outside_knowledge"
    )
    return Boundary(state, score, relevance, memory, confidence)
