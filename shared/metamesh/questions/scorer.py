"""What the scorer answers."""

from typing import Any

from metamesh.events.base import Label, Name, Wire
from metamesh.events.fleet import Confidence, Workspace
from metamesh.questions.base import Page, Paged, Question


class ReliabilityBin(Wire):
    confidence: float
    accuracy: float
    count: int


class CalibrationRow(Wire):
    """How one agent's stated confidence, under one protocol and model, compares with outcomes.

    `outcomes` counts all so far, and the measures cover the latest `window` of them. `calibrated_ece`
    is of the calibrated confidences as they were given, before their outcomes were known.
    `unmatched_outcomes` is the whole agent's. `informative` is null until the outcomes can tell.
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


CALIBRATION = Question("calibration", "scorer", Paged, Page[CalibrationRow])
SCORE = Question("score", "scorer", ScoreRequest, Confidence)
