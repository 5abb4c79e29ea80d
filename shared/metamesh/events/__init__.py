"""The wire contract: every event on `metacognition.<type>`, as a pydantic model."""

from metamesh.events.base import Event
from metamesh.events.fleet import (
    ActionResult,
    Confidence,
    Fact,
    Finding,
    Outcome,
    Output,
    Recall,
    RunEnd,
    Step,
    Task,
    Workspace,
)
from metamesh.events.mesh import (
    Action,
    Assessment,
    Critique,
    DeadLetter,
    Detection,
    DetectionKind,
    Escalation,
    Incident,
    Issue,
    RecoveryAction,
)

__all__ = [
    "Action",
    "ActionResult",
    "Assessment",
    "Confidence",
    "Critique",
    "DeadLetter",
    "Detection",
    "DetectionKind",
    "Escalation",
    "Event",
    "Fact",
    "Finding",
    "Incident",
    "Issue",
    "Outcome",
    "Output",
    "Recall",
    "RecoveryAction",
    "RunEnd",
    "Step",
    "Task",
    "Workspace",
]
