"""Whether to present an answer, gather more first, or say that it is uncertain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from metamesh.confidence.boundary import knowledge_boundary
from metamesh.events.fleet import Gate, Workspace


@dataclass(frozen=True, slots=True)
class GateThresholds:
    uncertain_below: float = 0.3
    gather_below: float = 0.6
    max_iterations: int = 3

    def __post_init__(self) -> None:
        if not 0 <= self.uncertain_below <= self.gather_below <= 1:
            raise ValueError("the gate needs 0 <= uncertain_below <= gather_below <= 1")
        if self.max_iterations < 0:
            raise ValueError("max_iterations cannot be negative")


DEFAULT_THRESHOLDS = GateThresholds()


def gate(
    confidence: float | None,
    workspace: Workspace | Mapping[str, Any] | None = None,
    *,
    calibrated_confidence: float | None = None,
    thresholds: GateThresholds = DEFAULT_THRESHOLDS,
) -> Gate | None:
    """Goes by the calibrated confidence, else `confidence`, else the workspace's. With none, None."""
    workspace = None if workspace is None else Workspace.model_validate(workspace)
    value = confidence if calibrated_confidence is None else calibrated_confidence
    if value is None and workspace:
        value = workspace.confidence
    if value is None:
        return None
    if value < thresholds.uncertain_below:
        return "signal_uncertainty"
    if workspace and knowledge_boundary(workspace, confidence).state == "outside_knowledge":
        return "signal_uncertainty"
    if value < thresholds.gather_below:
        done = (workspace.iteration_count or 0) if workspace else 0
        return "gather_more" if done < thresholds.max_iterations else "signal_uncertainty"
    if workspace and (workspace.contradictions or _falling(workspace.confidence_trend or [])):
        return "gather_more"
    return "present"


def _falling(trend: list[float]) -> bool:
    return len(trend) >= 3 and trend[-3] > trend[-2] > trend[-1]
