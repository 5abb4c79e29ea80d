"""What the scorer answers."""

from typing import Annotated, Any, Literal

from pydantic import Field

from metamesh.events.base import Label, Name, Wire
from metamesh.events.fleet import Confidence, Workspace
from metamesh.questions.base import Page, Paged, Question

# In seconds.
MAX_REVIEW = 60


class ReliabilityBin(Wire):
    confidence: float
    accuracy: float
    count: int


class CoveragePoint(Wire):
    """The share of outputs that claimed `threshold` or more, and the share of those that were wrong."""

    threshold: float
    coverage: float
    error: float


class TargetCost(Wire):
    """What the gate would present under this `max_error`. With no `threshold`, nothing."""

    max_error: float
    threshold: float | None = None
    coverage: float = 0.0


class Promise(Wire):
    """Where `max_error` stands. Only `promised` has a `threshold`, and presents anything.

    `outcomes_lacking` is an estimate from the outcomes so far, and null when the target is `out_of_reach`.
    """

    max_error: float
    state: Literal["promised", "learning", "withdrawn", "out_of_reach"]
    threshold: float | None = None
    outcomes_lacking: int | None = None


class CalibrationRow(Wire):
    """How one agent's stated confidence, under one protocol and model, compares with outcomes.

    `outcomes` counts all so far, and the measures cover the latest `window` of them. `calibrated_ece`
    is of the calibrated confidences as they were given, before their outcomes were known.
    `unmatched_outcomes` is the whole agent's. `informative` is null until the outcomes can tell.
    `error_by_coverage` and `target_costs` rest on the `gate_outcomes` since the agent last changed.
    """

    agent_name: str
    protocol_name: str
    model: str | None = None
    outcomes: int
    window: int = 0
    unmatched_outcomes: int = 0
    accuracy: float | None = None
    mean_confidence: float | None = None
    ece: float | None = None
    calibrated_ece: float | None = None
    brier: float | None = None
    auroc: float | None = None
    informative: bool | None = None
    reliability: list[ReliabilityBin]
    gate_outcomes: int = 0
    error_by_coverage: list[CoveragePoint] = Field(default_factory=list)
    target_costs: list[TargetCost] = Field(default_factory=list)
    promise: Promise | None = None


class ScoreRequest(Wire):
    """Scored as an output would be, but nothing is stored or published."""

    output: Any
    agent_name: Name | None = None
    task: str | None = None
    samples: list[Any] | None = None
    logprobs: Any = None
    workspace: Workspace | None = None
    protocol: Label | None = None
    model: Label | None = None


class ReviewRequest(Wire):
    """How long to wait for the mesh to act on every output that it has stored."""

    seconds: Annotated[float, Field(gt=0, le=MAX_REVIEW)] = 1.0


class Reviewed(Wire):
    """If true, each action about those outputs was published before this answer."""

    reviewed: bool


CALIBRATION = Question("calibration", "scorer", Paged, Page[CalibrationRow])
SCORE = Question("score", "scorer", ScoreRequest, Confidence)
REVIEWED = Question("reviewed", "scorer", ReviewRequest, Reviewed)
