"""Events that the mesh emits."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from metamesh.events.base import Event, Id, Label, Name, Unit, Wire
from metamesh.events.fleet import Measured

Decision = Literal["direct", "ask_first", "plan_with_rollback", "parallelize", "delegate"]
VerdictName = Literal["worse", "no_worse", "better", "unknown"]
QuestionCause = Literal["behaviour", "suspicion", "pushback", "release", "model", "switch", "rollback"]
IncidentState = Literal["open", "mitigating", "escalated", "resolved"]


class DetectionKind(StrEnum):
    CONFIDENCE_REGRESSION = "confidence_regression"
    CONFIDENCE_SHIFT = "confidence_shift"
    ACCURACY_REGRESSION = "accuracy_regression"
    SIGNAL_LOST = "signal_lost"
    LOW_CONFIDENCE = "low_confidence"
    CAPABILITY_BOUNDARY = "capability_boundary"
    OUTSIDE_KNOWLEDGE = "outside_knowledge"
    LOOP = "loop"
    STAGNATION = "stagnation"
    STALL = "stall"
    CRITIQUE = "critique"
    SIGNAL_REGRESSION = "signal_regression"
    BEHAVIOUR_SHIFT = "behaviour_shift"
    TRAFFIC_SHIFT = "traffic_shift"


ABOUT_A_RUN = (DetectionKind.LOOP, DetectionKind.STAGNATION, DetectionKind.STALL)
# A change with no known bad direction.
SHIFTS = (DetectionKind.CONFIDENCE_SHIFT, DetectionKind.BEHAVIOUR_SHIFT, DetectionKind.TRAFFIC_SHIFT)
ABOUT_AN_OUTPUT = (
    DetectionKind.LOW_CONFIDENCE,
    DetectionKind.CAPABILITY_BOUNDARY,
    DetectionKind.OUTSIDE_KNOWLEDGE,
    DetectionKind.CRITIQUE,
)


class RecoveryAction(StrEnum):
    RETRY = "retry"
    REFINE = "refine"
    GATHER_EVIDENCE = "gather_evidence"
    CHANGE_STRATEGY = "change_strategy"
    REDECOMPOSE = "redecompose"
    SWITCH_MODEL = "switch_model"
    ESCALATE = "escalate"
    ABORT = "abort"


class Emitted(Event):
    cause_id: Id | None = None


class Signal(Wire):
    """One measure of a task, with the words behind it."""

    score: Unit
    evidence: list[str] = Field(default_factory=list)


class Approach(Wire):
    """How a task should be approached."""

    decision: Decision
    confidence: Unit
    task_types: list[str]
    signals: dict[str, Signal]
    reason: str
    escalated: bool
    clarification: str | None = None
    subtasks: list[str] | None = None
    plan: list[str] | None = None
    delegate_to: str | None = None


class Assessment(Approach, Emitted):
    """The assessor's advice on a task."""

    type: Literal["assessment"] = "assessment"
    task: str | None = None


class Escalation(Emitted):
    """A task that the assessor was too unsure of to let through."""

    type: Literal["escalation"] = "escalation"
    confidence: Unit
    clarification: str


class Issue(Wire):
    kind: str
    severity: Literal["low", "medium", "high"]
    summary: str
    source: Literal["rules", "model"]
    # The line of the output that it is about, masked and clipped.
    line: str | None = None


class Critique(Emitted):
    """What the critic found wrong with an output."""

    type: Literal["critique"] = "critique"
    output_id: Id
    category: Literal["adversarial"] = "adversarial"
    issues: list[Issue]
    task: str | None = None


class Measurement(Measured, Emitted):
    """Of an output whose confidence comes later, or never. Any other's goes within its confidence."""

    type: Literal["measurement"] = "measurement"
    output_id: Id
    # The output's place in the stream, from which a detection takes its examples.
    output_sequence: int = 0


class Detection(Emitted):
    """Something went wrong with an agent, a run or one output."""

    type: Literal["detection"] = "detection"
    kind: DetectionKind
    detector: str
    severity: Unit
    summary: str
    evidence: dict[str, Any] = Field(default_factory=dict)
    protocol_name: Label | None = None
    signal: str | None = None
    output_id: Id | None = None
    # The `agent_version` that the change came with.
    release: Label | None = None

    @property
    def is_expected(self) -> bool:
        """A change of traffic is nobody's fault, and a release is meant to change behaviour."""
        return self.kind is DetectionKind.TRAFFIC_SHIFT or bool(self.release and self.kind in SHIFTS)


class Verdict(Emitted):
    """Whether a change made an agent worse.

    `before` and `after` are mean grades in `signal`, from 0 to 1. `interval` is of `after` less `before`,
    and `judged` counts the graded outputs of both sides.
    """

    type: Literal["verdict"] = "verdict"
    verdict: VerdictName
    before: float | None = None
    after: float | None = None
    interval: tuple[float, float] | None = None
    judged: int = 0
    signal: str | None = None
    cause: QuestionCause
    summary: str
    question_id: Id
    incident_id: Id | None = None


class Action(Emitted):
    """What an agent should do about a detection."""

    type: Literal["action"] = "action"
    action: RecoveryAction
    detection_id: Id
    output_id: Id | None = None
    reason: str
    params: dict[str, Any] = Field(default_factory=dict)
    mode: Literal["enforce", "shadow"] = "enforce"
    expires_at: datetime
    incident_id: Id | None = None


class Incident(Emitted):
    """An incident's change of state. A fleet incident has no `agent_name`."""

    type: Literal["incident"] = "incident"
    agent_name: Name | None = None  # type: ignore[assignment]
    incident_id: Id
    state: IncidentState
    kind: str
    summary: str | None = None
    signal: str | None = None


class DeadLetter(Emitted):
    """A message that a worker could not take."""

    type: Literal["deadletter"] = "deadletter"
    agent_name: Name | None = None  # type: ignore[assignment]
    subject: str
    reason: str
    payload: str
    payload_encoding: Literal["utf-8", "base64"] = "utf-8"
    truncated: bool = False
    sequence: int | None = None
    worker: str | None = None
